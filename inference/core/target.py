"""A model's program with the counts that it runs on."""

from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...data import Counts
from ...data.errors import require_at_most
from ...data.limits import MAX_HESSIAN, MAX_MODEL_PARAMETERS
from ...models import Model, Params
from ...models.base import Curvature, Program, Rows, Table
from ...models.kernels.compiling import compiled, on_device
from ...models.kernels.tables import distinct_rows
from . import costs
from .tracing import layout_of, params_at

#: Nanoseconds that idle latents may add to a gradient, to spare compiling for each size.
_IDLE_WORK = 1.5e7
#: A part with this many rows shows the curvature as well as the whole table does.
_REPRESENTATIVE = 50_000


class Resident:
    """Arrays that are copied to the device once, and that keep their precision on the way to a worker."""

    def __init__(self, arrays: Any) -> None:
        self.arrays = on_device(arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, (jax.device_get(self.arrays),)


_params_at = compiled(params_at)


def params_of(program: Program, design: Any, sites: Params) -> Params:
    """`params_at` in NumPy arrays. It compiles nothing where no site is constrained."""
    layout = layout_of(program, design)
    own = {name: sites[name] for name, _ in layout.of_likelihood.shapes}
    return own | _params_at(program, design, sites) if layout.constrained & set(own) else own


@partial(compiled, n_static=2)
def _row_latents(program: Program, rows: Rows, sites: Params, table: Table) -> Any:
    return rows.latents(params_at(program, table.design, sites), table.rows)


@partial(compiled, n_static=2)
def _measure(program: Program, curvature: Curvature, sites: Params, floor: Params, table: Table) -> Any:
    """The information is carried from the constrained values to the sites."""
    params, push = jax.linearize(partial(params_at, program, table.design), sites)
    information, scales = curvature.measure(params, table.rows, {name: floor[name] for name in params})
    changes = push(jax.tree.map(jnp.ones_like, sites))
    (pulled,) = jax.linear_transpose(push, sites)({name: information.get(name, 0) * changes[name] for name in params})
    return {name: jnp.abs(pulled[name]) for name in information}, scales


class Target:
    """Optimisers run the program with spare slots that masks leave idle, so that several sizes share compiled code.

    Attributes
    ----------
    layout, spare_layout : Layout
        The sites as they are, and with the spare slots.
    work : float
        Roughly the nanoseconds that one gradient takes.
    """

    def __init__(self, model: Model, counts: Counts) -> None:
        self.model, self.counts, self.design = model, counts, model.design(counts)
        self.program, self.rows, self.curvature = model.program, model.rows, model.curvature
        self.symmetry, self.layout = model.symmetry(self.design), layout_of(self.program, self.design)
        require_at_most(f"parameters in {model.name}", self.layout.size, MAX_MODEL_PARAMETERS)
        self.work = costs.work(self.rows, counts, self.design)
        self.spare_design = self.rows.with_spare_slots(self.design)
        if not self.rows.exact and costs.work(self.rows, counts, self.spare_design) > self.work + _IDLE_WORK:
            self.spare_design = self.design
        self.spare_layout = layout_of(self.program, self.spare_design)
        #: Where the sites' own numbers lie among those with spare slots.
        self.kept = np.flatnonzero(
            self.spare_layout.flatten(self.spread(self.layout.unflatten(np.ones(self.layout.size))))
        )

    def spread(self, sites: Params) -> Params:
        """Fill the spare slots with zeros."""
        return {
            name: np.pad(sites[name], [(0, a - b) for a, b in zip(shape, np.shape(sites[name]), strict=True)])
            if shape
            else sites[name]
            for name, shape in self.spare_layout.shapes
            if name in sites
        }

    def spread_flat(self, point: np.ndarray, fill: float = 0.0) -> np.ndarray:
        """The same for flat points, with any leading axes."""
        wide = np.full((*point.shape[:-1], self.spare_layout.size), fill, point.dtype)
        wide[..., self.kept] = point
        return wide

    def params(self, sites: Params) -> Params:
        """The constrained values on which the likelihood depends."""
        return params_of(self.program, self.design, sites)

    def require_hessian(self) -> None:
        what = f"parameters for the full Hessian of {self.model.name}"
        require_at_most(what, self.layout.size, MAX_HESSIAN, "Drop rare categories or use a smaller model.")

    def tables(self, *, accurate: bool = False) -> list[Table]:
        """Tables with the spare slots, which share out the rows."""
        return [
            Table(self.spare_design, part)
            for part in self.rows.parts(self.counts, self.spare_design, accurate=accurate)
        ]

    @cached_property
    def _parts(self) -> Resident:
        return Resident(self.tables())

    @property
    def parts(self) -> list[Table]:
        """`tables`, on the device."""
        return self._parts.arrays

    @cached_property
    def whole(self) -> Resident:
        """One table with no spare slots, for samplers."""
        return Resident(Table(self.design, self.rows.table(self.counts, self.design)))

    @cached_property
    def _measured(self) -> tuple[Resident, int]:
        """The table on which the curvature is measured, and how many of its like make up the whole."""
        if len(self.parts) == 1 or len(self.parts[0].rows.multiplicity) > _REPRESENTATIVE:
            return Resident(self.parts[0]), len(self.parts)
        return Resident(Table(self.spare_design, self.rows.table(self.counts, self.spare_design))), 1

    def _measure_arguments(self, point: np.ndarray, floor: np.ndarray) -> tuple[Any, ...]:
        table, n_parts = self._measured
        sites, floors = map(
            self.spare_layout.unflatten, (self.spread_flat(point), self.spread_flat(floor / n_parts, 1.0))
        )
        return self.program, self.curvature, sites, floors, table.arrays

    def compile_curvature(self) -> None:
        _measure.prepare(*self._measure_arguments(*np.ones((2, self.layout.size))))

    def measure(self, point: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, Any]:
        """The likelihood's information on each site, and the model's own part of a preconditioner.

        `floor` is the curvature that the prior adds. Where the model does not know the information, it counts as one.
        """
        information, scales = _measure(*self._measure_arguments(point, floor))
        n_parts, layout = self._measured[1], self.spare_layout
        unknown = ~self.layout.where(self.layout.hyperparameters | set(information))

        def precondition(gradient: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
            steps = self.curvature.precondition(layout.unflatten(self.spread_flat(gradient / n_parts)), scales)
            return layout.flatten(layout.unflatten(self.spread_flat(otherwise)) | steps)[self.kept]

        return n_parts * layout.flatten(information)[self.kept] + unknown, precondition

    def responsibilities(self, sites: Params) -> np.ndarray:
        """A mixture's class probabilities: (distinct row, component)."""
        parts = [_row_latents(self.program, self.rows, self.spread(sites), part) for part in self.parts]
        return np.concatenate(parts)[: len(distinct_rows(self.counts).multiplicity), : self.model.n_components]
