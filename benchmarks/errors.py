"""Are the stated errors of marginal likelihoods honest? Twenty seeds on each of three problems."""

import numpy as np
from numpyro.distributions import LogNormal

import dicefactory as dice

# The model, the table, an independently computed value, and that value's own error.
PROBLEMS = [
    (dice.DirichletMixture(3, LogNormal(0, 1.5)), "toy1", -36.90, 0.02),
    (dice.DensityNetwork(2, bias_scale=1, weight_scale=2), "toy2", -38.62, 0.02),
    (dice.Dirichlet(LogNormal(-3, 2)), "twins", -39156.4, 0.1),
]

if __name__ == "__main__":
    for model, name, reference, own_error in PROBLEMS:
        counts = dice.example(name)
        estimates = [dice.marginal_likelihood(dice.fit(model, counts, seed=seed), seed=seed) for seed in range(20)]
        values, errors = np.array([(estimate.log_value, estimate.error) for estimate in estimates]).T
        within = np.sum(abs(values - reference) < 3 * np.hypot(errors, own_error))
        print(
            f"{model.name} on {name}: {within} of 20 within three errors; mean miss {values.mean() - reference:+.3f}; "
            f"median error {np.median(errors):.3f}; spread {values.std(ddof=1):.3f}"
        )
