"""Measurements with one mean and one variance."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass
from numpyro import distributions as dist

from ...data import InputError, Throws
from ..base import Params
from ..kernels.special import log_rising
from .base import PRIOR_WIDTH, Marginal, Segment

#: The median of |x − y| for two standard normal variables.
_MEDIAN_GAP = 0.9539


def noise_of(values: np.ndarray) -> float:
    """A standard deviation from the gaps between neighbours, which changes of level hardly touch."""
    gaps = np.abs(np.diff(values))
    noise = np.median(gaps) / _MEDIAN_GAP or np.sqrt(np.mean(gaps**2) / 2)  # the median is zero if most values are tied
    return float(max(noise, 1e-6 * values.std()))  # sums of squares cannot resolve less


@register_dataclass
@dataclass(frozen=True, eq=False)
class Normal(Segment):
    """x ~ N(μ, σ²), with μ ~ N(mean, σ² / weight) and sd² / σ² ~ χ²(df) / df.

    So the prior on μ is worth `weight` steps, and that on σ `df` steps. The statistics are the sums of 1, z and z², for
    z = (x − mean) / sd.
    """

    mean: Any
    weight: Any
    sd: Any
    df: Any

    name = "normal"
    supports: ClassVar = {"mean": dist.constraints.real, "sd": dist.constraints.positive}

    @classmethod
    def for_series(cls, throws: Throws, prior: Mapping[str, Any]) -> Self:
        values = throws.values
        sd = noise_of(values) if np.ptp(values) else abs(float(values[0])) or 1.0
        weight = sd**2 / (PRIOR_WIDTH * max(float(values.var()), sd**2))
        return cls(float(values.mean()), weight, sd, 5.0)._with_prior(prior)

    def _require(self, name: str, value: Any) -> None:
        if name != "mean":
            super()._require(name, value)
        elif not (isinstance(value, Real) and math.isfinite(value)):
            raise InputError(f"mean must be a number, not {value!r}.")

    def __str__(self) -> str:
        return f"Normal-inverse-χ²(mean {self.mean:.4g}, weight {self.weight:.3g}, sd {self.sd:.4g}, df {self.df:g})"

    def statistics(self, throws: Throws, steps: slice = slice(None)) -> np.ndarray:
        return np.vander((throws.values[steps] - self.mean) / self.sd, 3, increasing=True)

    def _posterior(self, statistics: Any) -> tuple[Any, Any, Any, Any]:
        """The mean of z, its weight, the degrees of freedom and the sum of squares, each with the prior's share."""
        n, first, second = statistics
        weight = self.weight + n
        squares = (self.df + second - first**2 / weight).clip(self.df / 2)  # only rounding takes it below df
        return first / weight, weight, self.df + n, squares

    def log_base(self, statistics: Array) -> Array:
        return -statistics[0] * jnp.log(math.sqrt(2 * math.pi) * self.sd)

    def log_marginal(self, statistics: Array) -> Array:
        _, weight, df, squares = self._posterior(statistics)
        logs = jnp.log(self.weight / weight) + self.df * jnp.log(self.df / 2) - df * jnp.log(squares / 2)
        return log_rising(self.df / 2, statistics[0] / 2) + logs / 2

    def natural(self, params: Params) -> Any:
        xp = params["sd"].__array_namespace__()
        mean, precision = (params["mean"] - self.mean) / self.sd, (self.sd / params["sd"]) ** 2
        return xp.stack([(xp.log(precision) - precision * mean**2) / 2, precision * mean, -precision / 2], axis=-1)

    def log_prior(self, params: Params) -> Array:
        precision = (self.sd / params["sd"]) ** 2
        of_sd = dist.Gamma(self.df / 2, self.df / 2).log_prob(precision) + jnp.log(2 * precision / params["sd"])
        return of_sd + dist.Normal(self.mean, params["sd"] / jnp.sqrt(self.weight)).log_prob(params["mean"])

    def draw(self, statistics: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        mean, weight, df, squares = self._posterior(statistics)
        sd = self.sd * np.sqrt(squares / rng.chisquare(df))
        return {"mean": rng.normal(self.mean + self.sd * mean, sd / np.sqrt(weight)), "sd": sd}

    def marginals(self, statistics: np.ndarray) -> list[Marginal]:
        mean, weight, df, squares = self._posterior(statistics[:, None])
        return [
            Marginal("t", (df, self.mean + self.sd * mean, self.sd * np.sqrt(squares / (df * weight)))),
            Marginal("gengamma", (df / 2, -2, 0, self.sd * np.sqrt(squares / 2))),
        ]
