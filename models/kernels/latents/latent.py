"""The integral over each row's latents: find the row's mode by Newton's method, and sample around it."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from .batched import matmul, matvec, solve, transpose
from .integrand import (
    Block,
    Centre,
    Expansion,
    Integrand,
    MultinomialIntegrand,
    Params,
    loadings_of,
    log_normal,
    log_sum_exp,
    posterior_whitener,
    predictor,
    with_intercept,
)
from .rules import DiagonalImportance, PriorSamples

type Mode = tuple[Array, Array]  # x, (latent, row), and t, (row,)

#: Most rows need under ten. This only ends a search that rounding keeps from settling.
_MAX_NEWTON_STEPS = 100
#: The most that one Newton step may move a logit.
_MAX_MOVE = 2.0
#: A row is far from its mode while a step promises more nats than this.
_FAR = 10.0


class Weighted(NamedTuple):
    """Weighted points that stand for each row's posterior. Points that all rows share have a row axis of one."""

    log_weights: Array  # (row, node); their sum is the row's integral
    latents: Array  # (latent, row, node)
    eta: Array  # (category, row, node)
    means: Array | None  # (category, row, node): the posterior mean of q, if it was asked for


@partial(jax.jit, static_argnums=(0, 1, 4))
def weighted_points(
    form: Integrand, estimator: PriorSamples | None, params: Params, rows: Block, with_means: bool = False
) -> Weighted:
    """Place the rule's nodes on each row's posterior, or on the prior if there is an estimator or a hidden layer."""
    if rows.rule.scales is None:
        return _under_normal_prior(form, estimator, params, rows, with_means)

    # Student's distribution is a mixture of normal ones, and scaling x is the same as scaling what it meets.
    def at_scale(scale: Array, log_weight: Array) -> Weighted:
        inputs = "hidden_weights" if "hidden_weights" in params else "loadings"
        points = _under_normal_prior(form, estimator, params | {inputs: scale * params[inputs]}, rows, with_means)
        return points._replace(log_weights=points.log_weights + log_weight, latents=scale * points.latents)

    return jax.tree.map(lambda part: part.reshape(*part.shape[:-2], -1), jax.vmap(at_scale, 0, -2)(*rows.rule.scales))


def _under_normal_prior(
    form: Integrand, estimator: PriorSamples | None, params: Params, rows: Block, with_means: bool
) -> Weighted:
    rule = rows.rule

    def weigh(x: Array, log_volume: Array, centre: Centre | None = None) -> Weighted:
        eta = predictor(params, x, rows)
        log_joint = form.log_integral(params, rows, eta, centre) + log_normal(x)
        means = form.means(params, rows, eta, centre) if with_means else None
        return Weighted(log_joint + rule.log_weights + log_volume[:, None], x, eta, means)

    if estimator is None and (len(rule.nodes) or form.has_t) and "hidden_weights" not in params:
        x, centre = centre_at_modes(form, params, rows)
        whitener = posterior_whitener(loadings_of(params), centre.expansion)
        if isinstance(form, MultinomialIntegrand):
            x += _skew(params["loadings"], centre.expansion, whitener)
        spread = jnp.einsum("ghj,gs->hjs", whitener * rows.signs[:, None], rule.nodes)
        return weigh(x[..., None] + spread, jnp.log(jnp.diagonal(whitener)).sum(-1), centre)

    simple = weigh(rule.nodes[:, None], jnp.zeros(1))
    if not isinstance(estimator, DiagonalImportance) or not len(rule.nodes):
        return simple
    weights = jax.nn.softmax(simple.log_weights)
    mean = jnp.sum(weights * simple.latents, -1, keepdims=True)
    # Where one draw takes all the weight, the variance is that of the gaps between draws, not zero.
    floor = estimator.n_samples ** (-2 / len(mean))
    scale = jnp.sqrt(jnp.sum(weights * (simple.latents - mean) ** 2, -1, keepdims=True) + floor)
    return weigh(mean + scale * rule.nodes[:, None], jnp.log(scale).sum((0, 2)))


def centre_at_modes(form: Integrand, params: Params, rows: Block) -> tuple[Array, Centre]:
    """Each row's most probable latents, and the likelihood's expansion there, as differentiable functions."""
    found = _find_modes(form, *jax.lax.stop_gradient((params, rows)))
    x, t = _as_function_of(form, checkpoint_name(found, "mode"), params, rows)
    eta = predictor(params, x, rows)
    return x, Centre(eta, t, form.expand(params, rows, eta, t)[1])


def _skew(loadings: Array, expansion: Expansion, whitener: Array) -> Array:
    """Without scatter, roughly the posterior mean less the mode. Sampling around the mean halves the error."""
    covariance = matmul(transpose(whitener), whitener)
    variances = jnp.tensordot(loadings[:, None] * loadings[..., None], covariance, 2)
    mean = loadings.T @ expansion.q  # only differences between logits matter
    along = matvec(covariance, mean)
    third = expansion.curvature * (variances - 2 * loadings @ along + jnp.sum(mean * along, 0))
    return -0.5 * matvec(covariance, loadings.T @ third - mean * third.sum(0))


def _find_modes(form: Integrand, params: Params, rows: Block) -> Mode:
    """Damped Newton steps in x and t, which are stacked along the first axis."""
    loadings, scattered = loadings_of(params), not isinstance(form, MultinomialIntegrand)
    origin = jnp.zeros((loadings.shape[1], len(rows.totals)), loadings.dtype)
    # This t makes the expected total equal to the observed one.
    t = jnp.log(jnp.where(rows.totals > 0, rows.totals, 1)) - log_sum_exp(params["bias"])
    if not (len(origin) or form.has_t):
        return origin, t
    tolerance = jnp.finfo(loadings.dtype).eps ** 0.5

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (state[3].max() > tolerance) & (state[4] < _MAX_NEWTON_STEPS)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        point, value, step, promised, count = state
        x, t = (trial := point + step)[:-1], trial[-1]
        new_value, expansion = form.expand(params, rows, eta := predictor(params, x, rows), t)
        new_value += log_normal(x)
        gradient = loadings.T @ expansion.gradient - x
        if scattered:
            far = promised > _FAR
            expansion = expansion._replace(curvature=jnp.where(far, expansion.steady_curvature, expansion.curvature))
        newton = solve(posterior_whitener(loadings, expansion), gradient)
        # Logits that fall, or that stay far below the largest, cannot upset the quadratic model.
        change, logits = loadings @ newton, with_intercept(params, eta)
        t_step = expansion.t_step - jnp.sum(expansion.q * change, 0)
        reach = jnp.max((change + t_step) / (_MAX_MOVE - (logits - log_sum_exp(logits)) / 2), 0)
        if scattered:
            reach = jnp.maximum(reach, jnp.abs(t_step) / _MAX_MOVE)
        gain = jnp.sum(newton * gradient, 0) + expansion.coupling * expansion.t_step**2
        new = (trial, new_value, jnp.vstack([newton, t_step]) / jnp.maximum(reach, 1), gain)
        old = (point, value, step / 3, promised / 3)
        better = new_value >= value - tolerance * 1e-5 * jnp.abs(value)
        return *(jnp.where(better, a, b) for a, b in zip(new, old, strict=True)), count + 1

    infinite, first = jnp.full_like(t, jnp.inf), jnp.vstack([origin, t])
    start: tuple[Array, ...] = (first, -infinite, 0 * first, infinite, jnp.int32(0))
    point, _, step, _, _ = jax.lax.while_loop(unfinished, advance, start)
    return (point + step)[:-1], (point + step)[-1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _as_function_of(form: Integrand, mode: Mode, params: Params, rows: Block) -> Mode:
    """The mode, with the derivatives that the implicit function theorem gives it."""
    return mode


@_as_function_of.defjvp
def _(form: Integrand, primals: tuple[Mode, Params, Block], tangents: tuple[Mode, Params, Block]) -> tuple[Mode, Mode]:
    (_, params, rows), change = primals, tangents[1]
    x, t = _as_function_of(form, *primals)

    def residuals(at: Params) -> tuple[Mode, Expansion]:
        expansion = form.expand(at, rows, predictor(at, x, rows), t)[1]
        return (loadings_of(at).T @ expansion.gradient, expansion.t_step), expansion

    _, (push, t_step), expansion = jax.jvp(residuals, (params,), (change,), has_aux=True)
    x_change = solve(posterior_whitener(loadings := loadings_of(params), expansion), push)
    return (x, t), (x_change, t_step - jnp.sum(expansion.q * (loadings @ x_change), 0))
