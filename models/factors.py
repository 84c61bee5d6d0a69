"""The lecture's factor model: X = UVᵀ + noise, with most entries missing."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist

from ..data import Ratings, as_ratings
from ..data.errors import require_at_most, require_integer
from ..data.limits import MAX_LATENTS
from .parts.intercepts import require_scale
from .specs import register

#: The gamma priors, as (shape, rate), in units of the values' standard deviation.
NOISE_PRIOR, SCALE_PRIOR = (1.0, 0.001), (1.0, 0.01)


class SideDesign(NamedTuple):
    """What the model knows of the rows, or of the columns, before it sees their values."""

    features: Any  # (line, 2): one, and the standardised log of the number of values
    has_offset: bool
    freedom: float | None


@register()
@dataclass(frozen=True)
class FactorModel:
    """x_mn = u_m · v_n + a_m + b_n + N(0, 1/τ), for values scaled to mean 0 and standard deviation 1.

    Each coordinate k of a row's (u, a), and likewise of a column's (v, b), is N(c_k + d_k f, 1/λ_k). Here f is the
    line's standardised log number of values, since what is rated often is not rated like the rest. The priors are
    τ ~ Gamma(1, 0.001), λ_k ~ Gamma(1, 0.01) and c_k, d_k ~ N(0, 1/λ_k).

    Call it on anything that `factorize` takes. Sites: ``noise_precision``; ``row_precision``, ``row_trend`` and
    ``row_vectors``, each with the factors and then the offset on its last axis; the same for ``column``; ``values``.
    Deterministic: ``noise``, in the values' own units.

    Parameters
    ----------
    rank : int
    source_df : float, optional
        Give the rows' factors, the sources, independent Student priors with this many degrees of freedom, and the
        rows no offsets. That fixes the rotation, and so unmixes them.

    Examples
    --------
    >>> import jax
    >>> predictive = numpyro.infer.Predictive(FactorModel(2), num_samples=5)
    >>> predictive(jax.random.key(0), [[1.5, 2.0], [np.nan, 3.5]])["row_vectors"].shape
    (5, 2, 3)
    """

    rank: int = 10
    source_df: float | None = None

    def __post_init__(self) -> None:
        require_integer("rank", self.rank, 0)
        require_at_most("factors", self.rank, MAX_LATENTS)
        require_scale("source_df", self.source_df)

    def designs(self, ratings: Ratings) -> tuple[SideDesign, SideDesign]:
        def features(sizes: np.ndarray) -> np.ndarray:
            logs = np.log(np.maximum(sizes, 1))
            return np.column_stack([np.ones(len(logs)), (logs - logs.mean()) / max(logs.std(), 0.5)])

        rows, columns = (features(np.diff(matrix.indptr)) for matrix in (ratings.matrix, ratings.transposed))
        return SideDesign(rows, self.source_df is None, self.source_df), SideDesign(columns, True, None)

    def describe_priors(self) -> dict[str, str]:
        sources = {} if self.source_df is None else {"sources": f"Student({self.source_df:g})"}
        return {"noise_precision": f"Gamma{NOISE_PRIOR}", "precision": f"Gamma{SCALE_PRIOR}", **sources}

    def __call__(self, data: Any) -> None:
        ratings = as_ratings(data)
        (mean, scale), matrix = ratings.moments, ratings.matrix
        lines = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)), np.array(matrix.indices)
        products, offsets = 1.0, 0.0
        for side, design, line in zip(("row", "column"), self.designs(ratings), lines, strict=True):
            precision = numpyro.sample(f"{side}_precision", dist.Gamma(*SCALE_PRIOR).expand([self.rank + 1]).to_event())
            spread = precision**-0.5
            centre = design.features @ numpyro.sample(
                f"{side}_trend", dist.Normal(jnp.zeros((2, 1)), spread).to_event()
            )
            prior = (
                dist.Normal(centre, spread) if design.freedom is None else dist.StudentT(design.freedom, centre, spread)
            )
            vectors = numpyro.sample(f"{side}_vectors", prior.to_event())[line]
            products, offsets = products * vectors[:, :-1], offsets + design.has_offset * vectors[:, -1]
        noise = numpyro.deterministic(
            "noise", scale * numpyro.sample("noise_precision", dist.Gamma(*NOISE_PRIOR)) ** -0.5
        )
        expected = mean + scale * (jnp.sum(products, 1) + offsets)
        numpyro.sample("values", dist.Normal(expected, noise), obs=np.array(matrix.data))
