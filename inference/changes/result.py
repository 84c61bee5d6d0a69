"""What is known of a sequence's changes."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from ...data import InputError, Throws
from ...data.errors import require_integer
from ...data.files import PathLike
from ...models import KnownDie
from .. import betas
from ..labels import versions
from ..text import Printable, plain, table_text
from .approximate import Approximation
from .exact import Cuts

if TYPE_CHECKING:
    import xarray as xr

#: A bias's marginal is a mixture over places. Beyond this many that matter, it takes evenly spaced quantiles.
_MOST_PLACES = 20_000


@dataclass(frozen=True, eq=False, repr=False)
class ChangePoints(Printable):
    """The result of `change_points`. A change is named by the label of the first step of the new die.

    The marginal likelihoods are exact for every `method`; the positions and the biases are the method's own.
    """

    _cuts: Cuts
    method: str
    known_die: KnownDie
    #: The prior probability of each number of changes.
    prior: np.ndarray
    seed: int
    _approximation: Approximation | None = None
    versions: dict[str, str] = field(default_factory=versions)

    @property
    def throws(self) -> Throws:
        return self._cuts.throws

    @property
    def converged(self) -> bool:
        return self._approximation is None or self._approximation.converged

    @property
    def tree(self) -> xr.DataTree:
        """The draws of Gibbs sampling or NUTS, for ArviZ."""
        if self._approximation is None or self._approximation.tree is None:
            raise InputError("Only the methods 'gibbs' and 'nuts' have draws for ArviZ; draw() gives exact ones.")
        return self._approximation.tree

    @property
    def bounds(self) -> np.ndarray:
        """The variational bound on ``log_marginal_likelihood[1]`` after each update."""
        if self._approximation is None or self._approximation.bounds is None:
            raise InputError("Only the method 'variational' has a bound.")
        return self._approximation.bounds.copy()

    # -- How many

    @property
    def log_marginal_likelihood(self) -> pd.Series:
        """log P(throws | k changes), by k."""
        return pd.Series(self._cuts.log_marginals.copy(), name="log_marginal_likelihood").rename_axis("changes")

    @property
    def probabilities(self) -> pd.Series:
        """P(k changes | throws), by k, with the dice unknown."""
        with np.errstate(divide="ignore"):
            return pd.Series(
                special.softmax(self._cuts.log_marginals + np.log(self.prior)), name="probability"
            ).rename_axis("changes")

    @property
    def n_changes(self) -> int:
        """The most probable number."""
        return int(self.probabilities.idxmax())

    def log_bayes_factor(self, first: int = 1, second: int = 0) -> float:
        """For one number of changes against another."""
        return float(self.log_marginal_likelihood[first] - self.log_marginal_likelihood[second])

    def models(self, prior: ArrayLike = (1, 1, 1)) -> pd.DataFrame:
        """The lecture's three models, under `prior` weights. The Bayes factors are against the unknown die."""
        weights = np.asarray(prior, float)
        if weights.shape != (3,) or not (np.all(np.isfinite(weights) & (weights >= 0)) and weights.any()):
            raise InputError("prior needs a weight, zero or more, for each of the three models.")
        values = np.array([self.known_die.log_marginal(self.throws), *self._cuts.log_marginals[:2]])
        with np.errstate(divide="ignore"):
            probability = special.softmax(values + np.log(weights))
        columns = {
            "log_marginal_likelihood": values,
            "log_bayes_factor": values - values[1],
            "probability": probability,
        }
        return pd.DataFrame(columns, pd.Index(["KnownDie", "UnknownDie", "ChangeOfDie"], name="model"))

    # -- Where

    def _places(self, n_changes: int) -> np.ndarray:
        require_integer("n_changes", n_changes, 1)
        if n_changes > self._cuts.max_changes:
            raise InputError(f"At most {self._cuts.max_changes} changes were allowed; raise max_changes.")
        return self._cuts.places(n_changes) if self._approximation is None else self._approximation.places[None]

    def positions(self, n_changes: int | None = None) -> pd.Series:
        """The probability of a change at each step, given `n_changes`; or by default, given that there is any."""
        if n_changes is None and self._cuts.max_changes > 1:
            with np.errstate(divide="ignore"):
                shares = special.softmax(self._cuts.log_marginals[1:] + np.log(self.prior[1:] + 1e-300))
            values = sum(share * self._places(k).sum(0) for k, share in enumerate(shares, 1) if share > 1e-14)
        else:
            values = self._places(1 if n_changes is None else n_changes).sum(0)
        return pd.Series(values, self.throws.steps[1:], name="probability")

    def to_frame(self, n_changes: int | None = None, level: float = 0.9) -> pd.DataFrame:
        """Each change's most probable ``position``, that step's ``probability``, and an equal-tailed interval.

        `n_changes` defaults to the most probable number, or to one if that is none.
        """
        lines, steps = [], self.throws.steps[1:]
        for places in self._places(max(self.n_changes, 1) if n_changes is None else n_changes):
            ends = np.searchsorted(np.cumsum(places)[:-1], [(1 - level) / 2, (1 + level) / 2])
            lines.append((steps[places.argmax()], places.max(), *steps[ends]))
        return pd.DataFrame(
            lines, pd.RangeIndex(1, len(lines) + 1, name="change"), ["position", "probability", "lower", "upper"]
        )

    def draw(self, size: int = 100, n_changes: int | None = None, *, seed: int = 0) -> list[list[Any]]:
        """Whole segmentations from the exact posterior, each a list of its changes."""
        require_integer("size", size, 1)
        rng = np.random.default_rng(seed)
        if n_changes:
            self._places(n_changes)
        numbers = (
            rng.choice(len(self.prior), size, p=self.probabilities) if n_changes is None else np.full(size, n_changes)
        )
        return [self.throws.steps[places + 1].tolist() for places in self._cuts.draw(numbers, rng)]

    # -- The two dice of a single change

    @cached_property
    def _dirichlets(self) -> tuple[np.ndarray, np.ndarray]:
        """The mixture that is each die's marginal: parameters, (die, face, component), and weights."""
        if self._approximation is not None and self._approximation.dice is not None:
            return self._approximation.dice[..., None], np.ones(1)
        probabilities = self._places(1)[0]
        places = np.flatnonzero(probabilities > 1e-16)
        weights = probabilities[places]
        if len(places) > _MOST_PLACES:
            chosen = np.searchsorted(np.cumsum(weights), (np.arange(_MOST_PLACES) + 0.5) / _MOST_PLACES)
            chosen, weights = np.unique(chosen, return_counts=True)
            places = places[chosen]
        before = self.throws.counts_before(places + 1)
        both = np.stack([before, np.maximum(self.throws.totals - before, 0)]) + self._cuts.alpha
        return both.mT, weights / weights.sum()

    @property
    def _dice_index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_product([["first", "second"], self.throws.faces], names=["die", "face"])

    @property
    def _betas(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        u, weights = self._dirichlets
        return u.reshape(-1, len(weights)), (u.sum(1, keepdims=True) - u).reshape(-1, len(weights)), weights

    def biases(self, level: float = 0.9) -> pd.DataFrame:
        """Given one change, each face's probability on each die: its ``mean`` and an equal-tailed interval."""
        a, b, weights = self._betas
        lower, upper = (betas.quantile(a, b, weights, tail) for tail in ((1 - level) / 2, (1 + level) / 2))
        return pd.DataFrame({"mean": a / (a + b) @ weights, "lower": lower, "upper": upper}, self._dice_index)

    def bias_density(self, values: ArrayLike) -> pd.DataFrame:
        """Given one change, the marginal density of each face's probability on each die, at `values`."""
        (a, b, weights), values = self._betas, np.atleast_1d(values)
        normaliser = special.betaln(a, b)
        lines = [np.exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - normaliser) @ weights for x in values]
        return pd.DataFrame(lines, values, self._dice_index)

    def save(self, path: PathLike) -> None:
        """Write a netCDF file, atomically, that `load` reads."""
        from .saved import write  # slow to import

        write(self, path)

    def __repr__(self) -> str:
        formats = {"log_marginal_likelihood": ",.3f", "log_bayes_factor": ",.3f", "probability": ".4f"}
        lines, number = [repr(self.throws), ""], max(self.n_changes, 1)
        if self._cuts.max_changes == 1:
            lines.append(table_text(self.models(), formats))
        else:
            lines.append(table_text(pd.concat([self.log_marginal_likelihood, self.probabilities], axis=1), formats))
            if self.n_changes == self._cuts.max_changes < len(self.throws) - 1:
                lines.append("The most probable number is the largest allowed, so there may be more.")
        how = {
            "exact": "exactly",
            "gibbs": "by Gibbs sampling",
            "nuts": "by NUTS",
            "variational": "by variational Bayes",
        }
        given = (
            f"Given {number} change{'s' * (number > 1)}, {how[self.method]}{', NOT CONVERGED' * (not self.converged)}"
        )
        lines += ["", f"{given} (the first step of each new die, with a 90% interval):"]
        frame = self.to_frame()
        lines.append(
            table_text(
                frame.assign(**{name: frame[name].map(plain) for name in ("position", "lower", "upper")}), formats
            )
        )
        if number == 1 and len(self.throws.faces) <= 20:
            lines += ["", table_text(self.biases()["mean"].unstack(sort=False), ".4f")]
        return "\n".join(lines)
