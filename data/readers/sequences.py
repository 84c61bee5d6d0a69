"""Sequences of throws from text, FASTA, FASTQ and tables."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..cells import checked_table
from ..counts import Counts
from ..errors import InputError, first_names, require_at_most, require_integer
from ..files import PathLike, as_text, read_bytes, reading
from ..limits import MAX_CATEGORIES
from ..throws import Throws, throws_of, throws_of_text
from . import hints
from .flat.grids import Grid, is_binary, read_grid
from .flat.numbers import as_numbers
from .layouts.layout import table_from, without_row_numbers
from .options import Options

type Faces = Sequence[Any] | int | None


def as_throws(sequence: Any, faces: Faces = None) -> Throws:
    """From a list, array or Series of faces, a string with a character for each throw, a path, or a table."""
    if isinstance(sequence, os.PathLike) or (isinstance(sequence, str) and _is_file_name(sequence)):
        return read_sequence(sequence, faces=faces)
    if isinstance(sequence, pd.Series | pd.DataFrame) and _is_out_of_order(steps := sequence.index):
        raise InputError(
            f"The steps ({first_names(steps)}) are out of order. Sort them with .sort_index(); or to keep this order, "
            "use .reset_index(drop=True)."
        )
    return _with_faces(partial(throws_of, sequence), faces)


def _is_file_name(text: str) -> bool:
    """Letters and digits alone are throws, whatever files there are."""
    if len(text) > 4096 or not set(text) & set("./\\"):
        return False
    if not os.path.exists(text) and os.path.splitext(text)[1][1:].isalpha() and len(set(text)) > 4:
        raise InputError(f"There is no file {text!r}. If these characters are the throws, pass list(...) of them.")
    return os.path.exists(text)


def _is_out_of_order(steps: pd.Index) -> bool:
    """Only years and dates have an order of their own; weeks and months may start again."""
    if steps.is_monotonic_increasing or steps.hasnans:
        return False
    if steps.dtype.kind in "iuf":
        return str(steps.name).lower() in ("year", "years") or (steps.min() > 1000 and steps.max() < 2200)
    is_dated = steps.inferred_type in ("datetime64", "datetime", "date", "period")
    return is_dated or all(re.match(r"\d{4}-\d\d(-\d\d|$)", str(step)) for step in steps)


def _with_faces(throws: Callable[[Any], Throws], faces: Faces) -> Throws:
    """A number of faces means those that came up if they are so many; else 1, 2, 3, …; else 0, 1, 2, …."""
    if not isinstance(faces, Integral):
        return throws(faces)
    require_integer("faces", size := int(faces), 2)
    require_at_most("faces", size, MAX_CATEGORIES)
    with suppress(InputError):
        if len(seen := throws(None).faces) == size:
            return throws(list(seen))
    with suppress(InputError):
        return throws(range(size + 1)[1:])
    try:
        return throws(range(size))
    except InputError as error:
        raise InputError(f"{error} With faces={size} they are numbered from 1 or from 0; list any others.") from None


def read_sequence(
    path: PathLike,
    *,
    faces: Faces = None,
    column: str | None = None,
    header: bool | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Throws:
    """Read throws from a file.

    It may hold characters, one value a line, one line of values, one FASTA or FASTQ record, a label such as a year
    and a value on each line, or a table of counts with a line for each step. Lines are put in the order of their years
    or dates. Among bases, N and the other ambiguous codes keep their places and count for nothing.

    Parameters
    ----------
    path : path
    faces : sequence or int, optional
        The faces, or their number. By default those that came up.
    column : str, optional
        The column of a table that holds the throws.
    header, thousands, encoding, sheet : optional
        As in `read_counts`.
    """
    options = Options(header=header, thousands=thousands, encoding=encoding, sheet=sheet)
    with reading(path := Path(path)):
        return _with_faces(_parsed(path, read_bytes(path), column, options), faces)


def _parsed(path: Path, raw: bytes, column: str | None, options: Options) -> Callable[[Any], Throws]:
    """The file's throws, as a function of their faces."""
    if not is_binary(raw):
        lines = list(filter(None, map(str.strip, as_text(path, raw, options.encoding).splitlines())))
        if len(lines) > 2 and lines[0].startswith("@") and lines[2].startswith("+"):
            return _from_fastq(lines)
        lines = [line for line in lines if line[0] != "#"]
        if lines and lines[0].startswith(">"):
            return _from_fasta(lines)
        if len(lines) < 2 or lines[0].startswith("[") or (options.header is None and _is_wrapped(lines)):
            return _from_run("\n".join(lines), options.thousands)
    grid = without_row_numbers(read_grid(path, raw, options).without_total(), options)
    return partial(_throws_of_cells, _from_grid(grid, column, options))


def _throws_of_cells(cells: Counts | pd.Series, faces: Any) -> Throws:
    """A stray word among numbers is a bad cell, unless the faces say otherwise."""
    if faces is None and isinstance(cells, pd.Series) and cells.dtype.kind == "O":
        words = cells[cells.isin([cell for cell in cells.dropna().unique() if not hints.is_number(str(cell))])]
        if 0 < 2 * len(words) < len(cells):
            raise InputError(
                f"the value at {str(words.index[0])!r} is {first_names(words, 1)}, among numbers. "
                "If it is a face, list them all with faces= (--faces)."
            )
    return throws_of(cells, faces)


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
    return len(set(map(len, body))) == 1 and len(body[0]) >= 8 and "." not in body[0]


def _from_run(text: str, thousands: str | None) -> Callable[[Any], Throws]:
    """Characters, words or numbers, one after another. They may be a list as Python or JSON writes it."""
    if listed := re.fullmatch(r"(?s)\[(.*)\]", text):
        text = re.sub("[\"']", "", listed[1])
    # Commas part the values, unless something else does and each of them lies inside a number.
    inside = re.search(r"[\s;|]", text.replace("\n", "")) and not re.search(r",(?!\d)|,\d+,|\d,\d{3},", text)
    words = re.sub("[;|]" if inside and "," in text else "[;|,]", " ", text).split()
    numeric = (
        len(words) > 1 and all(map(hints.is_number, set(words))) and (listed or "," in text or not _are_blocks(words))
    )
    if numeric and (numbers := as_numbers({1: pd.Series(words)}, thousands)):  # column 0 would be a table's names
        return partial(throws_of, numbers[1].to_numpy())
    return partial(throws_of, words) if listed else partial(throws_of_text, re.sub("[;\t|]", ",", text))


def _are_blocks(words: list[str]) -> bool:
    """Whether groups of digits are a run of throws, spaced for the eye, as 01101 00111 or 31245 66142 are."""
    digits, sizes = set("".join(words)), set(map(len, words[:-1]))
    if len(sizes) > 1 or (size := sizes.pop()) < max(3, len(words[-1])) or not "".join(digits).isdecimal():
        return False
    return (
        size >= 10
        or any(word[0] == "0" for word in words[:-1])
        or (size >= 5 and (digits <= set("01") or digits <= set("123456")))
    )


def _from_grid(grid: Grid, column: str | None, options: Options) -> Any:
    first, title = grid.cells[0], "" if grid.titles is None else grid.names[0]
    years = grid.kinds[0] in "iu" and first.between(1001, 2199).all()
    labelled = grid.width > 1 and (
        hints.names_rows(grid.names[0])
        or grid.n_index > 0
        or (first.is_unique and (grid.kinds[0] in "OM" or hints.counts_up(np.sort(first) if years else first, 5)))
    )
    if labelled and _is_out_of_order(steps := pd.Index(grid.labels(0), name=title)):
        grid = grid.with_lines(np.argsort(steps.to_numpy(), kind="stable"))
    if column is None and grid.width > 1 + labelled:
        try:
            table = table_from(grid, replace(options, transpose=False, metadata=[grid.names[0]] if labelled else None))
        except InputError as error:
            raise InputError(f"{error} (read_counts has these options, and change_points takes its result.)") from None
        if len(table.categories) < 2:
            raise InputError(f"say which of {first_names(grid.names, 12)} holds the series, with column= (--column).")
        steps = grid.labels(0) if labelled and len(table.rows) == len(first) else table.rows
        return Counts(checked_table(table.matrix, steps, table.categories))
    values = grid.labels(grid.width - 1 if column is None else grid.position(column))
    return values.set_axis(
        pd.Index(grid.labels(0)).rename(title or None) if labelled else pd.RangeIndex(1, len(values) + 1)
    )


def _from_fastq(lines: list[str]) -> Callable[[Any], Throws]:
    """A record is four lines: a title, the bases, a plus sign and their qualities."""
    if len(lines) % 4 or len(lines[1]) != len(lines[3]):
        raise InputError("it is FASTQ, but its bases and their qualities do not pair up, so it is cut off.")
    return _from_fasta(
        [line for title, bases in zip(lines[::4], lines[1::4], strict=True) for line in (f">{title[1:]}", bases)]
    )


def _from_fasta(lines: list[str]) -> Callable[[Any], Throws]:
    if len(titles := [line[1:] for line in lines if line[0] == ">"]) > 1:
        raise InputError(f"it holds {len(titles)} sequences ({first_names(titles, 2)}); give one.")
    letters = "".join("".join(lines[1:]).split()).upper()
    if 10 * len(letters.encode().translate(None, b"ACGTUN")) > len(letters):
        return partial(throws_of_text, letters, unknown="X*-")
    bases = list("ACGU" if "U" in letters else "ACGT")
    return lambda faces: throws_of_text(letters, faces or bases, unknown="NRYSWKMBDHVX-")
