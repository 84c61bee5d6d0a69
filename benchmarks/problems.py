"""Simulated problems whose true family and size are known. They are made with NumPy alone.

The parameters do not come from the default priors. They are drawn so that the truth is identifiable: every
component holds a tenth of the rows and stands clear of the others, and every latent has a visible effect.
"""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

SEED = 20270102
N_ROWS = 300
CATEGORIES = (5, 10, 20, 50, 200)
# A network with no latents is the multinomial, and a mixture of one is the Dirichlet: each is counted once.
TRUTHS = [("network", size) for size in range(5)] + [("mixture", size) for size in range(1, 6)]


class Problem(NamedTuple):
    truth: str
    depth: str
    counts: np.ndarray


def _mixture(rng, size, base):
    alphas = np.exp(rng.uniform(np.log(20), np.log(100), size))
    while True:
        means = softmax(base + rng.normal(0, 1, (size, len(base))), axis=1)
        if all(np.linalg.norm(np.sqrt(a) - np.sqrt(b)) > 0.5 for a, b in combinations(means, 2)):
            break
    weights = 0.1 + (1 - 0.1 * size) * rng.dirichlet(np.full(size, 3))
    return np.array([rng.dirichlet(alphas[c] * means[c]) for c in rng.choice(size, N_ROWS, p=weights)])


def _network(rng, size, base):
    directions = rng.normal(size=(len(base), size))
    axes = np.linalg.qr(directions - directions.mean(0))[0]
    loadings = axes * np.sqrt(len(base)) * np.linspace(0.9, 0.5, size)
    return softmax(base + rng.normal(size=(N_ROWS, size)) @ loadings.T, axis=1)


def problem(number):
    """Problem `number`, from 0 to 49."""
    n_categories, (family, size) = list(product(CATEGORIES, TRUTHS))[number]
    rng = np.random.default_rng([SEED, number])
    depth = ("shallow", "deep")[(number + number // len(TRUTHS)) % 2]
    typical = max(40, n_categories) if depth == "shallow" else 2000
    q = (_mixture if family == "mixture" else _network)(rng, size, rng.normal(0, 0.8, n_categories))
    counts = rng.multinomial(rng.integers(typical // 2, 3 * typical // 2, N_ROWS), q)
    if family == "mixture":
        return Problem("Dirichlet" if size == 1 else f"DirichletMixture({size})", depth, counts)
    return Problem("Multinomial" if size == 0 else f"DensityNetwork({size})", depth, counts)
