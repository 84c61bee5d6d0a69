"""The netCDF file around any result: its kind, its format and its checksum."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xarray as xr

from ...data import InputError
from ...data.files import PathLike, reading, require_suffix, write_atomically
from .netcdf import Groups

#: Format 1 had only fixed priors, and its models do not say so.
FORMAT_VERSION = 2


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


def write_tree(kind: str, groups: Groups, path: PathLike) -> None:
    require_suffix(path, ".nc")
    tree = xr.DataTree.from_dict(groups)
    tree.attrs |= {"format": f"dicefactory {kind}", "format_version": FORMAT_VERSION, "checksum": _checksum(tree)}
    write_atomically(path, tree.to_netcdf(engine="h5netcdf"))


@contextmanager
def opened(path: Path, content: bytes) -> Iterator[tuple[str, xr.DataTree]]:
    """The kind of result in a file, and its groups. An error inside the block is blamed on the file."""
    with reading(path, "dicefactory"), xr.open_datatree(io.BytesIO(content), engine="h5netcdf") as tree:
        if (found := tree.attrs["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format {found}; upgrade dicefactory to read it.")
        if tree.attrs["checksum"] != _checksum(tree.load()):
            raise InputError(f"{path} is damaged: its content does not match its checksum.")
        yield tree.attrs["format"].removeprefix("dicefactory "), tree
