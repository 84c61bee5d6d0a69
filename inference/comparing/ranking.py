"""Spend annealing on the models still in contention, and say how far the ranking can be trusted."""

from collections.abc import Mapping

import numpy as np

from ...models import Model
from ..integrating.marginal import Integrator
from ..integrating.result import MarginalLikelihood
from ..runtime import in_parallel

type Marginals = dict[str, MarginalLikelihood]

#: A model this many nats behind has a probability under 1%.
_OUT_OF_CONTENTION = 5.0
_LOST = 3.0
#: Efforts of the successive rounds; a round is run only while the lead is in doubt.
_ROUNDS = (1 / 16, 1 / 4, 1.0)


def weigh(
    integrator: Integrator,
    models: Mapping[str, Model],
    log_prior: Mapping[str, float],
    method: str,
    effort: float,
    *,
    searched: bool,
) -> Marginals:
    """Each model's marginal likelihood. "auto" keeps Laplace's value for those that cannot win.

    If the models were `searched`, the smaller mixtures that matter are among them already.
    """
    in_parallel(integrator.fit, [model for model in models.values() if model.n_components == 1])
    for model in sorted(models.values(), key=lambda model: model.n_components):
        integrator.fit(model)
    if method != "auto":
        return {name: integrator.estimate(model, method, effort) for name, model in models.items()}

    marginals = {
        name: integrator.estimate(model, "laplace", fit_smaller=not searched) for name, model in models.items()
    }

    def score(name: str) -> float:
        return marginals[name].log_value + log_prior[name]

    def optimistic(name: str) -> float:
        # Only annealing can find modes whose symmetries are unknown.
        if not models[name].symmetries_known:
            return np.inf
        peak = integrator.peaks(models[name])[0]
        return score(name) + models[name].laplace_allowance(integrator.counts) * (
            1 if marginals[name].reliable and peak.separated else 2
        )

    def beyond_repair(name: str) -> bool:
        """Even the last round would leave it lost, since the shortfall shrinks in step with the effort."""
        return is_lost(marginals[name]) and marginals[name].error * _ROUNDS[0] / _ROUNDS[-1] > _LOST

    annealed: list[str] = []
    for name in sorted(models, key=score, reverse=True):
        if not annealed or optimistic(name) > max(map(score, annealed)) - _OUT_OF_CONTENTION:
            marginals[name] = integrator.estimate(models[name], "annealing", effort * _ROUNDS[0])
            annealed.append(name)
            if beyond_repair(name) and models[name].symmetries_known:
                return marginals  # the verdict is undecided, whatever the other models give
    for share in _ROUNDS[1:]:
        for name in in_doubt({name: marginals[name] for name in annealed}, log_prior):
            # Where the models are truly level, no amount of work will separate them.
            if not marginals[name].reliable or marginals[name].error > 0.1:
                marginals[name] = integrator.estimate(models[name], "annealing", effort * share)
    return marginals


def is_lost(marginal: MarginalLikelihood) -> bool:
    """Chains that disagree this much have not found the posterior, and may be short by any amount."""
    return not marginal.reliable and marginal.error > _LOST


def in_doubt(marginals: Marginals, log_prior: Mapping[str, float]) -> list[str]:
    """The leader and the models that its lead over is not established; empty if there are none."""
    scores = {name: marginal.log_value + log_prior[name] for name, marginal in marginals.items()}
    leader, *others = sorted(
        (name for name in scores if log_prior[name] > -np.inf), key=scores.__getitem__, reverse=True
    )

    def margin(name: str) -> float:
        error = np.nan_to_num(marginals[name].error, posinf=np.inf)
        return np.inf if is_lost(marginals[name]) else 3 * error + _OUT_OF_CONTENTION * (not marginals[name].reliable)

    rivals = [name for name in others if scores[leader] - scores[name] < np.hypot(margin(leader), margin(name))]
    return [leader, *rivals] if rivals or not marginals[leader].reliable else []
