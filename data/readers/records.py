"""Files with one record a line: events out of trials, and ratings."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError, first_names
from ..files import PathLike, as_text, read_bytes, reading
from . import hints
from .grids import grid_of_text, read_grid

_EVENTS = r"events?|deaths?|cases?|success(es)?|hits|positives?|y|x"
_TRIALS = r"trials?|births?|pop(ulation)?|person.?years|at.?risk|exposure|total|size|tests|n"
_ROWS, _COLUMNS = r"(user|customer|row|person).?(id)?", r"(movie|item|product|col(umn)?|film).?(id)?"
_VALUES = r"rating|value|score|stars"


def _titled(names: list[str] | None, pattern: str) -> int | None:
    found = [place for place, name in enumerate(names or ()) if re.fullmatch(pattern, name, re.IGNORECASE)]
    return found[0] if len(found) == 1 else None


def read_rates(
    path: PathLike,
    events: str | None = None,
    trials: str | None = None,
    *,
    header: bool | None = None,
    thousands: str | None = None,
) -> pd.DataFrame:
    """Read the columns ``events`` and ``trials``, indexed by the first column of text if there is one.

    Their own names are needed unless they are usual ones, such as deaths and births, or the only two numeric ones.
    """
    with reading(path := Path(path)):
        grid = read_grid(path, read_bytes(path), header=header, thousands=thousands)
        places = [
            _titled(grid.names, usual) if name is None else grid.position(name)
            for name, usual in ((events, _EVENTS), (trials, _TRIALS))
        ]
        numeric = [place for place, column in enumerate(grid.columns) if column.dtype.kind in "iuf"]
        numeric = [place for place in numeric if grid.names is None or grid.names[place]]
        if None in places and len(numeric) == 2:
            fewer = (grid.columns[numeric[0]] > grid.columns[numeric[1]]).mean() < 0.5
            guess: list[int | None] = [*(numeric if fewer else numeric[::-1])]
            places = guess if all(place in (None, own) for place, own in zip(places, guess, strict=True)) else places
        if places[0] is None or places[1] is None:
            names = first_names(grid.names or range(len(grid.columns)), 12)
            raise InputError(f"say which of {names} are the events and the trials (--events, --trials).")
    others = [place for place in range(len(grid.columns)) if place not in places]
    named = [place for place in others if place not in numeric] or [place for place in others if place == 0]
    titles = grid.names or [""] * len(grid.columns)
    frame = pd.DataFrame({"events": grid.columns[places[0]], "trials": grid.columns[places[1]]})
    frame.attrs["columns"] = [titles[places[0]] or places[0], titles[places[1]] or places[1]]
    if named:
        frame.index = pd.Index(grid.labels(named[0]), name=titles[named[0]] or None)
    is_total = frame.index.astype(str).str.lower().isin(hints.TOTAL_NAMES)
    if is_total.sum() == 1 and np.all(frame[is_total].iloc[0] == frame[~is_total].sum()):
        return frame[~is_total]
    return frame


def rating_columns(names: list[str] | None) -> list[int] | None:
    """The positions of the row, the column and the value, if each has one of its usual names."""
    places = [place for usual in (_ROWS, _COLUMNS, _VALUES) if (place := _titled(names, usual)) is not None]
    return places if len(places) == 3 else None


def read_ratings(
    path: PathLike | Iterable[PathLike], *, columns: Iterable[str] | None = None, header: bool | None = None
) -> pd.DataFrame:
    """Read (row, column, value) records from one or more files, or a folder of the Netflix Prize's.

    A file is a flat table, MovieLens's ``u.data``, ``ratings.dat`` or ``ratings.csv``, or the Netflix Prize's list of
    users under each movie. `columns` names the three to use; by default they are the usual names, or the first three.
    """
    paths = [Path(path)] if isinstance(path, str | Path) else [Path(each) for each in path]  # type: ignore[union-attr]
    paths = [file for each in paths for file in (sorted(each.glob("mv_*.txt")) if each.is_dir() else [each])]
    if not paths:
        raise InputError("There are no files of ratings there; in a folder they are named mv_*.txt.")
    return pd.concat([_ratings(each, columns and list(columns), header) for each in paths], ignore_index=True)  # type: ignore[arg-type]


def _ratings(path: Path, columns: list[str] | None, header: bool | None) -> pd.DataFrame:
    with reading(path):
        raw = read_bytes(path)
        if re.match(rb"\d+:\r?\n", raw):
            return _netflix(path, raw)
        if re.match(rb"\d+::\d+::", raw):
            grid = grid_of_text(as_text(path, raw).replace("::", ","), False)
        else:
            # MovieLens's u.data has no header, and its first line may well be its largest.
            bare = re.match(rb"(\d+\t){3}\d{9,}", raw) and header is None
            grid = read_grid(path, raw, header=False if bare else header)
        places = [grid.position(name) for name in columns or ()] or rating_columns(grid.names)
        if places is None:
            named = [place for place in range(len(grid.columns)) if grid.names is None or grid.names[place]]
            places = [*named[:3]] if len(named) == 3 or (grid.names is None and len(named) == 4) else []
        if len(places) != 3:
            names = first_names(grid.names or range(len(grid.columns)), 12)
            raise InputError(f"say which three of {names} are the row, the column and the value (--columns).")
    row, column, value = places
    return pd.DataFrame({"row": grid.labels(row), "column": grid.labels(column), "value": grid.columns[value]})


def read_pairs(path: PathLike) -> tuple[pd.Series, pd.Series]:
    """Rows and columns to predict: those with the usual names, or the first two."""
    with reading(path := Path(path)):
        grid = read_grid(path, raw := read_bytes(path))
        if grid.names is None and re.fullmatch(_ROWS, str(grid.first.iloc[0]), re.IGNORECASE):
            grid = read_grid(path, raw, header=True)  # nothing else sets a header apart from lines of text
        row, column = (_titled(grid.names, usual) for usual in (_ROWS, _COLUMNS))
        if len(grid.columns) < 2:
            raise InputError("it needs a row and a column on each line.")
    return (
        (grid.labels(0), grid.labels(1)) if row is None or column is None else (grid.labels(row), grid.labels(column))
    )


def read_matrix(path: PathLike, *, header: bool | None = None) -> pd.DataFrame:
    """A matrix with gaps. Its first column names the rows if it is text, or headed as a label."""
    with reading(path := Path(path)):
        grid = read_grid(path, read_bytes(path), header=header)
    frame = grid.to_frame()
    if grid.columns[0].dtype.kind == "O" or (grid.names and hints.names_rows(grid.names[0])):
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
