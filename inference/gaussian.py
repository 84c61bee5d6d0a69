"""The Gaussian that matches a density's curvature at an optimum."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import linalg

from ..models import Params
from . import batches
from .density import Density
from .runtime import in_parallel

#: Nanoseconds of differencing beyond which a model's approximate Hessian is preferred.
_DIFFERENCING_BUDGET = 2e9
_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The distribution of mean + root @ z, for standard normal z.

    Where the model has a continuous symmetry, it lies in a slice across the orbit, so z is the shorter.
    """

    mean: np.ndarray
    root: np.ndarray  # (parameter, direction)
    whitener: np.ndarray  # (direction, parameter): the inverse of `root` within the slice
    log_volume: float  # log ∫ exp(−|z|²/2), measured in parameters
    reference: Params
    #: Whether the curvature was positive in every direction, as it is at a true optimum.
    definite: bool

    @property
    def size(self) -> int:
        return self.root.shape[1]

    def place(self, z: np.ndarray) -> np.ndarray:
        return self.mean + z @ self.root.T

    def log_prob(self, points: np.ndarray) -> np.ndarray:
        return -0.5 * np.sum(((points - self.mean) @ self.whitener.T) ** 2, -1) - self.log_volume


def log_normal(z: np.ndarray) -> np.ndarray:
    """The standard normal's log density, along the last axis."""
    return -0.5 * (np.sum(z**2, -1) + z.shape[-1] * np.log(2 * np.pi))


def gaussian_at(density: Density, point: np.ndarray, curved_like: np.ndarray | None = None) -> Gaussian:
    """It has the curvature at `point`, or the mean curvature of the points `curved_like`."""
    if not len(point):
        return Gaussian(point, np.eye(0), np.eye(0), 0.0, {}, True)
    points = point[None] if curved_like is None else curved_like
    precision = reduce(np.add, (hessian(density, each) for each in points)) / -len(points)
    orbit = density.orbit(point)
    basis = linalg.qr(orbit)[0][:, orbit.shape[1] :] if orbit.size else None
    if basis is not None:
        precision = basis.T @ precision @ basis
    # Without a prior some directions are flat; nothing that is reported depends on them.
    precision[np.diag_indices_from(precision)] += 0 if density.prior_weight else 1e-6
    try:
        whitener, definite = linalg.cholesky(precision), True
    except linalg.LinAlgError:
        values, vectors = linalg.eigh(precision)
        values = np.maximum(np.abs(values), 0.05 if density.prior_weight else 1e-6)
        whitener, definite = linalg.qr((vectors * np.sqrt(values)).T, mode="r")[0], False
    root = linalg.lapack.dtrtri(whitener)[0]
    log_volume = len(root) / 2 * np.log(2 * np.pi) - np.log(np.abs(np.diag(whitener))).sum()
    if basis is not None:
        root, whitener = basis @ root, whitener @ basis.T
    return Gaussian(point, root, whitener, float(log_volume), density.reference(point), definite)


def hessian(density: Density, point: np.ndarray) -> np.ndarray:
    """The full Hessian. Differencing the compiled gradient needs no new compilation and little memory."""
    density.require_hessian()
    model = density.model
    if 2 * len(point) * density.work > (_DIFFERENCING_BUDGET / 100 if model.exact else _DIFFERENCING_BUDGET):
        likelihood = model.likelihood_hessian(density.layout.unflatten(point), density.counts)
        if likelihood is not None:
            if density.prior_weight:
                likelihood += _differenced(lambda points: batches.log_prior(density, points)[1], point)
            return likelihood
    return _differenced(lambda points: np.array([density(each)[1] for each in points]), point, 1)


def _differenced(gradients: Callable[[np.ndarray], np.ndarray], point: np.ndarray, width: int = 32) -> np.ndarray:
    """Central differences of `gradients`, which takes `width` points at a time."""
    size = len(point)
    matrix = np.empty((size + width, size))

    def fill(starts: np.ndarray) -> None:
        for start in starts:
            steps = _STEP * np.eye(width, size, start)
            matrix[start : start + width] = (gradients(point + steps) - gradients(point - steps)) / (4 * _STEP)

    in_parallel(fill, np.array_split(np.arange(0, size, width), 8))
    return matrix[:size] + matrix[:size].T
