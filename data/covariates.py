"""What is known of each row besides its counts, as numbers that a model can use."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .errors import InputError, first_names


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Covariates:
    """An immutable design matrix, and the groups that each row belongs to. The arrays are copied.

    Attributes
    ----------
    values : float64 array, shape (row, term)
        Finite numbers. A term is one column of the design matrix.
    terms : Index
        The terms' names.
    groups : int32 array, shape (row, grouping)
        Each row's position in each grouping's levels. A grouping is one way to divide the rows, such as by person.
        By default there are none.
    levels : dict of Index
        The names of each grouping's groups, in the order of the columns of `groups`. Subsets keep every level, so
        that a position means the same group in all of them.

    Examples
    --------
    >>> covariates = Covariates([[31.0], [45.0], [32.0]], ["age"], [[0], [1], [0]], {"person": ["Ann", "Bo"]})
    >>> covariates[1:].groups.tolist()
    [[1], [0]]
    """

    values: np.ndarray
    terms: pd.Index
    groups: np.ndarray
    levels: dict[str, pd.Index]

    def __init__(
        self, values: ArrayLike, terms: Any, groups: ArrayLike | None = None, levels: Mapping[str, Any] | None = None
    ) -> None:
        terms = _names(terms, "terms").rename("term")
        levels = {name: _names(own, f"levels of {name!r}") for name, own in (levels or {}).items()}
        values = _checked_values(values, terms)
        groups = _checked_groups(np.empty((len(values), 0)) if groups is None else groups, levels, len(values))
        values.flags.writeable = groups.flags.writeable = False
        vars(self).update(values=values, terms=terms, groups=groups, levels=levels)

    @classmethod
    def empty(cls, n_rows: int) -> Covariates:
        """No terms and no groupings. Its arrays have no columns, so it is free for any number of rows."""
        return cls(np.empty((n_rows, 0)), [])

    @property
    def is_empty(self) -> bool:
        """Whether there are neither terms nor groupings."""
        return not len(self.terms) and not self.levels

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Covariates:
        """Select rows by integer position, slice or Boolean mask."""
        if isinstance(rows, tuple):
            raise InputError("Covariates are selected by row alone.")
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        return Covariates(self.values[rows], self.terms, self.groups[rows], self.levels)

    def __repr__(self) -> str:
        terms, groupings = (first_names(names, 8) or "none" for names in (self.terms, self.levels))
        return f"Covariates of {len(self):,} rows\n  terms: {terms}\n  groupings: {groupings}"


def _names(names: Any, what: str) -> pd.Index:
    if not pd.api.types.is_list_like(names):
        raise InputError(f"The {what} must be a list of names, not {names!r:.60}.")
    index = names if isinstance(names, pd.Index) else pd.Index(names)
    if not index.is_unique:
        raise InputError(f"The {what} repeat: {first_names(index[index.duplicated()])}.")
    return index


def _checked_values(values: Any, terms: pd.Index) -> np.ndarray:
    numbers = _as_numbers(values, "values", "term", len(terms)).astype(np.float64)
    if not (finite := np.isfinite(numbers)).all():
        row, term = np.argwhere(~finite)[0]
        problem = "missing" if np.isnan(numbers[row, term]) else "infinite"
        raise InputError(f"The covariate {str(terms[term])!r} is {problem} in row {row}; it must be a finite number.")
    return numbers


def _checked_groups(groups: Any, levels: dict[str, pd.Index], n_rows: int) -> np.ndarray:
    positions = _as_numbers(groups, "groups", "grouping", len(levels))
    if len(positions) != n_rows:
        raise InputError(f"The covariates have groups for {len(positions):,} rows, and values for {n_rows:,}.")
    # Checked before the conversion to int32, which would cut off a fraction and wrap a large number.
    for (name, own), column in zip(levels.items(), positions.T, strict=True):
        if not (valid := (column >= 0) & (column < len(own)) & (column == np.trunc(column))).all():
            row = valid.argmin()
            raise InputError(
                f"The group of row {row} in {name!r} is {column[row]}; "
                f"it must be a position, from 0, among that grouping's {len(own):,} levels."
            )
    return positions.astype(np.int32)


def _as_numbers(table: Any, what: str, column: str, n_columns: int) -> np.ndarray:
    try:
        numbers = np.asarray(table.astype(float).filled(np.nan) if np.ma.isMaskedArray(table) else table)
        if numbers.dtype.kind in "OU":
            numbers = np.where(pd.isna(numbers), np.nan, numbers.astype(object)).astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The covariates' {what} must be a table of numbers: {error}") from None
    if numbers.dtype.kind not in "biuf":
        raise InputError(f"The covariates' {what} must be real numbers, not {numbers.dtype}.")
    if numbers.ndim != 2 or numbers.shape[1] != n_columns:
        raise InputError(
            f"The covariates' {what} need a column for each {column}, so shape (rows, {n_columns}), "
            f"not {numbers.shape}."
        )
    return numbers
