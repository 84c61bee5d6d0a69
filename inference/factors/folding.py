"""Vectors for new rows and columns, with the rest of a posterior held as it is."""

import numpy as np
from scipy import sparse

from ...data import Ratings
from ...models.factors import FactorModel, SideDesign
from .belief import SideBelief
from .conditional import Partners, condition
from .priors import regress


def fold_in(
    model: FactorModel,
    sides: tuple[SideBelief, SideBelief],
    ratings: Ratings,
    changed_rows: np.ndarray,
    moments: tuple[float, float],
    tau: float,
    rng: np.random.Generator,
) -> tuple[SideBelief, SideBelief]:
    """Solve the `changed_rows` given the fitted columns, and then the new columns given all the rows.

    `ratings` holds the old values and the new, with the new lines last.
    """
    designs, beliefs = model.designs(ratings), list(sides)
    new_columns = np.arange(sides[1].n_lines, len(ratings.columns))
    for k, lines in enumerate((changed_rows, new_columns)):
        if len(lines):
            matrix = (ratings.transposed if k else ratings.matrix)[lines][:, : beliefs[1 - k].n_lines]
            offsets = designs[k].has_offset, designs[1 - k].has_offset
            beliefs[k] = _solved(beliefs[k], beliefs[1 - k], designs[k], offsets, lines, matrix, moments, tau, rng)
    return beliefs[0], beliefs[1]


def _solved(
    own: SideBelief,
    other: SideBelief,
    design: SideDesign,
    offsets: tuple[bool, bool],
    lines: np.ndarray,
    matrix: sparse.csr_array,
    moments: tuple[float, float],
    tau: float,
    rng: np.random.Generator,
) -> SideBelief:
    """Half a sweep for each draw. The prior is the normal distribution that the fitted lines follow in that draw."""
    partners, places = np.unique(matrix.indices, return_inverse=True)
    matrix = sparse.csr_array((matrix.data, places, matrix.indptr), (len(lines), len(partners)))
    fitted = design.features[: own.n_lines]
    features = design.features[lines].clip(fitted.min(0), fitted.max(0))  # the trend is not extrapolated
    # A new line starts as a copy of the unseen one, which stays last.
    order = np.minimum(np.arange(len(design.features) + 1), own.n_lines)
    vectors, covariances = own.vectors[:, order], own.covariances if own.sampled else own.covariances[order]
    variances = None if own.sampled else np.diagonal(own.covariances[:-1], 0, 1, 2)
    for draw, (before, given) in enumerate(zip(own.vectors, other.vectors, strict=True)):
        prior = regress(fitted, before[:-1], None, variances)
        precision = prior.n_lines / np.maximum(prior.squares, 1e-100)  # offsets that the model lacks stay at zero
        regressors = Partners.of(given[partners], None if own.sampled else other.covariances[partners], offsets)
        found = condition(matrix, moments, regressors, features @ prior.trend, precision, tau)
        if own.sampled:
            noise = np.linalg.cholesky(found.covariances) @ rng.normal(size=(*found.means.shape, 1))
            vectors[draw, lines] = found.means + noise[..., 0]
        else:
            vectors[draw, lines], covariances[lines] = found.means, found.covariances
    return SideBelief(vectors, covariances)
