"""Rates, as the groups of a netCDF file."""

import json

import xarray as xr

from .. import netcdf
from .result import Rates

_SUMMARY = "alpha beta mean log_evidence method plug_in level threshold converged versions"


def to_groups(rates: Rates) -> netcdf.Groups:
    header = netcdf.summary(rates, _SUMMARY) | {"model": netcdf.model_as_json(rates.model)}
    return {"/": xr.Dataset(attrs=header), "counts": netcdf.counts_group(rates.counts)}


def from_tree(tree: xr.DataTree) -> Rates:
    counts = netcdf.counts_from(tree["counts"], ["events", "others"])
    return Rates(counts, model=netcdf.model_from(tree.attrs["model"]), **json.loads(tree.attrs["summary"]))
