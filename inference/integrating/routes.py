"""The two ways to anneal to a posterior: from the prior, or from the Gaussian at one of its peaks."""

import numpy as np

from .. import batches
from ..density import Density
from ..gaussian import Gaussian
from ..peaks import Peak
from ..variational import approximate, weighted_draws
from .annealing import Path, State

#: Nanoseconds that Python adds to each batch, and NumPy to each number in it.
_PER_BATCH, _PER_NUMBER = 3e5, 20.0


def _work(density: Density, per_chain: float = 0.0) -> float:
    return _PER_BATCH + batches.n_chains(density) * (density.work + _PER_NUMBER * density.layout.size + per_chain)


def _finite(log_ratio: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(log_ratio), log_ratio, -np.inf)


def from_prior(density: Density) -> Path:
    """This visits every optimum and every copy in its true proportion, and needs to know none of them."""

    def evaluate(points: np.ndarray) -> State:
        prior, joint = batches.log_prior(density, points), batches.log_joint(density, points)
        with np.errstate(invalid="ignore"):
            return State(points, *prior, _finite(joint[0] - prior[0]), joint[1] - prior[1])

    return Path(
        lambda rng: batches.draw_prior(density, batches.n_chains(density), rng),
        evaluate,
        False,
        _work(density),
    )


def starting_gaussian(peak: Peak) -> Gaussian:
    """Laplace's Gaussian or, if the peak's mass lies far from its top, one moved there by variational steps."""
    rng = np.random.default_rng(0)
    log_ratios = weighted_draws(peak, peak.gaussian, 16, rng)[1]
    if np.isfinite(log_ratios).all() and log_ratios.std() < 2.5:
        return peak.gaussian
    moved = approximate(peak, rng, max_steps=60).gaussian
    better = np.median(weighted_draws(peak, moved, 16, rng)[1]) > np.median(log_ratios)
    return moved if better else peak.gaussian


def from_peak(peak: Peak, gaussian: Gaussian) -> Path:
    """This costs only as much as the peak differs from a Gaussian, however far it lies from the prior."""
    shape = (batches.n_chains(peak.density), gaussian.size)

    def evaluate(z: np.ndarray) -> State:
        values, gradients = peak.log_target(gaussian.place(z))
        log_base = -0.5 * np.sum(z**2, 1)
        with np.errstate(invalid="ignore"):
            return State(
                z,
                log_base,
                -z,
                _finite(values + gaussian.log_volume - log_base),
                gradients @ gaussian.root + z,
            )

    return Path(lambda rng: rng.normal(size=shape), evaluate, True, _work(peak.density, 0.2 * gaussian.root.size))


def prior_route_cost(density: Density, information: float) -> float:
    """Roughly the nanoseconds for one round from the prior, when the data tell `information` nats."""
    size = density.layout.size
    information = max(information, 1.0)
    length = max(information * np.sqrt(2 / size), np.sqrt(2 * information))  # in standard deviations
    return float(2 * 4 * length**2 * 5 * _work(density))
