"""Save and load any result."""

import hashlib
import io
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..data import InputError
from ..data.files import PathLike, reading, write_atomically
from .fitting.mixture_files import read_mixture

FORMAT_VERSION = 1
#: Each kind's name in a file, by the folder whose module ``saved`` knows its groups.
_KINDS = {"fitting": "fit", "rates": "rates", "changes": "change points", "factors": "factorization"}


def _checksum(tree: xr.DataTree) -> str:
    """HDF5 does not notice a changed number."""
    digest = hashlib.sha256()
    for node in sorted(tree.subtree, key=lambda node: node.path):
        digest.update(repr([node.path, node.attrs.get("summary"), node.attrs.get("model")]).encode())
        for _, value in sorted(node.data_vars.items()):
            digest.update(
                np.ascontiguousarray(value.values).data
                if value.dtype.kind in "iuf"
                else str(value.values.tolist()).encode()
            )
    return digest.hexdigest()


def save(result: Any, path: PathLike) -> None:
    folder = type(result).__module__.split(".")[-2]
    tree = xr.DataTree.from_dict(import_module(f".{folder}.saved", __package__).to_groups(result))
    tree.attrs |= {
        "format": f"dicefactory {_KINDS[folder]}",
        "format_version": FORMAT_VERSION,
        "checksum": _checksum(tree),
    }
    write_atomically(path, tree.to_netcdf(engine="h5netcdf"))


def load(path: PathLike) -> Any:
    """Read what a fit, rates, change points or a factorization saved; or a Dirichlet mixture of Easel's or UCSC's."""
    content = (path := Path(path)).read_bytes()
    if not content.startswith(b"\x89HDF"):
        return read_mixture(path)
    with reading(path, "dicefactory"), xr.open_datatree(io.BytesIO(content), engine="h5netcdf") as tree:
        if (found := tree.attrs["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format {found}; upgrade dicefactory to read it.")
        if tree.attrs["checksum"] != _checksum(tree.load()):
            raise InputError(f"{path} is damaged: its content does not match its checksum.")
        folder = {f"dicefactory {kind}": folder for folder, kind in _KINDS.items()}[tree.attrs["format"]]
        return import_module(f".{folder}.saved", __package__).from_tree(tree)
