"""One blob: the dice are drawn from a Dirichlet distribution."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from scipy import sparse
from scipy.special import logsumexp

from ..data import Counts, InputError
from .base import Params
from .kernels.compiling import compiled
from .kernels.special import bounded_exp, digamma_gap, log_rising, rising_slopes, rough_trigamma_gap
from .kernels.tables import PairTable, distinct_rows
from .priors import (
    ConcentrationPrior,
    concentration_distribution,
    concentration_in_words,
    require_concentration_prior,
    widened_concentration,
)
from .rows import Derivatives, Family, log_given


@dataclass(frozen=True, eq=False)
class Dirichlet(Family):
    """Each row has its own q ~ Dirichlet(u), with u = αm. Integrating q out gives MacKay's equation 8:

    P(F | u) ∝ Γ(α) / Γ(F + α) × Π_i Γ(F_i + u_i) / Γ(u_i).

    Sites: ``log_concentration`` (category), ``counts``; deterministic: ``concentration`` (u), ``mean`` (m)
    and ``alpha``.

    Parameters
    ----------
    concentration_prior : NumPyro distribution or ConcentrationPrior, optional
        A distribution for each u_i, or other settings for the default prior on α and m.

    Examples
    --------
    >>> import dicefactory as dice
    >>> fit = dice.fit(Dirichlet(), dice.example("toy1"), objective="evidence")
    >>> round(float(fit.params["alpha"]), 2)
    4.85
    """

    concentration_prior: dist.Distribution | ConcentrationPrior | None = None

    unimodal = True

    def __post_init__(self) -> None:
        require_concentration_prior(self.concentration_prior)

    @property
    def name(self) -> str:
        return "Dirichlet"

    def priors(self, n_categories: int) -> dict[str, dist.Distribution]:
        return {"log_concentration": concentration_distribution(self.concentration_prior, n_categories)}

    def shapes(self, counts: Counts) -> dict[str, tuple[int, ...]]:
        return {"log_concentration": (counts.shape[1],)}

    def log_sequence_prob(self, params: Params, table: PairTable) -> Array:
        return table.row_pairs @ log_rising(table.pair_category @ _with_total(params), table.pair_count)

    def log_sequence_probs(self, stack: Params, table: PairTable) -> Array:
        # The components stay on the last axis throughout; mapping over them would transpose every table.
        return table.row_pairs @ log_rising(table.pair_category @ _with_total(stack), table.pair_count[:, None])

    def draw_log_q(self, key: Array, params: Params, n_rows: int) -> Array:
        u = _with_total(params)[:-1]
        return jax.nn.log_softmax(jax.random.loggamma(key, u, (n_rows, len(u))))

    def row_means(self, params: Params, table: PairTable) -> Array:
        updated = table.counts.todense() + _with_total(params)[:-1]
        return updated / updated.sum(1, keepdims=True)

    def starts(self, counts: Counts, rng: np.random.Generator) -> Iterator[Params]:
        # Pearson's statistic grows with a row's total F as (F + α) / (1 + α), which gives α by moments.
        rows = distinct_rows(counts)
        mean = rows.pooled_mean
        totals, weights = np.maximum(rows.totals, 1e-9), rows.multiplicity * (rows.totals > 0)
        pearson = (rows.matrix**2 @ (1 / mean) / totals - totals) / max(len(mean) - 1, 1)
        correlation = weights @ (pearson - 1) / max(weights @ (totals - 1), 1e-9)
        yield {"log_concentration": np.log(mean * (1 / np.clip(correlation, 1e-5, 0.9) - 1))}

    def _newton(self, stack: Params, table: PairTable, weights: Array, floor: Array) -> tuple[Array, Params]:
        """The gradient, and the inverse of a Hessian that is diagonal plus rank one."""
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
        return gradient, {"own": own, "together": along * jnp.sqrt(jnp.maximum(gain, 0))}

    def stacked_step_scales(self, stack: Params, table: PairTable, weights: Array, floor: Array) -> Params:
        return self._newton(stack, table, weights, floor)[1]

    def precondition(self, gradient: Params, scales: Params) -> Params:
        slope, together = gradient["log_concentration"], scales["together"]
        return {"log_concentration": slope * scales["own"] + together * (together * slope).sum(-1, keepdims=True)}

    def improve(self, stack: Params, table: PairTable, weights: Array, prior_weight: Array) -> Params:
        gradient, scales = self._newton(stack, table, weights, 0.25 * prior_weight + 1e-9)
        gradient += prior_weight * self.prior_gradient(stack, table.n_categories)["log_concentration"]
        own = gradient * scales["own"]
        together = self.precondition({"log_concentration": gradient}, scales)["log_concentration"] - own
        step = own + together / jnp.maximum(2 * jnp.abs(together).max(1, keepdims=True), 1)
        return {"log_concentration": jnp.clip(stack["log_concentration"] + step, -25, 25)}

    def refit_gains(self, stack: Params, table: PairTable, shares: Array) -> Array:
        # A rare category has u_i = n_i / T, with n_i the component's rows that hold it. So a row props up its
        # own component and is barred from others, and plain EM can never move it. After refitting, a row
        # that joins n others has gained (n + 1) log(n + 1) − n log n − 1, which is close to log(n + 0.4).
        if len(table.row_pairs.forward[0]) > 2000 * table.n_categories:
            return jnp.zeros_like(shares)  # no category is likely to be rare
        u = _with_total(stack)
        rate = (table.multiplicity @ (shares * jnp.log1p(table.totals[:, None] / u[-1]))) + 1e-9
        holders = u[:-1] * rate
        joining, staying = (jnp.log((jnp.maximum(holders - own, 0) + 0.4) / holders) for own in (0, 1))
        return (1 - shares) * (table.present @ joining) + shares * (table.present @ staying)

    def derivatives(self, components: list[Params], counts: Counts) -> Iterator[tuple[np.ndarray, list[Derivatives]]]:
        """MacKay's equation 9 and its derivative, in log u."""
        rows, n_categories = distinct_rows(counts), counts.shape[1]
        table = rows.pairs
        at_pairs = [_pair_terms(component, table) for component in components]
        by_category = table.pair_category.to_scipy()

        def of_component(pairs: sparse.csr_array, mean: np.ndarray, *terms: np.ndarray) -> Derivatives:
            value, first, second = terms

            def hessian(weights: np.ndarray) -> np.ndarray:
                slope, bend = (by_category.T @ (term * (pairs.T @ weights)) for term in (first, second))
                return np.diag(bend[:-1] + slope[-1] * mean) + (bend[-1] - slope[-1]) * np.outer(mean, mean)

            slopes = (pairs @ (by_category * first[:, None])).toarray()
            return Derivatives(pairs @ value, slopes[:, :-1] + slopes[:, -1:] * mean, hessian)

        row_pairs = table.row_pairs.to_scipy()[: len(rows.multiplicity)]
        size = max(2**22 // (n_categories * len(components)), 512)
        for start in range(0, len(rows.multiplicity), size):
            pairs = row_pairs[start : start + size]
            yield rows.multiplicity[start : start + size], [of_component(pairs, *terms) for terms in at_pairs]

    def work(self, counts: Counts) -> float:
        parts = distinct_rows(counts).pair_parts
        return sum(
            len(part.row_pairs.forward[0]) + 8.0 * len(part.pair_count) + 10.0 * counts.shape[1] for part in parts
        )

    def signature(self, params: Params) -> np.ndarray:
        log_u = params["log_concentration"]
        log_alpha = np.logaddexp.reduce(log_u, axis=-1, keepdims=True)
        return np.concatenate([np.exp((log_u - log_alpha) / 2), 0.1 * log_alpha], axis=-1)

    def describe(self, params: Params, table: Any = None) -> dict[str, Array]:
        u = _with_total(params)
        return {"alpha": u[-1], "mean": u[:-1] / u[-1], "concentration": u[:-1]}

    @property
    def dims(self) -> Mapping[str, tuple[str, ...]]:
        return {"alpha": (), "mean": ("category",), "concentration": ("category",)}

    def encode(self, values: Mapping[str, Any]) -> Params:
        forms = []
        if "concentration" in values or "alpha" not in values:
            forms.append(log_given(values, "concentration", 1))
        if "alpha" in values and ("mean" in values or not forms):
            forms.append(log_given(values, "alpha", 0) + log_given(values, "mean", 1, normalise=True))
        if not np.allclose(np.exp(forms[0]), np.exp(forms[-1])):
            raise InputError("'concentration' is not 'alpha' × 'mean'; give one form or the other.")
        return {"log_concentration": forms[0]}

    def remarks(self, params: Params, counts: Counts) -> list[str]:
        if logsumexp(params["log_concentration"]) > np.log(100 * max(counts.totals.max(), 1)):
            return ["the rows show no overdispersion, so α has no upper bound and this acts as a multinomial"]
        return []

    def describe_priors(self) -> dict[str, str]:
        return {"concentration": concentration_in_words(self.concentration_prior)}

    def with_prior_width(self, factor: float) -> "Dirichlet":
        return replace(self, concentration_prior=widened_concentration(self.concentration_prior, factor))


def _with_total(params: Params) -> Array:
    """u, followed by α, along the first axis. A stack's components come second."""
    u = bounded_exp(params["log_concentration"]).T
    return jnp.concatenate([u, u.sum(0, keepdims=True)])


@partial(compiled, n_static=0)
def _pair_terms(params: Params, table: PairTable) -> tuple[Array, ...]:
    """The mean m, and each pair's term with its two derivatives in log u."""
    u = _with_total(params)
    at_pairs = table.pair_category @ u
    return u[:-1] / u[-1], log_rising(at_pairs, table.pair_count), *rising_slopes(at_pairs, table.pair_count)
