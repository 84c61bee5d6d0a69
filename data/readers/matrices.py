"""Formats that hold a sparse matrix: BIOM and Matrix Market."""

import io
import json
from pathlib import Path

import pandas as pd
from scipy import io as scipy_io

from ..cells import CheckedTable
from ..errors import optional, require_at_most
from ..files import as_text, reading
from ..limits import MAX_CATEGORIES, MAX_ROWS
from . import hints
from .assembly import Options, assembled, with_ranks


def read_biom(path: Path, raw: bytes, options: Options) -> CheckedTable:
    """Its observations are the categories."""
    biom = optional("biom", "biom")
    with reading(path, "BIOM"):
        if raw.startswith(b"\x89HDF"):
            with optional("h5py", "biom").File(io.BytesIO(raw)) as file:
                table = biom.Table.from_hdf5(file)
        else:
            table = biom.Table.from_json(json.loads(as_text(path, raw)))
    axes = ("observation", "sample") if options.transpose is False else ("sample", "observation")

    def metadata(axis: str) -> pd.DataFrame | None:
        frame = pd.DataFrame([dict(each or {}) for each in table.metadata(axis=axis) or ()])
        for title in filter(hints.is_taxonomy, frame):
            frame[title] = frame[title].map(
                lambda value: "; ".join(value) if isinstance(value, list | tuple) else value
            )
        return None if frame.empty else with_ranks(frame)

    matrix = table.matrix_data if options.transpose is False else table.matrix_data.T
    labels = (pd.Index(list(map(str, table.ids(axis)))) for axis in axes)
    return assembled(matrix, *labels, *map(metadata, axes), options)  # type: ignore[call-arg]


def read_matrix_market(path: Path, raw: bytes, options: Options) -> CheckedTable:
    """It has no names, so it is taken as it stands unless `transpose` is set."""
    with reading(path, "Matrix Market"):
        *shape, n_entries = scipy_io.mminfo(io.BytesIO(raw))[:3]
        n_rows, n_categories = shape[::-1] if options.transpose else shape
        require_at_most("rows", n_rows, MAX_ROWS)
        require_at_most("categories", n_categories, MAX_CATEGORIES)
        if n_entries > len(raw):
            raise EOFError(f"it promises {n_entries:,} entries")
        matrix = scipy_io.mmread(io.BytesIO(raw + b"\n"), spmatrix=False)
    return assembled(matrix.T if options.transpose else matrix, None, None, None, None, options)
