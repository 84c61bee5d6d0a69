"""Arrange posterior draws as ArviZ expects them."""

from typing import Any

import jax
import numpy as np
import xarray as xr
from jax import Array

from ...data import InputError
from ...models import Model, Params
from .. import batches
from ..density import Density
from ..fitting.rows import RowIntegrals
from ..labels import labelled
from ..runtime import in_parallel

_SAMPLE = ("chain", "draw")
#: The most numbers to store in the posterior predictive group, and in a matrix over pairs of categories.
_MAX_PREDICTIVE, _MAX_PAIRWISE = 4_000_000, 80_000_000


@batches.mapped
def _row_log_probs(model: Model, params: Params, table: Any) -> Array:
    return model.row_log_prob(params, table)


@batches.mapped
def _described(model: Model, params: Params, table: Any) -> dict[str, Array]:
    return model.describe_draw(params, table)


@batches.mapped
def _pairwise(model: Model, params: Params, table: Any) -> dict[str, Array]:
    return model.describe_pairs(params)


@batches.mapped
def _replicated(model: Model, params: Params, table: Any, seed: Array, totals: Array) -> Array:
    return model.draw_counts(jax.random.key(seed), params, totals, table)


def relabelled(density: Density, points: np.ndarray, reference: Params) -> np.ndarray:
    """Undo label switching and rotation, by aligning every draw to the mean of the aligned draws."""
    if density.model.unimodal:
        return points
    flat = points.reshape(-1, points.shape[-1])
    for _ in range(3):
        centre = np.mean([density.aligned(point, reference) for point in flat[:: max(len(flat) // 200, 1)]], 0)
        reference = density.model.reference(density.model.canonical(density.layout.unflatten(centre)))
    return np.reshape([density.aligned(point, reference) for point in flat], points.shape)


def build_tree(
    density: Density, points: np.ndarray, statistics: dict[str, np.ndarray], rng: np.random.Generator
) -> xr.DataTree:
    """`points` has the axes (chain, draw, parameter)."""
    model, counts, n_draws = density.model, density.counts, points.shape[0] * points.shape[1]

    def by_chain(function: Any, *arrays: np.ndarray) -> Any:
        parts = in_parallel(lambda chain: function(density, *chain), zip(*arrays, strict=True))
        return jax.tree.map(lambda *chains: np.stack(chains), *parts)

    def dataset(arrays: dict[str, np.ndarray]) -> xr.Dataset:
        return labelled(model, arrays, counts.categories, _SAMPLE)

    described = by_chain(_described, points)
    if n_draws * model.n_components * counts.shape[1] ** 2 <= _MAX_PAIRWISE:
        described |= by_chain(_pairwise, points)
    # ArviZ's predictive plots need the observations along one axis.
    row_names, category_names = counts.rows.to_numpy(), counts.categories.to_numpy()
    cells = {
        "cell": np.arange(len(row_names) * len(category_names)),
        "row": ("cell", np.repeat(row_names, len(category_names))),
        "category": ("cell", np.tile(category_names, len(row_names))),
    }
    groups = {
        "posterior": dataset({name: value for name, value in described.items() if value.size}),
        "unconstrained_posterior": dataset({"point": points}).rename(point_dim_0="parameter"),
        "sample_stats": dataset(statistics),
        "observed_data": xr.Dataset({"counts": ("cell", counts.to_frame().to_numpy().ravel())}, cells),
    }
    coords = {dim: groups["posterior"][dim] for dim in _SAMPLE}
    try:
        rows = by_chain(_row_log_probs, points)[..., model.row_index(counts)]
        rows += _integration_gap(density, points[0], rows[0])
        # An empty row has probability one in every draw, and PSIS cannot smooth a constant.
        filled = counts.totals > 0
        pointwise = {"counts": ((*_SAMPLE, "row"), rows if filled.all() else rows[..., filled])}
        groups["log_likelihood"] = xr.Dataset(pointwise, coords | {"row": row_names[filled]})

        kept = slice(0, None, -(-n_draws * counts.shape[0] * counts.shape[1] // _MAX_PREDICTIVE))
        shape = points[:, kept].shape[:2]
        totals = np.broadcast_to(counts.totals.round(), (*shape, len(counts)))
        replicas = by_chain(_replicated, points[:, kept], rng.integers(2**62, size=shape), totals)
        coords["draw"] = coords["draw"][kept]
        groups["posterior_predictive"] = xr.Dataset(
            {"counts": ((*_SAMPLE, "cell"), replicas.reshape(*shape, -1))}, coords | cells
        )
    except InputError as error:  # a user's program need not split into rows, nor be able to simulate them
        groups["posterior"].attrs["groups_left_out"] = str(error)
    return xr.DataTree.from_dict(groups)


def _integration_gap(density: Density, points: np.ndarray, quick: np.ndarray) -> np.ndarray | float:
    """What each row gains, on average, from the accurate integral over its latents."""
    if density.model.exact:
        return 0.0
    integrals, chosen = RowIntegrals(density.model, density.counts), slice(0, None, -(-len(points) // 8))
    accurate = [integrals.scores(density.layout.unflatten(point)).rows for point in points[chosen]]
    return np.mean(accurate - quick[chosen], 0)
