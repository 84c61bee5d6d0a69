"""Change points, as the groups of a netCDF file."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ...data import Throws
from ...data.files import PathLike
from ...models import KnownDie
from ...models.segments import SEGMENTS
from ..saving import netcdf
from ..saving.storage import write_tree
from .approximate import Approximation
from .exact import Exact

if TYPE_CHECKING:
    from .result import ChangePoints

KIND = "change points"


def write(result: ChangePoints, path: PathLike) -> None:
    write_tree(KIND, _groups(result), path)


def _groups(result: ChangePoints) -> netcdf.Groups:
    exact, throws, rough = result._exact, result.throws, result._approximation
    own = netcdf.arrays(
        steps=netcdf.labels_as_json(throws.steps),
        faces=netcdf.labels_as_json(throws.faces),
        codes=throws.codes,
        exposure=throws.exposure,
        position_prior=exact.position_prior,
        known=result.known_die and np.asarray(result.known_die.probabilities),
        prior=result.prior,
        dispersions=exact.dispersions,
        log_node_weights=exact.log_node_weights,
        sums=np.array([[node.sums(1), node.sums(-1)] for node in exact.nodes]) if exact.max_changes > 1 else None,
        **{name: np.asarray(value) for name, value in result.segment_prior.items()},
    )
    model = json.dumps({"name": result.model, "numbers": throws.numbers})
    groups = {"/": own.assign_attrs(netcdf.summary(result, "method seed versions"), model=model)}
    if throws.table is not None:
        groups["counts"] = netcdf.counts_group(throws.table)
    if rough is not None:
        arrays = netcdf.arrays(places=rough.places, statistics=rough.statistics, bounds=rough.bounds)
        groups["approximation"] = arrays.assign_attrs(converged=int(rough.converged))
        groups |= netcdf.nested("draws", rough.tree)
    return groups


def read(tree: xr.DataTree, make: type[ChangePoints]) -> ChangePoints:
    own, steps, faces = netcdf.values(tree), netcdf.labels_from(tree["steps"]), netcdf.labels_from(tree["faces"])
    # Format 1 has only dice, with a single node, and holds a variational die's statistics with its prior added.
    model: dict[str, Any] = (
        json.loads(tree.attrs["model"]) if "model" in tree.attrs else {"name": "die", "numbers": False}
    )
    table = netcdf.counts_from(tree["counts"], faces) if "counts" in tree else None
    throws = Throws(steps, faces, own.get("codes"), table, model["numbers"], own.get("exposure"))
    kind = SEGMENTS[model["name"]]
    segment = kind.for_series(throws, {name: own[name][()] for name in kind.setting_names()})
    exact = Exact(throws, segment, own.get("position_prior"), len(own["prior"]) - 1)
    if "dispersions" in own:
        exact.dispersions, exact.log_node_weights = own["dispersions"], own["log_node_weights"]
        exact.nodes = list(map(exact.cuts_given, exact.dispersions))
    if "sums" in own:
        for cuts, (forward, backward) in zip(
            exact.nodes, own["sums"].reshape(-1, *own["sums"].shape[-3:]), strict=True
        ):
            cuts.known_sums = {1: forward, -1: backward}
    rough = None
    if "approximation" in tree:
        arrays, converged = netcdf.values(tree["approximation"]), bool(tree["approximation"].attrs["converged"])
        if "dice" in arrays:
            arrays["statistics"] = arrays.pop("dice") - own["alpha"]
        rough = Approximation(converged=converged, tree=netcdf.unnested(tree, "draws"), **arrays)
    known_die = KnownDie(own["known"]) if "known" in own else None
    return make(
        exact, known_die=known_die, prior=own["prior"], _approximation=rough, **json.loads(tree.attrs["summary"])
    )
