"""The rule by which listed models share the effort.

Every model starts with Laplace's value, and so with an interval of three standard errors to either side. A model needs
work while its value is only approximate and its interval comes within `_CONTENTION` of the leader's, or while its
interval overlaps the leader's. The most promising of those are annealed, four times harder each time, until none is
left or the budget is spent.
"""

from collections.abc import Mapping

import numpy as np

from ...models import Model
from ..integrating.marginal import Integrator
from ..integrating.result import MarginalLikelihood
from ..runtime import in_parallel
from .ranking import REACH, estimates_of, rivals, weighted
from .rule import Estimates

#: A model this many nats behind has a probability under 1%.
_CONTENTION = 5.0
#: The share of the effort that a model's first annealing gets, and what all the later ones may take together.
_FIRST_SHARE, _LATER_SHARES = 1 / 16, 2.0
#: Models that are level to within this many nats are simply level.
_RESOLUTION = 0.1


def weigh(
    candidates: Mapping[str, tuple[Integrator, Model]], log_prior: Mapping[str, float], method: str, effort: float
) -> dict[str, MarginalLikelihood]:
    """Each model's marginal likelihood: by the rule above for the method "auto", by one short annealing wherever that
    is affordable for "brief", and otherwise by the method named."""

    def estimate(name: str, method: str, share: float = 1.0) -> MarginalLikelihood:
        integrator, model = candidates[name]
        return integrator.estimate(model, method, effort * share)

    in_parallel(lambda own: own[0].centre(own[1]), [own for own in candidates.values() if own[1].n_components == 1])
    for integrator, model in sorted(candidates.values(), key=lambda own: own[1].n_components):
        integrator.centre(model)  # each mixture starts from the next smaller one
    if method not in ("auto", "brief"):
        return {name: estimate(name, method) for name in candidates}

    shares = {name: 0.0 for name, (_, model) in candidates.items() if model.exact_log_marginal is None}
    marginals = {name: estimate(name, "laplace" if name in shares else "auto") for name in candidates}
    budget = _LATER_SHARES if method == "auto" else 0.0

    def needs_work() -> list[str]:
        """The failures, and then the others from the leader down."""
        scores = weighted(estimates_of(marginals), log_prior)
        failed = [name for name in shares if name not in scores.values and log_prior[name] > -np.inf]
        return failed + [name for name in scores.values.index if name in shares and matters(name, scores)]

    def matters(name: str, scores: Estimates) -> bool:
        leader, (integrator, model) = scores.values.index[0], candidates[name]
        if shares[name]:
            close = rivals(scores)
            return bool(close) and name in [leader, *close] and marginals[name].error > _RESOLUTION
        # Laplace's error cannot speak for modes that the search for optima had no way to count.
        lead, error = scores.difference(leader, name)
        return lead < REACH * error + _CONTENTION or not integrator.symmetry(model).known or method == "brief"

    def affordable(name: str) -> bool:
        integrator, model = candidates[name]
        return 4 * shares[name] <= min(budget, 1) and integrator.can_anneal(model, effort)

    # First runs go first, and two at a time, since each result may rule out the rest.
    while batch := sorted(filter(affordable, needs_work()), key=shares.__getitem__)[:2]:
        batch = [name for name in batch if shares[name] == shares[batch[0]]]
        for name in batch:
            budget -= 4 * shares[name]
            shares[name] = 4 * shares[name] or _FIRST_SHARE
        marginals |= zip(batch, in_parallel(lambda name: estimate(name, "annealing", shares[name]), batch), strict=True)
    return marginals
