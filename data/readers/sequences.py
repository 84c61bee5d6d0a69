"""Sequences of throws from text, FASTA and tables."""

import re
from pathlib import Path

import pandas as pd

from ..errors import InputError, first_names
from ..files import PathLike, as_text, read_bytes, reading
from ..throws import Throws, as_throws, throws_of_text
from . import hints
from .grids import read_grid
from .layout import Options, counts_from


def read_sequence(path: PathLike, *, column: str | None = None, header: bool | None = None) -> Throws:
    """Read throws from a file.

    It may hold characters, one value a line, one line of values, one FASTA record, a label such as a year and a
    value on each line, or a table of counts with a line for each step. In DNA, N and the other ambiguous codes keep
    their places and count for nothing.

    Parameters
    ----------
    path : path
    column : str, optional
        The column of a table that holds the throws.
    header : bool, optional
        Whether a table's first line holds names.
    """
    with reading(path := Path(path)):
        raw = read_bytes(path)
        if not raw.startswith((b"PK", b"PAR1", b"\xd0\xcf")):
            lines = [line for line in as_text(path, raw).splitlines() if line.strip() and not line.startswith("#")]
            if lines and lines[0].startswith(">"):
                return _from_fasta(lines)
            runs = (
                all(re.fullmatch(r"[^,;\t|]*", line) for line in lines[:100]) and len(lines[-1 - (len(lines) > 1)]) > 12
                if lines
                else True
            )
            if len(lines) == 1 or runs:
                return throws_of_text(re.sub("[;\t|]", ",", "\n".join(lines)))
        grid = read_grid(path, raw, header=header)
        names, n_columns = grid.names or [""] * len(grid.columns), len(grid.columns)
        labelled = n_columns > 1 and (
            (grid.names is not None and hints.names_rows(names[0]))
            or (grid.first.is_unique and (grid.columns[0].dtype.kind == "O" or hints.counts_up(grid.columns[0], 5)))
        )
        if column is None and n_columns > 1 + labelled:
            return as_throws(
                counts_from(
                    grid,
                    Options(
                        transpose=False, metadata=[names[0] or 0] if labelled and (names[0] or not grid.names) else None
                    ),
                )
            )
        values = grid.labels(n_columns - 1 if column is None else grid.position(column))
        steps = pd.Index(grid.labels(0), name=names[0] or None) if labelled else pd.RangeIndex(1, len(values) + 1)
        return as_throws(values.set_axis(steps))


def _from_fasta(lines: list[str]) -> Throws:
    if len(titles := [line[1:] for line in lines if line.startswith(">")]) > 1:
        raise InputError(f"it holds {len(titles)} sequences ({first_names(titles, 2)}); give one.")
    letters = "".join(lines[1:]).upper()
    if 10 * sum(map(letters.count, "ACGTUN")) < 9 * len(letters):
        return throws_of_text(letters, unknown="X*-")
    return throws_of_text(letters, list("ACGU" if "U" in letters else "ACGT"), unknown="NRYSWKMBDHVX-")
