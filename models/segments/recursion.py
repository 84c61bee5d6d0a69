"""Sums over all ways to cut a series, under any model. L(s, t) is the marginal likelihood of steps s to t."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...data import Throws
from ..kernels.compiling import compiled
from .base import Segment
from .die import Die

#: The most starts and ends that are handled together: their tile stays in a core's cache.
_WIDTH, _HEIGHT = 512, 48


def log_splits(segment: Segment, throws: Throws) -> tuple[float, np.ndarray]:
    """log L(0, N), and log L(0, a) + log L(a, N) for each a between. One change needs no more."""
    forward = segment.log_prefixes(throws, 1)
    forward[:-1] += segment.log_prefixes(throws, -1)[-2::-1]
    return float(forward[-1]), forward[:-1]


def _log_product(left: Array, right: Array) -> Array:
    return jax.nn.logsumexp(left[:, None] + jax.lax.optimization_barrier(right), -1)  # or XLA computes it for each line


def _recursion(
    n_segments: int, height: int, segment: Any, cumulative: Array, codes: Array | None, weights: Array, n_blocks: Array
) -> Array:
    """entering[k, t] is the log probability of the steps before t, in k + 1 segments and with a change at t to come.

    Given the `codes` of single throws, the segment is a die.
    """
    # The general formula is expensive, and a narrower tile wastes less of it on the starts that come too late.
    totals, width = cumulative.sum(0), _WIDTH // 8 if codes is None else _WIDTH

    def block(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        entering, reach = state  # reach[s] is log L(s, start)
        start = number * height
        ends = jax.lax.dynamic_slice_in_dim(cumulative, start, height + 1, 1)

        def chunk(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            total, reach = sums
            low = index * width
            before, sources = (jax.lax.dynamic_slice_in_dim(part, low, width, 1) for part in (cumulative, entering))
            earlier = low + jnp.arange(width) < start
            sources = jnp.where(earlier, sources[:-1], -jnp.inf)
            if codes is None:
                tile = jnp.where(earlier, segment.log_marginal(ends[:, 1:, None] - before[:, None]), 0)
                return jnp.logaddexp(total, _log_product(sources, tile)), reach

            # Each further throw multiplies L by its predictive probability, so the tile needs no logarithms.
            def extend(running: Array, throw: tuple[Array, Array]) -> tuple[Array, Array]:
                face, seen = throw
                ratio = segment.predictive(face, seen[face] - before[face], seen.sum() - n_before)
                running = jnp.where(earlier & (face >= 0), running * ratio, running)
                return running, running

            n_before = jax.lax.dynamic_slice_in_dim(totals, low, width)
            faces = jax.lax.dynamic_slice_in_dim(codes, start, height)
            last, tile = jax.lax.scan(extend, jnp.ones(width), (faces, ends[:, :-1].T))
            own = jax.lax.dynamic_slice_in_dim(reach, low, width)
            top = jnp.maximum((sources + own).max(1, keepdims=True), -1e300)
            total = jnp.logaddexp(total, top + jnp.log(jnp.exp(sources + own - top) @ tile.T))
            return total, jax.lax.dynamic_update_slice_in_dim(reach, own + jnp.log(last), low, 0)

        nothing = jnp.full((n_segments, height), -jnp.inf)
        total, reach = jax.lax.fori_loop(0, -(-start // width), chunk, (nothing, reach))
        # Segments that start inside the block depend on it, one after another.
        inner = jnp.where(
            jnp.tri(height, dtype=bool), segment.log_marginal(ends[:, 1:, None] - ends[:, None, :-1]), -jnp.inf
        )
        own_weights = jax.lax.dynamic_slice_in_dim(weights, start + 1, height)

        def next_segment(previous: Array, known: tuple[Array, Array]) -> tuple[Array, Array]:
            outside, at_start = known
            sources = jnp.concatenate([at_start[None], previous[:-1]])
            values = jnp.logaddexp(outside, _log_product(sources[None], inner)[0]) + own_weights
            return values, values

        values = jax.lax.scan(next_segment, jnp.full(height, -jnp.inf), (total, entering[:-1, start]))[1]
        entering = jax.lax.dynamic_update_slice(entering, values, (jnp.ones_like(start), start + 1))
        return entering, jax.lax.dynamic_update_slice_in_dim(reach, inner[-1], start, 0)

    entering = jnp.full((n_segments + 1, len(weights)), -jnp.inf).at[0, 0].set(0)
    return jax.lax.fori_loop(0, n_blocks, block, (entering, jnp.zeros(len(weights))))[0][1:]


_compiled_recursion = compiled(_recursion, n_static=2)


def cut_sums(segment: Segment, throws: Throws, log_weights: np.ndarray, n_segments: int, direction: int) -> np.ndarray:
    """For each k below `n_segments` and each t, the log sum over the ways to cut the first t steps k times, of the
    segments' L times the weights of the cuts and of t (Liu and Lawrence 1999). In the direction −1, the same for the
    steps from t on.

    It takes N² operations, but holds only a tile of them at a time. `log_weights` are for the steps but the first.
    """
    cumulative, n_steps, height, codes = segment.cumulative(throws), len(throws), _HEIGHT, None
    if direction < 0:
        cumulative = cumulative[-1] - cumulative[::-1]
    size = 2 ** int(np.ceil(np.log2(max(n_steps + 1 + _HEIGHT, _WIDTH))))
    if isinstance(segment, Die) and throws.codes is not None:
        codes = np.pad(throws.codes[::direction].astype(int), (0, size - n_steps), constant_values=-1)
        # A tile is low enough that a product of predictive probabilities cannot underflow.
        height = 8 * int(np.clip(75 / np.log((n_steps + segment.alpha.sum()) / segment.alpha.min()), 1, _HEIGHT // 8))
    sums = _compiled_recursion(
        n_segments,
        height,
        segment,
        np.pad(cumulative.T, [(0, 0), (0, size - n_steps - 1)], "edge"),
        codes,
        np.pad(log_weights[::direction], (1, size - n_steps)),
        np.int64(-(-n_steps // height)),
    )
    return sums[:, : n_steps + 1][:, ::direction]
