"""Rates, as the groups of a netCDF file."""

import json
from typing import TYPE_CHECKING

import xarray as xr

from ...data.files import PathLike
from ..saving import netcdf
from ..saving.storage import write_tree

if TYPE_CHECKING:
    from .result import Rates

KIND = "rates"

_SUMMARY = "alpha beta mean log_evidence method plug_in level threshold converged versions"


def write(rates: Rates, path: PathLike) -> None:
    write_tree(KIND, _groups(rates), path)


def _groups(rates: Rates) -> netcdf.Groups:
    header = netcdf.summary(rates, _SUMMARY) | {"model": netcdf.model_as_json(rates.model)}
    return {"/": xr.Dataset(attrs=header), "counts": netcdf.counts_group(rates.counts)}


def read(tree: xr.DataTree, make: type[Rates]) -> Rates:
    counts = netcdf.counts_from(tree["counts"], ["events", "others"])
    return make(counts, model=netcdf.model_from(tree), **json.loads(tree.attrs["summary"]))
