"""A network's full Hessian, from one pass over its rows."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .latent import Integrand, Rows, Weighted


def block_hessian(form: Integrand, loadings: Array, rows: Rows, points: Weighted, weights: Array) -> Array:
    """Σ_j weights_j ∇² log P(F_j), for the biases followed by the flattened loadings.

    Louis's identity gives a row's Hessian as E[∇²G] + Cov[∇G], where G is the log joint and the latents follow
    their posterior. For deep rows the two terms nearly cancel. So the latents are first shifted along with the
    parameters, x → x + A δθ, by the A that makes the covariance small; the identity holds for any A.
    """
    n_categories, n_latents = loadings.shape
    shares = jax.nn.softmax(points.log_weights)  # (row, node)
    inputs = jnp.concatenate([jnp.ones_like(points.latents[:1]), points.latents])  # (1 + latent, row, node)
    slopes = form.logit_slopes(rows, points.logits)
    diagonal = shares * (slopes.expected - slopes.convex)
    coupling = shares * slopes.coupling
    mean = jnp.tensordot(loadings.T, slopes.q, 1)

    # Posterior means of the mixed derivatives, (row, latent, parameter), and of minus those in the latents.
    moments = jnp.einsum("ijs,ajs->jia", diagonal, inputs)
    mixed = jnp.einsum("ijs,hajs->jhia", slopes.q, (coupling * mean)[:, None] * inputs)
    mixed -= loadings.T[:, :, None] * moments[:, None]
    mixed += jnp.sum(shares * slopes.gradient, -1).T[:, None, :, None] * jnp.eye(n_latents + 1)[1:, None]
    mixed = mixed.reshape(len(weights), n_latents, -1)
    precision = jnp.einsum("ih,ig,ji->jhg", loadings, loadings, moments[..., 0]) + jnp.eye(n_latents)
    precision -= jnp.einsum("hjs,gjs->jhg", coupling * mean, mean)
    shift = jnp.linalg.solve(precision, mixed)

    def per_parameter(per_category: Array) -> Array:
        outer = jnp.moveaxis(per_category, 0, -1)[..., None] * jnp.moveaxis(inputs, 0, -1)[:, :, None]
        return outer.reshape(*shares.shape, -1)

    def gram(vectors: Array, scale: Array) -> Array:
        scaled = (vectors * jnp.sqrt(weights[:, None] * scale)[..., None]).reshape(-1, vectors.shape[-1])
        return scaled.T @ scaled

    latent_gradient = jnp.tensordot(loadings.T, slopes.gradient, 1) - points.latents
    scores = per_parameter(slopes.gradient) + jnp.einsum("hjs,jhp->jsp", latent_gradient, shift)
    scores -= jnp.sum(shares[..., None] * scores, 1, keepdims=True)
    hessian = gram(scores, shares) + gram(per_parameter(slopes.q), jnp.maximum(coupling, 0))
    hessian += jnp.einsum("jhp,jhq->pq", weights[:, None, None] * mixed, shift)

    own = jnp.einsum("ijs,abjs->iab", weights[:, None] * diagonal, inputs[:, None] * inputs)
    index = np.arange(len(hessian)).reshape(n_categories, -1)
    hessian = hessian.at[index[:, :, None], index[:, None, :]].add(-own)
    order = np.concatenate([index[:, 0], index[:, 1:].ravel()])
    return hessian[order][:, order]
