"""Twins against independently annealed values, optimum by optimum; and whether its phenotypes differ."""

from dataclasses import replace

from numpyro.distributions import LogNormal

import dicefactory as dice

# Annealed and Laplace values around one optimum, times C!, with u ~ LogNormal(−3, 2).
REFERENCE = {1: (-39156.4, -39157.5), 2: (-38758.9, -38762.3), 4: (-38596.1, -38607.7)}

if __name__ == "__main__":
    counts = dice.example("twins")
    for size, (annealed, laplace) in REFERENCE.items():
        fit = dice.fit(dice.DirichletMixture(size, LogNormal(-3, 2)), counts, effort=4)
        total = dice.marginal_likelihood(fit)
        print(f"{size}: {total.log_value:.2f} ± {total.error:.2f}, reference {annealed}; shares {total.shares}")
        for rank, optimum in enumerate(fit.optima, 1):
            alone = replace(optimum, others=())
            rough = dice.marginal_likelihood(alone, "laplace").log_value
            print(f"  optimum {rank}: Laplace {rough:.2f}, reference {laplace}")
            if len(fit.optima) > 1:
                own = dice.marginal_likelihood(alone)
                print(f"    annealed alone: {own.log_value:.2f} ± {own.error:.2f}")
    print(dice.compare(counts, by="phenotype"))
