"""Block Gibbs sampling: all the rows given the columns, all the columns given the rows, then the scales."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...data import Ratings
from ...models.factors import NOISE_PRIOR, FactorModel, SideDesign
from ...models.kernels.batched import draw_given_precision, matvec
from ...models.kernels.compiling import compiled
from .layout import Entries, Side, lay_out
from .priors import prior_posterior

#: Beyond this precision of the noise, float32 would blur what the data say.
_SINGLE_UP_TO = 1000.0
#: Sweeps for which the priors keep their starting scale, so that no factor is shut off before it finds a use.
_HELD = 10


class State(NamedTuple):
    vectors: tuple[np.ndarray, np.ndarray]  # the rows' and the columns', (line, factors and offset)
    trends: list[np.ndarray]
    precisions: list[np.ndarray]
    noise_precision: float


def _gathered(table: Array, entries: Entries) -> Array:
    """Each observation's regressors, followed by what they have to explain."""
    last = jnp.arange(table.shape[1]) == table.shape[1] - 1
    return table.at[entries.partners].get(mode="promise_in_bounds") + jnp.where(last, entries.values[..., None], 0)


def _draw_short(
    table: Array, entries: Entries, prior_draw: Array, variance: Array, noise: Array, tau: Array
) -> tuple[Array, Array]:
    """Correct a draw from the prior by how far it misses noisy data (Matheron's rule)."""
    gathered = _gathered(table, entries)
    inputs, target = gathered[..., :-1], gathered[..., -1]
    scaled = inputs * variance
    products = jnp.sum(scaled[:, None] * inputs, -1) if len(inputs) <= 2 else jnp.einsum("ajk,bjk->abj", scaled, inputs)
    kernel = tau * products + jnp.eye(len(inputs), dtype=table.dtype)[..., None]
    pull = draw_given_precision(kernel, tau * (target - jnp.sum(inputs * prior_draw, -1)) + jnp.sqrt(tau) * noise, 0.0)
    vectors = prior_draw + jnp.sum(scaled * pull[..., None], 0)
    return vectors, jnp.sum((target - jnp.sum(inputs * vectors, -1)) ** 2)


def _draw_long(gram: Array, mean: Array, spread: Array, noise: Array, tau: Array) -> tuple[Array, Array]:
    """In units of the prior, the precision is I + τ S VᵀV S."""
    gram, mean, spread = gram.T, mean.T, spread.T  # so that the vector lanes run across the lines
    precision = tau * spread[:, None] * gram[:-1, :-1] * spread + jnp.eye(len(mean), dtype=gram.dtype)[..., None]
    pull = tau * spread * (gram[-1, :-1] - matvec(gram[:-1, :-1], mean))
    vectors = mean + spread * draw_given_precision(precision, pull, noise.T)
    full = jnp.pad(vectors, [(0, 1), (0, 0)], constant_values=-1)
    return vectors.T, jnp.sum(matvec(gram, full) * full, 0)


def _draw_side(
    offsets: tuple[bool, bool], side: Side, other: Array, mean: Array, spread: Array, noise: Any, tau: Array
) -> tuple[Array, Array]:
    """The side's new vectors, and the sum of squared residuals. `offsets` says whether it and the other have any."""
    table = jnp.column_stack([other[:, :-1], jnp.full(len(other), offsets[0], other.dtype), -other[:, -1] * offsets[1]])
    table, spread = jnp.pad(table, [(0, 1), (0, 0)]), jnp.broadcast_to(spread, mean.shape)
    results: list[Array] = []
    squares = jnp.zeros((), float)
    for (lines, entries), own in zip(side.short, noise[1:], strict=True):
        prior_draw = mean[lines] + spread[lines] * noise[0][lines]
        vectors, residual = _draw_short(table, entries, prior_draw, spread[lines] ** 2, own, tau)
        results, squares = [*results, vectors], squares + residual

    def add(grams: Array, group: tuple[Entries, Array]) -> tuple[Array, None]:
        gathered = _gathered(table, group[0])
        return grams.at[group[1]].add(gathered.mT @ gathered, mode="promise_in_bounds"), None

    if side.long.size:
        grams = jnp.zeros((side.long.size, table.shape[1], table.shape[1]), table.dtype)
        grams = jax.lax.scan(add, grams, (side.segments, side.owners))[0].reshape(*side.long.shape, *grams.shape[1:])
        chunks = grams, mean[side.long], spread[side.long], noise[0][side.long]
        vectors, residuals = jax.lax.map(lambda chunk: _draw_long(*chunk, tau), chunks)  # type: ignore[call-arg]
        results, squares = [*results, vectors.reshape(-1, mean.shape[1])], squares + residuals.sum(dtype=float)
    return jnp.concatenate(results)[side.order], squares


_compiled_side = compiled(_draw_side)


class Sampler:
    """The observations, laid out once for any number of chains."""

    def __init__(self, model: FactorModel, ratings: Ratings) -> None:
        self.designs, self.n_values = model.designs(ratings), len(ratings)
        matrices = ratings.matrix, ratings.transposed
        self.sides = [jax.device_put(lay_out(matrix, model.rank + 1, *ratings.moments)) for matrix in matrices]

    def chain(self, start: tuple[np.ndarray, np.ndarray], tau: float, rng: np.random.Generator) -> Iterator[State]:
        """An endless chain, with its state after each sweep."""
        vectors, weights, sweep = list(start), [None, None], 0
        trends = [np.zeros((2, start[0].shape[1]))] * 2
        precisions = [1 / np.maximum(np.mean(own.astype(float) ** 2, 0), 0.1 / own.shape[1] ** 0.5) for own in start]
        while True:
            kind = np.float32 if tau < _SINGLE_UP_TO else np.float64
            for k, (side, design) in enumerate(zip(self.sides, self.designs, strict=True)):
                mean = design.features.astype(kind) @ trends[k].astype(kind)
                if design.freedom is not None:
                    weights[k] = _draw_weights(design, vectors[k] - mean, precisions[k], rng)  # type: ignore[call-overload]
                spread = (precisions[k] * (1 if weights[k] is None else weights[k])) ** -0.5
                noise = [
                    rng.standard_normal(shape, kind)
                    for shape in (mean.shape, *(own.values.shape for _, own in side.short))
                ]
                offsets, other = (
                    (design.has_offset, self.designs[1 - k].has_offset),
                    vectors[1 - k].astype(kind, copy=False),
                )
                vectors[k], squares = _compiled_side(offsets, side, other, mean, spread.astype(kind), noise, kind(tau))
                if sweep >= _HELD:
                    trends[k], precisions[k] = prior_posterior(design.features, vectors[k], weights[k]).draw(rng)
            tau = rng.gamma(NOISE_PRIOR[0] + self.n_values / 2) / (NOISE_PRIOR[1] + max(float(squares), 0) / 2)
            sweep += 1
            yield State((vectors[0], vectors[1]), list(trends), list(precisions), tau)


def _draw_weights(
    design: SideDesign, deviations: np.ndarray, precision: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A Student variable is a normal one whose precision is multiplied by a gamma variable."""
    freedom = design.freedom or np.inf
    return rng.gamma((freedom + 1) / 2, size=deviations.shape) * 2 / (freedom + precision * deviations**2)
