"""The probability of each stretch of throws under one unknown die, and sums over all ways to cut a sequence.

A stretch from s up to t has L(s, t) = Γ(A) / Γ(n + A) × Π_f Γ(n_f + α_f) / Γ(α_f), where A = Σ α_f.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammaln

from ...data import Throws
from .compiling import compiled
from .special import log_rising

#: Starts that are handled together: their tile stays in a core's cache.
_CHUNK = 512
_rising = compiled(log_rising, n_static=0)


def _rising_in_pieces(u: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Pieces of one length, so that every sequence shares the compiled code."""
    pieces = (np.pad(part, (0, -len(part) % 4096), constant_values=1).reshape(-1, 4096) for part in (u, count))
    return np.concatenate([np.zeros(0), *map(_rising, *pieces, strict=True)])[: len(u)]


def log_whole(totals: np.ndarray, alpha: np.ndarray) -> float:
    """log L of all the throws."""
    terms = _rising_in_pieces(np.r_[alpha, alpha.sum()], np.r_[totals, totals.sum()])
    return float(terms[:-1].sum() - terms[-1])


def split_gains(throws: Throws, alpha: np.ndarray) -> np.ndarray:
    """What log L(0, a) + log L(a, N) gains as each step moves from the second die to the first."""

    def gain(before: np.ndarray, count: Any, total: Any, own: Any) -> np.ndarray:
        if count is None:
            return np.log((before + own) / (total - 1 - before + own))
        after = np.maximum(total - before - count, 0)
        return _rising_in_pieces(before + own, count) - _rising_in_pieces(after + own, count)

    totals, gains = throws.totals, np.zeros(len(throws))
    if throws.codes is not None:
        by_face = np.split(
            np.argsort(throws.codes, kind="stable"), (len(throws) - np.cumsum(totals[::-1])[::-1]).astype(int)
        )
        for face, steps in enumerate(by_face[1:]):
            gains[steps] = gain(np.arange(len(steps), dtype=float), None, len(steps), alpha[face])
        known = slice(None) if not len(by_face[0]) else throws.codes >= 0
        gains[known] -= gain(np.arange(totals.sum()), None, totals.sum(), alpha.sum())
        return gains
    cells, sizes = throws.counts.matrix.tocsc(), throws.counts.totals
    faces = np.repeat(np.arange(len(totals)), np.diff(cells.indptr))
    before = np.concatenate([np.cumsum(own) - own for own in np.split(cells.data, cells.indptr[1:-1])])
    gains += np.bincount(cells.indices, gain(before, cells.data, totals[faces], alpha[faces]), len(throws))
    return gains - gain(np.cumsum(sizes) - sizes, sizes, sizes.sum(), alpha.sum())


def _log_stretch(counts: Array, alpha: Array) -> Array:
    """log L, from counts with the faces and then their total along the first axis."""
    terms = log_rising(alpha.reshape(-1, *[1] * (counts.ndim - 1)), jnp.maximum(counts, 0))
    return terms[:-1].sum(0) - terms[-1]


def _log_product(left: Array, right: Array) -> Array:
    return jax.nn.logsumexp(left[:, None] + right, -1)


def _recursion(
    n_dice: int, height: int, cumulative: Array, codes: Array | None, alpha: Array, weights: Array, n_blocks: Array
) -> Array:
    """entering[k, t] is the log probability of the throws before t, with k + 1 dice and a change at t to come."""

    def block(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        entering, reach = state  # reach[s] is log L(s, start)
        start = number * height
        ends = jax.lax.dynamic_slice_in_dim(cumulative, start, height + 1, 1)

        def chunk(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            total, reach = sums
            low = index * _CHUNK
            before, sources = (jax.lax.dynamic_slice_in_dim(part, low, _CHUNK, 1) for part in (cumulative, entering))
            earlier = low + jnp.arange(_CHUNK) < start
            sources = jnp.where(earlier, sources[:-1], -jnp.inf)
            if codes is None:
                tile = _log_stretch(ends[:, 1:, None] - before[:, None], alpha)
                return jnp.logaddexp(total, _log_product(sources, tile)), reach

            # Each further throw multiplies L by its predictive probability, so the tile needs no logarithms.
            def extend(running: Array, throw: tuple[Array, Array]) -> tuple[Array, Array]:
                face, seen = throw
                ratio = (seen[face] + alpha[face] - before[face]) / (seen[-1] + alpha[-1] - before[-1])
                running = jnp.where(earlier, running * ratio, 1)
                return running, running

            faces = jax.lax.dynamic_slice_in_dim(codes, start, height)
            last, tile = jax.lax.scan(extend, jnp.ones(_CHUNK), (faces, ends[:, :-1].T))
            own = jax.lax.dynamic_slice_in_dim(reach, low, _CHUNK)
            top = jnp.maximum((sources + own).max(1, keepdims=True), -1e300)
            total = jnp.logaddexp(total, top + jnp.log(jnp.exp(sources + own - top) @ tile.T))
            return total, jax.lax.dynamic_update_slice_in_dim(reach, own + jnp.log(last), low, 0)

        total, reach = jax.lax.fori_loop(0, -(-start // _CHUNK), chunk, (jnp.full((n_dice, height), -jnp.inf), reach))
        # Stretches that start inside the block depend on it, one die after another.
        inner = jnp.where(
            jnp.tri(height, dtype=bool), _log_stretch(ends[:, 1:, None] - ends[:, None, :-1], alpha), -jnp.inf
        )
        own_weights = jax.lax.dynamic_slice_in_dim(weights, start + 1, height)

        def next_die(previous: Array, known: tuple[Array, Array]) -> tuple[Array, Array]:
            outside, at_start = known
            sources = jnp.concatenate([at_start[None], previous[:-1]])
            values = jnp.logaddexp(outside, _log_product(sources[None], inner)[0]) + own_weights
            return values, values

        values = jax.lax.scan(next_die, jnp.full(height, -jnp.inf), (total, entering[:-1, start]))[1]
        entering = jax.lax.dynamic_update_slice(entering, values, (jnp.ones_like(start), start + 1))
        return entering, jax.lax.dynamic_update_slice_in_dim(reach, inner[-1], start, 0)

    entering = jnp.full((n_dice + 1, len(weights)), -jnp.inf).at[0, 0].set(0)
    return jax.lax.fori_loop(0, n_blocks, block, (entering, jnp.zeros(len(weights))))[0][1:]


_compiled_recursion = compiled(_recursion, n_static=2)


def _with_totals(cumulative: np.ndarray, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.vstack([cumulative.T, cumulative.sum(1)]), np.r_[alpha, alpha.sum()]


def stretches_to(cumulative: np.ndarray, alpha: np.ndarray) -> Callable[[int], np.ndarray]:
    """A function of t that gives log L(s, t) for every s before it, up to a constant."""
    counts, alpha = _with_totals(cumulative, alpha)
    terms: list[Any] = [lambda seen, u=u: gammaln(seen + u) for u in alpha]
    if counts[-1, -1] < 1e7 and not np.any(counts % 1):  # looking up is ten times as fast
        counts = counts.astype(int)
        terms = [term(np.arange(own[-1] + 1)).take for term, own in zip(terms, counts, strict=True)]

    def log_probs(end: int) -> np.ndarray:
        *faces, total = (term(own[end] - own[:end]) for term, own in zip(terms, counts, strict=True))
        return sum(faces) - total

    return log_probs


def cut_sums(
    cumulative: np.ndarray, codes: np.ndarray | None, alpha: np.ndarray, log_weights: np.ndarray, n_dice: int
) -> np.ndarray:
    """For each k below `n_dice` and each t, the log sum over the ways to cut the first t steps k times, of the
    stretches' L times the weights of the cuts and of t (Liu and Lawrence 1999).

    It takes N² operations, but holds only a tile of them at a time. `codes` are the faces, if each step is one throw.
    """
    n_steps = len(cumulative) - 1
    counts, alpha = _with_totals(cumulative, alpha)
    # A tile is low enough that a product of predictive probabilities cannot underflow.
    height = 8 * int(np.clip(75 / np.log((counts[-1, -1] + alpha[-1]) / alpha.min()), 1, 6))
    extra = 2 ** int(np.ceil(np.log2(max(n_steps + 1 + height, _CHUNK)))) - n_steps - 1
    if codes is not None:  # an unknown throw is the total, whose predictive probability is one
        codes = np.pad(
            np.where(codes < 0, len(alpha) - 1, codes), (0, extra + 1), constant_values=len(alpha) - 1
        ).astype(int)
    arrays = np.pad(counts, [(0, 0), (0, extra)], "edge"), codes, alpha, np.pad(log_weights, (0, extra))
    return _compiled_recursion(n_dice, height, *arrays, np.int64(-(-n_steps // height)))[:, : n_steps + 1]
