"""Find a density's distinct optima, best first."""

from itertools import islice
from typing import NamedTuple, cast

import numpy as np

from ...data import InputError
from ...models import Mixture, Params
from ..density import Density
from ..runtime import in_parallel
from .climb import Optimum, climb
from .clusters import AGREEMENT, ClusterSearch

#: Nanoseconds of work that restarts may take at unit effort, and the gradients in a typical climb.
_BUDGET, _STEPS = 1.5e9, 150


class Search(NamedTuple):
    optima: list[Optimum]
    n_runs: int
    n_agreeing: int  # runs that ended at the best optimum


def find_optima(density: Density, seed: int, effort: float = 1.0, smaller: Params | None = None) -> Search:
    """Search from many starts. `smaller` is an optimum of a mixture with fewer components."""
    model, rng = density.model, np.random.default_rng(seed)
    if model.n_components > 1:
        clusters = ClusterSearch(density, cast(Mixture, model), rng)
        ends = in_parallel(lambda start: climb(density, start), clusters.run(effort, smaller))
        values = np.array(clusters.values)
        n_runs, n_agreeing = len(values), int(np.sum(values > np.nanmax(values) - AGREEMENT))
    else:
        allowed = int(np.clip(effort * _BUDGET / (_STEPS * density.work), 2, max(12 * effort, 2)))
        starts = islice(model.starts(density.counts, rng), 1 if model.unimodal else allowed)
        ends = in_parallel(lambda start: climb(density, density.layout.flatten(start)), starts)
        n_runs, n_agreeing = len(ends), 0

    ends = sorted((end for end in ends if np.isfinite(end.value)), key=lambda end: -end.value)
    if not ends:
        raise InputError(f"{model.name} gives these counts no finite probability from any starting point.")
    optima = distinct(density, ends)
    return Search(optima, n_runs, n_agreeing or sum(_same_hill(density, ends[0], end) for end in ends))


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
