"""The posterior's peaks, and how they share out the space of parameters.

Every point belongs to exactly one copy of one peak: the one whose Gaussian claims it most, in the labelling
or rotation that lies closest. Counting a point only there means that nothing is counted twice, however far
the peaks or their copies overlap.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import logsumexp

from ..models import Params
from .core import batches
from .core.batches import Joint
from .core.density import Density
from .core.gaussian import Gaussian, gaussian_at, log_normal
from .fitting.climb import optimise
from .fitting.result import Fit
from .fitting.search import distinct
from .fitting.stochastic import is_large

#: Optima this many nats below the best are not worth a Hessian.
_REACH = 10.0
#: Optima within this many standard deviations share a peak; chains cross between them with ease.
_SAME_PEAK = 4.0
#: Draws from a peak's Gaussian that measure how far it overlaps its own copies.
_N_DRAWS = 128


@dataclass(frozen=True, eq=False)
class Peak:
    """Its points are those of its own `density`, whose frame may differ from another peak's."""

    density: Density
    gaussian: Gaussian
    log_mass: float  # Laplace's estimate, for all the peak's copies together
    aligned_share: float  # how much of the Gaussian lies nearer to this copy than to any other

    @property
    def separated(self) -> bool:
        """Whether the posterior is concentrated enough for the Gaussian to describe its geometry."""
        plenty = len(self.density.target.counts) >= 20
        return self.density.target.symmetry.unimodal or (plenty and self.aligned_share > 0.95)

    @cached_property
    def integrated(self) -> Joint:
        return Joint.integrated(self.density)

    @cached_property
    def carrier(self) -> Joint:
        """The form on which chains near the peak move most cheaply."""
        return Joint.for_annealing(self.density, self.gaussian.mean) or self.integrated

    def log_target(self, points: np.ndarray, noise: np.ndarray | None = None) -> batches.ValuesAndGradients:
        """The log joint of points near the peak, together with all their copies.

        With the `carrier`'s `noise`, it is that of both, and the gradient ends with the noise's.
        """
        values, gradients = self.integrated(points) if noise is None else self.carrier(np.hstack([points, noise]))
        if self.gaussian.size == len(self.gaussian.mean):  # with no continuous symmetry, the copies are a constant
            return values + _log_copies(self.density, points, self.gaussian), gradients
        copies = batches.log_copies(self.density, points, self.gaussian.reference)
        return values + copies[0], gradients + np.pad(copies[1], [(0, 0), (0, gradients.shape[1] - points.shape[1])])

    def noisy_target(self, points: np.ndarray, rng: np.random.Generator) -> batches.ValuesAndGradients:
        """A cheap, slightly low estimate of `log_target`, with fresh noise for the rows' latents."""
        noise = rng.normal(size=(len(points), self.carrier.n_latents))
        values, gradients = self.log_target(points, noise)
        return values - log_normal(noise), gradients[:, : points.shape[1]]

    def aligned(self, sites: Params) -> np.ndarray:
        """The point of the copy of `sites` that lies closest to this peak."""
        return self.density.aligned(sites, self.gaussian.reference)


def find_peaks(density: Density, fit: Fit) -> list[Peak]:
    """The peaks at a fit's optima, the heaviest first."""
    target = density.target
    starts = [density.layout.flatten(optimum.sites) for optimum in fit.optima]
    if is_large(target):  # there are no small steps to take here, and they would change nothing
        point = density.layout.flatten(target.symmetry.most_probable(fit.sites))
        framed = density.framed(point)
        return [_peak(framed, point, fit.log_evidence + batches.log_prior(framed, point[None])[0][0])]
    # The optimiser's integral differs from the accurate one by nearly the same amount all over a peak.
    offset = 0.0 if target.rows.exact else fit.log_evidence - density.framed(starts[0]).log_likelihood(starts[0])
    # Turning a network to its axes shifts that integral's noise, which is not worth a long climb.
    polish = partial(optimise, density) if target.rows.exact else partial(optimise, density, max_steps=15)
    optima = distinct(density, sorted(map(polish, starts), key=lambda end: -end.value))
    peaks: list[Peak] = []
    for optimum in optima:
        sites = density.layout.unflatten(optimum.point)
        if optimum.value > optima[0].value - _REACH and not any(_covers(peak, sites) for peak in peaks):
            framed = density.framed(optimum.point)
            peaks.append(_peak(framed, optimum.point, framed(optimum.point)[0] + offset))
    return sorted(peaks, key=lambda peak: -peak.log_mass)


def _covers(peak: Peak, sites: Params) -> bool:
    return bool(np.linalg.norm((peak.aligned(sites) - peak.gaussian.mean) @ peak.gaussian.whitener.T) < _SAME_PEAK)


def _peak(density: Density, point: np.ndarray, log_height: float) -> Peak:
    gaussian, log_copies, share = gaussian_at(density, point), 0.0, 1.0
    if not density.target.symmetry.unimodal:
        half = np.random.default_rng(0).normal(size=(_N_DRAWS // 2, gaussian.size))
        draws = gaussian.place(np.vstack([half, -half]))
        aligned, volumes = _is_aligned(density, draws, gaussian), _log_copies(density, draws, gaussian)
        share = float(aligned.mean())
        log_copies = logsumexp(volumes[aligned] if share else volumes.min()) - np.log(_N_DRAWS)
    return Peak(density, gaussian, float(log_height + gaussian.log_volume + log_copies), share)


def _log_copies(density: Density, points: np.ndarray, gaussian: Gaussian) -> np.ndarray:
    # A frame goes with symmetries that have a constant number of copies, so the points may stand for the sites.
    copies = density.target.symmetry.log_copies(density.layout.unflatten(points), gaussian.reference)
    return np.broadcast_to(copies, len(points))


def _is_aligned(density: Density, points: np.ndarray, gaussian: Gaussian) -> np.ndarray:
    flats, layout = density.unframed(points), density.layout
    aligned = [
        layout.flatten(density.target.symmetry.align(layout.unflatten(flat), gaussian.reference)) for flat in flats
    ]
    return np.isclose(aligned, flats, atol=1e-6).all(1)


def nearest_peak(peaks: list[Peak], flats: np.ndarray) -> np.ndarray:
    """For each line of flattened sites, the position in `peaks` of the peak that claims it."""
    if len(peaks) == 1:
        return np.zeros(len(flats), int)
    each = list(map(peaks[0].density.layout.unflatten, flats))
    return np.argmax(
        [peak.log_mass + peak.gaussian.log_prob(np.array(list(map(peak.aligned, each)))) for peak in peaks], 0
    )


def belongs(peak: Peak, peaks: list[Peak], points: np.ndarray) -> np.ndarray:
    """Whether each of the peak's points belongs to this very copy of it."""
    if peak.density.target.symmetry.unimodal:
        return np.ones(len(points), bool)
    nearest = nearest_peak(peaks, peak.density.unframed(points))
    return _is_aligned(peak.density, points, peak.gaussian) & (nearest == peaks.index(peak))
