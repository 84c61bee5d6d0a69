"""The Gaussian that matches a density's curvature at an optimum."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy import linalg

from ..data import InputError
from ..models import Model, Params
from .density import Density, Layout
from .runtime import compiled, in_parallel

#: A dense Hessian of this size takes about 1 GB, and its factorisation a few copies.
MAX_PARAMETERS = 12_000
#: Nanoseconds of differencing beyond which a model's own estimator of its Hessian is worth compiling.
_DIFFERENCING_BUDGET = 3e9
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


def gaussian_at(density: Density, point: np.ndarray) -> Gaussian:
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
    if (size := len(point)) > MAX_PARAMETERS:
        raise InputError(
            f"{density.model.name} has {size:,} parameters here, and a full Hessian is limited to "
            f"{MAX_PARAMETERS:,}. Drop rare categories or use a smaller model."
        )
    if 2 * size * density.work > _DIFFERENCING_BUDGET and (table := density.model.hessian_table(density.counts)):
        return _estimated_hessian(density.model, density.layout, point, table, density.prior_weight)

    matrix = np.empty((size, size))

    def fill(rows: np.ndarray) -> None:
        for row in rows:
            step = _STEP * (np.arange(size) == row)
            matrix[row] = (density(point + step)[1] - density(point - step)[1]) / (4 * _STEP)

    in_parallel(fill, np.array_split(np.arange(size), 8))
    return matrix + matrix.T


def _estimate(model: Model, layout: Layout, point: Array, table: Any, prior_weight: Array) -> Array:
    prior = jax.hessian(lambda at: model.log_terms(layout.unflatten(at), table)[0])(point)
    return model.likelihood_hessian(layout.unflatten(point), table) + prior_weight * prior


_estimated_hessian = compiled(_estimate, n_static=2)
