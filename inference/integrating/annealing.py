"""Annealed importance sampling (Neal 2001), with Hamiltonian moves.

Chains pass through base^(1 − β) × target^β as β rises from 0 to 1. A pilot run chooses the temperatures,
scales and step sizes. These are then fixed, so the chains that count are independent, each weight is an
unbiased estimate of the target's integral, and their spread is an honest error.

The moves are not blackjax's leapfrog, because they follow the stage's Gaussian exactly. Near a Dirichlet's peak on
Twins, 84% of them are accepted, against 53% of leapfrog moves with the same step.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ..runtime import farmed_out, report

#: The standard deviation of the log weights that one step of the pilot adds.
_PILOT_STRIDE = 0.7
#: Bounds on the work where a target is hopeless: stages, leapfrog steps in one move, and chains.
_MAX_PILOT_STEPS, _MAX_LEAPS, _MAX_CHAINS = 200, 12, 8192
#: The last stages leave these shares of the final gap in β, since the target's tails open only as it closes.
_LAST_GAPS = (1 / 4, 1 / 16, 0)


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


class Stage(NamedTuple):
    beta: float
    centre: np.ndarray | float
    scale: np.ndarray | float
    step: float

    @property
    def n_leaps(self) -> int:
        return int(np.clip(round(1.2 / self.step), 1, _MAX_LEAPS))


class Chains(NamedTuple):
    gains: np.ndarray  # (chain, stage): what each stage adds to the log weight
    positions: np.ndarray

    @property
    def log_weights(self) -> np.ndarray:
        return self.gains.sum(1)

    @property
    def error(self) -> float:
        """A few weights can agree by luck, but the variances of their many stages cannot all be low."""
        return mean_error(self.log_weights, sum(map(_upper_variance, self.gains.T)))


def anneal(path: Path, stages: list[Stage], rng: np.random.Generator, tolerance: float, budget: float) -> Chains:
    """Run chains until the log of their mean weight is within `tolerance`, or `budget` nanoseconds are spent."""
    cost = path.work * sum(stage.n_leaps for stage in stages)  # of one batch at the pilot's pace
    # The variance of the log weights falls as the pace slows; near one it gives the least error for the work.
    # A few moves are always worth making, since they reach tails that the base would leave to rare, heavy weights.
    slowness = int(np.clip(max(2 * (len(stages) - 1), 6), 1, max(budget / (2 * cost), 1)))
    kept: list[Chains] = []
    while True:
        kept += farmed_out(lambda own: _run(path, stages, slowness, own), rng.spawn(2))  # noqa: B023
        budget -= 2 * cost * slowness
        chains = Chains(*map(np.concatenate, zip(*kept, strict=True)))
        error = chains.error
        variance = max(_upper_variance(chains.log_weights), np.log1p(len(chains.log_weights) * error**2))
        n_chains, affordable = len(chains.log_weights), budget / (2 * cost * slowness)
        if (error < tolerance and n_chains >= 32) or affordable < 1 or n_chains >= _MAX_CHAINS:
            return chains
        # Start again more slowly, unless that would discard more work than is left to do.
        if (slower := int(min(variance, 8, affordable))) >= 2 and (len(kept) == 2 or error > 2 * tolerance):
            slowness, kept = slowness * slower, []
        report("Annealing", len(kept), int(len(kept) * min((error / tolerance) ** 2, 1e3)))


def log_mean(log_weights: np.ndarray) -> float:
    return float(logsumexp(log_weights) - np.log(len(log_weights)))


def mean_error(log_weights: np.ndarray, least_variance: float = 0.0) -> float:
    """The error of `log_mean`, allowing for heavy weights that have not turned up yet."""
    n = len(log_weights)
    if np.isfinite(log_weights).sum() < 2:
        return np.inf
    seen = np.sqrt(max(n * np.sum(softmax(log_weights) ** 2) - 1, 0) / (n - 1))
    variance = max(_upper_variance(log_weights), least_variance)
    log_normal = np.sqrt(max(np.logaddexp(np.log1p(-1 / n), variance - np.log(n)), 0))
    # Beyond this spread even the heaviest of n weights falls short of their true mean.
    shortfall = max(np.sqrt(variance / 2) - np.sqrt(np.log(n)), 0) ** 2
    return float(max(seen, log_normal) + shortfall)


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
        probabilities = softmax((beta - stage.beta) * state.log_ratio)
        chosen = np.searchsorted(
            np.cumsum(probabilities)[:-1], (rng.random() + np.arange(len(probabilities))) / len(probabilities)
        )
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


def _run(path: Path, stages: list[Stage], slowness: int, rng: np.random.Generator) -> Chains:
    state = path.evaluate(path.draw(rng))
    gains, beta = np.zeros((len(stages), len(state.position))), 0.0
    for stage, gain in zip(stages, gains, strict=True):
        for next_beta in np.linspace(beta, stage.beta, slowness + 1)[1:]:
            gain += (next_beta - beta) * state.log_ratio
            beta = next_beta
            if beta < 1:
                state = _move(path, state, stage._replace(beta=beta), rng)[0]
    return Chains(gains.T, state.position)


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
