"""Arrays that are computed when they are first read, as xarray does with the variables of an open file."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing


class _Deferred(BackendArray):
    def __init__(self, compute: Callable[[], np.ndarray], shape: tuple[int, ...], dtype: Any) -> None:
        self.compute, self.shape, self.dtype = compute, shape, np.dtype(dtype)

    @cached_property
    def values(self) -> np.ndarray:
        return self.compute()

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self.values.__getitem__
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return indexing.as_indexable, (self.values,)  # a copy holds the values, and not the way to them


def deferred(compute: Callable[[], np.ndarray], shape: tuple[int, ...], dtype: Any = float) -> Any:
    """The data for an xarray variable."""
    lazy: Any = indexing.LazilyIndexedArray(_Deferred(compute, shape, dtype))
    return indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy))
