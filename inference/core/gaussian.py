"""The Gaussian that matches a density's curvature at an optimum."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import jax
import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import lobpcg

from ...data.limits import MAX_HESSIAN
from ...models import Params
from ..runtime import in_parallel
from . import batches
from .batches import Joint
from .density import Density

#: Nanoseconds of differencing beyond which an approximate Hessian is preferred.
_DIFFERENCING_BUDGET = 2e9
#: Central differences then err by about 1e-10, both from rounding and from the third derivative.
_STEP = 1e-5
#: The flattest directions that are measured where the full Hessian is not: enough for every common shift of a network.
_N_SOFT = 48


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The distribution of mean + root @ z, for standard normal z.

    Where the model has a continuous symmetry, it lies in a slice across the orbit, so z is the shorter.
    """

    mean: np.ndarray
    root: Any  # (parameter, direction): an array, or a `Factored` matrix
    whitener: Any  # (direction, parameter): the inverse of `root` within the slice
    log_volume: float  # log ∫ exp(−|z|²/2), measured in parameters
    reference: Params
    #: Whether it has the full curvature, and that was positive in every direction, as it is at a true optimum.
    definite: bool

    @property
    def size(self) -> int:
        return self.root.shape[1]

    def place(self, z: np.ndarray) -> np.ndarray:
        return self.mean + z @ self.root.T

    def log_prob(self, points: np.ndarray) -> np.ndarray:
        return -0.5 * np.sum(((points - self.mean) @ self.whitener.T) ** 2, -1) - self.log_volume


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Factored:
    """The matrix diag(left) Q (I + U diag(stretch) Uᵀ) diag(right), which takes no more memory than its factors.

    Q is a product of Householder reflections, I − vectors coupling vectorsᵀ, without its first columns. Those span the
    orbit of a continuous symmetry, and there may be none. U is `axes`. NumPy and JAX arrays can multiply it.
    """

    left: Any
    vectors: Any
    coupling: Any
    axes: Any
    stretch: Any
    right: Any
    transposed: bool = field(default=False, metadata={"static": True})

    __array_ufunc__ = None  # so that NumPy leaves `array @ self` to this class

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.left), len(self.right))[:: -1 if self.transposed else 1]

    @property
    def size(self) -> int:
        return self.left.size + 2 * (self.vectors.size + self.axes.size)

    @property
    def T(self) -> Factored:
        return replace(self, transposed=not self.transposed)

    def __mul__(self, factor: np.ndarray) -> Factored:
        """Scale the short axis."""
        return replace(self, right=self.right * np.ravel(factor))

    def __rmatmul__(self, rows: Any) -> Any:
        xp, n_dropped = rows.__array_namespace__(), self.vectors.shape[1]

        def stretched(short: Any) -> Any:
            return short + (short @ self.axes * self.stretch) @ self.axes.T

        if self.transposed:
            rows = xp.concat([xp.zeros((*rows.shape[:-1], n_dropped)), stretched(rows * self.right)], axis=-1)
            return (rows - rows @ self.vectors @ self.coupling.T @ self.vectors.T) * self.left
        rows = rows * self.left
        return stretched((rows - rows @ self.vectors @ self.coupling @ self.vectors.T)[..., n_dropped:]) * self.right


def log_normal(z: np.ndarray) -> np.ndarray:
    """The standard normal's log density, along the last axis."""
    return -0.5 * (np.sum(z**2, -1) + z.shape[-1] * np.log(2 * np.pi))


def gaussian_at(density: Density, point: np.ndarray, curved_like: np.ndarray | None = None) -> Gaussian:
    """It has the curvature at `point`, or the mean curvature of the points `curved_like`.

    Where there are too many parameters for the full Hessian, it has the diagonal and the flattest directions.
    """
    if not len(point):
        return Gaussian(point, np.eye(0), np.eye(0), 0.0, {}, True)
    points = point[None] if curved_like is None else curved_like
    if len(point) > MAX_HESSIAN:
        return _low_rank_gaussian(density, point, np.mean([density.precision(each) for each in points], 0))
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


def _low_rank_gaussian(density: Density, point: np.ndarray, precision: np.ndarray) -> Gaussian:
    """Independent normals on the slice across the orbit, widened along the directions where they are most too narrow.

    Annealing from a start that is far too narrow misses most of the mass, and its chains cannot tell.
    """
    sd, orbit = precision**-0.5, density.orbit(point)
    vectors, coupling, log_volume = orbit, np.eye(0), np.log(sd).sum()
    if orbit.size:
        packed, coupling, _ = linalg.lapack.dgeqrt(orbit.shape[1], sd[:, None] * linalg.orth(orbit))
        vectors = np.tril(packed, -1) + np.eye(*packed.shape)
        log_volume -= np.log(np.abs(np.diag(packed))).sum()
    size = len(point) - orbit.shape[1]
    root = Factored(sd, vectors, np.triu(coupling), np.zeros((size, 0)), np.zeros(0), np.ones(size))
    whitener, gradient, newton_step = replace(root, left=1 / sd).T, density(point)[1], density.preconditioner(point)

    def curvature(columns: np.ndarray) -> np.ndarray:
        moved = in_parallel(density, point + _STEP * (columns.T @ root.T))
        return ((gradient - np.array([own for _, own in moved])) / _STEP @ root).T

    def rough_inverse(columns: np.ndarray) -> np.ndarray:
        return (np.array(list(map(newton_step, columns.T @ whitener))) @ whitener.T).T

    start = rough_inverse(np.random.default_rng(0).normal(size=(size, min(_N_SOFT, (size + 1) // 2))))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a few steps are enough, so it never converges
        values, axes = lobpcg(curvature, start, M=rough_inverse, largest=False, maxiter=8)
    # No direction of a proper posterior is likely to be wider than ten units.
    widths = np.maximum(np.abs(values), 1e-2 / precision.max()) ** -0.5
    root, whitener = replace(root, axes=axes, stretch=widths - 1), replace(whitener, axes=axes, stretch=1 / widths - 1)
    log_volume += np.log(widths).sum() + size / 2 * np.log(2 * np.pi)
    return Gaussian(point, root, whitener, log_volume, density.reference(point), False)


def hessian(density: Density, point: np.ndarray) -> np.ndarray:
    """The full Hessian. Differencing the compiled gradient needs no new compilation and little memory."""
    (target := density.target).require_hessian()
    if 2 * len(point) * target.work > (_DIFFERENCING_BUDGET / 100 if target.rows.exact else _DIFFERENCING_BUDGET):
        likelihood = target.curvature.hessian(target.params(density.sites(point)), target.counts, target.design)
        if likelihood is not None:
            return _with_prior(density, point, likelihood) if density.prior_weight else likelihood
        if density.prior_weight and (joint := Joint.for_annealing(density, point)):
            # One fixed draw of each row's latents stands for the integral; the rows' errors average out.
            noise = np.tile(np.random.default_rng(0).normal(size=joint.n_latents), (joint.n_chains, 1))
            return _differenced(lambda points: joint(np.hstack([points, noise]))[1][:, : len(point)], point, len(noise))
    return _differenced(lambda points: np.array([density(each)[1] for each in points]), point, 1)


def _with_prior(density: Density, point: np.ndarray, likelihood: np.ndarray) -> np.ndarray:
    """Add the prior's Hessian to the likelihood's, which a frame first carries over by the chain rule."""
    if density.frame is None:
        return likelihood + _differenced(lambda points: batches.log_prior(density, points)[1], point)
    own, steps = ~density.layout.where(density.layout.hyperparameters), _STEP * np.eye(len(point))
    # A site depends only on its own coordinate and on the hyperparameters', so one step moves all the former.
    flat = density.unframed(point)
    stretch = (density.unframed(point + _STEP * own) - flat)[own] / _STEP
    jacobian = np.zeros((own.sum(), len(point)))
    jacobian[np.arange(own.sum()), np.flatnonzero(own)] = stretch
    jacobian[:, ~own] = (density.unframed(point + steps[~own]) - density.unframed(point - steps[~own])).T[own] / (
        2 * _STEP
    )
    jacobian, tilt = sparse.csr_array(jacobian), np.zeros(len(point))
    tilt[own] = density.over(density.target.parts, point, 0.0)[1][own] / stretch
    return jacobian.T @ likelihood @ jacobian + _differenced(
        lambda points: batches.log_prior(density, points, tilt)[1], point
    )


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
