"""Where to start looking for clusters: Gaussian mixtures of the rows' factor scores."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.special import logsumexp

#: Steps of EM, and the most rows that Ward's method takes, since its memory grows as their square.
_N_STEPS, _MOST_ROWS = 40, 1000
#: Schwarz's criterion is rough, so clusters that lose by fewer nats than this are still tried.
_DOUBT = 3.0


def _fitted(scores: np.ndarray, membership: np.ndarray, *, spherical: bool) -> tuple[float, np.ndarray]:
    """Schwarz's criterion and the classes, for clusters with one covariance that is at least the unit noise."""
    (n_rows, size), last = scores.shape, -np.inf
    for _ in range(_N_STEPS):
        sizes = membership.sum(0) + 1e-9
        means = membership.T @ scores / sizes[:, None]
        known = scores * membership.sum(1, keepdims=True)
        variances, axes = np.linalg.eigh((known.T @ scores - sizes * means.T @ means) / sizes.sum())
        variances = np.maximum(np.full(size, variances.mean()) if spherical else variances, 1)
        points, centres = (own @ axes / np.sqrt(variances) for own in (scores, means))
        logits = points @ centres.T - np.sum(centres**2, 1) / 2 + np.log(sizes / sizes.sum())
        totals = logsumexp(logits, 1, keepdims=True)
        membership = np.exp(logits - totals)
        if (value := totals.sum() - (np.sum(points**2) + n_rows * np.log(variances).sum()) / 2) < last + 0.05:
            break
        last = value
    n_parameters = len(sizes) * (size + 1) + (1 if spherical else size * (size + 1) / 2)
    return value - n_parameters * np.log(n_rows) / 2, np.unique(membership.argmax(1), return_inverse=True)[1]


def best_partition(scores: np.ndarray, most: int, rng: np.random.Generator, *, spherical: bool) -> np.ndarray:
    """The rows' classes, of which there are from one to `most`.

    `scores`, (row, latent), are in units of the noise. Clusters alone leave `spherical` scatter around their centres.
    With factors they may hide along any axis, so EM also starts from the standardised scores and from each axis alone.
    """
    chosen = rng.permutation(len(scores))[:_MOST_ROWS]
    value, classes = _fitted(scores, np.ones((len(scores), 1)), spherical=spherical)
    found = [(value - _DOUBT, classes)]
    if (most := min(most, len(chosen) // 2)) < 2 or not scores.std(0).all():
        return classes
    for view in [scores] if spherical else [scores, scores / scores.std(0), *scores.T[..., None]]:
        tree = ward(view[chosen])
        for size in range(2, 1 + (most if view.shape[1] == scores.shape[1] else min(most, 3))):
            membership = np.zeros((len(scores), size))
            membership[chosen, fcluster(tree, size, "maxclust") - 1] = 1
            found.append(_fitted(scores, membership, spherical=spherical))
    return max(found, key=lambda each: each[0])[1]
