"""Estimates of the posterior's mass: around one peak, or everywhere at once.

A mixture's mass is split by whether every component holds a row. The part with empty components is known
exactly from smaller mixtures, so the estimates around a peak leave it out.
"""

from typing import NamedTuple

import numpy as np

from ...models.kernels.tables import distinct_rows
from ..core.batches import Joint
from ..core.density import Density
from ..core.gaussian import Factored, Gaussian
from ..fitting.rows import RowIntegrals
from ..peaks import Peak, belongs, nearest_peak
from ..runtime import farmed_out
from ..variational import approximate, typical_gaussian, weighted_draws
from . import routes
from .annealing import Region, Stage, anneal, first_slowness, log_mean, pilot, run_forward, run_reverse
from .bulk import Bulk

#: Nanoseconds that a pilot run may take, however short the runs that follow it.
PILOT_BUDGET = 1e10
#: A part that Laplace puts this many nats below the largest is not worth refining.
NEGLIGIBLE = 7.0
#: The fewest and the most draws that stand for a posterior; between those, a gradient at each takes this long in all.
_FEWEST_DRAWS, _MOST_DRAWS, _DRAWS_BUDGET = 16, 256, 5e8
#: A territory reaches this far beyond its furthest draw, since chains from the prior miss a peak's fringe too.
_FRINGE = 1.5


class Approach(NamedTuple):
    """Where chains to a peak start, and the stages that they pass through."""

    gaussian: Gaussian
    stages: list[Stage]


class Survey(NamedTuple):
    """What short runs between the prior and the posterior showed."""

    form: Joint
    stages: list[Stage]
    #: The peaks that hold mass which chains from the prior would seldom or never find.
    missed: list[Peak]


class Mass(NamedTuple):
    log_value: float
    error: float
    draws: np.ndarray  # flattened sites, from the posterior within this mass


class Territory(NamedTuple):
    """As much of a peak's share of the space as its own chains explored."""

    peak: Peak
    gaussian: Gaussian
    radius: float

    @classmethod
    def of(cls, peak: Peak, gaussian: Gaussian, draws: np.ndarray) -> Territory:
        return cls(peak, gaussian, _FRINGE * cls(peak, gaussian, 0.0).distances(draws).max(initial=0))

    def distances(self, flats: np.ndarray) -> np.ndarray:
        points = [self.peak.aligned(self.peak.density.layout.unflatten(flat)) for flat in flats]
        return np.linalg.norm((np.reshape(points, flats.shape) - self.gaussian.mean) @ self.gaussian.whitener.T, axis=1)

    def holds(self, peaks: list[Peak], flats: np.ndarray) -> np.ndarray:
        held = self.distances(flats) <= self.radius
        if held.any():
            held[held] = nearest_peak(peaks, flats[held]) == peaks.index(self.peak)
        return held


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


def _is_occupied(density: Density, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """At each point, whether one draw of the rows' classes leaves no component empty. This is exact on average."""
    if density.target.model.n_components == 1:
        return np.ones(len(points), bool)
    multiplicity = distinct_rows(density.target.counts).multiplicity.astype(int)
    classes = (np.nan_to_num(density.target.responsibilities(density.sites(point))) for point in points)
    return np.array([rng.multinomial(multiplicity, (1 - 1e-9) * each).any(0).all() for each in classes], bool)


def _n_draws(density: Density) -> int:
    return int(np.clip(_DRAWS_BUDGET / density.target.work, _FEWEST_DRAWS, _MOST_DRAWS))


def laplace(peak: Peak, rng: np.random.Generator) -> Mass:
    """Its error is the typical distance, in nats, between the log density and the quadratic that stands for it.

    Without the full Hessian it is at least BIC's, one nat for each parameter, since the correlations are left out.
    """
    density, gaussian = peak.density, peak.gaussian
    half = rng.normal(size=(_n_draws(density) // 2, gaussian.size))
    z = np.vstack([half, -half])
    points, top = gaussian.place(z), density(gaussian.mean)[0]
    tried = slice(0, None, len(z) // _FEWEST_DRAWS)
    misses = [density(point)[0] - top for point in points[tried]] + np.sum(z[tried] ** 2, 1) / 2
    # Two thirds of a normal's values lie within one standard deviation. A mean square would follow the worst draw.
    error = np.quantile(np.nan_to_num(np.abs(misses), nan=np.inf), 2 / 3, method="higher")
    if isinstance(gaussian.root, Factored) and not gaussian.definite:
        error = max(error, gaussian.size)
    occupied = log_occupied(density, gaussian.mean[None])[0]
    return Mass(peak.log_mass + occupied, float(error), density.unframed(points))


def variational_bound(peak: Peak, peaks: list[Peak], rng: np.random.Generator) -> Mass:
    """The bound for the fitted Gaussian, cut down to the points that belong to the peak.

    To second order it falls short by half the variance of its terms, which is therefore part of its error.
    """
    approximation = approximate(peak, rng)
    size = int(np.clip(2e9 / peak.density.target.work, 64, 2048))
    points, log_ratios = weighted_draws(peak, approximation.gaussian, size, rng)
    inside = belongs(peak, peaks, points)
    terms = log_ratios[inside] + log_occupied(peak.density, points[inside]) if inside.sum() > 1 else np.array(-np.inf)
    if not np.isfinite(terms).all():
        return Mass(-np.inf, 0.0, points[:0])
    error = np.hypot(np.sqrt((terms.var() + 1 - inside.mean()) / inside.sum()), terms.var() / 2)
    value = terms.mean() + np.log(inside.mean())
    return _finished(peak.integrated, value, error if approximation.converged else np.inf, points[inside], rng)


def approach_to(peak: Peak, rng: np.random.Generator, budget: float) -> Approach:
    gaussian = peak.gaussian if isinstance(peak, Bulk) else typical_gaussian(peak)
    return Approach(gaussian, pilot(routes.from_peak(peak, gaussian), rng, budget))


def annealed_from_peak(
    peak: Peak, approach: Approach, peaks: list[Peak], rng: np.random.Generator, tolerance: float, budget: float
) -> Mass:
    gaussian, stages = approach

    def region(positions: np.ndarray) -> np.ndarray:
        points = gaussian.place(positions[:, : gaussian.size])
        return belongs(peak, peaks, points) & _is_occupied(peak.density, points, rng)

    known = (peak.draws - gaussian.mean) @ gaussian.whitener.T if isinstance(peak, Bulk) else None
    value, error, draws = anneal(routes.from_peak(peak, gaussian), stages, region, rng, tolerance, budget, known)
    return _finished(peak.carrier, value, error, gaussian.place(draws[:, : gaussian.size]), rng)


def survey(form: Joint, peaks: list[Peak], rng: np.random.Generator, budget: float) -> Survey:
    """Run back to the prior from each peak, to see whether forward chains find it.

    A narrow peak can hold most of the mass and yet open to few forward chains, or none. Runs back from it then have
    weights that the forward ones hardly ever reach. A peak that seems to hold far more than they found is missed too.
    """
    path, density = routes.from_prior(form), form.density
    stages = pilot(path, rng, max(budget, PILOT_BUDGET))
    slowness = first_slowness(path, stages, budget / 8)
    probed = [peak for peak in peaks if peak.gaussian.definite]
    owner = np.arange(path.n_chains) % max(len(probed), 1)
    starts = rng.normal(size=(path.n_chains, form.layout.size))
    for start, peak in zip(starts, (probed[k] for k in owner if probed), strict=False):
        draw = (
            rng.choice(peak.draws)
            if isinstance(peak, Bulk)
            else peak.gaussian.place(rng.normal(size=peak.gaussian.size))
        )
        start[: density.layout.size] = density.point(peak.density.sites(draw))

    def run(job: tuple[np.ndarray | None, np.random.Generator]) -> np.ndarray:
        if job[0] is None:
            return run_forward(path, stages, slowness, job[1])[0]
        return run_reverse(path, stages, slowness, job[0], job[1])

    forward, reverse = farmed_out(run, zip((None, starts), rng.spawn(2), strict=True))
    reach, found = np.quantile(forward, 0.98, method="higher"), log_mean(forward)
    missed = [
        peak
        for k, peak in enumerate(probed)
        if peak.log_mass > found + (-NEGLIGIBLE if np.median(reverse[owner == k]) > reach else NEGLIGIBLE)
    ]
    return Survey(form, stages, missed)


def annealed_from_prior(
    survey: Survey, region: Region | None, rng: np.random.Generator, tolerance: float, budget: float
) -> Mass:
    """The mass of a region of points, or with None of the whole space."""
    form, size = survey.form, survey.form.density.layout.size

    def within(positions: np.ndarray) -> np.ndarray:
        return np.ones(len(positions), bool) if region is None else region(positions[:, :size])

    value, error, draws = anneal(routes.from_prior(form), survey.stages, within, rng, tolerance, budget)
    return _finished(form, value, error, draws[:, :size], rng)


def elsewhere(density: Density, peaks: list[Peak], taken: list[Territory], rng: np.random.Generator) -> Region:
    """The points with no empty component that lie in none of the territories."""

    def region(points: np.ndarray) -> np.ndarray:
        free, flats = _is_occupied(density, points, rng), density.unframed(points)
        for territory in taken:
            free[free] = ~territory.holds(peaks, flats[free])
        return free

    return region


def _finished(form: Joint, value: float, error: float, points: np.ndarray, rng: np.random.Generator) -> Mass:
    """Thin the draws, and reweight from the quick integral over the rows' latents to the accurate one."""
    density = form.density
    points = rng.permutation(points)[: _n_draws(density)]
    if len(points) and not (density.target.rows.exact or form.n_latents):
        integrals = RowIntegrals(density.target.model, density.target.counts)
        chosen = points[: int(np.clip(2e7 / density.target.work, 6, 96))]
        scores = [integrals.scores(density.sites(point)) for point in chosen]
        gaps = np.array([own.total - density.log_likelihood(at) for own, at in zip(scores, chosen, strict=True)])
        # The error of the log of a mean of log-normal weights.
        noise = np.sqrt(np.logaddexp(np.log1p(-1 / (len(gaps) + 1)), gaps.var() - np.log(len(gaps) + 1)).clip(0))
        value, error = value + log_mean(gaps), np.linalg.norm([error, noise, np.mean([own.error for own in scores])])
    return Mass(float(value), float(error), density.unframed(points) if len(points) else points)
