"""What all dice factories share: rows are independent and multinomial, given their probability vectors q."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ....data import Counts
from ...base import Curvature, Design, Params, Rows
from ...kernels.tables import distinct_rows


class FactoryRows(Rows):
    """Rows that can also be a mixture's component. A `stack` is parameters with a leading component axis."""

    #: Whether η varies between rows.
    has_predictor = False

    @abstractmethod
    def log_sequence_prob(self, params: Params, table: Any) -> Array:
        """log ∫ Π q_i^F_i P(q) dq for each row: its log probability without the multinomial coefficient."""

    @abstractmethod
    def draw_log_q(self, key: Array, params: Params, n_rows: int) -> Array:
        """Log probability vectors, (row, category)."""

    def log_sequence_probs(self, stack: Params, table: Any) -> Array:
        """`log_sequence_prob` for a stack of components: (row, component)."""
        return jax.vmap(self.log_sequence_prob, (0, None), 1)(stack, table)

    def log_prob(self, params: Params, table: Any) -> Array:
        return table.log_coefficient + self.log_sequence_prob(params, table)

    def index(self, counts: Counts) -> np.ndarray:
        return distinct_rows(counts).inverse

    def simulate(self, key: Array, params: Params, totals: Array, table: Any = None) -> Array:
        die_key, roll_key = jax.random.split(key)
        q = jnp.exp(self.draw_log_q(die_key, params, len(totals)))
        return jax.random.multinomial(roll_key, totals.astype(q.dtype), q).astype(int)


class Derivatives(NamedTuple):
    """One component's derivatives on some rows, in its flattened sites."""

    log_prob: np.ndarray  # (row,)
    scores: np.ndarray  # (row, parameter)
    hessian: Callable[[np.ndarray], np.ndarray]  # of the sum, given each row's weight


@dataclass(frozen=True, eq=False)
class ComponentCurvature(Curvature):
    """The curvature of a model that can be a mixture's component.

    `weights`, (row, component), is each distinct row's multiplicity times its responsibilities.
    """

    @abstractmethod
    def measure_stack(self, stack: Params, table: Any, weights: Array, floor: Params) -> tuple[Params, Params]:
        """`measure`, for each component."""

    def derivatives(
        self, components: list[Params], counts: Counts, design: Design
    ) -> Iterator[tuple[np.ndarray, list[Derivatives]]]:
        """For one part of the distinct rows after another, their multiplicities and each component's derivatives.

        There are none if they have no closed form.
        """
        return iter(())

    def measure(self, params: Params, table: Any, floor: Params) -> tuple[Params, Params]:
        stack, floor = jax.tree.map(lambda value: value[None], (params, floor))
        return jax.tree.map(
            lambda value: value[0], self.measure_stack(stack, table, table.multiplicity[:, None], floor)
        )

    def hessian(self, params: Params, counts: Counts, design: Design) -> np.ndarray | None:
        total = None
        for multiplicity, (own,) in self.derivatives([params], counts, design):
            total = own.hessian(multiplicity) if total is None else total + own.hessian(multiplicity)
        return total

    def improve(
        self, stack: Params, table: Any, weights: Array, prior_gradient: Params, prior_curvature: Params
    ) -> Params:
        """An M step: one move uphill on the weighted log likelihood plus the log prior."""
        raise NotImplementedError

    def refit_gains(self, stack: Params, table: Any, responsibilities: Array) -> Array:
        """Roughly what to add to the rows' log probabilities if components were refitted as a row joins or leaves."""
        return jnp.zeros_like(responsibilities)
