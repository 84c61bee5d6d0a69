"""Compiled functions that run in float64, on one core, whatever the caller's JAX settings."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np

#: Arrays whose last axis is a multiple of this run on the processor's vector units.
LANES = 8

# Our arrays are small, so waking a thread pool for each operation costs more than it saves, and the
# library fusions run long elementwise formulas five times slower than XLA's own loops. Sums in trees take four
# times as long as plain ones.
_CPU_OPTIONS = {
    "xla_backend_optimization_level": 1,  # compiles a third sooner, and runs as fast
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter",
}


@cache
def _known_options() -> dict[str, Any]:
    """Those that this XLA takes. They only add speed, but are experimental, and an unknown one is fatal."""

    def known(options: dict[str, Any]) -> bool:
        try:
            jax.jit(lambda: (), compiler_options=options).lower().compile()
        except Exception:  # XLA's refusals have no fixed type
            return False
        return True

    return _CPU_OPTIONS if known(_CPU_OPTIONS) else {key: own for key, own in _CPU_OPTIONS.items() if known({key: own})}


class Compiled:
    """A function whose first arguments, usually just the model, are static. It returns NumPy."""

    def __init__(self, function: Callable[..., Any], n_static: int) -> None:
        self._function, self._static = function, tuple(range(n_static))

    @cached_property
    def _jitted(self) -> Any:
        """Made at the first call, since trying the options starts JAX's backend, which an import must not do."""
        jitted = jax.jit(self._function, static_argnums=self._static, compiler_options=_known_options())
        return vars(self).setdefault("_jitted", jitted)  # threads that race must share what it compiles

    def __call__(self, *arguments: Any) -> Any:
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, self._jitted(*arguments))

    def prepare(self, *arguments: Any) -> None:
        """Compile for arguments like these, so that a later call need not."""
        with jax.enable_x64(True):
            self._jitted.lower(*arguments).compile()


def compiled(function: Callable[..., Any], n_static: int = 1) -> Compiled:
    return Compiled(function, n_static)


def on_device(table: Any) -> Any:
    """Copy a table to the device once, rather than at every call."""
    with jax.enable_x64(True):
        return jax.tree.map(lambda part: jax.device_put(np.array(part)), table)


def in_single(tree: Any) -> Any:
    """The same arrays in float32, for searches whose own noise is far above its rounding."""
    return jax.tree.map(lambda part: np.asarray(part, np.float32 if np.asarray(part).dtype == float else None), tree)


def whole_lanes(size: int) -> int:
    """The next multiple of `LANES`."""
    return -(-size // LANES) * LANES
