"""The integral over each row's latents: find the row's mode by Newton's method, and sample around it.

With η = b + Wx, a row's log likelihood is Σ_i t(F_i, η_i) − t(F, log Σ_i exp η_i). The term t(F, η) is Fη for
a die that lies exactly on the manifold, and log Γ(F + exp η) − log Γ(exp η) for one scattered about it.

Every array has the rows after the categories or latents, and the nodes last.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from .batched import inverse_cholesky, matmul, matvec, solve, transpose
from .rules import DiagonalImportance, PriorSamples, Rule
from .special import bounded_exp, log_rising

_MAX_NEWTON_STEPS = 100
#: The most that one Newton step may move a logit.
_MAX_MOVE = 4.0


class Rows(NamedTuple):
    """A block of rows."""

    cells: Any  # (category, row), or (slot, row) if only the nonzero cells are kept
    columns: Any  # (slot, row): each slot's category; None if every cell is kept
    totals: Any  # (row,)
    signs: Any  # (latent, row): reflections of the rule, so that rows' errors do not add up in step
    rule: Rule  # the block's own, for the same reason


class Weighted(NamedTuple):
    """Weighted points that stand for each row's posterior."""

    log_weights: Array  # (row, node); their sum is the row's integral
    latents: Array  # (latent, row, node)
    logits: Array  # (category, row, node)


class LogitSlopes(NamedTuple):
    """A row's derivatives in η. Minus the Hessian is diag(expected − convex) − coupling × qqᵀ."""

    gradient: Array
    expected: Array
    convex: Array
    coupling: Array
    q: Array


@dataclass(frozen=True)
class Integrand:
    """The form of a network, apart from its parameters."""

    scatter: bool

    def term(self, count: Array, logit: Array) -> Array:
        return log_rising(bounded_exp(logit), count) if self.scatter else count * logit

    def slopes(self, count: Array, logit: Array) -> tuple[Array, Array]:
        """The first and second derivatives of `term`."""
        ones = jnp.ones_like(logit)
        first = jax.grad(lambda at: self.term(count, at).sum())
        return jax.jvp(first, (logit,), (ones,))

    def logits(self, params: dict[str, Array], x: Array) -> Array:
        bias = params["bias"].reshape(-1, *[1] * (x.ndim - 1))
        return bias + jnp.tensordot(params["loadings"], x, 1)

    def log_prior(self, x: Array) -> Array:
        return -0.5 * (jnp.sum(x**2, 0) + len(x) * math.log(2 * math.pi))

    def log_likelihood(self, rows: Rows, logits: Array) -> Array:
        cells, totals = _shaped_like(rows, logits)
        own = self.term(cells, _at_cells(rows, logits)).sum(0)
        return own - self.term(totals, _log_sum_exp(logits))

    def logit_slopes(self, rows: Rows, logits: Array) -> LogitSlopes:
        cells, totals = _shaped_like(rows, logits)
        log_total = _log_sum_exp(logits)
        q = jnp.exp(logits - log_total)
        first, second = (_to_categories(rows, s, len(q)) for s in self.slopes(cells, _at_cells(rows, logits)))
        total_first, total_second = self.slopes(totals, log_total)
        return LogitSlopes(first - total_first * q, total_first * q, second, total_first - total_second, q)

    def expand(self, params: dict[str, Array], rows: Rows, logits: Array) -> tuple[Array, Array, Array]:
        """The log likelihood's gradient in x, minus its Hessian, and the part of that which is never negative."""
        loadings, slopes = params["loadings"], self.logit_slopes(rows, logits)
        mean = loadings.T @ slopes.q
        squares = loadings.T[:, None] * loadings.T
        concave = jnp.tensordot(squares, slopes.expected, 1) - slopes.coupling * mean[:, None] * mean
        exact = concave - jnp.tensordot(squares, slopes.convex, 1) if self.scatter else concave
        return loadings.T @ slopes.gradient, exact, concave

    def whitener(self, exact: Array, concave: Array) -> Array:
        """The inverse Cholesky factor of the posterior's curvature, or of a safe stand-in."""
        identity = jnp.eye(len(exact), dtype=exact.dtype)[..., None]
        if self.scatter and len(exact):
            definite = jnp.isfinite(inverse_cholesky(jax.lax.stop_gradient(exact) + 0.9 * identity)[-1, -1])
            exact = jnp.where(definite, exact, concave)
        return inverse_cholesky(exact + identity)

    def local(self, params: dict[str, Array], rows: Rows, x: Array) -> tuple[Array, Array]:
        """The log posterior's gradient at x, and its whitener."""
        gradient, exact, concave = self.expand(params, rows, self.logits(params, x))
        return gradient - x, self.whitener(exact, concave)

    def skew(self, params: dict[str, Array], rows: Rows, mode: Array, whitener: Array) -> Array:
        """Without scatter, roughly the posterior mean less the mode. Sampling around the mean halves the error."""
        loadings, slopes = params["loadings"], self.logit_slopes(rows, self.logits(params, mode))
        covariance = matmul(transpose(whitener), whitener)
        variances = jnp.tensordot(loadings[:, None] * loadings[..., None], covariance, 2)
        mean = loadings.T @ slopes.q  # only differences between logits matter
        along = matvec(covariance, mean)
        third = slopes.expected * (variances - 2 * loadings @ along + jnp.sum(mean * along, 0))
        pull = loadings.T @ third - mean * third.sum(0)
        return -0.5 * matvec(covariance, pull)


@partial(jax.jit, static_argnums=(0, 1))
def weighted_points(form: Integrand, estimator: PriorSamples | None, params: dict[str, Array], rows: Rows) -> Weighted:
    """Place the rule's nodes on each row's posterior, or as one of the paper's estimators does."""
    rule = rows.rule

    def weigh(x: Array, log_volume: Array) -> Weighted:
        logits = form.logits(params, x)
        log_joint = form.log_likelihood(rows, logits) + form.log_prior(x)
        return Weighted(log_joint + rule.log_weights + log_volume[:, None], x, logits)

    if estimator is None and len(rule.nodes):
        found = find_modes(form, *jax.lax.stop_gradient((params, rows)))
        mode = _as_function_of(form, checkpoint_name(found, "mode"), params, rows)
        whitener = form.local(params, rows, mode)[1]
        centre = mode if form.scatter else mode + form.skew(params, rows, mode, whitener)
        spread = jnp.einsum("ghj,gs->hjs", whitener * rows.signs[:, None], rule.nodes)
        return weigh(centre[..., None] + spread, jnp.log(jnp.diagonal(whitener)).sum(-1))

    shared = rule.nodes[:, None]
    simple = weigh(shared if rows.columns is None else jnp.repeat(shared, len(rows.totals), 1), jnp.zeros(1))
    if not isinstance(estimator, DiagonalImportance) or not len(rule.nodes):
        return simple
    shares = jax.nn.softmax(simple.log_weights)
    mean = jnp.sum(shares * simple.latents, -1, keepdims=True)
    # Where one draw takes all the weight, the variance is that of the gaps between draws, not zero.
    floor = estimator.n_samples ** (-2 / len(mean))
    scale = jnp.sqrt(jnp.sum(shares * (simple.latents - mean) ** 2, -1, keepdims=True) + floor)
    return weigh(mean + scale * rule.nodes[:, None], jnp.log(scale).sum((0, 2)))


def find_modes(form: Integrand, params: dict[str, Array], rows: Rows) -> Array:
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
        logits = form.logits(params, trial)
        new_value = form.log_likelihood(rows, logits) + form.log_prior(trial)
        gradient, whitener = form.local(params, rows, trial)
        newton = solve(whitener, gradient)
        # Logits that fall, or that stay far below the largest, cannot upset the quadratic model.
        change = loadings @ newton
        log_q = logits - _log_sum_exp(logits)
        reach = jnp.max((change - jnp.sum(jnp.exp(log_q) * change, 0)) / (_MAX_MOVE - log_q / 2), 0)
        new = (trial, new_value, newton / jnp.maximum(reach, 1), jnp.sum(newton * gradient, 0))
        old = (x, value, step / 3, promised / 3)
        better = new_value >= value - tolerance * 1e-5 * jnp.abs(value)
        return *(jnp.where(better, a, b) for a, b in zip(new, old, strict=True)), count + 1

    infinite = jnp.full(len(rows.totals), jnp.inf, bias.dtype)
    start: tuple[Array, ...] = (origin, -infinite, origin, infinite, jnp.int32(0))
    x, _, step, _, _ = jax.lax.while_loop(unfinished, advance, start)
    return x + step


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _as_function_of(form: Integrand, mode: Array, params: dict[str, Array], rows: Rows) -> Array:
    """The mode, with the derivatives that the implicit function theorem gives it."""
    return mode


@_as_function_of.defjvp
def _(form: Integrand, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    _, params, rows = primals
    mode = _as_function_of(form, *primals)
    push = jax.jvp(lambda at: form.expand(at, rows, form.logits(at, mode))[0], (params,), (tangents[1],))[1]
    whitener = form.local(params, rows, mode)[1]
    return mode, solve(whitener, push)


def row_cells(rows: Rows, n_categories: int) -> Array:
    """The counts in full, (category, row)."""
    return _to_categories(rows, rows.cells, n_categories)


def _log_sum_exp(logits: Array) -> Array:
    top = jax.lax.stop_gradient(logits.max(0))
    return top + jnp.log(jnp.exp(logits - top).sum(0))


def _shaped_like(rows: Rows, logits: Array) -> tuple[Array, Array]:
    nodes = (..., *[None] * (logits.ndim - 2))
    return rows.cells[nodes], rows.totals[nodes]


def _at_cells(rows: Rows, values: Array) -> Array:
    if rows.columns is None:
        return values
    return values[rows.columns, jnp.arange(values.shape[1])]


def _to_categories(rows: Rows, values: Array, n_categories: int) -> Array:
    if rows.columns is None:
        return values
    n_rows = values.shape[1]
    zeros = jnp.zeros((n_categories, *values.shape[1:]), values.dtype)
    return zeros.at[rows.columns, jnp.arange(n_rows)].add(values)
