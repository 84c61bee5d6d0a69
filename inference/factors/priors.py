"""What one side's vectors say of their prior: a regression for each coordinate, and the posterior of its scale.

With its trend integrated out, a coordinate's scale s has the likelihood s⁻ⁿ exp(−squares / 2s²) from n lines. Its
prior is that (s / width)² is a χ² over its degrees of freedom, which with one degree is a half-normal. The `draw`
functions are Gibbs sampling's moves on such scales, and the `integrate` functions are variational Bayes's.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from ...models.factors import DECAY_PRIOR, FACTOR_FREEDOM, TYPICAL_SCALE, factor_widths

#: A scale that is switched off is held above this, so that its vectors do not underflow in float32.
_LEAST_SCALE = 1e-18
#: Nodes for log s around its likelihood's peak, in that peak's standard deviations. The upper tail is the longer.
_SCALE_NODES = np.linspace(-7, 11, 46)
#: Nodes for √(1 − δ). Many factors pin δ down closely, and then it is near one.
_DECAY_NODES = (np.arange(96) + 0.5) / 96


class Regression(NamedTuple):
    """Given its scale s, coordinate k has the trend N(trend_k, s² covariance_k)."""

    trend: np.ndarray  # (feature, coordinate)
    covariance: np.ndarray  # (coordinate or 1, feature, feature)
    squares: np.ndarray  # (coordinate,)
    n_lines: int

    @property
    def log_constant(self) -> float:
        """The part of the vectors' log density that no scale changes."""
        occam = np.broadcast_to(np.linalg.slogdet(self.covariance)[1], self.squares.shape).sum()
        return float(occam - self.n_lines * len(self.squares) * np.log(2 * np.pi)) / 2

    def draw_trend(self, scales: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = np.linalg.cholesky(self.covariance) @ rng.normal(size=(*self.trend.T.shape, 1))
        return self.trend + noise[..., 0].T * scales


def regress(
    features: np.ndarray, vectors: np.ndarray, weights: np.ndarray | None = None, variances: np.ndarray | None = None
) -> Regression:
    """`weights` multiply the precisions, and `variances` are the vectors' own. All are (line, coordinate)."""
    vectors = vectors.astype(float, copy=False)
    weighted = vectors if weights is None else weights * vectors
    information = (features.T @ features)[None] if weights is None else (weights.T[:, None] * features.T) @ features
    covariance, pull = np.linalg.inv(information + np.eye(features.shape[1])), features.T @ weighted
    trend = (covariance @ pull.T[..., None])[..., 0].T
    squares = np.einsum("jk,jk->k", weighted, vectors) - np.sum(trend * pull, 0)
    if variances is not None:
        squares += np.sum(variances if weights is None else weights * variances, 0)
    return Regression(trend, covariance, squares, len(vectors))


def _log_prior(scale: Any, width: Any, freedom: Any = 1.0) -> Any:
    """The density of log s."""
    square = freedom * (scale / width) ** 2 / 2
    return freedom / 2 * np.log(square) - square + np.log(2) - gammaln(freedom / 2)


def draw_scales(
    scales: np.ndarray, fitted: Regression, widths: np.ndarray, freedom: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A Metropolis step that proposes from the likelihood and accepts by the prior, which is nearly always."""
    proposal = np.sqrt(fitted.squares / rng.chisquare(fitted.n_lines, len(scales))).clip(_LEAST_SCALE)
    gain = _log_prior(proposal, widths, freedom) - _log_prior(scales, widths, freedom)
    return np.where(gain > -rng.exponential(size=len(scales)), proposal, scales).clip(_LEAST_SCALE)


def draw_stretch(
    products: np.ndarray, ratios: np.ndarray, freedom: np.ndarray, tau: float, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """A multiplier g for each coordinate and its scale, given the values; and the squared residuals that then remain.

    The fit is linear in g, so this is a regression. `products` are the sums of products of its terms and, last, the
    residual. `ratios` are the scales over their priors' widths.
    """
    # The prior of g is a normal times |g|^(freedom − 1), and that power is a mixture of normals over a χ² precision.
    spread = (freedom * ratios**2 + 2 * rng.gamma((1 - freedom) / 2)) ** -0.5
    among, with_residual = products[:-1, :-1], products[:-1, -1]
    # Eigenvalues, since rounding may leave two terms that are nearly alike with a negative one.
    values, axes = np.linalg.eigh(tau * spread[:, None] * among * spread)
    precision, pull = 1 + np.maximum(values, 0), (tau * spread * with_residual - 1 / spread) @ axes
    change = spread * (axes @ (pull / precision + rng.normal(size=len(spread)) / np.sqrt(precision)))
    return 1 + change, products[-1, -1] - 2 * change @ with_residual + change @ among @ change


def draw_shrinkage(scale: float, decay: float, strengths: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
    """Metropolis steps on τ and δ, given the factors' scales."""
    rank = len(strengths)

    def log_density(point: np.ndarray) -> float:
        tau, delta = np.exp(point)
        if delta > 1:
            return -np.inf
        own = _log_prior(tau, TYPICAL_SCALE) + DECAY_PRIOR * point[1]
        return own + _log_prior(strengths, factor_widths(tau, delta, rank), FACTOR_FREEDOM).sum()

    # The factors' log scales are a regression on h, whose level and slope have about these standard errors.
    level = (1 + FACTOR_FREEDOM * rank) ** -0.5
    slope = level * min(3 / rank, 0.4)
    point, root = np.log([scale, decay]), np.array([[level, 0], [-slope * (rank - 1) / 2, slope]])
    value = log_density(point)
    for step, slack in zip(rng.normal(size=(3, 2)) @ root, rng.exponential(size=3), strict=True):
        if (proposed := log_density(point + step)) > value - slack:
            point, value = point + step, proposed
    return float(np.exp(point[0])), float(np.exp(point[1]))


class Scales(NamedTuple):
    """The posterior of some scales."""

    log_evidence: np.ndarray
    precision: np.ndarray  # the mean of 1 / s²
    variance: np.ndarray  # the mean of s²


def _normalised(log_masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights along the last axis, and the log of their total. SciPy's functions take longer than these sums."""
    top = log_masses.max(-1, keepdims=True)
    total = (masses := np.exp(log_masses - top)).sum(-1, keepdims=True)
    return masses / total, (top + np.log(total))[..., 0]


def integrate_scales(squares: np.ndarray, n: float, widths: np.ndarray | float, freedom: float = 1.0) -> Scales:
    """Each ∫ s⁻ⁿ exp(−squares / 2s²) P(s) ds, by the trapezoid rule in log s."""
    squares, widths = squares[:, None], np.asarray(widths)[..., None]
    tightness = freedom / widths**2
    peak = 2 * squares / (n - freedom + np.sqrt((n - freedom) ** 2 + 4 * squares * tightness) + 1e-12)  # of s²
    spread = np.minimum((2 * squares / peak + 2 * peak * tightness) ** -0.5, 0.8)
    scale = np.sqrt(peak) * np.exp(spread * _SCALE_NODES)
    log_masses = _log_prior(scale, widths, freedom) - n * np.log(scale) - squares / scale**2 / 2
    weights, log_total = _normalised(log_masses + np.log(spread * np.diff(_SCALE_NODES[:2])))
    return Scales(log_total, np.sum(weights / scale**2, -1), np.sum(weights * scale**2, -1))


def integrate_shrinkage(squares: np.ndarray, n: int) -> tuple[float, np.ndarray]:
    """A bound on the log evidence of the factors' scales, under Q(s) Q(τ, δ); and the mean of each 1 / s²."""
    rank, freedom = len(squares), FACTOR_FREEDOM
    if not rank:
        return 0.0, squares
    log_decay = np.log(1 - _DECAY_NODES**2)
    log_prior = np.log(2 * DECAY_PRIOR * _DECAY_NODES / len(log_decay)) + (DECAY_PRIOR - 1) * log_decay
    log_growth = np.minimum(-2 * log_decay[:, None] * np.arange(rank), 200)  # of 1 / δ²ʰ
    growth, variance = np.exp(log_growth), squares / n
    for _ in range(2):
        tau = integrate_scales(freedom * growth @ variance, freedom * rank, TYPICAL_SCALE)
        weights, log_total = _normalised(log_prior + freedom * log_growth.sum(1) / 2 + tau.log_evidence)
        tightness = (weights * tau.precision) @ growth  # the mean of 1 / (τδʰ)²
        own = integrate_scales(squares, n, tightness**-0.5, freedom)
        # Both evidences hold the expected log prior of the scales, so it is taken out once.
        bound = log_total + np.sum(own.log_evidence + freedom * (tightness * variance - np.log(tightness)) / 2)
        variance = own.variance
    return float(bound), own.precision
