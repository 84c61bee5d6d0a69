"""The exact posterior over how many changes there were, and where."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import logsumexp, softmax

from ...data import InputError, Throws
from ...data.errors import require_at_most
from ...data.limits import MAX_DENSE
from ...models.gambler import log_position_weights
from ...models.segments import Die, NegativeBinomial, Segment
from ...models.segments.recursion import cut_sums, log_splits
from ..runtime import in_parallel
from .dispersion import USUAL_NODES, dispersion_nodes

#: Nanoseconds that the recursion may take: about a quarter of an hour.
_MAX_WORK = 1e12
#: The best placement is sought among each change's likeliest places and its quantiles, this many of each.
_CANDIDATES = 48


class Cuts:
    """The sums over placements, with any dispersion held fixed.

    Places are numbered from 0, for a change at the second step. With k changes, a placement's prior is in proportion to
    the product of its places' weights.
    """

    def __init__(self, throws: Throws, segment: Segment, log_weights: np.ndarray, max_changes: int) -> None:
        self.throws, self.segment, self.log_weights, self.max_changes = throws, segment, log_weights, max_changes
        self.known_sums: dict[int, np.ndarray] = {}

    @cached_property
    def log_constant(self) -> float:
        return self.segment.log_constant(self.throws)

    @cached_property
    def _splits(self) -> tuple[float, np.ndarray]:
        whole, values = log_splits(self.segment, self.throws)
        values += self.log_weights
        return whole, values

    @property
    def log_splits(self) -> np.ndarray:
        """The term of each place in `log_totals[1]`, without `log_constant`."""
        return self._splits[1]

    def sums(self, direction: int) -> np.ndarray:
        """`cut_sums` from the start, or in the direction −1 from the end: (cuts, step + 1)."""
        if direction not in self.known_sums:
            arguments = self.segment, self.throws, self.log_weights, self.max_changes + 1
            self.known_sums[direction] = cut_sums(*arguments, direction)
        return self.known_sums[direction]

    @cached_property
    def _single(self) -> tuple[np.ndarray, float]:
        values = self.log_splits - (top := self.log_splits.max())
        total = np.exp(values, out=values).sum()
        return np.divide(values, total, out=values), float(top + np.log(total))

    @cached_property
    def log_totals(self) -> np.ndarray:
        """For 0 to `max_changes` changes, the sum over placements of their weight times the series' probability."""
        totals = self.sums(1)[:, -1] if self.max_changes > 1 else np.array([self._splits[0], self._single[1]])
        return totals + self.log_constant

    def places(self, n_changes: int) -> np.ndarray:
        """Given that number, the distribution of each change: (change, place)."""
        if n_changes == 1:
            return self._single[0][None]
        forward, backward = self.sums(1)[:n_changes, 1:-1], self.sums(-1)[:n_changes, 1:-1][::-1]
        return softmax(forward + backward - np.nan_to_num(self.log_weights, neginf=0), 1)  # both hold the weight

    def draw(self, n_changes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Whole placements, (draw, change), from the last change backwards. Draws that meet share their work."""
        drawn = np.full((len(n_changes), self.max_changes), -1)
        if (single := n_changes == 1).any():
            drawn[single, 0] = rng.choice(len(self.log_weights), single.sum(), p=self._single[0])
        if (n_changes > 1).any():
            cumulative, forward = self.segment.cumulative(self.throws), self.sums(1)
            ends, left = np.full(len(n_changes), len(self.throws)), np.where(single, 0, n_changes)
            # A place that all but no placement uses is not worth a formula at every turn.
            used = np.flatnonzero(sum(self.places(k).sum(0) for k in np.unique(left[left > 0])) > 1e-16) + 1
            while left.any():
                end = ends[left > 0].max()
                starts, here = used[used < end], (ends == end) & (left > 0)
                last = self.segment.log_marginals(cumulative[end] - cumulative[starts])
                for k, own in [(k, here & (left == k)) for k in np.unique(left[here])]:
                    ends[own], left[own] = (
                        rng.choice(starts, own.sum(), p=softmax(forward[k - 1, starts] + last)),
                        k - 1,
                    )
                    drawn[own, k - 1] = ends[own] - 1
        return drawn

    def best(self, n_changes: int) -> np.ndarray:
        """The most probable placement, by dynamic programming over each change's candidates.

        The changes' quantiles rise strictly from one to the next, so some placement of distinct places is among them.
        """
        levels, layers = (np.arange(_CANDIDATES) + 0.5) / _CANDIDATES, [np.array([0])]
        for own in self.places(n_changes):
            layers.append(1 + np.union1d(np.argsort(own)[-_CANDIDATES:], np.searchsorted(np.cumsum(own), levels)))
        layers.append(np.array([len(self.throws)]))
        cumulative, weights = self.segment.cumulative(self.throws), np.pad(self.log_weights, 1)
        scores, paths = np.zeros(1), np.zeros((1, 0), int)
        for starts, ends in pairwise(layers):
            (start, end), values = np.nonzero(starts[:, None] < ends), np.full((len(starts), len(ends)), -np.inf)
            values[start, end] = self.segment.log_marginals(cumulative[ends[end]] - cumulative[starts[start]])
            values += scores[:, None] + weights[ends]
            scores, paths = values.max(0), np.column_stack([paths[values.argmax(0)], ends])
        return paths[0, :-1] - 1


class Exact:
    """`Cuts` at each node of a quadrature over the dispersion. A model that has none has a single node."""

    def __init__(self, throws: Throws, segment: Segment, position_prior: np.ndarray | None, max_changes: int) -> None:
        self.throws, self.segment, self.position_prior, self.max_changes = throws, segment, position_prior, max_changes
        self.log_weights = log_position_weights(position_prior, len(throws))
        if max_changes > (n_places := int(np.isfinite(self.log_weights).sum())):
            raise InputError(f"There is room for at most {n_places} changes, not {max_changes}.")
        self._require_affordable()
        self.dispersions, self.log_node_weights, self.nodes = np.zeros(1), np.zeros(1), [self.cuts_given(0.0)]

    def _require_affordable(self) -> None:
        size, most, advice = len(self.throws), self.max_changes, "Sum the steps in bins."
        n_nodes = USUAL_NODES if isinstance(self.segment, NegativeBinomial) else 1
        width = len(self.throws.faces) if isinstance(self.segment, Die) else 2
        require_at_most("steps for this model", size, MAX_DENSE / 2 / n_nodes, advice)
        if most > 1:
            single_throws = isinstance(self.segment, Die) and self.throws.codes is not None
            each, advice = (
                2 + most / 8 if single_throws else 30 * width + 6 * most,
                f"{advice[:-1]}, or allow one change.",
            )
            require_at_most("steps for this many changes", size, np.sqrt(2 * _MAX_WORK / (each * n_nodes)), advice)
            require_at_most("steps × changes", size * (most + width), MAX_DENSE / 8 / n_nodes, advice)

    def cuts_given(self, dispersion: float) -> Cuts:
        return Cuts(self.throws, self.segment.given(np.float64(dispersion)), self.log_weights, self.max_changes)

    def solve(self) -> None:
        """Do the expensive work, on all cores."""
        if isinstance(self.segment, NegativeBinomial):
            found = dispersion_nodes(self.segment, self.throws, self.cuts_given)
            self.dispersions, self.log_node_weights, self.nodes = found
        elif self.max_changes > 1:
            in_parallel(self.nodes[0].sums, (1, -1))
        _ = self.log_marginals

    @cached_property
    def _log_joint(self) -> np.ndarray:
        """(node, number of changes)."""
        return np.array([node.log_totals for node in self.nodes]) + self.log_node_weights[:, None]

    @cached_property
    def log_normalisers(self) -> np.ndarray:
        """For each number of changes, the sum of its placements' weights."""
        if self.position_prior is None:
            chosen = np.arange(self.max_changes)
            return np.cumulative_sum(np.log((len(self.log_weights) - chosen) / (chosen + 1)), include_initial=True)
        normalisers, below = [0.0], np.zeros(len(self.log_weights))
        for _ in range(self.max_changes):
            running = np.logaddexp.accumulate(below + self.log_weights)
            normalisers.append(running[-1])
            below = np.r_[-np.inf, running[:-1]]
        return np.array(normalisers)

    @cached_property
    def log_marginals(self) -> np.ndarray:
        """For 0 to `max_changes` changes."""
        return logsumexp(self._log_joint, 0) - self.log_normalisers

    def node_probabilities(self, n_changes: int) -> np.ndarray:
        return softmax(self._log_joint[:, n_changes])

    def places(self, n_changes: int) -> np.ndarray:
        """Given that number, the distribution of each change: (change, place)."""
        used = np.flatnonzero((weights := self.node_probabilities(n_changes)) > 1e-8)
        if n_changes > 1:
            in_parallel(lambda node: node.sums(-1), [self.nodes[k] for k in used if -1 not in self.nodes[k].known_sums])
        return np.asarray(sum(weights[k] * self.nodes[k].places(n_changes) for k in used))

    def best(self, n_changes: int) -> np.ndarray:
        """The most probable placement, at the most probable dispersion."""
        return self.nodes[self.node_probabilities(n_changes).argmax()].best(n_changes)

    def draw(self, n_changes: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """A whole placement for each of these numbers of changes."""
        chosen = np.argmax(self._log_joint[:, n_changes] + rng.gumbel(size=(len(self.nodes), len(n_changes))), 0)
        drawn = np.empty((len(n_changes), self.max_changes), int)
        for node in np.unique(chosen):
            drawn[chosen == node] = self.nodes[node].draw(n_changes[chosen == node], rng)
        return [places[:k] for places, k in zip(drawn, n_changes, strict=True)]

    def log_nodes_given(self, places: np.ndarray) -> np.ndarray:
        """log P(node | one change at each of these places), up to a constant for each: (node, place)."""
        values = np.array([node.log_splits[places] + node.log_constant for node in self.nodes])
        return values + self.log_node_weights[:, None]
