"""Spend annealing on the models still in contention, and say how far the ranking can be trusted."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from ...models import Model
from ..integrating.marginal import Integrator, laplace_allowance
from ..integrating.result import MarginalLikelihood
from ..labels import family_of
from ..runtime import in_parallel

type Marginals = dict[str, MarginalLikelihood]

#: A model this many nats behind has a probability under 1%.
_OUT_OF_CONTENTION = 5.0
#: Chains that leave the first error have not found the posterior; no round can mend the second.
_LOST, _HOPELESS = 3.0, 80.0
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
    refine: bool = True,
) -> Marginals:
    """Each model's marginal likelihood. "auto" keeps Laplace's value for those that cannot win.

    If the models were `searched`, the smaller mixtures that matter are among them already. Unless told to `refine`,
    it stops after one short run for each contender.
    """
    in_parallel(integrator.fit, [model for model in models.values() if model.n_components == 1])
    for model in sorted(models.values(), key=lambda model: model.n_components):
        integrator.fit(model)
    if method != "auto":
        return {name: integrator.estimate(model, method, effort) for name, model in models.items()}

    exact = {name for name, model in models.items() if model.exact_log_marginal is not None}
    rough = {
        name: integrator.estimate(model, "auto" if name in exact else "laplace", fit_smaller=not searched)
        for name, model in models.items()
    }
    marginals, counts = dict(rough), integrator.counts
    annealed: list[str] = []

    def score(name: str) -> float:
        return marginals[name].log_value + log_prior[name]

    def cutoff() -> float:
        return max(map(score, models)) - _OUT_OF_CONTENTION

    def optimistic(name: str) -> float:
        model = models[name]
        if not integrator.symmetry(model).known:  # only annealing can find such a model's modes
            return np.inf
        allowance = laplace_allowance(model, counts)
        if not (rough[name].reliable and integrator.peaks(model)[0].separated):
            return score(name) + 2 * allowance
        # Laplace falls short by a similar share of its allowance in neighbouring sizes of a family.
        kin = {
            other: laplace_allowance(models[other], counts)
            for other in annealed
            if family_of(models[other]) == family_of(model)
        }
        nearest = min(kin, key=lambda other: abs(kin[other] - allowance), default=None)
        if nearest is None or allowance >= 2 * kin[nearest]:
            return score(name) + allowance
        shortfall = marginals[nearest].log_value + 2 * marginals[nearest].error - rough[nearest].log_value
        return score(name) + max(1.15 * shortfall * allowance / kin[nearest], 0) + 3

    def anneal(names: list[str], share: float) -> None:
        estimate = partial(integrator.estimate, method="annealing", effort=effort * share, fit_smaller=not searched)
        marginals.update(zip(names, in_parallel(estimate, map(models.__getitem__, names)), strict=True))

    waiting = sorted(models, key=score, reverse=True)
    waiting = [name for name in waiting if name not in exact and integrator.can_anneal(models[name], effort)]
    while contenders := [name for name in waiting if optimistic(name) > cutoff()]:
        # Those that need their allowance go two at a time, since each result may rule out the rest.
        batch = contenders[: max(sum(score(name) > cutoff() for name in contenders), 2)]
        anneal(batch, _ROUNDS[0])
        annealed, waiting = annealed + batch, [name for name in waiting if name not in batch]
    for share in _ROUNDS[1:] if refine else ():
        doubtful = _worth_refining(marginals, log_prior, annealed)
        if doubtful and (share == 1 or all(marginals[name].error < 2 for name in doubtful)):
            anneal(doubtful, share * min(1.2 / len(doubtful), 1) if share == 1 else share)
    # Where only lost estimates far behind keep the verdict open, a little more work usually finds them.
    leader, *rivals = in_doubt(marginals, log_prior) or [""]
    if refine and rivals and marginals[leader].reliable and set(rivals) <= set(annealed):
        far_behind = all(score(name) + _margin(marginals[name]) < score(leader) for name in rivals)
        if far_behind and all(_LOST < marginals[name].error < _HOPELESS for name in rivals):
            anneal(rivals, _ROUNDS[1])
    return marginals


def _worth_refining(marginals: Marginals, log_prior: Mapping[str, float], annealed: list[str]) -> list[str]:
    """Up to three of the models in doubt, the best first."""
    scores = {
        name: marginals[name].log_value + log_prior[name] for name in in_doubt(marginals, log_prior) if name in annealed
    }
    # More work can only raise the leader, so it goes to the rivals that could pass the leader as it stands.
    rivals = [name for name, score in scores.items() if score + _margin(marginals[name]) > max(scores.values())]
    # Models that are truly level cannot be separated, and a lost estimate mends only in step with the effort.
    return [name for name in rivals if 0.1 < marginals[name].error < _HOPELESS][:3]


def reach(marginal: MarginalLikelihood) -> float:
    """How far from its estimate a value could lie. Chains that are lost may be short by any amount."""
    return np.inf if not marginal.reliable and marginal.error > _LOST else _margin(marginal)


def _margin(marginal: MarginalLikelihood) -> float:
    """How far from its estimate a value could lie, if it is not lost."""
    return 3 * float(np.nan_to_num(marginal.error, posinf=np.inf)) + _OUT_OF_CONTENTION * (not marginal.reliable)


def in_doubt(marginals: Marginals, log_prior: Mapping[str, float]) -> list[str]:
    """The leader and the models that its lead over is not established; empty if there are none."""
    scores = {name: marginal.log_value + log_prior[name] for name, marginal in marginals.items()}
    leader, *others = sorted(
        (name for name in scores if log_prior[name] > -np.inf), key=scores.__getitem__, reverse=True
    )

    rivals = [
        name
        for name in others
        if scores[leader] - scores[name] < np.hypot(_margin(marginals[leader]), reach(marginals[name]))
    ]
    return [leader, *rivals] if rivals or not marginals[leader].reliable else []
