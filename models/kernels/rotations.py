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


def resample_basis(
    loadings: np.ndarray, x: np.ndarray, prior_sd: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Gibbs and Metropolis moves from (W, x) to (WA, A⁻¹x), which leave Wx and so the likelihood as they are.

    x, (latent, row), is standard normal. W_ih is normal with `prior_sd`, a category's scale times a latent's. The
    moves turn, shear and stretch the latents, disjoint pairs at a time, and need only the two Gram matrices.
    """
    (n_categories, size), scaled = loadings.shape, loadings / prior_sd[:, :1]
    precision, grams, basis = (prior_sd[0, 0] / prior_sd[0]) ** 2, [scaled.T @ scaled, x @ x.T], np.eye(size)

    def apply(change: np.ndarray) -> None:
        inverse = np.linalg.inv(change)
        grams[:] = change.T @ grams[0] @ change, inverse @ grams[1] @ inverse.T
        basis[:] = basis @ change

    # Neighbours in the order trade places most easily, so they are always paired.
    for order in (np.arange(size), np.arange(1, size), rng.permutation(size)):
        g, h = order[: len(order) // 2 * 2].reshape(-1, 2).T
        # Twice the angle has a von Mises distribution.
        pull = (precision[h] - precision[g]) / 2 * ((grams[0][g, g] - grams[0][h, h]) / 2 + 1j * grams[0][g, h])
        angle, turn = rng.vonmises(np.angle(pull), np.abs(pull)) / 2, np.eye(size)
        turn[g, g], turn[h, g], turn[g, h], turn[h, h] = np.cos(angle), np.sin(angle), -np.sin(angle), np.cos(angle)
        apply(turn)
        # Adding a multiple of column g to column h, and taking that multiple of x_h from x_g, is normal.
        weight, shear = precision[h] * grams[0][g, g] + grams[1][h, h], np.eye(size)
        shear[g, h] = rng.normal((grams[1][g, h] - precision[h] * grams[0][g, h]) / weight, weight**-0.5)
        apply(shear)
        log_stretch = rng.normal(0, (n_categories + x.shape[1]) ** -0.5, size)
        cost = precision * np.diag(grams[0]) * np.expm1(2 * log_stretch) + np.diag(grams[1]) * np.expm1(
            -2 * log_stretch
        )
        accepted = -rng.exponential(size=size) < (n_categories - x.shape[1]) * log_stretch - cost / 2
        apply(np.diag(np.exp(log_stretch * accepted)))
    return loadings @ basis, np.linalg.solve(basis, x)
