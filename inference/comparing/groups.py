"""Do groups of rows come from different factories?"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from textwrap import fill

import numpy as np
import pandas as pd
from scipy.special import softmax

from ...data import CountsLike, InputError
from ..fitting.result import Fit
from ..text import Printable, plain, table_text
from .ranking import REACH
from .result import Comparison


@dataclass(frozen=True, eq=False, repr=False)
class GroupComparison(Printable):
    """One comparison for each group, and one for all the rows together.

    Attributes
    ----------
    groups : mapping of label to Comparison
    pooled : Comparison
    """

    groups: Mapping[Hashable, Comparison]
    pooled: Comparison

    @property
    def _all(self) -> list[Comparison]:
        return [*self.groups.values(), self.pooled]

    @property
    def log_bayes_factor(self) -> float:
        """For a separate factory in each group against one for all, each averaged over its models."""
        return sum(group.log_value for group in self.groups.values()) - self.pooled.log_value

    @property
    def error(self) -> float:
        """The standard error of `log_bayes_factor`."""
        return float(np.linalg.norm([comparison.error for comparison in self._all]))

    @property
    def best(self) -> dict[Hashable, Fit]:
        """The fit of each group's most probable model."""
        return {label: group.best for label, group in self.groups.items()}

    @property
    def decided(self) -> bool:
        return not self._failed and abs(self.log_bayes_factor) > max(REACH * self.error, 1)

    @property
    def _failed(self) -> list[str]:
        return [name for comparison in self._all for name in comparison.failed]

    @property
    def verdict(self) -> str:
        size = f"{abs(self.log_bayes_factor):,.1f} ± {self.error:,.1f} nats"
        if self._failed:
            leader = "separate models lead" if self.log_bayes_factor > 0 else "a pooled model leads"
            return f"Undecided: {leader} by {size}, but an estimate for {self._failed[0]} failed."
        if not self.decided:
            return f"Undecided: separate and pooled models are {size} apart, which settles nothing."
        if self.log_bayes_factor > 0:
            return f"The groups differ: separate models beat a pooled one by {size}."
        return f"One pooled model beats separate ones by {size}: any difference is too small to pay for its parameters."

    def classify(self, new: CountsLike, prior: Mapping[Hashable, float] | None = None) -> pd.DataFrame:
        """Each new row's probability of belonging to each group: (row, group).

        `prior` weighs the groups before the row is seen; by default they count by their sizes.
        """
        scores = pd.DataFrame({label: group.score(new) for label, group in self.groups.items()})
        weights = [
            len(group.counts) if prior is None else prior.get(label, np.nan) for label, group in self.groups.items()
        ]
        if not (np.min(weights) >= 0 and 0 < np.sum(weights) < np.inf):
            raise InputError(f"prior needs a weight, zero or more, for each of {list(self.groups)}.")
        with np.errstate(divide="ignore"):
            odds = scores.to_numpy() + np.log(weights)
        return pd.DataFrame(softmax(odds, axis=1), scores.index, scores.columns.rename("group"))

    def to_frame(self) -> pd.DataFrame:
        """One line for each group, then one for the pooled rows."""
        lines = [
            {
                "rows": len(each.counts),
                "best": each.winner,
                "probability": each.probabilities[each.winner],
                "log_marginal_likelihood": each.log_value,
            }
            for each in self._all
        ]
        return pd.DataFrame(lines, index=pd.Index([*self.groups, "(pooled)"], name="group"))

    def __repr__(self) -> str:
        formats = {"rows": ",", "probability": ".3f", "log_marginal_likelihood": ",.1f"}
        frame = self.to_frame()
        remarks = [
            f"{label}: {remark}" for label, each in zip(frame.index, self._all, strict=True) for remark in each.remarks
        ]
        return "\n".join(
            [table_text(frame, formats), "", *(fill(plain(line), 110) for line in [self.verdict, *remarks])]
        )
