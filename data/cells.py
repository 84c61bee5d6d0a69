"""From any array to a sparse matrix of valid counts."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .errors import InputError
from .limits import MAX_COUNT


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
    bad = np.flatnonzero(~((matrix.data >= 0) & (matrix.data <= MAX_COUNT)))
    if len(bad):
        row, column = np.searchsorted(matrix.indptr, bad[0], side="right") - 1, matrix.indices[bad[0]]
        cell = matrix.data[bad[0]] if sparse.issparse(values) else values[row, column]
        problem = "missing" if pd.isna(cell) or cell == "" else repr(str(cell))
        raise InputError(
            f"The cell at row {str(rows[row])!r}, category {str(categories[column])!r} is {problem}; "
            f"counts must be numbers from 0 to {MAX_COUNT:g}."
        )
    for part in (matrix.data, matrix.indices, matrix.indptr):
        part.flags.writeable = False
    return matrix


def _compressed(values: np.ndarray) -> sparse.csr_array:
    """Much faster than SciPy's own way, which goes through coordinates."""
    filled, index = values != 0, np.int32 if values.size < 2**31 else np.int64
    starts = np.zeros(len(values) + 1, index)
    np.cumsum(np.einsum("ij->i", filled, dtype=index), out=starts[1:])
    places = np.flatnonzero(filled)
    columns: np.ndarray = places.astype(index)
    columns -= columns // values.shape[1] * values.shape[1]  # twice as fast as %
    return sparse.csr_array((values.ravel().take(places).astype(float), columns, starts), values.shape)
