"""The one way in for files of counts."""

import os
from collections.abc import Iterable
from pathlib import Path

from .alignments import SUFFIXES, read_alignments
from .counts import Counts
from .delimited import read_delimited
from .errors import InputError
from .files import plain_name, read_text

type PathLike = str | os.PathLike[str]


def read_counts(
    path: PathLike | Iterable[PathLike],
    *,
    transpose: bool | None = None,
    alphabet: str | None = None,
    weighting: str = "pb",
    max_gaps: float = 0.5,
) -> Counts:
    """Read a table of counts, or count the residues in each column of sequence alignments. Either may be gzipped.

    A table is separated by commas, tabs or semicolons, and has a header line. Its first column holds the row
    names if it holds text, or if its header is blank or a word such as ``sample`` or ``id``. A header such as
    ``Taxa`` or ``OTU ID`` says that the file's lines are categories.

    An alignment is Stockholm, aligned FASTA, A2M, A3M or Clustal, and needs pyhmmer. The rows' metadata hold
    each column's ``family`` and number.

    Parameters
    ----------
    path : path, or several paths of alignments
    transpose : bool, optional
        Whether a table's lines are categories. By default the corner cell decides.
    alphabet : {"amino", "dna", "rna"} or a string of capitals, optional
        By default the residues decide.
    weighting : {"pb", "gsc", "blosum", "none"}
        Related sequences are not independent rolls, so by default they get position-based weights.
    max_gaps : float
        Keep the columns in which less than this share of the sequences has a gap; 1 keeps them all.
    """
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(each) for each in path]
    files = [(each, read_text(each)) for each in paths]
    if files and all(_is_alignment(*file) for file in files):
        if transpose:
            raise InputError("An alignment cannot be transposed.")
        return read_alignments(files, alphabet, weighting, max_gaps)
    if len(files) != 1:
        raise InputError("Give one table, or one or more alignments.")
    return read_delimited(*files[0], transpose)


def _is_alignment(path: Path, text: str) -> bool:
    return plain_name(path).suffix.lower() in SUFFIXES or text.startswith(("# STOCKHOLM", "CLUSTAL", ">"))
