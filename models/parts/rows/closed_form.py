"""The two blobs whose rows have a closed form, the multinomial and the Dirichlet, on the sparse pair kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from ....data import Counts
from ...base import Design, Params
from ...kernels.compiling import compiled
from ...kernels.special import (
    bounded_exp,
    digamma_gap,
    exponent_range,
    log_rising,
    rising_derivatives,
    rough_trigamma_gap,
)
from ...kernels.tables import DistinctRows, PairTable, distinct_rows
from .components import ComponentCurvature, Derivatives, FactoryRows

#: With this many nonzero cells for each category, none is likely to be rare in a component.
_COMMON = 2000


class PairRows(FactoryRows):
    def table(self, counts: Counts, design: Design) -> PairTable:
        return distinct_rows(counts).pairs

    def parts(self, counts: Counts, design: Design, *, accurate: bool = False) -> list[PairTable]:
        return distinct_rows(counts).pair_parts


@dataclass(frozen=True, eq=False)
class MultinomialRows(PairRows):
    def log_sequence_prob(self, params: Params, table: PairTable) -> Array:
        return table.counts @ jax.nn.log_softmax(params["bias"])

    def draw_log_q(self, key: Array, params: Params, n_rows: int) -> Array:
        return jnp.tile(jax.nn.log_softmax(params["bias"]), (n_rows, 1))

    def means(self, params: Params, table: PairTable) -> Array:
        return jnp.tile(jax.nn.softmax(params["bias"]), (len(table.multiplicity), 1))


@dataclass(frozen=True, eq=False)
class MultinomialCurvature(ComponentCurvature):
    def _expected(self, stack: Params, table: PairTable, weights: Array) -> Array:
        return (table.totals @ weights)[:, None] * jax.nn.softmax(stack["bias"])

    def measure_stack(self, stack: Params, table: PairTable, weights: Array, floor: Params) -> tuple[Params, Params]:
        return {"bias": self._expected(stack, table, weights)}, {}

    def improve(
        self, stack: Params, table: PairTable, weights: Array, prior_gradient: Params, prior_curvature: Params
    ) -> Params:
        # At the mode, expected counts equal observed counts less the prior's pull.
        expected, damping = self._expected(stack, table, weights), prior_curvature["bias"]
        pulled = (table.counts.T @ weights).T + prior_gradient["bias"]
        bias = stack["bias"] + jnp.log(jnp.maximum((pulled + damping) / (expected + damping), 1 / 4))
        return {"bias": bias - bias.mean(1, keepdims=True)}


@dataclass(frozen=True, eq=False)
class DirichletRows(PairRows):
    def log_sequence_prob(self, params: Params, table: PairTable) -> Array:
        return table.row_pairs @ log_rising(table.pair_category @ _with_total(params), table.pair_count)

    def log_sequence_probs(self, stack: Params, table: PairTable) -> Array:
        # The components stay on the last axis throughout; mapping over them would transpose every table.
        return table.row_pairs @ log_rising(table.pair_category @ _with_total(stack), table.pair_count[:, None])

    def draw_log_q(self, key: Array, params: Params, n_rows: int) -> Array:
        u = _with_total(params)[:-1]
        return jax.nn.log_softmax(jax.random.loggamma(key, u, (n_rows, len(u))))

    def means(self, params: Params, table: PairTable) -> Array:
        updated = table.counts.todense() + _with_total(params)[:-1]
        return updated / updated.sum(1, keepdims=True)


@dataclass(frozen=True, eq=False)
class DirichletCurvature(ComponentCurvature):
    def _newton(self, stack: Params, table: PairTable, weights: Array, floor: Array) -> tuple[Array, Array, Params]:
        """The gradient, the information, and the inverse of a Hessian that is diagonal plus rank one."""
        u = _with_total(stack)
        at_pairs, pair_weights = table.pair_category @ u, table.row_pairs.T @ weights
        first, second = (
            (table.pair_category.T @ (pair_weights * gap(at_pairs, table.pair_count[:, None]))).T
            for gap in (digamma_gap, rough_trigamma_gap)
        )
        u, coupling = u[:-1].T, -second[:, -1:]
        gradient = u * (first[:, :-1] + first[:, -1:])
        own = 1 / (u**2 * second[:, :-1] + jnp.abs(gradient) / 2 + floor)
        along = u * own
        gain = coupling / jnp.maximum(1 - coupling * jnp.sum(u * along, 1, keepdims=True), 1e-4)
        information = jnp.maximum(u**2 * second[:, :-1] - gradient, 0)
        return gradient, information, {"own": own, "together": along * jnp.sqrt(jnp.maximum(gain, 0))}

    def measure_stack(self, stack: Params, table: PairTable, weights: Array, floor: Params) -> tuple[Params, Params]:
        _, information, scales = self._newton(stack, table, weights, floor["log_concentration"])
        return {"log_concentration": information}, scales

    def precondition(self, gradient: Params, scales: Params) -> Params:
        own, together = gradient["log_concentration"], scales["together"]
        return {"log_concentration": own * scales["own"] + together * (together * own).sum(-1, keepdims=True)}

    def improve(
        self, stack: Params, table: PairTable, weights: Array, prior_gradient: Params, prior_curvature: Params
    ) -> Params:
        gradient, _, scales = self._newton(stack, table, weights, prior_curvature["log_concentration"])
        gradient += prior_gradient["log_concentration"]
        own = gradient * scales["own"]
        together = self.precondition({"log_concentration": gradient}, scales)["log_concentration"] - own
        step = own + together / jnp.maximum(2 * jnp.abs(together).max(1, keepdims=True), 1)
        # The bounds leave room to square u, and to add it up.
        return {"log_concentration": jnp.clip(stack["log_concentration"] + step, -25, 0.7 * exponent_range(step)[1])}

    def refit_gains(self, stack: Params, table: PairTable, responsibilities: Array) -> Array:
        # A rare category has u_i = n_i / T, with n_i the component's rows that hold it. So a row props up its
        # own component and is barred from others, and plain EM can never move it. After refitting, a row
        # that joins n others has gained (n + 1) log(n + 1) − n log n − 1, which is close to log(n + 0.4).
        if len(table.row_pairs.forward[0]) > _COMMON * table.n_categories:
            return jnp.zeros_like(responsibilities)
        u = _with_total(stack)
        rate = (table.multiplicity @ (responsibilities * jnp.log1p(table.totals[:, None] / u[-1]))) + 1e-9
        holders = u[:-1] * rate
        joining, staying = (jnp.log((jnp.maximum(holders - own, 0) + 0.4) / holders) for own in (0, 1))
        return (1 - responsibilities) * (table.present @ joining) + responsibilities * (table.present @ staying)

    def derivatives(
        self, components: list[Params], counts: Counts, design: Design
    ) -> Iterator[tuple[np.ndarray, list[Derivatives]]]:
        """MacKay's equation 9 and its derivative, in log u."""
        rows, n_categories = distinct_rows(counts), counts.shape[1]
        table = rows.pairs
        at_pairs = [_pair_terms(component, table) for component in components]
        by_category = table.pair_category.to_scipy()

        def of_component(pairs: sparse.csr_array, mean: np.ndarray, *terms: np.ndarray) -> Derivatives:
            value, *derivatives = terms

            def hessian(weights: np.ndarray) -> np.ndarray:
                first, second = (by_category.T @ (term * (pairs.T @ weights)) for term in derivatives)
                return np.diag(second[:-1] + first[-1] * mean) + (second[-1] - first[-1]) * np.outer(mean, mean)

            scores = (pairs @ (by_category * derivatives[0][:, None])).toarray()
            return Derivatives(pairs @ value, scores[:, :-1] + scores[:, -1:] * mean, hessian)

        row_pairs = table.row_pairs.to_scipy()[: len(rows.multiplicity)]
        size = max(2**22 // (n_categories * len(components)), 512)
        for start in range(0, len(rows.multiplicity), size):
            pairs = row_pairs[start : start + size]
            yield rows.multiplicity[start : start + size], [of_component(pairs, *terms) for terms in at_pairs]


def log_concentration_by_moments(rows: DistinctRows) -> np.ndarray:
    """Pearson's statistic grows with a row's total F as (F + α) / (1 + α), which gives α."""
    mean = rows.pooled_mean
    totals, weights = np.maximum(rows.totals, 1e-9), rows.multiplicity * (rows.totals > 0)
    pearson = (rows.matrix**2 @ (1 / mean) / totals - totals) / max(len(mean) - 1, 1)
    correlation = weights @ (pearson - 1) / max(weights @ (totals - 1), 1e-9)
    return np.log(mean * (1 / np.clip(correlation, 1 / max(totals.max(), 1e5), 0.9) - 1))


def _with_total(params: Params) -> Array:
    """u, followed by α, along the first axis. A stack's components come second."""
    u = bounded_exp(params["log_concentration"]).T
    return jnp.concatenate([u, u.sum(0, keepdims=True)])


@partial(compiled, n_static=0)
def _pair_terms(params: Params, table: PairTable) -> tuple[Array, ...]:
    """The mean m, and each pair's term with its two derivatives in log u."""
    u = _with_total(params)
    at_pairs = table.pair_category @ u
    return u[:-1] / u[-1], log_rising(at_pairs, table.pair_count), *rising_derivatives(at_pairs, table.pair_count)
