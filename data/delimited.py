"""Read a table of counts from CSV or TSV."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from .counts import Counts
from .errors import InputError

# What the corner cell calls the first column decides how the table is laid out.
_CATEGORY_WORDS = r"taxa|taxon|taxonomy|otus?|asvs?|genus|genera|species|features?|category|categories"
_ROW_WORDS = (
    r"|samples?|rows?|columns?|die|dice|sites?|plots?|documents?|docs?|subjects?|patients?|person|index|position|year"
)
_TOTAL_WORDS = r"(?:grand |row |column )?(?:totals?|sums?|all):?"
_SUFFIX = r"[ _.-]?(ids?|names?|number|no)?"


def read_delimited(path: Path, text: str, transpose: bool | None) -> Counts:
    """If `transpose` is None, the corner cell says whether the lines are categories."""
    try:
        frame, corner = _parse(text)
        if transpose is None:
            transpose = _is_word(corner, _CATEGORY_WORDS)
        return _without_totals(Counts(frame.T if transpose else frame))
    except (InputError, pd.errors.ParserError, csv.Error) as error:
        raise InputError(f"{path}: {str(error).strip()}") from None


def _parse(text: str) -> tuple[pd.DataFrame, str]:
    """The table as the file lays it out, and its corner cell."""
    separator = _separator(text)
    records = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    filled = (record for record in records if any(cell.strip() for cell in record))
    # Titles and comments fill one cell; a header fills more.
    header = next((record for record in filled if sum(bool(cell.strip()) for cell in record) > 1), None)
    header_end = records.line_num
    first = next(filled, None)
    if header is None or first is None:
        raise InputError("expected a header line and rows of counts, separated by commas or tabs.")
    header = [cell.strip() for cell in header]
    if len(first) == len(header) + 1 and first[-1].strip():
        header.insert(0, "")  # R leaves out the corner cell
    declared = _is_word(header[0], _ROW_WORDS) or _is_word(header[0], _CATEGORY_WORDS)
    column = [first[0], *(record[0] for record in islice(filled, 99))]
    named = declared or sum(map(_is_number, column)) < len(column) / 2
    if not declared and _looks_like_counts(header[named:]):
        raise InputError(
            f"line {header_end} holds numbers, not names. Add a header line above it or, if these are the "
            "categories' names, a first column headed 'id'."
        )
    if not named and _counts_up(column, at_least=5):
        raise InputError(f"the first column, {header[0]!r}, counts up by one. If it names the rows, head it 'id'.")

    frame = pd.read_csv(
        io.StringIO(text, newline=None),
        sep=separator,
        header=None,
        skiprows=header_end,
        skipinitialspace=True,
        dtype={0: str} if named else None,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    ).dropna(how="all")
    if separator != "," and not frame.select_dtypes(float).empty:
        _refuse_thousands_points(text.split("\n", header_end)[-1], separator)
    # A spreadsheet saves every column that was ever touched, with no name and no values.
    frame = frame.reindex(columns=range(max(len(header), frame.shape[1]))).reset_index(drop=True)
    names = header + [""] * (frame.shape[1] - len(header))
    filled_columns = frame.notna().any().to_numpy()
    if any(is_filled and not name for name, is_filled in zip(names[1:], filled_columns[1:], strict=True)):
        raise InputError(f"a column has counts but no name in the header on line {header_end}.")
    frame = frame.set_axis(names, axis=1).loc[:, filled_columns | np.array(names, bool)]
    if not named:
        return frame, ""
    return frame.iloc[:, 1:].set_axis(frame.iloc[:, 0].fillna("").str.strip()), header[0]


def _separator(text: str) -> str:
    """The one that cuts the most lines into the same number of cells. Names may hold the others."""
    lines = [re.sub(r'"[^"]*"', "", line) for line in islice(io.StringIO(text, newline=None), 50)]

    def regularity(separator: str) -> int:
        return max(Counter(filter(None, (line.count(separator) for line in lines))).values(), default=0)

    return max("\t;,", key=regularity)


def _refuse_thousands_points(body: str, separator: str) -> None:
    """Where a spreadsheet separates cells by semicolons or tabs, 1.200 may mean twelve hundred."""
    dotted = re.findall(rf'(?:^|{separator})[ "]*(\d+\.[\d.]+)[ "\r]*(?={separator}|$)', body, re.MULTILINE)
    if dotted and all(re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", number) for number in dotted):
        raise InputError(
            f"{dotted[0]!r} may hold a thousands separator. Save the table without them, or with commas between cells."
        )


def _without_totals(counts: Counts) -> Counts:
    """Drop any row or category that is called a total, provided that it is one."""
    for axis in (0, 1):
        labels = (counts.rows, counts.categories)[axis]
        for place in np.flatnonzero(labels.astype(str).str.fullmatch(_TOTAL_WORDS, case=False))[::-1]:
            lines = counts.matrix.T.tocsr() if axis else counts.matrix
            if np.allclose(2 * lines[[place]].toarray(), lines.sum(0), rtol=1e-4):
                kept = np.arange(lines.shape[0]) != place
                counts = counts[:, kept] if axis else counts[kept]
    return counts


def _is_word(cell: str, words: str) -> bool:
    return re.fullmatch(f"#? ?({words}){_SUFFIX}", cell, re.IGNORECASE) is not None


def _is_number(cell: str) -> bool:
    # A blank or NA cell is a missing count, to be reported as such, and no sign of a column of names.
    return cell.strip() in ("", "NA", "NaN", "nan") or pd.notna(pd.to_numeric(cell, errors="coerce"))


def _looks_like_counts(header: list[str]) -> bool:
    """Whether the first line is data. A die's faces, numbered in order, are names."""
    cells = [cell for cell in header if cell]
    return all(map(_is_number, cells)) and not _counts_up(cells, at_least=4)


def _counts_up(cells: list[str], at_least: int) -> bool:
    return len(cells) >= at_least and bool(np.all(np.diff(pd.to_numeric(cells, errors="coerce")) == 1))
