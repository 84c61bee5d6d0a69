"""Other libraries' tables, taken apart. None of those libraries is imported."""

from typing import Any, NamedTuple

import pandas as pd

from .cells import CheckedTable
from .errors import InputError
from .readers.assembly import Options
from .readers.grids import grid_of
from .readers.hints import names_categories
from .readers.layout import table_from


class Unpacked(NamedTuple):
    values: Any
    rows: Any = None
    categories: Any = None
    row_metadata: pd.DataFrame | None = None
    category_metadata: pd.DataFrame | None = None


def library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def from_polars(table: Any) -> pd.DataFrame:
    frame = table.lazy().collect()
    return pd.DataFrame({name: frame[name].to_numpy() for name in frame.columns})


def unpacked(table: Any) -> Unpacked:
    library = library_of(table)
    if library == "anndata":
        return Unpacked(table.to_memory().X, table.obs_names, table.var_names, table.obs, table.var)
    if library == "xarray":
        return _from_xarray(table)
    if library == "polars":  # it has no index, so its names and metadata are columns, as in a file
        table = table_from(grid_of(from_polars(table)), Options(weighted=True))
    if isinstance(table, CheckedTable):
        return Unpacked(table.matrix, table.rows, table.categories, table.row_metadata, table.category_metadata)
    if isinstance(table, pd.Series):
        table = table.to_frame().T
    return Unpacked(table, table.index, table.columns) if isinstance(table, pd.DataFrame) else Unpacked(table)


def _from_xarray(array: Any) -> Unpacked:
    if getattr(array, "ndim", None) != 2:
        raise InputError("Counts in xarray must be one DataArray with two dimensions.")
    array = array.T if names_categories(str(array.dims[0])) else array
    labels = [array.indexes.get(dim) for dim in array.dims]
    metadata = [
        {name: values.values for name, values in array.coords.items() if values.dims == (dim,) and name != dim}
        for dim in array.dims
    ]
    return Unpacked(array.values, *labels, *(pd.DataFrame(own) if own else None for own in metadata))
