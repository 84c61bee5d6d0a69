"""Annealed importance sampling (Neal 2001) in both directions, with Hamiltonian moves.

Forward runs pass through base^(1 − β) × target^β as β rises from 0 to 1, and reverse runs go back from draws of the
target. The former are biased low and the latter high, so slow mixing shows as a gap, and `bennett` combines the two.
A pilot run chooses the temperatures, scales and step sizes. These are then fixed, so the runs are independent.

The moves are not blackjax's leapfrog, because they follow the stage's Gaussian exactly. Near a Dirichlet's peak on
Twins, 84% of them are accepted, against 53% of leapfrog moves with the same step.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ..runtime import farmed_out, report
from .bennett import bennett

#: The standard deviation of the log weights that one step of the pilot adds.
_PILOT_STRIDE = 0.7
#: Bounds on the work where a target is hopeless: stages, leapfrog steps in one move, and chains.
_MAX_PILOT_STEPS, _MAX_LEAPS, _MAX_CHAINS = 200, 12, 4096
#: The last stages leave these shares of the final gap in β, since the target's tails open only as it closes.
_LAST_GAPS = (1 / 4, 1 / 16, 0)
#: The fewest runs in each direction, and the draws of the target that a reverse chain gives before it sets out.
_FEWEST_CHAINS, _DRAWS_PER_CHAIN = 16, 4

#: Which of a batch of positions belong to the part of the target that is being measured.
type Region = Callable[[np.ndarray], np.ndarray]


class State(NamedTuple):
    """Chains along the first axis."""

    position: np.ndarray
    log_base: np.ndarray
    base_gradient: np.ndarray
    log_ratio: np.ndarray  # log target − log base
    ratio_gradient: np.ndarray


class Path(NamedTuple):
    draw: Callable[[np.random.Generator], np.ndarray]  # a batch from the normalised base
    evaluate: Callable[[np.ndarray], State]
    #: Whether the coordinates are already whitened, so that the pilot need not learn their scales.
    whitened: bool
    #: Roughly the nanoseconds that evaluating one batch takes.
    work: float
    n_chains: int


class Stage(NamedTuple):
    beta: float
    centre: np.ndarray | float
    scale: np.ndarray | float
    step: float

    @property
    def n_leaps(self) -> int:
        return int(np.clip(round(1.2 / self.step), 1, _MAX_LEAPS))


class Annealed(NamedTuple):
    log_value: float
    error: float
    draws: np.ndarray  # positions, from the target within the region


def anneal(
    path: Path,
    stages: list[Stage],
    region: Region,
    rng: np.random.Generator,
    tolerance: float,
    budget: float,
    known: np.ndarray | None = None,
) -> Annealed:
    """The log integral of the target over a region, to within `tolerance` or for about `budget` nanoseconds.

    Reverse chains start at `known` draws of the target, or else where forward ones ended, chosen by their weights. They
    first move on under the target itself.
    """
    slowness, log_weights, ends, inside = _forward_runs(path, stages, region, rng, tolerance, budget / 2)
    forward, width = np.where(inside, log_weights, -np.inf), path.n_chains
    if np.isfinite(forward).sum() < 2:
        # The chains all went elsewhere, so the region holds about one chain's worth at most.
        value: float = log_mean(log_weights) - np.log(len(ends))
        return Annealed(value, 1.0 if np.isfinite(value) else np.inf, ends[:0])
    n_batches = -(-max(len(ends) // 4, _FEWEST_CHAINS) // width)
    starts = ends[resample(forward, n_batches * width, rng)] if known is None else rng.choice(known, n_batches * width)
    starts = rng.permutation(starts)

    def back(job: tuple[np.ndarray, np.random.Generator]) -> tuple[np.ndarray, np.ndarray]:
        visited = _settle(path, stages[-1], len(stages) * slowness // 4, *job)
        return run_reverse(path, stages, slowness, visited[-1], job[1]), visited

    runs = farmed_out(back, zip(np.split(starts, n_batches), rng.spawn(n_batches), strict=True))
    reverse, visited = np.concatenate([run[0] for run in runs]), np.concatenate([run[1] for run in runs], axis=1)
    stayed = region(visited[-1])
    # The reverse runs inherit the forward ones' proportions between modes, so they cannot lower that much of the error.
    noise = standard_error(forward)
    if stayed.sum() < 2:
        return Annealed(log_mean(forward), max(noise, 1.0), starts)
    value, error = bennett(forward, reverse[stayed])
    return Annealed(value, max(error, noise), np.concatenate(visited[:, stayed]))


def _forward_runs(
    path: Path, stages: list[Stage], region: Region, rng: np.random.Generator, tolerance: float, budget: float
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The slowness that was settled on, and each chain's log weight, its end, and whether that is in the region."""
    cost = 2 * path.work * sum(stage.n_leaps for stage in stages)  # of one round at the pilot's pace
    slowness = first_slowness(path, stages, budget)
    kept: list[tuple[np.ndarray, ...]] = []
    while True:
        runs = farmed_out(partial(run_forward, path, stages, slowness), rng.spawn(2))
        kept += [(log_weights, ends, region(ends)) for log_weights, ends in runs]
        log_weights, ends, inside = map(np.concatenate, zip(*kept, strict=True))
        budget -= cost * slowness
        error, affordable = standard_error(np.where(inside, log_weights, -np.inf)), budget / (cost * slowness)
        if error < tolerance or affordable < 1 or len(ends) >= _MAX_CHAINS:
            return slowness, log_weights, ends, inside
        # Start again more slowly, unless that would discard more work than is left to do.
        slower = int(min(_upper_variance(log_weights), 8, affordable))
        if slower >= 2 and (len(kept) == 2 or error > 2 * tolerance):
            slowness, kept = slowness * slower, []
        report("Annealing", len(kept), int(len(kept) * min((error / tolerance) ** 2, 1e3)))


def first_slowness(path: Path, stages: list[Stage], budget: float) -> int:
    """The moves for each stage. A variance of the log weights near one gives the least error for the work.

    A few moves are always worth making, since they reach tails that the base would leave to rare, heavy weights.
    """
    affordable = budget / (2 * path.work * sum(stage.n_leaps for stage in stages))
    return int(np.clip(max(len(stages), 4), 1, max(affordable, 1)))


def log_mean(log_weights: np.ndarray) -> float:
    return float(logsumexp(log_weights) - np.log(len(log_weights)))


def standard_error(log_weights: np.ndarray) -> float:
    """Of `log_mean`, as far as these weights show it. It is at most one, where a single weight holds everything."""
    if not np.isfinite(log_weights).any():
        return 1.0
    n = len(log_weights)
    return float(np.sqrt(max(n * np.sum(softmax(log_weights) ** 2) - 1, 0) / (n - 1)))


def resample(log_weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Positions in proportion to the weights, by systematic resampling."""
    return np.searchsorted(np.cumsum(softmax(log_weights))[:-1], (rng.random() + np.arange(size)) / size)


def _upper_variance(log_weights: np.ndarray) -> float:
    """The variance as the upper half shows it. Chains that did badly cannot harm the mean."""
    finite = log_weights[np.isfinite(log_weights)]
    return float(2 * np.mean(np.maximum(finite - np.median(finite), 0) ** 2)) if len(finite) else 1e6


def pilot(path: Path, rng: np.random.Generator, budget: float) -> list[Stage]:
    """Choose the stages, in about `budget` nanoseconds at most. They serve runs of any length."""
    max_steps = int(np.clip(budget / (12 * path.work), 8, _MAX_PILOT_STEPS))
    stages: list[Stage] = []
    state = path.evaluate(path.draw(rng))
    stage, spread = Stage(0.0, 0.0, 1.0, 0.6), 0.0
    while stage.beta < 1:
        finite = state.log_ratio[np.isfinite(state.log_ratio)]
        if not len(finite):
            return [*stages, stage._replace(beta=1.0)]
        # Near a Gaussian base the spread changes slowly, so a sudden fall is only the luck of a few chains.
        spread = max(np.subtract(*np.percentile(finite, [90, 10])) / 2.3, 0.7 * spread * path.whitened, 1e-9)
        least = (1 - stage.beta) / (max_steps - len(stages)) if len(stages) > max_steps / 2 else 0
        beta = min(stage.beta + max(_PILOT_STRIDE / spread, least), 1.0)
        chosen = resample((beta - stage.beta) * state.log_ratio, path.n_chains, rng)
        state, stage = State(*(part[chosen] for part in state)), stage._replace(beta=beta)
        for _ in range(2 if path.whitened else 3):
            if not path.whitened:
                stage = stage._replace(centre=state.position.mean(0), scale=state.position.std(0) + 1e-9)
            state, acceptance = _move(path, state, stage, rng)
            stage = stage._replace(step=float(min(stage.step * np.exp(acceptance - 0.75), 1.5)))
        stages.append(stage)
    if not path.whitened:
        return stages
    # Any power of a Gaussian base cuts off the target's tails, so they open only as β closes in on one.
    gap = 1 - (stages[-2].beta if stages[1:] else 0)
    return [*stages[:-1], *(stage._replace(beta=1 - share * gap) for share in _LAST_GAPS)]


def _schedule(stages: list[Stage], slowness: int) -> list[tuple[float, Stage]]:
    """Each rise in β, and the stage that it leads to."""
    lows = [0.0, *(stage.beta for stage in stages[:-1])]
    return [
        ((stage.beta - low) / slowness, stage._replace(beta=beta))
        for low, stage in zip(lows, stages, strict=True)
        for beta in np.linspace(low, stage.beta, slowness + 1)[1:]
    ]


def run_forward(
    path: Path, stages: list[Stage], slowness: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """One batch from the base: the chains' log weights, and where they end."""
    state, log_weights = path.evaluate(path.draw(rng)), np.zeros(path.n_chains)
    for rise, stage in _schedule(stages, slowness):
        log_weights += rise * state.log_ratio
        if stage.beta < 1:
            state = _move(path, state, stage, rng)[0]
    return log_weights, state.position


def run_reverse(
    path: Path, stages: list[Stage], slowness: int, starts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """One batch back from `starts`: the log weights that forward chains would have on the same trajectories."""
    state, log_weights = path.evaluate(starts), np.zeros(path.n_chains)
    for rise, stage in reversed(_schedule(stages, slowness)):
        if stage.beta < 1:
            state = _move(path, state, stage, rng)[0]
        log_weights += rise * state.log_ratio
    return log_weights


def _settle(path: Path, stage: Stage, n_moves: int, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move under the target, so that chains which share a start part ways: (draw, chain, position)."""
    state, visited = path.evaluate(starts), []
    for _ in range(_DRAWS_PER_CHAIN):
        for _ in range(max(n_moves // _DRAWS_PER_CHAIN, 1)):
            state = _move(path, state, stage, rng)[0]
        visited.append(state.position)
    return np.array(visited)


def _move(path: Path, state: State, stage: Stage, rng: np.random.Generator) -> tuple[State, float]:
    """One Metropolis-adjusted trajectory. The stage's Gaussian is followed exactly, and the rest by kicks."""

    def kick(at: State, z: np.ndarray) -> np.ndarray:
        return step / 2 * (stage.scale * (at.base_gradient + stage.beta * at.ratio_gradient) + z)

    def energy(at: State, momentum: np.ndarray) -> np.ndarray:
        return np.sum(momentum**2, 1) / 2 - at.log_base - stage.beta * at.log_ratio

    # Varying the step frees chains that sit where the density is much narrower than usual.
    step = stage.step * np.minimum(rng.uniform(0.1, 2, (len(state.position), 1)), 1.1)
    cos, sin = np.cos(step), np.sin(step)
    momentum, z = rng.normal(size=state.position.shape), (state.position - stage.centre) / stage.scale
    with np.errstate(all="ignore"):  # a trajectory that blows up is simply rejected
        start, proposal = energy(state, momentum), state
        for _ in range(stage.n_leaps):
            momentum = momentum + kick(proposal, z)
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            # Absurd points would only cost time, in the search for each row's mode.
            lost = ~(np.abs(z).max(1) < 50)
            z[lost], start[lost] = 0, -np.inf
            momentum[lost] = 0
            proposal = path.evaluate(stage.centre + stage.scale * z)
            momentum = momentum + kick(proposal, z)
        gain: np.ndarray = np.minimum(start - energy(proposal, momentum), 0)
        chance = np.nan_to_num(np.exp(gain))
    accepted = rng.random(len(chance)) < chance
    moved = (np.where(accepted, new.T, old.T).T for new, old in zip(proposal, state, strict=True))
    return State(*moved), float(chance.mean())
