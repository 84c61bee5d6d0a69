"""Annealed expectation-maximisation for mixtures, compiled as one loop."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...models import Params
from ...models.base import Table
from ...models.kernels.compiling import compiled
from ...models.parts.intercepts import BIAS_SCALE
from ...models.parts.program import FactoryProgram
from ...models.parts.rows.components import ComponentCurvature
from ..core.tracing import run

#: Plain EM takes at most this many steps, since L-BFGS finishes the climb.
_MAX_STEPS = 60


class Clustering(NamedTuple):
    """Where EM stands. The component axis may end in idle slots, so that several sizes share one compilation."""

    stack: Params
    responsibilities: Any  # (row, component)
    row_values: Any  # (row, component): each component's log probability for each row
    value: Any


class Schedule(NamedTuple):
    """A run has two phases: a search, while the likelihood's power rises to one, and then plain EM."""

    used: Any  # (component,): false for idle slots
    held: Any  # (component,): whether the component keeps its rows, and takes no others, during the search
    power: float
    cooling_steps: int
    tolerance: float


def _run(
    program: FactoryProgram,
    m_step: ComponentCurvature,
    state: Clustering,
    schedule: Schedule,
    data: Table,
    prior_weight: Any,
) -> Clustering:
    """`program` and `data` are those of one component."""
    table, log_priors = data.rows, jax.vmap(lambda sites: run(program.prior, data.design, sites).log_prior)
    used, search_steps = schedule.used, schedule.cooling_steps + 8
    inside = schedule.held & (state.responsibilities > 0.5)
    barred = jnp.where(inside.any(1, keepdims=True), ~inside, schedule.held)

    def prior_pull(stack: Params) -> tuple[Params, Params]:
        """The weighted prior's gradient and curvature. Alternating signs cancel the curvature's cross terms."""
        signs = jax.tree.map(lambda own: jnp.ones_like(own).at[:, ::2].set(-1), stack)
        gradient, change = jax.jvp(jax.grad(lambda at: log_priors(at).sum()), (stack,), (signs,))
        curvature = jax.tree.map(lambda own: prior_weight * jnp.maximum(jnp.abs(own), BIAS_SCALE**-2) + 1e-9, change)
        return jax.tree.map(lambda own: prior_weight * own, gradient), curvature

    def step(carry: tuple[Clustering, Any, Any]) -> tuple[Clustering, Any, Any]:
        state, count, _ = carry
        weights = table.multiplicity[:, None] * state.responsibilities
        stack = m_step.improve(state.stack, table, weights, *prior_pull(state.stack))
        sizes = jnp.where(used, weights.sum(0) + prior_weight + 1e-9, 0)
        log_weights = jnp.log(sizes / sizes.sum())
        row_values = program.rows.log_sequence_probs(stack, table)
        # The first steps keep the classes that they were given, so that the components can catch up.
        progress = jnp.clip((count - 2) / jnp.maximum(schedule.cooling_steps, 1), 0, 1).astype(weights.dtype)
        searching = count < search_steps
        refitted = row_values + jnp.where(searching, m_step.refit_gains(stack, table, state.responsibilities), 0)
        joint = schedule.power ** (1 - progress) * refitted + log_weights
        joint = jnp.where(searching & barred, -jnp.inf, joint)
        top = joint.max(1, keepdims=True)
        odds = jnp.exp(joint - top)
        totals = odds.sum(1, keepdims=True)
        responsibilities = jnp.where(count < 2, state.responsibilities, odds / totals)
        penalty = jnp.sum(jnp.where(used, log_priors(stack) + log_weights, 0))
        value = table.multiplicity @ ((top + jnp.log(totals))[:, 0] + table.log_coefficient).astype(float) + jnp.where(
            prior_weight > 0, penalty, 0
        )
        return Clustering(stack, responsibilities, row_values, value), count + 1, value - state.value

    def unfinished(carry: tuple[Clustering, Any, Any]) -> Any:
        _, count, gain = carry
        settled = count - search_steps - 1
        return (settled < 1) | ((jnp.abs(gain) > schedule.tolerance) & (settled < _MAX_STEPS))

    return jax.lax.while_loop(unfinished, step, (state, np.int64(0), np.float64(np.inf)))[0]


run_em = compiled(_run, n_static=2)
