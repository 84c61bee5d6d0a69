"""The search for a mixture's optima: annealed EM from fresh starts, and moves that merge and split."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import cycle

import jax
import numpy as np
from scipy import sparse
from scipy.special import softmax

from ...models import Params
from ...models.base import Table
from ...models.kernels.compiling import in_single
from ...models.kernels.tables import distinct_rows
from ...models.parts.rows.clusters import Clusters, with_weights
from ..core.density import Density
from ..core.target import Resident, Target
from ..runtime import farmed_out, report
from .em import Clustering, Schedule, run_em

#: Nanoseconds of work that a search may take at unit effort.
BUDGET = 2.5e9
#: EM steps in a typical run.
_STEPS = 70
#: Runs within this many nats of each other count as agreeing.
AGREEMENT = 0.5


class ClusterSearch:
    """Rounds of independent EM runs. Each round's moves start from the best of the rounds before.

    The density's table must be in one part.
    """

    def __init__(self, density: Density, clusters: Clusters, rng: np.random.Generator) -> None:
        target, self.component, self.clusters = density.target, clusters.stand_in, clusters
        self.density, self.size, self.rng = density, target.model.n_components, rng
        self.multiplicity = distinct_rows(target.counts).multiplicity
        self.slots = len(target.spare_design.components)
        start = next(self.component.starts(target.counts, rng))
        self.pooled = {name: start[name] for name, _ in target.layout.shapes if name in start}
        self.tolerance = 0.02 + 5e-6 * self.multiplicity.sum()
        # Float32 is nearly twice as fast. Its rounding may blur the runs' values, but no end point stays unpolished.
        totals = distinct_rows(target.counts).totals
        rounding = np.finfo(np.float32).eps * np.linalg.norm(self.multiplicity * totals * np.log1p(totals))
        self.cast = in_single if rounding < AGREEMENT / 8 else _unchanged
        self.table = Resident(self.cast(Table(self.component.design(target.counts), target.parts[0].rows)))
        self.margin = 0.0
        self.saturated = distinct_rows(target.counts).saturated
        self.leaders: list[Clustering] = []
        self.values: list[float] = []

    def run(self, effort: float, smaller: Params | None) -> list[Params]:
        """Return the best distinct end points. `smaller` is an optimum with fewer components to grow from."""
        allowed = max(int(effort * BUDGET / (_STEPS * self.density.target.work)), 4)
        width = 8 if allowed >= 32 else 2
        self._make([self._fresh, self._seeded])
        values = self.leaders[0].row_values[:, : self.size]
        self.margin = float(np.average(values.max(1) - values.mean(1), weights=self.multiplicity))
        if smaller is not None:
            self._make([partial(self._grown, smaller)] * (width // 2))

        last_gain, makers = 0, cycle([self._moved, self._fresh] * 3 + [self._split, self._seeded])
        while len(self.values) < allowed and not self._settled(len(self.values) - last_gain, effort):
            report(f"Searching {self.density.target.model.name}", len(self.values), allowed)
            best = self.leaders[0].value
            self._make([next(makers) for _ in range(width)])
            if self.leaders[0].value > best + AGREEMENT:
                last_gain = len(self.values)
        near = [state for state in self.leaders if state.value >= self.leaders[0].value - 10]
        return [self._sites(state) for state in near[:width]]

    def _settled(self, runs_since_gain: int, effort: float) -> bool:
        """Stop once a better optimum, were it as easy to reach as the best, would probably have turned up."""
        agreeing = np.mean(np.array(self.values) >= self.leaders[0].value - AGREEMENT - 10 * self.tolerance)
        return bool(runs_since_gain >= effort * np.clip(8 / agreeing, 24, 64))

    def _make(self, makers: list[Callable[[np.random.Generator], Clustering]]) -> None:
        """Make one run with each, and keep the best distinct ones."""
        states = farmed_out(lambda job: job[0](job[1]), zip(makers, self.rng.spawn(len(makers)), strict=True))
        # A run that overflowed ranks last.
        states = [state._replace(value=-np.inf) if np.isnan(state.value) else state for state in states]
        self.values += [float(state.value) for state in states]
        ranked = sorted(self.leaders + states, key=lambda state: -state.value)
        self.leaders = ranked[:1]
        for state in ranked[1:]:
            if len(self.leaders) < 8 and all(self._differ(state, other) for other in self.leaders):
                self.leaders.append(state)

    def _differ(self, first: Clustering, second: Clustering) -> bool:
        """Whether some row belongs elsewhere in the two runs, whatever their labels and their totals."""
        ours, theirs = first.responsibilities[:, : self.size], second.responsibilities[:, : self.size]
        distances = np.sum(theirs**2, 0) - 2 * ours.T @ theirs
        return bool(np.abs(ours - theirs[:, distances.argmin(1)]).max() > 0.4)

    def _em(
        self, stack: Params, responsibilities: np.ndarray, rng: np.random.Generator, cooling_steps: int
    ) -> Clustering:
        # Start hot enough that a row's best component leads the average one by a few nats.
        power = min(np.exp(rng.uniform(1.0, 2.0)) / self.margin, 0.7) if self.margin > 0 else 0.3
        power = power if cooling_steps else 1.0
        padded = np.pad(
            responsibilities,
            [(0, len(self.table.arrays.rows.multiplicity) - len(responsibilities)), (0, self.slots - self.size)],
        )
        used = np.arange(self.slots) < self.size
        schedule = Schedule(used, self._tiny(padded), float(power), cooling_steps, self.tolerance)
        stack = {name: value[np.arange(self.slots) % self.size] for name, value in stack.items()}
        stack, padded, schedule, prior_weight = self.cast((stack, padded, schedule, self.density.prior_weight))
        first, component = Clustering(stack, padded, padded, -np.inf), self.component
        state = run_em(component.program, component.curvature, first, schedule, self.table.arrays, prior_weight)
        state = state._replace(
            responsibilities=state.responsibilities[: len(responsibilities)],
            row_values=state.row_values[: len(responsibilities)],
        )
        return jax.tree.map(lambda part: part.astype(float), state)

    def _tiny(self, responsibilities: np.ndarray) -> np.ndarray:
        """The components that hold a row or two. Annealing would dissolve them, however good they are."""
        sizes = responsibilities.sum(0)
        tiny = (sizes < 2.5) & (responsibilities.max(0) > 0.9)
        tiny[sizes.argmax()] = False
        return tiny

    def _fresh(self, rng: np.random.Generator) -> Clustering:
        """Share out the rows at random, apart from any that the leader keeps on their own."""
        responsibilities = rng.dirichlet(np.full(self.size, 0.3), len(self.multiplicity))
        if self.leaders and rng.random() < 0.8:
            leading = self.leaders[0].responsibilities[:, : self.size]
            tiny = self._tiny(leading)
            responsibilities = (
                np.where(tiny | (leading[:, tiny] > 0.5).any(1, keepdims=True), leading, responsibilities) + 1e-12
            )
        # Slow cooling finds the best optimum, and quick cooling its rivals, which marginal likelihoods need too.
        cooling_steps = int(rng.choice([12, 50, 50])) if self.density.target.work < 1e6 else 25
        return self._from_pooled(responsibilities, rng, cooling_steps)

    @cached_property
    def _directions(self) -> sparse.csr_array:
        """The rows' log counts, at unit length, so that rows with the same categories point the same way."""
        logs = distinct_rows(self.density.target.counts).matrix.log1p()
        return sparse.csr_array(logs / (np.sqrt((logs**2).sum(1)) + 1e-300)[:, None])

    def _k_means(self, weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        """Hard classes, (row, class), by spherical k-means from k-means++ seeds."""
        rows, distances, centres = self._directions, np.ones(len(weights)), []
        for _ in range(size):
            odds = weights * distances**2 + 1e-300
            # Of a few draws, the one that leaves the least distance is kept.
            drawn = rows[rng.choice(len(odds), 4, p=odds / odds.sum())].toarray()
            left = np.minimum(distances[:, None], 1 - rows @ drawn.T)
            centres.append(drawn[best := (weights @ left).argmin()])
            distances = left[:, best]
        similarity = rows @ np.transpose(centres)
        for _ in range(4):
            sums = rows.T @ (weights[:, None] * np.eye(size)[similarity.argmax(1)])
            similarity = rows @ (sums / (np.linalg.norm(sums, axis=0) + 1e-300))
        return np.eye(size)[similarity.argmax(1)]

    def _from_pooled(self, responsibilities: np.ndarray, rng: np.random.Generator, cooling_steps: int) -> Clustering:
        stack = {name: np.stack([value] * self.size) for name, value in self.pooled.items()}
        return self._em(stack, responsibilities / responsibilities.sum(1, keepdims=True), rng, cooling_steps)

    def _seeded(self, rng: np.random.Generator) -> Clustering:
        """Start from rows that look alike, with no annealing. That keeps apart small groups which heat would merge."""
        return self._from_pooled(self._k_means(self.multiplicity, self.size, rng), rng, 0)

    def _split(self, rng: np.random.Generator) -> Clustering:
        """Merge the leader's lightest component into the others, and cut another in two, with no annealing."""
        leader = self.leaders[0]
        kept = np.argsort(self.multiplicity @ leader.responsibilities[:, : self.size])[1:]
        classes = softmax(leader.row_values[:, kept], axis=1)
        sizes = self.multiplicity @ classes
        chosen = rng.choice(len(sizes), p=sizes / sizes.sum())
        halves = classes[:, [chosen]] * self._k_means(self.multiplicity * classes[:, chosen], 2, rng)
        return self._from_pooled(np.hstack([np.delete(classes, chosen, 1), halves]), rng, 0)

    def _moved(self, rng: np.random.Generator) -> Clustering:
        """Dissolve one component of a leading optimum, and make a new one in its place."""
        parent = self.leaders[min(rng.geometric(0.6), len(self.leaders)) - 1]
        kept = rng.permutation(self.size)[1:]
        sizes = self.multiplicity @ parent.responsibilities[:, kept] + 1e-9
        stack = {name: value[kept] for name, value in parent.stack.items()}
        misfits = self.multiplicity * (self.saturated - parent.row_values[:, : self.size].max(1))
        # Only where a row could gain about as much as the weakest component does is it worth a place alone.
        weakest = np.min(self.multiplicity @ parent.responsibilities[:, : self.size]) * self.margin
        alone = misfits.max() > 0.05 * weakest and rng.random() < 0.4
        loner = np.argsort(-misfits)[min(rng.geometric(0.5), len(misfits)) - 1] if alone else None
        return self._extended(stack, softmax(parent.row_values[:, kept] + np.log(sizes), axis=1), rng, loner)

    def _grown(self, smaller: Params, rng: np.random.Generator) -> Clustering:
        stack = {name: smaller[name] for name in self.pooled}
        model = self.clusters.mixture_of_stand_in(len(next(iter(stack.values()))))
        return self._extended(stack, Target(model, self.density.target.counts).responsibilities(smaller), rng)

    def _extended(
        self, stack: Params, responsibilities: np.ndarray, rng: np.random.Generator, loner: int | None = None
    ) -> Clustering:
        """Fill the free places, by splitting components at random or by giving one to the row `loner`."""
        while responsibilities.shape[1] < self.size:
            sizes = np.sqrt(self.multiplicity @ responsibilities) + 1e-9
            chosen = rng.choice(len(sizes), p=sizes / sizes.sum())
            if loner is None:
                leaving = (
                    np.outer(rng.random(len(responsibilities)) < 0.5, np.arange(len(sizes)) == chosen)
                    * responsibilities
                )
            else:
                leaving = (np.arange(len(responsibilities)) == loner)[:, None] * responsibilities
            responsibilities = np.column_stack([responsibilities - leaving, leaving.sum(1)])
            stack = {name: np.concatenate([value, value[[chosen]]]) for name, value in stack.items()}
        # A category that a component never saw would otherwise bar every row that has it.
        stack = {name: 0.8 * value + 0.2 * self.pooled[name] for name, value in stack.items()}
        return self._em(stack, responsibilities, rng, 30)

    def _sites(self, state: Clustering) -> Params:
        sizes = self.multiplicity @ state.responsibilities[:, : self.size] + self.density.prior_weight + 1e-9
        stack = {name: value[: self.size] for name, value in state.stack.items()}
        return with_weights(stack, np.log(self.size * sizes / sizes.sum()))


def _unchanged[T](arrays: T) -> T:
    return arrays
