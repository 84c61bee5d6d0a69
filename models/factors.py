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

#: The gamma prior of the noise's precision, as (shape, rate). Like the scales, it is for standardised values.
NOISE_PRIOR = (1.0, 0.001)
#: The width of the half-normal priors on τ and on the offsets' scales, and the first parameter of δ's beta prior.
TYPICAL_SCALE, DECAY_PRIOR = 1.0, 4.0
#: A factor's own λ² is a χ² with this many degrees of freedom, over its mean. With one, λ would be half-normal, and
#: surplus factors would sit just below what the values can refute and take up to 4% of the noise.
FACTOR_FREEDOM = 0.2


def factor_widths(scale: Any, decay: Any, rank: int) -> Any:
    """τδʰ for each factor h. The floor is far below any noise, and keeps a long run of powers from underflowing."""
    return scale * decay ** np.arange(rank) + 1e-9


class SideDesign(NamedTuple):
    """What the model knows of the rows, or of the columns, before it sees their values."""

    features: Any  # (line, 2): one, and the standardised log of the number of values
    has_offset: bool
    freedom: float | None
    shrinks: bool  # whether its factors' scales are learnt; if not, they are one

    @property
    def unseen(self) -> np.ndarray:
        """The features of a new line, which is taken to be like those with the fewest values."""
        return self.features.min(0)

    def used(self, size: int) -> np.ndarray:
        """One for each coordinate that enters the fit, and zero for an offset that does not."""
        return np.append(np.ones(size - 1), self.has_offset)


@register()
@dataclass(frozen=True)
class FactorModel:
    """x_mn = u_m · v_n + a_m + b_n + noise, for values scaled to mean 0 and standard deviation 1.

    Each coordinate h of a row's (u, a), and likewise of a column's (v, b), is N(c_h + d_h f, s_h²), with c_h and
    d_h ~ N(0, s_h²). Here f is the line's standardised log number of values, since what is rated often is not rated
    like the rest. The rows' factors have s_h = 1. The columns' shrink as a density network's loadings do:

        s_h = τ δ^h λ_h    τ ~ HalfNormal(1)    δ ~ Beta(4, 1)    λ_h² ~ Gamma(0.1, 0.1)

    Most of λ's prior lies near zero, which switches off a factor that the values do not need. The offsets have
    s ~ HalfNormal(1), and the noise's precision is Gamma(1, 0.001).

    Call it on anything that `factorize` takes. Sites: ``weight_scale`` (τ), ``weight_decay`` (δ), ``factor_variance``
    (λ²) and ``noise_precision``; ``row_offset_scale``; ``row_trend`` and ``row_vectors``, with the factors and then the
    offset on their last axis; the same three for ``column``; ``values``. Deterministic: ``noise``, in the values' own
    units, and ``row_precision`` and ``column_precision``, which are 1 / s².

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
        return SideDesign(rows, self.source_df is None, self.source_df, False), SideDesign(columns, True, None, True)

    def describe_priors(self) -> dict[str, str]:
        sources = {} if self.source_df is None else {"sources": f"Student({self.source_df:g})"}
        return {
            "noise_precision": f"Gamma{NOISE_PRIOR}",
            "factor_variance": f"Gamma({FACTOR_FREEDOM / 2:g}, {FACTOR_FREEDOM / 2:g})",
            "weight_scale": f"HalfNormal({TYPICAL_SCALE:g})",
            "weight_decay": f"Beta({DECAY_PRIOR:g}, 1)",
            "offset_scale": f"HalfNormal({TYPICAL_SCALE:g})",
            **sources,
        }

    def __call__(self, data: Any) -> None:
        ratings = as_ratings(data)
        (mean, scale), matrix = ratings.moments, ratings.matrix
        lines = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)), np.array(matrix.indices)
        widths = factor_widths(
            numpyro.sample("weight_scale", dist.HalfNormal(TYPICAL_SCALE)),
            numpyro.sample("weight_decay", dist.Beta(DECAY_PRIOR, 1.0)),
            self.rank,
        )
        local = dist.Gamma(FACTOR_FREEDOM / 2, FACTOR_FREEDOM / 2).expand([self.rank]).to_event()
        factor_scales = jnp.ones(self.rank), widths * jnp.sqrt(numpyro.sample("factor_variance", local))
        products, offsets = 1.0, 0.0
        for side, design, line, own in zip(("row", "column"), self.designs(ratings), lines, factor_scales, strict=True):
            spread = jnp.append(own, numpyro.sample(f"{side}_offset_scale", dist.HalfNormal(TYPICAL_SCALE)))
            numpyro.deterministic(f"{side}_precision", spread**-2)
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
