"""Mixtures of beta distributions. The components are on the last axis of `a`, `b` and `weights`."""

import numpy as np
from scipy import special
from scipy.optimize import elementwise


def quantile(a: np.ndarray, b: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """For each line of `a` and `b`, the point below which the mixture has probability `level`."""
    if a.shape[1] == 1:
        return special.betaincinv(a[:, 0], b[:, 0], level)
    # The logit's mean and variance bracket every quantile, by Cantelli's inequality.
    means = special.digamma(a) - special.digamma(b)
    mean = means @ weights
    scale = np.sqrt((1 / a + 1 / a**2 + 1 / b + 1 / b**2 + (means - mean[:, None]) ** 2) @ weights)

    def excess(z: np.ndarray, line: np.ndarray) -> np.ndarray:
        logit = (mean[line] + scale[line] * z)[..., None]
        below = special.betainc(a[line], b[line], special.expit(logit)) @ weights
        return special.ndtri(below.clip(1e-300, 1 - 1e-16)) - special.ndtri(level)  # nearly linear in z

    bracket = -np.sqrt((1 - level) / level) - 0.1, np.sqrt(level / (1 - level)) + 0.1
    found = elementwise.find_root(excess, bracket, args=(np.arange(len(a)),), tolerances={"fatol": 1e-4})
    # A bracket fails only where the quantile is nearer to 0 or 1 than a float can say.
    return np.where(np.isnan(found.x), found.f_bracket[1] < 0, special.expit(mean + scale * found.x))
