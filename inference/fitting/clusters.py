"""The search for a mixture's optima: annealed EM from fresh starts, and moves that merge and split."""

from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.special import softmax

from ...models import Mixture, Params
from ...models.kernels.compiling import in_single, on_device
from ...models.kernels.tables import distinct_rows
from ...models.mixture import LOGITS, stack_of
from ..density import Density
from ..runtime import farmed_out, report
from .em import Clustering, Schedule, run_em

#: Nanoseconds of work that a search may take at unit effort, and EM steps in a typical run.
_BUDGET, _STEPS = 2.5e9, 70
#: Runs within this many nats of each other count as agreeing.
AGREEMENT = 0.5


class ClusterSearch:
    """Rounds of independent EM runs. Each round's moves start from the best of the rounds before.

    The density's table must be in one part.
    """

    def __init__(self, density: Density, model: Mixture, rng: np.random.Generator) -> None:
        self.density, self.component, self.size, self.rng = density, model.component, model.n_components, rng
        self.multiplicity = distinct_rows(density.counts).multiplicity
        self.slots = density.padded.model.n_components
        self.pooled = next(self.component.starts(density.counts, rng))
        self.tolerance = 0.02 + 5e-6 * self.multiplicity.sum()
        # Float32 is nearly twice as fast. Its rounding may blur the runs' values, but no end point stays unpolished.
        totals = distinct_rows(density.counts).totals
        rounding = np.finfo(np.float32).eps * np.linalg.norm(self.multiplicity * totals * np.log1p(totals))
        self.cast = in_single if rounding < AGREEMENT / 8 else lambda arrays: arrays
        self.table = on_device(self.cast(density.parts[0]))
        self.margin = 0.0
        self.saturated = distinct_rows(density.counts).saturated
        self.leaders: list[Clustering] = []
        self.values: list[float] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"table": jax.device_get(self.table)}  # a JAX array would lose its precision on the way

    def run(self, effort: float, smaller: Params | None) -> list[np.ndarray]:
        """Return the best distinct end points. `smaller` is an optimum with fewer components to grow from."""
        allowed = max(int(effort * _BUDGET / (_STEPS * self.density.work)), 4)
        width = 8 if allowed >= 32 else 2
        self._keep(farmed_out(self._fresh, self.rng.spawn(2)))
        values = self.leaders[0].row_values[:, : self.size]
        self.margin = float(np.average(values.max(1) - values.mean(1), weights=self.multiplicity))
        if smaller is not None:
            self._keep(farmed_out(partial(self._grown, smaller), self.rng.spawn(width // 2)))

        last_gain = 0
        while len(self.values) < allowed and not self._settled(len(self.values) - last_gain, effort):
            report(f"Searching {self.density.model.name}", len(self.values), allowed)
            best = self.leaders[0].value
            makers = [self._fresh if (len(self.values) + k) % 2 else self._moved for k in range(width)]
            self._keep(farmed_out(lambda job: job[0](job[1]), zip(makers, self.rng.spawn(width), strict=True)))
            if self.leaders[0].value > best + AGREEMENT:
                last_gain = len(self.values)
        near = [state for state in self.leaders if state.value > self.leaders[0].value - 10]
        return [self._point(state) for state in near[:width]]

    def _settled(self, runs_since_gain: int, effort: float) -> bool:
        """Stop once a better optimum, were it as easy to reach as the best, would probably have turned up."""
        agreeing = np.mean(np.array(self.values) > self.leaders[0].value - AGREEMENT - 10 * self.tolerance)
        return bool(runs_since_gain >= effort * np.clip(8 / agreeing, 24, 64))

    def _keep(self, states: list[Clustering]) -> None:
        self.values += [float(state.value) for state in states]
        ranked = sorted(self.leaders + states, key=lambda state: -np.nan_to_num(state.value, nan=-np.inf))
        self.leaders = ranked[:1]
        for state in ranked[1:]:
            if len(self.leaders) < 8 and all(self._differ(state, other) for other in self.leaders):
                self.leaders.append(state)

    def _differ(self, first: Clustering, second: Clustering) -> bool:
        """Whether some row belongs elsewhere in the two runs, whatever their labels and their totals."""
        ours, theirs = first.shares[:, : self.size], second.shares[:, : self.size]
        distances = np.sum(theirs**2, 0) - 2 * ours.T @ theirs
        return bool(np.abs(ours - theirs[:, distances.argmin(1)]).max() > 0.4)

    def _em(self, stack: Params, shares: np.ndarray, rng: np.random.Generator, cooling_steps: int) -> Clustering:
        # Start hot enough that a row's best component leads the average one by a few nats.
        power = min(np.exp(rng.uniform(1.0, 2.0)) / self.margin, 0.7) if self.margin > 0 else 0.3
        padded = np.pad(shares, [(0, len(self.table.multiplicity) - len(shares)), (0, self.slots - self.size)])
        used = np.arange(self.slots) < self.size
        schedule = Schedule(used, self._tiny(padded), float(power), cooling_steps, self.tolerance)
        stack = {name: value[np.arange(self.slots) % self.size] for name, value in stack.items()}
        stack, padded, schedule, prior_weight = self.cast((stack, padded, schedule, self.density.prior_weight))
        state = run_em(self.component, Clustering(stack, padded, padded, -np.inf), schedule, self.table, prior_weight)
        state = state._replace(shares=state.shares[: len(shares)], row_values=state.row_values[: len(shares)])
        return jax.tree.map(lambda part: part.astype(float), state)

    def _tiny(self, shares: np.ndarray) -> np.ndarray:
        """The components that hold a row or two. Annealing would dissolve them, however good they are."""
        sizes = shares.sum(0)
        tiny = (sizes < 2.5) & (shares.max(0) > 0.9)
        tiny[sizes.argmax()] = False
        return tiny

    def _fresh(self, rng: np.random.Generator) -> Clustering:
        """Share out the rows at random, apart from any that the leader keeps on their own."""
        shares = rng.dirichlet(np.full(self.size, 0.3), len(self.multiplicity))
        if self.leaders and rng.random() < 0.8:
            leading = self.leaders[0].shares[:, : self.size]
            tiny = self._tiny(leading)
            shares = np.where(tiny | (leading[:, tiny] > 0.5).any(1, keepdims=True), leading, shares) + 1e-12
        stack = {name: np.stack([value] * self.size) for name, value in self.pooled.items()}
        # Slow cooling finds the best optimum, and quick cooling its rivals, which marginal likelihoods need too.
        cooling_steps = int(rng.choice([12, 50, 50])) if self.density.work < 1e6 else 25
        return self._em(stack, shares / shares.sum(1, keepdims=True), rng, cooling_steps)

    def _moved(self, rng: np.random.Generator) -> Clustering:
        """Dissolve one component of a leading optimum, and make a new one in its place."""
        parent = self.leaders[min(rng.geometric(0.6), len(self.leaders)) - 1]
        kept = rng.permutation(self.size)[1:]
        sizes = self.multiplicity @ parent.shares[:, kept] + 1e-9
        stack = {name: value[kept] for name, value in parent.stack.items()}
        misfits = self.multiplicity * (self.saturated - parent.row_values[:, : self.size].max(1))
        # Only where a row could gain about as much as the weakest component does is it worth a place alone.
        weakest = np.min(self.multiplicity @ parent.shares[:, : self.size]) * self.margin
        alone = misfits.max() > 0.05 * weakest and rng.random() < 0.4
        loner = np.argsort(-misfits)[min(rng.geometric(0.5), len(misfits)) - 1] if alone else None
        return self._extended(stack, softmax(parent.row_values[:, kept] + np.log(sizes), axis=1), rng, loner)

    def _grown(self, smaller: Params, rng: np.random.Generator) -> Clustering:
        shares = self.density.class_probabilities(smaller, Mixture(self.component, len(smaller[LOGITS])))
        return self._extended(stack_of(smaller), shares, rng)

    def _extended(
        self, stack: Params, shares: np.ndarray, rng: np.random.Generator, loner: int | None = None
    ) -> Clustering:
        """Fill the free places, by splitting components at random or by giving one to the row `loner`."""
        while shares.shape[1] < self.size:
            sizes = np.sqrt(self.multiplicity @ shares) + 1e-9
            chosen = rng.choice(len(sizes), p=sizes / sizes.sum())
            if loner is None:
                leaving = np.outer(rng.random(len(shares)) < 0.5, np.arange(len(sizes)) == chosen) * shares
            else:
                leaving = (np.arange(len(shares)) == loner)[:, None] * shares
            shares = np.column_stack([shares - leaving, leaving.sum(1)])
            stack = {name: np.concatenate([value, value[[chosen]]]) for name, value in stack.items()}
        # A category that a component never saw would otherwise bar every row that has it.
        stack = {name: 0.8 * value + 0.2 * self.pooled[name] for name, value in stack.items()}
        return self._em(stack, shares, rng, 30)

    def _point(self, state: Clustering) -> np.ndarray:
        sizes = self.multiplicity @ state.shares[:, : self.size] + self.density.prior_weight + 1e-9
        params = {name: value[: self.size] for name, value in state.stack.items()}
        return self.density.layout.flatten(params | {LOGITS: np.log(self.size * sizes / sizes.sum())})
