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


def _joint(model: Model, layout: Layout, width: int | None, with_prior: bool, points: Array, table: Any) -> Any:
    def log_joint(point: Array) -> Array:
        log_prior, log_likelihood = model.log_terms(layout.unflatten(point), table)
        return log_prior + log_likelihood

    joint = jax.lax.map(jax.value_and_grad(log_joint), points, batch_size=width)
    return (_prior(model, layout, points, table, None), joint) if with_prior else joint


def _prior(model: Model, layout: Layout, points: Array, table: Any, n_used: Array | None) -> Any:
    def log_prior(point: Array) -> Array:
        params = layout.unflatten(point)
        return model.log_terms(params, table)[0] - (0 if n_used is None else model.log_prior_of_padding(params, n_used))

    return jax.vmap(jax.value_and_grad(log_prior))(points)


def _copies(model: Model, layout: Layout, points: Array, reference: Params) -> Any:
    return jax.vmap(jax.value_and_grad(lambda at: model.log_copies(layout.unflatten(at), reference)))(points)


def _draws(model: Model, size: int, seed: Array, table: Any) -> Params:
    return jax.vmap(model.draw_prior, (0, None))(jax.random.split(jax.random.key(seed), size), table)


_compiled_joint, _compiled_draws = compiled(_joint, n_static=4), compiled(_draws, n_static=2)
_compiled_prior, _compiled_copies = compiled(_prior, n_static=2), compiled(_copies, n_static=2)


def n_chains(density: Density) -> int:
    """How many chains move together. One number for each problem keeps the compiled shapes few."""
    return 128 if density.work < _VECTORISE_BELOW else 32 if density.work < 5e4 else 8


def _at_once(density: Density, points: np.ndarray, *, with_prior: bool) -> Any:
    width = len(points) if density.work < _VECTORISE_BELOW else None
    return _compiled_joint(density.model, density.layout, width, with_prior, points, density.table)


def _is_looped(density: Density) -> bool:
    return density.work > _LOOP_ABOVE and not density.n_noise


def log_joint(density: Density, points: np.ndarray) -> ValuesAndGradients:
    if not _is_looped(density):
        return _at_once(density, points, with_prior=False)
    values, gradients = zip(*map(density, points), strict=True)
    return np.array(values), np.array(gradients)


def log_prior(density: Density, points: np.ndarray) -> ValuesAndGradients:
    """Of the parameters alone. It is cheap, so all sizes share the padded model's code."""
    padded = density.padded
    values, gradients = _compiled_prior(padded.model, padded.layout, padded(points), density.parts[0], padded.n_used)
    return values, gradients[:, padded.kept]


def log_prior_and_joint(density: Density, points: np.ndarray) -> tuple[ValuesAndGradients, ValuesAndGradients]:
    """On a small table, a call costs as much as its arithmetic, so one call gives both."""
    if _is_looped(density):
        return log_prior(density, points), log_joint(density, points)
    return _at_once(density, points, with_prior=True)


def log_copies(density: Density, points: np.ndarray, reference: Params) -> ValuesAndGradients:
    return _compiled_copies(density.model, density.layout, points, reference)


def draw_prior(density: Density, size: int, rng: np.random.Generator) -> np.ndarray:
    padded = density.padded
    draws = _compiled_draws(padded.model, size, rng.integers(2**62), density.parts[0])
    wide = np.hstack([draws[name].reshape(size, -1) for name, _ in padded.layout.shapes])
    return np.hstack([wide[:, padded.kept], rng.normal(size=(size, density.n_noise))])


def mapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function(model, params, table, *each)` as `(density, points, *each)`, one point at a time."""

    def over_points(model: Model, layout: Layout, table: Any, *arrays: Array) -> Any:
        return jax.lax.map(lambda one: function(model, layout.unflatten(one[0]), table, *one[1:]), arrays)

    run = compiled(over_points, n_static=2)
    return lambda density, *arrays: run(density.model, density.layout, density.table, *arrays)
