"""The Gaussian of each line's vector, given the other side's means and covariances."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..runtime import in_parallel


class Partners(NamedTuple):
    """The other side's regressors (v, 1) and minus its offset: their means, and their second moments' upper halves."""

    first: np.ndarray
    second: np.ndarray

    @classmethod
    def of(cls, means: np.ndarray, covariances: np.ndarray | None, offsets: tuple[bool, bool]) -> Partners:
        """`offsets` says whether the side being solved and this one have any."""
        size = means.shape[1]
        lift = np.zeros((size, size + 1))
        lift[:-1, :-2], lift[-1, -1] = np.eye(size - 1), -float(offsets[1])
        first, upper = means @ lift + offsets[0] * np.eye(size + 1)[-2], np.triu_indices(size + 1)
        second = first[:, upper[0]] * first[:, upper[1]]
        return cls(first, second if covariances is None else second + (lift.T @ covariances @ lift)[:, *upper])


class Gaussians(NamedTuple):
    means: np.ndarray  # (line, factors and offset)
    covariances: np.ndarray
    log_determinant: float  # summed over the lines
    squares: float  # the expected sum of squared residuals


def condition(
    matrix: sparse.csr_array,
    moments: tuple[float, float],
    partners: Partners,
    mean: np.ndarray,
    precision: np.ndarray,
    tau: float,
) -> Gaussians:
    """For each line of `matrix`, standardised by `moments`, under a prior of that `mean` and diagonal `precision`."""
    (first, second), size, precision = partners, mean.shape[1], np.broadcast_to(precision, mean.shape)
    upper, place = np.triu_indices(size + 1), np.zeros((size + 1, size + 1), int)
    place[upper] = place.T[upper] = np.arange(len(upper[0]))
    means, covariances = np.empty_like(mean), np.empty((*mean.shape, size))

    def update(lines: slice) -> tuple[float, float]:
        starts = matrix.indptr[lines.start : lines.stop + 1]
        values = (matrix.data[starts[0] : starts[-1]].astype(float) - moments[0]) / moments[1]
        layout, shape = (matrix.indices[starts[0] : starts[-1]], starts - starts[0]), (len(starts) - 1, len(first))
        gram = (sparse.csr_array((np.ones(len(values)), *layout), shape) @ second)[:, place]
        crossed = sparse.csr_array((values, *layout), shape) @ first
        pull = gram[:, :-1, -1] + crossed[:, :-1]
        information = tau * gram[:, :-1, :-1] + precision[lines, None] * np.eye(size)
        covariances[lines] = np.linalg.inv(information)
        target = tau * pull + precision[lines] * mean[lines]
        found = means[lines] = (covariances[lines] @ target[..., None])[..., 0]
        squares = values @ values + np.sum(2 * crossed[:, -1] + gram[:, -1, -1]) - 2 * np.sum(pull * found)
        squares += np.sum(gram[:, :-1, :-1] * (covariances[lines] + found[:, None] * found[..., None]))
        return squares, -2 * np.log(np.diagonal(np.linalg.cholesky(information), 0, 1, 2)).sum()

    n_values = len(matrix.data)
    n_pieces = int(max(np.ceil(covariances.size / 2**19), np.ceil(n_values / 2**21), 1 + (n_values > 20_000)))
    step = -(-len(mean) // n_pieces)
    pieces = in_parallel(update, [slice(low, low + step) for low in range(0, len(mean), step)])
    squares, log_determinant = np.sum(pieces, 0)
    return Gaussians(means, covariances, log_determinant, max(squares, 0.0))
