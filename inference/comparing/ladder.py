"""The sizes of one family that a comparison tries."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ...data import Counts
from ...data.limits import MAX_HESSIAN
from ...models import Model
from ..core import costs
from ..core.tracing import layout_of
from ..integrating.marginal import laplace_allowance

#: Large sizes are tried in larger strides; the gaps beside the best are filled in afterwards.
_SIZES = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64)
#: No family grows past this many parameters, where Hessians start to take minutes.
_MAX_GROWN = 5000
#: At unit effort, a family that is not in contention stops at this many.
_MAX_TRAILING = 1500
#: At unit effort, no family grows past this many nanoseconds a gradient.
_MAX_WORK = 4e9


@dataclass
class Ladder:
    """One family, and the sizes tried so far."""

    counts: Counts
    effort: float
    make: Callable[[int], Model]
    #: The largest size that the table could use at all.
    natural_limit: int
    values: dict[int, float] = field(default_factory=dict)
    #: Why the family was left out, or stopped growing while it was still improving.
    cut_short: str | None = None

    @property
    def best_size(self) -> int:
        return max(self.values, key=self.values.__getitem__)

    def _n_parameters(self, model: Model) -> int:
        return layout_of(model.program, model.design(self.counts)).size

    def affords(self, model: Model) -> bool:
        work = costs.work(model.rows, self.counts, model.design(self.counts))
        return self._n_parameters(model) <= _MAX_GROWN and work < self.effort * _MAX_WORK

    def next_size(self, leader: float) -> int | None:
        """The next size to try, given the best value in any family."""
        if not self.values:
            return 1 if self.natural_limit and self._n_parameters(self.make(1)) <= MAX_HESSIAN else None
        largest, best = max(self.values), self.best_size
        behind = leader - self.values[best] - 2 * self._allowance(best)
        # A doubling that gained little has probably passed the best size.
        overshot = best == largest > 4 and 2 * sorted(self.values)[-2] <= largest and not self._climbing_steeply()
        if overshot and behind < 0 and largest <= 16:
            return self._gap_beside(best)
        if self._may_improve() and not self.cut_short:
            least = 2 * largest if self._climbing_steeply() else largest + 1
            size = min(next((size for size in _SIZES if size >= least), _SIZES[-1]), self.natural_limit)
            n_parameters = self._n_parameters(self.make(size))
            out_of_reach = largest >= 4 and behind > self.effort * self._gain_of_last_doubling()
            if size <= largest or not self.affords(self.make(size)):
                self.cut_short = "reached the limit of the search"
            elif behind > 0 and largest >= 4 and (out_of_reach or n_parameters > self.effort * _MAX_TRAILING):
                self.cut_short = f"were {leader - self.values[best]:,.0f} nats behind; a higher effort goes further"
            else:
                return size
        # A size that was skipped may beat both its neighbours by a good part of the step up to them.
        below = max((size for size in self.values if size < best), default=best)
        hidden = (self.values[best] - self.values[below]) / 2
        worthwhile = leader - self.values[best] < hidden + 10 and not (self.cut_short and behind > 0)
        # Large sizes are expensive, and at the edge of the search the best most likely lies beyond.
        return self._gap_beside(best) if worthwhile and not (best == largest >= 16 and self.cut_short) else None

    def size_beyond(self, model: Model) -> int | None:
        """The next size, if `model` is the largest tried and there is an affordable one."""
        if not self.values or model != self.make(largest := max(self.values)):
            return None
        size = min(next((size for size in _SIZES if size > largest), largest), self.natural_limit)
        return size if size > largest and self.affords(self.make(size)) else None

    def _allowance(self, size: int) -> float:
        return laplace_allowance(self.make(size), self.counts)

    def _may_improve(self) -> bool:
        """A small family gets a second try after a step that loses no more than Laplace's error could."""
        largest, best = max(self.values), self.best_size
        narrow_loss = self.values[best] - self.values[largest] < self._allowance(largest)
        second_try = largest == best + 1 and largest < 8 and narrow_loss
        return largest < self.natural_limit and (largest == best or second_try)

    def _gain_of_last_doubling(self) -> float:
        largest = max(self.values)
        return self.values[largest] - self.values[max(size for size in self.values if 2 * size <= largest)]

    def is_steep(self, smaller: Model, larger: Model, gain: float) -> bool:
        """Whether a step gained so much that the best size must be far off."""
        return gain > 8 * abs(self._n_parameters(larger) - self._n_parameters(smaller))

    def _climbing_steeply(self) -> bool:
        if len(self.values) < 2:
            return False
        before, last = sorted(self.values)[-2:]
        return self.is_steep(self.make(before), self.make(last), self.values[last] - self.values[before])

    def _gap_beside(self, best: int) -> int | None:
        below = max((size for size in self.values if size < best), default=best)
        above = min((size for size in self.values if size > best), default=best)
        halfway = [(size + best) // 2 for size in (below, above) if abs(size - best) > max(1, best // 8)]
        return halfway[0] if halfway else None
