"""From any array to a sparse matrix of valid counts."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .errors import InputError
from .limits import MAX_COUNT

_BLOCK = 2**17


def as_table(values: Any) -> np.ndarray | sparse.sparray:
    if not sparse.issparse(values):
        if np.ma.isMaskedArray(values):
            values = values.astype(float).filled(np.nan)
        try:
            values = np.asarray(values)
        except ValueError:
            raise InputError("The rows of the table differ in length.") from None
    if values.ndim == 1:
        values = values.reshape(1, -1)
    if values.ndim != 2 or 0 in values.shape:
        raise InputError(
            f"Counts must be a table of rows × categories, not of shape {values.shape}. "
            "To read a file, use read_counts."
        )
    return values


def checked_matrix(values: Any, rows: pd.Index, categories: pd.Index) -> sparse.csr_array:
    numbers = values
    if values.dtype.kind not in "biuf":
        cells = pd.Series(values.astype(str).ravel())
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float).reshape(values.shape)
    if sparse.issparse(numbers):
        matrix = sparse.csr_array(numbers, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    else:
        matrix = _compressed(numbers)
    if not 0 <= matrix.data.min(initial=0) <= matrix.data.max(initial=0) <= MAX_COUNT:
        bad = np.argmin((matrix.data >= 0) & (matrix.data <= MAX_COUNT))
        row, column = np.searchsorted(matrix.indptr, bad, side="right") - 1, matrix.indices[bad]
        cell = matrix.data[bad] if sparse.issparse(values) else values[row, column]
        problem = "missing" if pd.isna(cell) or cell == "" else repr(str(cell))
        raise InputError(
            f"The cell at row {str(rows[row])!r}, category {str(categories[column])!r} is {problem}; "
            f"counts must be numbers from 0 to {MAX_COUNT:g}."
        )
    for part in (matrix.data, matrix.indices, matrix.indptr):
        part.flags.writeable = False
    return matrix


def _compressed(values: np.ndarray) -> sparse.csr_array:
    """Much faster than SciPy's own way, which goes through coordinates. Each block of rows stays in the cache."""
    (n_rows, n_columns), index = values.shape, np.int32 if values.size < 2**31 else np.int64
    size, height = np.count_nonzero(values), min(max(_BLOCK // n_columns, 1), n_rows)
    data, columns, starts = np.empty(size), np.empty(size, index), np.zeros(n_rows + 1, index)
    column_of = np.tile(np.arange(n_columns, dtype=index), height)
    for top in range(0, n_rows, height):
        filled = (block := values[top : top + height]) != 0
        starts[top + 1 : top + height + 1] = starts[top] + np.einsum("ij->i", filled, dtype=index).cumsum()
        places, own = np.flatnonzero(filled), slice(starts[top], starts[top + len(block)])
        data[own], columns[own] = block.take(places), column_of.take(places)
    return sparse.csr_array((data, columns, starts), values.shape)
