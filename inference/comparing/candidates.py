"""Grow each family of models until it stops improving."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ...models import DensityNetwork, Dirichlet, Mixture, Model, Multinomial
from ...models.kernels.tables import distinct_rows
from ..fitting.result import Fit
from ..integrating.marginal import Integrator
from ..labels import family_of
from ..runtime import in_parallel
from .ladder import Ladder
from .ranking import Marginals

#: Mixtures of networks are tried while there are this many rows for each parameter.
_ROWS_PER_PARAMETER = 10
#: A lead of this many nats is more than the errors of short annealing runs.
_CLEAR_LEAD = 10.0
#: Scatter that multiplies the counts' variance by the first, on this many nonzero cells, rules out networks without.
_HEAVY_SCATTER, _MANY_CELLS = 3.0, 1000
#: Below this factor the scatter is slight enough for them to come back.
_SLIGHT_SCATTER = 4 / 3


def grow(integrator: Integrator) -> tuple[list[Model], list[Ladder]]:
    """Fit each family's sizes, judged by Laplace's value. Return every model tried, and the ladders.

    The candidates have fixed priors, under which that value is close enough to steer by.
    """
    counts = integrator.counts
    n_rows, n_categories = distinct_rows(counts).matrix.shape
    ladder = partial(Ladder, counts, integrator.search_effort)
    mixtures = ladder(Mixture(Dirichlet(learn_priors=False), 2).clusters.resized, n_rows)
    plain, scattered = (
        ladder(partial(DensityNetwork, scatter=scatter, learn_priors=False), min(n_rows, n_categories) - 1)
        for scatter in (False, True)
    )
    null: Model = Multinomial(learn_priors=False)
    ladders, tried = [scattered, mixtures, plain], {null: integrator.occupied_laplace(null)}

    def value(model: Model) -> float:
        tried[model] = integrator.occupied_laplace(model)
        return tried[model]

    def dispersion() -> float:
        return _dispersion(integrator.fit(scattered.make(scattered.best_size))) if scattered.values else 1.0

    in_parallel(partial(_step, value=value, leader=-np.inf), [scattered, mixtures])
    # A network with scatter nests the one without, so it tells whether that is worth fitting.
    ruled_out = counts.matrix.nnz > _MANY_CELLS and dispersion() > _HEAVY_SCATTER
    _climb([scattered, mixtures] if ruled_out else ladders, value, max(tried.values()))
    if scattered.values and (size := scattered.best_size) not in plain.values and dispersion() < _SLIGHT_SCATTER:
        plain.values[size], plain.cut_short = value(plain.make(size)), None
        _climb(ladders, value, max(tried.values()))
    elif ruled_out:
        plain.cut_short = f"the counts vary {dispersion():,.1f} times as much as those allow"

    if networks := [each for each in (plain, scattered) if each.values]:
        best = max(networks, key=lambda each: each.values[each.best_size])
        # Clusters take over some of the work of the latents.
        component = best.make(max(size for size in best.values if size <= (best.best_size + 1) // 2))
        ladders.append(mixed := _mixtures_of(component, integrator, value))  # type: ignore[arg-type]
        _climb([mixed], value, max(tried.values()))
        if mixed.best_size > 1:
            _vary_latents(mixed, value)
    return sorted(tried, key=lambda model: (family_of(model), model.n_components, model.name)), ladders


def past_the_edge(integrator: Integrator, ladders: list[Ladder], marginals: Marginals) -> Model | None:
    """A larger model to try, if annealing puts a family's largest clearly first.

    Laplace runs lower on larger models, so where rows are few it stops a family too soon.
    """
    best, second = sorted(marginals.values(), key=lambda marginal: -marginal.log_value)[:2]
    if best.log_value - second.log_value > _CLEAR_LEAD:
        for ladder in ladders:
            if size := ladder.size_beyond(best.fit.model):
                ladder.values[size] = integrator.occupied_laplace(ladder.make(size))
                return ladder.make(size)
    return None


def _dispersion(fit: Fit) -> float:
    """The variance of a typical row's counts about a scatter network's manifold, over that of a multinomial."""
    alpha = np.exp(fit.sites["bias"] + np.sum(fit.sites["loadings"] ** 2, 1) / 2).sum()
    return float((np.median(fit.fitted_counts().totals) + alpha) / (1 + alpha))


def _step(ladder: Ladder, value: Callable[[Model], float], leader: float) -> bool:
    """Try the next size, if any. A family takes its first sizes in one go, since they do not depend on the others."""
    n_tried, starting = len(ladder.values), max(ladder.values, default=0) < 4
    while size := ladder.next_size(-np.inf if starting else leader):
        ladder.values[size] = value(ladder.make(size))
        if not starting or size >= 4:
            break
    return len(ladder.values) > n_tried


def _climb(ladders: list[Ladder], value: Callable[[Model], float], leader: float) -> None:
    while True:
        leader = max(leader, *(max(ladder.values.values(), default=leader) for ladder in ladders))
        if not any(in_parallel(partial(_step, value=value, leader=leader), ladders)):
            return


def _mixtures_of(component: DensityNetwork, integrator: Integrator, value: Callable[[Model], float]) -> Ladder:
    counts = integrator.counts
    supported = len(counts) // (_ROWS_PER_PARAMETER * (counts.shape[1] * ((component.n_latents or 0) + 1) + 1))
    make = Mixture(component, 2).clusters.resized
    return Ladder(counts, integrator.search_effort, make, supported, {1: value(component)})


def _vary_latents(mixed: Ladder, value: Callable[[Model], float]) -> None:
    """At the best number of components, step the number of latents down or up while that gains."""
    best: Mixture = mixed.make(mixed.best_size)  # type: ignore[assignment]
    first = best.component.n_latents  # type: ignore[attr-defined]
    for stride in (max(first // 3, 1), -max(first // 3, 1)):
        size = first
        while 0 < size + stride < mixed.counts.shape[1]:
            model = Mixture(replace(best.component, n_latents=size + stride), best.n_components)  # type: ignore[call-arg]
            if not mixed.affords(model) or (gain := value(model) - value(best)) < 0:
                break
            size, stride, best = size + stride, stride * (1 + mixed.is_steep(best, model, gain)), model
        if size != first:
            return
