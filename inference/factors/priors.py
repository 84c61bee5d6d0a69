"""What one side's vectors say of their prior: a normal-gamma regression for each coordinate."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ...models.factors import SCALE_PRIOR


def log_gamma_evidence(prior: tuple[float, float], size: int, rate: np.ndarray | float) -> float:
    """log ∫ Gamma(λ; prior) (λ / 2π)^(size / 2) exp(−λ (rate − the prior's rate)) dλ, summed over the rates."""
    shape = prior[0] + size / 2
    constant = prior[0] * np.log(prior[1]) - gammaln(prior[0]) + gammaln(shape) - size / 2 * np.log(2 * np.pi)
    return float(np.sum(constant - shape * np.log(rate)))


class PriorPosterior(NamedTuple):
    """λ_k ~ Gamma(shape, rate_k), and trend_k ~ N(trend_k, covariance_k / λ_k)."""

    trend: np.ndarray  # (feature, coordinate)
    covariance: np.ndarray  # (coordinate or 1, feature, feature)
    rate: np.ndarray
    n_lines: int

    @property
    def precision(self) -> np.ndarray:
        return (SCALE_PRIOR[0] + self.n_lines / 2) / self.rate

    @property
    def log_evidence(self) -> float:
        occam = np.broadcast_to(np.linalg.slogdet(self.covariance)[1], self.rate.shape).sum() / 2
        return log_gamma_evidence(SCALE_PRIOR, self.n_lines, self.rate) + occam

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        precision = rng.gamma(SCALE_PRIOR[0] + self.n_lines / 2, size=len(self.rate)) / self.rate
        noise = np.linalg.cholesky(self.covariance) @ rng.normal(size=(*self.trend.T.shape, 1))
        return self.trend + noise[..., 0].T / np.sqrt(precision), precision


def prior_posterior(
    features: np.ndarray, vectors: np.ndarray, weights: np.ndarray | None, variances: np.ndarray | None = None
) -> PriorPosterior:
    """`weights` multiply the precisions, and `variances` are the vectors' own. All are (line, coordinate)."""
    vectors = vectors.astype(float, copy=False)
    weighted = vectors if weights is None else weights * vectors
    information = (features.T @ features)[None] if weights is None else (weights.T[:, None] * features.T) @ features
    covariance, pull = np.linalg.inv(information + np.eye(features.shape[1])), features.T @ weighted
    trend = (covariance @ pull.T[..., None])[..., 0].T
    squares = np.einsum("jk,jk->k", weighted, vectors) - np.sum(trend * pull, 0)
    if variances is not None:
        squares += np.sum(variances if weights is None else weights * variances, 0)
    return PriorPosterior(trend, covariance, SCALE_PRIOR[1] + squares / 2, len(vectors))
