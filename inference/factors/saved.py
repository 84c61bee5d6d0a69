"""A factorization, as the groups of a netCDF file."""

import json
from typing import TYPE_CHECKING

import xarray as xr
from scipy import sparse

from ...data import Ratings
from ...data.files import PathLike
from ..saving import netcdf
from ..saving.storage import write_tree
from .belief import SideBelief

if TYPE_CHECKING:
    from .result import Factorization

KIND = "factorization"


def write(result: Factorization, path: PathLike) -> None:
    write_tree(KIND, _groups(result), path)


def _groups(result: Factorization) -> netcdf.Groups:
    ratings, matrix = result.ratings, result.ratings.matrix
    labels = {name: netcdf.labels_as_json(getattr(ratings, name)) for name in ("rows", "columns")}
    header = netcdf.summary(result, "method rank noise converged seed _units versions") | {
        "model": netcdf.model_as_json(result.model)
    }
    return {
        "/": netcdf.arrays(bounds=result.bounds).assign_attrs(header),
        "ratings": netcdf.arrays(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr, **labels),
        **{name: netcdf.arrays(**side._asdict()) for name, side in zip(labels, result._sides, strict=True)},
        **netcdf.nested("draws", result.tree),
    }


def read(tree: xr.DataTree, make: type[Factorization]) -> Factorization:
    own = netcdf.values(tree["ratings"])
    rows, columns = netcdf.labels_from(own["rows"]), netcdf.labels_from(own["columns"])
    matrix = sparse.csr_array((own["data"], own["indices"], own["indptr"]), (len(rows), len(columns)))
    matrix.check_format()
    ratings = Ratings(matrix, rows, columns)
    sides = SideBelief(**netcdf.values(tree["rows"])), SideBelief(**netcdf.values(tree["columns"]))
    # Format 1 switched no factor off, and folded nothing in.
    summary = {"rank": sides[0].vectors.shape[2] - 1, "_units": ratings.moments} | json.loads(tree.attrs["summary"])
    return make(
        netcdf.model_from(tree),
        ratings,
        _sides=sides,
        tree=netcdf.unnested(tree, "draws"),
        bounds=netcdf.values(tree).get("bounds"),
        **summary,
    )
