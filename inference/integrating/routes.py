"""The two ways to anneal to a posterior: from the prior, or from the Gaussian at one of its peaks."""

import numpy as np

from ..core.batches import Joint
from ..core.density import Density
from ..core.gaussian import Gaussian
from ..peaks import Peak
from .annealing import Path, State

#: Nanoseconds that Python adds to each batch, and NumPy to each number in it.
_PER_BATCH, _PER_NUMBER = 3e5, 20.0
#: Beside a log prior this large, the likelihood is lost in rounding.
_ROUNDED_AWAY = 1e12


def _work(form: Joint, per_chain: float = 0.0) -> float:
    return _PER_BATCH + form.n_chains * (form.work + _PER_NUMBER * form.layout.size + per_chain)


def _finite(log_ratio: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(log_ratio), log_ratio, -np.inf)


def from_prior(form: Joint) -> Path:
    """This visits every optimum and every copy in its true proportion, and needs to know none of them."""

    def evaluate(points: np.ndarray) -> State:
        prior, joint = form.with_prior(points)
        with np.errstate(invalid="ignore"):
            log_likelihood = np.where(np.abs(prior[0]) < _ROUNDED_AWAY, joint[0] - prior[0], -np.inf)
            return State(points, *prior, _finite(log_likelihood), joint[1] - prior[1])

    return Path(form.draw_prior, evaluate, False, _work(form), form.n_chains)


def from_peak(peak: Peak, gaussian: Gaussian) -> Path:
    """This costs only as much as the peak differs from a Gaussian, however far it lies from the prior.

    A chain's position is whitened by the Gaussian, and ends with any noise for the rows' latents.
    """
    size, n_noise = gaussian.size, peak.carrier.n_latents
    shape, log_volume = (peak.carrier.n_chains, size + n_noise), gaussian.log_volume
    log_volume += n_noise / 2 * np.log(2 * np.pi)

    def evaluate(z: np.ndarray) -> State:
        values, gradients = peak.log_target(gaussian.place(z[:, :size]), z[:, size:])
        own, rest = np.hsplit(gradients, [len(gaussian.mean)])
        log_base = -0.5 * np.sum(z**2, 1)
        with np.errstate(invalid="ignore"):
            log_ratio = _finite(values + log_volume - log_base)
            return State(z, log_base, -z, log_ratio, np.hstack([own @ gaussian.root, rest]) + z)

    return Path(lambda rng: rng.normal(size=shape), evaluate, True, peak_route_work(peak), shape[0])


def peak_route_work(peak: Peak) -> float:
    """Roughly the nanoseconds for one batch."""
    return _work(peak.carrier, 0.2 * peak.gaussian.root.size)


def prior_route(density: Density, information: float) -> tuple[Joint, float]:
    """The cheaper form to anneal from the prior when the data tell `information` nats of the parameters, and
    roughly the nanoseconds for one round."""

    def cost(form: Joint, nats: float) -> float:
        length = max(nats * np.sqrt(2 / form.layout.size), np.sqrt(2 * nats))  # in standard deviations
        return float(2 * 4 * length**2 * 5 * _work(form))

    integrated = Joint.integrated(density := density.non_centred())
    routes = [(integrated, cost(integrated, max(information, 1.0)))]
    if (joint := Joint.for_annealing(density, None)) is not None:
        # The chains must then find the latents too, and sharp ones shorten every step.
        depth = 1 + density.target.counts.totals.mean() / 4
        nats = max(information, 1.0) + joint.n_latents / 2 * np.log(depth)
        routes.append((joint, cost(joint, nats) * max(np.sqrt(depth) / 3, 1)))
    return min(routes, key=lambda route: route[1])
