"""Variational Bayes with Q(U) Q(V), and further factors for the priors' scales and the noise."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ...data import Ratings
from ...models.factors import NOISE_PRIOR, TYPICAL_SCALE, FactorModel, SideDesign
from ..runtime import report
from .conditional import Partners, condition
from .priors import Regression, integrate_scales, integrate_shrinkage, regress

_MAX_SWEEPS = 1000
#: The run ends when a sweep gains less than this many nats a value.
_TOLERANCE = 2e-6


class Prior(NamedTuple):
    """The best Q for one side's trends and scales, given its vectors."""

    regression: Regression
    precision: np.ndarray  # the mean of each coordinate's 1 / s²
    log_evidence: float


class Factor(NamedTuple):
    """One side's Gaussians and, for a Student prior, the means of the gamma weights."""

    means: np.ndarray  # (line, factors and offset)
    covariances: np.ndarray
    log_determinant: float  # summed over the lines
    weights: np.ndarray | None

    def regression(self, design: SideDesign) -> Regression:
        return regress(design.features, self.means, self.weights, np.diagonal(self.covariances, 0, 1, 2))

    def prior(self, design: SideDesign) -> Prior:
        fitted = self.regression(design)
        squares, offset = fitted.squares[:-1], integrate_scales(fitted.squares[-1:], fitted.n_lines, TYPICAL_SCALE)
        if design.shrinks:
            log_evidence, precision = integrate_shrinkage(squares, fitted.n_lines)
        else:
            log_evidence, precision = -squares.sum() / 2, np.ones(len(squares))
        log_evidence += offset.log_evidence[0] + fitted.log_constant
        return Prior(fitted, np.append(precision, offset.precision), log_evidence)

    def bound(self, design: SideDesign) -> float:
        """This side's terms: the expected log prior at its best Q, and the entropy."""
        value = self.prior(design).log_evidence + (self.log_determinant + self.means.size * (np.log(2 * np.pi) + 1)) / 2
        if self.weights is not None and design.freedom is not None:
            half = design.freedom / 2
            constant = (
                half * np.log(half) - gammaln(half) + gammaln(half + 0.5) + (half + 0.5) * (1 - np.log(half + 0.5))
            )
            value += np.sum(constant + (half + 0.5) * np.log(self.weights) - half * self.weights)
        return float(value)

    def mapped(self, matrix: np.ndarray) -> Factor:
        """With the factors multiplied by a square `matrix`, which must be diagonal if there are weights."""
        full = np.eye(len(matrix) + 1)
        full[:-1, :-1] = matrix
        stretch = 2 * len(self.means) * np.linalg.slogdet(matrix)[1]
        return Factor(self.means @ full, full.T @ self.covariances @ full, self.log_determinant + stretch, self.weights)

    def without(self, factor: int) -> Factor:
        covariances = np.delete(np.delete(self.covariances, factor, 1), factor, 2)
        weights = None if self.weights is None else np.delete(self.weights, factor, 1)
        return Factor(
            np.delete(self.means, factor, 1), covariances, float(np.linalg.slogdet(covariances)[1].sum()), weights
        )


class Solution(NamedTuple):
    sides: list[Factor]
    noise_precision: float
    bounds: list[float]
    converged: bool


class Updates:
    def __init__(self, model: FactorModel, ratings: Ratings) -> None:
        self.designs, self.ratings = model.designs(ratings), ratings
        self.matrices = ratings.matrix, ratings.transposed

    def side(self, k: int, sides: list[Factor], tau: float) -> tuple[Factor, float]:
        """The best Q for side `k` given the other, and the expected sum of squared residuals."""
        design, own, other = self.designs[k], sides[k], sides[1 - k]
        prior, weights = own.prior(design), own.weights
        mean = design.features @ prior.regression.trend
        if design.freedom is not None:
            leverage = np.einsum("jf,kfg,jg->jk", design.features, prior.regression.covariance, design.features)
            squares = prior.precision * ((own.means - mean) ** 2 + np.diagonal(own.covariances, 0, 1, 2)) + leverage
            weights = (design.freedom + 1) / (design.freedom + squares)
        precision = prior.precision * (1 if weights is None else weights)
        partners = Partners.of(other.means, other.covariances, (design.has_offset, self.designs[1 - k].has_offset))
        found = condition(self.matrices[k], self.ratings.moments, partners, mean, precision, tau)
        return Factor(found.means, found.covariances, found.log_determinant, weights), found.squares

    def sweep(self, sides: list[Factor], tau: float) -> tuple[list[Factor], float, float]:
        """Update both sides and the noise. It returns them, and the bound in the values' own units."""
        sides, n_values = list(sides), len(self.ratings)
        for k in (0, 1):
            sides[k], squares = self.side(k, sides, tau)
        rate, own = NOISE_PRIOR[1] + squares / 2, self._own_terms(sides)
        if sides[0].means.shape[1] > 1:
            turned = self._turned(sides)
            sides, own = (turned, better) if (better := self._own_terms(turned)) > own else (sides, own)
        shape = NOISE_PRIOR[0] + n_values / 2
        noise = (
            NOISE_PRIOR[0] * np.log(NOISE_PRIOR[1]) - gammaln(NOISE_PRIOR[0]) + gammaln(shape) - shape * np.log(rate)
        )
        return sides, shape / rate, own + noise - n_values * np.log(np.sqrt(2 * np.pi) * self.ratings.moments[1])

    def _own_terms(self, sides: list[Factor]) -> float:
        return sum(side.bound(design) for side, design in zip(sides, self.designs, strict=True))

    def _turned(self, sides: list[Factor]) -> list[Factor]:
        """U → UR and V → VR⁻ᵀ leave the fit alone, so updates only creep along them. Jump to the R that gives U unit
        scale and, unless it is of sources, decorrelates both and puts the strongest factors first."""

        def moments(side: Factor, design: SideDesign) -> np.ndarray:
            trend = side.regression(design).trend[:, :-1]
            deviations = side.means[:, :-1] - design.features @ trend
            return deviations.T @ deviations + trend.T @ trend + side.covariances[:, :-1, :-1].sum(0)

        # Stretching U lowers the entropy of V by as much for each of its lines, and the scale of V makes that good.
        n_rows = len(sides[0].means)
        if sides[0].weights is None:
            left, right = map(np.linalg.cholesky, map(moments, sides, self.designs, strict=True))
            turn = np.linalg.solve(left.T, np.linalg.svd(left.T @ right)[0]) * np.sqrt(n_rows)
        else:
            turn = np.diag(np.sqrt(n_rows / sides[0].regression(self.designs[0]).squares[:-1]))
        return [sides[0].mapped(turn), sides[1].mapped(np.linalg.inv(turn).T)]


def solve(model: FactorModel, ratings: Ratings, start: tuple[np.ndarray, np.ndarray], tau: float) -> Solution:
    """Climb the bound, and drop the weakest factor whenever the bound is higher without it."""
    updates = Updates(model, ratings)
    sides = [
        Factor(means, np.broadcast_to(1e-3 * np.eye(means.shape[1]), (*means.shape, means.shape[1])), 0.0, None)
        for means in start
    ]
    bounds, next_trial = [-np.inf], 8
    while len(bounds) <= _MAX_SWEEPS:
        report("Variational Bayes")
        sides, tau, bound = updates.sweep(sides, tau)
        settled = bound - bounds[-1] < _TOLERANCE * len(ratings) + 1e-4
        bounds.append(bound)
        if (settled or len(bounds) > next_trial) and sides[0].means.shape[1] > 1:
            energies = np.prod([side.means[:, :-1].var(0) for side in sides], 0)
            smaller = [side.without(int(energies.argmin())) for side in sides], tau, -np.inf
            for _ in range(6 if settled else 1):  # the others need a few sweeps to take over its work
                smaller = updates.sweep(*smaller[:2])
            # An early bound is still rising, so only a factor that has all but died goes before the end.
            if smaller[2] > bound and (
                settled or (smaller[2] > updates.sweep(sides, tau)[2] and energies.min() < 0.01 / tau)
            ):
                (sides, tau, bound), settled, next_trial = smaller, False, len(bounds)
                bounds.append(bound)
            else:
                next_trial = len(bounds) + 8
        if settled:
            return Solution(sides, tau, bounds[1:], True)
    return Solution(sides, tau, bounds[1:], False)
