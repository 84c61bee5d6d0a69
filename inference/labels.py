"""Turn a model's described arrays into labelled ones."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..models import Model

if TYPE_CHECKING:
    import xarray as xr


def labelled(
    model: Model, arrays: Mapping[str, Any], categories: pd.Index, leading: tuple[str, ...] = ()
) -> "xr.Dataset":
    """Name the axes that follow the `leading` ones. Those that are not categories are numbered from 0."""
    import xarray as xr  # slow to import, and many runs never need it

    variables = {}
    for name, array in arrays.items():
        unnamed = tuple(f"{name}_dim_{axis}" for axis in range(np.ndim(array) - len(leading)))
        variables[name] = (leading + model.dims.get(name, unnamed), np.asarray(array))
    dataset = xr.Dataset(variables)
    return dataset.assign_coords(
        {
            dim: categories.to_numpy() if str(dim).endswith("category") else np.arange(size)
            for dim, size in dataset.sizes.items()
        }
    )


@cache
def _versions() -> tuple[tuple[str, str], ...]:
    return tuple((package, version(package)) for package in ("dicefactory", "jax", "numpyro", "numpy"))


def versions() -> dict[str, str]:
    """The versions of the packages on which a result depends."""
    return dict(_versions())
