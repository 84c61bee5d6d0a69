"""Sequences of throws from text, FASTA and tables."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..counts import Counts
from ..errors import InputError, first_names
from ..files import PathLike, as_text, read_bytes, reading
from ..throws import Throws, throws_of, throws_of_text
from . import hints
from .assembly import Options
from .grids import Grid, is_binary, read_grid
from .layout import table_from


def as_throws(sequence: Any, faces: Sequence[Any] | None = None) -> Throws:
    """From a list, array or Series of faces, a string with a character for each throw, a path, or a table."""
    if isinstance(sequence, os.PathLike) or (isinstance(sequence, str) and _is_file_name(sequence)):
        return read_sequence(sequence, faces=faces)
    return throws_of(sequence, faces)


def _is_file_name(text: str) -> bool:
    """Letters and digits alone are throws, whatever files there are."""
    if len(text) > 4096 or not set(text) & set("./\\"):
        return False
    if not os.path.exists(text) and os.path.splitext(text)[1][1:].isalpha() and len(set(text)) > 4:
        raise InputError(f"There is no file {text!r}. If these characters are the throws, pass list(...) of them.")
    return os.path.exists(text)


def read_sequence(
    path: PathLike,
    *,
    faces: Sequence[Any] | None = None,
    column: str | None = None,
    header: bool | None = None,
    thousands: str | None = None,
    sheet: str | None = None,
) -> Throws:
    """Read throws from a file.

    It may hold characters, one value a line, one line of values, one FASTA record, a label such as a year and a
    value on each line, or a table of counts with a line for each step. In FASTA, N and the other ambiguous codes keep
    their places and count for nothing.

    Parameters
    ----------
    path : path
    faces : sequence, optional
        By default those that came up.
    column : str, optional
        The column of a table that holds the throws.
    header, thousands, sheet : optional
        As in `read_counts`.
    """
    with reading(path := Path(path)):
        raw = read_bytes(path)
        if not is_binary(raw):
            lines = [line.strip() for line in as_text(path, raw).splitlines() if line.strip() and line[0] != "#"]
            if lines and lines[0].startswith(">"):
                return _from_fasta(lines, faces)
            if len(lines) < 2 or (header is None and _is_wrapped(lines)):
                return throws_of_text(re.sub("[;\t|]", ",", "\n".join(lines)), faces)
        return throws_of(
            _from_grid(read_grid(path, raw, header=header, thousands=thousands, sheet=sheet).without_total(), column),
            faces,
        )


def _is_wrapped(lines: list[str]) -> bool:
    """Whether the lines are one long run of throws, and not records."""
    body = lines[:-1][:100]
    if any(re.search("[,;\t|]", line) for line in body) or hints.are_words(body[1:]):
        return False
    if any(" " in line for line in body):
        if not all(len(set(map(len, line.split()))) == 1 for line in body) or len(body[0].split()) < 3:
            return False
        if len(lines[-1]) == len(lines[0]) and len(body[0].split()[0]) < 3:
            raise InputError(
                "it may be throws, or counts with a line for each step. For throws, remove the spaces; "
                "for counts, pass header=False (--no-header)."
            )
        return True
    return len(set(map(len, body))) == 1 and len(body[0]) >= 8


def _from_grid(grid: Grid, column: str | None) -> Any:
    names, first = grid.names or [""] * len(grid.columns), grid.columns[0]
    titled = grid.names is not None and hints.names_rows(names[0])
    labelled = len(names) > 1 and (
        titled or (first.is_unique and (first.dtype.kind in "OM" or hints.counts_up(first, 5)))
    )
    if column is None and len(names) > 1 + labelled:
        metadata: list[Any] | None = [names[0] if grid.names else 0] if labelled else None
        try:
            counts = table_from(grid, Options(transpose=False, metadata=metadata))
        except InputError as error:
            raise InputError(f"{error} (read_counts has these options, and change_points takes its result.)") from None
        steps = grid.labels(0) if labelled and len(counts.rows) == len(first) else counts.rows
        return Counts(counts.matrix, steps, counts.categories, weighted=True)
    values = grid.labels(len(names) - 1 if column is None else grid.position(column))
    return values.set_axis(
        pd.Index(grid.labels(0), name=names[0] or None) if labelled else pd.RangeIndex(1, len(values) + 1)
    )


def _from_fasta(lines: list[str], faces: Sequence[Any] | None) -> Throws:
    if len(titles := [line[1:] for line in lines if line.startswith(">")]) > 1:
        raise InputError(f"it holds {len(titles)} sequences ({first_names(titles, 2)}); give one.")
    letters = "".join("".join(lines[1:]).split()).upper()
    if 10 * sum(map(letters.count, "ACGTUN")) < 9 * len(letters):
        return throws_of_text(letters, faces, unknown="X*-")
    return throws_of_text(letters, faces or list("ACGU" if "U" in letters else "ACGT"), unknown="NRYSWKMBDHVX-")
