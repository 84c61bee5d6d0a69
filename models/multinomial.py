"""The paper's null model: every die is the same."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from scipy.special import softmax

from ..data import Counts
from .base import Params
from .kernels.tables import PairTable, distinct_rows
from .priors import BIAS_SCALE, require_scale
from .rows import Family, log_given


@dataclass(frozen=True, eq=False)
class Multinomial(Family):
    """Every row has the same probabilities, q = softmax(b), with b_i ~ N(0, bias_scale²).

    Sites: ``bias`` (category), ``counts``; deterministic: ``mean`` (category).

    Examples
    --------
    >>> import dicefactory as dice
    >>> round(dice.fit(Multinomial(), dice.example("toy1"), objective="evidence").log_evidence, 2)
    -38.19
    """

    bias_scale: float | None = None

    unimodal = True
    n_redundant = 1

    def __post_init__(self) -> None:
        require_scale("bias_scale", self.bias_scale)

    @property
    def name(self) -> str:
        return "Multinomial"

    @property
    def family(self) -> str:
        return "multinomials"

    @property
    def _scale(self) -> float:
        return self.bias_scale or BIAS_SCALE

    def priors(self, n_categories: int) -> dict[str, dist.Distribution]:
        return {"bias": dist.Normal(0.0, self._scale).expand([n_categories]).to_event()}

    def shapes(self, counts: Counts) -> dict[str, tuple[int, ...]]:
        return {"bias": (counts.shape[1],)}

    def log_sequence_prob(self, params: Params, table: PairTable) -> Array:
        return table.counts @ jax.nn.log_softmax(params["bias"])

    def draw_log_q(self, key: Array, params: Params, n_rows: int) -> Array:
        return jnp.tile(jax.nn.log_softmax(params["bias"]), (n_rows, 1))

    def row_means(self, params: Params, table: PairTable) -> Array:
        return jnp.tile(jax.nn.softmax(params["bias"]), (len(table.multiplicity), 1))

    def starts(self, counts: Counts, rng: np.random.Generator) -> Iterator[Params]:
        yield self.canonical({"bias": np.log(distinct_rows(counts).pooled_mean)})

    def _expected(self, stack: Params, table: PairTable, weights: Array) -> Array:
        return (table.totals @ weights)[:, None] * jax.nn.softmax(stack["bias"])

    def stacked_step_scales(self, stack: Params, table: PairTable, weights: Array, floor: Array) -> Params:
        return {"bias": 1 / (self._expected(stack, table, weights) + floor)}

    def improve(self, stack: Params, table: PairTable, weights: Array, prior_weight: Array) -> Params:
        # At the mode, expected counts equal observed counts less the prior's pull.
        pull = prior_weight * self.prior_gradient(stack, table.n_categories)["bias"]
        expected = self._expected(stack, table, weights)
        damping = prior_weight / self._scale**2 + 1e-9
        target = jnp.maximum((table.counts.T @ weights).T + pull + damping, (expected + damping) / 4)
        bias = stack["bias"] + jnp.log(target / (expected + damping))
        return {"bias": bias - bias.mean(1, keepdims=True)}

    def work(self, counts: Counts) -> float:
        return 3.0 * distinct_rows(counts).matrix.nnz + 10.0 * counts.shape[1]

    def canonical(self, params: Params) -> Params:
        return {"bias": params["bias"] - params["bias"].mean()}

    def signature(self, params: Params) -> np.ndarray:
        return np.sqrt(softmax(params["bias"], axis=-1))

    def describe(self, params: Params, table: Any = None) -> dict[str, Array]:
        return {"mean": jax.nn.softmax(params["bias"])}

    @property
    def dims(self) -> Mapping[str, tuple[str, ...]]:
        return {"mean": ("category",)}

    def encode(self, values: Mapping[str, Any]) -> Params:
        return {"bias": log_given(values, "mean", 1, normalise=True)}

    def describe_priors(self) -> dict[str, str]:
        return {"bias": f"N(0, {self._scale:.3g}²)"}

    def with_prior_width(self, factor: float) -> "Multinomial":
        return replace(self, bias_scale=factor * self._scale)
