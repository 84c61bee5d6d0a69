"""Numbers that were written as text, in any locale."""

import re

import numpy as np
import pandas as pd

from ...errors import InputError
from .. import hints


def as_numbers(texts: dict[int, pd.Series], thousands: str | None, has_fractions: bool = False) -> dict[int, pd.Series]:
    """Those of the text columns that hold only numbers, converted. One convention for commas and points serves all.

    `has_fractions` says that the table's other columns have decimal points.
    """
    converted, written = {}, {}
    for place, column in texts.items():
        if all(map(_is_number_or_gap, column.head(20).dropna())):
            if not column.hasnans and (column.str.isdecimal() & (column.str.len() < 19)).all():
                codes, cells = pd.factorize(column)  # labels repeat, and each is then converted once
                converted[place] = pd.Series(cells.astype(np.int64).to_numpy()[codes], column.index)
                continue
            cells = column.dropna().unique()
            if all(map(_is_number_or_gap, cells)) and not any("%" in cell for cell in cells):
                written[place] = [cell for cell in cells if cell not in hints.MISSING]
    # Names such as 1.100 in the first column say nothing about the counts.
    marked = [
        cell for place, cells in written.items() for cell in cells if re.search("[.,]", cell) and (place or "," in cell)
    ]
    grouping = _grouping(marked, has_fractions) if thousands is None and marked else thousands or ""
    plain = str.maketrans({",": ".", **dict.fromkeys(f"{grouping}' \xa0\u202f")})
    for place in written:
        cells = texts[place].where(~texts[place].isin(hints.MISSING))
        numbers = pd.to_numeric(
            cells.map(lambda cell: cell.translate(plain), na_action="ignore").astype(object), errors="coerce"
        )
        if numbers.count() == cells.count():
            converted[place] = numbers if numbers.dtype.kind in "iuf" else numbers.astype(float)
    return converted


def _is_number_or_gap(cell: str) -> bool:
    return cell in hints.MISSING or hints.is_number(cell)


def is_grouped(cell: str, mark: str = ".") -> bool:
    """Whether the mark could stand between thousands, as in 1.200."""
    other = "," if mark == "." else "."
    return re.fullmatch(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d+)?", cell) is not None


def _grouping(cells: list[str], has_decimal_points: bool) -> str:
    """The mark between thousands, or nothing if every mark is a decimal one."""
    for mark, other in (",.", ".,"):
        own = [cell for cell in cells if mark in cell]
        if own and all(is_grouped(cell, mark) for cell in own):
            if any(cell.count(mark) > 1 or other in cell for cell in own) or (mark == "," and has_decimal_points):
                return mark
            # The other mark is a decimal one wherever it does not group by threes, and a file has only one such.
            if any(other in cell and not is_grouped(cell, other) for cell in cells):
                return mark
            raise InputError(
                f"{own[0]!r} may hold a thousands separator or a decimal mark. "
                f"Say which with thousands={mark!r} or thousands='' (--thousands)."
            )
    return ""
