"""The one way in for files of counts."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..counts import Counts
from ..errors import InputError
from ..files import PathLike, as_text, plain_name, read_bytes, reading
from .alignments import is_alignment, read_alignments
from .flat.grids import read_grid
from .layouts.assembly import assembled
from .layouts.layout import table_from
from .layouts.matrices import found_in_10x, found_in_matrix
from .layouts.producers import may_be_short
from .options import Options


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
    encoding: str | None = None,
    weighted: bool = False,
    sheet: str | None = None,
    rank: str | None = None,
    alphabet: str | None = None,
    weighting: str = "pb",
    max_gaps: float = 0.5,
) -> Counts:
    """Read a table of counts, or count the residues in each column of sequence alignments.

    A table is delimited text, Excel, Parquet, BIOM, AnnData, Matrix Market, a QIIME 2 artifact or a 10x folder; those
    of mothur, QIIME, DADA2, Kraken, Bracken, MetaPhlAn, featureCounts and SigProfiler are recognised. An alignment is
    Stockholm, aligned FASTA, A2M, A3M or Clustal. Any may be gzipped, and ``"-"`` is standard input. No option is
    needed unless a file is ambiguous, and then the error names the one that settles it.

    Parameters
    ----------
    path : path, or several paths of alignments
    transpose : bool, optional
        Whether the file's lines are categories.
    header : bool, optional
        Whether the first full line holds names.
    metadata : list of column names, optional
        All the numeric columns that are not counts. Columns of text never are.
    totals : bool, optional
        Whether a row or column that adds up the rest is a total, to be dropped.
    blanks : {"zero"}, optional
        Read blank and NA cells as zeros.
    repeats : {"sum", "keep"}, optional
        Add up lines or columns that share a name, or keep such rows apart.
    thousands : {",", ".", ""}, optional
        The mark between thousands.
    encoding : str, optional
        That of text which is not in UTF-8, UTF-16 or Windows-1252, such as ``"cp1251"``.
    weighted : bool
        Vouch for fractional counts that look like proportions, logarithms or measurements.
    sheet : str, optional
        The sheet of a workbook, the label in a mothur file, or AnnData's layer.
    rank : str, optional
        Such as ``"genus"``. Take this rank's lines from a table that lists every rank, or sum any other table to it.
    alphabet : {"amino", "dna", "rna"} or a string of capitals, optional
        For alignments. By default the residues decide.
    weighting : {"pb", "gsc", "blosum", "none"}
        Related sequences are not independent rolls, so by default they get position-based weights.
    max_gaps : float
        Keep the columns in which less than this share of the sequences has a gap; 1 keeps them all.
    """
    options = Options(transpose, header, metadata, totals, blanks, repeats, thousands, encoding, weighted, sheet, rank)
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(each) for each in path]
    if len(paths) == 1:
        with reading(paths[0]):
            if found := found_in_10x(paths[0]):
                return Counts(assembled(found, options))
    files = [(each, read_bytes(each)) for each in paths]
    if files and all(is_alignment(*file) for file in files):
        if transpose or rank:
            raise InputError("An alignment cannot be transposed, and has no ranks.")
        texts = [(each, as_text(each, raw, encoding)) for each, raw in files]
        return read_alignments(texts, alphabet, weighting, max_gaps)
    if len(files) != 1:
        raise InputError("Give one table, or one or more alignments.")

    source, raw = files[0]
    with reading(source):
        if found := found_in_matrix(source, raw, options):
            return Counts(assembled(found, options))
        return Counts(table_from(read_grid(source, raw, options, may_be_short), options, plain_name(source).stem))
