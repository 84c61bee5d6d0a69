"""Files of events out of trials, with a line for each group."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError, first_names
from ..files import PathLike, read_bytes, reading
from . import hints
from .grids import Grid, read_grid

_EVENTS = r"events?|deaths?|cases?|success(es)?|hits|positives?|y|x"
_TRIALS = r"trials?|births?|pop(ulation)?|person.?years|at.?risk|exposure|total|size|tests|n"
_THE_REST = r"fail|miss|surviv|negative|control|alive|loss|tails|^no$|^non|other"


def read_rates(
    path: PathLike,
    events: str | None = None,
    trials: str | None = None,
    *,
    header: bool | None = None,
    thousands: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read the columns ``events`` and ``trials``, indexed by the groups' names if there are any.

    Their own names are needed unless they are usual ones, such as deaths and births, or the only two numeric ones.
    """
    with reading(path := Path(path)):
        grid = read_grid(path, read_bytes(path), header=header, thousands=thousands, sheet=sheet)
        titles = grid.names or [""] * len(grid.columns)
        first, second = _places(grid, events, trials)
        frame = pd.DataFrame({"events": grid.columns[first], "trials": grid.columns[second]})
        frame.attrs["columns"] = [titles[first] or first, titles[second] or second]
        others = [place for place in range(len(titles)) if place not in (first, second)]
        if named := [place for place in others if grid.columns[place].dtype.kind == "O"] or others[: 0 in others]:
            place = next((place for place in named if grid.columns[place].is_unique), None)
            joined = [grid.labels(place).astype(str) for place in named]
            labels = (
                joined[0].str.cat(joined[1:], ", ", "")
                if place is None and joined[1:]
                else grid.labels(named[0] if place is None else place)
            )
            frame.index = pd.Index(labels, name=None if place is None else titles[place] or None)
        is_total = frame.index.astype(str).str.lower().isin(hints.TOTAL_NAMES)
        numbers = frame.apply(pd.to_numeric, errors="coerce")
        if is_total.sum() == 1 and np.all(numbers[is_total].iloc[0] >= numbers[~is_total].sum()):
            return frame[~is_total]
        return frame


def _places(grid: Grid, events: str | None, trials: str | None) -> tuple[int, int]:
    first, second = (
        hints.titled(grid.names, usual) if name is None else grid.position(name)
        for name, usual in ((events, _EVENTS), (trials, _TRIALS))
    )
    if first is not None and second is not None:
        return first, second
    titles = grid.names or ["unnamed"] * len(grid.columns)
    numeric = [place for place, column in enumerate(grid.columns) if column.dtype.kind in "iuf" and titles[place]]
    if len(numeric) == 2:
        low, high = numeric if (grid.columns[numeric[0]] > grid.columns[numeric[1]]).mean() < 0.5 else numeric[::-1]
        doubtful = any(
            hints.names_rows(titles[own]) or re.search(_THE_REST, titles[own], re.IGNORECASE) for own in numeric
        )
        if first in (None, low) and second in (None, high) and not doubtful:
            return low, high
    names = first_names(grid.names or range(len(titles)), 12)
    raise InputError(f"say which of {names} are the events and all the trials, events included (--events, --trials).")
