"""A grid's columns of counts as one array."""

from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from .. import hints
from ..flat.grids import Grid


def values_in(grid: Grid, places: list[int]) -> np.ndarray:
    """It holds objects if any cell is text, so that the bad cell can be named."""
    cells, kinds = grid.cells.iloc[:, places], {grid.kinds[place] for place in places}
    if not kinds <= set("biuf"):
        for place in (place for place in places if grid.kinds[place] == "O"):
            if (percent := cells[place].astype(str).str.endswith("%")).any():
                raise InputError(f"{cells[place][percent].iloc[0]!r} is a percentage. The models need the counts.")
        return cells.where(~cells.isin(hints.MISSING)).to_numpy(object)
    if not all(isinstance(dtype, np.dtype) for dtype in set(cells.dtypes.tolist())):
        return cells.to_numpy(float, na_value=np.nan)
    if kinds == {"i"} and len(cells) > 100 * len(places):
        # Small whole numbers take an eighth of the room, and of the time.
        arrays = [column.to_numpy() for _, column in cells.items()]
        small = [own.astype(np.uint8) if np.bitwise_or.reduce(own) >> 8 == 0 else own for own in arrays]
        return np.ascontiguousarray(np.array(small).T)
    return cells.to_numpy()


def filled(values: np.ndarray, lines: Any, columns: Any, blanks: str | None) -> np.ndarray:
    if values.dtype.kind in "biu" or not (missing := pd.isna(values)).any():
        return values
    if blanks == "zero":
        return np.where(missing, 0, values)
    line, column = (
        k if own is None else own[k] for k, own in zip(np.argwhere(missing)[0], (lines, columns), strict=True)
    )
    raise InputError(
        f"the cell at {str(line)!r}, {str(column)!r} is missing. If blank and NA cells are zeros, pass "
        "blanks='zero' (--blanks)."
    )
