"""Formats that hold a sparse matrix: BIOM, QIIME 2's archives, AnnData, Matrix Market, 10x and mothur's."""

import io
import json
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ...errors import InputError, first_names, optional, require_at_most, require_choice
from ...files import as_text, plain_name, read_bytes, read_text, reading
from ...labels import normalised_labels
from ...limits import MAX_CATEGORIES, MAX_FILE_BYTES, MAX_ROWS
from .. import hints
from ..hdf5 import datasets_in, require_sound
from ..options import Options
from .assembly import Found
from .plausibility import is_whole

_BIOM_AXES = ("observation", "sample")


def found_in_matrix(path: Path, raw: bytes, options: Options) -> Found | None:
    """None if the file is in none of these formats."""
    if raw.startswith(b"\x89HDF"):
        return _hdf5(path, raw, options)
    if raw.startswith(b"PK") and re.match(rb"[0-9a-f-]{36}/", raw[30:67]):  # its first member's name
        return _artifact(path, raw, options)
    if raw.startswith(b"%%MatrixMarket"):
        return Found("Matrix Market", _matrix_market(path, raw, bool(options.transpose)))
    if raw.startswith(b"#Compressed Format"):
        return _compressed_count_table(as_text(path, raw, options.encoding))
    if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*["}]', raw):
        biom = optional("biom", "biom")
        with reading(path, "BIOM"):
            table = biom.Table.from_json(json.loads(as_text(path, raw, options.encoding)))
            metadata = ([dict(own or {}) for own in table.metadata(axis=axis) or ()] for axis in _BIOM_AXES)
            return _biom(table.matrix_data, [list(map(str, table.ids(axis))) for axis in _BIOM_AXES], metadata)
    return None


def _hdf5(path: Path, raw: bytes, options: Options) -> Found:
    with reading(path, "BIOM or AnnData"):
        datasets = datasets_in(raw, ("observation/ids", "observation/metadata/", "sample/", "var"))
        if "observation/ids" in datasets:
            return _biom_hdf5(datasets)
        if not any(name.startswith("var") for name in datasets):
            raise InputError("it is HDF5, but neither BIOM nor AnnData. For 10x's counts, give the matrix's folder.")
        require_sound(raw)
        return found_in_anndata(optional("anndata", "anndata").read_h5ad(io.BytesIO(raw)), options)


def _artifact(path: Path, raw: bytes, options: Options) -> Found:
    with reading(path, "QIIME 2"), zipfile.ZipFile(io.BytesIO(raw)) as archive:
        root = archive.namelist()[0].partition("/")[0]
        if (member := f"{root}/data/feature-table.biom") not in archive.namelist():
            with archive.open(f"{root}/metadata.yaml") as file:
                kind = re.findall(r"(?m)^type: *(.*)", file.read(4096).decode())
            raise InputError(f"it is a QIIME 2 archive of type {first_names(kind)}. Give a FeatureTable[Frequency].")
        require_at_most("bytes", archive.getinfo(member).file_size, MAX_FILE_BYTES)
        return _hdf5(path, archive.read(member), options)._replace(format="QIIME 2 artifact")


def _biom_hdf5(datasets: dict[str, np.ndarray]) -> Found:
    """BIOM 2.1 holds the matrix by samples too, and a dataset for each kind of metadata. Lists are padded."""

    def decoded(value: Any) -> Any:
        if isinstance(value, list):
            return [decoded(own) for own in value if own != b""] or None
        return value.decode() if isinstance(value, bytes) else value

    def metadata(start: str) -> dict[str, list[Any]]:
        return {
            path.removeprefix(start).replace("@@SLASH@@", "/"): list(map(decoded, values.tolist()))
            for path, values in datasets.items()
            if path.startswith(start)
        }

    names = [list(map(bytes.decode, datasets[f"{axis}/ids"].tolist())) for axis in _BIOM_AXES]
    parts = tuple(datasets[f"sample/matrix/{part}"] for part in ("data", "indices", "indptr"))
    values = sparse.csc_array(parts, tuple(map(len, names)))
    return _biom(values, names, (metadata(f"{axis}/metadata/") for axis in _BIOM_AXES))


def _biom(values: Any, names: list[list[str]], metadata: Iterable[Any]) -> Found:
    """Its lines are observations, which are the categories. Each of the pairs is for those, and then the samples."""

    def described(own: Any) -> pd.DataFrame | None:
        frame = pd.DataFrame(own)
        for title in filter(hints.is_taxonomy, frame):
            frame[title] = frame[title].map(lambda value: "; ".join(value) if isinstance(value, list) else value)
        return None if frame.empty else frame

    (lines, columns), (first, second) = map(normalised_labels, names), map(described, metadata)
    return Found("BIOM", _checked_sparse(values), lines, columns, first, second, transposed=True)


def found_in_anndata(data: Any, options: Options) -> Found:
    """`X` is often normalised, and the counts are then in a layer or in `raw`. `data` may be `raw` itself."""
    data = data.to_memory() if hasattr(data, "to_memory") else data
    layers = {"X": (data.X, data)} | {
        name: (layer, data) for name, layer in getattr(data, "layers", {}).items() if name
    }
    if getattr(data, "raw", None) is not None:
        layers["raw"] = data.raw.X, data.raw
    layers = {name: (_checked_sparse(values), owner) for name, (values, owner) in layers.items() if values is not None}

    def holds_counts(name: str) -> bool:
        values = layers[name][0]
        return name == "counts" or is_whole(values.data if sparse.issparse(values) else values)

    chosen = options.sheet or next((own for own in ("X", "counts", "raw") if own in layers and holds_counts(own)), None)
    if chosen is None and set(layers) - {"X", "raw"}:
        raise InputError(f"its X is not whole numbers. Choose among {first_names(layers, 8)} with sheet= (--sheet).")
    require_choice("sheet", chosen := chosen or "X", layers)
    values, owner = layers[chosen]
    lines, columns = normalised_labels(data.obs_names), normalised_labels(owner.var_names)
    return Found(f"AnnData's {chosen}", values, lines, columns, getattr(data, "obs", None), owner.var)


def _checked_sparse(values: Any) -> Any:
    """SciPy's compiled code trusts a matrix's indices, which in a damaged file may point anywhere."""
    if hasattr(values, "check_format"):
        values.check_format(full_check=True)
    return values if values is None or sparse.issparse(values) else np.asarray(values)


def _matrix_market(path: Path, raw: bytes, transposed: bool) -> Any:
    from scipy.io import mminfo, mmread  # slow to import

    with reading(path, "Matrix Market"):
        if b"\0" in raw:  # SciPy's parser crashes on these, and on a last line with no end
            raise ValueError("it holds zero bytes")
        *shape, n_entries = mminfo(io.BytesIO(raw))[:3]
        n_rows, n_categories = shape[::-1] if transposed else shape
        require_at_most("rows", n_rows, MAX_ROWS)
        require_at_most("categories", n_categories, MAX_CATEGORIES)
        if n_entries > len(raw):
            raise EOFError(f"it promises {n_entries:,} entries")
        return mmread(io.BytesIO(raw + b"\n"), spmatrix=False)


def found_in_10x(path: Path) -> Found | None:
    """Cell Ranger's folder, or the matrix in it. Archives put a sample's name in front of all three files' names."""
    matrices = sorted(path.glob("*matrix.mtx*")) if path.is_dir() else [path]
    if len(matrices) != 1:
        raise InputError(f"it is a folder with {len(matrices)} files named matrix.mtx, so it is not one of 10x's.")
    if not (name := plain_name(matrices[0]).name).endswith("matrix.mtx"):
        return None

    def beside(*stems: str) -> pd.DataFrame | None:
        files = (
            matrices[0].with_name(f"{name.removesuffix('matrix.mtx')}{s}.tsv{gz}") for s in stems for gz in ("", ".gz")
        )
        file = next(filter(Path.is_file, files), None)
        return file and pd.DataFrame([line.split("\t") for line in read_text(file).splitlines() if line])

    features, barcodes = beside("features", "genes"), beside("barcodes")
    if features is None and barcodes is None and not path.is_dir():
        return None
    if features is None or barcodes is None:
        raise InputError("a 10x matrix needs both features.tsv and barcodes.tsv beside it.")
    values = _matrix_market(matrices[0], read_bytes(matrices[0]), transposed=True)
    if values.shape != (len(features), len(barcodes)) or 0 in values.shape:
        raise InputError(
            f"its matrix has shape {values.shape}, for {len(features):,} features and {len(barcodes):,} barcodes."
        )
    annotation = features.iloc[:, 1:3].rename(columns={1: "name", 2: "type"})
    return Found("10x matrix", values, pd.Index(features[0]), pd.Index(barcodes[0]), annotation, transposed=True)


def _compressed_count_table(text: str) -> Found:
    """After a sequence's name and total, mothur lists a pair ``sample,count`` for each sample that has it."""
    header, *lines = [line.split() for line in text.splitlines() if line.strip() and not line.startswith("#")] or [[]]
    try:
        pairs = np.array([pair.split(",") for line in lines for pair in line[2:]], np.int64)
        places = np.repeat(np.arange(len(lines)), [len(line[2:]) for line in lines]), pairs[:, 0] - 1
        values = sparse.csr_array((pairs[:, 1], places), (len(lines), len(header[2:])))
        whole = values.sum(1) == np.array([line[1] for line in lines], np.int64)
    except ValueError, IndexError, OverflowError:
        raise InputError("it is not a whole mothur count table: each line needs pairs such as 1,6.") from None
    names = pd.Index([line[0] for line in lines])
    if not whole.all():
        raise InputError(f"the counts of {first_names(names[~whole])} miss their total, so the file is cut or damaged.")
    return Found("mothur count table", values, names, pd.Index(header[2:]), transposed=True)
