"""The one way in for files of counts."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..counts import Counts
from ..errors import InputError, require_choice
from ..files import PathLike, as_text, plain_name, read_bytes, reading
from .alignments import SUFFIXES, read_alignments
from .assembly import Options
from .grids import read_grid
from .layout import table_from


def read_counts(
    path: PathLike | Iterable[PathLike],
    *,
    transpose: bool | None = None,
    header: bool | None = None,
    metadata: Sequence[str | int] | None = None,
    totals: bool | None = None,
    blanks: str | None = None,
    repeats: str | None = None,
    thousands: str | None = None,
    weighted: bool = False,
    sheet: str | None = None,
    alphabet: str | None = None,
    weighting: str = "pb",
    max_gaps: float = 0.5,
) -> Counts:
    """Read a table of counts, or count the residues in each column of sequence alignments.

    A table is delimited text (wide, long, QIIME's, mothur's or Easel's), Excel, Parquet, BIOM or Matrix Market. An
    alignment is Stockholm, aligned FASTA, A2M, A3M or Clustal. Any may be gzipped, and ``"-"`` is standard input.
    No option is needed unless a file is ambiguous, and then the error names the one that settles it.

    Parameters
    ----------
    path : path, or several paths of alignments
    transpose : bool, optional
        Whether the file's lines are categories.
    header : bool, optional
        Whether the first full line holds names.
    metadata : list of column names, optional
        The numeric columns that are not counts. Columns of text never are.
    totals : bool, optional
        Whether a row or column that adds up the rest is a total, to be dropped.
    blanks : {"zero"}, optional
        Read blank and NA cells as zeros.
    repeats : {"sum", "keep"}, optional
        Add up lines or columns that share a name, or keep such rows apart.
    thousands : {",", ".", ""}, optional
        The mark between thousands.
    weighted : bool
        Vouch for fractional counts that look like proportions or percentages.
    sheet : str, optional
        The sheet of a workbook, or the label in a mothur file.
    alphabet : {"amino", "dna", "rna"} or a string of capitals, optional
        For alignments. By default the residues decide.
    weighting : {"pb", "gsc", "blosum", "none"}
        Related sequences are not independent rolls, so by default they get position-based weights.
    max_gaps : float
        Keep the columns in which less than this share of the sequences has a gap; 1 keeps them all.
    """
    require_choice("blanks", blanks or "zero", ["zero"])
    require_choice("repeats", repeats or "sum", ["sum", "keep"])
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(each) for each in path]
    files = [(each, read_bytes(each)) for each in paths]
    if files and all(_is_alignment(*file) for file in files):
        if transpose:
            raise InputError("An alignment cannot be transposed.")
        return read_alignments([(each, as_text(each, raw)) for each, raw in files], alphabet, weighting, max_gaps)
    if len(files) != 1:
        raise InputError("Give one table, or one or more alignments.")

    (source, raw), columns = files[0], [metadata] if isinstance(metadata, str) else metadata
    options = Options(transpose, columns, totals, blanks, repeats, weighted, sheet)
    with reading(source):
        if raw.startswith((b"\x89HDF", b"{", b"%%MatrixMarket")) or plain_name(source).suffix.lower() == ".biom":
            from .matrices import read_biom, read_matrix_market  # slow to import

            table = (read_matrix_market if raw.startswith(b"%") else read_biom)(source, raw, options)
        else:
            table = table_from(read_grid(source, raw, header=header, thousands=thousands, sheet=sheet), options)
    return Counts(table, weighted=True)  # the readers have checked for proportions, unless told not to


def _is_alignment(path: Path, raw: bytes) -> bool:
    return plain_name(path).suffix.lower() in SUFFIXES or raw.startswith((b"# STOCKHOLM", b"CLUSTAL", b">"))
