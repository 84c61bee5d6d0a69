"""Grow each family of models until it stops improving."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ...data import Counts
from ...models import DensityNetwork, Dirichlet, DirichletMixture, Model, Multinomial
from ...models.kernels.tables import distinct_rows
from ..integrating.marginal import Integrator
from ..runtime import in_parallel

#: Large sizes are tried in larger strides; the gaps beside the best are filled in afterwards.
_SIZES = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64)
#: No family grows past this many parameters, where Hessians start to take minutes.
_MAX_PARAMETERS = 5000
#: At unit effort, a family that is not in contention stops at this many.
_MAX_TRAILING = 1500


@dataclass
class Ladder:
    """One family, and the sizes tried so far."""

    label: str
    counts: Counts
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

    def next_size(self, leader: float, effort: float) -> int | None:
        """The next size to try, given the best value in any family."""
        if not self.values:
            return 1
        largest, best = max(self.values), self.best_size
        behind = leader - self.values[best] - 2 * self._allowance(best)
        if self._may_improve() and not self.cut_short:
            least = 2 * largest if self._climbing_steeply() else largest + 1
            size = min(next((size for size in _SIZES if size >= least), _SIZES[-1]), self.natural_limit)
            n_parameters = size * self.parameters_per_step
            out_of_reach = largest >= 4 and behind > 3 * effort * self._gain_of_last_doubling()
            if size <= largest or n_parameters > _MAX_PARAMETERS:
                self.cut_short = "reached the limit of the search"
            elif behind > 0 and largest >= 4 and (out_of_reach or n_parameters > effort * _MAX_TRAILING):
                self.cut_short = f"were {leader - self.values[best]:,.0f} nats behind; a higher effort goes further"
            else:
                return size
        # A size that was skipped may beat both its neighbours by a good part of the step up to them.
        below = max((size for size in self.values if size < best), default=best)
        hidden = (self.values[best] - self.values[below]) / 2
        worthwhile = leader - self.values[best] < hidden + 10 and not (self.cut_short and behind > 0)
        return self._gap_beside(best) if worthwhile else None

    def _allowance(self, size: int) -> float:
        return self.make(size).laplace_allowance(self.counts)

    def _may_improve(self) -> bool:
        """A small family gets a second try after a step that loses no more than Laplace's error could."""
        largest, best = max(self.values), self.best_size
        narrow_loss = self.values[best] - self.values[largest] < self._allowance(largest)
        second_try = largest == best + 1 and largest < 8 and narrow_loss
        return largest < self.natural_limit and (largest == best or second_try)

    def _gain_of_last_doubling(self) -> float:
        largest = max(self.values)
        return self.values[largest] - self.values[max(size for size in self.values if 2 * size <= largest)]

    def _climbing_steeply(self) -> bool:
        """Whether the last step gained so much that the best size must be far off."""
        if len(self.values) < 2:
            return False
        before, last = sorted(self.values)[-2:]
        return self.values[last] - self.values[before] > 8 * self.parameters_per_step * (last - before)

    def _gap_beside(self, best: int) -> int | None:
        below = max((size for size in self.values if size < best), default=best)
        above = min((size for size in self.values if size > best), default=best)
        halfway = [(size + best) // 2 for size in (below, above) if abs(size - best) > max(1, best // 8)]
        return halfway[0] if halfway else None


def default_ladders(counts: Counts) -> list[Ladder]:
    n_rows, n_categories = distinct_rows(counts).matrix.shape
    return [
        Ladder(
            "Dirichlet mixtures",
            counts,
            lambda size: DirichletMixture(size) if size > 1 else Dirichlet(),
            n_rows,
            n_categories + 1,
        ),
        Ladder("Density networks", counts, DensityNetwork, min(n_rows, n_categories) - 1, n_categories),
    ]


def grow(integrator: Integrator, ladders: list[Ladder]) -> list[Model]:
    """Fit each family's sizes, judged by Laplace's value, and return every model tried."""
    leader = integrator.occupied_laplace(Multinomial())
    ladders = [ladder for ladder in ladders if ladder.natural_limit > 0]
    while steps := [
        (ladder, size) for ladder in ladders if (size := ladder.next_size(leader, integrator.search_effort))
    ]:
        values = in_parallel(lambda step: integrator.occupied_laplace(step[0].make(step[1])), steps)
        for (ladder, size), value in zip(steps, values, strict=True):
            ladder.values[size] = value
        leader = max(leader, *values)
    return [Multinomial(), *(ladder.make(size) for ladder in ladders for size in sorted(ladder.values))]
