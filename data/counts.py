"""A labelled, sparse table of counts."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from .errors import InputError, first_names

type CountsLike = Counts | pd.DataFrame | sparse.sparray | sparse.spmatrix | ArrayLike


class Counts:
    """An immutable table of counts, one row per die and one column per category.

    Parameters
    ----------
    values : array, DataFrame or SciPy sparse matrix, shape (row, category)
        Finite, non-negative counts. They may be fractional. The table is copied and kept sparse.
    rows, categories : sequence, optional
        Labels. They default to a DataFrame's, and else to positions.
    row_metadata, category_metadata : DataFrame, optional
        One line for each row or category, in the table's order. Subsets keep them.

    Examples
    --------
    >>> counts = Counts([[5, 2, 0], [0, 1, 4]], categories=["a", "b", "c"])
    >>> counts[1, ["c", "a"]].to_frame()
    category  c  a
    row
    1         4  0
    """

    matrix: sparse.csr_array
    rows: pd.Index
    categories: pd.Index
    row_metadata: pd.DataFrame
    category_metadata: pd.DataFrame
    _named: bool

    def __init__(
        self,
        values: Any,
        rows: Any = None,
        categories: Any = None,
        row_metadata: pd.DataFrame | None = None,
        category_metadata: pd.DataFrame | None = None,
    ) -> None:
        if isinstance(values, pd.Series):
            values = values.to_frame().T
        if isinstance(values, pd.DataFrame):
            rows = values.index if rows is None else rows
            categories = values.columns if categories is None else categories
        values, named = _as_table(values), categories is not None
        rows = _labels(rows, values.shape[0], "row")
        categories = _labels(categories, values.shape[1], "category")
        if not categories.is_unique:
            raise InputError(f"Category names repeat: {first_names(categories[categories.duplicated()])}.")
        vars(self).update(
            matrix=_checked_matrix(values, rows, categories),
            rows=rows,
            _named=named,
            categories=categories,
            row_metadata=_metadata(row_metadata, rows),
            category_metadata=_metadata(category_metadata, categories),
        )

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("Counts is immutable; make a new one.")

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, categories)."""
        return self.matrix.shape

    @cached_property
    def totals(self) -> np.ndarray:
        """Each row's total count."""
        totals = self.matrix.sum(axis=1)
        totals.flags.writeable = False
        return totals

    def to_frame(self) -> pd.DataFrame:
        """The dense table, as integers unless some count is fractional."""
        whole = np.all(self.matrix.data % 1 == 0)
        values = self.matrix.astype(np.int64 if whole else np.float64).toarray()
        return pd.DataFrame(values, index=self.rows, columns=self.categories)

    def matched_to(self, categories: pd.Index) -> Counts:
        """This table in the order of `categories`: by name, or by position if either side has no names."""
        ours, theirs = self.categories.astype(str), categories.astype(str)
        # 0, 1, 2, … are positions, unless the other side has the same labels in some order.
        same_names = self._named and set(ours) == set(theirs)
        if not same_names and (_is_positional(categories) or _is_positional(self.categories)):
            if len(categories) != self.shape[1]:
                raise InputError(f"The counts have {self.shape[1]} categories; the fit has {len(categories)}.")
            return self
        problems = []
        if len(unknown := ours.difference(theirs, sort=False)):
            problems.append(f"{len(unknown)} unknown to the fit ({first_names(unknown)}): drop them or refit")
        if len(missing := theirs.difference(ours, sort=False)):
            problems.append(f"{len(missing)} missing ({first_names(missing)}): add them as zeros if unseen")
        if problems:
            raise InputError(f"The categories do not match the fit's. There are {'; and '.join(problems)}.")
        return self if ours.equals(theirs) else self[:, ours.get_indexer(theirs)]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Counts:
        """Select `[rows]` or `[rows, categories]` by integer position, slice, Boolean mask or name."""
        row_key, category_key = key if isinstance(key, tuple) else (key, slice(None))
        rows, categories = _positions(row_key, self.rows), _positions(category_key, self.categories)
        return Counts(
            self.matrix[rows][:, categories],
            self.rows[rows],
            self.categories[categories],
            self.row_metadata.iloc[rows],
            self.category_metadata.iloc[categories],
        )

    def __repr__(self) -> str:
        return (
            f"{self.shape[0]:,} rows × {self.shape[1]:,} categories, total {self.totals.sum():,.10g}\n"
            f"  rows: {first_names(self.rows)}\n"
            f"  categories: {first_names(self.categories)}"
        )


def as_counts(values: CountsLike) -> Counts:
    """Accept `Counts`, an array, a DataFrame or a SciPy sparse matrix."""
    return values if isinstance(values, Counts) else Counts(values)


def in_order_of(labels: pd.Index, series: pd.Series) -> pd.Series:
    """A Series matched to `labels` by its index. One that is merely numbered is taken in order if that fails."""
    if series.index.equals(labels) or (_is_positional(series.index) and not labels.isin(series.index).all()):
        return series
    if not series.index.is_unique or not labels.isin(series.index).all():
        raise InputError(f"The Series' index must name each {labels.name} once: {first_names(labels)}.")
    return series.reindex(labels)


def _as_table(values: Any) -> np.ndarray | sparse.sparray:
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


def _labels(labels: Any, size: int, name: str) -> pd.Index:
    index = pd.RangeIndex(size) if labels is None else pd.Index(labels)
    if isinstance(index, pd.MultiIndex):
        index = pd.Index(["/".join(map(str, label)) for label in index])
    if len(index) != size:
        raise InputError(f"There are {len(index)} {name} labels for a table with {size}.")
    return index.rename(name)


def _metadata(frame: pd.DataFrame | None, labels: pd.Index) -> pd.DataFrame:
    if frame is None:
        return pd.DataFrame(index=labels)
    if len(frame) != len(labels):
        raise InputError(f"There are {len(frame)} lines of {labels.name} metadata, not {len(labels)}.")
    return frame.set_axis(labels)


def _checked_matrix(values: Any, rows: pd.Index, categories: pd.Index) -> sparse.csr_array:
    numbers = values
    if values.dtype.kind not in "biuf":
        cells = pd.Series(values.astype(str).ravel())
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float).reshape(values.shape)
    matrix = sparse.csr_array(numbers, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    bad = np.flatnonzero(~np.isfinite(matrix.data) | (matrix.data < 0))
    if len(bad):
        row, column = np.searchsorted(matrix.indptr, bad[0], side="right") - 1, matrix.indices[bad[0]]
        cell = matrix.data[bad[0]] if sparse.issparse(values) else values[row, column]
        problem = "missing" if pd.isna(cell) or cell == "" else repr(str(cell))
        raise InputError(
            f"The cell at row {str(rows[row])!r}, category {str(categories[column])!r} is {problem}; "
            "counts must be finite numbers, zero or more."
        )
    matrix.eliminate_zeros()
    for part in (matrix.data, matrix.indices, matrix.indptr):
        part.flags.writeable = False
    return matrix


def _is_positional(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))


def _positions(key: Any, labels: pd.Index) -> np.ndarray:
    if isinstance(key, pd.Series) and key.dtype == bool:
        key = in_order_of(labels, key)
    if not isinstance(key, slice):
        key = np.atleast_1d(key)
        if key.dtype.kind not in "biu":
            positions = labels.get_indexer_for(key)
            if (positions < 0).any():
                raise KeyError(f"No {labels.name} is called {first_names(key[~np.isin(key, labels)])}.")
            return positions
    return np.arange(len(labels))[key]
