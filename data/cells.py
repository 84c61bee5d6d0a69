"""From any array to a labelled, sparse matrix of valid counts. `Counts` and its readers both build on this."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .errors import InputError, first_names, require_at_most
from .limits import MAX_CATEGORIES, MAX_COUNT, MAX_ROWS

_BLOCK = 2**17


class CheckedTable(NamedTuple):
    """The parts of `Counts`, once their cells and shapes have been checked."""

    matrix: sparse.csr_array
    rows: pd.Index
    categories: pd.Index
    row_metadata: pd.DataFrame
    category_metadata: pd.DataFrame
    #: Whether the categories were given labels, and not merely numbered here.
    named: bool
    #: What kind of file or object they were read from.
    format: str | None = None

    def subset(self, rows: np.ndarray | slice, categories: np.ndarray | slice) -> CheckedTable:
        return checked_table(
            self.matrix[rows][:, categories],
            self.rows[rows],
            self.categories[categories],
            self.row_metadata.iloc[rows],
            self.category_metadata.iloc[categories],
        )._replace(format=self.format)


def checked_table(
    values: Any,
    rows: Any = None,
    categories: Any = None,
    row_metadata: pd.DataFrame | None = None,
    category_metadata: pd.DataFrame | None = None,
) -> CheckedTable:
    values, named = as_table(values), categories is not None
    require_at_most("rows", values.shape[0], MAX_ROWS)
    require_at_most("categories", values.shape[1], MAX_CATEGORIES)
    rows = _labels(rows, values.shape[0], "row")
    categories = _labels(categories, values.shape[1], "category")
    if not categories.is_unique:
        raise InputError(f"Category names repeat: {first_names(categories[categories.duplicated()])}.")
    matrix = checked_matrix(values, rows, categories)
    return CheckedTable(
        matrix, rows, categories, _metadata(row_metadata, rows), _metadata(category_metadata, categories), named
    )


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


def _labels(labels: Any, size: int, name: str) -> pd.Index:
    index = pd.RangeIndex(size) if labels is None else pd.Index(labels)
    if len(index) != size:
        raise InputError(f"There are {len(index)} {name} labels for a table with {size}.")
    return index.rename(name)


def _metadata(frame: pd.DataFrame | None, labels: pd.Index) -> pd.DataFrame:
    if frame is None:
        return pd.DataFrame(index=labels)
    if len(frame) != len(labels):
        raise InputError(f"There are {len(frame)} lines of {labels.name} metadata, not {len(labels)}.")
    return frame.set_axis(labels)


def _compressed(values: np.ndarray) -> sparse.csr_array:
    """Much faster than SciPy's own way, which goes through coordinates. Each block of rows stays in the cache."""
    (n_rows, n_columns), index = values.shape, np.int32 if values.size < 2**31 else np.int64
    size, height = np.count_nonzero(values), min(max(_BLOCK // n_columns, 1), n_rows)
    data, columns, starts = np.empty(size), np.empty(size, index), np.zeros(n_rows + 1, index)
    column_of = np.tile(np.arange(n_columns, dtype=index), height)
    for top in range(0, n_rows, height):
        filled = (block := np.ascontiguousarray(values[top : top + height])) != 0
        starts[top + 1 : top + height + 1] = starts[top] + np.einsum("ij->i", filled, dtype=index).cumsum()
        places, own = np.flatnonzero(filled), slice(starts[top], starts[top + len(block)])
        data[own] = block.take(places, mode="clip")  # this mode skips a check of the bounds, and a copy
        column_of.take(places, out=columns[own], mode="clip")
    return sparse.csr_array((data, columns, starts), values.shape)
