"""The Gaussian that matches a density's curvature at an optimum."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy import linalg

from ..models import Model, Params
from ..models.kernels.compiling import compiled
from .density import Density, Layout
from .runtime import in_parallel

#: Nanoseconds of differencing beyond which a model's approximate Hessian is preferred.
_DIFFERENCING_BUDGET = 2e9
_STEP = 1e-5
_PAD_PRIOR_UP_TO = 2000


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


def gaussian_at(density: Density, point: np.ndarray) -> Gaussian:
    if not len(point):
        return Gaussian(point, np.eye(0), np.eye(0), 0.0, {}, True)
    precision = -hessian(density, point)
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
    size = len(point)
    model, padded = density.model, density.padded
    if 2 * size * density.work > (_DIFFERENCING_BUDGET / 100 if model.exact else _DIFFERENCING_BUDGET):
        likelihood = model.likelihood_hessian(density.layout.unflatten(point), density.counts)
        if likelihood is not None:
            if padded.layout.size > _PAD_PRIOR_UP_TO:
                prior = _prior_hessian(model, density.layout, point, density.table)
            else:
                prior = _prior_hessian(padded.model, padded.layout, padded(point), density.parts[0])
                prior = prior[np.ix_(padded.kept, padded.kept)]
            return likelihood + prior if density.prior_weight else likelihood

    matrix = np.empty((size, size))

    def fill(rows: np.ndarray) -> None:
        for row in rows:
            step = _STEP * (np.arange(size) == row)
            matrix[row] = (density(point + step)[1] - density(point - step)[1]) / (4 * _STEP)

    in_parallel(fill, np.array_split(np.arange(size), 8))
    return matrix + matrix.T


@partial(compiled, n_static=2)
def _prior_hessian(model: Model, layout: Layout, point: Array, table: Any) -> Array:
    times = jax.linearize(jax.grad(lambda at: model.log_terms(layout.unflatten(at), table)[0]), point)[1]
    places = jax.numpy.arange(len(point))
    return jax.lax.map(lambda k: times((places == k).astype(point.dtype)), places)
