"""Files of ratings: records, pairs to predict, and matrices with gaps."""

import io
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, first_names
from ..files import PathLike, as_text, read_bytes, reading
from . import hints
from .flat.grids import grid_of_text, read_grid
from .options import Options

_USUAL = (
    r"(user|customer|row|person).?(id)?",
    r"(movie|item|product|col(umn)?|film).?(id)?",
    r"rating|value|score|stars",
)


def rating_columns(names: list[str], size: int = 3) -> list[int] | None:
    """The positions of the row, the column and the value. Those without a usual name take what is left, in order,
    if nothing but an unnamed index or a timestamp is over."""
    places = [hints.titled(names, usual) for usual in _USUAL]
    left = [
        k for k, name in enumerate(names) if k not in places and not re.fullmatch("|timestamp|date|time", name.lower())
    ]
    if (missing := places[:size].count(None)) and not missing <= len(left) <= places.count(None):
        return None
    return [left.pop(0) if place is None else place for place in places[:size]]


def has_usual_names(names: list[str]) -> bool:
    return sum(hints.titled(names, usual) is not None for usual in _USUAL) >= 2


def read_ratings(
    path: PathLike | Iterable[PathLike],
    *,
    columns: Iterable[str] | None = None,
    header: bool | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read (row, column, value) records from one or more files, or a folder of the Netflix Prize's.

    A file is a flat table, MovieLens's ``u.data``, ``ratings.dat`` or ``ratings.csv``, or the Netflix Prize's list of
    users under each movie. `columns` names the three to use, unless they have usual names or are the only ones.
    """
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(each) for each in path]
    paths = [file for each in paths for file in (sorted(each.glob("mv_*.txt")) if each.is_dir() else [each])]
    if not paths:
        raise InputError("There are no files of ratings there; in a folder they are named mv_*.txt.")
    named, options = list(columns or ()), Options(header=header, thousands=thousands, encoding=encoding, sheet=sheet)
    return pd.concat([_ratings(each, named, options) for each in paths], ignore_index=True)


def _ratings(path: Path, columns: list[str], options: Options) -> pd.DataFrame:
    with reading(path):
        raw = read_bytes(path)
        if re.match(rb"\d+:\r?\n", raw):
            return _netflix(path, raw)
        if re.match(rb"\d+::\d+::", raw):
            grid = grid_of_text(as_text(path, raw).replace("::", ","), Options(header=False))
        else:
            # MovieLens's u.data has no header, and its first line may well be its largest.
            bare = re.match(rb"(\d+\t){3}\d{9,}", raw) and options.header is None
            grid = read_grid(path, raw, replace(options, header=False) if bare else options).without_total()
        names = ["0", "1", "2", "timestamp", "4", "5"][: grid.width] if grid.titles is None else grid.names
        places = [grid.position(name) for name in columns] or rating_columns(names) or []
        if len(places) != 3:
            raise InputError(
                f"say which three of {first_names(names, 12)} are the row, the column and the value (--columns)."
            )
        frame = pd.DataFrame(
            {"row": grid.labels(places[0]), "column": grid.labels(places[1]), "value": grid.cells[places[2]]}
        )
        if not columns and any(grid.kinds[k] == "f" and (grid.cells[k] % 1 > 0).any() for k in places[:2]):
            raise InputError("its labels are fractions. If it is a matrix, pass --matrix; if not, name its --columns.")
        return frame


def read_pairs(path: PathLike, encoding: str | None = None) -> tuple[pd.Series, pd.Series]:
    """Rows and columns to predict."""
    with reading(path := Path(path)):
        grid = read_grid(path, raw := read_bytes(path), Options(encoding=encoding))
        # Nothing but its titles sets a header apart from lines of text.
        if grid.titles is None and hints.titled(list(map(str, grid.cells.iloc[0])), _USUAL[0]) is not None:
            grid = read_grid(path, raw, Options(header=True, encoding=encoding))
        if (places := rating_columns(grid.names[:2] if grid.titles is None else grid.names, 2)) is None:
            raise InputError("it needs just a row and a column on each line, or the titles user and item.")
    return grid.labels(places[0]), grid.labels(places[1])


def read_matrix(path: PathLike, **options: Any) -> pd.DataFrame:
    """A matrix with gaps. Its first column names the rows if it is text, is headed as a label, or counts up."""
    with reading(path := Path(path)):
        grid = read_grid(path, read_bytes(path), Options(**options)).without_total()
    frame, first = grid.to_frame(), grid.cells[0]
    titled = hints.names_rows(grid.names[0]) or hints.titled(grid.names[:1], _USUAL[0]) == 0
    if titled or first.dtype.kind == "O" or (len(first) >= 10 and first.is_monotonic_increasing and first.is_unique):
        return frame.iloc[:, 1:].set_axis(pd.Index(frame.iloc[:, 0]))
    return frame


def _netflix(path: Path, raw: bytes) -> pd.DataFrame:
    """A line ``movie:`` is followed by lines ``user,rating,date``."""
    with reading(path, "Netflix Prize"):
        lines = pd.read_csv(
            io.BytesIO(raw.replace(b":", b",-1,")), header=None, usecols=[0, 1], dtype=np.int32
        ).to_numpy()
    titles = lines[:, 1] < 0
    movies = lines[titles, 0][np.cumsum(titles)[~titles] - 1]
    return pd.DataFrame({"row": lines[~titles, 0], "column": movies, "value": lines[~titles, 1].astype(np.int8)})
