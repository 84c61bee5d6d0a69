"""Gibbs moves from (W, x) to (WA, A⁻¹x), which leave Wx and so the likelihood as they are.

Each move turns or shears pairs of latents, or stretches and flips single ones. It draws the amount from a row of evenly
spaced values, which is exact because the present value takes a random place in that row.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..compiling import compiled

_N_CHOICES = 32


def _chosen(log_density: Array, uniform: Array, *options: Array) -> list[Array]:
    """One of the `options` along their last axis, for each place on their first."""
    cumulative = jnp.cumsum(jnp.exp(log_density - log_density.max(-1, keepdims=True)), -1)
    place = jnp.sum(cumulative < uniform * cumulative[:, -1:], -1, keepdims=True)
    return [jnp.take_along_axis(option, place, -1) for option in options]


@partial(compiled, n_static=0)
def _resampled(sides: list[Array], pairs: Array, turning: Array, uniforms: Array) -> list[Array]:
    precisions, pulls = [side[2] for side in sides], [side[1] * side[2] for side in sides]
    n_categories, n_rows = (side.shape[-1] for side in sides)
    # A shear or a stretch is about this wide.
    width = (n_categories + n_rows) ** -0.5

    def amounts(uniform: Array, spacing: Array | float) -> Array:
        return (jnp.arange(_N_CHOICES) - jnp.floor(_N_CHOICES * uniform[0])) * spacing * uniform[1]

    def total(values: Array) -> Array:
        return values.sum(-1, keepdims=True)

    def mix_pairs(values: list[Array], move: tuple[Array, Array, Array]) -> tuple[list[Array], None]:
        (g, h), turn, uniform = move
        t = amounts(uniform, jnp.where(turn, 2 * np.pi / _N_CHOICES, width))
        keep, give, take = jnp.where(turn, jnp.cos(t), 1), jnp.where(turn, jnp.sin(t), t), turn * jnp.sin(t)

        def mixtures(keep: Array, give: Array, take: Array) -> list[list[tuple[Array, Array, Array]]]:
            """For W and for x: each of the pair's places, with its new shares of g and h."""
            return [[(g, keep, -take), (h, give, keep)], [(g, keep, -give), (h, take, keep)]]

        log_density = 0.0 * t
        for own, precision, pull, changes in zip(values, precisions, pulls, mixtures(keep, give, take), strict=True):
            for place, a, b in changes:
                first, second = precision[place] * own[g], precision[place] * own[h]
                log_density += a * total(pull[place] * own[g]) + b * total(pull[place] * own[h])
                log_density -= a**2 / 2 * total(first * own[g]) + b**2 / 2 * total(second * own[h])
                log_density -= a * b * total(first * own[h])
        drawn = mixtures(*_chosen(log_density, uniform[2], keep, give, take))
        return [
            own.at[jnp.append(g, h)].set(jnp.vstack([a * own[g] + b * own[h] for _, a, b in changes]))
            for own, changes in zip(values, drawn, strict=True)
        ], None

    values = [side[0] for side in sides]
    if pairs.size:
        values = jax.lax.scan(mix_pairs, values, (pairs, turning, uniforms[1:, :, : pairs.shape[-1]]))[0]
    t = jnp.tile(amounts(uniforms[0], width), 2)
    stretch, log_density = jnp.exp(t) * np.repeat([1, -1], _N_CHOICES), (n_categories - n_rows) * t
    for own, precision, pull, factor in zip(values, precisions, pulls, (stretch, 1 / stretch), strict=True):
        log_density += factor * total(pull * own) - factor**2 / 2 * total(precision * own**2)
    (stretch,) = _chosen(log_density, uniforms[0, 2], stretch)
    return [values[0] * stretch, values[1] / stretch]


def resample_basis(loadings: np.ndarray, x: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """New Wᵀ and x, under independent normal densities on all their numbers.

    Parameters
    ----------
    loadings : array, shape (3, latent, category)
        The values, and those densities' means and precisions.
    x : array, shape (3, latent, row)
        Likewise.
    """
    size = x.shape[1]
    # Neighbours in the order trade places most easily, so they are always paired.
    orders = [np.roll(np.arange(size), -rng.integers(2)), *(rng.permutation(size) for _ in range(size - 1))]
    pairs = np.repeat([order[: size // 2 * 2].reshape(-1, 2).T for order in orders], 2, 0)
    return _resampled([loadings, x], pairs, np.arange(len(pairs)) % 2 == 0, rng.random((len(pairs) + 1, 3, size, 1)))
