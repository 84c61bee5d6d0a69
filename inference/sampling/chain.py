"""A Markov chain on a program's sites and its rows' latents. It tunes itself, and needs no optimum and no Hessian."""

import copy
import math
from typing import Any, NamedTuple, Self

import numpy as np

from ...models import Params
from ..core.tracing import Frame
from .trajectory import Moments, Position, Space, extended

#: A trajectory's mean length, in the sites' own scales, and its most steps. The slowest directions of a network, along
#: which W and x trade off, are several times as wide as those scales.
LENGTH, _MAX_STEPS = 5.0, 128
#: The short moves that take a new chain to the bulk of its posterior.
SETTLING = 40
#: The step size on an independent Gaussian, and the longest while a chain settles.
_EASY_STEP = 0.5
#: A momentum of this many standard deviations is a divergence, and one of half as many then shares the blame.
_RUNAWAY = 9.0


class Gaussian(NamedTuple):
    """Independent normal coordinates."""

    mean: np.ndarray
    precision: np.ndarray

    def log_prob(self, point: np.ndarray) -> np.ndarray:
        return (np.log(self.precision / (2 * np.pi)) - self.precision * (point - self.mean) ** 2) / 2


class Move(NamedTuple):
    statistics: dict[str, Any]
    moments: Moments
    accepted: bool


class Chain:
    """Its density is the posterior's to the power `beta`, times the `reference`'s to the power 1 − `beta`.

    Parameters
    ----------
    space : Space
    design
        The program's run-time settings.
    sites : dict
        The start. Sites that are left out are zero.
    information : array, shape (site,)
        A first guess at the precision that the rows lend each site.
    """

    def __init__(
        self, space: Space, design: Any, sites: Params, information: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.space, self.design, self.rng = space, design, rng
        self.beta, self.step, size = 1.0, 0.1, space.layout.size
        self._mass = extended(space.shared, np.ones(size))
        self.set_reference(Gaussian(np.zeros(size), np.ones(size)))
        self.position = at = self._unframed(sites)
        # Hyperparameters that are normal start out following their own priors' scales, so that those do not collapse.
        self.information = np.where(space.layout.where(space.layout.hyperparameters), 1, information)
        self._reframe(at.sites)
        self._mass = extended(space.shared, information + at.scale**-2)

    def fork(self) -> Self:
        """An independent chain in the same state. No array is ever changed in place, so they are shared."""
        other = copy.copy(self)
        (other.rng,) = self.rng.spawn(1)
        return other

    @property
    def sites(self) -> Params:
        return self.space.layout.unflatten(self.position.sites)

    # -- Coordinates

    def _leap(
        self, point: np.ndarray, momentum: np.ndarray, steps: np.ndarray, n_steps: int, limit: float = math.inf
    ) -> Any:
        start, tempering = (
            (point, momentum, steps, np.int64(n_steps), np.float64(limit)),
            (np.float64(self.beta), *self.reference),
        )
        return self.space.trajectory(self.design, self.frame, start, tempering)

    def evaluate(self, point: np.ndarray) -> Position:
        return self._leap(point, self._mass, self._mass, 0)[0]

    def _affine(self, at: Position) -> tuple[np.ndarray, np.ndarray]:
        """Under the priors `at` a position, the sites are an offset plus a slope times their coordinates."""
        mean, log_sd = self.frame.conditional(at.loc, at.scale)
        slope = np.exp(self.space.framed * (log_sd - self.frame.log_sd))
        return self.space.framed * (mean - slope * self.frame.mean), slope

    def _unframed(self, sites: Params) -> Position:
        # With this much information a frame leaves the sites as they are, whatever their priors.
        other, ones = copy.copy(self), np.ones(self.space.layout.size)
        other.frame = Frame(1e40 * ones, 0 * ones, 0 * ones, -math.log(1e20) * ones)
        return other.evaluate(self.space.layout.flatten(sites))

    def place(self, sites: Params) -> None:
        offset, slope = self._affine(at := self._unframed(sites))
        self.position = self.evaluate((at.sites - offset) / slope)

    def _reframe(self, anchor: np.ndarray) -> None:
        frame = Frame(self.information, anchor, anchor, anchor)
        mean, log_sd = frame.conditional(self.position.loc, self.position.scale)
        self.frame = frame._replace(mean=mean, log_sd=log_sd)
        self.place(self.sites)

    # -- Moves

    def _slide(self) -> None:
        """Let the model move the chain along the ridges that it knows."""
        at, layout, (offset, slope) = self.position, self.space.layout, self._affine(self.position)
        from_prior, from_reference = self.beta / at.scale**2, (1 - self.beta) * self.reference.precision / slope**2
        precision = from_prior + from_reference
        mean = (from_prior * at.loc + from_reference * (offset + slope * self.reference.mean)) / precision
        sites = self.sites
        if moved := self.space.symmetry.resample(sites, layout.unflatten(mean), layout.unflatten(precision), self.rng):
            flat = layout.flatten(sites | moved)
            change = flat - at.sites
            gain = (change / at.scale**2) @ (at.loc - at.sites - change / 2)
            self.position = at._replace(log_joint=at.log_joint + gain, point=at.point + change / slope, sites=flat)

    def _energy(self, at: Position, momentum: np.ndarray) -> float:
        with np.errstate(all="ignore"):  # a trajectory that blows up is simply rejected
            distance = self.reference.precision @ (at.point - self.reference.mean) ** 2
            energy = (momentum @ momentum + (1 - self.beta) * distance) / 2 - self.beta * at.log_joint
        return float(energy) if np.isfinite(energy) else math.inf

    def move(self, length: float = LENGTH, *, slide: bool = True) -> Move:
        if slide:
            self._slide()
        mass = self.beta * self._mass + (1 - self.beta) * self._reference_mass
        usual = (self.beta / self.step**2 + (1 - self.beta) / _EASY_STEP**2) ** -0.5
        # Varying the step frees a chain from where the density is narrow, and varying the length avoids resonance.
        step, momentum = usual * min(self.rng.uniform(0.3, 2.0), 1.1), self.rng.normal(size=len(mass))
        n_steps = 3 * math.ceil(self.rng.uniform(0.5, 1.5) * min(length / usual, _MAX_STEPS) / 3)
        end, end_momentum, moments = self._leap(self.position.point, momentum, step / np.sqrt(mass), n_steps, _RUNAWAY)
        before, after = self._energy(self.position, momentum), self._energy(end, end_momentum)
        if diverging := not (np.abs(end_momentum).max() < _RUNAWAY and after < math.inf):
            # On a real table one cell can grow thirty times as stiff as the chain has seen it. Its sites get heavier.
            self._mass, after = np.where(np.abs(end_momentum) > _RUNAWAY / 2, 2 * self._mass, self._mass), math.inf
        acceptance = math.exp(min(before - after, 0))
        if accepted := self.rng.random() < acceptance:
            self.position = end
        statistics = {
            "diverging": diverging,
            "energy": after if accepted else before,
            "lp": float(self.position.log_joint),
            "acceptance_rate": acceptance,
            "step_size": step,
            "n_steps": n_steps,
        }
        return Move(statistics, moments, accepted)

    # -- Tuning

    def _learn_scales(self, moments: Moments, step: float, rate: float | np.ndarray) -> None:
        """Move the masses towards those under which every coordinate's gradient changes equally fast.

        That equilibrates the Hessian, and works far from the bulk too. Marginal widths would be wider where a site
        trades off with others, and would cut the step size to a third.
        """
        excess = moments.response / (self._mass * step**2 * moments.travel + 1e-300)
        self._mass = self._mass * np.sqrt(1 + rate * (np.minimum(excess, 16) - 1))

    def settle(self, n_moves: int) -> None:
        """Head for the bulk of the posterior, by short trajectories that are kept unless they blow up.

        The hyperparameters wait for half of the moves, or they would shrink around sites that have yet to grow.
        """
        early = extended(self.space.shared, 1.0 - self.space.layout.where(self.space.layout.hyperparameters)) > 0
        for count in range(n_moves):
            free = early | (2 * count >= n_moves)
            at, momentum = self.position, free * self.rng.normal(size=len(free))
            end, end_momentum, moments = self._leap(at.point, momentum, free * self.step / np.sqrt(self._mass), 6)
            error = self._energy(end, end_momentum) - self._energy(at, momentum)
            if error < max(end.log_joint - at.log_joint, 0) / 2 + 1 + momentum @ momentum / 100:
                self._learn_scales(moments, self.step, free / 2)
                self.position, self.step = end, min(1.5 * self.step, _EASY_STEP / 2)
            else:
                self.step /= 2

    def _window(
        self, n_moves: int, length: float, target_accept: float, *, rate: float, slide: bool = True
    ) -> Moments | None:
        """Tune the step, and the scales at the given `rate`. Return the mean moments."""
        seen, log_steps = [], []
        for count in range(n_moves):
            statistics, moments, accepted = self.move(length, slide=slide)
            self.step *= np.exp((statistics["acceptance_rate"] - target_accept) / np.sqrt(4 + count))
            if not statistics["diverging"]:
                self._learn_scales(moments, statistics["step_size"], rate)
            seen += [moments] * accepted
            log_steps.append(np.log(self.step))
        self.step = float(np.exp(np.mean(log_steps[n_moves // 3 :])))
        return Moments(*(np.mean(own, 0) for own in zip(*seen, strict=True))) if seen else None

    def warm_up(self, n_moves: int, target_accept: float, length: float = LENGTH) -> None:
        """Tune in four windows, and renew the frame after the first three."""
        for share in (0.1, 0.2, 0.35):
            size = math.ceil(share * n_moves)
            if moments := self._window(size, length, target_accept, rate=2 / (3 + size)):
                (offset, slope), self.information = self._affine(self.position), moments.information
                self._reframe(offset + slope * moments.point)
                # A shift is as narrow as the sites that it moves make it.
                shared, own = self.space.shared, self._mass[: len(slope)]
                self._mass = self._mass * extended(shared, own / slope**2) / extended(shared, own)
        self._window(size, length, target_accept, rate=2 / (3 + size))

    def set_reference(self, reference: Gaussian) -> None:
        self.reference, self._reference_mass = reference, extended(self.space.shared, reference.precision)

    def fit_reference(self, n_moves: int, target_accept: float, length: float) -> None:
        """Fit a Gaussian to the places that the chain visits, and to the gradients there.

        Its precision is √(Var gradient / Var point). That and its mean are exact for an independent normal site,
        however few the moves, so sites that the rows say nothing of add no noise.
        """
        while (seen := self._window(n_moves, length, target_accept, rate=1 / n_moves, slide=False)) is None:
            pass
        precision = np.sqrt((seen.gradient_squared - seen.gradient**2) / (seen.point_squared - seen.point**2))
        # The log of a scale has a straight tail, where that ratio vanishes.
        skewed = ~self.space.framed & (np.arange(len(precision)) < self.space.shared.size)
        precision = np.fmax(precision, skewed * seen.gradient_squared)
        self.set_reference(Gaussian(seen.point + seen.gradient / precision, precision))
