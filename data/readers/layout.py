"""Decide which of a grid's cells are counts, and which way round they lie. What is ambiguous is refused."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..cells import CheckedTable, checked_table
from ..errors import InputError, first_names
from . import hints
from .assembly import Options, assembled, with_ranks
from .grids import Grid, as_matrix

_COUNT_TITLES = r"counts?|n|freq(uency)?|abundance|reads|values?|number"


def table_from(grid: Grid, options: Options) -> CheckedTable:
    if [name.lower() for name in grid.names or ()][:3] == ["label", "group", "numotus"]:
        grid, options = _from_mothur(grid, options.sheet), replace(options, metadata=options.metadata or [])
    if options.metadata is None and _is_long(grid):
        return _from_long(grid, options)
    described = _described_columns(grid, options.metadata)
    counted = [place for place in range(len(grid.columns)) if place not in described]
    if not counted:
        raise InputError("it has no column of numbers.")
    titles = grid.names or list(map(str, range(len(grid.columns))))
    if grid.names and not all(titles[place] for place in counted):
        raise InputError("a column has counts but no name in the header.")
    values = as_matrix([grid.columns[place] for place in counted])
    columns = pd.Index([titles[place] for place in counted]) if grid.names else None
    metadata = pd.DataFrame({titles[place] or f"column {place}": grid.labels(place) for place in described})
    lines, corner = None, None
    if described[:1] == [0]:
        lines, corner = pd.Index(grid.first.fillna("") if grid.first.dtype.kind == "O" else grid.first), titles[0]
        if metadata.shape[1] > 1 and not lines.is_unique:  # such as a site and a year, which only together name a row
            lines = None
        else:
            metadata = metadata.iloc[:, 1:]
    values = _filled(values, lines, columns, options.blanks)
    transpose = _is_transposed(corner, lines, columns, metadata) if options.transpose is None else options.transpose
    described_by = None if metadata.empty else with_ranks(metadata)
    if transpose:
        return assembled(values.T, columns, lines, None, described_by, options)
    return assembled(values, lines, columns, described_by, None, options)


def _from_mothur(grid: Grid, label: str | None) -> Grid:
    """One table for each distance, in the columns label, Group, numOtus and the OTUs."""
    labels = list(grid.first.unique())
    if label not in labels and (label is not None or len(labels) > 1):
        raise InputError(f"it holds the labels {first_names(labels, 12)}. Choose one with sheet= (--sheet).")
    kept = (grid.first == (label or labels[0])).to_numpy()
    n_otus = int(pd.to_numeric(grid.columns[2][kept], errors="coerce").fillna(0).iloc[0])

    def part(columns: list[pd.Series]) -> list[pd.Series]:
        return [own if kept.all() else own[kept].reset_index(drop=True) for own in [columns[1], *columns[3:][:n_otus]]]

    return Grid(["sample", *(grid.names or [])[3:][:n_otus]], part(grid.columns), part(grid.written))


def _is_text(column: pd.Series) -> bool:
    """Whether a column is words, as opposed to counts with a bad cell among them."""
    if column.dtype.kind in "biuf":
        return False
    first = map(str, column.head(100).dropna())
    cells = [cell for cell in first if cell not in hints.MISSING and re.search(r"\w", cell)]
    return 2 * sum(map(hints.is_number, cells)) < len(cells)


def _described_columns(grid: Grid, named: Sequence[str | int] | None) -> list[int]:
    """The positions of the columns that describe the lines and are not counts."""
    chosen = {grid.position(name) for name in named or ()}
    titles: Sequence[str | None] = grid.names or (None,) * len(grid.columns)
    leading = True
    for place, (title, column) in enumerate(zip(titles, grid.columns, strict=True)):
        declared = title is not None and (hints.names_rows(title) or (place == 0 and hints.names_categories(title)))
        zeros = place == 0 and grid.first.dtype.kind == "O" and grid.first.head(100).str.match(r"0\d+$").any()
        # In a table of words, a later column may well count the word "year"; a stray word is a bad cell.
        wordy = _is_text(column) and (leading or len(column) > 1)
        if wordy or zeros or (declared and leading and (place == 0 or (title and named is None))):
            chosen.add(place)
        leading &= place in chosen
    counted = [place for place in range(len(titles)) if place not in chosen]
    if named is None and all(grid.columns[place].dtype.kind in "iuf" for place in counted):
        _refuse_identifiers(grid, counted)
    return sorted(chosen)


def _refuse_identifiers(grid: Grid, counted: list[int]) -> None:
    sample = np.array([grid.columns[place].to_numpy()[:200] for place in counted], float)
    for k, place in enumerate(counted):
        title = grid.names[place] if grid.names else str(place)
        if (k < 3 or k == len(counted) - 1 or hints.names_rows(title)) and np.isfinite(sample).all():
            reason = hints.why_an_identifier(sample[k], np.delete(sample, k, 0))
            if reason is None and len(counted) < 100 and title and hints.names_rows(title):
                reason = "has the name of a label"
            if reason and title.lower() not in hints.TOTAL_NAMES:
                raise InputError(
                    f"the column {title!r} {reason}, so it may not be counts. Set it aside with metadata=[{title!r}], "
                    "or keep it with metadata=[] (--metadata)."
                )


def _is_long(grid: Grid) -> bool:
    if len(grid.columns) != 3 or _is_text(grid.columns[2]):
        return False
    counted = grid.names is not None and re.fullmatch(_COUNT_TITLES, grid.names[2], re.IGNORECASE) is not None
    if _is_text(grid.columns[1]) or counted:
        return _is_text(grid.columns[1]) or not grid.first.is_unique
    pairs = pd.MultiIndex.from_arrays(grid.columns[:2])
    if len(pairs) >= 12 and pairs.is_unique and all(2 * len(level) <= len(pairs) for level in pairs.levels):
        raise InputError(
            "it may list (row, category, count), or be a table of three columns. For the first, head the last "
            "column 'count'; for the second, pass metadata=[] (--metadata)."
        )
    return False


def _from_long(grid: Grid, options: Options) -> CheckedTable:
    labels = [grid.labels(place) for place in (0, 1)]
    if any(own.hasnans for own in labels):
        raise InputError("a line lacks its row or its category.")
    names = grid.names or ["", "", ""]
    swapped = hints.names_categories(names[0]) or bool(
        names[1] and hints.names_rows(names[1]) and not hints.names_rows(names[0])
    )
    labels = labels[::-1] if (swapped if options.transpose is None else options.transpose) else labels
    (row, rows), (category, categories) = map(pd.factorize, labels)
    if options.repeats != "sum" and (again := pd.Index(row * len(categories) + category).duplicated()).any():
        pair = [own.iloc[again.argmax()] for own in labels]
        raise InputError(f"the pair {first_names(pair)} repeats. To add up repeats, pass repeats='sum' (--repeats).")
    lines = (
        pd.Index(labels[0].astype(str) + ", " + labels[1].astype(str)) if grid.columns[2].dtype.kind != "i" else None
    )
    values = _filled(as_matrix(grid.columns[2:]), lines, pd.Index(["count"]), options.blanks)
    values = checked_table(values, lines, ["count"]).matrix.toarray()[:, 0]  # names any bad cell
    return assembled(sparse.csr_array((values, (row, category))), rows, categories.astype(str), None, None, options)


def _filled(values: np.ndarray, lines: Any, columns: Any, blanks: str | None) -> np.ndarray:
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


def _is_transposed(corner: str | None, lines: Any, columns: Any, metadata: pd.DataFrame) -> bool:
    if (
        corner is None
        or lines is None
        or (
            corner
            and hints.names_rows(corner)
            and not hints.names_categories(corner)
            and not re.fullmatch("#? ?(id|name|index)", corner, re.IGNORECASE)
        )
    ):
        return False
    if hints.names_categories(corner) or hints.are_categories(lines) or any(map(hints.is_taxonomy, metadata)):
        return True
    if hints.may_be_transposed(lines, pd.Index([]) if columns is None else columns):
        raise InputError(
            f"its lines ({first_names(lines, 2)}) may be the categories. Say whether they are with transpose=True or "
            "False (--transpose, --no-transpose)."
        )
    return False
