"""Rules for the integral over a row's latents: ∫ f(ε) dε ≈ Σ_s exp(log_weight_s) f(node_s)."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ....data.errors import require_integer
from ...specs import register
from ..compiling import whole_lanes

#: A normal prior has no mass that matters beyond this many standard deviations.
_GRID_RADIUS = 7.0


class Rule(NamedTuple):
    nodes: Any  # (latent, node)
    log_weights: Any  # (node,)
    scales: Any = None  # under a Student prior: the scales of its normal parts, and their log weights
    #: Where cells are independent given a row's log scale t: its nodes, from 0 to 1 across its range. The axes are
    #: (t node, node), or (t node, 1) to integrate over t only at the mode.
    t_nodes: Any = None


@register()
@dataclass(frozen=True)
class PriorSamples:
    """MacKay's simple estimator: average the likelihood over `n_samples` fixed draws from the prior."""

    n_samples: int
    seed: int = 0

    def __post_init__(self) -> None:
        require_integer("n_samples", self.n_samples, 1)

    def rule(self, n_latents: int) -> Rule:
        return _gaussian(np.random.default_rng(self.seed).normal(size=(self.n_samples, n_latents)).T)


@register()
@dataclass(frozen=True)
class DiagonalImportance(PriorSamples):
    """MacKay's second estimator: resample from a diagonal Gaussian with the simple estimator's moments."""


def working_rule(n_latents: int, size: int, rng: np.random.Generator) -> Rule:
    """A small rule of about `size` nodes that is exact for a Gaussian, and for small departures from one."""
    if n_latents == 0:
        return Rule(np.zeros((0, 1)), np.zeros(1))
    order = min(int(size ** (1 / n_latents) + 1e-9), 16)
    if order >= 3:
        points, weights = np.polynomial.hermite_e.hermegauss(order)
        grid = np.indices((order,) * n_latents).reshape(n_latents, -1)
        idle = (0, min(whole_lanes(grid.shape[1]), size) - grid.shape[1])
        log_probabilities = np.log(weights / weights.sum())[grid].sum(0)
        return _gaussian(np.pad(points[grid], [(0, 0), idle]), np.pad(log_probabilities, idle, constant_values=-np.inf))
    # Mirrored pairs cancel odd terms, and whitening makes the second moments exact.
    half = rng.normal(size=(n_latents, max(size // 2, n_latents)))
    half = np.linalg.svd(half, full_matrices=False)[2] * math.sqrt(half.shape[1])
    return _gaussian(np.hstack([half, -half]))


def random_rule(n_latents: int, size: int, rng: np.random.Generator) -> Rule:
    """A consistent rule: mirrored, scrambled Sobol points from a Student distribution.

    The heavy tails keep the variance finite where a row's posterior reaches further than its curvature says.
    The weights are scaled to be exact for a Gaussian, which is what deep rows nearly are.
    """
    from scipy.stats import qmc  # slow to import, and only networks need it

    uniform = qmc.Sobol(n_latents + 1, rng=rng).random(size // 2).T + 2.0**-31
    freedom = 4.0 + 2 * n_latents
    half = special.ndtri(uniform[1:]) * np.sqrt(freedom / special.chdtri(freedom, uniform[0]))
    nodes = np.hstack([half, -half])
    radii = np.sum(nodes**2, 0)
    return _gaussian(nodes, special.log_softmax((freedom + n_latents) / 2 * np.log1p(radii / freedom) - radii / 2))


def grid_rule(n_latents: int, size: int, rng: np.random.Generator) -> Rule:
    """The `size` innermost points of a randomly shifted grid over the prior. It suits any shape of posterior."""
    ball = math.pi ** (n_latents / 2) / math.gamma(n_latents / 2 + 1)
    radius = (size / ball) ** (1 / n_latents)  # in grid steps
    reach = math.ceil(radius) + 1
    grid = np.indices((2 * reach + 1,) * n_latents).reshape(n_latents, -1) - reach + rng.random((n_latents, 1))
    nodes = grid[:, np.argsort(np.sum(grid**2, 0))[:size]] * (_GRID_RADIUS - n_latents / 2) / radius
    return _gaussian(nodes, special.log_softmax(-0.5 * np.sum(nodes**2, 0)))


def student_scales(freedom: float, n_latents: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A randomly shifted trapezoid rule in log τ, where x ~ N(0, I / τ) and τ ~ χ²_ν / ν."""
    low, high = np.log(special.chdtri(freedom, [1 - 1e-7, 1e-5]) / freedom)
    step = 1.2 * math.sqrt(2 / (freedom + n_latents))  # in step with the posterior's width, given x
    log_precisions = high - step * (np.arange(math.ceil((high - max(low, -10)) / step)) + rng.random())
    return np.exp(-log_precisions / 2), special.log_softmax(freedom / 2 * (log_precisions - np.exp(log_precisions)))


def _gaussian(nodes: np.ndarray, log_probabilities: np.ndarray | None = None) -> Rule:
    """From a rule for expectations under N(0, I)."""
    log_density = -0.5 * (np.sum(nodes**2, 0) + len(nodes) * math.log(2 * math.pi))
    if log_probabilities is None:
        log_probabilities = np.full(nodes.shape[1], -math.log(nodes.shape[1]))
    return Rule(nodes, log_probabilities - log_density)
