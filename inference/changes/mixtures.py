"""The posterior of a segment's parameters: a mixture, over the places of its ends and over the dispersion."""

from typing import Any

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from ...models.segments import Segment


class Mixtures:
    """One for each of a segment's numbers, from statistics of shape (statistic, component)."""

    def __init__(self, segment: Segment, statistics: np.ndarray, weights: np.ndarray) -> None:
        from scipy import stats  # slow to import

        self.weights = weights / weights.sum()
        self.parts = [
            (getattr(stats, own.family), np.broadcast_arrays(*own.arguments)) for own in segment.marginals(statistics)
        ]

    def mean(self) -> np.ndarray:
        return np.concatenate([family.mean(*arguments) @ self.weights for family, arguments in self.parts])

    def density(self, value: float) -> np.ndarray:
        return np.concatenate([family.pdf(value, *arguments) @ self.weights for family, arguments in self.parts])

    def quantile(self, level: float) -> np.ndarray:
        return np.concatenate([self._quantile(*part, level) for part in self.parts])

    def _quantile(self, family: Any, arguments: tuple[np.ndarray, ...], level: float) -> np.ndarray:
        """It lies between the least and the greatest of the components' quantiles."""
        own = family.ppf(level, *arguments)
        low, width = own.min(1), np.ptp(own, axis=1)

        def excess(fraction: np.ndarray, line: np.ndarray) -> np.ndarray:
            below = family.cdf((low[line] + fraction * width[line])[..., None], *(each[line] for each in arguments))
            return special.ndtri((below @ self.weights).clip(1e-300, 1 - 1e-16)) - special.ndtri(level)  # nearly linear

        found = elementwise.find_root(excess, (0.0, 1.0), args=(np.arange(len(low)),), tolerances={"fatol": 1e-7})
        # A bracket fails only where rounding puts the quantile at one of its ends.
        return low + width * np.where(np.isnan(found.x), found.f_bracket[1] < 0, found.x)
