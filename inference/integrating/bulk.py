"""A posterior whose optimum says nothing of where its mass lies.

A user's hierarchical program is usually like that: its density grows without bound as a scale shrinks onto the latents
that it scales. Independent chains of NUTS then find the bulk, and the Gaussian of their draws stands in for a peak.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...data import InputError
from ...models import Custom
from ..core.density import Density
from ..core.gaussian import Factored, Gaussian
from ..core.tracing import Frame
from ..fitting.result import Fit
from ..peaks import Peak, find_peaks
from ..sampling import nuts

_N_CHAINS, _SETTINGS = 4, nuts.Settings(300, 250, 0.9)
#: Chains agree if their means spread by less than this many of the posterior's standard deviations: an R-hat of 1.05.
_AGREEMENT = 0.3


@dataclass(frozen=True, eq=False)
class Bulk(Peak):
    """Its `log_mass` takes the posterior's entropy to be the Gaussian's."""

    draws: np.ndarray
    #: The posterior's centre, in place of an optimum.
    fit: Fit


def peaks_or_bulk(density: Density, fit: Callable[[], Fit], seed: int) -> list[Peak]:
    """The peaks at the optima of `fit`; but the bulk for a `Custom` model with latents for each row, or with no top."""
    model, counts = density.target.model, density.target.counts
    if not isinstance(model, Custom):
        return find_peaks(density, fit())
    if not model.has_row_latents(counts) and (found := fit()).converged:
        peaks = find_peaks(density, found)
        if peaks[0].gaussian.definite:
            return peaks
    return [_bulk(density, seed)]


def _sampled(density: Density, seed: int) -> tuple[float, Density, np.ndarray, dict[str, np.ndarray]]:
    """How far the chains' means disagree, in standard deviations; and the density, its draws and their statistics."""
    size = density.layout.size
    dispersed = _gaussian(np.zeros(size), np.full(size, 2.0), np.zeros((size, 0)), np.zeros(0))
    start = Peak(density, dispersed, 0.0, 0.0)
    flats, statistics = nuts.sample([start], _N_CHAINS, _SETTINGS, np.random.default_rng(seed))
    points = np.array([density.point(density.layout.unflatten(flat)) for flat in flats.reshape(-1, size)])
    spread = points.reshape(flats.shape).mean(1).std(0) / (points.std(0) + 1e-300)
    return float(spread.max()), density, points, statistics


def _bulk(density: Density, seed: int) -> Bulk:
    size, target, tried = density.layout.size, density.target, [_sampled(density, seed)]
    if tried[0][0] > _AGREEMENT / 2 and density.layout.normal:  # weak data call for the non-centred form
        tried.append(_sampled(replace(density, frame=Frame.non_centred(size)), seed))
    disagreement, density, draws, statistics = min(tried, key=lambda own: own[0])
    if not (np.isfinite(statistics["lp"]).all() and (sd := draws.std(0)).all()):
        raise InputError(f"{target.model.name} gives these data no finite probability where its chains started.")
    mean = draws.mean(0)
    _, widths, axes = np.linalg.svd((draws - mean) / sd / np.sqrt(len(draws)), full_matrices=False)
    # Noise alone spreads the widths this far from one (Marchenko and Pastur), if every fourth draw is independent.
    kept = np.abs(widths - 1) > np.sqrt(4 * size / len(draws))
    gaussian = _gaussian(mean, sd, axes[kept].T, widths[kept])
    agree = disagreement < _AGREEMENT
    fit = Fit(target.model, target.counts.categories, density.sites(mean), "posterior", np.nan, 0.0, agree, seed)
    log_mass = statistics["lp"].mean() + size / 2 + gaussian.log_volume
    return Bulk(density, gaussian, float(log_mass), 1.0, draws, replace(fit, counts=target.counts))


def _gaussian(mean: np.ndarray, sd: np.ndarray, axes: np.ndarray, widths: np.ndarray) -> Gaussian:
    """Independent normals, but `widths` times as wide along the orthonormal `axes`."""
    root = Factored(sd, axes[:, :0], np.eye(0), axes, widths - 1, np.ones(len(mean)))
    whitener = replace(root, left=1 / sd, stretch=1 / widths - 1).T
    log_volume = np.log(sd).sum() + np.log(widths).sum() + len(mean) / 2 * np.log(2 * np.pi)
    return Gaussian(mean, root, whitener, float(log_volume), {}, True)
