"""Change points, as the groups of a netCDF file."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ...data import Throws
from ...data.files import PathLike
from ...models import ChangeOfDie, KnownDie
from ..saving import netcdf
from ..saving.storage import write_tree
from .approximate import Approximation
from .exact import Cuts

if TYPE_CHECKING:
    from .result import ChangePoints

KIND = "change points"


def write(result: ChangePoints, path: PathLike) -> None:
    write_tree(KIND, _groups(result), path)


def _groups(result: ChangePoints) -> netcdf.Groups:
    cuts, throws, rough = result._cuts, result.throws, result._approximation
    own = netcdf.arrays(
        steps=netcdf.labels_as_json(throws.steps),
        faces=netcdf.labels_as_json(throws.faces),
        codes=throws.codes,
        alpha=cuts.alpha,
        position_prior=cuts.model.position_prior,
        known=np.asarray(result.known_die.probabilities),
        prior=result.prior,
        sums=cuts.sums if cuts.max_changes > 1 else None,
    )
    groups = {"/": own.assign_attrs(netcdf.summary(result, "method seed versions"))}
    if throws.table is not None:
        groups["counts"] = netcdf.counts_group(throws.table)
    if rough is not None:
        arrays = netcdf.arrays(places=rough.places, dice=rough.dice, bounds=rough.bounds)
        groups["approximation"] = arrays.assign_attrs(converged=int(rough.converged))
        groups |= netcdf.nested("draws", rough.tree)
    return groups


def read(tree: xr.DataTree, make: type[ChangePoints]) -> ChangePoints:
    own, steps, faces = netcdf.values(tree), netcdf.labels_from(tree["steps"]), netcdf.labels_from(tree["faces"])
    throws = Throws(
        steps, faces, own.get("codes"), netcdf.counts_from(tree["counts"], faces) if "counts" in tree else None
    )
    cuts = Cuts(throws, ChangeOfDie(own["alpha"], own.get("position_prior")), len(own["prior"]) - 1, own.get("sums"))
    rough = None
    if "approximation" in tree:
        node = tree["approximation"]
        rough = Approximation(
            converged=bool(node.attrs["converged"]), tree=netcdf.unnested(tree, "draws"), **netcdf.values(node)
        )
    return make(
        cuts,
        known_die=KnownDie(own["known"]),
        prior=own["prior"],
        _approximation=rough,
        **json.loads(tree.attrs["summary"]),
    )
