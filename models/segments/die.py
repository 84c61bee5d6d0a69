"""Throws of one unknown die."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.tree_util import register_dataclass
from numpyro import distributions as dist

from ...data import InputError, Throws
from ..base import Params
from ..kernels.special import log_rising
from .base import Marginal, Segment


def per_face(name: str, values: Any, faces: Any) -> np.ndarray:
    """One number for each face, from one for all, a list in the faces' order, or a dict or Series by face."""
    if hasattr(values, "keys"):
        if set(values.keys()) != set(faces):
            raise InputError(f"{name} must name exactly the faces {list(faces)}.")
        values = list(map(dict(values.items()).get, faces))
    array = np.asarray(values, float)
    if array.shape not in ((), (len(faces),)) or not np.all(np.isfinite(array) & (array >= 0)):
        raise InputError(f"{name} must be one number, or one for each of the {len(faces)} faces; none negative.")
    return np.broadcast_to(array, len(faces)).copy()


def pseudocounts(alpha: Any, faces: Any) -> np.ndarray:
    if not np.all((array := per_face("alpha", alpha, faces)) >= 1e-12):
        raise InputError("alpha must be positive.")
    return array


@register_dataclass
@dataclass(frozen=True, eq=False)
class Die(Segment):
    """Each step is multinomial, with q ~ Dirichlet(alpha). The statistics are the faces' counts n_f, and

    L = Γ(A) / Γ(n + A) × Π_f Γ(n_f + α_f) / Γ(α_f),   where n = Σ n_f and A = Σ α_f.
    """

    alpha: Any

    name = "die"
    supports: ClassVar = {"q": dist.constraints.simplex}

    @classmethod
    def for_series(cls, throws: Throws, prior: Mapping[str, Any]) -> Self:
        if set(prior) - {"alpha"}:
            raise InputError("A die's prior has only 'alpha'. For the settings of another model, name it with model=.")
        return cls(pseudocounts(prior.get("alpha", 1.0), throws.faces))

    def __str__(self) -> str:
        alpha = self.alpha[:1] if np.ptp(self.alpha) == 0 else self.alpha
        shown = ", ".join([*map("{:g}".format, alpha[:8]), *["..."] * (len(alpha) > 8)])
        return f"{len(self.alpha):,} faces ~ Dirichlet({shown})"

    def statistics(self, throws: Throws, steps: slice = slice(None)) -> np.ndarray:
        return throws.counts.matrix[steps].toarray()

    def log_base(self, statistics: Array) -> Array:
        return gammaln(statistics.sum(0) + 1) - gammaln(statistics + 1).sum(0)

    def log_marginal(self, statistics: Array) -> Array:
        faces = log_rising(self._along(statistics), statistics).sum(0)
        return faces - log_rising(self.alpha.sum(), statistics.sum(0))

    def predictive(self, face: Any, seen: Any, n_throws: Any) -> Any:
        """What one more throw multiplies L by, if `seen` of the `n_throws` so far had its face."""
        return (self.alpha[face] + seen) / (self.alpha.sum() + n_throws)

    def natural(self, params: Params) -> Any:
        return params["q"].__array_namespace__().log(params["q"])

    def log_prior(self, params: Params) -> Array:
        return dist.Dirichlet(self.alpha).log_prob(params["q"])

    def draw(self, statistics: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        weights = np.moveaxis(rng.gamma(self._along(statistics) + statistics), 0, -1) + 1e-200  # no log of zero
        return {"q": weights / weights.sum(-1, keepdims=True)}

    def marginals(self, statistics: np.ndarray) -> list[Marginal]:
        own = self._along(statistics) + statistics
        return [Marginal("beta", (own, own.sum(0) - own))]

    def labels(self, throws: Throws) -> list[Any]:
        return list(throws.faces)

    def _along(self, statistics: Any) -> Any:
        return self.alpha.reshape(-1, *[1] * (statistics.ndim - 1))

    # -- Single throws need no table of steps × faces

    def log_constant(self, throws: Throws) -> float:
        return super().log_constant(throws) if throws.codes is None else 0.0

    def log_prefixes(self, throws: Throws, direction: int) -> np.ndarray:
        if throws.codes is None:
            return super().log_prefixes(throws, direction)
        codes, factors = throws.codes[::direction], np.ones(len(throws))
        ends = (len(codes) - np.cumsum(throws.totals[::-1])[::-1]).astype(int)
        unknown, *by_face = np.split(np.argsort(codes, kind="stable"), ends)
        for face, steps in enumerate(by_face):
            n_throws = steps - np.searchsorted(unknown, steps) if len(unknown) else steps
            factors[steps] = self.predictive(face, np.arange(len(steps), dtype=float), n_throws)
        return np.cumsum(np.log(factors, out=factors), out=factors)

    def cumulative(self, throws: Throws) -> np.ndarray:
        return throws.cumulative

    def summed(self, throws: Throws, starts: np.ndarray) -> np.ndarray:
        if throws.codes is None:
            return np.diff(throws.cumulative[np.r_[0, starts, len(throws)]], axis=0)
        pieces = np.split(throws.codes + 1, starts)
        return np.array([np.bincount(own, minlength=len(throws.faces) + 1)[1:] for own in pieces], float)
