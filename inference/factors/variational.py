"""Variational Bayes with Q(U) Q(V), and further factors for the priors' scales and the noise."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from ...data import Ratings
from ...models.factors import NOISE_PRIOR, FactorModel, SideDesign
from ..runtime import in_parallel, report
from .priors import PriorPosterior, log_gamma_evidence, prior_posterior

_MAX_SWEEPS = 1000
#: The run ends when a sweep gains less than this many nats a value.
_TOLERANCE = 2e-6


class Factor(NamedTuple):
    """One side's Gaussians and, for a Student prior, the means of the gamma weights."""

    means: np.ndarray  # (line, factors and offset)
    covariances: np.ndarray
    log_determinant: float  # summed over the lines
    weights: np.ndarray | None

    def prior(self, design: SideDesign) -> PriorPosterior:
        return prior_posterior(design.features, self.means, self.weights, np.diagonal(self.covariances, 0, 1, 2))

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
        """With the factors multiplied by a square `matrix`."""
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
        design, own, other, (centre, scale) = self.designs[k], sides[k], sides[1 - k], self.ratings.moments
        prior, weights, size = own.prior(design), own.weights, own.means.shape[1]
        mean = design.features @ prior.trend
        if design.freedom is not None:
            leverage = np.einsum("jf,kfg,jg->jk", design.features, prior.covariance, design.features)
            squares = prior.precision * ((own.means - mean) ** 2 + np.diagonal(own.covariances, 0, 1, 2)) + leverage
            weights = (design.freedom + 1) / (design.freedom + squares)
        precision = np.broadcast_to(prior.precision * (1 if weights is None else weights), mean.shape)

        # The other side's regressors (v, 1) and minus its offset, with their second moments.
        lift = np.zeros((size, size + 1))
        lift[:-1, :-2], lift[-1, -1] = np.eye(size - 1), -float(self.designs[1 - k].has_offset)
        first = other.means @ lift + design.has_offset * np.eye(size + 1)[-2]
        upper = np.triu_indices(size + 1)
        second = first[:, upper[0]] * first[:, upper[1]] + (lift.T @ other.covariances @ lift)[:, *upper]
        place = np.zeros((size + 1, size + 1), int)
        place[upper] = place.T[upper] = np.arange(len(upper[0]))
        matrix, means, covariances = self.matrices[k], np.empty_like(mean), np.empty((*mean.shape, size))

        def update(lines: slice) -> tuple[float, float]:
            starts = matrix.indptr[lines.start : lines.stop + 1]
            values = (matrix.data[starts[0] : starts[-1]].astype(float) - centre) / scale
            layout, shape = (matrix.indices[starts[0] : starts[-1]], starts - starts[0]), (len(starts) - 1, len(first))
            gram = (sparse.csr_array((np.ones(len(values)), *layout), shape) @ second)[:, place]
            crossed = sparse.csr_array((values, *layout), shape) @ first
            pull = gram[:, :-1, -1] + crossed[:, :-1]
            information = tau * gram[:, :-1, :-1] + precision[lines, None] * np.eye(size)
            covariances[lines] = np.linalg.inv(information)
            target = tau * pull + precision[lines] * mean[lines]
            found = means[lines] = (covariances[lines] @ target[..., None])[..., 0]
            squares = values @ values + np.sum(2 * crossed[:, -1] + gram[:, -1, -1]) - 2 * np.sum(pull * found)
            squares += np.sum(gram[:, :-1, :-1] * (covariances[lines] + found[:, None] * found[..., None]))
            return squares, -2 * np.log(np.diagonal(np.linalg.cholesky(information), 0, 1, 2)).sum()

        n_pieces = int(
            max(np.ceil(covariances.size / 2**19), np.ceil(len(self.ratings) / 2**21), 1 + (len(self.ratings) > 20_000))
        )
        step = -(-len(mean) // n_pieces)
        squares, log_determinant = np.sum(
            in_parallel(update, [slice(low, low + step) for low in range(0, len(mean), step)]), 0
        )
        return Factor(means, covariances, log_determinant, weights), max(squares, 0.0)

    def sweep(self, sides: list[Factor], tau: float) -> tuple[list[Factor], float, float]:
        """Update both sides and the noise. It returns them, and the bound in the values' own units."""
        sides, n_values = list(sides), len(self.ratings)
        for k in (0, 1):
            sides[k], squares = self.side(k, sides, tau)
        rate, own = NOISE_PRIOR[1] + squares / 2, self._own_terms(sides)
        if sides[0].weights is None and sides[0].means.shape[1] > 1:
            turned = self._turned(sides)
            sides, own = (turned, better) if (better := self._own_terms(turned)) > own else (sides, own)
        bound = own + log_gamma_evidence(NOISE_PRIOR, n_values, rate) - n_values * np.log(self.ratings.moments[1])
        return sides, (NOISE_PRIOR[0] + n_values / 2) / rate, bound

    def _own_terms(self, sides: list[Factor]) -> float:
        return sum(side.bound(design) for side, design in zip(sides, self.designs, strict=True))

    def _turned(self, sides: list[Factor]) -> list[Factor]:
        """U → UR and V → VR⁻ᵀ leave the fit alone. Jump to the R that decorrelates both, where updates only creep."""

        def moments(side: Factor, design: SideDesign) -> np.ndarray:
            deviations = (side.means - design.features @ side.prior(design).trend)[:, :-1]
            return deviations.T @ deviations / len(deviations) + side.covariances[:, :-1, :-1].mean(0)

        left, right = map(np.linalg.cholesky, map(moments, sides, self.designs, strict=True))
        rotation, strengths, _ = np.linalg.svd(left.T @ right)
        turn = np.linalg.solve(left.T, rotation * np.sqrt(strengths))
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
