"""Error bars from the curvature, carried to the reported quantities by the delta method."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...models import Model, Params
from ...models.kernels.compiling import compiled
from ..density import Density, Layout
from ..gaussian import gaussian_at
from .climb import climb


def standard_errors(density: Density, sites: Params) -> dict[str, np.ndarray]:
    gaussian = gaussian_at(density, climb(density, density.layout.flatten(sites)).point)
    return _propagate(density.model, density.layout, gaussian.mean, gaussian.root.T, density.table)


def _errors(model: Model, layout: Layout, point: Array, directions: Array, table: Any) -> dict[str, Array]:
    def describe(at: Array) -> dict[str, Array]:
        described = model.describe(layout.unflatten(at), table).items()
        return {name: value for name, value in described if jnp.issubdtype(value.dtype, jnp.floating)}

    changes = jax.vmap(jax.linearize(describe, point)[1])(directions)
    return {name: jnp.linalg.norm(change, axis=0) for name, change in changes.items()}


_propagate = compiled(_errors, n_static=2)
