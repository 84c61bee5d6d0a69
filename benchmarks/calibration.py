"""Simulation-based calibration of NUTS and HMC. Usage: calibration.py 1 | 2 | network [REPLICATIONS]

1 and 2 are Dirichlet mixtures under fixed priors. The network has two latents, scaled scatter and the default priors.

Each replication draws hyperparameters and counts with NumPy, and ranks the truth among thinned posterior
draws. If the sampler is right, the ranks are uniform. Every statistic is unchanged by relabelling and rotation.
"""

import sys
import warnings
from functools import partial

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
    tree = dice.posterior(dice.DirichletMixture(size, learn_priors=False), counts, chains=2, draws=500, seed=seed)
    draws = (np.concatenate(tree.posterior[name].values[:, ::10]) for name in ("weight", "concentration"))
    drawn, true = statistics(*draws, counts), statistics(weight[None], u[None], counts)
    return ranked(drawn, true, rng), tree.attrs["divergences"]


def ranked(drawn, true, rng):
    return {name: (np.sum(drawn[name] < true[name]) + rng.random()) / (len(drawn[name]) + 1) for name in drawn}


def network_statistics(sites):
    """Every site has a leading draw axis."""
    centred = sites["loadings"] - sites["loadings"].mean(1, keepdims=True)
    scales = "bias_scale weight_scale weight_decay category_spread shape_mean shape_slope shape_scale shape_exponent"
    return {name: sites[name] for name in scales.split()} | {
        "contrast of intercepts": sites["bias"][:, 0] - sites["bias"][:, 1],
        "first log shape": sites["log_shape"][:, 0],
        "largest singular value": np.linalg.svd(centred)[1][:, 0],
        "covariance of two categories": np.sum(centred[:, 0] * centred[:, 1], -1),
    }


def replicate_network(seed, n_rows=16, n_categories=5):
    rng = np.random.default_rng([3, seed])
    true = dict(
        zip(
            ("bias_scale", "weight_scale", "category_spread", "shape_scale"),
            np.abs(rng.normal(0, [3, 1, 0.5, 1])),
            strict=True,
        )
    )
    true |= {"weight_decay": rng.beta(4, 1), "shape_mean": rng.normal(0, 3)}
    true |= {"shape_slope": rng.normal(0.5, 0.5), "shape_exponent": rng.normal(0.5, 0.5)}
    true["bias"] = bias = rng.normal(0, true["bias_scale"], n_categories)
    true["log_shape"] = rng.normal(true["shape_mean"] + true["shape_slope"] * (bias - bias.mean()), true["shape_scale"])
    scales = true["weight_scale"] * rng.lognormal(0, true["category_spread"], (n_categories, 1))
    true["loadings"] = rng.normal(0, scales * true["weight_decay"] ** np.arange(2))
    eta = rng.normal(size=(n_rows, 2)) @ true["loadings"].T
    log_shape = true["log_shape"] + true["shape_exponent"] * eta
    counts = rng.multinomial(
        30, softmax(bias + eta - log_shape + stats.loggamma.rvs(np.exp(log_shape), random_state=rng), 1)
    )
    tree = dice.posterior(dice.DensityNetwork(2, scatter="scaled"), counts, chains=2, draws=250, warmup=150, seed=seed)
    drawn = network_statistics({name: np.concatenate(tree.posterior[name].values[:, ::10]) for name in true})
    return ranked(drawn, network_statistics({name: np.array([own]) for name, own in true.items()}), rng), tree.attrs[
        "divergences"
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # short chains often pass an R-hat of 1.01; all of them count
    run = replicate_network if sys.argv[1] == "network" else partial(replicate, int(sys.argv[1]))
    ranks, divergences = zip(*map(run, range(int(sys.argv[2]) if sys.argv[2:] else 200)), strict=True)
    print(f"{np.count_nonzero(divergences)} of {len(ranks)} runs had a divergence")
    for name in ranks[0]:
        print(f"  {name}: uniform with p = {stats.kstest([each[name] for each in ranks], 'uniform').pvalue:.3f}")
