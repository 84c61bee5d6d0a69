"""Where an optimiser should start on a network."""

from collections.abc import Iterator
from itertools import count

import numpy as np
from scipy import special

from ..tables import DistinctRows
from .integrand import Params


def _principal(rows: DistinctRows, weights: np.ndarray, log_u: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading principal components of the log frequencies smoothed by u: unit scores, and loadings."""
    # The rows are in hashed order, so the first that carry weight are a fair sample.
    sample = np.flatnonzero(weights >= 1e-3 * weights.max())[: max(2**18 // len(log_u), 8 * size, 256)]
    logs = np.log(rows.matrix[sample].toarray() + np.exp(log_u) + 0.1)
    logs -= logs.mean(1, keepdims=True)
    probabilities = (weights[sample, None] + 1e-300) / (weights[sample] + 1e-300).sum()
    left, values, vectors = np.linalg.svd(
        np.sqrt(probabilities) * (logs - np.sum(probabilities * logs, 0)), full_matrices=False
    )
    scores, loadings = (
        np.pad(part[:, :size], [(0, 0), (0, max(size - len(values), 0))])
        for part in (left / np.sqrt(probabilities), vectors.T * values)
    )
    return scores, loadings


def linear_starts(
    rows: DistinctRows,
    weights: np.ndarray,
    bias: np.ndarray,
    log_u: np.ndarray,
    n_latents: int,
    rng: np.random.Generator,
) -> Iterator[Params]:
    """Principal components, and then random mixtures of the leading ones."""
    leading = _principal(rows, weights, log_u, 2 * n_latents + 2)[1]
    mixing = np.eye(leading.shape[1], n_latents)
    while True:
        # Noise lifts unused latents off the saddle at zero.
        yield {"bias": bias, "loadings": leading @ mixing + rng.normal(0, 0.02, (len(bias), n_latents))}
        if n_latents == 0:
            return
        mixing = np.linalg.qr(rng.normal(size=mixing.shape))[0]


def curved_starts(
    rows: DistinctRows,
    weights: np.ndarray,
    bias: np.ndarray,
    log_u: np.ndarray,
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> Iterator[Params]:
    """Guess each row's latents from the principal components, and regress on a hidden layer of that `shape`."""
    n_hidden, n_latents = shape
    scores, loadings = _principal(rows, weights, log_u, n_hidden + n_latents + 1)
    for number in count():
        x = scores[:, :n_latents].copy()
        if number % 3:  # a curve that bends back is ordered by its angle, from wherever it is cut
            angle = (np.arctan2(scores[:, n_latents], scores[:, 0]) + rng.uniform(0, 2 * np.pi)) % (2 * np.pi)
            x[:, 0] = special.ndtri((np.argsort(np.argsort(angle)) + 0.5) / len(angle))
        directions = rng.normal(size=shape)
        hidden_weights = 1.5 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        centres = special.ndtri((np.arange(n_hidden) + rng.uniform(0.3, 0.7)) / n_hidden)
        hidden_bias = -hidden_weights[:, 0] * centres
        units = np.tanh(hidden_bias + x @ hidden_weights.T)
        centred = units - units.mean(0)
        output = np.linalg.solve(centred.T @ centred + np.eye(n_hidden), centred.T @ scores @ loadings.T).T
        hidden = {"hidden_bias": hidden_bias, "hidden_weights": hidden_weights}
        yield {"bias": bias - output @ units.mean(0), "loadings": output, **hidden}
