"""Files of events out of trials, with a line for each group."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError, first_names
from ..files import PathLike, read_bytes, reading
from ..labels import repeat
from . import hints
from .flat.grids import Grid, read_grid
from .options import Options

# A capital X is R's title for its row numbers.
_EVENTS = r"events?|deaths?|cases?|success(es)?|hits|positives?|y|(?-i:x)"
_TRIALS = r"trials?|births?|pop(ulation)?|person.?years|at.?risk|exposure|total|size|tests|n"


def read_rates(
    path: PathLike,
    events: str | None = None,
    trials: str | None = None,
    *,
    failures: str | None = None,
    header: bool | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read the columns ``events`` and ``trials``, indexed by the groups' names if there are any.

    Parameters
    ----------
    path : path
    events, trials : str, optional
        The columns' titles. They are needed unless they are usual ones, such as deaths and births, or successes and
        failures. Two columns of numbers with no header are the events and the trials, the smaller being the events.
    failures : str, optional
        In place of `trials`, the column of trials that had no event.
    header, thousands, encoding, sheet : optional
        As in `read_counts`.
    """
    if trials is not None and failures is not None:
        raise InputError("Give trials or failures, not both.")
    options = Options(header=header, thousands=thousands, encoding=encoding, sheet=sheet)
    with reading(path := Path(path)):
        grid = read_grid(path, read_bytes(path), options)
        first, second, summed = _places(grid, events, trials, failures)
        frame = pd.DataFrame({"events": grid.cells[first], "trials": grid.cells[second]})
        frame.attrs["columns"] = [grid.names[first], f"{grid.names[first]} + " * summed + grid.names[second]]
        if summed:
            numbers = frame.apply(pd.to_numeric, errors="coerce")
            # A bad cell stays, for `rates` to name it.
            frame["trials"] = numbers.sum(axis=1).where(numbers["trials"] >= 0, frame["trials"])
        others = [place for place in range(grid.width) if place not in (first, second)]
        if (groups := _groups(grid, others)) is not None:
            frame.index = groups
        is_total = frame.index.astype(str).str.lower().isin(hints.TOTAL_NAMES)
        if is_total.sum() != 1:
            return frame
        numbers = frame.apply(pd.to_numeric, errors="coerce")
        return frame[~is_total] if np.all(numbers[is_total].iloc[0] >= numbers[~is_total].sum()) else frame


def _groups(grid: Grid, others: list[int]) -> pd.Index | None:
    """The first column of text that tells the lines apart, or all of them together, or else a first one of numbers."""
    if not (named := [place for place in others if grid.kinds[place] == "O"] or others[: 0 in others]):
        return None
    place = next((place for place in named if not repeat(grid.cells[place])), None)
    if place is None:
        first, *rest = (grid.labels(place) for place in named)
        return pd.Index(
            first.astype(str).str.cat([own.astype(str) for own in rest], ", ", "") if rest else first
        ).rename(None)
    return pd.Index(grid.labels(place)).rename(None if grid.titles is None else grid.names[place] or None)


def _places(grid: Grid, events: str | None, trials: str | None, failures: str | None) -> tuple[int, int, bool]:
    """The positions of the events and of the other column, and whether that is the failures."""
    first, second, third = (
        hints.titled(grid.names, usual) if name is None else grid.position(name)
        for name, usual in ((events, _EVENTS), (trials, _TRIALS), (failures, "failures?"))
    )
    numeric = [place for place, kind in enumerate(grid.kinds) if kind in "iuf" and not _is_label(grid, place)]
    other = third if failures is not None or second is None else second
    if other is None and grid.titles is None and len(numeric) == 2:
        low, high = numeric if (grid.cells[numeric[0]] > grid.cells[numeric[1]]).mean() < 0.5 else numeric[::-1]
        first, other = low if first is None else first, high
    # Beside the trials, one more column of numbers can only be the events. The reverse does not hold.
    if first is None and other in numeric and (other == second or failures):
        rest = [place for place, kind in enumerate(grid.kinds) if kind in "iuf" and place != other]
        first = rest[0] if len(rest) == 1 and rest[0] in numeric and (grid.cells[rest[0]] % 1 == 0).all() else None
    if first is None or other is None or first == other:
        raise InputError(
            f"say which of {first_names(grid.names, 12)} are the events (events=, --events), and which are all the "
            "trials, events included (trials=, --trials), or else the failures (failures=, --failures)."
        )
    return first, other, other == third and (failures is not None or second is None)


def _is_label(grid: Grid, place: int) -> bool:
    title = grid.names[place]
    described = hints.names_rows(title) or title == "X" or hints.names_measurement(title)
    return (described and not re.fullmatch(_TRIALS, title, re.IGNORECASE)) or hints.counts_up(
        grid.cells[place].head(200), 5
    )
