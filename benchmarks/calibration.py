"""Simulation-based calibration of NUTS under the default priors. Usage: calibration.py [REPLICATIONS]

Each replication draws hyperparameters and counts with NumPy, and ranks the truth among thinned posterior
draws. If the sampler is right, the ranks are uniform. Every statistic is unchanged by relabelling.
"""

import sys
import warnings

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax

import dicefactory as dice

N_CATEGORIES, TOTALS = 3, np.arange(12, 20)


def statistics(weight, u, counts):
    """The arguments have the axes (draw, component) and (draw, component, category)."""
    alpha = u.sum(-1)
    rows = stats.dirichlet_multinomial.logpmf(counts, u[..., None, :], counts.sum(1))
    return {
        "mean log α": np.sum(weight * np.log(alpha), -1),
        "first category's mean": np.sum(weight * u[..., 0] / alpha, -1),
        "smallest log u": np.log(u.min((-1, -2))),
        "log likelihood": logsumexp(rows, -2, b=weight[..., None]).sum(-1),
    } | ({"largest weight": weight.max(-1)} if weight.shape[-1] > 1 else {})


def replicate(size, seed):
    rng = np.random.default_rng([size, seed])
    weight = rng.dirichlet(np.ones(size))
    u = softmax(rng.normal(0, 2, (size, N_CATEGORIES)), 1) * 100 ** rng.normal(1, 1, (size, 1))
    counts = np.array([rng.multinomial(n, rng.dirichlet(u[rng.choice(size, p=weight)])) for n in TOTALS])
    tree = dice.posterior(dice.DirichletMixture(size), counts, chains=2, draws=500, seed=seed)
    draws = (np.concatenate(tree.posterior[name].values[:, ::10]) for name in ("weight", "concentration"))
    drawn, true = statistics(*draws, counts), statistics(weight[None], u[None], counts)
    ranks = {name: (np.sum(drawn[name] < true[name]) + rng.random()) / (len(drawn[name]) + 1) for name in drawn}
    return ranks, tree.attrs["divergences"]


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # short chains often pass an R-hat of 1.01; all of them count
    for size in (1, 2):
        results = [replicate(size, seed) for seed in range(int(sys.argv[1]) if sys.argv[1:] else 200)]
        ranks, divergences = zip(*results, strict=True)
        print(f"{size} component(s): {np.count_nonzero(divergences)} of {len(ranks)} runs had a divergence")
        for name in ranks[0]:
            print(f"  {name}: uniform with p = {stats.kstest([each[name] for each in ranks], 'uniform').pvalue:.3f}")
