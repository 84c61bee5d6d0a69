"""log E[λ^F exp(−λ)] for log λ ~ N(mean, σ²): a Gauss–Hermite sum around the integrand's mode."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .special import bounded_exp, log_omega

N_NODES = 16


def laplace(counts: Array, mean: Array, log_sd: Array) -> tuple[Array, Array, Array]:
    """Laplace's value, and the mode of λ and the standard deviation of log λ that it rests on."""
    variance = bounded_exp(2 * log_sd)
    mode = log_omega(2 * log_sd + mean + variance * counts) - 2 * log_sd
    rate = jnp.exp(mode)
    shrinkage = 1 + variance * rate
    peak = counts * mode - rate - (mode - mean) ** 2 / (2 * variance)
    return peak - jnp.log(shrinkage) / 2, rate, jnp.sqrt(variance / shrinkage)


def _sums(rate: Array, width: Array) -> list[Any]:
    """The factor that corrects Laplace's value, and its derivatives in the rate and, over the rate, in the width."""
    sums = [0.0, 0.0, 0.0]
    for node, weight in np.transpose(np.polynomial.hermite_e.hermegauss(N_NODES))[N_NODES // 2 :].tolist():
        growth = bounded_exp(node * width)
        for at, grown in ((node, growth), (-node, 1 / growth)):
            slope = 1 + at * width - grown
            excess = slope + (at * width) ** 2 / 2
            term = weight / math.sqrt(2 * math.pi) * jnp.exp(rate * excess)
            sums = [sums[0] + term, sums[1] + term * excess, sums[2] + term * slope * at]
    return sums


@jax.custom_jvp
def _log_correction(rate: Array, width: Array) -> Array:
    return jnp.log(_sums(rate, width)[0])


@_log_correction.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    rate, width = jax.lax.optimization_barrier(primals)
    total, by_rate, by_width = _sums(rate, width)
    return jnp.log(total), by_rate / total * tangents[0] + rate * by_width / total * tangents[1]


def log_poisson_lognormal(counts: Array, mean: Array, log_sd: Array) -> Array:
    value, rate, width = laplace(counts, mean, log_sd)
    return value + _log_correction(rate, width)
