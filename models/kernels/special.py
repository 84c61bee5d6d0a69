"""Differences of log-gammas and digammas that stay accurate as the concentration grows.

Subtracting two log-gammas loses about u log u units of rounding, and an optimiser will climb that noise.
Here both arguments are shifted up by eight and Stirling's series is differenced term by term.
"""

from collections.abc import Callable
from functools import wraps

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .compiling import LANES

#: From eight up, six terms of Stirling's series reach the precision of float64.
_SHIFT = 8
_LOG_GAMMA_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760)


def _horner(coefficients: tuple[float, ...], x: Array) -> Array:
    value = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        value = (value + coefficient) * x
    return value + coefficients[0]


def _log1p(x: Array) -> Array:
    # XLA's own log1p is ten times slower than its log on a CPU.
    series = x * _horner(tuple((-1) ** k / (k + 1) for k in range(11)), jnp.minimum(x, 1))
    return jnp.where(x < 1 / 32, series, jnp.log(1 + x))


def _shift_terms(x: Array) -> tuple[Array, Array, Array, Array]:
    """x(x + 7), (x + 1)(x + 6), (x + 2)(x + 5) and (x + 3)(x + 4). Grouping saves divisions."""
    outer = x * (x + 7)
    return outer, outer + 6, outer + 10, outer + 12


def _elementwise(function: Callable[[Array, Array], Array]) -> Callable[[ArrayLike, ArrayLike], Array]:
    """XLA runs a formula five times slower if the last axis is short and ragged, so such arrays are flattened."""

    @jax.jit
    @wraps(function)
    def flattened(u: ArrayLike, count: ArrayLike) -> Array:
        u, count = jnp.broadcast_arrays(u, count)
        if u.ndim < 2 or u.shape[-1] % LANES == 0 or not 1 < u.shape[-1] < 64:
            return function(u, count)
        barrier = jax.lax.optimization_barrier
        return barrier(function(*barrier((u.ravel(), count.ravel())))).reshape(u.shape)

    return flattened


@jax.custom_jvp
@_elementwise
def log_rising(u: Array, count: Array) -> Array:
    """log Γ(u + count) − log Γ(u), for u > 0 and count ≥ 0. It tends to count × log u."""
    low, high = u + _SHIFT, u + count + _SHIFT
    over_low, over_high = 1 / low, 1 / high
    (a, b, c, d), (e, f, g, h) = _shift_terms(u), _shift_terms(u + count)

    def series(inverse: Array) -> Array:
        return inverse * _horner(_LOG_GAMMA_SERIES, inverse * inverse)

    stirling = (low - 0.5) * _log1p(count * over_low) + count * (jnp.log(high) - 1)
    return stirling + series(over_high) - series(over_low) + jnp.log(a * b / (e * f)) + jnp.log(c * d / (g * h))


@_elementwise
def digamma_gap(u: Array, count: Array) -> Array:
    """Ψ(u + count) − Ψ(u), the derivative of `log_rising` with respect to u."""

    def remainder(x: Array) -> Array:
        """log(x + 8) − Ψ(x)."""
        a, b, c, d = _shift_terms(x)
        inverse = 1 / (x + _SHIFT)
        square = inverse * inverse
        recurrence = (2 * x + 7) * ((a + b) / (a * b) + (c + d) / (c * d))
        return recurrence + inverse / 2 + square * _horner(_DIGAMMA_SERIES, square)

    return _log1p(count * (1 / (u + _SHIFT))) + (remainder(u) - remainder(u + count))


def rough_trigamma_gap(u: Array, count: Array) -> Array:
    """Ψ′(u) − Ψ′(u + count), to a few per cent: enough to size a Newton step."""
    return count * ((2 * u + count) / (u * (u + count)) ** 2 + 1 / ((u + 0.5) * (u + count + 0.5)))


log_rising.defjvps(
    lambda tangent, _, u, count: tangent * digamma_gap(u, count),
    lambda tangent, _, u, count: tangent * jax.lax.digamma(u + count),
)


def rising_derivatives(u: Array, count: Array) -> tuple[Array, Array]:
    """The first two derivatives of `log_rising` with respect to log u."""
    return jax.jvp(lambda at: at * digamma_gap(at, count), (u,), (u,))


def rough_rising(u: Array, count: Array) -> tuple[Array, Array, Array]:
    """`log_rising` and `rising_derivatives` under Ψ(x + 1) ≈ log(x + ½). The latter are within 0.03."""
    over_low, high, over_sum = 1 / (u + 0.5), u + count + 0.5, 1 / (u + count)
    gap, unseen, seen = _log1p(count * over_low), u * over_sum, count * over_sum
    value = (u + 0.5) * gap + count * (jnp.log(high) - 1) + jnp.log(unseen)
    return value, u * gap + seen, u * gap - count * (u * over_low) * (u / high) - seen * unseen


def exponent_range(x: Array) -> tuple[float, float]:
    """The logarithms between which the functions above neither overflow nor underflow."""
    return (-100.0, 60.0) if x.dtype == jnp.float64 else (-30.0, 20.0)


def bounded_exp(x: Array) -> Array:
    return jnp.exp(jnp.clip(x, *exponent_range(x)))


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """log(1 + exp x), accurate in both tails."""
    return _log1p(bounded_exp(x)) + jnp.maximum(x - exponent_range(x)[1], 0)


softplus.defjvps(lambda tangent, _, x: tangent * bounded_exp(x) / (1 + bounded_exp(x)))


@jax.custom_jvp
def log_negative_binomial(count: Array, log_shape: Array, log_mean: Array) -> Array:
    """The negative binomial's log probability, without its 1 / count!."""
    shape, logit = bounded_exp(log_shape), log_mean - jnp.clip(log_shape, *exponent_range(log_shape))
    # The first term is the same at every t. Without the barriers XLA computes it again for each, and one at a time.
    rising, logit = jax.lax.optimization_barrier((log_rising(shape, count), logit))
    shared = (count + shape) * softplus(-jnp.abs(logit))
    return rising + count * jnp.minimum(logit, 0) - shape * jnp.maximum(logit, 0) - shared


@log_negative_binomial.defjvp
def _(primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    """Written out, the derivatives take two exponentials and no log-gamma. The count is held fixed."""
    count, log_shape, log_mean = primals
    shape, mean = bounded_exp(log_shape), bounded_exp(log_mean)
    if mean.dtype == jnp.float64:
        gap = digamma_gap(shape, count) - _log1p(mean / shape)
    else:
        # Only a sampler's forces are taken in float32, and those may be slightly off. After a shift of two,
        # Ψ(y + ½) ≈ log y + 1 / (24y² + 4) is within 0.0001, and one logarithm serves for both terms.
        def remainder(x: Array) -> Array:
            return (2 * x + 1) / (x * (x + 1)) - 1 / (24 * (x + 1.5) ** 2 + 4)

        weighted = count * shape / (shape + 1.5)
        gap = _log_ratio(shape + weighted, shape + mean, weighted - mean) + (
            remainder(shape) - remainder(shape + count)
        )
    # Each ends in a division, which stops XLA from computing it again for every one of its uses.
    by_shape = shape * (gap * (shape + mean) - (count - mean)) / (shape + mean)
    by_mean = shape * (count - mean) / (shape + mean)
    return log_negative_binomial(*primals), by_shape * tangents[1] + by_mean * tangents[2]


def _log_ratio(top: Array, bottom: Array, difference: Array) -> Array:
    """log(top / bottom) in float32, given top − bottom."""
    x = difference / bottom
    return jnp.where(jnp.abs(x) < 1 / 32, x * _horner((1, -1 / 2, 1 / 3, -1 / 4), x), jnp.log(top / bottom))


@jax.custom_jvp
def log_omega(z: Array) -> Array:
    """The y with y + exp y = z: the logarithm of Lambert's W at exp z."""
    y = jnp.where(z < -10, z, jnp.log(softplus(jnp.maximum(z, -10))))
    for _ in range(4):  # the first guess is within 0.4, and each of Newton's steps squares the error
        y -= (y + jnp.exp(y) - z) / (1 + jnp.exp(y))
    return y


log_omega.defjvps(lambda tangent, y, z: tangent / (1 + jnp.exp(y)))
