"""Estimates of the posterior's mass: around one peak, or everywhere at once.

A mixture's mass is split by whether every component holds a row. The part with empty components is known
exactly from smaller mixtures, so the estimates around a peak leave it out.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ...models.kernels.tables import distinct_rows
from ..core.batches import Joint
from ..core.density import Density
from ..core.gaussian import Gaussian
from ..fitting.rows import RowIntegrals
from ..peaks import Peak, belongs, nearest_peak
from ..variational import approximate, typical_gaussian, weighted_draws
from . import routes
from .annealing import Stage, anneal, log_mean, mean_error, pilot

#: Nanoseconds that a pilot run may take, however short the runs that follow it.
PILOT_BUDGET = 1e10


class Approach(NamedTuple):
    """Where chains to a peak start, and the stages that they pass through."""

    gaussian: Gaussian
    stages: list[Stage]


class Mass(NamedTuple):
    log_value: float
    error: float
    reliable: bool


def log_occupied(density: Density, points: np.ndarray) -> np.ndarray:
    """The log probability, at each point, that no component is empty. Components count as independent."""
    if density.target.model.n_components == 1:
        return np.zeros(len(points))
    if density.target.model.n_components > len(density.target.counts):
        return np.full(len(points), -np.inf)
    multiplicity = distinct_rows(density.target.counts).multiplicity
    classes = (density.target.responsibilities(density.sites(point)) for point in points)
    log_empty = np.array([multiplicity @ np.log1p(-np.minimum(each, 1 - 1e-15)) for each in classes])
    return np.log(-np.expm1(np.minimum(log_empty, -1e-300))).sum(1)


def laplace(peak: Peak) -> Mass:
    occupied = log_occupied(peak.density, peak.gaussian.mean[None])[0]
    return Mass(peak.log_mass + occupied, np.nan, peak.gaussian.definite)


def variational_bound(peak: Peak, peaks: list[Peak], rng: np.random.Generator) -> Mass:
    """The bound for the fitted Gaussian, cut down to the points that belong to the peak."""
    approximation = approximate(peak, rng)
    size = int(np.clip(2e9 / peak.density.target.work, 64, 2048))
    points, log_ratios = weighted_draws(peak, approximation.gaussian, size, rng)
    inside = belongs(peak, peaks, points)
    if inside.sum() < 2:
        return Mass(-np.inf, 0.0, True)
    terms = log_ratios[inside] + log_occupied(peak.density, points[inside])
    if not np.isfinite(terms).all():
        return Mass(-np.inf, 0.0, True)
    error = np.sqrt((terms.var() + 1 - inside.mean()) / inside.sum())
    bound = Mass(terms.mean() + np.log(inside.mean()), error, approximation.converged)
    return _made_accurate(bound, peak.integrated, points[inside], np.zeros(inside.sum()), rng)


def approach_to(peak: Peak, rng: np.random.Generator, budget: float) -> Approach:
    gaussian = typical_gaussian(peak)
    return Approach(gaussian, pilot(routes.from_peak(peak, gaussian), rng, budget))


def annealed_from_peak(
    peak: Peak, approach: Approach, peaks: list[Peak], rng: np.random.Generator, tolerance: float, budget: float
) -> Mass:
    gaussian, stages = approach
    chains = anneal(routes.from_peak(peak, gaussian), stages, rng, tolerance, budget)
    points = gaussian.place(chains.positions[:, : gaussian.size])
    log_shares = np.where(belongs(peak, peaks, points), log_occupied(peak.density, points), -np.inf)
    log_weights = chains.log_weights + log_shares
    whole, error = log_mean(chains.log_weights), chains.error
    if np.isfinite(log_weights).sum() < 2:
        # The chains left for other peaks or copies: this one holds less than one chain's worth.
        return Mass(whole - np.log(len(points)), max(error, 1.0), False)
    # The share's own noise is bounded, so its plain standard error serves.
    noise = np.sqrt(np.sum((softmax(log_weights) - softmax(chains.log_weights)) ** 2))
    mass = Mass(log_mean(log_weights), float(np.hypot(error, noise)), error < 1)
    return _made_accurate(mass, peak.carrier, points, log_weights, rng)


def annealed_from_prior(
    form: Joint, peaks: list[Peak], rng: np.random.Generator, tolerance: float, budget: float
) -> tuple[Mass, float, np.ndarray]:
    """The whole mass, the log of its share in which no component is empty, and each peak's share."""
    density, path = form.density, routes.from_prior(form)
    chains = anneal(path, pilot(path, rng, max(budget, PILOT_BUDGET)), rng, tolerance, budget)
    log_weights, points, error = chains.log_weights, chains.positions[:, : density.layout.size], chains.error
    mass = Mass(log_mean(log_weights), error, error < 1)
    if not np.isfinite(error):
        return mass, 0.0, softmax([peak.log_mass for peak in peaks])
    typical = rng.choice(points, 512, p=softmax(log_weights))
    shares = np.bincount(nearest_peak(peaks, density.unframed(typical)), minlength=len(peaks)) / len(typical)
    return _made_accurate(mass, form, points, log_weights, rng), log_mean(log_occupied(density, typical)), shares


def _made_accurate(
    mass: Mass, form: Joint, points: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator
) -> Mass:
    """Reweight from the quick integral over the rows' latents, which the chains ran on, to the accurate one."""
    if form.density.target.rows.exact or form.n_latents:
        return mass
    density = form.density
    integrals = RowIntegrals(density.target.model, density.target.counts)
    chosen = rng.choice(points, int(np.clip(2e7 / density.target.work, 6, 96)), p=softmax(log_weights))
    scores = [integrals.scores(density.sites(point)) for point in chosen]
    gaps = np.array([score.total - density.log_likelihood(point) for score, point in zip(scores, chosen, strict=True)])
    error = np.linalg.norm([mass.error, mean_error(gaps), np.mean([score.error for score in scores])])
    return Mass(mass.log_value + log_mean(gaps), float(error), mass.reliable)
