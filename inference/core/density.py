"""A program's log density on given counts, as a function of one flat vector."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...data import Counts
from ...models import Model, Params
from ...models.base import Program, Table
from ...models.kernels.compiling import compiled, on_device
from ...models.parts.intercepts import BIAS_SCALE
from ..runtime import in_parallel
from .target import Target
from .tracing import Frame, Layout, normal_moments, run_at

#: Nanoseconds of work that pay for starting threads.
_THREADS_ABOVE = 5e6


@partial(compiled, n_static=2)
def _objective(program: Program, layout: Layout, point: Array, table: Table, frame: Any, prior_weight: Array) -> Array:
    def total(at: Array) -> Array:
        ran = run_at(program, table, layout, at, frame)
        return jnp.where(prior_weight > 0, prior_weight * ran.log_prior, 0) + ran.log_likelihood

    value, gradient = jax.value_and_grad(total)(point)
    return jnp.append(gradient, value)


@partial(compiled, n_static=2)
def _unframed(program: Program, layout: Layout, point: Array, design: Any, frame: Frame) -> Array:
    return layout.flatten(run_at(program.prior, design, layout, point, frame).sites, jnp)


@partial(compiled, n_static=2)
def _moments(program: Program, layout: Layout, point: Array, design: Any, information: Array, of: Array) -> Any:
    """The normal priors' moments, and Fisher's information on the sites marked by `of`, through those priors.

    With its own value integrated out, each normal site is one observation with variance σ² + 1 / information. Each of
    its numbers depends on one number of any other site, so a product with a vector of ones gives the diagonal.
    """
    (loc, scale), push = jax.linearize(partial(normal_moments, program, design, layout), point)
    precision, (loc_change, scale_change) = information / (1 + information * scale**2), push(of)
    (fisher,) = jax.linear_transpose(push, point)((precision * loc_change, 2 * (precision * scale) ** 2 * scale_change))
    return loc, scale, of * jnp.abs(fisher)


@dataclass(frozen=True, eq=False)
class Density:
    """The log joint of a model and counts; or the log evidence alone, for `objective="evidence"`.

    A point is the flattened, unconstrained sites; or their coordinates in the `frame`, if there is one.
    """

    target: Target
    objective: str = "map"
    frame: Frame | None = None
    #: Tables to use in place of the target's own.
    parts: list[Table] | None = None

    @classmethod
    def of(cls, model: Model, counts: Counts, objective: str = "map") -> Density:
        """The evidence ignores the priors, so it has no hyperparameters to learn."""
        return cls(Target(model.with_priors(fixed=True) if objective == "evidence" else model, counts), objective)

    @property
    def layout(self) -> Layout:
        return self.target.layout

    @property
    def prior_weight(self) -> np.float64:
        return np.float64(self.objective == "map")

    @cached_property
    def spare_frame(self) -> Frame | None:
        return None if self.frame is None else Frame(*map(self.target.spread_flat, self.frame))

    # -- Values

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient."""
        return self.over(self.parts or self.target.parts, point, self.prior_weight)

    def over(self, parts: list[Table], point: np.ndarray, prior_weight: float) -> tuple[float, np.ndarray]:
        """The same for the rows of some `parts`, with the log prior counted `prior_weight` times."""
        target, weight = self.target, np.float64(prior_weight / len(parts))
        wide, frame = target.spread_flat(point), self.spare_frame

        def evaluate(part: Table) -> np.ndarray:
            return _objective(target.program, target.spare_layout, wide, part, frame, weight)

        worth_threads = target.work * len(parts) / len(target.parts) > _THREADS_ABOVE
        packed = np.sum(in_parallel(evaluate, parts) if worth_threads else list(map(evaluate, parts)), 0)
        return float(packed[-1]), packed[target.kept]

    def log_likelihood(self, point: np.ndarray) -> float:
        return self.over(self.target.parts, point, 0.0)[0]

    def reweighted(self, row: int, factor: float) -> Density:
        """The density with one distinct row counted `factor` times as often."""
        parts = list(self.target.parts)
        number, place = divmod(row, len(parts[0].rows.multiplicity))
        (weights := np.array(parts[number].rows.multiplicity))[place] *= factor
        parts[number] = parts[number]._replace(rows=parts[number].rows._replace(multiplicity=on_device(weights)))
        return replace(self, parts=parts)

    def compile_objective(self) -> None:
        target, layout = self.target, self.target.spare_layout
        frame = Frame.non_centred(layout.size) if layout.hyperparameters else None
        _objective.prepare(target.program, layout, np.zeros(layout.size), target.parts[0], frame, self.prior_weight)

    # -- Frames

    def unframed(self, points: np.ndarray) -> np.ndarray:
        """The flattened sites at points with any leading axes."""
        if self.frame is None:
            return points
        target = self.target
        rows = target.spread_flat(points).reshape(-1, target.spare_layout.size)
        sites = [
            _unframed(target.program, target.spare_layout, row, target.spare_design, self.spare_frame) for row in rows
        ]
        return np.reshape(sites, rows.shape)[:, target.kept].reshape(points.shape)

    def sites(self, point: np.ndarray) -> Params:
        return self.layout.unflatten(self.unframed(point))

    def point(self, sites: Params) -> np.ndarray:
        """The inverse of `sites`."""
        flat = self.layout.flatten(sites)
        if self.frame is None:
            return flat
        mean, log_sd = self.frame.conditional(*self.prior_moments(flat))
        return np.where(self._normal, self.frame.mean + (flat - mean) * np.exp(self.frame.log_sd - log_sd), flat)

    @cached_property
    def _normal(self) -> np.ndarray:
        return self.layout.where(self.layout.normal)

    def _moments(self, flat: np.ndarray, information: np.ndarray, of: np.ndarray) -> list[np.ndarray]:
        target = self.target
        wide, *others = map(target.spread_flat, (flat, information, of.astype(float)))
        return [
            own[target.kept]
            for own in _moments(target.program, target.spare_layout, wide, target.spare_design, *others)
        ]

    def prior_moments(self, flat: np.ndarray) -> list[np.ndarray]:
        """Each normal site's prior mean and standard deviation, given the flattened sites. Others get 0 and 1."""
        return self._moments(flat, 0 * flat, 0 * flat)[:2]

    def framed(self, flat: np.ndarray, information: np.ndarray | None = None) -> Density:
        """This density in the frame that suits the flattened sites `flat`, which are then also their own point.

        Only learnt priors need a frame.
        """
        if not self.layout.hyperparameters:
            return self
        information = self._curvature(flat)[0] if information is None else information
        frame = Frame(information * self._normal, flat, flat, flat)
        mean, log_sd = frame.conditional(*self.prior_moments(flat))
        return replace(self, frame=frame._replace(mean=mean, log_sd=log_sd))

    @property
    def log_occam_factor(self) -> float:
        """What makes values in different frames comparable: the log widths of the normal sites at the anchor."""
        return 0.0 if self.frame is None else float(self.frame.log_sd[self._normal].sum())

    def non_centred(self) -> Density:
        return replace(self, frame=Frame.non_centred(self.layout.size)) if self.layout.hyperparameters else self

    # -- Curvature

    def _curvature(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
        """Each site's information and its prior's curvature, and the model's own part of a preconditioner."""
        if not self.layout.hyperparameters:
            floor = np.full(len(flat), self.prior_weight / BIAS_SCALE**2 + 1e-6)
        else:
            floor = self.prior_moments(flat)[1] ** -2
        information, precondition = self.target.measure(flat, floor)
        # What the rows tell passes up the hierarchy, from the last site declared to the first.
        for name, _ in self.layout.shapes[::-1]:
            if name in self.layout.hyperparameters:
                information += self._moments(flat, information, self.layout.where({name}))[2]
        return information, floor, precondition

    def information(self, point: np.ndarray) -> np.ndarray:
        """Minus the diagonal of the log likelihood's Hessian, as the model estimates it."""
        return self._curvature(self.unframed(point))[0]

    def precision(self, point: np.ndarray) -> np.ndarray:
        """The same for this density."""
        return np.add(*self._curvature(self.unframed(point))[:2])

    def preconditioner(self, point: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A linear map that takes a gradient near `point` to roughly the Newton step."""
        information, floor, precondition = self._curvature(self.unframed(point))
        return lambda gradient: precondition(gradient, gradient / (information + floor))

    # -- Symmetries

    def reference(self, point: np.ndarray) -> Params:
        """What to align other sites to, so that they lie near `point`."""
        return self.target.symmetry.reference(self.sites(point))

    def aligned(self, sites: Params, reference: Params) -> np.ndarray:
        """The point of the copy of `sites` that lies closest to `reference`."""
        return self.point(self.target.symmetry.align(sites, reference))

    def orbit(self, point: np.ndarray) -> np.ndarray:
        """Columns along which a continuous symmetry moves `point`: (parameter, direction)."""
        directions = [self.layout.flatten(direction) for direction in self.target.symmetry.orbit(self.reference(point))]
        return np.reshape(directions, (len(directions), self.layout.size)).T
