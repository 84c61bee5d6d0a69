"""Any flat file as a grid of named columns: delimited text, Excel or Parquet."""

import io
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError, first_names, optional, require_choice
from ..files import PathLike, as_text, read_bytes, reading
from . import delimited, hints

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Grid(NamedTuple):
    """Columns hold numbers wherever every cell is one, and text otherwise."""

    names: list[str] | None
    columns: list[pd.Series]
    #: The columns before any were converted, since names can look like numbers.
    written: list[pd.Series]

    @property
    def first(self) -> pd.Series:
        return self.written[0]

    def position(self, name: str | int) -> int:
        """Of the column with this name, in any case; or with this number, from 0, if there are no names."""
        names = [own.lower() for own in self.names or map(str, range(len(self.columns)))]
        if str(name).lower() not in names:
            raise InputError(f"there is no column {name!r}; there are {first_names(self.names or names, 12)}.")
        exact = self.names is not None and name in self.names
        return self.names.index(name) if exact else names.index(str(name).lower())  # type: ignore[union-attr,arg-type]

    def labels(self, place: int) -> pd.Series:
        """A column as labels: whole numbers if it holds nothing else and none has a leading zero, else text."""
        column, written = self.columns[place], self.written[place]
        if column.dtype.kind in "if" and written.dtype.kind == "O":
            return (
                column.astype(int) if written.str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.0)?", na=False).all() else written
            )
        return column.astype(int) if column.dtype.kind == "f" and (column % 1 == 0).all() else column

    def without_total(self) -> Grid:
        """Without a last line that a spreadsheet added, where that cannot be a record."""
        if len(self.first) < 2 or str(self.first.iloc[-1]).lower() not in hints.TOTAL_NAMES - {"all"}:
            return self
        first = _as_numbers([self.first[:-1]], "")
        return Grid(self.names, first + [own[:-1] for own in self.columns[1:]], [own[:-1] for own in self.written])

    def to_frame(self) -> pd.DataFrame:
        frame = pd.concat([self.labels(0), *self.columns[1:]], axis=1, ignore_index=True)
        return frame.set_axis(self.names, axis=1) if self.names else frame


def is_binary(raw: bytes) -> bool:
    return raw.startswith((b"PAR1", *_WORKBOOKS))


def read_grid(
    path: Path, raw: bytes, *, header: bool | None = None, thousands: str | None = None, sheet: str | None = None
) -> Grid:
    if raw.startswith(b"PAR1"):
        optional("pyarrow", "parquet")
        with reading(path, "Parquet"):
            frame = pd.read_parquet(io.BytesIO(raw))
        return grid_of(frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index(allow_duplicates=True))
    text = _sheet_as_text(path, raw, sheet) if raw.startswith(_WORKBOOKS) else as_text(path, raw)
    return grid_of_text(text, header, thousands)


def grid_of_text(text: str, header: bool | None = None, thousands: str | None = None) -> Grid:
    names, frame = delimited.split(text, header)
    columns = [column.str.strip() if column.dtype.kind == "O" else column for _, column in _typed(frame).items()]
    if names is not None:
        if len(names) < len(columns):
            raise InputError(f"its header has {len(names)} names for {len(columns)} columns, so it is ragged.")
        # A spreadsheet saves every column that was ever touched, with no name and no values.
        kept = [place for place, name in enumerate(names) if name or columns[place].notna().any()]
        names, columns = [names[place] for place in kept], [columns[place] for place in kept]
    return Grid(names, _as_numbers(columns, thousands), columns)


def _typed(frame: pd.DataFrame) -> pd.DataFrame:
    """Anything that the parser took for neither numbers nor text goes back to text."""
    return frame.astype({name: "str" for name, kind in frame.dtypes.items() if kind in (bool, object)})


def grid_of(frame: pd.DataFrame) -> Grid:
    columns = [column.reset_index(drop=True) for _, column in frame.items()]
    if not columns:
        raise InputError("it is empty.")
    return Grid([str(name) for name in frame.columns], columns, columns)


def read_table(
    path: PathLike, *, header: bool | None = None, thousands: str | None = None, sheet: str | None = None
) -> pd.DataFrame:
    """Any flat file as a DataFrame, read as `read_counts` reads it."""
    with reading(path := Path(path)):
        return read_grid(path, read_bytes(path), header=header, thousands=thousands, sheet=sheet).to_frame()


def _sheet_as_text(path: Path, raw: bytes, sheet: str | None) -> str:
    optional("python_calamine", "excel")
    with reading(path, "Excel"):
        sheets = pd.read_excel(io.BytesIO(raw), None, header=None, dtype=object, engine="calamine", na_filter=False)
    filled = {name: cells for name, cells in sheets.items() if cells.size}
    if sheet not in filled and (sheet is not None or len(filled) != 1):
        raise InputError(
            f"its filled sheets are {first_names(filled, 12) or 'none'}. Choose one with sheet= (--sheet)."
        )
    return filled[sheet or next(iter(filled))].to_csv(index=False, header=False)


def _as_numbers(columns: list[pd.Series], thousands: str | None) -> list[pd.Series]:
    """Convert the text columns that hold only numbers. One convention for commas and points serves the file."""
    columns, written = list(columns), {}
    for place, column in enumerate(columns):
        if column.dtype.kind == "O" and all(map(_is_number_or_gap, column.head(20).dropna())):
            if not column.hasnans and column.str.isdecimal().all() and column.str.len().max() < 19:
                columns[place] = column.astype(np.int64)
                continue
            cells = column.dropna().unique()
            if all(map(_is_number_or_gap, cells)) and not any("%" in cell for cell in cells):
                written[place] = [cell for cell in cells if cell not in hints.MISSING]
    # Names such as 1.100 in the first column say nothing about the counts.
    marked = [
        cell for place, cells in written.items() for cell in cells if re.search("[.,]", cell) and (place or "," in cell)
    ]
    grouping = (
        _grouping(marked, any(column.dtype.kind == "f" and (column % 1 > 0).any() for column in columns))
        if thousands is None and marked
        else thousands or ""
    )
    require_choice("thousands", grouping, (",", ".", ""))
    plain = str.maketrans({",": ".", **dict.fromkeys(f"{grouping}' \xa0\u202f")})
    for place in written:
        cells = columns[place].where(~columns[place].isin(hints.MISSING))
        numbers = pd.to_numeric(
            cells.str.translate(plain) if marked or cells.str.contains(r"[^\d.]").any() else cells, errors="coerce"
        )
        columns[place] = numbers if numbers.count() == cells.count() else columns[place]
    return columns


def _is_number_or_gap(cell: str) -> bool:
    return cell in hints.MISSING or hints.is_number(cell)


def _grouping(cells: list[str], has_decimal_points: bool) -> str:
    """The mark between thousands, or nothing if every mark is a decimal one."""
    for mark, other in (",.", ".,"):
        own = [cell for cell in cells if mark in cell]
        if own and all(re.fullmatch(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d+)?", cell) for cell in own):
            if (
                any(cell.count(mark) > 1 for cell in own)
                or any(other in cell for cell in own)
                or (mark == "," and has_decimal_points)
            ):
                return mark
            # The other mark is a decimal one wherever it does not group by threes, and a file has only one such.
            if any(other in cell and not re.search(rf"^[1-9]\d{{0,2}}\{other}\d{{3}}$", cell) for cell in cells):
                return mark
            raise InputError(
                f"{own[0]!r} may hold a thousands separator or a decimal mark. "
                f"Say which with thousands={mark!r} or thousands='' (--thousands)."
            )
    return ""


def as_matrix(columns: list[pd.Series]) -> np.ndarray:
    """Columns side by side. It holds objects if any is text, so that the bad cell can be named."""
    if all(column.dtype.kind in "biuf" for column in columns):
        arrays = [column.to_numpy(float) if column.hasnans else column.to_numpy() for column in columns]
        # Small whole numbers take an eighth of the room, and of the time.
        small = [
            own.astype(np.uint8) if own.dtype.kind == "i" and np.bitwise_or.reduce(own) >> 8 == 0 else own
            for own in arrays
        ]
        return np.ascontiguousarray(np.array(small).T)
    for column in (column for column in columns if column.dtype.kind == "O"):
        if (percent := column.astype(str).str.endswith("%")).any():
            raise InputError(f"{column[percent].iloc[0]!r} is a percentage. The models need the counts.")
    return np.stack([column.where(~column.isin(hints.MISSING)).to_numpy(object) for column in columns], 1)
