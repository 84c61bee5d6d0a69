"""Block Gibbs sampling: all the rows given the columns, all the columns given the rows, then the scales.

A weak factor's vectors and its scale hold each other in place, so each scale is drawn twice: given the vectors, and
given the vectors in units of the scale, so that they stretch with it (interweaving; Yu and Meng 2011).

The two sides also hold each other in place, and would explore by a slow random walk. So each vector x is overrelaxed
(Adler 1981): it goes to μ + α(x − μ) + √(1 − α²) ε, on the far side of its conditional mean μ. That is α x plus 1 − α
times an ordinary draw with less noise, so it costs no more.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...data import Ratings
from ...models.factors import FACTOR_FREEDOM, NOISE_PRIOR, TYPICAL_SCALE, FactorModel, SideDesign, factor_widths
from ...models.kernels.compiling import compiled
from ...models.kernels.latents.batched import draw_given_precision, matvec
from .layout import Entries, Side, lay_out
from .priors import draw_scales, draw_shrinkage, draw_stretch, regress

#: Beyond this precision of the noise, float32 would blur what the data say.
_SINGLE_UP_TO = 1000.0
#: Sweeps for which the priors keep their starting scale, so that no factor is shut off before it finds a use.
_HELD = 10
#: Overrelaxation's α. Nearer to −1, the vectors' lengths would mix too slowly.
_OVERRELAXATION = -0.75


class State(NamedTuple):
    vectors: tuple[np.ndarray, np.ndarray]  # the rows' and the columns', (line, factors and offset)
    trends: list[np.ndarray]
    scales: list[np.ndarray]
    noise_precision: float

    @property
    def strengths(self) -> np.ndarray:
        """Each factor's standard deviation."""
        return (self.scales[0] * self.scales[1])[:-1]

    def strongest(self, rank: int) -> tuple[tuple[np.ndarray, np.ndarray], float]:
        """A start for a chain with fewer factors."""
        kept = np.append(np.argsort(-self.strengths)[:rank], -1)
        return (self.vectors[0][:, kept], self.vectors[1][:, kept]), self.noise_precision


class _Relaxed(NamedTuple):
    """How the vectors follow from ordinary draws."""

    previous: Any
    alpha: Any

    def at(self, lines: Array) -> _Relaxed:
        return _Relaxed(self.previous[lines], self.alpha)

    def __call__(self, draws: Array) -> Array:
        return draws + self.alpha * (self.previous - draws)


def _gathered(table: Array, entries: Entries) -> Array:
    """Each observation's regressors, followed by what they have to explain."""
    last = jnp.arange(table.shape[1]) == table.shape[1] - 1
    return table.at[entries.partners].get(mode="promise_in_bounds") + jnp.where(last, entries.values[..., None], 0)


def _draw_short(
    table: Array, entries: Entries, prior_draw: Array, variance: Array, noise: Array, tau: Array, relaxed: _Relaxed
) -> tuple[Array, Array]:
    """Correct a draw from the prior by how far it misses noisy data (Matheron's rule)."""
    gathered = _gathered(table, entries)
    inputs, target = gathered[..., :-1], gathered[..., -1]
    scaled = inputs * variance
    products = jnp.sum(scaled[:, None] * inputs, -1) if len(inputs) <= 2 else jnp.einsum("ajk,bjk->abj", scaled, inputs)
    kernel = tau * products + jnp.eye(len(inputs), dtype=table.dtype)[..., None]
    pull = draw_given_precision(kernel, tau * (target - jnp.sum(inputs * prior_draw, -1)) + jnp.sqrt(tau) * noise, 0.0)
    vectors = relaxed(prior_draw + jnp.sum(scaled * pull[..., None], 0))
    terms = (inputs * vectors).reshape(-1, inputs.shape[-1])
    terms = jnp.column_stack([terms, target.ravel() - terms.sum(-1)])
    return vectors, terms.T @ terms


def _draw_long(
    gram: Array, mean: Array, spread: Array, noise: Array, tau: Array, relaxed: _Relaxed
) -> tuple[Array, Array]:
    """In units of the prior, the precision is I + τ S VᵀV S."""
    gram, mean, spread = gram.T, mean.T, spread.T  # so that the vector lanes run across the lines
    precision = tau * spread[:, None] * gram[:-1, :-1] * spread + jnp.eye(len(mean), dtype=gram.dtype)[..., None]
    pull = tau * spread * (gram[-1, :-1] - matvec(gram[:-1, :-1], mean))
    vectors = relaxed((mean + spread * draw_given_precision(precision, pull, noise.T)).T).T
    full = jnp.pad(vectors, [(0, 1), (0, 0)], constant_values=-1)
    missed = matvec(gram, full) * full
    among = jnp.sum(gram[:-1, :-1] * vectors[:, None] * vectors, -1)
    with_residual = jnp.append(-missed[:-1].sum(-1), missed.sum())
    return vectors.T, jnp.column_stack([jnp.vstack([among, with_residual[:-1]]), with_residual])


def _draw_side(
    offsets: tuple[bool, bool],
    side: Side,
    other: Array,
    mean: Array,
    spread: Array,
    noise: Any,
    tau: Array,
    relaxed: _Relaxed,
) -> tuple[Array, Array]:
    """The side's new vectors, and the sums of products of each coordinate's term in the fit and, last, the residual.

    `offsets` says whether this side and the other have any.
    """
    table = jnp.column_stack([other[:, :-1], jnp.full(len(other), offsets[0], other.dtype), -other[:, -1] * offsets[1]])
    table, spread = jnp.pad(table, [(0, 1), (0, 0)]), jnp.broadcast_to(spread, mean.shape)
    results: list[Array] = []
    products = jnp.zeros((table.shape[1], table.shape[1]), float)
    for (lines, entries), own in zip(side.short, noise[1:], strict=True):
        prior_draw = mean[lines] + spread[lines] * noise[0][lines]
        vectors, part = _draw_short(table, entries, prior_draw, spread[lines] ** 2, own, tau, relaxed.at(lines))
        results, products = [*results, vectors], products + part

    def add(grams: Array, group: tuple[Entries, Array]) -> tuple[Array, None]:
        gathered = _gathered(table, group[0])
        return grams.at[group[1]].add(gathered.mT @ gathered, mode="promise_in_bounds"), None

    if side.long.size:
        grams = jnp.zeros((side.long.size, table.shape[1], table.shape[1]), table.dtype)
        grams = jax.lax.scan(add, grams, (side.segments, side.owners))[0].reshape(*side.long.shape, *grams.shape[1:])
        chunks = grams, *(own[side.long] for own in (mean, spread, noise[0], relaxed.previous))
        vectors, parts = jax.lax.map(
            lambda own: _draw_long(own[0], own[1], own[2], own[3], tau, _Relaxed(own[4], relaxed.alpha)), chunks
        )
        results, products = [*results, vectors.reshape(-1, mean.shape[1])], products + parts.sum(0, dtype=float)
    return jnp.concatenate(results)[side.order], products


_compiled_side = compiled(_draw_side)


class Sampler:
    """The observations, laid out once for any number of chains."""

    def __init__(self, model: FactorModel, ratings: Ratings) -> None:
        self.designs, self.n_values, self.rank = model.designs(ratings), len(ratings), model.rank
        matrices = ratings.matrix, ratings.transposed
        self.sides = [jax.device_put(lay_out(matrix, model.rank + 1, *ratings.moments)) for matrix in matrices]

    def chain(self, start: tuple[np.ndarray, np.ndarray], tau: float, rng: np.random.Generator) -> Iterator[State]:
        """An endless chain, with its state after each sweep."""
        vectors, rank = list(start), start[0].shape[1] - 1
        trends = [np.zeros((2, rank + 1))] * 2
        scales = [np.sqrt(np.maximum(np.mean(own.astype(float) ** 2, 0), 0.1 / (rank + 1) ** 0.5)) for own in start]
        shrinkage = float(np.max(scales[0] * scales[1])), 1.0
        freedom = np.append(np.full(rank, FACTOR_FREEDOM), 1)
        for sweep in count():
            for k, design in enumerate(self.designs):
                weights = _draw_weights(design, vectors[k], trends[k], scales[k], rng)
                spread = scales[k] if weights is None else scales[k] / np.sqrt(weights)
                alpha = _OVERRELAXATION * (sweep >= 2 * _HELD)  # far from the posterior it would only overshoot
                vectors[k], products = self._draw_vectors(k, vectors, trends[k], spread, tau, alpha, rng)
                squares = products[-1, -1]
                if sweep < _HELD:
                    continue
                # Only the product of a factor's two scales matters, so that has the prior, and either side may move it.
                widths = np.append(factor_widths(*shrinkage, rank) / scales[1 - k][:-1], TYPICAL_SCALE)
                stretch, squares = draw_stretch(products, scales[k] / widths, freedom, tau, rng)
                vectors[k] = vectors[k] * stretch.astype(vectors[k].dtype)
                fitted = regress(design.features, vectors[k], weights)
                scales[k] = draw_scales(scales[k] * np.abs(stretch), fitted, widths, freedom, rng)
                trends[k] = fitted.draw_trend(scales[k], rng)
            if sweep >= _HELD and rank:
                unit = np.append(scales[0][:-1], 1)  # the rows' factors go back to unit scale
                for k, stretch in enumerate((1 / unit, unit)):
                    vectors[k] *= stretch.astype(vectors[k].dtype)
                    trends[k], scales[k] = trends[k] * stretch, scales[k] * stretch
                shrinkage = draw_shrinkage(*shrinkage, scales[1][:-1], rng)
            tau = rng.gamma(NOISE_PRIOR[0] + self.n_values / 2) / (NOISE_PRIOR[1] + max(float(squares), 0) / 2)
            yield State((vectors[0], vectors[1]), list(trends), list(scales), tau)

    def _draw_vectors(
        self,
        k: int,
        vectors: list[np.ndarray],
        trend: np.ndarray,
        spread: np.ndarray,
        tau: float,
        alpha: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        kind, side, design = np.float32 if tau < _SINGLE_UP_TO else np.float64, self.sides[k], self.designs[k]
        mean = design.features.astype(kind) @ trend.astype(kind)
        shapes = mean.shape, *(own.values.shape for _, own in side.short)
        noise = [rng.standard_normal(shape, kind) * kind(np.sqrt((1 + alpha) / (1 - alpha))) for shape in shapes]
        offsets = design.has_offset, self.designs[1 - k].has_offset
        own, other = (vectors[each].astype(kind, copy=False) for each in (k, 1 - k))
        return _compiled_side(
            offsets, side, other, mean, spread.astype(kind), noise, kind(tau), _Relaxed(own, kind(alpha))
        )


def _draw_weights(
    design: SideDesign, vectors: np.ndarray, trend: np.ndarray, scales: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """A Student variable is a normal one whose precision is multiplied by a gamma variable."""
    if design.freedom is None:
        return None
    deviations = (vectors - design.features @ trend) / scales
    return rng.chisquare(design.freedom + 1, deviations.shape) / (design.freedom + deviations**2)
