"""Other libraries' tables, read as a file of the same table would be. None of those libraries is imported."""

from dataclasses import replace
from typing import Any

import pandas as pd

from .cells import CheckedTable, checked_table
from .errors import InputError
from .labels import normalised_labels
from .readers.flat.grids import grid_of
from .readers.hints import names_categories
from .readers.layouts.assembly import Found, assembled
from .readers.layouts.layout import table_from
from .readers.layouts.matrices import found_in_anndata
from .readers.layouts.plausibility import require_counts, require_one_kind
from .readers.options import Options


def library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def from_polars(table: Any) -> pd.DataFrame:
    frame = table.lazy().collect()
    return pd.DataFrame({name: frame[name].to_numpy() for name in frame.columns})


def table_of(values: Any, given: tuple[Any, Any, Any, Any], options: Options) -> CheckedTable:
    """`given` holds the caller's rows, categories and their metadata, which replace the table's own."""
    own: tuple[Any, ...] = (None,) * 4
    if library_of(values) == "polars":
        values = from_polars(values)
    if isinstance(values, pd.Series):
        values, own = values.to_numpy(), ([values.name or 0], values.index, None, None)
    elif isinstance(values, pd.DataFrame) and _is_bare(values, given) and options == Options(weighted=options.weighted):
        own = values.index, values.columns, None, None
    elif isinstance(values, pd.DataFrame) or library_of(values) in ("anndata", "xarray"):
        table = _laid_out(values, options)
        if all(part is None for part in given):
            return table
        values, own, options = table.matrix, table[1:5], Options(weighted=True)
    if options != Options(weighted=options.weighted):
        raise InputError("An array is taken as it stands; only a labelled table has options other than weighted.")
    rows, categories, *metadata = (b if a is None else a for a, b in zip(given, own, strict=True))
    table = checked_table(
        values, *(None if own is None else normalised_labels(own) for own in (rows, categories)), *metadata
    )
    if not options.weighted:
        require_counts(table.matrix, table.categories)
        require_one_kind(table.matrix, table.categories)
    return table


def _is_bare(frame: pd.DataFrame, given: tuple[Any, ...]) -> bool:
    """Whether it is just an array: numbers, whose columns have no names or are named by the caller."""
    numbered = isinstance(frame.columns, pd.RangeIndex) or given[0] is not None or given[1] is not None
    return numbered and all(dtype.kind in "biuf" for dtype in frame.dtypes.tolist())


def _laid_out(table: Any, options: Options) -> CheckedTable:
    # Resampling repeats the rows of a table in memory, and means them to stay apart.
    options = replace(options, repeats=options.repeats or "keep")
    try:
        if isinstance(table, pd.DataFrame):
            if (table.index.name, table.columns.name) == ("row", "category"):  # as `to_frame` made it
                options = replace(options, metadata=options.metadata or [])
            return table_from(grid_of(table, options), options)
        return assembled(
            _found_in_xarray(table) if library_of(table) == "xarray" else found_in_anndata(table, options), options
        )
    except InputError as error:
        hint = " Pass such options to Counts(table, ...)." * ("=" in str(error) and "Counts" not in str(error))
        raise InputError(f"In this table, {str(error)[0].lower()}{str(error)[1:]}{hint}") from None


def _found_in_xarray(array: Any) -> Found:
    if getattr(array, "ndim", None) != 2:
        raise InputError("xarray's counts must be one DataArray with two dimensions.")
    lines, columns = (normalised_labels(array.indexes[dim]) if dim in array.indexes else None for dim in array.dims)
    coords = [
        {name: values.values for name, values in array.coords.items() if values.dims == (dim,) and name != dim}
        for dim in array.dims
    ]
    first, second = (pd.DataFrame(own) if own else None for own in coords)
    return Found("DataArray", array.values, lines, columns, first, second, names_categories(str(array.dims[0])))
