"""Counts at one rate. A segment's statistics are its total count y and its total exposure e."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, xlogy
from jax.tree_util import register_dataclass
from numpyro import distributions as dist

from ...data import InputError, Throws
from ...data.errors import require_at_most
from ..base import Params
from ..kernels.special import log_rising
from .base import PRIOR_WIDTH, Marginal, Segment

#: Terms of size y log y cancel, and past this total their rounding would reach a hundredth of a nat.
MAX_TOTAL = 1e12


def _log_beta(a: Array, b: Array) -> Array:
    """At an extreme dispersion one argument is vast, and log-gammas of it would cancel. Only its log enters here."""
    low, high = jnp.minimum(a, b), jnp.maximum(a, b)
    return log_rising(1.0, low) - jnp.log(low) - log_rising(high, low)


@dataclass(frozen=True, eq=False)
class _Counts(Segment):
    mean: Any
    shape: Any

    supports: ClassVar = {"rate": dist.constraints.positive}

    def statistics(self, throws: Throws, steps: slice = slice(None)) -> np.ndarray:
        return np.column_stack([throws.values[steps], throws.exposures[steps]])

    @staticmethod
    def _typical(throws: Throws) -> tuple[float, float]:
        """The overall rate, and the shape of a gamma distribution with `PRIOR_WIDTH` times the rates' variance."""
        counts, exposures = throws.values, throws.exposures
        for wrong, reason in (
            ((counts < 0) | (counts % 1 != 0), 'is not a count; for measurements, use the model "normal"'),
            ((counts > 0) & (exposures == 0), "has no exposure"),
        ):
            if wrong.any():
                step = wrong.argmax()
                raise InputError(f"The value {counts[step]:g} at {str(throws.steps[step])!r} {reason}.")
        require_at_most("counts in all", counts.sum(), MAX_TOTAL, 'Use the model "normal".')
        mean, seen = max(counts.sum(), 1) / exposures.sum(), exposures > 0
        squares = np.sum((counts - mean * exposures)[seen] ** 2 / exposures[seen])
        variance = max(squares, mean * seen.sum()) / exposures.sum()  # at least the Poisson's
        # Below a shape of one the prior would pile up at zero, and every run of zeros would look like a segment.
        return float(mean), float(max(mean**2 / (PRIOR_WIDTH * variance), 1))


@register_dataclass
@dataclass(frozen=True, eq=False)
class Poisson(_Counts):
    """count ~ Poisson(rate × exposure), where the rate has a gamma prior of that `mean` and `shape`."""

    name = "poisson"

    @classmethod
    def for_series(cls, throws: Throws, prior: Mapping[str, Any]) -> Self:
        return cls(*cls._typical(throws))._with_prior(prior)

    def __str__(self) -> str:
        return f"rate ~ Gamma(mean {self.mean:.4g}, shape {self.shape:.3g})"

    def _posterior(self, statistics: Any) -> tuple[Any, Any]:
        return self.shape + statistics[0], self.shape / self.mean + statistics[1]

    def log_base(self, statistics: Array) -> Array:
        return xlogy(*statistics) - gammaln(statistics[0] + 1)

    def log_marginal(self, statistics: Array) -> Array:
        shape, rate = self._posterior(statistics)
        prior = self.shape * jnp.log(self.shape / self.mean)
        return log_rising(self.shape, statistics[0]) + prior - shape * jnp.log(rate)

    def natural(self, params: Params) -> Any:
        xp = (rate := params["rate"]).__array_namespace__()
        return xp.stack([xp.log(rate), -rate], axis=-1)

    def log_prior(self, params: Params) -> Array:
        return dist.Gamma(self.shape, self.shape / self.mean).log_prob(params["rate"])

    def draw(self, statistics: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        shape, rate = self._posterior(statistics)
        return {"rate": (rng.gamma(shape) + 1e-200) / rate}

    def marginals(self, statistics: np.ndarray) -> list[Marginal]:
        shape, rate = self._posterior(statistics[:, None])
        return [Marginal("gamma", (shape, 0, 1 / rate))]


@register_dataclass
@dataclass(frozen=True, eq=False)
class NegativeBinomial(_Counts):
    """A count has the mean m = rate × exposure and, at the average exposure, the variance m + φm².

    All segments share the dispersion φ, with √φ ~ HalfCauchy(dispersion_scale). A count is the sum of those in each
    unit of its exposure, so its size is r × exposure, with r = 1 / (φ × the average exposure). The conjugate prior is

        rate / (rate + r) ~ Beta(shape × (1 + harmonic_mean / r), shape × (1 + r / mean)).

    With little dispersion that is `Poisson`'s prior. With much, 1 / rate has a gamma prior around 1 / harmonic_mean.
    """

    harmonic_mean: Any
    dispersion_scale: Any
    _: KW_ONLY
    average_exposure: Any
    dispersion: Any = 1.0

    name = "negative-binomial"

    @classmethod
    def for_series(cls, throws: Throws, prior: Mapping[str, Any]) -> Self:
        mean, shape = cls._typical(throws)
        # Over three steps at a time, and with one more count, so that a stray zero does not settle the harmonic mean.
        counts, exposures = (np.convolve(own, np.ones(3), "full") for own in (throws.values, throws.exposures))
        harmonic_mean = prior.get("mean", min(exposures.sum() / np.sum(exposures**2 / (counts + 1)), mean))
        average = float(throws.exposures.mean())
        return cls(mean, shape, 1.0, 1.0, average_exposure=average)._with_prior(
            {**prior, "harmonic_mean": prior.get("harmonic_mean", harmonic_mean)}
        )

    def __str__(self) -> str:
        return (
            f"rate ~ BetaPrime(mean {self.mean:.4g}, shape {self.shape:.3g}, harmonic_mean {self.harmonic_mean:.4g}); "
            f"√dispersion ~ HalfCauchy({self.dispersion_scale:g})"
        )

    def given(self, dispersion: Any) -> Self:
        return replace(self, dispersion=dispersion)

    def log_dispersion_prior(self) -> Any:
        """The density of √φ."""
        xp = self.dispersion.__array_namespace__()
        return xp.log(2 / np.pi * self.dispersion_scale / (self.dispersion_scale**2 + self.dispersion))

    @property
    def _size(self) -> Any:
        return 1 / (self.dispersion * self.average_exposure)

    def _posterior(self, statistics: Any) -> tuple[Any, Any]:
        prior = self.shape * (1 + self.harmonic_mean / self._size), self.shape * (1 + self._size / self.mean)
        return prior[0] + statistics[0], prior[1] + self._size * statistics[1]

    def log_base(self, statistics: Array) -> Array:
        count, exposure = statistics
        return log_rising(jnp.where(count > 0, self._size * exposure, 1), count) - gammaln(count + 1)

    def log_marginal(self, statistics: Array) -> Array:
        return _log_beta(*self._posterior(statistics)) - _log_beta(*self._posterior((0, 0)))

    def natural(self, params: Params) -> Any:
        xp = (rate := params["rate"]).__array_namespace__()
        return xp.stack([-xp.log1p(self._size / rate), -self._size * xp.log1p(rate / self._size)], axis=-1)

    def log_prior(self, params: Params) -> Array:
        a, b = self._posterior((0, 0))
        kernel = self.natural(params) @ jnp.array([a, b / self._size]) - jnp.log(params["rate"])
        return kernel - _log_beta(a, b)

    def draw(self, statistics: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        above, below = (rng.gamma(own) + 1e-100 for own in self._posterior(statistics))
        return {"rate": self._size * above / below}

    def marginals(self, statistics: np.ndarray) -> list[Marginal]:
        return [Marginal("betaprime", (*self._posterior(statistics[:, None]), 0, self._size))]
