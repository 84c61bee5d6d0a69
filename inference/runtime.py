"""How inference runs: the cores share whole tasks, and progress goes to whoever listens."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cached_property
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)
_executor: ContextVar[Executor | None] = ContextVar("executor", default=None)


class _OneBlasThread:
    """The limit belongs to the whole process, so the first thread in sets it, and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock, self._n_inside = Lock(), 0

    @cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_inside:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._n_inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_inside -= 1
            if not self._n_inside:
                self._limit.restore_original_limits()


_one_blas_thread = _OneBlasThread()


def in_parallel[T, R](task: Callable[[T], R], items: Iterable[T], label: str | None = None) -> list[R]:
    """Run independent tasks on all cores. The results do not depend on how many there are."""
    items = list(items)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if _executor.get() is not None:
        cores *= 4  # most of the threads then only wait for the workers
    if len(items) < 2:
        return [task(item) for item in items]
    # Idle BLAS threads spin, and would starve the tasks.
    with _one_blas_thread, ThreadPoolExecutor(cores) as pool:
        futures = [pool.submit(copy_context().run, task, item) for item in items]
        try:
            results: list[R] = []
            for future in futures:
                if label:
                    report(label, len(results), len(items))
                results.append(future.result())
        finally:
            pool.shutdown(cancel_futures=True)
    return results


def farmed_out[T, R](task: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Like `in_parallel`, for tasks that are long enough to send to the executor in `using`, if there is one."""
    if (executor := _executor.get()) is None:
        return in_parallel(task, items)
    futures = [executor.submit(task, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


@contextmanager
def in_background(task: Callable[[], object]) -> Iterator[None]:
    """Run `task` beside the block."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(task)
        yield
    future.result()


@contextmanager
def using(executor: Any) -> Iterator[None]:
    """Send long tasks to a Dask client, to an executor that can carry closures, or with None to this process."""
    token = _executor.set(executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor)
    try:
        yield
    finally:
        _executor.reset(token)


class Once:
    """Remembers results by key. Threads that ask for the same one wait, and do not repeat the work."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, Lock] = {}

    def __call__[R](self, key: Hashable, compute: Callable[[], R]) -> R:
        with self._locks.setdefault(key, Lock()):
            if key not in self._values:
                self._values[key] = compute()
            return self._values[key]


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
