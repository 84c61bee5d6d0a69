"""Default priors, shared by every family so that comparisons weigh the models and not their priors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist
from numpyro.distributions import constraints

from ..data import InputError
from ..data.errors import require_positive
from .specs import in_words

#: The spread of log mean probabilities across categories.
BIAS_SCALE = 2.0
#: The change in a log probability for one standard deviation of a latent.
WEIGHT_SCALE = 1.0


@dataclass(frozen=True)
class ConcentrationPrior:
    """The default prior on a Dirichlet's u = αm.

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


type AnyConcentrationPrior = dist.Distribution | ConcentrationPrior | None


def concentration_distribution(prior: AnyConcentrationPrior, size: int) -> dist.Distribution:
    """The distribution of the vector log u, under the default prior or one for each u_i."""
    if prior is None or isinstance(prior, ConcentrationPrior):
        return LogConcentration(prior or ConcentrationPrior(), size)
    if prior.batch_shape not in ((), (1,), (size,)):
        raise InputError(f"The prior has shape {prior.batch_shape}, but there are {size} categories.")
    return dist.TransformedDistribution(prior.expand([size]), dist.transforms.ExpTransform().inv).to_event(1)


def concentration_in_words(prior: AnyConcentrationPrior) -> str:
    if prior is None or isinstance(prior, ConcentrationPrior):
        return str(prior or ConcentrationPrior())
    return f"u_i ~ {in_words(prior)}"


def widened_concentration(prior: AnyConcentrationPrior, factor: float) -> AnyConcentrationPrior:
    """A prior that is `factor` times as wide on the log scale."""
    if prior is None or isinstance(prior, ConcentrationPrior):
        prior = prior or ConcentrationPrior()
        return replace(prior, mean_scale=factor * prior.mean_scale, alpha_scale=factor * prior.alpha_scale)
    if isinstance(prior, dist.LogNormal):
        return dist.LogNormal(prior.loc, factor * prior.scale)
    if isinstance(prior, dist.Gamma):
        return dist.Gamma(prior.concentration / factor**2, prior.rate / factor**2)
    raise InputError(f"A {type(prior).__name__} prior cannot be widened; compare other priors by hand.")


def require_concentration_prior(prior: object) -> None:
    """Refuse anything but None, a `ConcentrationPrior`, or a scalar distribution on all of (0, ∞)."""
    if prior is None or isinstance(prior, ConcentrationPrior):
        return
    support = prior.support if isinstance(prior, dist.Distribution) else None
    if getattr(support, "lower_bound", None) != 0 or hasattr(support, "upper_bound") or support.is_discrete:  # type: ignore[union-attr]
        raise InputError(
            "concentration_prior must be a NumPyro distribution over all positive numbers, "
            "such as LogNormal(0, 1.5) or Gamma(0.1, 0.1)."
        )


def require_scale(name: str, value: object) -> None:
    """A scale is positive, or None for the default."""
    if value is not None:
        require_positive(name, value)
