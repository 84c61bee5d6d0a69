"""A few rows that are like no others. They would otherwise pass for a cluster, or stretch a factor."""

import math

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import gammaln, logsumexp

from ...data import Counts
from ...models.kernels.tables import distinct_rows
from ..comparing.rule import MARGIN
from .candidates import Candidate, Problem
from .held_out import HeldOut

#: Up to this share of the rows, and at most this many, are "a few".
_FEW_SHARE, _MOST = 0.04, 10
#: Only a row that is this many times as far from its neighbours as the median row is worth a fit.
_REMOTE = 1.4


def _suspects(counts: Counts, order: np.ndarray) -> np.ndarray:
    """The few rows that lie furthest from all but a few others, in smoothed log frequencies."""
    few, cells = int(np.clip(_FEW_SHARE * len(counts), 1, _MOST)), counts.matrix[order].toarray()
    mean = distinct_rows(counts).pooled_mean
    logs = np.log((cells + mean) / (cells.sum(1, keepdims=True) + 1) + 1 / np.median(counts.totals + 1))
    logs = logs - np.median(logs, 0)
    # Among a fair sample of the rows, each is at most as near to its neighbours as among all.
    distances = np.partition(cdist(logs, logs[:2000]), few, 1)[:, few]
    furthest = np.argsort(-distances)[:few]
    return order[furthest[distances[furthest] > _REMOTE * np.median(distances)]]


def log_prob_as_strays(counts: Counts, rows: np.ndarray) -> np.ndarray:
    """An average over loose Dirichlet distributions, around equal frequencies and around the table's own."""
    cells, size = counts.matrix[rows].toarray(), counts.shape[1]
    means = np.array([np.full(size, 1 / size), distinct_rows(counts).pooled_mean])
    u = (np.geomspace(0.01, 1, 7)[:, None, None] * size * means).reshape(-1, 1, size)
    totals = cells.sum(1)
    each = np.sum(gammaln(cells + u) - gammaln(u) - gammaln(cells + 1), -1)
    each += gammaln(totals + 1) + gammaln(u.sum(-1)) - gammaln(totals + u.sum(-1))
    return logsumexp(each, 0) - math.log(len(u)) - math.log(len(counts))


def find_outliers(counts: Counts) -> np.ndarray:
    """The positions of remote rows that a flexible model of the others predicts worse than a stray's distribution does.

    Beforehand, about one row is expected to be a stray. The seed is fixed, so that every run weighs the same rows.
    """
    everything, rng = Problem(counts, np.ones(len(counts), bool), 1.0), np.random.default_rng(0)
    if len(counts) < 3 or not len(suspects := _suspects(counts, everything.order)):
        return np.zeros(0, int)
    scores = HeldOut(everything, rng, [suspects]).score(Candidate("scaled", zero_inflated=True), 0, rng)[0]
    return np.sort(suspects[log_prob_as_strays(counts, suspects) > scores + MARGIN])
