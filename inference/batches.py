"""A density's terms at many points at once, for samplers that move many chains in step."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from ..models import Model, Params
from ..models.kernels.compiling import compiled
from .density import Density, Layout

type ValuesAndGradients = tuple[np.ndarray, np.ndarray]

#: Nanoseconds a gradient. Below the first, chains are vectorised; above the second, a Python loop over the
#: code that is already compiled costs less than compiling again.
_VECTORISE_BELOW, _LOOP_ABOVE = 1e4, 1e6


def _joint(model: Model, layout: Layout, width: int | None, points: Array, table: Any) -> Any:
    def log_joint(point: Array) -> Array:
        log_prior, log_likelihood = model.log_terms(layout.unflatten(point), table)
        return log_prior + log_likelihood

    return jax.lax.map(jax.value_and_grad(log_joint), points, batch_size=width)


def _prior(model: Model, layout: Layout, points: Array, table: Any) -> Any:
    return jax.vmap(jax.value_and_grad(lambda at: model.log_terms(layout.unflatten(at), table)[0]))(points)


def _copies(model: Model, layout: Layout, points: Array, reference: Params) -> Any:
    return jax.vmap(jax.value_and_grad(lambda at: model.log_copies(layout.unflatten(at), reference)))(points)


def _draws(model: Model, size: int, seed: Array, table: Any) -> Params:
    return jax.vmap(model.draw_prior, (0, None))(jax.random.split(jax.random.key(seed), size), table)


_compiled_joint, _compiled_draws = compiled(_joint, n_static=3), compiled(_draws, n_static=2)
_compiled_prior, _compiled_copies = compiled(_prior, n_static=2), compiled(_copies, n_static=2)


def n_chains(density: Density) -> int:
    """How many chains move together. One number for each problem keeps the compiled shapes few."""
    return 128 if density.work < _VECTORISE_BELOW else 32 if density.work < 5e4 else 8


def log_joint(density: Density, points: np.ndarray) -> ValuesAndGradients:
    if density.work > _LOOP_ABOVE and not density.n_noise:
        values, gradients = zip(*map(density, points), strict=True)
        return np.array(values), np.array(gradients)
    width = len(points) if density.work < _VECTORISE_BELOW else None
    return _compiled_joint(density.model, density.layout, width, points, density.table)


def log_prior(density: Density, points: np.ndarray) -> ValuesAndGradients:
    return _compiled_prior(density.model, density.layout, points, density.table)


def log_copies(density: Density, points: np.ndarray, reference: Params) -> ValuesAndGradients:
    return _compiled_copies(density.model, density.layout, points, reference)


def draw_prior(density: Density, size: int, rng: np.random.Generator) -> np.ndarray:
    draws = _compiled_draws(density.model, size, rng.integers(2**62), density.table)
    sites = [draws[name].reshape(size, -1) for name, _ in density.layout.shapes if name in draws]
    return np.hstack([*sites, rng.normal(size=(size, density.n_noise))])


def mapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function(model, params, table, *each)` as `(density, points, *each)`, one point at a time."""

    def over_points(model: Model, layout: Layout, table: Any, *arrays: Array) -> Any:
        return jax.lax.map(lambda one: function(model, layout.unflatten(one[0]), table, *one[1:]), arrays)

    run = compiled(over_points, n_static=2)
    return lambda density, *arrays: run(density.model, density.layout, density.table, *arrays)
