"""The candidates' chains, and what is known so far of their values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...data import Counts
from ...models import Params
from ..comparing.rule import Estimates
from ..fitting.rows import Average
from ..integrating.bennett import bennett
from ..runtime import in_parallel, report
from . import paths
from .candidates import Candidate, Problem
from .classes import ClassChain

#: A chain's first warm-up, and the acceptance rate and trajectory length of all its tuning.
_WARM_UP, _TARGET_ACCEPT, _LENGTH = 40, 0.8, 3.0
#: The moves in a run of annealing at each level of effort.
_MOVES = (20, 60, 180, 540, 1620)
#: The independent chains behind every level but the first, and the runs from each in each direction.
_CHAINS, _RUNS = 2, 2


class Ledger(ABC):
    """Estimates are indexed by the models' names."""

    method: str

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        self.chains: dict[Candidate, list[ClassChain]] = {}
        self.names: dict[Candidate, str] = {}

    def start(self, wanted: Mapping[Candidate, np.ndarray | None]) -> None:
        """Add a chain to each candidate, from the given classes."""

        def run(job: tuple[Candidate, np.random.Generator]) -> ClassChain:
            chain = self.problem.start(job[0], wanted[job[0]], job[1])
            chain.warm_up(_WARM_UP, _TARGET_ACCEPT, _LENGTH)
            return chain

        started = in_parallel(run, zip(wanted, self.rng.spawn(len(wanted)), strict=True), "Sampling the candidates")
        for candidate, chain in zip(wanted, started, strict=True):
            self.chains.setdefault(candidate, []).append(chain)
            self.names[candidate] = candidate.model().name

    def draws(self, candidate: Candidate, size: int) -> list[list[Params]]:
        """Each chain's share of so many draws."""

        def run(chain: ClassChain) -> list[Params]:
            draws = []
            for _ in range(math.ceil(size / len(self.chains[candidate]))):
                chain.move()
                draws.append(chain.sites)
            return draws

        return in_parallel(run, self.chains[candidate])

    def average(self, candidate: Candidate, draws: list[list[Params]]) -> Average:
        members = [self.problem.member(candidate, draw) for own in draws for draw in own]
        return Average(members, self.problem.counts.categories)

    @abstractmethod
    def add(self, wanted: Mapping[Candidate, np.ndarray | None]) -> None:
        """Take new candidates, with the classes to start from, and give each a first estimate."""

    @abstractmethod
    def estimates(self) -> Estimates: ...

    def sharpen(self, contrast: pd.Series, allowance: float = 1.0) -> bool:
        """Narrow the error of a weighted sum of the values, unless that takes the work past a share of the budget."""
        return False

    def confirm(self, candidate: Candidate) -> bool:
        """Have independent chains stand behind a candidate's value. Return whether that took any work."""
        return False


class Edge(NamedTuple):
    """A path to a candidate, from a simpler one or else from its reference."""

    simpler: Candidate | None
    richer: Candidate


class Annealed(Ledger):
    """Each edge's runs measure a difference of log marginal likelihoods, and least squares combines them."""

    method = "annealing"

    def __init__(self, problem: Problem, rng: np.random.Generator, budget: float) -> None:
        super().__init__(problem, rng)
        self.budget, self.spent = budget, 0.0
        self.levels: dict[Edge, int] = {}
        self.measured: dict[Edge, tuple[float, float]] = {}

    def add(self, wanted: Mapping[Candidate, np.ndarray | None]) -> None:
        self.start(new := {candidate: wanted[candidate] for candidate in wanted if candidate not in self.chains})
        in_parallel(self._measure, [Edge(None, candidate) for candidate in new])

    def _measure(self, edge: Edge) -> None:
        """Run an edge at its next level."""
        level = self.levels.get(edge, -1) + 1
        report(f"Annealing {self.names[edge.richer]}")
        ends = [candidate for candidate in edge if candidate is not None]
        n_moves, n_chains = _MOVES[level], _CHAINS if level else 1
        if few := [own for own in ends if len(self.chains[own]) < n_chains]:
            self.start({own: self.chains[own][0].design.classes for own in few})

        def run(number: int) -> list[list[float]]:
            *simpler, richer = chains = [self.chains[own][number] for own in ends]
            if level:
                richer.warm_up(n_moves // 2, _TARGET_ACCEPT)
            if not simpler:
                richer.fit_reference(max(n_moves // 4, 16), _TARGET_ACCEPT, _LENGTH)
            path = paths.from_nested if simpler else paths.from_reference
            log_weights = []
            for _ in range(_RUNS):
                for chain in chains * (n_moves // 5):
                    chain.move()
                log_weights.append([path(*chains, n_moves, forward=forward) for forward in (True, False)])
            return log_weights

        forward, reverse = np.concatenate(in_parallel(run, range(n_chains))).T
        self.levels[edge], self.measured[edge] = level, bennett(forward, reverse)
        print(
            "   ",
            edge.simpler and self.names[edge.simpler],
            self.names[edge.richer],
            level,
            forward.round(1),
            reverse.round(1),
            np.round(self.measured[edge], 1),
            flush=True,
        ) if VERBOSE else None

    def _row(self, edge: Edge) -> np.ndarray:
        return np.array([(own == edge.richer) - (own == edge.simpler) for own in self.chains], float)

    def estimates(self) -> Estimates:
        rows, (values, errors) = (
            np.array(list(map(self._row, self.measured))),
            np.transpose(list(self.measured.values())),
        )
        # An edge that failed says nothing, and one that the others contradict is as uncertain as its residual.
        values, errors = np.nan_to_num(values), np.where(np.isfinite(values + errors), errors + 0.01, 1e6)
        widened = errors
        for _ in range(20):
            gain = np.linalg.pinv(rows / widened[:, None], rtol=1e-12)
            fitted = gain @ (values / widened)
            widened = np.maximum(errors, np.abs(values - rows @ fitted))
        names = [self.names[candidate] for candidate in self.chains]
        return Estimates(pd.Series(fitted, names), pd.DataFrame(gain @ gain.T, names, names))

    def _cost(self, edge: Edge) -> float:
        level = self.levels.get(edge, -1) + 1
        if level == len(_MOVES):
            return math.inf
        return (_CHAINS if level else 1) * (2 * _RUNS + 1) * _MOVES[level] * self.problem.move_work(edge.richer)

    def sharpen(self, contrast: pd.Series, allowance: float = 1.0) -> bool:
        covariance = self.estimates().covariance
        pull = (covariance @ contrast.reindex(covariance.index, fill_value=0.0)).to_numpy()

        def worth(edge: Edge) -> float:
            """The variance that its next level is expected to remove, for its cost. An untried edge looks precise."""
            row, expected = self._row(edge), self.measured[edge][1] / 2 if edge in self.measured else 1.0
            return (pull @ row) ** 2 / (row @ covariance.to_numpy() @ row + expected**2) / self._cost(edge)

        edges = [
            Edge(simpler, own)
            for own in self.chains
            for simpler in [None, *self.chains]
            if simpler in {None, *own.parents}
        ]
        best = max(edges, key=worth)
        if self.spent + self._cost(best) > allowance * self.budget:
            return False
        self.spent += self._cost(best)
        self._measure(best)
        return True

    def confirm(self, candidate: Candidate) -> bool:
        if lone := self.levels[edge := Edge(None, candidate)] == 0:
            self._measure(edge)
        return lone


class HeldOut(Ledger):
    """A value is the log probability of the `test` rows, averaged over the posterior. Its error is their spread."""

    method = "held-out prediction"
    _DRAWS = 12

    def __init__(self, problem: Problem, rng: np.random.Generator, test: Counts) -> None:
        super().__init__(problem, rng)
        self.test, self.scores = test, pd.DataFrame()

    def add(self, wanted: Mapping[Candidate, np.ndarray | None]) -> None:
        def score(candidate: Candidate) -> np.ndarray:
            self.chains[candidate][0].warm_up(_WARM_UP, _TARGET_ACCEPT)
            return self.average(candidate, self.draws(candidate, self._DRAWS)).score(self.test).to_numpy()

        self.start(new := {candidate: wanted[candidate] for candidate in wanted if candidate not in self.chains})
        for candidate, scores in zip(new, in_parallel(score, new, "Predicting held-out rows"), strict=True):
            self.scores[self.names[candidate]] = scores

    def estimates(self) -> Estimates:
        return Estimates(self.scores.sum(), len(self.scores) * self.scores.cov())


import os

VERBOSE = os.environ.get("V")
