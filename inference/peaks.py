"""The posterior's peaks, and how they share out the space of parameters.

Every point belongs to exactly one copy of one peak: the one whose Gaussian claims it most, in the labelling
or rotation that lies closest. Counting a point only there means that nothing is counted twice, however far
the peaks or their copies overlap.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import logsumexp

from . import batches
from .density import Density
from .fitting.climb import climb
from .fitting.result import Fit
from .fitting.search import distinct
from .fitting.stochastic import is_large
from .gaussian import Gaussian, gaussian_at, log_normal

#: Optima this many nats below the best are not worth a Hessian.
_REACH = 10.0
#: Optima within this many standard deviations share a peak; chains cross between them with ease.
_SAME_PEAK = 4.0
_N_DRAWS = 128


@dataclass(frozen=True, eq=False)
class Peak:
    density: Density
    gaussian: Gaussian
    log_mass: float  # Laplace's estimate, for all the peak's copies together
    aligned_share: float  # how much of the Gaussian lies nearer to this copy than to any other

    @property
    def separated(self) -> bool:
        """Whether the posterior is concentrated enough for the Gaussian to describe its geometry."""
        plenty = len(self.density.counts) >= 20
        return self.density.model.unimodal or (plenty and self.aligned_share > 0.95)

    @cached_property
    def carrier(self) -> Density:
        """The density on which chains near the peak move most cheaply."""
        return self.density.explicit(self.gaussian.mean) or self.density

    def log_target(self, points: np.ndarray, noise: np.ndarray | None = None) -> batches.ValuesAndGradients:
        """The log joint of points near the peak, together with all their copies.

        With the `carrier`'s `noise`, it is that of both, and the gradient ends with the noise's.
        """
        if noise is None:
            values, gradients = batches.log_joint(self.density, points)
        else:
            values, gradients = batches.log_joint(self.carrier, np.hstack([points, noise]))
        if self.gaussian.size == len(self.gaussian.mean):  # with no continuous symmetry, the copies are a constant
            return values + _log_copies(self.density, points, self.gaussian), gradients
        copies = batches.log_copies(self.density, points, self.gaussian.reference)
        return values + copies[0], gradients + np.pad(copies[1], [(0, 0), (0, gradients.shape[1] - points.shape[1])])

    def noisy_target(self, points: np.ndarray, rng: np.random.Generator) -> batches.ValuesAndGradients:
        """A cheap, slightly low estimate of `log_target`, with fresh noise for the rows' latents."""
        noise = rng.normal(size=(len(points), self.carrier.n_noise))
        values, gradients = self.log_target(points, noise)
        return values - log_normal(noise), gradients[:, : points.shape[1]]


def find_peaks(density: Density, fit: Fit) -> list[Peak]:
    """The peaks at a fit's optima, the heaviest first."""
    starts = [density.layout.flatten(optimum.sites) for optimum in fit.optima]
    if is_large(density):  # there are no small steps to take here, and they would change nothing
        log_prior = batches.log_prior(density, starts[0][None])[0][0]
        return [_peak(density, gaussian_at(density, starts[0]), fit.log_evidence + log_prior)]
    # The optimiser's integral differs from the accurate one by nearly the same amount all over a peak.
    offset = 0.0 if density.model.exact else fit.log_evidence - density.log_likelihood(starts[0])
    # Turning a network to its axes shifts that integral's noise, which is not worth a long climb.
    polish = partial(climb, density) if density.model.exact else partial(climb, density, max_steps=15)
    optima = distinct(density, sorted(map(polish, starts), key=lambda end: -end.value))
    peaks: list[Peak] = []
    for optimum in optima:
        if optimum.value > optima[0].value - _REACH and not any(_covers(peak, optimum.point) for peak in peaks):
            peaks.append(_peak(density, gaussian_at(density, optimum.point), optimum.value + offset))
    return sorted(peaks, key=lambda peak: -peak.log_mass)


def _covers(peak: Peak, point: np.ndarray) -> bool:
    offset = peak.density.aligned(point, peak.gaussian.reference) - peak.gaussian.mean
    return bool(np.linalg.norm(peak.gaussian.whitener @ offset) < _SAME_PEAK)


def _peak(density: Density, gaussian: Gaussian, log_height: float) -> Peak:
    log_copies, share = 0.0, 1.0
    if not density.model.unimodal:
        half = np.random.default_rng(0).normal(size=(_N_DRAWS // 2, gaussian.size))
        draws = gaussian.place(np.vstack([half, -half]))
        aligned = np.isclose(_aligned(density, draws, gaussian), draws, atol=1e-6).all(1)
        volumes = _log_copies(density, draws, gaussian)
        share = float(aligned.mean())
        log_copies = logsumexp(volumes[aligned] if share else volumes.min()) - np.log(_N_DRAWS)
    return Peak(density, gaussian, float(log_height + gaussian.log_volume + log_copies), share)


def _log_copies(density: Density, points: np.ndarray, gaussian: Gaussian) -> np.ndarray:
    return np.broadcast_to(density.model.log_copies(density.layout.unflatten(points), gaussian.reference), len(points))


def _aligned(density: Density, points: np.ndarray, gaussian: Gaussian) -> np.ndarray:
    return np.array([density.aligned(point, gaussian.reference) for point in points])


def nearest_peak(peaks: list[Peak], points: np.ndarray) -> np.ndarray:
    """For each point, the position in `peaks` of the peak that claims it."""
    if len(peaks) == 1:
        return np.zeros(len(points), int)
    claims = [peak.log_mass + peak.gaussian.log_prob(_aligned(peak.density, points, peak.gaussian)) for peak in peaks]
    return np.argmax(claims, 0)


def belongs(peak: Peak, peaks: list[Peak], points: np.ndarray) -> np.ndarray:
    """Whether each point belongs to this very copy of `peak`."""
    if peak.density.model.unimodal:
        return np.ones(len(points), bool)
    aligned = np.isclose(_aligned(peak.density, points, peak.gaussian), points, atol=1e-6).all(1)
    return aligned & (nearest_peak(peaks, points) == peaks.index(peak))
