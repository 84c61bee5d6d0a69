"""Small, invented files in the layouts of other programs. All hold the same table, if their format can."""

import io
import zipfile
from pathlib import Path

import pandas as pd
from scipy import io as scipy_io
from scipy import sparse

CASES = Path(__file__).parent / "files" / "cases"
FRAME = pd.DataFrame([[30, 12, 0, 1], [8, 25, 3, 0], [14, 2, 9, 6]], ["gutA", "gutB", "gutC"], list("wxyz"))

KRAKEN_REPORT = """ 10.00\t10\t10\tU\t0\tunclassified
 90.00\t90\t0\tR\t1\troot
 90.00\t90\t5\tD\t2\t  Bacteria
 60.00\t60\t10\tG\t561\t    Escherichia
 50.00\t50\t45\tS\t562\t      Escherichia coli
  5.00\t5\t5\tS1\t83333\t        Escherichia coli K-12
 25.00\t25\t0\tG\t1386\t    Bacillus
 25.00\t25\t25\tS\t1423\t      Bacillus subtilis
"""
COMPRESSED_COUNT_TABLE = """#Compressed Format: groupIndex,abundance.
#1,gutA\t2,gutB\t3,gutC
Representative_Sequence\ttotal\tgutA\tgutB\tgutC
w\t52\t1,30\t2,8\t3,14
x\t39\t1,12\t2,25\t3,2
y\t12\t2,3\t3,9
z\t7\t1,1\t3,6
"""


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def matrix_market(frame):
    return written(lambda buffer: scipy_io.mmwrite(buffer, sparse.coo_array(frame)))


def biom_json(frame, *metadata):
    import biom

    return biom.Table(frame.T.to_numpy(), frame.columns, frame.index, *metadata).to_json("test").encode()


def biom_hdf5(frame, *metadata):
    import biom
    import h5py

    with h5py.File(buffer := io.BytesIO(), "w") as file:
        biom.Table(frame.T.to_numpy(), frame.columns, frame.index, *metadata).to_hdf5(file, "test")
    return buffer.getvalue()


def artifact(frame, kind="FeatureTable[Frequency]"):
    root = "0a1b2c3d-0000-4000-8000-0123456789ab"
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{root}/metadata.yaml", f"uuid: {root}\ntype: {kind}\n")
        if kind.startswith("FeatureTable"):
            archive.writestr(f"{root}/data/feature-table.biom", biom_hdf5(frame))
    return buffer.getvalue()


def h5ad(data):
    import anndata
    import h5py

    with h5py.File(buffer := io.BytesIO(), "w") as file:
        anndata.io.write_elem(file, "/", anndata.AnnData(data) if isinstance(data, pd.DataFrame) else data)
    return buffer.getvalue()


#: Each writes a DataFrame as the bytes of a file.
WRITERS = {
    "csv": lambda frame: frame.to_csv().encode(),
    "xlsx": lambda frame: written(lambda buffer: frame.to_excel(buffer, startrow=2, startcol=1)),
    "parquet": lambda frame: frame.to_parquet(),
    "biom": biom_hdf5,
    "json": biom_json,
    "qza": artifact,
    "h5ad": h5ad,
}
