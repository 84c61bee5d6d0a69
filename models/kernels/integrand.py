"""What a network integrates for each row.

With logits η, a row's log likelihood is Σ_i t(F_i, η_i) − t(F, log Σ_i exp η_i). The term t(F, η) is Fη for a die
that lies exactly on the manifold, and log Γ(F + exp η) − log Γ(exp η) for one scattered about it.

Every array has the rows after the categories or latents, and the nodes last.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .batched import inverse_cholesky
from .rules import Rule
from .special import bounded_exp, exponent_range, log_rising, rising_slopes, rough_rising


class Rows(NamedTuple):
    """A block of rows."""

    cells: Any  # (category, row), or (cell,) if only the nonzero cells are kept
    places: Any  # each kept cell's category and row; None if every cell is kept
    totals: Any  # (row,)
    signs: Any  # (latent, row): reflections of the rule, so that rows' errors do not add up in step
    rule: Rule  # the block's own, for the same reason

    def at_cells(self, values: Array) -> Array:
        """From (category, row, …) to the layout of `cells`. One row may stand for all."""
        if self.places is None:
            return values
        categories, rows = self.places
        return values.at[categories, rows if values.shape[1] > 1 else 0].get(mode="promise_in_bounds")

    def to_categories(self, values: Array, n_categories: int) -> Array:
        """From the layout of `cells` to (category, row, …)."""
        if self.places is None:
            return values
        zeros = jnp.zeros((n_categories, len(self.totals), *values.shape[1:]), values.dtype)
        return zeros.at[self.places].add(values, mode="promise_in_bounds")

    def row_sums(self, values: Array) -> Array:
        """From the layout of `cells` to (row, …)."""
        if self.places is None:
            return values.sum(0)
        return jax.ops.segment_sum(values, self.places[1], len(self.totals), mode="promise_in_bounds")


class Slopes(NamedTuple):
    """A row's derivatives in η. Minus the Hessian is diag(curvature) − coupling × qqᵀ."""

    gradient: Any
    curvature: Any
    coupling: Any
    q: Any

    def moved(self, change: Any) -> "Slopes":
        """The slopes of the same quadratic, after a change in η."""
        pull = self.curvature * change - self.coupling * self.q * (self.q * change).sum(0)
        return self._replace(gradient=self.gradient - pull)

    @property
    def steady_curvature(self) -> Any:
        """With scatter, a count far above its mean has a negative curvature, which would send a step astray."""
        return jnp.maximum(self.curvature, self.coupling * self.q / 2)


@dataclass(frozen=True)
class Integrand:
    """The form of a network, apart from its parameters."""

    scatter: bool

    def _with_total(self, logits: Array) -> tuple[Array, Array]:
        """Logits too large for `bounded_exp` are lowered together, since clipping each would break their sum."""
        log_total = log_sum_exp(logits)
        if not self.scatter:
            return logits, log_total
        excess = jnp.maximum(log_total - exponent_range(logits)[1] + 1, 0)
        return logits - excess, log_total - excess

    def log_likelihood(self, rows: Rows, logits: Array) -> Array:
        """(row, node), from logits of shape (category, row or 1, node)."""
        logits, log_total = self._with_total(logits)
        if not self.scatter:
            shared = logits.shape[1] < len(rows.totals)
            own = rows.cells.T @ logits[:, 0] if shared else jnp.sum(rows.cells[..., None] * logits, 0)
            return own - rows.totals[:, None] * log_total
        own = log_rising(bounded_exp(rows.at_cells(logits)), rows.cells[..., None])
        return rows.row_sums(own) - log_rising(bounded_exp(log_total), rows.totals[:, None])

    def expand(self, rows: Rows, logits: Array, *, exact: bool = False) -> tuple[Array, Slopes]:
        """A rough log likelihood and its slopes, which are enough to place a rule; or the `exact` slopes."""

        def term(count: Array, logit: Array) -> tuple[Array, Array, Array]:
            count = count.reshape(count.shape + (1,) * (logit.ndim - count.ndim))
            if not self.scatter:
                return count * logit, jnp.broadcast_to(count, logit.shape), jnp.zeros_like(logit)
            value, *slopes = rough_rising(bounded_exp(logit), count)
            first, second = rising_slopes(bounded_exp(logit), count) if exact else slopes
            return value, first, second

        logits, log_total = self._with_total(logits)
        q = jnp.exp(logits - log_total)
        own, first, second = term(rows.cells, rows.at_cells(logits))
        whole, expected, bend = term(rows.totals, log_total)
        first, second = (rows.to_categories(part, len(q)) for part in (first, second))
        return rows.row_sums(own) - whole, Slopes(first - expected * q, expected * q - second, expected - bend, q)


def network_logits(params: dict[str, Array], x: Array) -> Array:
    """b + Wx or, with a hidden layer, b + W tanh(c + Vx)."""

    def layer(bias: Array, weights: Array, inputs: Array) -> Array:
        return bias.reshape(-1, *[1] * (inputs.ndim - 1)) + jnp.tensordot(weights, inputs, 1)

    if "hidden_weights" in params:
        x = jnp.tanh(layer(params["hidden_bias"], params["hidden_weights"], x))
    return layer(params["bias"], params["loadings"], x)


def log_normal(x: Array) -> Array:
    return -0.5 * (jnp.sum(x**2, 0) + len(x) * math.log(2 * math.pi))


def posterior_whitener(loadings: Array, slopes: Slopes) -> Array:
    """The inverse Cholesky factor of the log posterior's curvature in x: (latent, latent, row)."""
    mean = loadings.T @ slopes.q
    curvature = jnp.tensordot(loadings.T[:, None] * loadings.T, slopes.curvature, 1)
    identity = jnp.eye(len(mean), dtype=mean.dtype)[..., None]
    return inverse_cholesky(curvature - slopes.coupling * mean[:, None] * mean + identity)


def log_sum_exp(logits: Array) -> Array:
    top = jax.lax.stop_gradient(logits.max(0))
    return top + jnp.log(jnp.exp(logits - top).sum(0))
