"""Marginal likelihoods: add up a model's peaks, their copies, and the ways to leave components empty."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from ...data import Counts, InputError
from ...data.errors import require_choice, require_integer, require_positive
from ...models import Model
from ...models.base import Symmetry
from ..core.batches import Joint
from ..core.density import Density
from ..core.tracing import layout_of
from ..fitting.climb import climb
from ..fitting.fit import fit_model
from ..fitting.result import Fit
from ..fitting.rows import Member
from ..peaks import Peak, find_peaks
from ..runtime import Once, report
from . import estimators, routes
from .checkpoints import Checkpoints
from .estimators import Mass
from .parts import Part, add_up
from .result import MarginalLikelihood

METHODS = ("auto", "annealing", "variational", "laplace", "bic")
_NAMES = {"laplace": "Laplace", "variational": "a variational lower bound", "annealing": "annealing from the optima"}
#: Nanoseconds of annealing that one model may take at unit effort.
_BUDGET = 4e10
#: A part that Laplace puts this many nats below the largest is not worth refining.
_NEGLIGIBLE = 7.0
#: Above this standard error, in nats, chains from the prior have not reached the posterior.
_STRANDED = 5.0
#: An error this large hides all that lighter peaks could add.
_SWAMPED = 2.0


def marginal_likelihood(fit: Fit, method: str = "auto", *, seed: int = 0, effort: float = 1.0) -> MarginalLikelihood:
    """Integrate out a fit's hyperparameters: log P(D | model) = log ∫ P(D | θ) P(θ) dθ.

    Parameters
    ----------
    fit : Fit
        The integral is under its model's priors, whatever its objective.
    method : {"auto", "annealing", "variational", "laplace", "bic"}
        "auto" and "annealing" are asymptotically exact. They anneal from the prior where that is affordable,
        and otherwise from the Gaussian at each optimum. The others are quicker, and biased.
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
    return replace(integrator.estimate(fit.model, method, effort), fit=fit)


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
            fit = self.fit(model)
            report(f"Curvature of {model.name}")
            return find_peaks(Density.of(model, self.counts), fit)

        return self._once(("peaks", model), find)

    def symmetry(self, model: Model) -> Symmetry:
        return model.symmetry(model.design(self.counts))

    def can_anneal(self, model: Model, effort: float) -> bool:
        """Whether even a short run fits the budget."""
        budget = effort * _BUDGET
        # The second test costs a compilation, which a small table can do without.
        return 32 * self._prior_route(model)[1] < budget or 300 * routes.peak_route_work(self.peaks(model)[0]) < budget

    def occupied_laplace(self, model: Model) -> float:
        """Laplace's value without the part in which components are empty: what this size adds."""
        return float(logsumexp([part.mass.log_value for part in self._occupied(model, "laplace", 1.0)]))

    def estimate(
        self, model: Model, method: str, effort: float = 1.0, *, fit_smaller: bool = True
    ) -> MarginalLikelihood:
        """If not `fit_smaller`, smaller mixtures count only if they are already fitted."""
        if method == "auto" and model.exact_log_marginal is not None:
            fit, mass = self.fit(model), Mass(model.exact_log_marginal(self.counts), 0.0, True)
            return add_up(
                fit, "exact summation", self.seed, [Part("everywhere", mass, [Member(model, fit.sites, 1.0)])]
            )
        method = "annealing" if method == "auto" else method
        if method == "bic":
            name, parts = "BIC", [self._bic(model)]
        elif method == "annealing" and self._prior_is_near(model, effort):
            name, parts = "annealing from the prior", [self._annealed_from_prior(model, effort)[0]]
        else:
            name, parts = _NAMES[method], list(self._by_occupancy(model, method, effort, fit_smaller))
        return add_up(self.fit(model), name, self.seed, parts)

    def _by_occupancy(self, model: Model, method: str, effort: float, fit_smaller: bool) -> Iterator[Part]:
        """The parts of the mass that matter, by how many components hold no row."""
        rough, ways = {model: self.occupied_laplace(model)}, {model: 0.0}

        def matters(size: Model) -> bool:
            return rough[size] + laplace_allowance(size, self.counts) >= max(rough.values()) - _NEGLIGIBLE

        previous = model
        for smaller in (each for each in _nested(model) if fit_smaller or each in self.fits):
            ways[smaller] = _log_ways_to_leave_empty(model.n_components, smaller.n_components, len(self.counts))
            rough[smaller] = self.occupied_laplace(smaller) + ways[smaller]
            if rough[smaller] < rough[previous] and not matters(smaller):
                break
            previous = smaller
        for size in filter(matters, rough):
            label = f"{model.n_components - size.n_components} empty"
            for part in self._occupied(size, method, effort):
                yield part if size == model else part.scaled(label, ways[size])

    def _occupied(self, model: Model, method: str, effort: float) -> list[Part]:
        """The parts of the mass in which every component holds a row."""
        return self._once((model, method, effort), lambda: list(self._measure(model, method, effort)))

    def _measure(self, model: Model, method: str, effort: float) -> Iterator[Part]:
        peaks = self.peaks(model)
        if method == "annealing" and self._prior_is_near(model, effort):
            whole, log_share = self._annealed_from_prior(model, effort)
            yield whole.scaled(whole.label, log_share)
            return
        if method != "laplace":
            peaks = [peak for peak in peaks if peak.log_mass > peaks[0].log_mass - _NEGLIGIBLE]
        for rank, peak in enumerate(peaks, 1):
            if method == "laplace":
                mass = estimators.laplace(peak)
            elif method == "variational":
                mass = estimators.variational_bound(peak, peaks, self._rng(model, effort, rank))
            else:
                mass = self._annealed_from_peak(peak, peaks, effort)
            yield Part(f"optimum {rank}", mass, [_member(peak, 1.0)])
            if method == "annealing" and mass.error > _SWAMPED:
                return

    def _annealed_from_peak(self, peak: Peak, peaks: list[Peak], effort: float) -> Mass:
        model, rank = peak.density.target.model, peaks.index(peak) + 1

        def anneal() -> Mass:
            report(f"Annealing {model.name}")
            own_effort = effort * max(math.exp(peak.log_mass - peaks[0].log_mass), 0.25) / math.sqrt(len(peaks))
            # A comparison's rounds, up to unit effort, share one pilot.
            budget, rng = max(effort, 1) * estimators.PILOT_BUDGET, self._rng(model, effort, rank)
            start = self._once((peak, budget), lambda: estimators.approach_to(peak, self._rng(model, 0, rank), budget))
            return estimators.annealed_from_peak(peak, start, peaks, rng, *_allowed(peak, own_effort))

        return self.checkpoints.mass(model, [effort, rank, self.fit(model).sites], anneal)

    def _prior_is_near(self, model: Model, effort: float) -> bool:
        """Whether annealing from the prior is affordable. It is the safer route wherever modes abound."""
        if (symmetry := self.symmetry(model)).unimodal:
            return False
        peak = self.peaks(model)[0]
        cost = self._prior_route(model)[1]
        if not (symmetry.known or (self.fit(model).converged and peak.gaussian.definite)):
            return True  # a funnel's density has no top, so there is no peak to start from
        trusted = peak.separated and symmetry.known
        if cost >= max(effort, 1) * _BUDGET / (32 if trusted else 4):
            return False
        # Chains from the prior can strand on a plateau, and a sharp peak is then the better start.
        return not peak.separated or self._annealed_from_prior(model, effort)[0].mass.error < _STRANDED

    def _prior_route(self, model: Model) -> tuple[Joint, float]:
        peak = self.peaks(model)[0]
        return routes.prior_route(peak.density, self.fit(model).log_evidence - peak.log_mass)

    def _annealed_from_prior(self, model: Model, effort: float) -> tuple[Part, float]:
        """The whole mass, and the log of the share of it in which no component is empty."""

        def anneal() -> tuple[Part, float]:
            report(f"Annealing {model.name}")
            peaks, form, rng = self.peaks(model), self._prior_route(model)[0], self._rng(model, effort, 0)
            mass, occupied, shares = estimators.annealed_from_prior(form, peaks, rng, *_allowed(peaks[0], effort))
            return Part("everywhere", mass, list(map(_member, peaks, shares, strict=True))), occupied

        return self._once((model, effort), anneal)

    def _rng(self, model: Model, effort: float, part: int) -> np.random.Generator:
        """Models get independent errors, which do not depend on what else was estimated."""
        return np.random.default_rng([self.seed, part, zlib.crc32(f"{model.name} {effort}".encode())])

    def _bic(self, model: Model) -> Part:
        fit, density = self.fit(model), Density.of(model, self.counts, "evidence")
        start = density.layout.flatten(fit.sites)
        best = climb(density, start)
        n_free = density.layout.size - density.target.symmetry.n_redundant
        log_evidence = fit.log_evidence + best.value - density.log_likelihood(start)
        value = log_evidence - n_free / 2 * math.log(np.count_nonzero(self.counts.totals))
        return Part("optimum 1", Mass(value, np.nan, best.converged), [Member(model, fit.sites, 1.0)])


def laplace_allowance(model: Model, counts: Counts) -> float:
    """How far below the truth Laplace's value may lie. Mixtures on Twins need 0.025 nats a parameter."""
    design, (n_rows, n_categories) = model.design(counts), counts.shape
    latents = getattr(design, "latents", None)
    n_loadings = 0 if latents is None else model.n_components * n_categories * len(latents)
    # The posterior widens as W grows, so with few rows most of its mass lies at larger W than the mode.
    return 3.0 + 0.05 * layout_of(model.program, design).size + n_loadings * min(n_categories / n_rows / 4, 1)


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


def _member(peak: Peak, weight: float) -> Member:
    return Member(peak.density.target.model, peak.density.sites(peak.gaussian.mean), weight)
