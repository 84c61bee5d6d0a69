"""The cancer map: each group has its own rate, and the rates share one beta distribution."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from ..data import InputError
from ..data.errors import require_positive
from .base import Design, Params
from .parts.factory import Factory, Parts
from .parts.scatter import DirichletScatter
from .parts.summaries import ConcentrationSummary, log_given
from .specs import register


@register()
@dataclass(frozen=True, eq=False)
class BetaBinomial(Factory):
    """n_j ~ Binomial(N_j, θ_j) with θ_j ~ Beta(α, β): the Dirichlet model of the two counts (n, N − n).

    The priors are on the logit of the mean rate, log(α / β) ~ N(0, logit_scale²), and on roughly the standard
    deviation of the groups' logits, √(1/α + 1/β) ~ HalfCauchy(spread_scale). That suits rare and common events
    alike, and is flat where the groups hardly differ.

    Call it as ``model(events, trials)``, or on a table of two columns. Sites: ``log_concentration`` (log α, log β)
    and ``counts``; deterministic: ``alpha``, ``beta``, ``rate`` and ``spread``.

    Examples
    --------
    >>> import dicefactory as dice
    >>> round(float(dice.fit(BetaBinomial(), [[2, 8], [5, 5], [8, 2]]).params["rate"]), 2)
    0.5
    """

    zero_inflated: bool = field(default=False, init=False, repr=False)
    logit_scale: float = 5.0
    spread_scale: float = 1.0

    def __post_init__(self) -> None:
        require_positive("logit_scale", self.logit_scale)
        require_positive("spread_scale", self.spread_scale)
        super().__post_init__()

    def __call__(self, counts: Any = None, trials: Any = None, **new_rows: Any) -> None:
        both = counts if trials is None else np.column_stack([counts, np.subtract(trials, counts)])
        super().__call__(both, **new_rows)

    def parts(self) -> Parts:
        return Parts(DirichletScatter(), intercept_prior=_RatePrior(self.logit_scale, self.spread_scale))

    @property
    def summary(self) -> _RateSummary:
        return _RateSummary(self.program)


@dataclass(frozen=True, eq=False)
class _RateSummary(ConcentrationSummary):
    def priors(self, *, mixed: bool = False) -> dict[str, str]:
        return dict(zip(("rate", "spread"), super().priors()["concentration"].split("; "), strict=True))

    def dims(self) -> Mapping[str, tuple[str, ...]]:
        return {"log_concentration": ("category",), **dict.fromkeys(("alpha", "beta", "rate", "spread"), ())}

    def describe(self, params: Params, design: Design) -> dict[str, Array]:
        alpha, beta = jnp.exp(params["log_concentration"])
        return {"alpha": alpha, "beta": beta, "rate": alpha / (alpha + beta), "spread": jnp.sqrt(1 / alpha + 1 / beta)}

    def encode(self, values: Mapping[str, Any]) -> Params:
        return {"log_concentration": np.array([log_given(values, name, 0) for name in ("alpha", "beta")])}


@dataclass(frozen=True)
class _RatePrior:
    logit_scale: float
    spread_scale: float

    def __str__(self) -> str:
        return f"logit ~ N(0, {self.logit_scale:.3g}²); HalfCauchy({self.spread_scale:.3g})"

    def distribution(self, n_categories: int) -> dist.Distribution:
        if n_categories != 2:
            raise InputError(f"BetaBinomial takes two categories, events and the rest, not {n_categories}.")
        return _LogConcentrations(self.logit_scale, self.spread_scale)

    def widened(self, factor: float) -> _RatePrior:
        return _RatePrior(factor * self.logit_scale, factor * self.spread_scale)


def log_concentration(logit: Any, log_spread: Any) -> Array:
    """(log α, log β), along a new last axis."""
    return jnp.stack([jax.nn.softplus(logit), jax.nn.softplus(-logit)], -1) - 2 * log_spread[..., None]


class _LogConcentrations(dist.Distribution):
    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = dist.constraints.real_vector
    pytree_aux_fields = ("logit_scale", "spread_scale")

    def __init__(self, logit_scale: float, spread_scale: float) -> None:
        self.logit_scale, self.spread_scale = logit_scale, spread_scale
        super().__init__(event_shape=(2,))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        spread = dist.HalfCauchy(self.spread_scale).sample(second, sample_shape)
        return log_concentration(self.logit_scale * jax.random.normal(first, sample_shape), jnp.log(spread))

    def log_prob(self, value: Array) -> Array:
        log_spread = jax.nn.logsumexp(-value, -1) / 2
        logit = dist.Normal(0.0, self.logit_scale).log_prob(value[..., 0] - value[..., 1])
        # The map from (log α, log β) to the logit and the log spread halves every area.
        return logit + dist.HalfCauchy(self.spread_scale).log_prob(jnp.exp(log_spread)) + log_spread - math.log(2)
