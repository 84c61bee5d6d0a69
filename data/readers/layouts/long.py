"""Long tables, with a line for each row, category and count."""

import re

import numpy as np
import pandas as pd
from scipy import sparse

from ...cells import checked_table
from ...errors import InputError, first_names
from .. import hints
from ..flat.grids import Grid
from ..options import Options
from .assembly import Found
from .values import filled, values_in


def titles_counts(title: str) -> bool:
    return re.fullmatch(r"counts?|n|freq(uency)?|abundance|reads|values?|number", title, re.IGNORECASE) is not None


def as_long(grid: Grid) -> Grid | None:
    """The columns in the order row, category, count, if that is what they are."""
    if grid.width != 3:
        return None
    if not grid.is_text(2):
        return grid if grid.is_text(1) or (titles_counts(grid.names[2]) and not grid.cells[0].is_unique) else None
    # Where the first column names each line, a last one of text is only a note on it.
    place = next((place for place in (0, 1) if titles_counts(grid.names[place]) and not grid.is_text(place)), None)
    return None if place is None or grid.cells[1 - place].is_unique else grid.with_columns([1 - place, 2, place])


def refuse_if_perhaps_long(grid: Grid) -> None:
    if grid.width == 3 and not grid.is_text(2) and not grid.cells[0].head(1000).is_unique:
        pairs = pd.MultiIndex.from_frame(grid.cells[[0, 1]])
        if len(pairs) >= 12 and pairs.is_unique and all(2 * len(level) <= len(pairs) for level in pairs.levels):
            raise InputError(
                "it may list (row, category, count), or be a table of three columns. For the first, head the last "
                "column 'count'; for the second, pass metadata=[] (--metadata)."
            )
    if 3 < grid.width < 100 and (counted := list(filter(titles_counts, grid.names))) and counted[0] not in ("n", "N"):
        labels = [place for place in range(grid.width) if grid.is_text(place) and not grid.cells[place].is_unique]
        if len(labels) > 1 and labels[0] < 3:
            raise InputError(
                f"it may list a row, a category and their {counted[0]!r} among other columns. If so, name those others "
                "in metadata=[...]; if every numeric column is a category, pass metadata=[] (--metadata)."
            )


def found_in_long(grid: Grid, options: Options) -> Found:
    labels = [grid.labels(place) for place in (0, 1)]
    if any(own.hasnans for own in labels):
        raise InputError("a line lacks its row or its category.")
    (line, lines), (column, columns) = map(pd.factorize, labels)
    if options.repeats != "sum" and (again := pd.Index(line * len(columns) + column).duplicated()).any():
        pair = [own.iloc[again.argmax()] for own in labels]
        raise InputError(f"the pair {first_names(pair)} repeats. To add up repeats, pass repeats='sum' (--repeats).")
    pairs = pd.Index(labels[0].astype(str) + ", " + labels[1].astype(str)) if grid.kinds[2] != "i" else None
    values = filled(values_in(grid, [2]), pairs, pd.Index(["count"]), options.blanks)
    values = checked_table(values, pairs, ["count"]).matrix.toarray()[:, 0]  # names any bad cell
    first, second = grid.names[:2]
    swapped = hints.names_categories(first) or (
        hints.names_rows(second) and not hints.names_rows(first) and not hints.names_categories(second)
    )
    if swapped if options.transpose is None else options.transpose:
        lines = lines.astype(str)
    else:
        columns = columns.astype(str)
    matrix = sparse.csr_array((values.astype(np.float64), (line, column)))
    return Found(f"{grid.format}, long", matrix, lines, columns, transposed=swapped)
