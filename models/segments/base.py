"""What inference asks of a segment: the steps between two changes, which share their parameters θ."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jax import Array

from ...data import InputError, Throws
from ...data.errors import first_names, require_positive
from ..base import Params
from ..kernels.compiling import compiled, whole_lanes

#: A default prior gives a segment's level this multiple of the whole series' variance. It then covers any level that
#: the series could hold, and a change of a fraction of the noise does not come free.
PRIOR_WIDTH = 30.0


class Marginal(NamedTuple):
    """Posteriors of single numbers: the name of a SciPy distribution, and its arguments, (number, …)."""

    family: str
    arguments: tuple[Any, ...]


class Segment(ABC):
    """An exponential family with its conjugate prior: log P(step | θ) = log_base(step) + statistics(step) · natural(θ).

    A segment's statistics are the sums of its steps'. The exact posterior needs only `statistics`, `log_base` and
    `log_marginal`, and variational Bayes the gradient of the last. Those two formulas, `draw` and `marginals` take
    the statistics on the first axis. Subclasses are dataclasses whose fields are the prior's settings.
    """

    name: ClassVar[str]
    #: Each parameter's NumPyro constraint.
    supports: ClassVar[dict[str, Any]]

    @classmethod
    @abstractmethod
    def for_series(cls, throws: Throws, prior: Mapping[str, Any]) -> Self:
        """With the settings in `prior`, and the others taken from the series."""

    @abstractmethod
    def statistics(self, throws: Throws, steps: slice = slice(None)) -> np.ndarray:
        """(step, statistic)."""

    @abstractmethod
    def log_base(self, statistics: Array) -> Array:
        """The part of one step's log probability that does not depend on θ."""

    @abstractmethod
    def log_marginal(self, statistics: Array) -> Array:
        """log ∫ exp(statistics · natural(θ)) P(θ) dθ."""

    @abstractmethod
    def natural(self, params: Params) -> Any:
        """The natural parameters, on the last axis, in NumPy or JAX."""

    @abstractmethod
    def log_prior(self, params: Params) -> Array:
        """log P(θ)."""

    @abstractmethod
    def draw(self, statistics: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """θ from its posterior."""

    @abstractmethod
    def marginals(self, statistics: np.ndarray) -> list[Marginal]:
        """The posterior of each number that `labels` names."""

    def labels(self, throws: Throws) -> list[Any]:
        return list(self.supports)

    def given(self, dispersion: Any) -> Self:
        """With this value of a dispersion that all the segments share, if they have one."""
        return self

    @classmethod
    def setting_names(cls) -> list[str]:
        """What the `prior` of `for_series` may set."""
        return [own.name for own in fields(cls) if not own.kw_only]  # type: ignore[arg-type]

    def _with_prior(self, prior: Mapping[str, Any]) -> Self:
        known = self.setting_names()
        if strange := [name for name in prior if name not in known]:
            raise InputError(f"The {self.name} model's prior has {first_names(known)}, not {first_names(strange)}.")
        for name, value in prior.items():
            self._require(name, value)
        return replace(self, **{name: float(value) for name, value in prior.items()})  # type: ignore[type-var]

    def _require(self, name: str, value: Any) -> None:
        require_positive(name, value)

    # -- The same formulas over a whole series, in pieces that bound the memory

    def log_marginals(self, statistics: np.ndarray) -> np.ndarray:
        """`log_marginal` of each line of (line, statistic)."""
        return _on_lines("log_marginal", self, statistics)

    def log_constant(self, throws: Throws) -> float:
        """The sum of `log_base` over the steps."""
        return float(sum(_on_lines("log_base", self, own).sum() for own in self._pieces(throws, 1)))

    def log_prefixes(self, throws: Throws, direction: int) -> np.ndarray:
        """`log_marginal` of the first 1, 2, … steps or, in the direction −1, of the last."""
        values, before = [], 0.0
        for own in self._pieces(throws, direction):
            running = before + np.cumsum(own, 0)
            values.append(self.log_marginals(running))
            before = running[-1]
        return np.concatenate(values)

    def cumulative(self, throws: Throws) -> np.ndarray:
        """The statistics before each step, and then in all: (step + 1, statistic)."""
        return np.cumulative_sum(self.statistics(throws), axis=0, include_initial=True)

    def summed(self, throws: Throws, starts: np.ndarray) -> np.ndarray:
        """The statistics of the segments that begin at the first step and at the rising `starts`."""
        return np.add.reduceat(self.statistics(throws), np.r_[0, starts])

    def _pieces(self, throws: Throws, direction: int) -> Iterator[np.ndarray]:
        size = 16 * _n_lines(self.statistics(throws, slice(1)).shape[1])
        for low in range(0, len(throws), size)[::direction]:
            yield self.statistics(throws, slice(low, low + size))[::direction]


def _n_lines(n_statistics: int) -> int:
    return whole_lanes(-(-4096 // n_statistics))


_evaluate = compiled(lambda formula, segment, statistics: getattr(segment, formula)(statistics))


def _on_lines(formula: str, segment: Segment, statistics: np.ndarray) -> np.ndarray:
    """In pieces of one length, so that every series shares the compiled code."""
    size = _n_lines(statistics.shape[1])
    pieces = np.zeros((statistics.shape[1], -(-len(statistics) // size) * size))
    pieces[:, : len(statistics)] = statistics.T
    values = [_evaluate(formula, segment, pieces[:, low : low + size]) for low in range(0, len(statistics), size)]
    return np.concatenate(values)[: len(statistics)]
