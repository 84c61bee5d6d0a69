"""Fits as netCDF files. Nothing in a file is ever run as code."""

import io
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ... import models
from ...data import Counts, InputError
from ...data.files import write_atomically
from ...models.specs import from_spec, to_spec
from .mixture_files import read_mixture, write_easel
from .result import Fit

FORMAT_VERSION = 1
_CLASSES = {name: getattr(models, name) for name in models.__all__ if name != "Custom"}
_SUMMARY = (
    "objective",
    "log_evidence",
    "log_evidence_error",
    "converged",
    "seed",
    "n_runs",
    "n_agreeing",
    "versions",
)


def save(fit: Fit, path: str | os.PathLike[str], *, with_counts: bool) -> None:
    if Path(path).suffix == ".mixdchlet":
        return write_easel(fit, path)
    header = {
        "format": "dicefactory fit",
        "format_version": FORMAT_VERSION,
        "model": json.dumps(to_spec(fit.model)),
    }
    groups = {
        "/": xr.Dataset({"categories": _labels_as_json(fit.categories)}, attrs=header),
        "params": fit.params.drop_vars(fit.params.coords),  # for other programs; `load` reads the sites
    }
    for rank, optimum in enumerate(fit.optima):
        sites = {
            name: ([f"{name}_{axis}" for axis in range(value.ndim)], value) for name, value in optimum.sites.items()
        }
        summary = json.dumps({name: getattr(optimum, name) for name in _SUMMARY}, default=int)
        groups[f"optima/{rank}"] = xr.Dataset(sites, attrs={"summary": summary})
    if with_counts and (counts := fit.counts) is not None:
        cells = counts.matrix.tocoo()
        groups["counts"] = xr.Dataset(
            {
                "count": ("cell", cells.data),
                "row": ("cell", cells.row),
                "category": ("cell", cells.col),
                "rows": _labels_as_json(counts.rows),
                "row_metadata": _frame_as_json(counts.row_metadata),
                "category_metadata": _frame_as_json(counts.category_metadata),
            }
        )
    write_atomically(path, xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf"))


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a file that `Fit.save` wrote, or a Dirichlet mixture in Easel's format or UCSC's."""
    content = io.BytesIO(Path(path).read_bytes())
    if not content.getvalue().startswith(b"\x89HDF"):
        return read_mixture(Path(path))
    try:
        with xr.open_datatree(content, engine="h5netcdf") as tree:
            if (found := tree.attrs["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path} has format {found}; upgrade dicefactory to read it.")
            return _fit_from(tree.load())
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is not a saved fit, or is damaged.") from error


def _fit_from(tree: xr.DataTree) -> Fit:
    model = from_spec(json.loads(tree.attrs["model"]), _CLASSES)
    categories, counts = _labels_from(tree["categories"]).rename("category"), None
    if "counts" in tree:
        saved = tree["counts"]
        rows = _labels_from(saved["rows"])
        cells = saved["count"].values, (saved["row"].values, saved["category"].values)
        metadata = (_frame_from(saved[name]) for name in ("row_metadata", "category_metadata"))
        counts = Counts(sparse.coo_array(cells, (len(rows), len(categories))), rows, categories, *metadata)

    def optimum(node: Any) -> Fit:
        sites = {name: np.asarray(value) for name, value in node.data_vars.items()}
        return Fit(model, categories, sites, counts=counts, **json.loads(node.attrs["summary"]))

    best, *others = (optimum(tree[f"optima/{rank}"]) for rank in range(len(tree["optima"].children)))
    return replace(best, others=tuple(others))


def _column(values: pd.Index | pd.Series) -> dict[str, Any]:
    """JSON keeps numbers, text and their mixtures apart; the dtype restores dates and categories."""
    return {
        "dtype": str(values.dtype),
        "values": [None if pd.isna(value) else value for value in values.tolist()],
    }


def _restored(column: dict[str, Any]) -> pd.Index:
    values = pd.Index(column["values"], dtype=object)
    return values if column["dtype"].startswith("interval") else values.astype(column["dtype"])


def _labels_as_json(labels: pd.Index) -> str:
    return json.dumps(_column(labels), default=str)


def _labels_from(saved: Any) -> pd.Index:
    return _restored(json.loads(saved.item()))


def _frame_as_json(frame: pd.DataFrame) -> str:
    return json.dumps([[name, _column(values)] for name, values in frame.items()], default=str)


def _frame_from(saved: Any) -> pd.DataFrame | None:
    columns = json.loads(saved.item())
    return pd.DataFrame({name: _restored(column) for name, column in columns}) if columns else None
