"""A comparison, as the groups of a netCDF file."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ...data import Counts
from ...data.files import PathLike
from ...models.specs import from_spec
from ..fitting import saved as saved_fit
from ..fitting.result import Fit
from ..fitting.rows import Average, Member
from ..integrating.result import MarginalLikelihood
from ..saving import netcdf
from ..saving.storage import write_tree
from .structure import Search

if TYPE_CHECKING:
    from .result import Comparison

KIND = "comparison"

_OPINIONS = ("model_opinions", "structure_opinions")


def write(result: Comparison, path: PathLike) -> None:
    texts = {name: json.dumps(getattr(result, name).to_dict("split")) for name in _OPINIONS}
    texts |= {
        "names": json.dumps(list(result.marginals)),
        "categories": netcdf.labels_as_json(result.counts.categories),
    }
    groups = {
        "/": netcdf.arrays(**texts).assign_attrs(netcdf.summary(result, "log_prior seed notes criterion versions")),
        "counts": netcdf.counts_group(result.counts),
    }
    if result.covariance is not None:
        names = list(result.marginals)
        groups["errors"] = netcdf.arrays(covariance=result.covariance.loc[names, names].to_numpy())
    if search := result.search:
        groups["search"] = netcdf.arrays(outliers=netcdf.labels_as_json(search.outliers)).assign_attrs(
            netcdf.summary(search, "structures log_prior sizes")
        )
    for rank, marginal in enumerate(result.marginals.values()):
        groups |= {f"models/{rank}/{name}".rstrip("/"): own for name, own in _groups(marginal, result.counts).items()}
    write_tree(KIND, groups, path)


def _groups(marginal: MarginalLikelihood, counts: Counts) -> netcdf.Groups:
    """A fit holds its own counts only where they are not the comparison's."""
    fit = marginal.fit
    groups = {"": xr.Dataset(attrs=netcdf.summary(marginal, "log_value error method reliable seed shares versions"))}
    for name, group in saved_fit.groups(fit).items():
        if name != "params" and (name != "counts" or fit.counts is not counts):
            groups[f"fit/{name}"] = group
    members = marginal.average.members
    for k, model in enumerate(dict.fromkeys(member.model for member in members)):
        places = [place for place, member in enumerate(members) if member.model == model]
        sites = {name: np.stack([members[place].sites[name] for place in places]) for name in members[places[0]].sites}
        weights = np.array([members[place].weight for place in places], float)
        groups[f"draws/{k}"] = netcdf.arrays(places=np.array(places), weights=weights).assign_attrs(
            model=netcdf.model_as_json(model)
        )
        groups[f"draws/{k}/sites"] = netcdf.arrays(**sites)
    return groups


def read(tree: xr.DataTree, make: type[Comparison]) -> Comparison:
    counts = netcdf.counts_from(tree["counts"], netcdf.labels_from(tree["categories"]).rename("category"))
    names, summary = json.loads(tree["names"].item()), json.loads(tree.attrs["summary"])
    marginals = {name: _marginal(tree[f"models/{rank}"], counts) for rank, name in enumerate(names)}
    summary |= {name: pd.DataFrame(**json.loads(tree[name].item())) for name in _OPINIONS}
    if "errors" in tree:
        summary["covariance"] = pd.DataFrame(tree["errors/covariance"].values, names, names)
    if "search" in tree:
        outliers = netcdf.labels_from(tree["search/outliers"])
        summary["search"] = Search(outliers=outliers, **json.loads(tree["search"].attrs["summary"]))
    return make(counts, marginals, **summary | {"notes": tuple(summary["notes"])})


def _marginal(node: Any, counts: Counts) -> MarginalLikelihood:
    fit = saved_fit.read(node["fit"], Fit)
    if fit.counts is None:
        fit = replace(fit, counts=counts, others=tuple(replace(other, counts=counts) for other in fit.others))
    members = {}
    for draws in node["draws"].children.values():
        model, sites = from_spec(json.loads(draws.attrs["model"])), netcdf.values(draws["sites"])
        for k, (place, weight) in enumerate(zip(draws["places"].values, draws["weights"].values, strict=True)):
            members[place] = Member(model, {name: value[k] for name, value in sites.items()}, float(weight))
    average = Average([members[place] for place in sorted(members)], fit.categories)
    return MarginalLikelihood(fit=fit, average=average, **json.loads(node.attrs["summary"]))
