"""A fit, as the groups of a netCDF file."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ...data.files import PathLike
from ..saving import netcdf
from ..saving.storage import write_tree

if TYPE_CHECKING:
    from .result import Fit

KIND = "fit"

_SUMMARY = "objective log_evidence log_evidence_error converged seed n_runs n_agreeing versions"


def write(fit: Fit, path: PathLike) -> None:
    write_tree(KIND, groups(fit), path)


def groups(fit: Fit) -> netcdf.Groups:
    own = {
        "/": netcdf.arrays(categories=netcdf.labels_as_json(fit.categories)).assign_attrs(
            model=netcdf.model_as_json(fit.model)
        ),
        "params": fit.params.drop_vars(fit.params.coords),  # for other programs; `load` reads the sites
    }
    for rank, optimum in enumerate(fit.optima):
        own[f"optima/{rank}"] = netcdf.arrays(**optimum.sites).assign_attrs(netcdf.summary(optimum, _SUMMARY))
    return own if fit.counts is None else own | {"counts": netcdf.counts_group(fit.counts)}


def read(tree: xr.DataTree, make: type[Fit]) -> Fit:
    model, categories = (
        netcdf.model_from(tree),
        netcdf.labels_from(tree["categories"]).rename("category"),
    )
    counts = netcdf.counts_from(tree["counts"], categories) if "counts" in tree else None

    def optimum(node: Any) -> Fit:
        sites = {name: np.asarray(value) for name, value in node.data_vars.items()}
        return make(model, categories, sites, counts=counts, **json.loads(node.attrs["summary"]))

    best, *others = (optimum(tree[f"optima/{rank}"]) for rank in range(len(tree["optima"].children)))
    return replace(best, others=tuple(others))
