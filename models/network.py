"""A few continuous factors: MacKay's density network."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from scipy.special import softmax

from ..data import Counts, InputError
from ..data.errors import require_integer
from .base import Params
from .dirichlet import Dirichlet
from .kernels import rotations, steps
from .kernels.blocks import NetworkTable, map_rows, network_table, sum_rows
from .kernels.hessian import block_hessian
from .kernels.latent import Integrand, Rows, Weighted, row_cells, weighted_points
from .kernels.rules import PriorSamples, Rule, random_rule, working_rule
from .kernels.special import bounded_exp
from .kernels.tables import distinct_rows
from .priors import (
    BIAS_SCALE,
    WEIGHT_SCALE,
    ConcentrationPrior,
    concentration_distribution,
    require_scale,
    widened_concentration,
)
from .rows import Family, given

#: Independent estimates behind each reported integral and its error.
_REPLICATES = 8
#: A latent counts as used if it carries this share of the logits' variance.
_USED_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class DensityNetwork(Family):
    """Each row has latents x ~ N(0, I), and q = softmax(b + Wx): MacKay's equation 19.

    The program integrates each row's x out, by importance sampling around the row's mode.

    Sites: ``bias`` (category), ``loadings`` (W: category, latent), ``counts``; deterministic:
    ``singular_values`` (latent) of the centred W.

    Parameters
    ----------
    n_latents : int
    bias_scale, weight_scale : float, optional
        The standard deviations of the normal priors on b and W. They default to 2 and 1.
    scatter : bool
        Draw q ~ Dirichlet(exp(b + Wx)), around the manifold. b then has the Dirichlet's default prior unless
        `bias_scale` is a number or another `ConcentrationPrior`.
    estimator : PriorSamples or DiagonalImportance, optional
        One of the paper's estimators, in place of the accurate integral.

    Examples
    --------
    >>> import dicefactory as dice
    >>> fit = dice.fit(DensityNetwork(3), dice.example("toy2"), objective="evidence")
    >>> int(fit.params["effective_dimension"])
    2
    """

    n_latents: int
    bias_scale: float | ConcentrationPrior | None = None
    weight_scale: float | None = None
    scatter: bool = False
    estimator: PriorSamples | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_integer("The number of latents", self.n_latents, 0)
        object.__setattr__(self, "n_latents", int(self.n_latents))
        if not (self.scatter and isinstance(self.bias_scale, ConcentrationPrior)):
            require_scale("bias_scale", self.bias_scale)
        require_scale("weight_scale", self.weight_scale)
        if not isinstance(self.estimator, PriorSamples | None):
            raise InputError("estimator must be PriorSamples(n) or DiagonalImportance(n).")

    @property
    def name(self) -> str:
        return f"DensityNetwork({self.n_latents}{', scatter=True' * self.scatter})"

    @property
    def unimodal(self) -> bool:  # type: ignore[override]
        return self.n_latents == 0

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return self.n_latents == 0 or self.estimator is not None

    @property
    def symmetries_known(self) -> bool:  # type: ignore[override]
        return self.estimator is None  # fixed samples break the rotations into many separate modes

    @property
    def n_redundant(self) -> int:  # type: ignore[override]
        shifts = 0 if self.scatter else self.n_latents + 1
        return shifts + self.n_latents * (self.n_latents - 1) // 2

    @property
    def _form(self) -> Integrand:
        return Integrand(self.scatter)

    @property
    def _bias_prior(self) -> float | ConcentrationPrior:
        """With scatter, b plays the part of a Dirichlet's log u, and by default takes its prior."""
        return self.bias_scale or (ConcentrationPrior() if self.scatter else BIAS_SCALE)

    @property
    def _weight_scale(self) -> float:
        return self.weight_scale or WEIGHT_SCALE

    def priors(self, n_categories: int) -> dict[str, dist.Distribution]:
        if isinstance(self._bias_prior, ConcentrationPrior):
            bias = concentration_distribution(self._bias_prior, n_categories)
        else:
            bias = dist.Normal(0.0, self._bias_prior).expand([n_categories]).to_event()
        loadings = dist.Normal(0.0, self._weight_scale).expand([n_categories, self.n_latents]).to_event()
        return {"bias": bias, "loadings": loadings}

    def shapes(self, counts: Counts) -> dict[str, tuple[int, ...]]:
        if self.n_latents > counts.shape[1]:
            raise InputError(f"{self.name} has more latents than the {counts.shape[1]} categories can use.")
        return {"bias": (counts.shape[1],), "loadings": (counts.shape[1], self.n_latents)}

    # -- The integral over the latents

    def _table(self, counts: Counts, make_rule: Callable[..., Rule], size: int, seed: int = 0) -> NetworkTable:
        rng = np.random.default_rng(seed)
        rules = (make_rule(self.n_latents, size, rng) for _ in count())
        if self.estimator is not None:
            rules = iter([self.estimator.rule(self.n_latents)])  # type: ignore[assignment]
        return network_table(distinct_rows(counts), rules, compact=self.scatter)

    def _n_nodes(self, counts: Counts) -> int:
        # Nodes are cheap where there are few cells, and least needed where many categories inform each row.
        n_rows, n_categories = distinct_rows(counts).matrix.shape
        size = max(2**17 // (n_rows * n_categories), 640 // n_categories, 2 * self.n_latents, 4)
        return min(size, max(64, 21 * self.n_latents))

    def prepare(self, counts: Counts) -> NetworkTable:
        return self._table(counts, working_rule, self._n_nodes(counts))

    def refinements(self, counts: Counts) -> Iterator[NetworkTable]:
        if self.exact:
            return iter([self.prepare(counts)])
        size = 2 ** int(np.clip(np.log2(2**22 / np.prod(distinct_rows(counts).matrix.shape)), 6, 11))
        return (self._table(counts, random_rule, size, seed) for seed in range(_REPLICATES))

    def _points(self, params: Params, rows: Rows) -> Weighted:
        return weighted_points(self._form, self.estimator, params, rows)

    def _posterior_mean(self, params: Params, table: NetworkTable, of: Callable[[Rows, Weighted], Array]) -> Array:
        def mean(rows: Rows) -> Array:
            points = self._points(params, rows)
            return jnp.sum(jax.nn.softmax(points.log_weights) * of(rows, points), -1).T

        return map_rows(mean, table)

    def log_sequence_prob(self, params: Params, table: NetworkTable) -> Array:
        return map_rows(lambda rows: jax.nn.logsumexp(self._points(params, rows).log_weights, 1), table)

    def row_means(self, params: Params, table: NetworkTable) -> Array:
        def q(rows: Rows, points: Weighted) -> Array:
            if not self.scatter:
                return jax.nn.softmax(points.logits, 0)
            updated = bounded_exp(points.logits) + row_cells(rows, table.n_categories)[..., None]
            return updated / updated.sum(0)

        return self._posterior_mean(params, table, q)

    def row_latents(self, params: Params, table: NetworkTable) -> Array:
        return self._posterior_mean(params, table, lambda _, points: points.latents)

    def draw_log_q(self, key: Array, params: Params, n_rows: int) -> Array:
        latent_key, scatter_key = jax.random.split(key)
        logits = self._form.logits(params, jax.random.normal(latent_key, (self.n_latents, n_rows))).T
        if self.scatter:
            logits = jax.random.loggamma(scatter_key, bounded_exp(logits))
        return jax.nn.log_softmax(logits)

    # -- Search

    def starts(self, counts: Counts, rng: np.random.Generator) -> Iterator[Params]:
        log_u = next(Dirichlet().starts(counts, rng))["log_concentration"]
        return steps.principal_starts(distinct_rows(counts), log_u, self.n_latents, self.scatter, rng)

    def stacked_step_scales(self, stack: Params, table: NetworkTable, weights: Array, floor: Array) -> Params:
        return jax.lax.map(lambda one: steps.step_scales(self._form, one[0], table, one[1], floor), (stack, weights.T))

    def precondition(self, gradient: Params, scales: Params) -> Params:
        return steps.precondition(gradient, scales)

    def improve(self, stack: Params, table: NetworkTable, weights: Array, prior_weight: Array) -> Params:
        gradient = jax.grad(lambda at: jnp.sum(weights * self.log_sequence_probs(at, table)))(stack)
        pull = self.prior_gradient(stack, table.n_categories)
        gradient = jax.tree.map(lambda own, prior: own + prior_weight * prior, gradient, pull)
        step = self.precondition(gradient, self.stacked_step_scales(stack, table, weights, jnp.ones(())))
        return jax.tree.map(lambda value, move: value + jnp.clip(move / 2, -0.5, 0.5), stack, step)

    def hessian_table(self, counts: Counts) -> NetworkTable | None:
        if self.exact:
            return None
        n_rows, n_categories = distinct_rows(counts).matrix.shape
        affordable = 3e10 / (n_rows * (n_categories * (self.n_latents + 1)) ** 2)
        return self._table(counts, working_rule, int(np.clip(affordable, max(4 * self.n_latents, 32), 512)))

    def likelihood_hessian(self, params: Params, table: NetworkTable) -> Array:
        def block(rows: Rows, weights: Array) -> Array:
            return block_hessian(self._form, params["loadings"], rows, self._points(params, rows), weights)

        return sum_rows(block, table, table.multiplicity)

    def work(self, counts: Counts) -> float:
        n_rows, n_categories = distinct_rows(counts).matrix.shape
        per_category = (20 + 6 * self._n_nodes(counts)) * (5 if self.scatter else 1)
        return n_rows * (n_categories * (per_category + self.n_latents**2) + 8.0 * self.n_latents**3)

    def laplace_allowance(self, counts: Counts) -> float:
        # The posterior widens as W grows, so with few rows most of its mass lies at larger W than the mode.
        n_rows, n_categories = counts.shape
        return super().laplace_allowance(counts) + self.n_latents * n_categories * min(n_categories / n_rows / 4, 1)

    # -- Symmetries

    def canonical(self, params: Params) -> Params:
        bias, loadings = params["bias"], params["loadings"]
        if not self.scatter:
            bias, loadings = bias - bias.mean(), loadings - loadings.mean(0)
        # The paper's estimators fit W to their fixed samples, so its rotation is no longer free.
        return {"bias": bias, "loadings": loadings if self.exact else rotations.principal(loadings)}

    def reference(self, params: Params) -> Params:
        return params | {"loadings": rotations.full_rank(params["loadings"])}

    def align(self, params: Params, reference: Params) -> Params:
        if self.exact:
            return params
        return params | {"loadings": rotations.closest(params["loadings"], reference["loadings"])}

    def orbit(self, reference: Params) -> list[Params]:
        return [] if self.exact else [{"loadings": step} for step in rotations.tangents(reference["loadings"])]

    def log_copies(self, params: Params, reference: Params) -> Array:
        return jnp.zeros(()) if self.exact else rotations.log_orbit_volume(params["loadings"], reference["loadings"])

    def signature(self, params: Params) -> np.ndarray:
        root_mean = np.sqrt(softmax(params["bias"], axis=-1))
        return np.concatenate([root_mean, root_mean * np.linalg.norm(params["loadings"], axis=-1) / 2], axis=-1)

    # -- Reporting

    def describe(self, params: Params, table: Any = None) -> dict[str, Array]:
        centred = self._centred(params)
        variances = jnp.maximum(jnp.linalg.eigvalsh(centred.T @ centred)[::-1], 0)
        used = variances > jnp.maximum(_USED_SHARE * variances.sum(), 1e-3)
        return {**params, "singular_values": jnp.sqrt(variances + 1e-30), "effective_dimension": used.sum()}

    def describe_draw(self, params: Params, table: Any = None) -> dict[str, Array]:
        return {name: value for name, value in self.describe(params).items() if name != "effective_dimension"}

    def describe_pairs(self, params: Params) -> dict[str, Array]:
        """The centred WWᵀ, which is the same in every rotation."""
        return {"covariance": self._centred(params) @ self._centred(params).T}

    def _centred(self, params: Params) -> Array:
        return params["loadings"] - params["loadings"].mean(0)

    @property
    def dims(self) -> Mapping[str, tuple[str, ...]]:
        return {
            "bias": ("category",),
            "loadings": ("category", "latent"),
            "singular_values": ("latent",),
            "effective_dimension": (),
            "covariance": ("category", "other_category"),
        }

    def encode(self, values: Mapping[str, Any]) -> Params:
        bias, loadings = given(values, "bias", 1), given(values, "loadings", 2)
        if loadings.shape != (len(bias), self.n_latents):
            raise InputError(f"'loadings' must have shape {(len(bias), self.n_latents)}, not {loadings.shape}.")
        return {"bias": bias, "loadings": loadings}

    def describe_priors(self) -> dict[str, str]:
        bias = self._bias_prior
        priors = {"bias": f"exp(b) = αm, {bias}" if isinstance(bias, ConcentrationPrior) else f"N(0, {bias:.3g}²)"}
        return priors | ({"loadings": f"N(0, {self._weight_scale:.3g}²)"} if self.n_latents else {})

    def with_prior_width(self, factor: float) -> "DensityNetwork":
        bias = self._bias_prior
        wider = widened_concentration(bias, factor) if isinstance(bias, ConcentrationPrior) else factor * bias
        return replace(self, bias_scale=wider, weight_scale=factor * self._weight_scale)
