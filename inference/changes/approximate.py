"""The lecture's two approximations for one change: Gibbs sampling and variational Bayes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp

from ...models.kernels.compiling import compiled
from .exact import Exact

_MAX_UPDATES = 10_000


class Approximation(NamedTuple):
    """What a method other than the exact one makes of a single change."""

    places: np.ndarray
    converged: bool
    tree: Any = None
    statistics: np.ndarray | None = None  # (segment, statistic): those that Q(θ₁) and Q(θ₂) are the posteriors of
    bounds: np.ndarray | None = None


class Places(NamedTuple):
    """For each place of the change, its log prior and the two segments' statistics, (statistic, place)."""

    log_prior: Any
    before: Any
    after: Any

    @classmethod
    def of(cls, exact: Exact) -> Places:
        # The first segment has the a − 1 steps before the change, and the second the other N − a + 1.
        cumulative = np.ascontiguousarray(exact.segment.cumulative(exact.throws).T)
        before = np.ascontiguousarray(cumulative[:, 1:-1])
        return cls(exact.log_weights - exact.log_normalisers[1], before, cumulative[:, -1:] - before)

    def statistics(self, places: np.ndarray) -> np.ndarray:
        """(statistic, segment, place)."""
        return np.stack([self.before[:, places], self.after[:, places]], 1)

    def log_odds(self, natural: Any) -> Any:
        """log P(a | θ₁, θ₂) up to a constant, from natural parameters of shape (segment, …, statistic)."""
        return (natural[0] - natural[1]) @ self.before + self.log_prior

    def log_joint(self, natural: Any) -> Any:
        """log P(a, series | θ₁, θ₂) without the base measure."""
        return self.log_odds(natural) + natural[1] @ (self.before[:, 0] + self.after[:, 0])


class Sweep(NamedTuple):
    """One draw from each chain."""

    values: dict[str, np.ndarray]  # (chain, …), by name
    probabilities: np.ndarray  # of the places given the rest, summed over the chains
    statistics: dict[str, np.ndarray]


def conditional(table: Places, natural: np.ndarray) -> np.ndarray:
    """P(a | θ₁, θ₂), (chain, place)."""
    values = table.log_odds(natural)
    values -= values.max(1, keepdims=True)
    masses = np.exp(values, out=np.zeros_like(values), where=values > -40)  # in a long series, most are far below
    return masses / masses.sum(1, keepdims=True)


def draw_places(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    drawn = []
    for own in probabilities:
        possible = np.flatnonzero(own > 0)
        cumulative = np.cumsum(own[possible])
        drawn.append(possible[np.searchsorted(cumulative, rng.random() * cumulative[-1])])
    return np.array(drawn)


def draw_parameters(
    exact: Exact, table: Places, places: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Given each of the `places`, the dispersion and then both segments' parameters, (segment, place, …)."""
    dispersions = exact.dispersions
    if len(dispersions) > 1:
        log_masses = exact.log_nodes_given(places)
        dispersions = dispersions[np.argmax(log_masses + rng.gumbel(size=log_masses.shape), 0)]
    dispersions = np.broadcast_to(dispersions, len(places))
    return dispersions, exact.segment.given(dispersions).draw(table.statistics(places), rng)


def named(dispersions: np.ndarray, params: dict[str, np.ndarray], places: np.ndarray) -> dict[str, np.ndarray]:
    """The variables of a posterior. A die goes by its segment's name alone."""
    values = {"position": places} | ({"dispersion": dispersions} if dispersions.any() else {})
    for name, both in params.items():
        for segment, own in zip(("first", "second"), both, strict=True):
            values[segment if name == "q" else f"{segment}_{name}"] = own
    return values


def gibbs(exact: Exact, places: np.ndarray, warmup: int, rng: np.random.Generator) -> Iterator[Sweep]:
    """Endless chains that start at `places`, and draw the parameters and the place in turn."""
    table = Places.of(exact)
    while True:
        dispersions, params = draw_parameters(exact, table, places, rng)
        probabilities = conditional(table, exact.segment.given(dispersions).natural(params))
        yield Sweep(named(dispersions, params, places), probabilities.sum(0), {})
        places = draw_places(probabilities, rng)


_with_gradient = compiled(
    lambda segment, statistics: jax.value_and_grad(lambda own: segment.log_marginal(own).sum())(statistics), n_static=0
)


def variational(exact: Exact) -> Approximation:
    """The lecture starts from the prior. That can end on a lesser optimum, so the exact mode is tried too."""
    table, mode = Places.of(exact), exact.places(1)[0].argmax()
    starts = np.exp(table.log_prior), 1.0 * (np.arange(len(table.log_prior)) == mode)
    plain, informed = (_climb(exact, table, start) for start in starts)
    return informed if informed.bounds[-1] > plain.bounds[-1] + 1e-6 else plain  # type: ignore[index]


def _climb(exact: Exact, table: Places, places: np.ndarray) -> Approximation:
    """Update Q(θ₁, θ₂, dispersion) given Q(a), and Q(a) given that, until the bound stops rising.

    The first is the posterior given the expected statistics. The mean of its natural parameters is the gradient of the
    log marginal likelihood, and its divergence from the prior follows from the two.
    """
    bounds: list[float] = []
    constants = exact.log_node_weights + [node.log_constant for node in exact.nodes]
    while not (settled := len(bounds) > 1 and bounds[-1] - bounds[-2] < 1e-9) and len(bounds) < _MAX_UPDATES:
        expected = np.column_stack([table.before @ places, table.after @ places])
        values, gradients = zip(*(_with_gradient(node.segment, expected) for node in exact.nodes), strict=True)
        log_evidence = logsumexp(log_masses := constants + values)
        natural = np.tensordot(np.exp(log_masses - log_evidence), gradients, 1)
        log_total = logsumexp(log_joint := table.log_joint(natural.T))
        places = np.exp(log_joint - log_total)
        bounds.append(float(log_total + log_evidence - np.sum(expected * natural)))
    return Approximation(places, settled, None, expected.T, np.array(bounds))
