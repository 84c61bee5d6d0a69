"""The last steps for a table in any format: its taxonomy, repeated names, totals and the check for proportions."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..cells import CheckedTable, checked_table, require_counts
from ..errors import InputError, first_names
from . import hints
from .hints import RANKS


@dataclass(frozen=True)
class Options:
    """The answers that `read_counts` takes."""

    transpose: bool | None = None
    metadata: Sequence[str | int] | None = None
    totals: bool | None = None
    blanks: str | None = None
    repeats: str | None = None
    weighted: bool = False
    sheet: str | None = None


def with_ranks(metadata: pd.DataFrame) -> pd.DataFrame:
    """Split a lineage such as ``k__Bacteria; p__Firmicutes`` into a column for each rank."""
    metadata = metadata.rename(columns=lambda title: title.lower() if title.lower() in RANKS else title)
    if (title := next(filter(hints.is_taxonomy, metadata), None)) is None:
        return metadata

    def ranks(lineage: object) -> dict[str, str]:
        # A prefix gives the rank, and a number in brackets is mothur's confidence.
        parts = (
            re.fullmatch(r"(?s)(?:([dkpcofgs])__|D_\d+__)?(.*?)(?:\(\d+\))?", part.strip())
            for part in str(lineage).split(";")
        )
        by_initial = {rank[0]: rank for rank in RANKS} | {"d": "kingdom"}
        return {
            by_initial.get(part[1], rank): part[2]
            for rank, part in zip(RANKS, parts, strict=False)
            if part and part[2].strip("_")
        }

    split = pd.DataFrame([ranks(lineage) if pd.notna(lineage) else {} for lineage in metadata[title]], metadata.index)
    return metadata.join(split[[rank for rank in RANKS if rank in split and rank not in metadata]])


def assembled(
    values: Any, rows: Any, categories: Any, row_metadata: Any, category_metadata: Any, options: Options
) -> CheckedTable:
    """Labelled counts, once the layout is known."""
    if categories is not None and not categories.is_unique:
        _require_summing("category", categories, options)
        values, categories, category_metadata = _summed(values.T, categories, category_metadata)
        values = values.T
    with ThreadPoolExecutor(1) as pool:  # a million names take as long to check as their counts do to compress
        n_names = pool.submit(lambda: 0 if rows is None else len(rows.array.unique()))
        counts = checked_table(values, rows, categories, row_metadata, category_metadata)
    if rows is not None and n_names.result() < len(rows) and options.repeats != "keep":
        _require_summing("row", rows, options)
        values, rows, row_metadata = _summed(counts.matrix, rows, row_metadata)
        counts = checked_table(values, rows, categories, row_metadata, category_metadata)
    if options.totals is not False:
        counts = _without_totals(_without_totals(counts, 0, options.totals), 1, options.totals)
    if not options.weighted and values.dtype.kind not in "biu":
        require_counts(counts.matrix)
    return counts


def _require_summing(kind: str, labels: pd.Index, options: Options) -> None:
    if options.repeats != "sum":
        keep = " To keep repeated rows apart, pass repeats='keep'." * (kind == "row")
        raise InputError(
            f"{kind} names repeat: {first_names(labels[labels.duplicated()].unique())}. "
            f"To add them up, pass repeats='sum' (--repeats).{keep}"
        )


def _summed(values: Any, labels: pd.Index, metadata: pd.DataFrame | None) -> tuple[Any, pd.Index, Any]:
    """Add up the lines that share a label."""
    codes, distinct = pd.factorize(labels)
    members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    first = None if metadata is None else metadata[~labels.duplicated()]
    return members @ checked_table(values).matrix, distinct, first


def _without_totals(counts: CheckedTable, axis: int, declared: bool | None) -> CheckedTable:
    """Drop a row or category that is the sum of the rest, if its name or the user says that it is a total."""
    labels, size = (counts.rows, counts.categories)[axis], counts.matrix.shape[axis]
    own_sums = _sums(counts.matrix, axis)
    for place in sorted({0, size - 1, int(own_sums.argmax())}, reverse=True):
        name = str(labels[place]).lower()
        named = name in hints.TOTAL_NAMES
        if size < 2 or not (named or np.isclose(2 * own_sums[place], own_sums.sum(), rtol=1e-4)):
            continue
        line = (counts.matrix[:, [place]] if axis else counts.matrix[[place]]).toarray().ravel()
        sums = _sums(counts.matrix, 1 - axis)
        is_sum = np.allclose(2 * line, sums, rtol=1e-4)
        if (is_sum and (named or declared)) or (named and declared):
            kept = np.arange(size) != place
            return _subset(counts, slice(None), kept) if axis else _subset(counts, kept, slice(None))
        if (is_sum and size > 2 and np.count_nonzero(line) > (2 if size > 3 else 4)) or (
            named and np.all(2 * line >= sums)
        ):
            raise InputError(
                f"{str(labels[place])!r} {'is the sum of the rest, so it ' * is_sum}may be a total. "
                "Drop it with totals=True, or keep it with totals=False (--totals, --no-totals)."
            )
    return counts


def _sums(matrix: sparse.csr_array, axis: int) -> np.ndarray:
    """The total of each row, for axis 0, or of each category."""
    return matrix.sum(0) if axis else matrix @ np.ones(matrix.shape[1])


def _subset(counts: CheckedTable, rows: np.ndarray | slice, categories: np.ndarray | slice) -> CheckedTable:
    return checked_table(
        counts.matrix[rows, categories],
        counts.rows[rows],
        counts.categories[categories],
        counts.row_metadata.iloc[rows],
        counts.category_metadata.iloc[categories],
    )
