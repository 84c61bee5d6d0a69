"""Hamiltonian Monte Carlo with the rows' latents as sites. It needs no optimum and no Hessian.

NumPyro's and blackjax's samplers compute the energy with every gradient, in one precision. Here a trajectory takes
only gradients, in float32, and one float64 energy then accepts or rejects it, which keeps the sampler exact. For a
scaled network on Twins, a step takes under a quarter of the time of one float64 value and gradient.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...models.base import Program, Table
from ...models.kernels.compiling import compiled, in_single
from ..core.batches import Joint
from ..core.target import Resident
from ..core.tracing import Layout, log_joint
from ..fitting.search import starting_points
from ..runtime import in_parallel, report
from .nuts import Settings

#: Rows with a larger total need float64 for their gradients too.
_SINGLE_BELOW = 1e6
#: A trajectory's mean length, in the sites' own scales, and its most steps. The slowest directions of a network, along
#: which W and x trade off, are several times as wide as those scales.
_LENGTH, _MAX_STEPS = 5.0, 128
#: The shares of the warm-up at which the scales and the frame are renewed. The rest tunes the step size alone.
_RENEWALS = (0.02, 0.05, 0.1, 0.17, 0.3, 0.5, 0.8)
#: An error in the energy beyond this, in nats, is a divergence. It is NumPyro's and Stan's threshold.
_DIVERGENCE = 1000.0


class Draws(NamedTuple):
    flats: np.ndarray  # (chain, draw, site): the flattened sites, without the rows' latents
    statistics: dict[str, np.ndarray]
    information: np.ndarray  # what the rows tell of each site, given their latents


def _extended(layout: Layout, vector: Array) -> Array:
    """A vector over the sites, followed by its sums along the first axis of each of the layout's sites."""
    sums = [value.sum(0).ravel() for value in layout.unflatten(vector[: layout.size]).values() if value.ndim]
    return jnp.concatenate([vector, *sums])


@partial(compiled, n_static=2)
def _trajectory(
    program: Program,
    layouts: tuple[Layout, Layout],
    point: Array,
    momentum: Array,
    steps: Array,
    n_steps: Array,
    tables: tuple[Table, Table],
    frame: Any,
) -> Any:
    """The end's point, momentum and log density, and means along the way: of the point, and of the squares of the
    gradient and of the data's part in it.

    The momentum has further coordinates, each of which moves all of a site's categories together. The likelihood
    hardly notices such a shift, so it can be thirty times as wide as the sites are one by one.
    """
    layout, shifted = layouts
    gradient_of = jax.grad(partial(log_joint, program, tables[1], layout), (0, 2))
    velocity_of = jax.linear_transpose(partial(_extended, shifted), point)

    def leap(_: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        z, momentum, sums = state
        middle = z + velocity_of(steps / 2 * momentum)[0]
        gradient, from_data = gradient_of(middle, frame, jnp.zeros_like(middle))
        gradient = _extended(shifted, gradient)
        momentum += steps * gradient
        sums = jax.tree.map(jnp.add, sums, (middle, gradient**2, from_data[: shifted.size] ** 2))
        return middle + velocity_of(steps / 2 * momentum)[0], momentum, sums

    z, momentum, sums = jax.lax.fori_loop(
        0, n_steps, leap, (point, momentum, (0 * point, 0 * momentum, jnp.zeros(shifted.size)))
    )
    return z, momentum, log_joint(program, tables[0], layout, z, frame), [own / jnp.maximum(n_steps, 1) for own in sums]


class _Chain:
    """One chain, which tunes itself, so that agreement between chains means something."""

    point: np.ndarray

    def __init__(self, joint: Joint, rough: Resident, start: np.ndarray, rng: np.random.Generator) -> None:
        self.rough, self.rng, self.size = rough, rng, len(start)
        # Until the gradients say otherwise, each row tells a little of every site.
        self.information = np.full(self.size, len(joint.density.target.counts) / 10)
        self._reframe(joint, start, start)
        self.point = np.append(self.point, rng.normal(0, 0.1, joint.n_latents))
        n_shifts = sum(math.prod(shape[1:]) for _, shape in joint.density.layout.shapes if shape)
        self.scales, self.step = np.zeros(len(self.point) + n_shifts), 0.1
        _, _, self.log_density, (_, squared_gradient, _) = self._leap(self.scales, 1)
        self.scales = (len(joint.density.target.counts) + squared_gradient) ** -0.5

    def _reframe(self, joint: Joint, anchor: np.ndarray, flat: np.ndarray) -> None:
        density = joint.density.framed(anchor, self.information)
        self.joint, self.point = replace(joint, density=density), density.point(density.layout.unflatten(flat))
        self.frame = Resident(self.joint.frame)

    def _leap(self, momentum: np.ndarray, n_steps: int, jitter: float = 1.0) -> Any:
        joint, steps = self.joint, jitter * self.step * self.scales
        tables = joint.table.arrays, self.rough.arrays
        program = joint.density.target.program
        return _trajectory(
            program,
            (joint.layout, joint.density.layout),
            self.point,
            momentum,
            steps,
            np.int64(n_steps),
            tables,
            self.frame.arrays,
        )

    def _resample(self) -> None:
        """Let the model move the chain along the ridges that it knows."""
        density, layout = self.joint.density, self.joint.layout
        if density.frame is None:
            return
        flat = density.unframed(self.point[: self.size])
        sites = layout.unflatten(np.append(flat, self.point[self.size :]))
        prior_sd = density.layout.unflatten(density.prior_moments(flat)[1])
        if (moved := density.target.symmetry.resample(sites, prior_sd, self.rng)) is not sites:
            self.point = np.append(density.point(moved), layout.flatten(moved)[self.size :])
            self.log_density = self._leap(0 * self.scales, 0)[2]

    def move(self, length: float) -> tuple[dict[str, Any], Any]:
        """One transition: its statistics, and the trajectory's moments if it was accepted."""
        self._resample()
        # Varying the step frees a chain from where the density is narrow, and varying the length avoids resonance.
        jitter, momentum = min(self.rng.uniform(0.3, 2.0), 1.1), self.rng.normal(size=len(self.scales))
        n_steps = int(np.ceil(self.rng.uniform(0.5, 1.5) * min(length / self.step, _MAX_STEPS)))
        end, end_momentum, log_density, moments = self._leap(momentum, n_steps, jitter)
        with np.errstate(all="ignore"):  # a trajectory that blows up is simply rejected
            before, after = momentum @ momentum / 2 - self.log_density, end_momentum @ end_momentum / 2 - log_density
            acceptance = float(np.nan_to_num(np.exp(np.minimum(before - after, 0))))
        if accepted := self.rng.random() < acceptance:
            self.point, self.log_density = end, log_density
        statistics = {
            "diverging": not after - before < _DIVERGENCE,
            "energy": after if accepted else before,
            "lp": self.log_density,
            "acceptance_rate": acceptance,
            "step_size": self.step,
            "n_steps": n_steps,
        }
        return statistics, moments if accepted else None

    def _renew(self, mean: np.ndarray, precision: np.ndarray, information: np.ndarray) -> None:
        """Set the scales and the frame. A mean squared gradient is a site's precision, given the other sites.

        Marginal widths would be wider where a site trades off with others, and would cut the step size to a third.
        """
        self.scales, self.information = (precision + 1e-12) ** -0.5, information
        density, latents = self.joint.density, self.point[self.size :]
        anchor, flat = density.unframed(np.stack([mean, self.point])[:, : self.size])
        if density.frame is not None:
            loc, scale = density.prior_moments(anchor)
            normal = density.layout.where(density.layout.normal)
            stretch = np.exp(normal * (density.frame.conditional(loc, scale)[1] - density.frame.log_sd))
            self.scales[: self.size] *= stretch
            # A shift is as narrow as the sites that it moves make it.
            stretches = [
                np.mean(own**-2, 0).ravel() ** -0.5 for own in density.layout.unflatten(stretch).values() if own.ndim
            ]
            self.scales[len(mean) :] *= np.concatenate(stretches)
            self._reframe(self.joint, anchor, flat)
            self.point = np.append(self.point, latents)
            self.log_density = self._leap(0 * self.scales, 0)[2]

    def warm_up(self, n_moves: int, target_accept: float) -> None:
        ends = np.unique(np.ceil(np.array([*_RENEWALS, 1]) * n_moves).astype(int))
        for start, end in zip([0, *ends], ends, strict=False):
            seen, log_steps = [], []
            for count in range(end - start):
                # The first moves only head downhill, which short trajectories do as well as long ones.
                statistics, moments = self.move(_LENGTH * min(0.2 + 2 * start / n_moves, 1))
                self.step *= np.exp((statistics["acceptance_rate"] - target_accept) / np.sqrt(1 + count))
                if moments is not None and 4 * count >= end - start:  # the chain is still settling before that
                    seen.append(moments)
                log_steps.append(np.log(self.step))
            if end == n_moves:
                self.step = float(np.exp(np.mean(log_steps[len(log_steps) // 3 :])))
            elif seen:
                self._renew(*(np.mean(own, 0) for own in zip(*seen, strict=True)))


def sample(joint: Joint, chains: int, settings: Settings, rng: np.random.Generator) -> Draws:
    """Each chain sets out from another of the model's starting points."""
    target = joint.density.target
    single = target.counts.totals.max() < _SINGLE_BELOW
    rough = Resident(in_single(joint.table.arrays)) if single else joint.table
    starts = islice(cycle(starting_points(joint.density, rng)), chains)

    def run(job: tuple[np.ndarray, np.random.Generator]) -> Draws:
        chain, points, statistics = _Chain(joint, rough, *job), [], []
        chain.warm_up(settings.warmup, settings.target_accept)
        for done in range(settings.draws):
            report(f"Sampling {target.model.name}", done, settings.draws)
            statistics.append(chain.move(_LENGTH)[0])
            points.append(chain.point[: chain.size].copy())
        by_name = {name: np.array([each[name] for each in statistics]) for name in statistics[0]}
        return Draws(chain.joint.density.unframed(np.array(points)), by_name, chain.information)

    draws = jax.tree.map(lambda *parts: np.stack(parts), *in_parallel(run, zip(starts, rng.spawn(chains), strict=True)))
    return draws._replace(information=draws.information.mean(0))
