"""A cut or corrupted file gives a result or our own error. DICEFACTORY_FUZZ sets the damaged copies of each file."""

import gzip
import os

import numpy as np
import pytest
from samples import CASES, COMPRESSED_COUNT_TABLE, FRAME, KRAKEN_REPORT, WRITERS, matrix_market

import dicefactory as dice
from dicefactory.data import as_ratings
from dicefactory.data.readers.sheets import read_labels

N_COPIES = int(os.environ.get("DICEFACTORY_FUZZ", "8"))
JUNK = [bytes([byte]) for byte in b',;"\n\r\t-.e#>|: a09\0\xff'] + [b"NA", b"inf", b"1e999", b"9" * 20, b"Total", b"//"]
READERS = {
    ".fastq": dice.read_sequence,
    ".throws": dice.read_sequence,
    ".rates": dice.read_rates,
    ".ratings": as_ratings,
    ".sheet": lambda path: read_labels(path, FRAME.index),
}
FILES = {path.name: path.read_bytes() for path in sorted(CASES.iterdir()) if path.stat().st_size < 1000} | {
    "report.txt": KRAKEN_REPORT.encode(),
    "compressed.count_table": COMPRESSED_COUNT_TABLE.encode(),
    "table.mtx": matrix_market(FRAME),
    "table.gz": gzip.compress(FRAME.to_csv().encode(), mtime=0),
    "long.csv": FRAME.stack().to_csv().encode(),
    "family.sto": b"# STOCKHOLM 1.0\n#=GF ID x\na MKgsLE\nb MR..IE\n#=GC RF xx..xx\n//\n",
    "family.afa": b">a\nMK-LE\n>b\nMRGIE\n",
    "years.throws": b"year,won\n1990,1\n1991,0\n1992,1\n1993,1\n",
    "line.throws": b"[100, 12, 3, 20, 12, 3]",
    "wards.rates": b"ward;successes;failures\nA;3;1 200\nB;1;90\nTotal;4;1 290\n",
    "records.ratings": b"user,item,rating\nann,x,4\nann,y,3.5\nbob,x,2\n",
    "netflix.ratings": b"31:\n1,4,2005-09-06\n2,5,2005-05-13\n7:\n1,3,2005-10-19\n",
    "qiime.sheet": (CASES / "q2_metadata.tsv").read_bytes(),
}


def test_what_crashes_a_library_is_refused(tmp_path):
    sound = WRITERS["h5ad"](FRAME)
    # HDF5 takes these four bytes for the type of a string of any length. With the second changed, it crashes.
    for content in (sound.replace(b"\x19\x01\x01\x00", b"\x19\x09\x01\x00"), matrix_market(FRAME)[:-1] + b"\0"):
        (tmp_path / "table").write_bytes(content)
        with pytest.raises(dice.InputError, match="damaged"):
            dice.read_counts(tmp_path / "table")
    (tmp_path / "table").write_bytes(sound)
    assert dice.read_counts(tmp_path / "table").shape == FRAME.shape


def damaged(content, rng):
    """Cut short; or with a few bytes changed, put in or taken out."""
    if rng.random() < 0.2:
        return content[: rng.integers(len(content))]
    for _ in range(rng.integers(1, 4)):
        junk = JUNK[rng.integers(len(JUNK))] if rng.random() < 0.7 else rng.bytes(1)
        start = rng.integers(len(content) + 1)
        # Binary formats find their parts by position, so most changes keep the length.
        stop = start + rng.choice([len(junk), 0, rng.integers(30)], p=[0.6, 0.2, 0.2])
        content = content[:start] + junk + content[stop:]
    return content


@pytest.mark.parametrize("name", [*FILES, *(f"table.{suffix}" for suffix in WRITERS)])
def test_damaged_files(tmp_path, name):
    path, rng = tmp_path / name, np.random.default_rng(list(name.encode()))
    content, read = FILES.get(name) or WRITERS[path.suffix[1:]](FRAME), READERS.get(path.suffix, dice.read_counts)
    for _ in range(N_COPIES):
        path.write_bytes(damaged(content, rng))
        try:
            result = read(path)
        except dice.InputError as error:
            result = str(error)
        assert len(result) > 0
        assert not isinstance(result, dice.Counts) or np.all((result.matrix.data > 0) & (result.matrix.data < np.inf))
