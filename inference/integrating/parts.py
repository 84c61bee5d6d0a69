"""Add up the separately estimated parts of a marginal likelihood, and their errors."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ..fitting.result import Fit
from ..fitting.rows import Average, Member
from .estimators import Mass
from .result import MarginalLikelihood


class Part(NamedTuple):
    label: str
    mass: Mass
    members: list[Member]  # the hyperparameters that stand for it in predictions

    def scaled(self, label: str, log_factor: float) -> Part:
        return Part(label, self.mass._replace(log_value=self.mass.log_value + log_factor), self.members)


def add_up(fit: Fit, method: str, seed: int, parts: list[Part]) -> MarginalLikelihood:
    values = np.array([part.mass.log_value for part in parts])
    weights = softmax(values) if np.isfinite(values).any() else np.full(len(parts), 1 / len(parts))
    shares: dict[str, float] = {}
    for part, weight in zip(parts, weights, strict=True):
        shares[part.label] = shares.get(part.label, 0.0) + float(weight)
    errors = np.array([part.mass.error for part in parts])
    total = float(logsumexp(values))
    # A minor part with a large error could still be a major one, so each is raised by its own error.
    with np.errstate(invalid="ignore"):
        error = float(np.linalg.norm(np.logaddexp(np.log1p(-weights.clip(max=1 - 1e-16)), values - total + errors)))
    failed = sum(weight for part, weight in zip(parts, weights, strict=True) if not part.mass.reliable)
    reliable = bool(np.isfinite(total) and failed < 0.2)
    members = [
        member._replace(weight=weight * member.weight)
        for part, weight in zip(parts, weights, strict=True)
        for member in part.members
        if weight * member.weight > 1e-4
    ]
    return MarginalLikelihood(total, error, method, reliable, fit, seed, shares, Average(members, fit.categories))
