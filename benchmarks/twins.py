"""Twins against independently annealed values, optimum by optimum; and whether its phenotypes differ."""

from dataclasses import replace

from numpyro.distributions import LogNormal

import dicefactory as dice

# Annealed and Laplace values around one optimum, times C!, with u ~ LogNormal(−3, 2).
REFERENCE = {1: (-39156.4, -39157.5), 2: (-38758.9, -38762.3), 4: (-38596.1, -38607.7)}


def references(counts):
    for size, (annealed, laplace) in REFERENCE.items():
        fit = dice.fit(dice.DirichletMixture(size, LogNormal(-3, 2)), counts)
        print(f"{dice.marginal_likelihood(fit)}\n  reference: {annealed}, and by Laplace {laplace}")
        for rank, optimum in enumerate(fit.optima, 1):
            alone = replace(optimum, others=())
            print(f"  optimum {rank} alone, by Laplace: {dice.marginal_likelihood(alone, 'laplace').log_value:.2f}")
            if rank > 1:
                own = dice.marginal_likelihood(alone)
                print(f"    annealed: {own.log_value:.2f} ± {own.error:.2f}")


if __name__ == "__main__":
    twins = dice.example("twins")
    references(twins)
    mixtures = [dice.DirichletMixture(size, learn_priors=False) for size in range(1, 6)]
    print(dice.compare(twins, mixtures, by="phenotype"))
    print(dice.compare(twins, by="phenotype"))
