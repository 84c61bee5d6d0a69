"""Add up the separately estimated parts of a marginal likelihood, and their errors."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ...data import Counts
from ...models import Model
from ..core.tracing import layout_of
from ..fitting.result import Fit
from ..fitting.rows import Average, Member
from .estimators import Mass
from .result import MarginalLikelihood


class Part(NamedTuple):
    label: str
    model: Model  # whose sites the mass's draws are
    mass: Mass

    def scaled(self, label: str, log_factor: float) -> Part:
        return Part(label, self.model, self.mass._replace(log_value=self.mass.log_value + log_factor))

    def average(self, counts: Counts) -> Average:
        layout = layout_of(self.model.program, self.model.design(counts))
        return Average([Member(self.model, layout.unflatten(draw), 1.0) for draw in self.mass.draws], counts.categories)


def add_up(fit: Fit, method: str, seed: int, parts: list[Part]) -> MarginalLikelihood:
    counts = fit.fitted_counts()
    values, errors = np.array([part.mass[:2] for part in parts], float).T
    with np.errstate(invalid="ignore"):
        total = float(logsumexp(values))
        weights = softmax(values) if np.isfinite(total) else np.full(len(parts), 1 / len(parts))
        # A minor part with a large error could still be a major one, so each is raised by its own error.
        raised = np.logaddexp(np.log1p(-weights.clip(max=1 - 1e-16)), values - total + errors)
    error = float(np.linalg.norm(raised[values != -np.inf]))
    shares: dict[str, float] = {}
    for part, weight in zip(parts, weights, strict=True):
        shares[part.label] = shares.get(part.label, 0.0) + float(weight)
    average = Average.pooled([part.average(counts) for part in parts], weights)
    if not average.members:
        average = Average([Member(fit.model, fit.sites, 1.0)], fit.categories)
    return MarginalLikelihood(total, error, method, _is_credible(total, error, counts), fit, seed, shares, average)


def _is_credible(log_value: float, error: float, counts: Counts) -> bool:
    """The probability of whole counts is at most one. An error larger than the value itself says nothing of it."""
    impossible = counts.is_whole and log_value > 3 * error + 1e-9
    return bool(np.isfinite(log_value) and error <= max(abs(log_value), 1.0) and not impossible)
