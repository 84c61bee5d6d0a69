"""Cut delimited text into cells, accounting for every line."""

import csv
import io
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pandas as pd

from ..errors import InputError
from . import hints

_SAMPLE_LINES = 100
_PIECE = 2**21
_UNCLEAR = "its first line may be names or values. Say which with header=True or False (--header, --no-header)."


def split(text: str, header: bool | None) -> tuple[list[str] | None, pd.DataFrame]:
    """The header's cells, if there is a header, and the lines below it. Columns that may be labels stay text."""
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    if "\0" in text:
        raise InputError("it holds zero bytes, so it is damaged or is not text.")
    try:
        return _split(text, header)
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(f"it is ragged or cut off: {str(error).split('C error: ')[-1].strip()}.") from None


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that holds anything, with the number of the line on which it starts."""
    lines = (line.strip() + "\n" for line in _lines(text)) if separator == " " else _lines(text)
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for record in reader:
        if any(cells := [cell.strip() for cell in record]):
            yield start, cells
        start = reader.line_num + 1


def _extent(cells: list[str]) -> int:
    return max(place for place, cell in enumerate(cells) if cell) + 1


def _split(text: str, header: bool | None) -> tuple[list[str] | None, pd.DataFrame]:
    separator = _separator(text)
    sample = list(islice(_records(text, separator), _SAMPLE_LINES))
    numeric = [cells for _, cells in sample if any(map(hints.is_number, cells)) and not cells[0].startswith("#")]
    if not sample:
        raise InputError("it is empty.")
    extents = Counter(map(_extent, numeric or [cells for _, cells in sample]))
    width = max(extents, key=lambda extent: (extents[extent], extent))
    sample = sample[_table_start([cells for _, cells in sample], width) :]
    names = None
    if _has_header([cells for _, cells in sample]) if header is None else header:
        names, sample = sample[0][1][: _extent(sample[0][1])], sample[1:]
        if len(names) == width - 1 and names[0]:
            names.insert(0, "")  # R leaves out the corner cell
    if not sample:
        raise InputError("it has a header but no lines below it.")

    first_line, width = sample[0][0], max(width, len(names or ()))
    top = sum(map(len, islice(_lines(text), first_line - 1)))
    if text.find("#", top) >= 0:  # a comment has fewer cells than a line whose name starts with #
        text = re.sub(r"(?m)^#.*", lambda line: line[0] * (_filled(line[0], separator) >= max(width, 2)), text[top:])
        top = 0
    n_columns = max(width, *(len(cells) for _, cells in sample))
    as_written = _label_columns([cells for _, cells in sample], names, width)
    if width <= 8 and re.compile(rf'{re.escape(separator)}"?0\d').search(text, top):
        as_written |= set(range(width))
    try:
        frame = _parsed(text, top, separator, n_columns, as_written)
    except pd.errors.ParserError:
        _refuse_ragged(text[top:], separator, width, first_line)
        raise
    if frame[width - 1].hasnans or n_columns > width:
        frame = frame.dropna(how="all").reset_index(drop=True)
        if frame[width - 1].hasnans or frame.iloc[:, width:].notna().any(axis=None):
            _refuse_ragged(text[top:], separator, width, first_line)
    if (
        separator not in ", "
        and any(frame.dtypes == np.float64)
        and _only_grouped_points(body := text[top:], separator)
    ):
        frame = pd.read_csv(io.StringIO(body), sep=separator, names=range(n_columns), dtype=str).dropna(how="all")
    return names, frame.iloc[:, :width]


def _parsed(text: str, top: int, separator: str, n_columns: int, as_written: set[int]) -> pd.DataFrame:
    """The lines from position `top` on. A long table is parsed in pieces, on all cores."""
    first_line = text[top : text.find("\n", top) + 1]
    quoted = text.find('"', top) >= 0  # a line end may then lie inside a cell
    cuts = [text.find("\n", near) + 1 for near in range(top + _PIECE, 0 if quoted else len(text), _PIECE)]
    edges = [top, *sorted({*cuts, len(text)} - {0})]

    first_cells = next(_records(first_line, separator), (0, []))[1]
    words = as_written & {place for place, cell in enumerate(first_cells) if not hints.is_number(cell)}

    def parse(start: int, stop: int, inferred: set[int] = words) -> pd.DataFrame:
        # Every piece starts with the first line, since pandas would take a longer one for having an index.
        piece = first_line * (start > top) + text[start:stop]
        frame = pd.read_csv(
            io.BytesIO(piece.encode()),
            sep=r"\s+" if separator == " " else separator,
            names=range(n_columns),
            skipinitialspace=" " in piece,
            dtype=dict.fromkeys(as_written - inferred, str),  # pandas is much quicker with text that it infers
            keep_default_na=False,
            na_values={place: [""] if place in as_written else hints.MISSING for place in range(n_columns)},
        )
        if not all(pd.api.types.is_string_dtype(frame[place]) for place in inferred):
            return parse(start, stop, set())
        return frame[1:] if start > top else frame

    cores = os.cpu_count()
    # A bad cell is named later.
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning), ThreadPoolExecutor(cores) as pool:
        return pd.concat(pool.map(parse, edges, edges[1:]), ignore_index=True)


def _label_columns(records: list[list[str]], names: list[str] | None, width: int) -> set[int]:
    """Those in which NA may be a name, or a leading zero may matter."""
    places = {0} | ({1} if names and names[1:2] == ["Group"] else set())
    for place in range(1, min(width, 8)):
        cells = [own[place] for own in records if len(own) > place and own[place] not in hints.MISSING]
        places |= {place} if 2 * sum(map(hints.is_number, cells)) < len(cells) else set()
    return places


def _filled(line: str, separator: str) -> int:
    cells = next(_records(line, separator))[1]
    return _extent(cells) if any(map(hints.is_number, cells)) else 0


def _separator(text: str) -> str:
    """The one that cuts the most lines into the same number of cells. Names may hold the others."""
    lines = [re.sub(r'"[^"]*"', "_", line) for line in islice(_lines(text), _SAMPLE_LINES) if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines

    def regularity(separator: str) -> int:
        sizes = (len(line.split()) - 1 if separator == " " else line.count(separator) for line in lines)
        return max(Counter(filter(None, sizes)).values(), default=0)

    best = max("\t;|,", key=regularity)
    return " " if regularity(" ") > 2 * regularity(best) and regularity(" ") >= len(lines) / 2 else best


def _table_start(records: list[list[str]], width: int) -> int:
    """The position of the header, or else of the first line of values. Titles and comments come before it."""

    def spans(cells: list[str]) -> bool:
        return sum(map(bool, cells)) >= min(width - 1, 2) and _extent(cells) >= width - 1

    def holds_values(cells: list[str]) -> bool:
        return spans(cells) and any(map(hints.is_number, cells[min(width - 1, 1) :])) and not cells[0].startswith("#")

    first = next((place for place, cells in enumerate(records) if holds_values(cells)), None)
    if first is None and width > 1:  # symbols, perhaps beside numbered labels
        first = next((place for place, cells in enumerate(records) if spans(cells) and hints.is_number(cells[0])), None)
    if first is None:
        full = (place for place, cells in enumerate(records) if _extent(cells) >= width and cells[0][:1] != "#")
        return next(full, 0)
    for place in range(first - 1, -1, -1):
        cells = records[place]
        if cells[0].startswith("#"):
            if _extent(cells) == width > 1 and (hints.names_rows(cells[0]) or hints.names_categories(cells[0])):
                return place
        elif spans(cells):
            # Above a header there are only titles, so a second full line of text means that this one is values.
            above = [own for own in records[:place] if _extent(own) >= width and not own[0].startswith("#")]
            unlike_names = _extent(cells) < width or not all(cells[1:width]) or any(map(hints.is_number, cells))
            recurs = any(a == b != "" for line in records[first:] for a, b in zip(cells, line, strict=False))
            if not (above and (width > 3 or unlike_names or recurs)):
                return place
        elif place and spans(records[place - 1]) and any(map(hints.is_number, cells)):
            continue  # a short line of values, to be reported as such
    return first


def _has_header(records: list[list[str]]) -> bool:
    first, below = records[0], records[1:]
    if len(first) == 1 and first in below:
        return False
    if first[0] and (hints.names_rows(first[0]) or hints.names_categories(first[0])):
        return True

    def column(place: int) -> list[str]:
        return [cells[place] for cells in below if len(cells) > place and cells[place] not in hints.MISSING]

    def numeric(place: int) -> bool:
        return 2 * sum(map(hints.is_number, column(place))) > len(column(place))

    words = [place for place, cell in enumerate(first) if cell not in hints.MISSING and not hints.is_number(cell)]
    if (not below and words[1:]) or any(map(numeric, words)) or (not first[0] and not numeric(0)):
        return True
    if len(first) == 1:  # a column of symbols, whose first occurs only once
        if words and len(below) > 1 and len(first[0]) > max(map(len, column(0)), default=0):
            return True
        if words and hints.are_words(column(0)):
            raise InputError(_UNCLEAR)
        return False
    numbers = [cell for cell in first if hints.is_number(cell)]
    if hints.counts_up(numbers, 4) or (below and _extent(first) == _extent(below[0]) - 1 and not numeric(0)):
        return True  # a die's faces, or R's header
    values = pd.to_numeric(pd.Series([cell for cells in below for cell in cells[1:]]), errors="coerce")
    own = pd.to_numeric(pd.Series(numbers), errors="coerce")
    rising = len(own) >= 3 and own.is_monotonic_increasing and own.is_unique
    if (
        not first[0]
        or any(re.fullmatch(r"0\d+", cell) for cell in numbers[1:])
        or (len(below) >= 2 and len(own) >= 2 and own.min() > (1 if rising else 10) * values.max())
    ):
        raise InputError(_UNCLEAR)
    return False


def _refuse_ragged(body: str, separator: str, width: int, first_line: int) -> None:
    for number, cells in _records(body, separator):
        if len(cells) < width or _extent(cells) > width:
            raise InputError(
                f"line {first_line + number - 1} has {min(len(cells), _extent(cells))} cells where the table has "
                f"{width}, so the file is ragged or cut off."
            )


def _only_grouped_points(body: str, separator: str) -> bool:
    """Whether every number with a point could be like 1.200, which a spreadsheet may write for twelve hundred."""
    edge = re.escape(separator)
    dotted = re.finditer(rf'(?m)(?<={edge})[ "]*(\d+\.[\d.]*)[ "]*(?={edge}|$)', body)
    first = next(dotted, None)
    return first is not None and all(re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", one[1]) for one in (first, *dotted))
