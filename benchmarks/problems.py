"""Simulated tables whose true structure is known. They are made with NumPy alone, and not from the package's priors.

Signals are measured against one row's noise, which is its scatter plus its counting error. A clear problem's clusters
lie 6 + 40 / √rows noise units apart, and its factors have standard deviations from 2 + 15 / √rows units up to twice
that. In a weak problem those figures are 1.5 and 0.4, where a simpler verdict is right too.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

#: The study's seed. Methods are developed on other seeds.
SEED = 20270106
N_CLEAR, N_WEAK = 60, 12
STRUCTURES = ("blob", "clusters", "factors", "both")
SHAPES = ((10, 20), (30, 30), (100, 20), (300, 50), (1000, 25))
SCATTERS = ("Dirichlet", "uneven gamma", "uneven log-normal", "log-t")
NUISANCES = ("none", "dropout", "outliers", "empty columns", "singleton columns", "uneven depth", "twin outliers")


class Problem(NamedTuple):
    structure: str
    n_clusters: int
    n_factors: int
    description: str
    outliers: list
    counts: np.ndarray


def _normalised(log_weights):
    weights = np.exp(log_weights - log_weights.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _centres(rng, size, noise, common, separation, sparse):
    """Offsets in log abundance, whose nearest pair is `separation` noise units apart."""
    while True:
        centres = rng.normal(size=(size, len(noise)))
        if sparse:
            chosen = np.array([np.isin(np.arange(len(noise)), rng.choice(common, 3, replace=False)) for _ in centres])
            centres = np.sign(centres) * chosen
        gaps = [
            np.linalg.norm((a - b - np.average(a - b, weights=noise**-2)) / noise) for a, b in combinations(centres, 2)
        ]
        if min(gaps) > max(gaps) / 2:
            return (centres - centres.mean(0)) * separation / min(gaps)


def _loadings(rng, size, noise, weakest):
    """Directions that are orthogonal to each other and to a common shift, in units of the noise."""
    raw = np.column_stack([np.ones(len(noise)), rng.normal(size=(len(noise), size))])
    axes = np.linalg.qr(raw / noise[:, None])[0][:, 1:]
    return noise[:, None] * axes * np.geomspace(weakest, 2 * weakest, size)


def problem(number, seed=SEED):
    """Problems 0 to 59 are clear, and 60 to 71 are weak."""
    rng, weak = np.random.default_rng([seed, number]), number >= N_CLEAR
    structure = STRUCTURES[1 + number % 3] if weak else STRUCTURES[number % 4]
    n_rows, n_columns = SHAPES[number % 5]
    if structure == "both" and n_rows == 10:  # too few rows to show both
        n_rows, n_columns = SHAPES[1]
    scatter, nuisance = SCATTERS[number // 4 % 4], NUISANCES[number % 7]
    n_categories = n_columns - {"empty columns": 5, "singleton columns": 5}.get(nuisance, 0)

    base, depth = rng.normal(0, 1.1, n_categories), rng.choice([30, 300]) * n_categories
    mean = _normalised(base)
    sd = np.exp(rng.uniform(np.log(0.2), np.log(1.0), n_categories))
    if scatter == "Dirichlet":
        sd = (mean * n_categories * rng.uniform(3, 10)) ** -0.5
    noise = np.sqrt(sd**2 + 1 / (depth * mean))

    n_clusters, n_factors, eta, classes = 1, 0, np.zeros((n_rows, n_categories)), np.zeros(n_rows, int)
    sparse = structure in ("clusters", "both") and n_rows >= 100 and number // 20 == 1
    if structure in ("clusters", "both"):
        n_clusters = int(rng.integers(2, 1 + min(6 if structure == "clusters" else 4, max(n_rows // 10, 2))))
        shares = 0.6 / n_clusters + 0.4 * rng.dirichlet(np.full(n_clusters, 2))
        classes = rng.permutation(np.searchsorted(np.cumsum(shares), (np.arange(n_rows) + 0.5) / n_rows))
        separation = 1.5 if weak else 6 + 40 / np.sqrt(n_rows)
        eta += _centres(rng, n_clusters, noise, np.argsort(noise)[: n_categories // 2], separation, sparse)[classes]
    if structure in ("factors", "both"):
        most = min(8 if structure == "factors" else 3, max(n_rows // 15, 1), n_categories // 3)
        n_factors = most if number // 20 == 1 else int(rng.integers(1, most + 1))
        loadings = _loadings(rng, n_factors, noise, 0.4 if weak else 2 + 15 / np.sqrt(n_rows))
        eta += rng.normal(size=(n_rows, n_factors)) @ loadings.T

    if scatter == "Dirichlet":  # each cluster has its own concentration
        alpha = np.sum(sd**-2) * np.exp(rng.uniform(-0.4, 0.4, n_clusters))[classes, None]
        weights = rng.gamma(alpha * _normalised(base + eta))
    elif scatter == "uneven gamma":
        weights = np.exp(base + eta) * rng.gamma(sd**-2, sd**2, eta.shape)
    else:
        weights = np.exp(
            base + eta + sd * (rng.standard_t(10, eta.shape) if scatter == "log-t" else rng.normal(size=eta.shape))
        )

    outliers = []
    if nuisance == "dropout":
        weights *= rng.random(eta.shape) > 0.1
    elif "outliers" in nuisance:  # rows from other communities, or for twins from the same one
        outliers = sorted(rng.choice(n_rows, 1 if n_rows < 100 else 3, replace=False).tolist())
        foreign = rng.normal(0, 2, (1 if nuisance == "twin outliers" else len(outliers), n_categories))
        weights[outliers] = np.exp(foreign + sd * rng.normal(size=(len(outliers), n_categories)))
    totals = np.ceil(depth * np.exp(rng.normal(0, 1.2 if nuisance == "uneven depth" else 0.3, n_rows))).astype(int)
    counts = rng.multinomial(totals, weights / weights.sum(1, keepdims=True))
    extra = np.zeros((n_rows, n_columns - n_categories), int)
    extra[rng.integers(n_rows, size=extra.shape[1]), np.arange(extra.shape[1])] = nuisance == "singleton columns"

    words = [f"{n_rows} × {n_columns}", scatter, nuisance] + ["sparse differences"] * sparse + ["weak"] * weak
    return Problem(structure, n_clusters, n_factors, ", ".join(words), outliers, np.hstack([counts, extra]))
