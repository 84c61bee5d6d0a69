"""A few continuous factors: MacKay's density network."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from scipy.special import softmax

from ..data import Counts, InputError
from ..data.errors import require_at_most, require_integer
from ..data.limits import MAX_LATENTS
from .base import Params
from .dirichlet import Dirichlet
from .integrals import LatentFamily
from .kernels import rotations, starts, steps
from .kernels.blocks import NetworkTable
from .kernels.integrand import log_normal, network_logits
from .kernels.rules import PriorSamples, grid_rule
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

#: A latent counts as used if it carries this share of the logits' variance.
_USED_SHARE = 0.01
#: A hidden layer can fold a row's posterior into several modes, which only a grid is sure to find.
_MOST_CURVED_LATENTS = 3


@dataclass(frozen=True, eq=False)
class DensityNetwork(LatentFamily):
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
    n_hidden : int
        Bend the manifold by a layer of this many units: the logits are b + W tanh(c + Vx), with the further
        sites ``hidden_bias`` (c) and ``hidden_weights`` (V), both N(0, 1). It takes one to three latents.
    latent_df : float, optional
        Draw x from Student's multivariate t with this many degrees of freedom, two or more, to allow for outliers.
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
    n_hidden: int = field(default=0, kw_only=True)
    latent_df: float | None = field(default=None, kw_only=True)
    estimator: PriorSamples | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_integer("The number of latents", self.n_latents, 0)
        require_at_most("latents", self.n_latents, MAX_LATENTS)
        object.__setattr__(self, "n_latents", int(self.n_latents))
        if not (self.scatter and isinstance(self.bias_scale, ConcentrationPrior)):
            require_scale("bias_scale", self.bias_scale)
        require_scale("weight_scale", self.weight_scale)
        if not isinstance(self.estimator, PriorSamples | None):
            raise InputError("estimator must be PriorSamples(n) or DiagonalImportance(n).")
        require_integer("n_hidden", self.n_hidden, 0)
        require_at_most("hidden units", self.n_hidden, MAX_LATENTS)
        object.__setattr__(self, "n_hidden", int(self.n_hidden))
        if self.n_hidden and not 0 < self.n_latents <= _MOST_CURVED_LATENTS:
            raise InputError(f"A hidden layer takes 1 to {_MOST_CURVED_LATENTS} latents, not {self.n_latents}.")
        require_scale("latent_df", self.latent_df)
        if self.latent_df is not None and (self.latent_df < 2 or self.exact):
            raise InputError("latent_df must be 2 or more, and needs a latent and the default estimator.")

    @property
    def name(self) -> str:
        options = {"scatter": self.scatter, "n_hidden": self.n_hidden, "latent_df": self.latent_df}
        return f"DensityNetwork({self.n_latents}{''.join(f', {k}={value}' for k, value in options.items() if value)})"

    @property
    def family(self) -> str:
        return "scatter networks" if self.scatter else "density networks"

    @property
    def unimodal(self) -> bool:  # type: ignore[override]
        return self.n_latents == 0

    @property
    def symmetries_known(self) -> bool:  # type: ignore[override]
        # Fixed samples break the rotations into many separate modes, and hidden units trade places freely.
        return self.estimator is None and not self.n_hidden

    @property
    def n_redundant(self) -> int:  # type: ignore[override]
        shifts = 0 if self.scatter else self._n_inputs + 1
        return shifts + self.n_latents * (self.n_latents - 1) // 2

    @property
    def _n_inputs(self) -> int:
        """The columns of W."""
        return self.n_hidden or self.n_latents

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
        loadings = dist.Normal(0.0, self._weight_scale).expand([n_categories, self._n_inputs]).to_event()
        hidden = {name: dist.Normal().expand(shape).to_event() for name, shape in self._hidden_shapes.items()}
        return {"bias": bias, "loadings": loadings, **hidden}

    @property
    def _hidden_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {"hidden_bias": (self.n_hidden,), "hidden_weights": (self.n_hidden, self.n_latents)}
        return shapes if self.n_hidden else {}

    def shapes(self, counts: Counts) -> dict[str, tuple[int, ...]]:
        if self.n_latents > counts.shape[1]:
            raise InputError(f"{self.name} has more latents than the {counts.shape[1]} categories can use.")
        return {"bias": (counts.shape[1],), "loadings": (counts.shape[1], self._n_inputs), **self._hidden_shapes}

    def log_prior_of_padding(self, params: Params, n_used: Array) -> Array:
        return (self.n_latents - n_used) * len(params["bias"]) * dist.Normal(0.0, self._weight_scale).log_prob(0.0)

    def draw_log_q(self, key: Array, params: Params, n_rows: int) -> Array:
        latent_key, scale_key, scatter_key = jax.random.split(key, 3)
        x = jax.random.normal(latent_key, (self.n_latents, n_rows))
        if self.latent_df is not None:
            x *= jnp.sqrt(self.latent_df / jax.random.chisquare(scale_key, self.latent_df, (n_rows,)))
        logits = network_logits(params, x).T
        if self.scatter:
            logits = jax.random.loggamma(scatter_key, bounded_exp(logits))
        return jax.nn.log_softmax(logits)

    # -- Search

    @property
    def stand_in(self) -> Family:
        return Dirichlet()

    def starts(self, counts: Counts, rng: np.random.Generator) -> Iterator[Params]:
        rough = next(self.stand_in.starts(counts, rng))
        return self.starts_within(counts, distinct_rows(counts).multiplicity, rough, rng)

    def starts_within(self, counts: Counts, weights: np.ndarray, rough: Params, rng: Any) -> Iterator[Params]:
        log_u, rows = rough["log_concentration"], distinct_rows(counts)
        # The latents will explain part of the spread, which leaves less to the scatter.
        bias = log_u + 0.5 * (self.n_latents > 0) if self.scatter else log_u - log_u.mean()
        if self.n_hidden:
            return starts.curved_starts(rows, weights, bias, log_u, (self.n_hidden, self.n_latents), rng)
        linear = starts.linear_starts(rows, weights, bias, log_u, self.n_latents, rng)
        return (start | {"loadings": start["loadings"] * (0.6 if self.scatter else 1)} for start in linear)

    def stacked_step_scales(self, stack: Params, table: NetworkTable, weights: Array, floor: Array) -> Params:
        if self.n_hidden:
            scale = 1 / (weights.sum(0) + 1)
            return {name: (jnp.ones(value.shape[::-1]) * scale).T for name, value in stack.items()}
        return jax.lax.map(lambda one: steps.step_scales(self._form, one[0], table, one[1], floor), (stack, weights.T))

    def precondition(self, gradient: Params, scales: Params) -> Params:
        return super().precondition(gradient, scales) if self.n_hidden else steps.precondition(gradient, scales)

    def laplace_allowance(self, counts: Counts) -> float:
        # The posterior widens as W grows, so with few rows most of its mass lies at larger W than the mode.
        n_rows, n_categories = counts.shape
        return super().laplace_allowance(counts) + self.n_latents * n_categories * min(n_categories / n_rows / 4, 1)

    # -- Symmetries

    def canonical(self, params: Params) -> Params:
        bias, loadings = params["bias"], params["loadings"]
        if not self.scatter:
            bias, loadings = bias - bias.mean(), loadings - loadings.mean(0)
        return params | {"bias": bias, "loadings": rotations.principal(loadings) if self._follows_modes else loadings}

    # Shared nodes do not turn with W, so only a network that follows its modes is free to rotate.

    def reference(self, params: Params) -> Params:
        return params | {"loadings": rotations.full_rank(params["loadings"])} if self._follows_modes else params

    def align(self, params: Params, reference: Params) -> Params:
        if not self._follows_modes:
            return params
        return params | {"loadings": rotations.closest(params["loadings"], reference["loadings"])}

    def orbit(self, reference: Params) -> list[Params]:
        return [{"loadings": step} for step in rotations.tangents(reference["loadings"])] if self._follows_modes else []

    def log_copies(self, params: Params, reference: Params) -> Any:
        return rotations.log_orbit_volume(params["loadings"], reference["loadings"]) if self._follows_modes else 0.0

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
        described = self.describe(params)
        if self.n_hidden:  # many settings of the units draw the same curve
            return {"centre": self._moments(params)[0], "singular_values": described["singular_values"]}
        return {name: value for name, value in described.items() if name != "effective_dimension"}

    def describe_pairs(self, params: Params) -> dict[str, Array]:
        """The centred WWᵀ, which is the same in every rotation."""
        return {"covariance": self._centred(params) @ self._centred(params).T}

    def _centred(self, params: Params) -> Array:
        loadings = self._moments(params)[1] if self.n_hidden else params["loadings"]
        return loadings - loadings.mean(0)

    def _moments(self, params: Params) -> tuple[Array, Array]:
        """With a hidden layer, the mean of the logits under a normal x, and a root of their covariance."""
        rule = grid_rule(self.n_latents, 64 * 4**self.n_latents, np.random.default_rng(0))
        shares = jnp.exp(rule.log_weights + log_normal(rule.nodes))
        units = jnp.tanh(params["hidden_bias"][:, None] + params["hidden_weights"] @ rule.nodes)
        centred = units - units @ shares[:, None]
        root = jnp.linalg.cholesky(shares * centred @ centred.T + 1e-7 * jnp.eye(self.n_hidden))
        centre = params["bias"] + params["loadings"] @ units @ shares
        return centre if self.scatter else centre - centre.mean(), params["loadings"] @ root

    @property
    def dims(self) -> Mapping[str, tuple[str, ...]]:
        inputs = "unit" if self.n_hidden else "latent"
        return {
            "bias": ("category",),
            "loadings": ("category", inputs),
            "hidden_bias": ("unit",),
            "hidden_weights": ("unit", "latent"),
            "centre": ("category",),
            "singular_values": (inputs,),
            "effective_dimension": (),
            "covariance": ("category", "other_category"),
        }

    def encode(self, values: Mapping[str, Any]) -> Params:
        params = {"bias": given(values, "bias", 1)}
        for name, shape in {"loadings": (len(params["bias"]), self._n_inputs), **self._hidden_shapes}.items():
            params[name] = given(values, name, len(shape))
            if params[name].shape != shape:
                raise InputError(f"{name!r} must have shape {shape}, not {params[name].shape}.")
        return params

    def describe_priors(self) -> dict[str, str]:
        bias = self._bias_prior
        priors = {"bias": f"exp(b) = αm, {bias}" if isinstance(bias, ConcentrationPrior) else f"N(0, {bias:.3g}²)"}
        loadings = {"loadings": f"N(0, {self._weight_scale:.3g}²)"} if self.n_latents else {}
        return priors | loadings | dict.fromkeys(self._hidden_shapes, "N(0, 1)")

    def with_prior_width(self, factor: float) -> "DensityNetwork":
        bias = self._bias_prior
        wider = widened_concentration(bias, factor) if isinstance(bias, ConcentrationPrior) else factor * bias
        return replace(self, bias_scale=wider, weight_scale=factor * self._weight_scale)
