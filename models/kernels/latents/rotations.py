"""The rotations and reflections of the latents, which leave a network's likelihood unchanged.

Given a reference R, every W has one rotation that lies closest to R, the one with RᵀW symmetric and positive
definite. So an integral over all W is an integral over that flat slice, weighted by the volume of each orbit.
"""

import math
from itertools import combinations

import numpy as np
from jax import Array


def principal(loadings: np.ndarray) -> np.ndarray:
    """The rotation with orthogonal columns in falling order, each with its largest entry positive."""
    rotated = loadings @ np.linalg.svd(loadings, full_matrices=len(loadings) < loadings.shape[1])[2].T
    largest = rotated[np.abs(rotated).argmax(0), np.arange(rotated.shape[1])]
    return rotated * np.where(largest < 0, -1, 1)


def closest(loadings: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The rotation of `loadings` nearest to `reference` (orthogonal Procrustes)."""
    left, _, right = np.linalg.svd(loadings.T @ reference)
    return loadings @ left @ right


def full_rank(loadings: np.ndarray) -> np.ndarray:
    """A reference for `loadings`: the same, with any unused latent given a direction of its own."""
    left, values, right = np.linalg.svd(loadings, full_matrices=False)
    return left * np.maximum(values, 0.1) @ right


def tangents(reference: np.ndarray) -> list[np.ndarray]:
    """The directions in which turning each pair of latents moves `reference`."""
    axes = np.eye(reference.shape[1])
    return [reference @ (np.outer(a, b) - np.outer(b, a)) for a, b in combinations(axes, 2)]


def log_orbit_volume(loadings: Array, reference: Array) -> Array:
    """Vol O(H) × Π_{g<h} (s_g + s_h) / √(r_g + r_h), with s the eigenvalues of RᵀW and r those of RᵀR.

    It takes NumPy or JAX arrays, with any leading axes.
    """
    xp, size = loadings.__array_namespace__(), loadings.shape[-1]
    group = sum(math.log(2) + k / 2 * math.log(math.pi) - math.lgamma(k / 2) for k in range(1, size + 1))
    first, second = np.triu_indices(size, 1)
    overlap = reference.mT @ loadings
    s, r = xp.linalg.eigvalsh((overlap + overlap.mT) / 2), xp.linalg.eigvalsh(reference.mT @ reference)
    pairs = xp.log(abs(s[..., first] + s[..., second])) - 0.5 * xp.log(r[..., first] + r[..., second])
    return group + pairs.sum(-1)
