"""The steps that every labelled table takes once its counts are found: repeated names, totals, ranks and checks."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ...cells import CheckedTable, checked_table
from ...errors import InputError, first_names
from ...labels import repeat
from ..options import Options
from .lineages import summed_to, with_ranks
from .nesting import at_one_rank, refuse_subtotals, without_tallies, without_totals
from .plausibility import require_counts, require_one_kind


class Found(NamedTuple):
    """Counts as they lie in their source."""

    format: str
    values: Any
    lines: pd.Index | None = None
    columns: pd.Index | None = None
    line_metadata: pd.DataFrame | None = None
    column_metadata: pd.DataFrame | None = None
    #: Whether the lines are categories.
    transposed: bool = False
    #: Whether the source lists every rank of a taxonomy.
    nested: bool = False


def assembled(found: Found, options: Options) -> CheckedTable:
    transposed = found.transposed if options.transpose is None else options.transpose
    sides = (found.lines, found.line_metadata), (found.columns, found.column_metadata)
    (rows, row_metadata), (categories, category_metadata) = sides[::-1] if transposed else sides
    values = found.values.T if transposed else found.values
    if categories is not None and not categories.is_unique:
        _require_summing("category", categories, options)
        values, categories, category_metadata = _summed(values.T, categories, category_metadata)
        values = values.T
    with ThreadPoolExecutor(1) as pool:  # a million names take as long to check as their counts do to compress
        repeated = pool.submit(lambda: options.repeats != "keep" and rows is not None and repeat(rows))
        table = checked_table(values, rows, categories, row_metadata, category_metadata)
    if repeated.result():
        _require_summing("row", rows, options)
        values, rows, row_metadata = _summed(table.matrix, rows, row_metadata)
        table = checked_table(values, rows, categories, row_metadata, category_metadata)
    table = without_tallies(table._replace(format=found.format))
    if found.nested or options.totals is not False:
        table = at_one_rank(table, options, found.nested)
    if options.totals is not False:
        table = without_totals(without_totals(table, 0, options.totals), 1, options.totals)
        refuse_subtotals(table)
    if not options.weighted and values.dtype.kind not in "biu":
        require_counts(table.matrix, table.categories)
        require_one_kind(*((table.matrix.T, table.rows) if transposed else (table.matrix, table.categories)))
    table = table._replace(category_metadata=with_ranks(table.category_metadata))
    return table if options.rank is None else summed_to(table, options.rank)


def _require_summing(kind: str, labels: pd.Index, options: Options) -> None:
    if options.repeats != "sum":
        keep = " To keep repeated rows apart, pass repeats='keep'." * (kind == "row")
        raise InputError(
            f"{kind} names repeat: {first_names(labels[labels.duplicated()].unique())}. "
            f"To add them up, pass repeats='sum' (--repeats).{keep}"
        )


def _summed(values: Any, labels: pd.Index, metadata: pd.DataFrame | None) -> tuple[Any, pd.Index, Any]:
    """Add up the lines that share a label."""
    codes, distinct = pd.factorize(labels, use_na_sentinel=False)
    members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    first = None if metadata is None else metadata[~labels.duplicated()]
    return members @ checked_table(values).matrix, distinct, first
