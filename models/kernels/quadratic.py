"""Each row's log likelihood as a quadratic in its logits, with the slopes averaged over the row's posterior.

A quadratic integrates in closed form. That gives a network's Hessian in one pass, and follows a row's posterior
as the parameters move without a new search for its mode.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .batched import matmul, matvec, solve, transpose
from .compiling import compiled
from .integrand import Integrand, Rows, Slopes, log_normal, network_logits, posterior_whitener
from .latent import Params, weighted_points

#: Numbers in the largest temporary array of `weighted_hessian`.
_CHUNK = 2**21


class Quadratic(NamedTuple):
    """The rows are on the last axis."""

    log_prob: Any
    mean: Any  # (latent, row)
    covariance: Any  # (latent, latent, row)
    logits: Any  # (category, row), at the mean
    slopes: Slopes  # at the mean
    scores: Any  # (category, 1 + latent, row): the gradient of log_prob in b and W


def _match(form: Integrand, params: Params, rows: Rows) -> Quadratic:
    loadings, points = params["loadings"], weighted_points(form, None, params, rows)
    shares = jax.nn.softmax(points.log_weights)
    at_nodes = points.latents, form.expand(rows, points.logits, exact=True)[1]
    mean, slopes = jax.tree.map(lambda part: jnp.sum(shares * part, -1), at_nodes)
    # One Newton step removes the rule's noise from the identity Wᵀ gradient = mean.
    whitener = posterior_whitener(loadings, slopes)
    step = solve(whitener, loadings.T @ slopes.gradient - mean)
    mean, slopes, covariance = mean + step, slopes.moved(loadings @ step), matmul(transpose(whitener), whitener)
    response = slopes.curvature[:, None] * loadings[..., None]
    response -= slopes.coupling * slopes.q[:, None] * (loadings.T @ slopes.q)
    by_loadings = slopes.gradient[:, None] * mean - matmul(response, covariance)
    scores = jnp.concatenate([slopes.gradient[:, None], by_loadings], 1)
    log_prob = jax.nn.logsumexp(points.log_weights, 1)
    return Quadratic(log_prob, mean, covariance, network_logits(params, mean), slopes, scores)


match = compiled(_match)


def guided_log_prob(form: Integrand, params: Params, rows: Rows, guide: Quadratic | None, noise: Array) -> Array:
    """The log of an unbiased estimate of each row's integral, from standard normal `noise`, (latent, row).

    The noise is mapped to the posterior under the `guide` and mirrored. With no guide it is x itself.
    """
    if guide is None:
        return form.log_likelihood(rows, network_logits(params, noise[..., None]))[:, 0]
    loadings, slopes = params["loadings"], guide.slopes.moved(network_logits(params, guide.mean) - guide.logits)
    whitener = posterior_whitener(loadings, slopes)
    centre = guide.mean + solve(whitener, loadings.T @ slopes.gradient - guide.mean)
    spread = matvec(transpose(whitener), noise)

    def log_joint(x: Array) -> Array:
        return form.log_likelihood(rows, network_logits(params, x[..., None]))[:, 0] + log_normal(x)

    pair = jnp.logaddexp(log_joint(centre + spread), log_joint(centre - spread)) - np.log(2)
    return pair + jnp.log(jnp.diagonal(whitener)).sum(-1) - log_normal(noise)


def weighted_hessian(loadings: np.ndarray, rows: Quadratic, weights: np.ndarray) -> np.ndarray:
    """Σ_j weights_j ∇² log P(F_j), with the axes (category, 1 + latent) twice.

    With D a row's curvature in η, g its gradient, s its scores, and m and C the moments of (1, x):
    H[ia, kb] = (DWCWᵀD − D)_ik (mmᵀ + C)_ab + g_i g_k (C − mmᵀ)_ab + s_ib s_ka.
    """
    (n_categories, n_latents), n_rows = loadings.shape, len(weights)
    gradient, curvature, coupling, q = (part.T for part in rows.slopes)
    mean = np.column_stack([np.ones(n_rows), rows.mean[:n_latents].T])
    covariance = np.pad(rows.covariance[:n_latents, :n_latents].T, [(0, 0), (1, 0), (1, 0)])
    second, excess = (
        weights[:, None] * (covariance + sign * mean[:, None] * mean[..., None]).reshape(n_rows, -1) for sign in (1, -1)
    )
    response = curvature[..., None] * loadings - (coupling[:, None] * q)[..., None] * (q @ loadings)[:, None]
    left = np.dstack([response @ covariance[:, 1:, 1:], coupling[:, None] * q])
    right = np.dstack([response, q]).mT
    scores = np.moveaxis(rows.scores[:, : n_latents + 1], -1, 0)

    size = n_latents + 1
    hessian = np.empty((n_categories, size, n_categories, size))
    for chunk in np.array_split(np.arange(n_categories), min(-(-n_rows * n_categories**2 // _CHUNK), n_categories)):
        coupled = left[:, chunk] @ right
        coupled[:, np.arange(len(chunk)), chunk] -= curvature[:, chunk]
        block = coupled.reshape(n_rows, -1).T @ second
        block += (gradient[:, chunk, None] * gradient[:, None]).reshape(n_rows, -1).T @ excess
        crossed = np.tensordot(weights[:, None, None] * scores[:, chunk], scores, (0, 0)).swapaxes(1, 3)
        hessian[chunk] = block.reshape(len(chunk), n_categories, size, size).swapaxes(1, 2) + crossed
    return hessian
