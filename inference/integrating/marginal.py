"""Marginal likelihoods: add up a model's peaks, their copies, and the ways to leave components empty."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...data import Counts, InputError
from ...data.errors import require_choice, require_integer, require_positive
from ...models import Custom, Model
from ...models.base import Symmetry
from ..core.batches import Joint
from ..core.density import Density
from ..fitting.climb import climb
from ..fitting.fit import fit_model
from ..fitting.result import Fit
from ..peaks import Peak
from ..runtime import Once, report
from . import estimators, routes
from .bulk import Bulk, peaks_or_bulk
from .checkpoints import Checkpoints
from .estimators import NEGLIGIBLE, Mass, Survey, Territory
from .parts import Part, add_up
from .result import MarginalLikelihood

METHODS = ("auto", "annealing", "variational", "laplace", "bic")
_NAMES = {"laplace": "Laplace", "variational": "a variational lower bound", "annealing": "annealing from the optima"}
#: Nanoseconds of annealing that one model may take at unit effort.
_BUDGET = 4e10
#: An error this large hides all that lighter peaks could add.
_SWAMPED = 2.0


def marginal_likelihood(fit: Fit, method: str = "auto", *, seed: int = 0, effort: float = 1.0) -> MarginalLikelihood:
    """Integrate out a fit's hyperparameters: log P(D | model) = log ∫ P(D | θ) P(θ) dθ.

    Parameters
    ----------
    fit : Fit
        The integral is under its model's priors, whatever its objective.
    method : {"auto", "annealing", "variational", "laplace", "bic"}
        "auto" and "annealing" are asymptotically exact. They anneal to the posterior and back: from the prior where
        that is affordable, and from the Gaussian at each optimum that this would miss. The others are quicker, and
        biased; their errors say by about how much.
    seed : int
    effort : float
        Scales the work that annealing may do; the error aimed at falls as its square root.

    Examples
    --------
    >>> import dicefactory as dice
    >>> from numpyro.distributions import LogNormal
    >>> fit = dice.fit(dice.Dirichlet(LogNormal(0, 1.5)), dice.example("toy1"))
    >>> round(marginal_likelihood(fit).log_value, 1)
    -38.9
    """
    if not isinstance(fit, Fit):
        raise InputError("marginal_likelihood takes the result of fit(model, counts).")
    require_choice("method", method, METHODS)
    require_integer("seed", seed, 0)
    require_positive("effort", effort)
    integrator = Integrator(fit.fitted_counts(), seed)
    # The evidence's optima need not lie near the posterior's, so those are then searched for afresh.
    if fit.objective == "map" or method == "bic":
        integrator.fits[fit.model] = fit
    marginal = integrator.estimate(fit.model, method, effort)
    # Where the posterior was sampled for want of a true optimum, the fit has no Occam factor to give.
    return marginal if marginal.fit.objective == "posterior" else replace(marginal, fit=fit)


class Integrator:
    """Marginal likelihoods on one table. Models share their fits and peaks, since mixtures nest."""

    def __init__(self, counts: Counts, seed: int, search_effort: float = 1.0, folder: Any = None) -> None:
        self.counts, self.seed, self.search_effort = counts, seed, search_effort
        self.fits: dict[Model, Fit] = {}
        self.checkpoints = Checkpoints(folder, counts, [seed, search_effort])
        self._once = Once()

    def fit(self, model: Model) -> Fit:
        def search() -> Fit:
            smaller = next((self.fits[m].sites for m in _nested(model) if m in self.fits and m.n_components > 1), None)
            return self.checkpoints.fit(
                model, smaller, lambda: fit_model(model, self.counts, "map", self.seed, self.search_effort, smaller)
            )

        if model not in self.fits:
            self.fits[model] = self._once(("fit", model), search)
        return self.fits[model]

    def peaks(self, model: Model) -> list[Peak]:
        def find() -> list[Peak]:
            report(f"Curvature of {model.name}")
            return peaks_or_bulk(Density.of(model, self.counts), partial(self.fit, model), self.seed)

        return self._once(("peaks", model), find)

    def centre(self, model: Model) -> Fit:
        """The fit that stands for the posterior: at its optimum, if that is where its mass lies."""
        peak = self.peaks(model)[0] if isinstance(model, Custom) else None
        return peak.fit if isinstance(peak, Bulk) else self.fit(model)

    def symmetry(self, model: Model) -> Symmetry:
        return model.symmetry(model.design(self.counts))

    def can_anneal(self, model: Model, effort: float) -> bool:
        """Whether even a short run fits the budget."""
        budget = effort * _BUDGET
        # The second test costs a compilation, which a small table can do without.
        return 32 * self._prior_route(model)[1] < budget or 300 * routes.peak_route_work(self.peaks(model)[0]) < budget

    def estimate(self, model: Model, method: str, effort: float = 1.0) -> MarginalLikelihood:
        if method == "auto" and model.exact_log_marginal is not None:
            mass = estimators.laplace(self.peaks(model)[0], self._rng(model, 0, 1))  # for its draws
            exact = mass._replace(log_value=model.exact_log_marginal(self.counts), error=0.0)
            return add_up(self.fit(model), "exact summation", self.seed, [Part("everywhere", model, exact)])
        method = "annealing" if method == "auto" else method
        if method == "bic":
            name, parts = "BIC", [self._bic(model)]
        elif method == "annealing" and (survey := self._survey(model, effort)) and not survey.missed:
            name, parts = "annealing from the prior", self._parts(model, "everywhere", effort)
        else:
            name, parts = _NAMES[method], list(self._by_occupancy(model, method, effort))
            name = name.replace("optima", "bulk") if isinstance(self.peaks(model)[0], Bulk) else name
        return add_up(self.centre(model), name, self.seed, parts)

    def _by_occupancy(self, model: Model, method: str, effort: float) -> Iterator[Part]:
        """The parts of the mass that matter, by how many components hold no row."""
        rough, previous = {}, -np.inf
        for size in (model, *_nested(model)):
            ways = _log_ways_to_leave_empty(model.n_components, size.n_components, len(self.counts))
            own = add_up(self.centre(size), "Laplace", self.seed, self._parts(size, "laplace", 1.0))
            rough[size] = ways, (value := own.log_value + ways), own.log_value + ways + 3 * own.error
            floor = max(value for _, value, _ in rough.values()) - NEGLIGIBLE
            if value < previous and rough[size][2] < floor:
                break
            previous = value
        heaviest = max(rough, key=lambda size: rough[size][1])
        for size, (ways, _, highest) in rough.items():
            if not highest < floor:
                label = f"{model.n_components - size.n_components} empty"
                # A part's error counts only in proportion to its mass.
                for part in self._parts(size, method, effort if size == heaviest else effort / 4):
                    yield part if size == model else part.scaled(label, ways)

    def _parts(self, model: Model, method: str, effort: float) -> list[Part]:
        """The parts of the mass in which every component holds a row; or for the method "everywhere", all of it."""

        def measure() -> dict[str, Mass]:
            peaks = self.peaks(model)
            if method == "laplace":
                return {_label(peaks, peak): estimators.laplace(peak, self._rng(model, 0, 1)) for peak in peaks}
            if method == "variational":
                heavy, rng = _heavy(peaks), self._rng(model, effort, 1)
                return {_label(peaks, peak): estimators.variational_bound(peak, heavy, rng) for peak in heavy}
            report(f"Annealing {model.name}")
            anneal = partial(self._annealed, model, effort, whole=method == "everywhere")
            return self.checkpoints.masses(model, [method, effort, self.centre(model).sites], anneal)

        masses = self._once((model, method, 1.0 if method == "laplace" else effort), measure)
        return [Part(label, model, mass) for label, mass in masses.items()]

    def _annealed(self, model: Model, effort: float, *, whole: bool) -> dict[str, Mass]:
        """Anneal from each peak that chains from the prior would miss, and leave the rest of the space to those."""
        peaks, survey = _heavy(self.peaks(model)), self._survey(model, effort)
        own, masses, taken = peaks if survey is None else survey.missed, {}, []
        for peak in own:
            rank, pilot_budget = peaks.index(peak) + 1, max(effort, 1) * estimators.PILOT_BUDGET
            # A comparison's rounds, up to unit effort, share one pilot.
            approach = partial(estimators.approach_to, peak, self._rng(model, 0, rank), pilot_budget)
            start, rng = self._once((peak, pilot_budget), approach), self._rng(model, effort, rank)
            share = max(math.exp(peak.log_mass - own[0].log_mass), 0.25) / math.sqrt(len(own))
            mass = estimators.annealed_from_peak(peak, start, peaks, rng, *_allowed(peak, effort * share))
            masses[_label(peaks, peak)] = mass
            if survey is not None:
                taken.append(Territory.of(peak, start.gaussian, mass.draws))
            elif mass.error > _SWAMPED:
                break
        if survey is not None:
            rng, label = self._rng(model, effort, 0), "everywhere" if whole else "elsewhere"
            region = None if whole else estimators.elsewhere(survey.form.density, peaks, taken, rng)
            allowed = _allowed(peaks[0], effort if whole else effort / 4)
            masses[label] = estimators.annealed_from_prior(survey, region, rng, *allowed)
        return masses

    def _survey(self, model: Model, effort: float) -> Survey | None:
        """None unless annealing from the prior is affordable."""

        def run() -> Survey:
            report(f"Annealing {model.name}")
            form, peaks = self._prior_route(model)[0], _heavy(self.peaks(model))
            return estimators.survey(form, peaks, self._rng(model, 0, 0), budget)

        budget = max(effort, 1) * _BUDGET
        return self._once(("survey", model, budget), run) if self._prior_is_near(model, effort) else None

    def _prior_is_near(self, model: Model, effort: float) -> bool:
        """Whether annealing from the prior is affordable. It is the safer route wherever modes abound."""
        if (symmetry := self.symmetry(model)).unimodal:
            return False
        peak = self.peaks(model)[0]
        if not (symmetry.known or isinstance(peak, Bulk) or (self.fit(model).converged and peak.gaussian.definite)):
            return True  # there is no peak to start from
        trusted = peak.separated and symmetry.known
        return self._prior_route(model)[1] < max(effort, 1) * _BUDGET / (32 if trusted else 4)

    def _prior_route(self, model: Model) -> tuple[Joint, float]:
        peak = self.peaks(model)[0]
        at_centre = peak.density.log_likelihood(peak.gaussian.mean) if isinstance(peak, Bulk) else None
        return routes.prior_route(peak.density, (at_centre or self.fit(model).log_evidence) - peak.log_mass)

    def _rng(self, model: Model, effort: float, part: int) -> np.random.Generator:
        """Models get independent errors, which do not depend on what else was estimated."""
        return np.random.default_rng([self.seed, part, zlib.crc32(f"{model.name} {effort}".encode())])

    def _bic(self, model: Model) -> Part:
        """BIC leaves out terms of the order of one nat for each parameter, and that is its error."""
        fit, density = self.fit(model), Density.of(model, self.counts, "evidence")
        start = density.layout.flatten(fit.sites)
        best = climb(density, start)
        n_free = density.layout.size - density.target.symmetry.n_redundant
        log_evidence = fit.log_evidence + best.value - density.log_likelihood(start)
        value = log_evidence - n_free / 2 * math.log(np.count_nonzero(self.counts.totals))
        return Part("optimum 1", model, Mass(value, n_free if best.converged else np.inf, start[None][:0]))


def _heavy(peaks: list[Peak]) -> list[Peak]:
    return [peaks[0], *(peak for peak in peaks[1:] if peak.log_mass > peaks[0].log_mass - NEGLIGIBLE)]


def _label(peaks: list[Peak], peak: Peak) -> str:
    return f"optimum {peaks.index(peak) + 1}"


def _nested(model: Model) -> Iterator[Model]:
    """The same mixture with ever fewer components."""
    return (model.clusters.resized(size) for size in range(model.n_components - 1, 0, -1) if model.clusters)


def _log_ways_to_leave_empty(n_components: int, n_occupied: int, n_rows: int) -> float:
    """The log prior probability that the rows avoid all but some `n_occupied` components."""
    choices = math.log(math.comb(n_components, n_occupied))
    avoiding = math.lgamma(n_components) - math.lgamma(n_occupied)
    return choices + avoiding + math.lgamma(n_rows + n_occupied) - math.lgamma(n_rows + n_components)


def _allowed(peak: Peak, effort: float) -> tuple[float, float]:
    """The error to aim at, and the budget. Larger models are compared across larger gaps."""
    return 0.02 * max(math.sqrt(peak.gaussian.size) / 5, 1) / math.sqrt(effort), effort * _BUDGET
