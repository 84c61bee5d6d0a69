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
from ..fitting.result import Fit
from ..peaks import Peak, find_peaks
from ..sampling import nuts

_N_CHAINS, _MORE_ROUNDS, _SETTINGS = 4, 2, nuts.Settings(300, 250, 0.9)
#: Chains agree if their means spread by less than this many of the posterior's standard deviations: an R-hat of 1.05.
_AGREEMENT = 0.3


@dataclass(frozen=True, eq=False)
class Bulk(Peak):
    """Its `log_mass` takes the posterior's entropy to be the Gaussian's."""

    draws: np.ndarray
    #: The posterior's centre, in place of an optimum.
    fit: Fit

    @property
    def separated(self) -> bool:
        """Its Gaussian spans the whole posterior, so samplers can always whiten by it."""
        return True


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


def _bulk(density: Density, seed: int) -> Bulk:
    """While the chains disagree, they run again in coordinates that their own draws whiten."""
    size, rng = density.layout.size, np.random.default_rng(seed)
    dispersed = _gaussian(np.zeros(size), np.full(size, 2.0), np.zeros((size, 0)), np.zeros(0))
    bulk = _sampled(Peak(density, dispersed, 0.0, 0.0), seed, rng)
    for _ in range(_MORE_ROUNDS):
        bulk = bulk if bulk.fit.converged else _sampled(bulk, seed, rng)
    return bulk


def _sampled(start: Peak, seed: int, rng: np.random.Generator) -> Bulk:
    density, model, counts = start.density, start.density.target.model, start.density.target.counts
    chains, statistics = nuts.sample([start], _N_CHAINS, _SETTINGS, rng)
    draws = np.concatenate(chains)
    if not (np.isfinite(statistics["lp"]).all() and draws.std(0).all()):
        raise InputError(f"{model.name} gives these data no finite probability where its chains started.")
    gaussian, agree = _gaussian_of(draws), bool(np.all(chains.mean(1).std(0) < _AGREEMENT * draws.std(0)))
    fit = Fit(
        model, counts.categories, density.sites(gaussian.mean), "posterior", converged=agree, seed=seed, counts=counts
    )
    return Bulk(
        density, gaussian, float(statistics["lp"].mean() + gaussian.size / 2 + gaussian.log_volume), 1.0, draws, fit
    )


def _gaussian_of(draws: np.ndarray) -> Gaussian:
    """It has only the correlations that stand out from the noise of so few draws."""
    scaled = (draws - draws.mean(0)) / np.sqrt(len(draws))
    # Noise alone spreads the widths this far from one (Marchenko and Pastur), if every fourth draw is independent.
    noise, sd = np.sqrt(4 * draws.shape[1] / len(draws)), draws.std(0)
    _, widths, axes = np.linalg.svd(scaled / sd, full_matrices=False)
    # A direction that many sites share inflates all their deviations, so each is measured without it.
    shared = axes[widths > 2 + noise]
    sd = sd * np.linalg.norm(scaled / sd - scaled / sd @ shared.T @ shared, axis=0)
    _, widths, axes = np.linalg.svd(scaled / sd, full_matrices=False)
    kept = np.abs(widths - 1) > noise
    return _gaussian(draws.mean(0), sd, axes[kept].T, widths[kept])


def _gaussian(mean: np.ndarray, sd: np.ndarray, axes: np.ndarray, widths: np.ndarray) -> Gaussian:
    """Independent normals, but `widths` times as wide along the orthonormal `axes`."""
    root = Factored(sd, axes[:, :0], np.eye(0), axes, widths - 1, np.ones(len(mean)))
    whitener = replace(root, left=1 / sd, stretch=1 / widths - 1).T
    log_volume = np.log(sd).sum() + np.log(widths).sum() + len(mean) / 2 * np.log(2 * np.pi)
    return Gaussian(mean, root, whitener, float(log_volume), {}, True)
