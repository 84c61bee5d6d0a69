"""Where both methods begin: the leading singular vectors, turned towards independence if sources are wanted."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from ...data import Ratings
from ...models.factors import FactorModel

type Product = Callable[[np.ndarray], np.ndarray]


def leading_vectors(
    times: Product, transposed_times: Product, guess: np.ndarray, n_passes: int
) -> tuple[np.ndarray, ...]:
    """A matrix's leading left vectors, singular values and right vectors, by subspace iteration."""
    for _ in range(n_passes):
        basis = np.linalg.qr(times(guess))[0]
        right, values, turn = np.linalg.svd(transposed_times(basis), full_matrices=False)
        guess = right
    return basis @ turn.T, values, right


def starting_vectors(
    model: FactorModel, ratings: Ratings, rng: np.random.Generator
) -> tuple[tuple[np.ndarray, np.ndarray], float]:
    """The rows' and the columns' vectors, and the precision of the noise."""
    matrix, (mean, scale), size = ratings.matrix, ratings.moments, model.rank
    (n_rows, n_columns), sizes = matrix.shape, np.diff(matrix.indptr)
    column_sizes = np.diff(ratings.transposed.indptr)
    residuals = sparse.csr_array(
        (((matrix.data - mean) / scale).astype(np.float32), matrix.indices, matrix.indptr), matrix.shape
    )
    column_offsets = (residuals.T @ np.ones(n_rows, np.float32)) / (column_sizes + 3).astype(np.float32)
    residuals.data -= column_offsets[matrix.indices]
    row_offsets = (
        (residuals @ np.ones(n_columns, np.float32)) / (sizes + 3).astype(np.float32) * (model.source_df is None)
    )
    residuals.data -= np.repeat(row_offsets, sizes)

    # Scaling each line by its size keeps the busiest from taking over.
    by_row, by_column = ((own[:, None] + own.mean() / 4) ** -0.5 for own in (sizes, column_sizes))
    left, values, right = leading_vectors(
        lambda x: by_row * (residuals @ (by_column * x).astype(np.float32)),
        lambda x: by_column * (residuals.T @ (by_row * x).astype(np.float32)),
        rng.normal(size=(n_columns, size + 3)),
        3,
    )
    left, right = left[:, :size] * by_row, right[:, :size] * by_column
    left, right = (own / np.sqrt(np.mean(own**2, 0) + 1e-300) for own in (left, right))
    strength, tau = values[:size] * np.sqrt(1.5), 2.0
    if model.source_df is None or not size:
        right = right * strength / 2
    else:
        unmixing = _unmixing(left, model.source_df)
        left, right, tau = (
            left @ unmixing,
            right * strength @ np.linalg.inv(unmixing).T,
            20 / max(strength[-1] ** 2, 1e-3),
        )
    factors = (np.column_stack([own, rng.normal(0, 0.05, (len(own), size - own.shape[1]))]) for own in (left, right))
    rows, columns = (np.column_stack(own) for own in zip(factors, (row_offsets, column_offsets), strict=True))
    return (rows, columns), tau


def _unmixing(scores: np.ndarray, freedom: float) -> np.ndarray:
    """The matrix that makes white `scores` likeliest under independent Student priors, by natural gradients."""
    scores, unmixing = scores[:: -(-len(scores) // 20_000)], np.eye(scores.shape[1])
    for _ in range(1000):
        sources = scores @ unmixing
        weights = (freedom + 1) / (freedom + sources**2)
        step = np.eye(len(unmixing)) - sources.T @ (weights * sources) / len(scores)
        # Each entry is divided by a bound on its curvature, which is large for a very spiky source.
        unmixing = unmixing + unmixing @ (step / (1 + (sources**2).T @ weights / len(scores)))
        if np.abs(step).max() < 1e-5:
            break
    return unmixing
