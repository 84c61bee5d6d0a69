"""A model's program on given counts, as a function of one flat vector."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..data import Counts
from ..data.errors import require_at_most
from ..data.limits import MAX_HESSIAN, MAX_MODEL_PARAMETERS
from ..models import Model, Params
from ..models.base import Padding
from ..models.kernels.compiling import compiled, on_device
from ..models.kernels.tables import distinct_rows
from .runtime import in_parallel

#: Nanoseconds of work that pay for starting threads.
_THREADS_ABOVE = 5e6
_ON_DEVICE = ("table", "parts", "_padded_table")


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
        return np.concatenate([np.zeros(0), *map(np.ravel, parts)])


def _objective(model: Model, layout: Layout, point: Any, table: Any, prior_weight: Any, n_used: Any) -> Any:
    def total(at: Any) -> Any:
        params = layout.unflatten(at)
        log_prior, log_likelihood = model.log_terms(params, table)
        log_prior -= model.log_prior_of_padding(params, n_used)
        return jnp.where(prior_weight > 0, prior_weight * log_prior, 0) + log_likelihood

    value, gradient = jax.value_and_grad(total)(point)
    return jnp.append(gradient, value)


_evaluate = compiled(_objective, n_static=2)
_row_latents = compiled(lambda model, params, table: model.row_latents(params, table))
_step_scales = compiled(lambda model, params, table, floor: model.step_scales(params, table, floor))


class Padded:
    """Carries flat points to a model's padded form and back."""

    def __init__(self, padding: Padding, narrow: Layout) -> None:
        self.model, self.n_used = padding.model, np.int64(padding.n_used)
        origin, numbered = (
            padding.params(narrow.unflatten(scale * np.arange(1.0, narrow.size + 1))) for scale in (0, 1)
        )
        self.layout = Layout(tuple((name, origin[name].shape) for name, _ in narrow.shapes))
        self._shift = self.layout.flatten(origin)
        self._source = (self.layout.flatten(numbered) - self._shift).astype(int)
        places = self.layout.unflatten(np.arange(self.layout.size))
        #: Where the original numbers lie.
        kept = {name: places[name][tuple(map(slice, shape))] for name, shape in narrow.shapes}
        self.kept = narrow.flatten(kept).astype(int)

    def __call__(self, point: np.ndarray) -> np.ndarray:
        """It takes any leading axes."""
        return (np.insert(point, 0, 0, axis=-1)[..., self._source] + self._shift).astype(point.dtype)


class Density:
    """The log joint of `model` and `counts`; or the log evidence alone, for `objective="evidence"`."""

    def __init__(self, model: Model, counts: Counts, objective: str = "map") -> None:
        self.model, self.counts, self.objective = model, counts, objective
        self.prior_weight = np.float64(objective == "map")
        self.layout = Layout(tuple(model.shapes(counts).items()))
        require_at_most(f"parameters in {model.name}", self.layout.size, MAX_MODEL_PARAMETERS)
        self.padding = model.padding(counts)
        self.padded = Padded(self.padding, self.layout)
        #: Roughly the nanoseconds that one call takes.
        self.work = model.work(counts)
        #: How many of the last coordinates are the `explicit` form's noise.
        self.n_noise = 0

    def __getstate__(self) -> dict[str, Any]:
        # JAX arrays would lose their precision on the way to a worker.
        return {name: jax.device_get(value) if name in _ON_DEVICE else value for name, value in vars(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: on_device(value) if name in _ON_DEVICE else value for name, value in state.items()})

    @cached_property
    def table(self) -> Any:
        return on_device(self.model.prepare(self.counts))

    @cached_property
    def parts(self) -> list[Any]:
        """The padded model's table, shared out."""
        return on_device(self.model.parts(self.counts))

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient."""
        return self.over(self.parts, point, self.prior_weight)

    def over(self, parts: list[Any], point: np.ndarray, prior_weight: float) -> tuple[float, np.ndarray]:
        """The same for the rows of some `parts`, with the log prior counted `prior_weight` times."""
        padded, wide, share = self.padded, self.padded(point), np.float64(prior_weight / len(parts))

        def evaluate(part: Any) -> np.ndarray:
            return _evaluate(padded.model, padded.layout, wide, part, share, padded.n_used)

        worth_threads = self.work * len(parts) / len(self.parts) > _THREADS_ABOVE
        packed = np.sum(in_parallel(evaluate, parts) if worth_threads else list(map(evaluate, parts)), 0)
        return float(packed[-1]), packed[padded.kept]

    def compile_objective(self) -> None:
        padded = self.padded
        point = np.zeros(padded.layout.size)
        _evaluate.prepare(padded.model, padded.layout, point, self.parts[0], self.prior_weight, padded.n_used)

    def compile_preconditioner(self) -> None:
        params = self.padded.layout.unflatten(np.zeros(self.padded.layout.size))
        _step_scales.prepare(self.padded.model, params, self._padded_table, self.prior_weight)

    def require_hessian(self) -> None:
        what = f"parameters for the full Hessian of {self.model.name}"
        require_at_most(what, self.layout.size, MAX_HESSIAN, "Drop rare categories or use a smaller model.")

    def log_likelihood(self, point: np.ndarray) -> float:
        return self.over(self.parts, point, 0.0)[0]

    def preconditioner(self, point: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A linear map that takes a gradient near `point` to roughly the Newton step."""
        padded, floor = self.padded, 0.25 * self.prior_weight + 1e-6
        scales = _step_scales(padded.model, padded.layout.unflatten(padded(point)), self._padded_table, floor)

        def apply(slope: np.ndarray) -> np.ndarray:
            wide = np.zeros(padded.layout.size)
            wide[padded.kept] = slope / self._sampled_by
            return padded.layout.flatten(padded.model.precondition(padded.layout.unflatten(wide), scales))[padded.kept]

        return apply

    @cached_property
    def _padded_table(self) -> Any:
        if self._sampled_by > 1 or len(self.parts) == 1:
            return self.parts[0]
        return on_device(self.padding.table(self.model.prepare(self.counts)))

    @property
    def _sampled_by(self) -> int:
        """A part with very many rows shows the curvature as well as the whole does."""
        return len(self.parts) if len(self.parts) > 1 and len(self.parts[0].multiplicity) > 50_000 else 1

    def class_probabilities(self, params: Params, model: Model | None = None) -> np.ndarray:
        """(distinct row, component), under this density's mixture or a `model` with the same component."""
        padding = self.padding if model is None else model.padding(self.counts)
        parts = [_row_latents(padding.model, padding.params(params), part) for part in self.parts]
        return np.concatenate(parts)[: len(distinct_rows(self.counts).multiplicity), : padding.n_used]

    def explicit(self, near: np.ndarray | None) -> "Density | None":
        """The density of the parameters followed by standard normal noise for the rows' latents, if that is better
        to anneal. Its integral is exact. Only `batches` can evaluate it."""
        form = self.model.explicit(self.counts, None if near is None else self.layout.unflatten(near))
        if form is None:
            return None
        joint = Density(self.model, self.counts)
        joint.layout = Layout((*self.layout.shapes, ("noise", form.shape)))
        joint.table, joint.work, joint.n_noise = on_device(form.table), form.work, math.prod(form.shape)
        return joint

    def reference(self, point: np.ndarray) -> Params:
        """What to align other points to, so that they lie near `point`."""
        return self.model.reference(self.layout.unflatten(point))

    def aligned(self, point: np.ndarray, reference: Params) -> np.ndarray:
        return self.layout.flatten(self.model.align(self.layout.unflatten(point), reference))

    def orbit(self, point: np.ndarray) -> np.ndarray:
        """Columns along which a continuous symmetry moves `point`: (parameter, direction)."""
        directions = [self.layout.flatten(direction) for direction in self.model.orbit(self.reference(point))]
        return np.reshape(directions, (len(directions), self.layout.size)).T
