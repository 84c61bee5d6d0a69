"""Find a density's distinct optima, best first."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple, cast

import numpy as np

from ...data import Counts, InputError
from ...models import Mixture, Params
from ...models.kernels.tables import PART_ROWS, distinct_rows
from ..density import Density
from ..runtime import farmed_out
from .climb import Optimum, climb
from .clusters import AGREEMENT, ClusterSearch
from .stochastic import ascend, is_large

#: Nanoseconds of work that restarts may take at unit effort, and the gradients in a typical climb.
_BUDGET, _STEPS = 2.5e9, 75
_MANY_PAIRS = 50_000


class Search(NamedTuple):
    optima: list[Optimum]
    n_runs: int
    n_agreeing: int  # runs that ended at the best optimum


def find_optima(density: Density, seed: int, effort: float = 1.0, smaller: Params | None = None) -> Search:
    """Search from many starts. `smaller` is an optimum of a mixture with fewer components."""
    model, rng = density.model, np.random.default_rng(seed)
    if model.n_components > 1 and cast(Mixture, model).component.stand_in is cast(Mixture, model).component:
        clusters = ClusterSearch(searched := _searchable(density, rng), cast(Mixture, model), rng)
        points = clusters.run(effort, smaller)
        if searched is density:
            ends = _polished(density, points)
        else:
            slack = 5e-6 * len(density.counts)  # every step is dear here
            ends = farmed_out(lambda start: climb(density, climb(searched, start).point, tolerance=slack), points[:1])
        values = np.array(clusters.values)
        n_runs, n_agreeing = len(values), int(np.sum(values > np.nanmax(values) - AGREEMENT))
    else:
        starts = map(density.layout.flatten, _starts(density, rng, effort))
        if is_large(density):
            ends = farmed_out(lambda start: ascend(density, start, rng, effort), [next(starts)])
        else:
            ends = _restarted(density, starts, effort)
        n_runs, n_agreeing = len(ends), 0

    ends = sorted((end for end in ends if np.isfinite(end.value)), key=lambda end: -end.value)
    if not ends:
        raise InputError(f"{model.name} gives these counts no finite probability from any starting point.")
    optima = distinct(density, ends)
    return Search(optima, n_runs, n_agreeing or sum(_same_hill(density, ends[0], end) for end in ends))


def _polished(density: Density, points: list[np.ndarray]) -> list[Optimum]:
    """Climb from each point. Only the best is worth the last thousandth of a nat."""
    ends = farmed_out(partial(climb, density, tolerance=5e-3), points)
    best, *rivals = sorted(ends, key=lambda end: -end.value)
    return [climb(density, best.point), *rivals]


def _restarted(density: Density, starts: Iterator[np.ndarray], effort: float) -> list[Optimum]:
    """Climb from as many starts as the budget allows."""
    model, ascent = density.model, partial(climb, density)
    # Clusters and curves have many optima. A flat manifold has a few, which differ in their weakest latent.
    flat = model.symmetries_known and model.n_components == 1
    allowed = int(np.clip(effort * _BUDGET / (_STEPS * density.work), 1 if flat else 4, max(12 * effort, 2)))
    starts = islice(starts, 1 if model.unimodal else allowed)
    ends = farmed_out(ascent, islice(starts, max(int(4 * effort), 4) if flat else None))
    # Climbs are far longer than usual where rows are few and categories many.
    overspent = sum(end.n_steps for end in ends) * density.work > effort * _BUDGET
    if overspent or all(_same_hill(density, ends[0], end) for end in ends):
        return ends
    return ends + farmed_out(ascent, starts)


def _searchable(density: Density, rng: np.random.Generator) -> Density:
    """A table on which the search is far cheaper and ends in the same place, if there is one."""
    counts, rows = density.counts, distinct_rows(density.counts)
    if len(rows.totals) > PART_ROWS:  # EM holds every row's classes, for several runs at once
        counts = counts[rng.choice(np.argsort(rows.inverse, kind="stable"), PART_ROWS * 3 // 4, replace=False)]
    if len(distinct_rows(counts).pair_parts[0].pair_count) > _MANY_PAIRS and np.any(counts.matrix.data % 1):
        # Weighted counts are all different. Moved by up to 1%, they share a few hundred values.
        rounded = counts.matrix.copy()
        rounded.data = np.exp(np.round(50 * np.log(rounded.data)) / 50)
        counts = Counts(rounded, weighted=True)
    return density if counts is density.counts else Density(density.model, counts, density.objective)


def _starts(density: Density, rng: np.random.Generator, effort: float) -> Iterator[Params]:
    """The model's own; for a mixture, those from the clusters that a cheaper family finds come first."""
    model, counts = density.model, density.counts
    if model.n_components > 1:
        mixture = cast(Mixture, model)
        rough = Density(Mixture(mixture.component.stand_in, model.n_components), counts)
        for point in ClusterSearch(_searchable(rough, rng), cast(Mixture, rough.model), rng).run(effort / 4, None)[:2]:
            params = rough.layout.unflatten(point)
            yield mixture.start_within(counts, params, rough.class_probabilities(params), rng)
    yield from model.starts(counts, rng)


def distinct(density: Density, ends: list[Optimum]) -> list[Optimum]:
    """The first of `ends` on each hill."""
    kept: list[Optimum] = []
    for end in ends:
        if not any(_same_hill(density, other, end) for other in kept):
            kept.append(end)
    return kept


def _same_hill(density: Density, first: Optimum, second: Optimum) -> bool:
    """Whether no valley lies between two points, once relabelling and rotation are undone."""
    if first is second:
        return True
    aligned = density.aligned(second.point, density.reference(first.point))
    return density((first.point + aligned) / 2)[0] > min(first.value, density(aligned)[0]) - 0.01
