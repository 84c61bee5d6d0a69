"""How far an optimiser should step on a network."""

import jax.numpy as jnp
from jax import Array

from .batched import inverse_cholesky, matmul, transpose
from .blocks import NetworkTable, sum_rows
from .integrand import Integrand, Rows, network_logits, posterior_whitener
from .latent import Params, find_modes


def step_scales(form: Integrand, params: Params, table: NetworkTable, weights: Array, floor: Array) -> Params:
    def block(rows: Rows, weights: Array) -> Array:
        return _category_information(form, params, rows, weights)

    identity = jnp.eye(params["loadings"].shape[1] + 1)[..., None]
    whitener = inverse_cholesky(sum_rows(block, table, weights) / floor + identity) / jnp.sqrt(floor)
    return {
        "covariance": jnp.einsum("abi,aci->ibc", whitener, whitener),
        "spread": params["loadings"] / jnp.sqrt(weights.sum() + 1),
        "shift": jnp.full((1, 1), 0.0 if form.scatter else 1 / (floor + 1)),
    }


def precondition(gradient: Params, scales: Params) -> Params:
    # Besides each category's own step, there are two kinds that barely change the fit, and so go much
    # further: adding a constant to every logit, and moving or stretching all the latents at once.
    xp, spread = gradient["bias"].__array_namespace__(), scales["spread"]
    slope = xp.concat([gradient["bias"][..., None], gradient["loadings"]], axis=-1)
    step = (scales["covariance"] @ slope[..., None])[..., 0] + scales["shift"] * slope.mean(-2, keepdims=True)
    pull = spread.mT @ slope
    stretch = (pull[..., 1:] + pull[..., 1:].mT) / 4
    return {
        "bias": (step[..., :1] + spread @ pull[..., :1])[..., 0],
        "loadings": step[..., 1:] + spread @ stretch,
    }


def _category_information(form: Integrand, params: Params, rows: Rows, weights: Array) -> Array:
    """What the rows would tell of each category's bias and loadings, were their latents known.

    The axes are (1 + latent, 1 + latent, category).
    """
    modes = find_modes(form, params, rows)
    slopes = form.expand(rows, network_logits(params, modes))[1]
    inputs = jnp.concatenate([jnp.ones((1, len(weights))), modes])
    whitener = posterior_whitener(params["loadings"], slopes)
    moments = inputs[:, None] * inputs + jnp.pad(matmul(transpose(whitener), whitener), [(1, 0), (1, 0), (0, 0)])
    return moments @ (weights * slopes.steady_curvature).T
