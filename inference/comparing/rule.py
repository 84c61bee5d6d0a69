"""Which structure do the estimates support, and which of their errors could change that answer?"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

#: Each structure's rank in simplicity.
COMPLEXITY = {"blob": 0, "clusters": 1, "factors": 1, "both": 2}
#: The nats by which a structure must be beaten, beyond two standard errors. It is odds of 20 to 1.
MARGIN = 3.0


class Estimates(NamedTuple):
    """Log values by name, and the covariance of their errors. Nested models share most of their error."""

    values: pd.Series
    covariance: pd.DataFrame

    def difference(self, first: str, second: str) -> tuple[float, float]:
        """The first value less the second, and the standard error of that."""
        own = self.covariance
        variance = own.at[first, first] + own.at[second, second] - 2 * own.at[first, second]
        return float(self.values[first] - self.values[second]), float(np.sqrt(max(variance, 0)))

    def shares(self, groups: pd.Series, log_weights: pd.Series) -> pd.DataFrame:
        """Each name's expected share of its group's weighted sum of exp(value): (name, group).

        It is averaged over the errors, so that a low value with a wide error still passes its error on.
        """
        names, covariance = self.values.index, self.covariance.to_numpy()
        noise = np.random.default_rng(0).multivariate_normal(np.zeros(len(names)), covariance, 1000, "ignore")
        terms = (self.values + log_weights[names]).to_numpy() + noise
        inside = {group: (groups[names] == group).to_numpy() for group in groups.unique()}
        return pd.DataFrame(
            {group: softmax(np.where(own, terms, -np.inf), 1).mean(0) for group, own in inside.items()}, names
        )

    def averaged(self, groups: pd.Series, log_weights: pd.Series) -> Estimates:
        """Each group's average of exp(value), under weights that are normalised within the group."""
        terms, totals = (
            own.groupby(groups, sort=False).agg(logsumexp) for own in (self.values + log_weights, log_weights)
        )
        shares = self.shares(groups, log_weights)
        return Estimates(terms - totals, shares.T @ self.covariance @ shares)


class HeldOutEstimates(Estimates):
    """Their errors are the spread of held-out rows. That is a limit of the data, and leaves no computation in doubt."""


def unbeaten(structures: Estimates) -> list[str]:
    """The simplest structures that no other beats by the margin plus two standard errors."""
    names = list(structures.values.index)

    def beats(first: str, second: str) -> bool:
        lead, error = structures.difference(first, second)
        return lead > MARGIN + 2 * error

    left = [name for name in names if not any(beats(other, name) for other in names)]
    return [name for name in left if COMPLEXITY[name] == min(map(COMPLEXITY.__getitem__, left))]


def in_doubt(structures: Estimates) -> list[tuple[str, str]]:
    """Pairs of a rival and an unbeaten structure whose error is larger than the margin, and could hide a defeat."""
    if isinstance(structures, HeldOutEstimates):
        return []
    pairs = ((rival, name) for name in unbeaten(structures) for rival in structures.values.index)
    differences = {pair: structures.difference(*pair) for pair in pairs}
    return [pair for pair, (lead, error) in differences.items() if 2 * error > max(MARGIN, MARGIN - lead)]


def decide(structures: Estimates) -> str | None:
    """The one unbeaten structure, or None if two tie or the errors could hide another answer."""
    simplest = unbeaten(structures)
    return simplest[0] if len(simplest) == 1 and not in_doubt(structures) else None
