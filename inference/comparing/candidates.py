"""Grow each family of models until it stops improving."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ...data import Counts
from ...models import DensityNetwork, Dirichlet, DirichletMixture, Model, Multinomial
from ...models.kernels.tables import distinct_rows
from ..integrating.marginal import Integrator, laplace_allowance
from ..runtime import in_parallel

#: Large sizes are tried in larger strides; the gaps beside the best are filled in afterwards.
_SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64)
#: No family grows past this many parameters, where Hessians start to take minutes.
_MAX_PARAMETERS = 5000


@dataclass
class Ladder:
    """One family, and the sizes tried so far."""

    label: str
    make: Callable[[int], Model]
    #: The largest size that the table could use at all, and the parameters that each step adds.
    natural_limit: int
    parameters_per_step: int
    values: dict[int, float] = field(default_factory=dict)
    #: Why growth stopped while the family was still improving, if it did.
    cut_short: str | None = None

    @property
    def best_size(self) -> int:
        return max(self.values, key=self.values.__getitem__)

    def next_size(self, leader: float) -> int | None:
        """The next size to try, given the best value in any family."""
        if not self.values:
            return 1
        largest, best = max(self.values), self.best_size
        beyond = [size for size in self.values if size > best]
        fallen = self.values[best] - self.values[largest] > laplace_allowance(
            largest * self.parameters_per_step
        )
        if len(beyond) < 2 and not fallen and largest < self.natural_limit and not self.cut_short:
            size = min(next((size for size in _SIZES if size > largest), np.inf), self.natural_limit)
            if largest >= _SIZES[-1] or size * self.parameters_per_step > _MAX_PARAMETERS:
                self.cut_short = "reached the limit of the search"
            elif not beyond and self._most_in_reach() < leader - 10:
                self.cut_short = "were gaining too slowly to catch up"
            else:
                return int(size)
        return (
            self._gap_beside(best)
            if self.values[best] > leader - 10 - 0.05 * best * self.parameters_per_step
            else None
        )

    def _gap_beside(self, best: int) -> int | None:
        below = max((size for size in self.values if size < best), default=best)
        above = min((size for size in self.values if size > best), default=best)
        halfway = [(size + best) // 2 for size in (below, above) if abs(size - best) > max(1, best // 8)]
        return halfway[0] if halfway else None

    def _most_in_reach(self) -> float:
        """Where the family would end if its gains kept shrinking as they have, with half as much again."""
        if len(self.values) < 4:
            return np.inf
        sizes = np.array(sorted(self.values)[-3:])
        slopes = np.diff([self.values[size] for size in sizes]) / np.diff(sizes)
        if not 0 < slopes[1] < slopes[0]:
            return np.inf
        decay = np.log(slopes[0] / slopes[1]) / ((sizes[2] - sizes[0]) / 2)
        return self.values[sizes[2]] + 1.5 * slopes[1] / decay


def default_ladders(counts: Counts) -> list[Ladder]:
    n_rows, n_categories = distinct_rows(counts).matrix.shape
    return [
        Ladder(
            "Dirichlet mixtures",
            lambda size: DirichletMixture(size) if size > 1 else Dirichlet(),
            n_rows,
            n_categories + 1,
        ),
        Ladder("Density networks", DensityNetwork, min(n_rows, n_categories) - 1, n_categories),
    ]


def grow(integrator: Integrator, ladders: list[Ladder]) -> list[Model]:
    """Fit each family's sizes, judged by Laplace's value, and return every model tried."""
    leader = integrator.occupied_laplace(Multinomial())
    ladders = [ladder for ladder in ladders if ladder.natural_limit > 0]
    while steps := [(ladder, size) for ladder in ladders if (size := ladder.next_size(leader))]:
        values = in_parallel(lambda step: integrator.occupied_laplace(step[0].make(step[1])), steps)
        for (ladder, size), value in zip(steps, values, strict=True):
            ladder.values[size] = value
        leader = max(leader, *values)
    return [Multinomial(), *(ladder.make(size) for ladder in ladders for size in sorted(ladder.values))]
