"""The rows that a picture shows."""

from typing import TYPE_CHECKING

import numpy as np

from ...data import Counts, CountsLike, as_counts

if TYPE_CHECKING:
    from ...inference.fitting.result import Fit

MOST_ROWS = 2000


def shown_rows(fit: Fit, counts: CountsLike | None) -> Counts:
    """At most a few thousand, evenly spaced, since a picture can show no more."""
    table = fit.fitted_counts() if counts is None else as_counts(counts).matched_to(fit.categories)
    return table[:: -(-len(table) // MOST_ROWS)]


def row_shares(counts: Counts) -> np.ndarray:
    return counts.matrix.toarray() / np.maximum(counts.totals, 1e-300)[:, None]
