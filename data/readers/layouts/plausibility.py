"""Refuse numbers that cannot be counts. Whole numbers always pass, even if every row has the same total."""

from typing import NoReturn

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import gammaln

from ...errors import InputError, first_names

_SAMPLE = 200
#: No logarithm of a count is larger, in any of the usual bases.
_LARGEST_LOGARITHM = 30
_ALPHABETS = ("ACDEFGHIKLMNPQRSTVWY", "ACGT", "ACGU")


def is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu" or all(np.array_equal(own, np.trunc(own)) for own in (values[:_SAMPLE], values))


def refuse_as(kind: str, reason: str) -> NoReturn:
    raise InputError(
        f"These look like {kind}: {reason}. The models need the raw counts, whose size says how much each row knows. "
        "If they truly are weighted counts, give Counts or read_counts weighted=True (--weighted)."
    )


def require_counts(matrix: sparse.csr_array, categories: pd.Index) -> None:
    """Refuse proportions on any scale, and logarithms."""
    if is_whole(matrix.data):
        return
    # Every column of an alignment holds the same sequences, and so much the same weight.
    residues = len(categories) <= 20 and "".join(sorted(map(str, categories))) in _ALPHABETS
    for name, lines in (("row", matrix), ("category", matrix.T)):
        totals = _totals(lines)
        kind = _usual_scale(totals) or (not residues and _are_equal(totals) and "proportions")
        if kind and (len(totals) > 2 or name == "row"):
            refuse_as(kind, f"each {name} adds up to about {np.median(totals):.3g}")
    columns = sparse.csr_array(matrix[: 50 * _SAMPLE, :_SAMPLE].T)
    for name, lines in (("row", matrix[:_SAMPLE]), ("category", columns)):
        if not residues and _are_rescaled(lines):
            refuse_as("proportions", f"each {name} is whole numbers times a factor of its own")
        for base in (np.e, 2, 10) if lines.data.max(initial=0) < _LARGEST_LOGARITHM else ():
            undone = sparse.csr_array((np.expm1(lines.data * np.log(base)), lines.indices, lines.indptr), lines.shape)
            fractions = undone.data[lines.data % 1 > 0]  # in base 2 or 10, any whole number is a logarithm of one
            if _are_equal(_totals(undone)) or _are_rescaled(undone) or _are_multiples(fractions):
                refuse_as("log-normalised values", f"each is log(1 + x), to base {base:.3g}, of scaled counts")


def require_one_kind(matrix: sparse.sparray, columns: pd.Index) -> None:
    """Refuse columns of fractions among columns of whole numbers."""
    if not is_whole(matrix.data) and (odd := fractional_columns(matrix[: 50 * _SAMPLE])).any():
        raise InputError(
            f"{first_names(columns[odd])} hold fractions where the others hold whole numbers, so they may be "
            "measurements. Leave them out; or if they are weighted counts, pass weighted=True (--weighted)."
        )


def fractional_columns(values: np.ndarray | sparse.sparray) -> np.ndarray:
    """Which columns are mostly fractions, if the columns of whole numbers beside them are too many to be chance."""
    cells, width = sparse.coo_array(values), values.shape[1]
    known = np.isfinite(cells.data)
    columns, data = cells.col[known], cells.data[known]
    filled, fractions = (np.bincount(columns, own, width) for own in (None, data != np.trunc(data)))
    whole, odd = (fractions == 0) & (filled > 0), (2 * fractions >= filled) & (filled > 0)
    rate = 1 - (fractions.sum() + 1) / (filled[fractions > 0].sum() + 2)
    n_filled, n_whole = np.count_nonzero(filled), whole.sum()
    log_choices = gammaln(n_filled + 1) - gammaln(n_whole + 1) - gammaln(n_filled - n_whole + 1)
    return odd & (filled[whole].sum() * np.log(rate) + log_choices < np.log(0.01))


def _totals(lines: sparse.sparray) -> np.ndarray:
    totals = lines @ np.ones(lines.shape[1])
    return totals[totals > 0]


def _usual_scale(totals: np.ndarray) -> str | None:
    if totals.max() < 1.02:
        return "proportions"
    # Dropping rare categories leaves proportions a little short of their total.
    lowest = 0.895 if len(totals) > 4 else 0.99
    for scale, kind in ((100, "percentages, which are proportions"), (1e6, "proportions, in counts per million")):
        if lowest < totals.min() / scale <= totals.max() / scale < 1.01:
            return kind
    return None


def _are_equal(totals: np.ndarray) -> bool:
    return len(totals) > 2 and np.ptp(totals) < 0.005 * totals.max()


def _are_multiples(ratios: np.ndarray) -> bool:
    """Whether these are whole numbers, but for rounding. Only small ones tell, and one in 25 passes by chance."""
    telling = ratios[(ratios > 1.5) & (ratios < 20)]
    return len(telling) >= 12 and np.mean(np.abs(telling - telling.round()) < 0.02) > 0.6


def _are_rescaled(lines: sparse.csr_array) -> bool:
    """Whether each line rises in multiples of a step of its own, as it still does once categories have been dropped."""
    # Rounding harms the smallest values least.
    cells = [own[: 10 * _SAMPLE] for own in np.split(lines.data, lines.indptr[1:-1])]
    steps = [np.diff(np.unique(own)[:10], prepend=0) for own in cells if own.any()]
    steps = [own[own > 1e-9 * own.max()] for own in steps]
    units = np.array([own.min() for own in steps])
    distinct = 2 * len(np.unique(units.round(9))) > len(units) > 2 and not is_whole((units / units.min()).round(2))
    return distinct and _are_multiples(np.concatenate([own / own.min() for own in steps]))
