"""Where an optimiser should start on a network, and how far it should step."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from .batched import inverse_cholesky, matmul, transpose
from .blocks import NetworkTable, sum_rows
from .latent import Integrand, Rows, find_modes
from .tables import DistinctRows

type Params = dict[str, Any]


def principal_starts(
    rows: DistinctRows, log_u: np.ndarray, n_latents: int, scatter: bool, rng: np.random.Generator
) -> Iterator[Params]:
    """Principal components of the log frequencies smoothed by u, then random mixtures of the leading ones."""
    sample = slice(0, max(2**21 // len(log_u), 4 * n_latents))  # the rows are in hashed order
    logs = np.log(rows.matrix[sample].toarray() + np.exp(log_u) + 0.1)
    logs -= logs.mean(1, keepdims=True)
    weights = rows.multiplicity[sample] / rows.multiplicity[sample].sum()
    centre = weights @ logs
    _, values, vectors = np.linalg.svd(np.sqrt(weights)[:, None] * (logs - centre), full_matrices=False)
    n_leading = 2 * n_latents + 2
    leading = np.pad((vectors.T * values)[:, :n_leading], [(0, 0), (0, max(n_leading - len(values), 0))])
    bias = log_u if scatter else log_u - log_u.mean()
    mixing = np.eye(n_leading, n_latents)
    while True:
        # Noise lifts unused latents off the saddle at zero.
        noise = rng.normal(0, 0.02, (len(bias), n_latents))
        yield {"bias": bias, "loadings": leading @ mixing * (0.5 if scatter else 1) + noise}
        if n_latents == 0:
            return
        mixing = np.linalg.qr(rng.normal(size=mixing.shape))[0]


def step_scales(form: Integrand, params: Params, table: NetworkTable, weights: Array, floor: Array) -> Params:
    def block(rows: Rows, weights: Array) -> Array:
        return _category_information(form, params, rows, weights)

    information = sum_rows(block, table, weights) + floor * jnp.eye(params["loadings"].shape[1] + 1)[..., None]
    whitener = inverse_cholesky(information)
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


def _category_information(form: Integrand, params: dict[str, Array], rows: Rows, weights: Array) -> Array:
    """What the rows would tell of each category's bias and loadings, were their latents known.

    The axes are (1 + latent, 1 + latent, category).
    """
    modes = find_modes(form, params, rows)
    slopes = form.logit_slopes(rows, form.logits(params, modes))
    cells = jnp.maximum(slopes.expected - slopes.convex, slopes.expected / 5)
    inputs = jnp.concatenate([jnp.ones((1, len(weights))), modes])
    whitener = form.local(params, rows, modes)[1]
    moments = inputs[:, None] * inputs + jnp.pad(matmul(transpose(whitener), whitener), [(1, 0), (1, 0), (0, 0)])
    return moments @ (weights * cells).T
