"""How inference runs: in float64, compiled for one core at a time, with the cores sharing whole tasks."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache, wraps
from typing import Any

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

# Our arrays are small, so waking a thread pool for each operation costs more than it saves, and the
# library fusions run long elementwise formulas five times slower than XLA's own loops.
_CPU_OPTIONS = {
    "xla_backend_optimization_level": 1,  # compiles a third sooner, and runs as fast
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}

_listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)
_in_task = ContextVar("in_task", default=False)


def compiled(function: Callable[..., Any], n_static: int = 1) -> Callable[..., Any]:
    """Compile a function whose first arguments, usually just the model, are static. It returns NumPy."""
    jitted = jax.jit(function, static_argnums=tuple(range(n_static)), compiler_options=_CPU_OPTIONS)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, jitted(*arguments))

    return call


def on_device(table: Any) -> Any:
    """Copy a table to the device once, rather than at every call."""
    with jax.enable_x64(True):
        return jax.device_put(jax.tree.map(np.array, table))


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def in_parallel[T, R](task: Callable[[T], R], items: Iterable[T], label: str | None = None) -> list[R]:
    """Run independent tasks on all cores. The results do not depend on how many there are."""
    items = list(items)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if len(items) < 2:
        return [task(item) for item in items]

    def run(item: T) -> R:
        _in_task.set(True)
        return task(item)

    # Idle BLAS threads spin, and would starve the tasks.
    one_blas_thread = nullcontext() if _in_task.get() else _thread_pools().limit(limits=1, user_api="blas")
    with one_blas_thread, ThreadPoolExecutor(cores) as pool:
        futures = [pool.submit(copy_context().run, run, item) for item in items]
        try:
            results: list[R] = []
            for future in futures:
                if label:
                    report(label, len(results), len(items))
                results.append(future.result())
        finally:
            pool.shutdown(cancel_futures=True)
    return results


def report(label: str, done: int = 0, total: int = 0) -> None:
    """Tell whoever listens what is happening; `total` is 0 where it is unknown."""
    if listener := _listener.get():
        listener(label, done, total)


@contextmanager
def progress(listener: Callable[[str, int, int], None]) -> Iterator[None]:
    """Send the progress of everything inside the block to `listener(label, done, total)`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
