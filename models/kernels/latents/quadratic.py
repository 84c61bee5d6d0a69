"""Each row's log likelihood as a quadratic in its logits, with the derivatives averaged over the row's posterior.

A quadratic integrates in closed form. That gives a network's Hessian in one pass, and follows a row's posterior
as the parameters move without a new search for its mode.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..compiling import compiled
from .batched import matmul, matvec, solve, transpose
from .integrand import Block, Centre, Integrand, Params, loadings_of, log_normal, posterior_whitener, predictor
from .latent import centre_at_modes, weighted_points

#: Numbers in the largest temporary array of `weighted_hessian`.
_CHUNK = 2**21


class Quadratic(NamedTuple):
    """The rows are on the last axis."""

    mean: Any  # (latent, row)
    centre: Centre  # at the mean
    log_prob: Any = None
    covariance: Any = None  # (latent, latent, row)
    scores: Any = None  # (category, 1 + latent, row): the gradient of log_prob in b and W


def _match(form: Integrand, params: Params, rows: Block) -> Quadratic:
    if form.has_t:  # there is no closed-form Hessian to serve, and the mode is a good enough guide
        return Quadratic(*centre_at_modes(form, params, rows))
    loadings, points = params["loadings"], weighted_points(form, None, params, rows)
    weights = jax.nn.softmax(points.log_weights)
    at_nodes = points.latents, form.expand(params, rows, points.eta, rows.totals, exact=True)[1]
    mean, expansion = jax.tree.map(lambda part: jnp.sum(weights * part, -1), at_nodes)
    # One Newton step removes the rule's noise from the identity Wᵀ gradient = mean.
    whitener = posterior_whitener(loadings, expansion)
    step = solve(whitener, loadings.T @ expansion.gradient - mean)
    mean, expansion, covariance = mean + step, expansion.moved(loadings @ step), matmul(transpose(whitener), whitener)
    response = expansion.curvature[:, None] * loadings[..., None]
    response -= expansion.coupling * expansion.q[:, None] * (loadings.T @ expansion.q)
    by_loadings = expansion.gradient[:, None] * mean - matmul(response, covariance)
    scores = jnp.concatenate([expansion.gradient[:, None], by_loadings], 1)
    centre = Centre(predictor(params, mean, rows), expansion.t_step, expansion)
    return Quadratic(mean, centre, jax.nn.logsumexp(points.log_weights, 1), covariance, scores)


match = compiled(_match)


class Guide(NamedTuple):
    """The quadratic at some parameters, from which each row's posterior is guessed at others."""

    quadratic: Quadratic
    bias: Any


def log_prob_given_latents(form: Integrand, params: Params, rows: Block, guide: Guide | None, noise: Array) -> Array:
    """The log of an unbiased estimate of each row's integral, from standard normal `noise`, (latent, row).

    Where there is a t, the last latent stands for it. The noise is mapped to the posterior under the `guide`, and
    mirrored. With no guide it is x itself.
    """
    loadings = loadings_of(params)
    n_latents, filled = loadings.shape[1], rows.totals > 0
    # t has a flat measure, so the density of its noise is divided out. An empty row has no t.
    log_t_volume = -log_normal(noise[n_latents:]) * filled

    def log_likelihood(x: Array, t_of: Any) -> Array:
        eta = predictor(params, x, rows)
        return form.log_likelihood(params, rows, eta, t_of(eta) if form.has_t else None)

    if guide is None:

        def t_of(eta: Array) -> Array:
            # Measured from the t that matches the typical log frequency, t hardly depends on the other unknowns.
            totals = jnp.where(filled, rows.totals, 1)
            weights, frequencies = jnp.sum(rows.cells / (1 + rows.cells), 1), jnp.mean(rows.cells / totals, 1)
            weights /= weights.sum()
            level = weights @ (jnp.log(frequencies + 1e-30) - params["bias"])
            return noise[-1] + jnp.log(totals) + level - weights @ eta

        return log_likelihood(noise[:n_latents], t_of) + log_t_volume

    mean, centre = guide.quadratic[:2]
    centre = centre._replace(eta=centre.eta + (guide.bias - params["bias"])[:, None])
    expansion = centre.expansion.moved(predictor(params, mean, rows) - centre.eta)
    whitener = posterior_whitener(loadings, expansion)
    mean = mean + solve(whitener, loadings.T @ expansion.gradient - mean)
    spread, t_scale = matvec(transpose(whitener), noise[:n_latents]), expansion.coupling**-0.5

    def log_joint(sign: int) -> Array:
        x = mean + sign * spread
        return log_normal(x) + log_likelihood(
            x, lambda eta: centre.t_at(eta[..., None])[:, 0] + sign * t_scale * noise[-1]
        )

    log_volume = jnp.log(jnp.diagonal(whitener)).sum(-1) - log_normal(noise[:n_latents])
    if form.has_t:
        log_volume += log_t_volume + filled * jnp.log(t_scale)
    return jnp.logaddexp(log_joint(1), log_joint(-1)) - np.log(2) + log_volume


def weighted_hessian(loadings: np.ndarray, rows: Quadratic, weights: np.ndarray) -> np.ndarray:
    """Σ_j weights_j ∇² log P(F_j), with the axes (category, 1 + latent) twice.

    With D a row's curvature in η, g its gradient, s its scores, and m and C the moments of (1, x):
    H[ia, kb] = (DWCWᵀD − D)_ik (mmᵀ + C)_ab + g_i g_k (C − mmᵀ)_ab + s_ib s_ka.
    """
    (n_categories, n_latents), n_rows = loadings.shape, len(weights)
    gradient, curvature, coupling, q = (part.T for part in rows.centre.expansion[:4])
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
