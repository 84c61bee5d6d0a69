"""The integral over each row's latents: find the row's mode by Newton's method, and sample around it."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from .batched import matmul, matvec, solve, transpose
from .integrand import Integrand, Rows, Slopes, log_normal, log_sum_exp, network_logits, posterior_whitener
from .rules import DiagonalImportance, PriorSamples

type Params = dict[str, Any]

_MAX_NEWTON_STEPS = 100
#: The most that one Newton step may move a logit.
_MAX_MOVE = 2.0
#: A row is far from its mode while a step promises more nats than this.
_FAR = 10.0


class Weighted(NamedTuple):
    """Weighted points that stand for each row's posterior. Points that all rows share have a row axis of one."""

    log_weights: Array  # (row, node); their sum is the row's integral
    latents: Array  # (latent, row, node)
    logits: Array  # (category, row, node)


@partial(jax.jit, static_argnums=(0, 1))
def weighted_points(form: Integrand, estimator: PriorSamples | None, params: Params, rows: Rows) -> Weighted:
    """Place the rule's nodes on each row's posterior, or on the prior if there is an estimator or a hidden layer."""
    if rows.rule.scales is None:
        return _under_normal_prior(form, estimator, params, rows)

    # Student's distribution is a mixture of normal ones, and scaling x is the same as scaling what it meets.
    def at_scale(scale: Array, log_weight: Array) -> Weighted:
        inputs = "hidden_weights" if "hidden_weights" in params else "loadings"
        points = _under_normal_prior(form, estimator, params | {inputs: scale * params[inputs]}, rows)
        return Weighted(points.log_weights + log_weight, scale * points.latents, points.logits)

    return Weighted(*(part.reshape(*part.shape[:-2], -1) for part in jax.vmap(at_scale, 0, -2)(*rows.rule.scales)))


def _under_normal_prior(form: Integrand, estimator: PriorSamples | None, params: Params, rows: Rows) -> Weighted:
    rule = rows.rule

    def weigh(x: Array, log_volume: Array) -> Weighted:
        logits = network_logits(params, x)
        log_joint = form.log_likelihood(rows, logits) + log_normal(x)
        return Weighted(log_joint + rule.log_weights + log_volume[:, None], x, logits)

    if estimator is None and len(rule.nodes) and "hidden_weights" not in params:
        centre, whitener = _proposal(form, params, rows)
        spread = jnp.einsum("ghj,gs->hjs", whitener * rows.signs[:, None], rule.nodes)
        return weigh(centre[..., None] + spread, jnp.log(jnp.diagonal(whitener)).sum(-1))

    simple = weigh(rule.nodes[:, None], jnp.zeros(1))
    if not isinstance(estimator, DiagonalImportance) or not len(rule.nodes):
        return simple
    shares = jax.nn.softmax(simple.log_weights)
    mean = jnp.sum(shares * simple.latents, -1, keepdims=True)
    # Where one draw takes all the weight, the variance is that of the gaps between draws, not zero.
    floor = estimator.n_samples ** (-2 / len(mean))
    scale = jnp.sqrt(jnp.sum(shares * (simple.latents - mean) ** 2, -1, keepdims=True) + floor)
    return weigh(mean + scale * rule.nodes[:, None], jnp.log(scale).sum((0, 2)))


def _proposal(form: Integrand, params: Params, rows: Rows) -> tuple[Array, Array]:
    """The centre and the whitener of a Gaussian on each row's posterior."""
    loadings, found = params["loadings"], find_modes(form, *jax.lax.stop_gradient((params, rows)))
    mode = _as_function_of(form, checkpoint_name(found, "mode"), params, rows)
    slopes = form.expand(rows, network_logits(params, mode))[1]
    whitener = posterior_whitener(loadings, slopes)
    return mode if form.scatter else mode + _skew(loadings, slopes, whitener), whitener


def _skew(loadings: Array, slopes: Slopes, whitener: Array) -> Array:
    """Without scatter, roughly the posterior mean less the mode. Sampling around the mean halves the error."""
    covariance = matmul(transpose(whitener), whitener)
    variances = jnp.tensordot(loadings[:, None] * loadings[..., None], covariance, 2)
    mean = loadings.T @ slopes.q  # only differences between logits matter
    along = matvec(covariance, mean)
    third = slopes.curvature * (variances - 2 * loadings @ along + jnp.sum(mean * along, 0))
    return -0.5 * matvec(covariance, loadings.T @ third - mean * third.sum(0))


def find_modes(form: Integrand, params: Params, rows: Rows) -> Array:
    """Each row's most probable latents, by damped Newton steps: (latent, row)."""
    bias, loadings = params["bias"], params["loadings"]
    origin = jnp.zeros((loadings.shape[1], len(rows.totals)), bias.dtype)
    if not len(origin):
        return origin
    tolerance = jnp.finfo(bias.dtype).eps ** 0.5

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (state[3].max() > tolerance) & (state[4] < _MAX_NEWTON_STEPS)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, value, step, promised, count = state
        trial = x + step
        logits = network_logits(params, trial)
        new_value, slopes = form.expand(rows, logits)
        new_value += log_normal(trial)
        gradient = loadings.T @ slopes.gradient - trial
        if form.scatter:
            slopes = slopes._replace(curvature=jnp.where(promised > _FAR, slopes.steady_curvature, slopes.curvature))
        newton = solve(posterior_whitener(loadings, slopes), gradient)
        # Logits that fall, or that stay far below the largest, cannot upset the quadratic model.
        change = loadings @ newton
        common = jnp.sum(slopes.q * change, 0)
        reach = jnp.max((change - common) / (_MAX_MOVE - (logits - log_sum_exp(logits)) / 2), 0)
        if form.scatter:
            reach = jnp.maximum(reach, jnp.abs(common) / _MAX_MOVE)
        new = (trial, new_value, newton / jnp.maximum(reach, 1), jnp.sum(newton * gradient, 0))
        old = (x, value, step / 3, promised / 3)
        better = new_value >= value - tolerance * 1e-5 * jnp.abs(value)
        return *(jnp.where(better, a, b) for a, b in zip(new, old, strict=True)), count + 1

    infinite = jnp.full(len(rows.totals), jnp.inf, bias.dtype)
    start: tuple[Array, ...] = (origin, -infinite, origin, infinite, jnp.int32(0))
    x, _, step, _, _ = jax.lax.while_loop(unfinished, advance, start)
    return x + step


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _as_function_of(form: Integrand, mode: Array, params: Params, rows: Rows) -> Array:
    """The mode, with the derivatives that the implicit function theorem gives it."""
    return mode


@_as_function_of.defjvp
def _(form: Integrand, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    (_, params, rows), change = primals, tangents[1]
    mode = _as_function_of(form, *primals)
    slopes = form.expand(rows, network_logits(params, mode))[1]
    turned = slopes._replace(gradient=0.0).moved(network_logits(change, mode)).gradient
    push = params["loadings"].T @ turned + change["loadings"].T @ slopes.gradient
    return mode, solve(posterior_whitener(params["loadings"], slopes), push)
