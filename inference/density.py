"""A model's program on given counts, as a function of one flat vector."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..data import Counts
from ..models import Model, Params
from .runtime import compiled, on_device


@dataclass(frozen=True)
class Layout:
    """Where each site lies in the flat vector. It works on NumPy and JAX arrays, with leading batch axes."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.shapes)

    def unflatten(self, point: Any) -> Params:
        params, start = {}, 0
        for name, shape in self.shapes:
            stop = start + math.prod(shape)
            params[name], start = point[..., start:stop].reshape((*point.shape[:-1], *shape)), stop
        return params

    def flatten(self, params: Params) -> np.ndarray:
        """Sites that are left out count as zero."""
        parts = (params[name] if name in params else np.zeros(shape) for name, shape in self.shapes)
        return np.concatenate([np.ravel(part) for part in parts])


def _objective(model: Model, layout: Layout, point: Any, table: Any, prior_weight: Any) -> Any:
    def total(at: Any) -> Any:
        log_prior, log_likelihood = model.log_terms(layout.unflatten(at), table)
        return jnp.where(prior_weight > 0, log_prior, 0) + log_likelihood

    value, gradient = jax.value_and_grad(total)(point)
    return jnp.append(gradient, value)


_evaluate = compiled(_objective, n_static=2)
row_latents = compiled(lambda model, params, table: model.row_latents(params, table))
_step_scales = compiled(lambda model, params, table, floor: model.step_scales(params, table, floor))


class Density:
    """The log joint of `model` and `counts`; or the log evidence alone, for `objective="evidence"`."""

    def __init__(self, model: Model, counts: Counts, objective: str = "map") -> None:
        self.model, self.counts = model, counts
        self.prior_weight = np.float64(objective == "map")
        self.layout = Layout(tuple(model.shapes(counts).items()))
        self.table = on_device(model.prepare(counts))
        #: Roughly the nanoseconds that one call takes.
        self.work = model.work(counts)

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient."""
        packed = _evaluate(self.model, self.layout, point, self.table, self.prior_weight)
        return float(packed[-1]), packed[:-1]

    def log_likelihood(self, point: np.ndarray) -> float:
        return float(_evaluate(self.model, self.layout, point, self.table, np.float64(0))[-1])

    def preconditioner(self, point: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A linear map that takes a gradient near `point` to roughly the Newton step."""
        floor = 0.25 * self.prior_weight + 1e-6
        model, params = self.model.padded(self.layout.unflatten(point))
        scales = _step_scales(model, params, self.table, floor)
        if model.n_components > self.model.n_components:
            scales = {name: value[: self.model.n_components] for name, value in scales.items()}
        return lambda slope: self.layout.flatten(self.model.precondition(self.layout.unflatten(slope), scales))

    def class_probabilities(self, params: Params, model: Model | None = None) -> np.ndarray:
        """(distinct row, component), under this density's mixture or a `model` with the same component."""
        model = model or self.model
        return row_latents(*model.padded(params), self.table)[:, : model.n_components]

    def reference(self, point: np.ndarray) -> Params:
        """What to align other points to, so that they lie near `point`."""
        return self.model.reference(self.layout.unflatten(point))

    def aligned(self, point: np.ndarray, reference: Params) -> np.ndarray:
        return self.layout.flatten(self.model.align(self.layout.unflatten(point), reference))

    def orbit(self, point: np.ndarray) -> np.ndarray:
        """Columns along which a continuous symmetry moves `point`: (parameter, direction)."""
        directions = [self.layout.flatten(direction) for direction in self.model.orbit(self.reference(point))]
        return np.reshape(directions, (len(directions), self.layout.size)).T
