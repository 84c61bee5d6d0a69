"""A labelled, sparse table of counts."""

from __future__ import annotations

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from .cells import CheckedTable, checked_table, require_counts
from .covariates import Covariates
from .errors import InputError, first_names, require_at_most
from .limits import MAX_DENSE
from .objects import unpacked
from .readers.hints import RANKS

type CountsLike = Counts | pd.DataFrame | sparse.sparray | sparse.spmatrix | ArrayLike


class Counts:
    """An immutable table of counts, one row per die and one column per category.

    Parameters
    ----------
    values : array, SciPy sparse matrix, pandas or polars DataFrame, DataArray or AnnData, shape (row, category)
        Finite, non-negative counts. They may be fractional. The table is copied and kept sparse.
    rows, categories : sequence, optional
        Labels. They default to a DataFrame's, and else to positions.
    row_metadata, category_metadata : DataFrame, optional
        One line for each row or category, in the table's order. Subsets keep them.
    weighted : bool
        Vouch for fractional counts that would otherwise be refused as proportions or percentages.

    Attributes
    ----------
    covariates : Covariates
        Empty unless `with_covariates` set them. Subsets keep them.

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
    covariates: Covariates
    _named: bool

    def __init__(
        self,
        values: Any,
        rows: Any = None,
        categories: Any = None,
        row_metadata: pd.DataFrame | None = None,
        category_metadata: pd.DataFrame | None = None,
        *,
        weighted: bool = False,
    ) -> None:
        given = rows, categories, row_metadata, category_metadata
        if isinstance(values, CheckedTable) and all(part is None for part in given):
            table = values  # a reader's own, which a second copy and check would only slow down
        else:
            values, *own = unpacked(values)
            table = checked_table(values, *(b if a is None else a for a, b in zip(given, own, strict=True)))
        vars(self).update(
            matrix=table.matrix,
            rows=table.rows,
            _named=table.named,
            categories=table.categories,
            row_metadata=table.row_metadata,
            category_metadata=table.category_metadata,
            covariates=Covariates.empty(len(table.rows)),
        )
        if not weighted:
            self.require_counts()

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("Counts is immutable; make a new one.")

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, categories)."""
        return self.matrix.shape

    @cached_property
    def totals(self) -> np.ndarray:
        """Each row's total count."""
        totals = self.matrix @ np.ones(self.shape[1])
        totals.flags.writeable = False
        return totals

    @property
    def is_whole(self) -> bool:
        """Whether no count is fractional."""
        return bool(np.all(self.matrix.data % 1 == 0))

    def to_frame(self) -> pd.DataFrame:
        """The dense table, as integers unless some count is fractional."""
        self.require_dense()
        values = self.matrix.astype(np.int64 if self.is_whole else np.float64).toarray()
        return pd.DataFrame(values, index=self.rows, columns=self.categories)

    def require_counts(self) -> None:
        """Refuse what look like proportions or percentages."""
        require_counts(self.matrix)

    def require_dense(self) -> None:
        require_at_most("cells", self.shape[0] * self.shape[1], MAX_DENSE, "Take fewer rows, or drop rare categories.")

    def with_covariates(self, covariates: Covariates) -> Counts:
        """The same counts with these covariates in place of their own. Rows are matched by position."""
        if not isinstance(covariates, Covariates):
            raise InputError(f"Expected Covariates, not a {type(covariates).__name__}.")
        if len(covariates) != len(self):
            raise InputError(f"There are covariates for {len(covariates):,} rows, and counts for {len(self):,}.")
        counts = copy(self)  # both are immutable, so they can share the table
        vars(counts).update(covariates=covariates)
        return counts

    def without_rare(self, min_rows: int = 1, min_total: float = 0) -> Counts:
        """Keep the categories that occur in at least `min_rows` rows, and at least `min_total` times in all."""
        holders = np.bincount(self.matrix.indices, minlength=self.shape[1])
        if not (kept := (holders >= min_rows) & (self.matrix.sum(0) >= min_total)).any():
            raise InputError(f"No category occurs in {min_rows} rows with a total of {min_total}.")
        return self[:, kept]

    def summed_to(self, rank: str) -> Counts:
        """Add up the categories that share a value of `rank`, a column of their metadata such as ``"genus"``.

        In a taxonomy, those with no name at that rank go to "unclassified" and their lowest named rank, and
        namesakes in different lineages stay apart.
        """
        metadata = self.category_metadata
        if rank not in metadata:
            raise InputError(f"{rank!r} is not a column of the categories' metadata: {list(metadata)}.")
        ranks = [name for name in RANKS[: RANKS.index(rank) + 1] if name in metadata] if rank in RANKS else [rank]
        lineage = metadata[ranks].astype(object)
        group = lineage.groupby(ranks, dropna=False, sort=False).ngroup().to_numpy()
        lineage = lineage.iloc[np.unique(group, return_index=True)[1]]
        words = [[str(name) for name in line if pd.notna(name)] for line in lineage.to_numpy()]
        names = pd.Index(
            own[-1] if named else " ".join(["unclassified", *own[-1:]])
            for own, named in zip(words, lineage[rank].notna(), strict=True)
        )
        names = names.where(
            ~names.duplicated(keep=False), [f"{a} ({';'.join(b)})" for a, b in zip(names, words, strict=True)]
        )
        members = sparse.csr_array((np.ones(len(group)), (np.arange(len(group)), group)))
        summed = Counts(self.matrix @ members, self.rows, names, self.row_metadata, lineage, weighted=True)
        return summed.with_covariates(self.covariates)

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
        subset = Counts(
            self.matrix[rows][:, categories],
            self.rows[rows],
            self.categories[categories],
            self.row_metadata.iloc[rows],
            self.category_metadata.iloc[categories],
            weighted=True,
        )
        return subset if self.covariates.is_empty else subset.with_covariates(self.covariates[rows])

    def __repr__(self) -> str:
        lines = [
            f"{self.shape[0]:,} rows × {self.shape[1]:,} categories, total {self.totals.sum():,.10g}",
            f"  rows: {first_names(self.rows)}",
            f"  categories: {first_names(self.categories)}",
        ]
        for kind, metadata in (("row", self.row_metadata), ("category", self.category_metadata)):
            lines += [f"  {kind} metadata: {first_names(metadata, 8)}"] * bool(len(metadata.columns))
        return "\n".join(lines)


def as_counts(values: CountsLike) -> Counts:
    """Accept `Counts`, or anything that makes them."""
    return values if isinstance(values, Counts) else Counts(values)


def in_order_of(labels: pd.Index, series: pd.Series) -> pd.Series:
    """A Series matched to `labels` by its index. One that is merely numbered is taken in order if that fails."""
    if series.index.equals(labels) or (_is_positional(series.index) and not labels.isin(series.index).all()):
        return series
    if not series.index.is_unique or not labels.isin(series.index).all():
        raise InputError(f"The Series' index must name each {labels.name} once: {first_names(labels)}.")
    return series.reindex(labels)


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
