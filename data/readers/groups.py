"""Files that give a label to each row of a table."""

from pathlib import Path

import pandas as pd

from ..errors import InputError, first_names
from ..files import PathLike, as_text, read_bytes, reading
from ..labels import positions_in
from .flat.grids import Grid, is_binary, read_grid
from .options import Options


def read_groups(path: PathLike, rows: pd.Index, column: str | None = None, encoding: str | None = None) -> pd.Series:
    """Each row's label, from a sheet that names the rows, or from a file with one label a line in their order.

    `column` is the title of the labels, if the sheet has several columns to choose from.
    """
    with reading(path := Path(path)):
        raw = read_bytes(path)
        lines = [] if is_binary(raw) else [line.strip() for line in as_text(path, raw, encoding).splitlines()]
        lines = list(filter(None, lines))
        # Lines that name the rows all differ, so these are plain labels, even if they hold commas or spaces.
        if column is None and len(set(lines)) < len(lines) == len(rows):
            return pd.Series(lines, rows)
        grid = read_grid(path, raw, Options(header=True, encoding=encoding))
        if (positions_in(rows, grid.names[:1]) >= 0).any() or (grid.width == 1 and len(grid.cells) < len(rows)):
            grid = read_grid(path, raw, Options(header=False, encoding=encoding))
        if grid.width > 1:
            return _by_name(grid, rows, column)
        if len(grid.cells) != len(rows):
            raise InputError(f"it has {len(grid.cells):,} labels for {len(rows):,} rows.")
        return grid.labels(0).set_axis(rows)


def _by_name(grid: Grid, rows: pd.Index, column: str | None) -> pd.Series:
    found = [positions_in(pd.Index(grid.labels(place)), rows) for place in range(grid.width)]
    key = max(range(grid.width), key=lambda place: (found[place] >= 0).sum())
    if len(missing := rows[found[key] < 0]):
        raise InputError(f"it has no line for the rows {first_names(missing)}; a column must hold the rows' names.")
    names = pd.Index(grid.labels(key))
    if len(repeated := names[names.duplicated()].intersection(names[found[key]])):
        raise InputError(f"it names {first_names(repeated)} more than once.")
    others = [place for place in range(grid.width) if place != key and grid.names[place]]
    if column is None and len(others) != 1:
        titles = first_names((grid.names[place] for place in others), 12)
        raise InputError(f"say which of {titles} holds the labels, as in FILE:COLUMN.")
    return grid.labels(others[0] if column is None else grid.position(column)).iloc[found[key]].set_axis(rows)
