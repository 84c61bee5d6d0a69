"""How results print, in a terminal and in Jupyter."""

import html
from collections.abc import Mapping

import pandas as pd

from ..data.errors import shortened


class Printable:
    """Shows its `repr` in Jupyter as it is, with users' labels escaped."""

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def plain(value: object) -> str:
    """Text with control characters spelled out, so that a label cannot command a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def table_text(frame: pd.DataFrame, formats: Mapping[str, str] | str) -> str:
    """Lay out a table, with numbers to the right in their `formats` and text to the left. Long labels are shortened."""

    def column(title: object, values: pd.Series | pd.Index, spec: str | None) -> list[str]:
        if spec is None:
            cells = [plain(", ".join(map(str, value)) if isinstance(value, list) else value) for value in values]
        else:
            cells = ["" if pd.isna(value) else format(value, spec) for value in values]
        cells = [shortened(plain(title)), *(map(shortened, cells) if isinstance(values, pd.Index) else cells)]
        width = max(map(len, cells))
        return [cell.ljust(width) if spec is None else cell.rjust(width) for cell in cells]

    columns = [column(frame.index.name or "", frame.index, None)]
    for title, values in frame.items():
        columns.append(column(title, values, formats if isinstance(formats, str) else formats.get(title)))
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
