"""Fixed priors on the intercepts, for users who do not want their scale learnt."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist
from numpyro.distributions import constraints

from ...data import InputError
from ...data.errors import require_positive
from ..specs import in_words, register

#: The spread of log mean probabilities across categories, where it is not learnt.
BIAS_SCALE = 2.0


class InterceptPrior(Protocol):
    """A distribution for the vector of intercepts. Its ``str`` says what it is."""

    def distribution(self, n_categories: int) -> dist.Distribution: ...

    def widened(self, factor: float) -> InterceptPrior:
        """A prior that is `factor` times as wide."""


@dataclass(frozen=True)
class NormalPrior:
    scale: float = BIAS_SCALE

    def __str__(self) -> str:
        return f"N(0, {self.scale:.3g}²)"

    def distribution(self, n_categories: int) -> dist.Distribution:
        return dist.Normal(0.0, self.scale).expand([n_categories]).to_event()

    def widened(self, factor: float) -> NormalPrior:
        return NormalPrior(factor * self.scale)


@register()
@dataclass(frozen=True)
class ConcentrationPrior:
    """A fixed prior on a Dirichlet's u = αm.

    m is the softmax of independent N(0, mean_scale²) values, as in the other families, and
    log α ~ N(log alpha_median, alpha_scale²). By default, α from 0.01 to a million lies within two standard
    deviations, however many categories there are.
    """

    mean_scale: float = BIAS_SCALE
    alpha_median: float = 100.0
    alpha_scale: float = math.log(100.0)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_positive(name, value)

    def __str__(self) -> str:
        return (
            f"m = softmax of N(0, {self.mean_scale:.3g}²), "
            f"log α ~ N(log {self.alpha_median:.3g}, {self.alpha_scale:.3g}²)"
        )

    def distribution(self, n_categories: int) -> dist.Distribution:
        return LogConcentration(self, n_categories)

    def widened(self, factor: float) -> ConcentrationPrior:
        return replace(self, mean_scale=factor * self.mean_scale, alpha_scale=factor * self.alpha_scale)


class LogConcentration(dist.Distribution):
    """The distribution of the vector log u under a `ConcentrationPrior`."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector
    pytree_aux_fields = ("prior",)

    def __init__(self, prior: ConcentrationPrior, n_categories: int) -> None:
        self.prior = prior
        super().__init__(event_shape=(n_categories,))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        noise = jax.random.normal(key, (*sample_shape, self.event_shape[0] + 1))
        log_alpha = math.log(self.prior.alpha_median) + self.prior.alpha_scale * noise[..., :1]
        return log_alpha + jax.nn.log_softmax(self.prior.mean_scale * noise[..., 1:])

    def log_prob(self, value: Array) -> Array:
        size, prior = self.event_shape[0], self.prior
        centred = (value - value.mean(-1, keepdims=True)) / prior.mean_scale
        alpha = (jax.nn.logsumexp(value, -1) - math.log(prior.alpha_median)) / prior.alpha_scale
        # Raising log α by one moves log u a distance √size along the diagonal.
        normaliser = (size - 1) * math.log(prior.mean_scale) + math.log(prior.alpha_scale * math.sqrt(size))
        return -0.5 * (jnp.sum(centred**2, -1) + alpha**2 + size * math.log(2 * math.pi)) - normaliser


@dataclass(frozen=True)
class EachConcentration:
    """The distribution of the vector log u, given one for each u_i."""

    each: dist.Distribution

    def __str__(self) -> str:
        return f"u_i ~ {in_words(self.each)}"

    def distribution(self, n_categories: int) -> dist.Distribution:
        if self.each.batch_shape not in ((), (1,), (n_categories,)):
            raise InputError(f"The prior has shape {self.each.batch_shape}, but there are {n_categories} categories.")
        logarithm = dist.transforms.ExpTransform().inv
        return dist.TransformedDistribution(self.each.expand([n_categories]), logarithm).to_event(1)

    def widened(self, factor: float) -> EachConcentration:
        if isinstance(each := self.each, dist.LogNormal):
            return EachConcentration(dist.LogNormal(each.loc, factor * each.scale))
        if isinstance(each, dist.Gamma):
            return EachConcentration(dist.Gamma(each.concentration / factor**2, each.rate / factor**2))
        raise InputError(f"A {type(each).__name__} prior cannot be widened; compare other priors by hand.")


type AnyConcentrationPrior = dist.Distribution | ConcentrationPrior | None


def on_concentration(prior: Any) -> InterceptPrior | None:
    """The fixed prior on log u that a user's `concentration_prior` stands for."""
    if prior is None or isinstance(prior, ConcentrationPrior):
        return prior
    support: Any = prior.support if isinstance(prior, dist.Distribution) else None
    if getattr(support, "lower_bound", None) != 0 or hasattr(support, "upper_bound") or support.is_discrete:
        raise InputError(
            "concentration_prior must be a NumPyro distribution over all positive numbers, "
            "such as LogNormal(0, 1.5) or Gamma(0.1, 0.1)."
        )
    return EachConcentration(prior)


def on_bias(scale: float | None) -> InterceptPrior | None:
    """The fixed prior that a user's `bias_scale` stands for."""
    require_scale("bias_scale", scale)
    return None if scale is None else NormalPrior(scale)


def require_scale(name: str, value: object) -> None:
    """A scale is positive, or None for the default."""
    if value is not None:
        require_positive(name, value)
