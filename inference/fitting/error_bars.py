"""Error bars from the curvature, carried to the reported quantities by the delta method."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...models import Params
from ...models.base import Program, Summary
from ...models.kernels.compiling import compiled
from ..core.density import Density
from ..core.gaussian import gaussian_at
from ..core.tracing import Layout
from ..labels import described
from .climb import optimise

#: A share of a standard deviation over which the sites change linearly.
_STEP = 1e-6


def standard_errors(density: Density, sites: Params) -> dict[str, np.ndarray]:
    (target := density.target).require_hessian()
    layout, symmetry = density.layout, target.symmetry.of_likelihood
    point = optimise(density, layout.flatten(sites)).point
    framed = density.framed(point)
    directions = gaussian_at(framed, point).root.T
    if framed.frame is not None:  # the directions are turned and relabelled to match the sites as they are reported
        reference, moved = symmetry.reference(sites), framed.unframed(np.vstack([point, point + _STEP * directions]))
        aligned = np.array([layout.flatten(symmetry.align(layout.unflatten(flat), reference)) for flat in moved])
        point, directions = aligned[0], (aligned[1:] - aligned[0]) / _STEP
    return _propagate(target.program, target.model.summary, layout, point, directions, target.design)


@partial(compiled, n_static=3)
def _propagate(
    program: Program, summary: Summary, layout: Layout, point: Array, directions: Array, design: Any
) -> dict[str, Array]:
    def describe(at: Array) -> dict[str, Array]:
        quantities = described(program, summary.describe, layout.unflatten(at), design).items()
        return {name: value for name, value in quantities if jnp.issubdtype(value.dtype, jnp.floating)}

    changes = jax.vmap(jax.linearize(describe, point)[1])(directions)
    return {name: jnp.linalg.norm(change, axis=0) for name, change in changes.items()}
