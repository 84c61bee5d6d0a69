"""How a row's probabilities q lie around their centre. They are g / Σg, for independent weights g_i."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from ..base import Params, Value
from ..kernels import lognormal
from ..kernels.latents.cells import CellIntegrand
from ..kernels.latents.integrand import DirichletIntegrand, Integrand, MultinomialIntegrand
from ..kernels.special import bounded_exp, log_negative_binomial, softplus
from .priors import Sites


@dataclass(frozen=True, eq=False)
class Scatter(Value, ABC):
    """The distribution of a weight g_i, given the intercept ``params["bias"]`` and the linear predictor η.

    A new scatter needs `log_cell` and `draw`, and `sites` if it has parameters. Those may be scalars or have one value
    for each category. They reach the other methods shaped to broadcast against the cells.
    """

    #: Whether adding a constant to every intercept changes the spread of q, as it does for a Dirichlet.
    sets_concentration: ClassVar[bool] = False
    #: Whether adding a constant to every η does.
    follows_predictor: ClassVar[bool] = False
    #: The nodes of any integral inside `log_cell`, by which its work and memory are judged.
    n_nodes: ClassVar[int] = 1
    #: The share of the rows' principal components that loadings start at. It is small where each category has its own
    #: dispersion, since a latent that takes over one erratic category is a trap for optimisers and chains alike.
    start_loadings: ClassVar[float] = 0.15

    @abstractmethod
    def log_cell(self, params: Params, counts: Array, eta: Array, t: Array) -> Array:
        """log E[λ^F exp(−λ)], with λ = e^t g: a Poisson probability, averaged over g, without its 1 / F!."""

    @abstractmethod
    def draw(self, key: Array, params: Params, eta: Array) -> Array:
        """log g, in the shape of η: (category, row)."""

    def sites(self, sites: Sites, intercept: Array, *, has_predictor: bool) -> None:
        """Declare the scatter's own parameters. Their priors may depend on the centred `intercept`."""
        return

    def start(self, log_concentration: np.ndarray) -> Params:
        """Unconstrained starting values, given those of a Dirichlet. Sites that are left out start at zero."""
        return {"bias": log_concentration - (0 if self.sets_concentration else log_concentration.mean())}

    def rough_log_cell(self, params: Params, counts: Array, eta: Array, t: Array) -> Array:
        """A cheaper approximation, which serves only to find where a row's integrand peaks."""
        return self.log_cell(params, counts, eta, t)

    def log_normaliser(self, params: Params) -> Array | float:
        """What is added once to each row's log probability."""
        return 0.0

    def shifted(self, params: Params, eta: Any) -> Params:
        """The parameters that have a constant η, (category,), built in."""
        return params | {"bias": params["bias"] + eta}

    @property
    def integrand(self) -> Integrand:
        return CellIntegrand(self)


@dataclass(frozen=True, eq=False)
class NoScatter(Scatter):
    """g = exp(b + η) exactly."""

    start_loadings = 1.0

    def log_cell(self, params: Params, counts: Array, eta: Array, t: Array) -> Array:
        return counts * (params["bias"] + eta + t) - bounded_exp(params["bias"] + eta + t)

    def draw(self, key: Array, params: Params, eta: Array) -> Array:
        return params["bias"] + eta

    @property
    def integrand(self) -> Integrand:
        return MultinomialIntegrand()


@dataclass(frozen=True, eq=False)
class DirichletScatter(Scatter):
    """g ~ Gamma(exp(b + η), 1), so that q is Dirichlet. A category's dispersion is tied to its abundance."""

    sets_concentration = follows_predictor = True
    start_loadings = 0.6

    def log_cell(self, params: Params, counts: Array, eta: Array, t: Array) -> Array:
        return log_negative_binomial(counts, params["bias"] + eta, params["bias"] + eta + t)

    def draw(self, key: Array, params: Params, eta: Array) -> Array:
        return jax.random.loggamma(key, bounded_exp(params["bias"] + eta))

    @property
    def integrand(self) -> Integrand:
        return DirichletIntegrand()


@dataclass(frozen=True, eq=False)
class ScaledScatter(Scatter):
    """g is a gamma variable with mean exp(b + η) and shape exp(c + ρη). With c = b and ρ = 1 it is the Dirichlet's."""

    follows_predictor = True

    def sites(self, sites: Sites, intercept: Array, *, has_predictor: bool) -> None:
        mean = sites.location("shape_mean", 0.0, 3.0, fixed=0.0)
        slope = sites.location("shape_slope", 0.5, 0.5, fixed=0.0)
        scale = sites.scale("shape_scale", 1.0, fixed=2.0)
        sites.by_category(
            "log_shape", mean + slope * intercept, scale, "N(shape_mean + shape_slope × bias, shape_scale²)"
        )
        if has_predictor:
            sites.parameter("shape_exponent", dist.Normal(0.5, 0.5 * sites.prior.width))

    def start(self, log_concentration: np.ndarray) -> Params:
        # Halfway between the Dirichlet's tie and none, which is the prior's centre.
        log_shape = (log_concentration + np.average(log_concentration, weights=np.exp(log_concentration / 2))) / 2
        return super().start(log_concentration) | {"log_shape": log_shape, "shape_exponent": np.array(0.5)}

    def _log_shape(self, params: Params, eta: Array) -> Array:
        return (
            params["log_shape"] + params["shape_exponent"] * eta if "shape_exponent" in params else params["log_shape"]
        )

    def shifted(self, params: Params, eta: Any) -> Params:
        return super().shifted(params, eta) | {"log_shape": self._log_shape(params, eta)}

    def log_cell(self, params: Params, counts: Array, eta: Array, t: Array) -> Array:
        return log_negative_binomial(counts, self._log_shape(params, eta), params["bias"] + eta + t)

    def draw(self, key: Array, params: Params, eta: Array) -> Array:
        log_shape = self._log_shape(params, eta)
        return params["bias"] + eta - log_shape + jax.random.loggamma(key, bounded_exp(log_shape), eta.shape)


@dataclass(frozen=True, eq=False)
class NormalScatter(Scatter):
    """log g ~ N(b + η, σ²), with a σ for each category. A cell is a Gauss–Hermite sum around its integrand's mode."""

    n_nodes = lognormal.N_NODES

    def sites(self, sites: Sites, intercept: Array, *, has_predictor: bool) -> None:
        mean = sites.location("sd_mean", 0.0, 1.5, fixed=0.0)
        slope = sites.location("sd_slope", 0.0, 0.25, fixed=0.0)
        scale = sites.scale("sd_scale", 0.5, fixed=1.0)
        sites.by_category("log_sd", mean + slope * intercept, scale, "N(sd_mean + sd_slope × bias, sd_scale²)")

    def start(self, log_concentration: np.ndarray) -> Params:
        log_shape = ScaledScatter().start(log_concentration)["log_shape"]
        return super().start(log_concentration) | {"log_sd": np.log(np.log1p(np.exp(-log_shape))) / 2}

    def rough_log_cell(self, params: Params, counts: Array, eta: Array, t: Array) -> Array:
        return lognormal.laplace(counts, params["bias"] + eta + t, params["log_sd"])[0]

    def log_cell(self, params: Params, counts: Array, eta: Array, t: Array) -> Array:
        return lognormal.log_poisson_lognormal(counts, params["bias"] + eta + t, params["log_sd"])

    def draw(self, key: Array, params: Params, eta: Array) -> Array:
        return params["bias"] + eta + jnp.exp(params["log_sd"]) * jax.random.normal(key, eta.shape)


@dataclass(frozen=True, eq=False)
class ZeroInflated(Scatter):
    """g_i is zero with probability π_i, and otherwise follows another scatter, given that some g_i is not zero."""

    inner: Scatter

    def __post_init__(self) -> None:
        vars(self).update(
            {
                name: getattr(self.inner, name)
                for name in ("sets_concentration", "follows_predictor", "n_nodes", "start_loadings")
            }
        )

    def sites(self, sites: Sites, intercept: Array, *, has_predictor: bool) -> None:
        self.inner.sites(sites, intercept, has_predictor=has_predictor)
        mean, scale = sites.location("zero_mean", -2.0, 2.0, fixed=-2.0), sites.scale("zero_scale", 1.0, fixed=2.0)
        sites.by_category("zero_logit", mean, scale, "N(zero_mean, zero_scale²)")

    def start(self, log_concentration: np.ndarray) -> Params:
        return self.inner.start(log_concentration) | {"zero_logit": np.full_like(log_concentration, -2.0)}

    def shifted(self, params: Params, eta: Any) -> Params:
        return self.inner.shifted(params, eta)

    def _inflated(self, params: Params, counts: Array, cell: Array) -> Array:
        logit = params["zero_logit"]
        return jnp.where(counts > 0, cell, logit + softplus(cell - logit)) - softplus(logit)

    def log_cell(self, params: Params, counts: Array, eta: Array, t: Array) -> Array:
        return self._inflated(params, counts, self.inner.log_cell(params, counts, eta, t))

    def rough_log_cell(self, params: Params, counts: Array, eta: Array, t: Array) -> Array:
        return self._inflated(params, counts, self.inner.rough_log_cell(params, counts, eta, t))

    def log_normaliser(self, params: Params) -> Array:
        return -jnp.log(-jnp.expm1(-softplus(-params["zero_logit"]).sum()))

    def draw(self, key: Array, params: Params, eta: Array) -> Array:
        inner_key, first_key, zero_key = jax.random.split(key, 3)
        # Drawing the first category that is not zero, and then the later ones freely, needs no rejection.
        log_zero = jax.nn.log_sigmoid(logit := params["zero_logit"])
        first = jax.random.categorical(first_key, (jnp.cumsum(log_zero, 0) - logit)[:, 0], shape=eta.shape[1:])
        place, chance = jnp.arange(len(eta))[:, None], jax.random.uniform(zero_key, eta.shape)
        present = (place == first) | ((place > first) & (chance > jnp.exp(log_zero)))
        return jnp.where(present, self.inner.draw(inner_key, params, eta), -jnp.inf)
