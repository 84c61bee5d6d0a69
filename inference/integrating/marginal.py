"""Marginal likelihoods: add up a model's peaks, their copies, and the ways to leave components empty."""

import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ...data import Counts, InputError
from ...data.errors import require_choice, require_integer, require_positive
from ...models import Model
from ..density import Density
from ..fitting.climb import climb
from ..fitting.fit import fit_density
from ..fitting.result import Fit
from ..fitting.rows import Average, Member
from ..peaks import Peak, find_peaks
from ..runtime import report
from . import estimators, routes
from .estimators import Mass
from .result import MarginalLikelihood

METHODS = ("auto", "annealing", "variational", "laplace", "bic")
#: Nanoseconds of annealing that one model may take at unit effort.
_BUDGET = 4e10
#: A part that Laplace puts this many nats below the largest is not worth refining.
_NEGLIGIBLE = 7.0


class Part(NamedTuple):
    label: str
    mass: Mass
    member: Member  # the hyperparameters that stand for it in predictions


def marginal_likelihood(fit: Fit, method: str = "auto", *, seed: int = 0, effort: float = 1.0) -> MarginalLikelihood:
    """Integrate out a fit's hyperparameters: log P(D | model) = log ∫ P(D | θ) P(θ) dθ.

    Parameters
    ----------
    fit : Fit
        Its optima say where to look. The integral is under the model's priors, whatever its objective.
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
    integrator.fits[fit.model] = fit
    return integrator.estimate(fit.model, method, effort)


class Integrator:
    """Marginal likelihoods on one table. Models share their fits and peaks, since mixtures nest."""

    def __init__(self, counts: Counts, seed: int, search_effort: float = 1.0) -> None:
        self.counts, self.seed, self.search_effort = counts, seed, search_effort
        self.fits: dict[Model, Fit] = {}
        self._peaks: dict[Model, list[Peak]] = {}
        self._parts: dict[tuple[Model, str, float], list[Part]] = {}
        self._from_prior: dict[tuple[Model, float], tuple[Mass, float]] = {}

    def fit(self, model: Model) -> Fit:
        if model not in self.fits:
            smaller = next((self.fits[m].sites for m in _nested(model) if m in self.fits and m.n_components > 1), None)
            self.fits[model] = fit_density(Density(model, self.counts), self.seed, self.search_effort, smaller)
        return self.fits[model]

    def peaks(self, model: Model) -> list[Peak]:
        if model not in self._peaks:
            report(f"Curvature of {model.name}")
            self._peaks[model] = find_peaks(Density(model, self.counts), self.fit(model))
        return self._peaks[model]

    def occupied_laplace(self, model: Model) -> float:
        """Laplace's value without the part in which components are empty: what this size adds."""
        return float(logsumexp([part.mass.log_value for part in self._occupied(model, "laplace", 1.0)]))

    def estimate(
        self, model: Model, method: str, effort: float = 1.0, *, fit_smaller: bool = True
    ) -> MarginalLikelihood:
        """If not `fit_smaller`, smaller mixtures count only if they are already fitted."""
        fit, method = self.fit(model), "annealing" if method == "auto" else method
        if method == "bic":
            return self._result(fit, "BIC", [Part("optimum 1", self._bic(fit), Member(model, fit.sites, 1.0))])
        if method == "annealing" and self._prior_is_near(model, effort):
            whole = self._annealed_from_prior(model, effort)[0]
            return self._result(
                fit, "annealing from the prior", [Part("everywhere", whole, Member(model, fit.sites, 1.0))]
            )

        parts = list(self._occupied(model, method, effort))
        top = previous = self.occupied_laplace(model)
        for smaller in _nested(model):
            if not fit_smaller and smaller not in self.fits:
                continue
            ways = _log_ways_to_leave_empty(model.n_components, smaller.n_components, len(self.counts))
            rough = self.occupied_laplace(smaller) + ways
            top = max(top, rough)
            matters = rough + smaller.laplace_allowance(self.counts) > top - _NEGLIGIBLE
            if matters:
                parts += [
                    Part(
                        f"{model.n_components - smaller.n_components} empty",
                        mass._replace(log_value=mass.log_value + ways),
                        member,
                    )
                    for _, mass, member in self._occupied(smaller, method, effort)
                ]
            elif rough < previous:
                break
            previous = rough
        names = {
            "laplace": "Laplace",
            "variational": "a variational lower bound",
            "annealing": "annealing from the optima",
        }
        return self._result(fit, names[method], parts)

    def _occupied(self, model: Model, method: str, effort: float) -> list[Part]:
        """The parts of the mass in which every component holds a row."""
        if (model, method, effort) not in self._parts:
            self._parts[model, method, effort] = list(self._measure(model, method, effort))
        return self._parts[model, method, effort]

    def _measure(self, model: Model, method: str, effort: float) -> Iterator[Part]:
        peaks = self.peaks(model)
        if method == "annealing" and self._prior_is_near(model, effort):
            whole, log_share = self._annealed_from_prior(model, effort)
            yield Part("everywhere", whole._replace(log_value=whole.log_value + log_share), _member(peaks[0]))
            return
        if method != "laplace":
            peaks = [peak for peak in peaks if peak.log_mass > peaks[0].log_mass - _NEGLIGIBLE]
        rng = self._rng(model, effort)
        for rank, peak in enumerate(peaks, 1):
            if method == "laplace":
                mass = estimators.laplace(peak)
            elif method == "variational":
                mass = estimators.variational_bound(peak, peaks, rng)
            else:
                report(f"Annealing {model.name}")
                own_effort = effort * max(math.exp(peak.log_mass - peaks[0].log_mass), 0.25) / math.sqrt(len(peaks))
                mass = estimators.annealed_from_peak(peak, peaks, rng, *_allowed(peak, own_effort))
            yield Part(f"optimum {rank}", mass, _member(peak))

    def _prior_is_near(self, model: Model, effort: float) -> bool:
        """Whether annealing from the prior is affordable. It is the safer route wherever modes abound."""
        if model.unimodal:
            return False
        peak = self.peaks(model)[0]
        cost = routes.prior_route_cost(peak.density, self.fit(model).log_evidence - peak.log_mass)
        if not (model.symmetries_known or (self.fit(model).converged and peak.gaussian.definite)):
            return True  # a funnel's density has no top, so there is no peak to start from
        trusted = peak.separated and model.symmetries_known
        return cost < max(effort, 1) * _BUDGET / (32 if trusted else 4)

    def _annealed_from_prior(self, model: Model, effort: float) -> tuple[Mass, float]:
        if (model, effort) not in self._from_prior:
            report(f"Annealing {model.name}")
            peak, rng = self.peaks(model)[0], self._rng(model, effort)
            self._from_prior[model, effort] = estimators.annealed_from_prior(peak.density, rng, *_allowed(peak, effort))
        return self._from_prior[model, effort]

    def _rng(self, model: Model, effort: float) -> np.random.Generator:
        """Models get independent errors, which do not depend on what else was estimated."""
        return np.random.default_rng([self.seed, zlib.crc32(f"{model.name} {effort}".encode())])

    def _bic(self, fit: Fit) -> Mass:
        density = Density(fit.model, self.counts, "evidence")
        start = density.layout.flatten(fit.sites)
        best = climb(density, start)
        n_free = density.layout.size - fit.model.n_redundant
        log_evidence = fit.log_evidence + best.value - density.log_likelihood(start)
        return Mass(log_evidence - n_free / 2 * math.log(np.count_nonzero(self.counts.totals)), np.nan, best.converged)

    def _result(self, fit: Fit, method: str, parts: list[Part]) -> MarginalLikelihood:
        values = np.array([part.mass.log_value for part in parts])
        weights = softmax(values) if np.isfinite(values).any() else np.full(len(parts), 1 / len(parts))
        shares: dict[str, float] = {}
        for part, weight in zip(parts, weights, strict=True):
            shares[part.label] = shares.get(part.label, 0.0) + float(weight)
        errors = np.array([part.mass.error for part in parts])
        total = float(logsumexp(values))
        # A minor part with a large error could still be a major one, so each is raised by its own error.
        with np.errstate(invalid="ignore"):
            error = float(np.linalg.norm(np.logaddexp(np.log1p(-weights.clip(max=1 - 1e-16)), values - total + errors)))
        failed = sum(weight for part, weight in zip(parts, weights, strict=True) if not part.mass.reliable)
        reliable = bool(np.isfinite(total) and failed < 0.2)
        members = [
            part.member._replace(weight=weight) for part, weight in zip(parts, weights, strict=True) if weight > 1e-4
        ]
        return MarginalLikelihood(
            total, error, method, reliable, fit, self.seed, shares, Average(members, fit.categories)
        )


def _nested(model: Model) -> Iterator[Model]:
    """The same mixture with ever fewer components."""
    return (model.with_components(size) for size in range(model.n_components - 1, 0, -1))


def _log_ways_to_leave_empty(n_components: int, n_occupied: int, n_rows: int) -> float:
    """The log prior probability that the rows avoid all but some `n_occupied` components."""
    choices = math.log(math.comb(n_components, n_occupied))
    avoiding = math.lgamma(n_components) - math.lgamma(n_occupied)
    return choices + avoiding + math.lgamma(n_rows + n_occupied) - math.lgamma(n_rows + n_components)


def _allowed(peak: Peak, effort: float) -> tuple[float, float]:
    """The error to aim at, and the budget. Larger models are compared across larger gaps."""
    return 0.02 * max(math.sqrt(peak.gaussian.size) / 5, 1) / math.sqrt(effort), effort * _BUDGET


def _member(peak: Peak) -> Member:
    return Member(peak.density.model, peak.density.layout.unflatten(peak.gaussian.mean), 1.0)
