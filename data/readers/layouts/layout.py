"""Decide which of a grid's cells are counts, and which way round they lie. What is ambiguous is refused."""

import re
from itertools import groupby

import numpy as np
import pandas as pd

from ...cells import CheckedTable
from ...errors import InputError, first_names
from ...limits import MAX_COUNT
from .. import hints
from ..flat.grids import Grid
from ..options import Options
from .assembly import Found, assembled
from .lineages import RANKS
from .long import as_long, found_in_long, refuse_if_perhaps_long, titles_counts
from .plausibility import fractional_columns
from .producers import Producer, producer_of
from .values import filled, values_in

_SAMPLE = 200


def table_from(grid: Grid, options: Options, name: str = "sample") -> CheckedTable:
    """`name` is for a table that holds one sample and does not name it."""
    grid = without_row_numbers(grid, options)
    producer, long = producer_of(grid), as_long(_without(grid, options))
    if long and options.metadata != [] and (titles_counts(long.names[2]) or not (producer or options.metadata)):
        return assembled(found_in_long(long, options), options)
    if producer is None:
        if options.metadata is None:
            refuse_if_perhaps_long(grid)
        if (named := _with_names_first(grid)) is not grid:
            grid, producer = named, producer_of(named)
    if producer is None:
        return assembled(_found(grid, options, None, name), options)
    chosen = grid if producer.select is None else producer.select(grid, options)
    described = producer.name + f", {chosen.format}" * (chosen.format != grid.format)
    return assembled(_found(chosen, options, producer, name)._replace(format=described), options)


def _without(grid: Grid, options: Options) -> Grid:
    """Without the columns that the user has set aside."""
    named = {grid.position(name) for name in options.metadata or ()}
    return grid.with_columns([place for place in range(grid.width) if place not in named]) if named else grid


def without_row_numbers(grid: Grid, options: Options) -> Grid:
    """R and pandas save their own numbers for the lines, ahead of the real names."""
    if grid.width < 3 or grid.kinds[0] not in "iu" or grid.names[0] not in ("", "Unnamed: 0", "...1", "rownames"):
        return grid
    rest = grid.with_columns(range(1, grid.width))
    named = hints.names_categories(rest.names[0]) or (hints.names_rows(rest.names[0]) and rest.cells[0].is_unique)
    return rest if named or as_long(_without(rest, options)) or producer_of(rest) else grid


def _starts_with_labels(grid: Grid) -> bool:
    title = grid.names[0]
    return bool(grid.n_index) or grid.is_padded(0) or hints.names_rows(title) or hints.names_categories(title)


def _with_names_first(grid: Grid) -> Grid:
    """Where the lines start with counts, a later column of text that tells them apart names them."""
    if _starts_with_labels(grid) or grid.is_text(0) or len(grid.cells) < 2:
        return grid
    places = range(grid.width)
    naming = next((place for place in places if grid.is_text(place) and grid.cells[place].is_unique), None)
    return grid if naming is None else grid.with_columns([naming, *places])


def _found(grid: Grid, options: Options, producer: Producer | None, name: str) -> Found:
    described = _described_columns(grid, options, producer)
    counted = [place for place in range(grid.width) if place not in described]
    if not counted:
        raise InputError("it has no column of counts.")
    if not all(grid.names[place] for place in counted):
        raise InputError("a column has counts but no name in the header.")
    columns = None if grid.titles is None else pd.Index(grid.titles[counted].tolist())
    if producer and producer.counts:
        columns = pd.Index([re.sub(f"(?is)^{producer.counts}$", r"\1", grid.names[place]) or name for place in counted])
    elif options.metadata is None:
        _refuse_other_numbers(grid, counted, options.weighted)
    lines, n_naming = _line_names(grid, described)
    titles = {place: grid.names[place] or f"column {place}" for place in sorted(described)[n_naming == 1 :]}
    metadata = pd.DataFrame({title: grid.labels(place) for place, title in titles.items()}) if titles else None
    values = filled(values_in(grid, counted), lines, columns, options.blanks)
    if producer:
        return Found(producer.name, values, lines, columns, metadata, None, producer.transposed, producer.nested)
    transposed = options.transpose
    if transposed is None:
        transposed = _is_transposed(grid.names[0], lines, columns, list(titles.values()), values)
    if n_naming > 1 and not transposed and not lines.is_unique:  # type: ignore[union-attr]
        lines = None  # such as a diet and a site, which describe a row and do not name it
    return Found(
        grid.format + ", with categories in lines" * transposed, values, lines, columns, metadata, None, transposed
    )


def _described_columns(grid: Grid, options: Options, producer: Producer | None) -> set[int]:
    """The positions of the columns that describe the lines and are not counts."""
    chosen = {grid.position(name) for name in options.metadata or ()} | set(range(grid.n_index))
    if producer:
        chosen |= {0} | {
            place
            for place, title in enumerate(grid.names)
            if (producer.annotation and re.fullmatch(producer.annotation, title, re.IGNORECASE))
            or (producer.counts and not re.fullmatch(producer.counts, title, re.IGNORECASE))
        }
    if _starts_with_labels(grid):
        chosen.add(0)
    leading = not (producer and producer.counts)
    for place, title in enumerate(grid.names):
        # In a table of words, a later column may well count the word "year"; a stray word is a bad cell.
        declared = leading and options.metadata != [] and title and hints.names_rows(title)
        unused_rank = grid.kinds[place] == "f" and title.lower() in RANKS and grid.cells[place].isna().all()
        if declared or unused_rank or ((leading or len(grid.cells) > 1) and grid.is_text(place)):
            chosen.add(place)
        leading &= place in chosen
    return chosen


def _line_names(grid: Grid, described: set[int]) -> tuple[pd.Index | None, int]:
    """The names of the lines, and how many columns they took. A site and a year may only together name one."""
    if 0 not in described:
        return None, 0
    first = grid.as_written(0)
    names = pd.Index(first.fillna("") if pd.api.types.is_string_dtype(first.dtype) else first)
    if len(described) == 1 or grid.n_index == 1 or (not grid.n_index and names.is_unique):
        return names, 1
    n_leading = grid.n_index or next(place for place in range(grid.width) if place not in described)
    others = [grid.labels(place).astype(str) for place in range(1, n_leading)]
    return (pd.Index(first.astype(str).str.cat(others, "/", "")) if others else names), max(n_leading, 2)


def _refuse_other_numbers(grid: Grid, counted: list[int], weighted: bool) -> None:
    """Name all the doubtful columns at once, so that setting them aside leaves none behind."""
    cells = grid.cells.iloc[:_SAMPLE, counted]
    if any(grid.kinds[place] not in "biuf" for place in counted):
        cells = cells.apply(pd.to_numeric, errors="coerce")  # a bad cell is named later
    sample = cells.to_numpy(float, na_value=np.nan).clip(-MAX_COUNT, MAX_COUNT)
    reasons = {}
    for k in [*range(min(3, len(counted))), len(counted) - 1]:
        if np.isfinite(sample[:, k]).all():
            reasons[k] = hints.why_an_identifier(sample[:, k], np.nan_to_num(np.delete(sample, k, 1)))
    for k in np.flatnonzero(np.isnan(sample).all(0)):
        reasons[k] = "is empty" if grid.cells[counted[k]].isna().all() else None
    if not weighted:
        reasons |= dict.fromkeys(np.flatnonzero(fractional_columns(sample)), "holds fractions among whole numbers")
    # A table of words counts "age" and "year" too, so in a wide table only the titles near the ends are suspect.
    for k in range(len(counted)) if len(counted) < 100 else [*range(5), *range(len(counted) - 5, len(counted))]:
        if (title := grid.names[counted[k]]) and (hints.names_rows(title) or hints.names_measurement(title)):
            reasons[k] = reasons.get(k) or "has the name of a label or a measurement"
    reasons = {k: why for k, why in reasons.items() if why and grid.names[counted[k]].lower() not in hints.TOTAL_NAMES}
    # Counts stand side by side, so numbers that something else parts from most of them are doubtful too.
    rest = [k for k in range(len(counted)) if k not in reasons]
    runs = [[k for _, k in run] for _, run in groupby(enumerate(rest), lambda pair: counted[pair[1]] - pair[0])]
    for run in runs:
        if 2 * len(run) < 2 * max(map(len, runs)) > len(rest):
            reasons |= dict.fromkeys(run, "stands apart from the other numbers")
    if reasons:
        titles = [grid.names[counted[k]] for k in sorted(reasons)]
        listed = "; ".join(f"{first_names([grid.names[counted[k]]])} {reasons[k]}" for k in sorted(reasons)[:6])
        example = repr(titles) if len(titles) <= 20 else "[...]"
        vouch = ", and weighted=True for fractions" * any("fractions" in str(why) for why in reasons.values())
        left = first_names((grid.names[place] for k, place in enumerate(counted) if k not in reasons), 8)
        raise InputError(
            f"some columns may not be counts: {listed}. Name all that are not, as in metadata={example}, which would "
            f"count {left or 'none'}. To count every one, pass metadata=[]{vouch} "
            f"(--metadata{', --weighted' * bool(vouch)})."
        )


def _is_transposed(
    corner: str, lines: pd.Index | None, columns: pd.Index | None, annotation: list[str], values: np.ndarray
) -> bool:
    if lines is not None:
        if hints.names_categories(corner) or hints.names_samples(corner):
            return hints.names_categories(corner)
        has_tallies = any(hints.TALLY_NAMES.fullmatch(str(lines[end])) for end in (0, -1))
        has_taxonomy = any(hints.is_taxonomy(own) or own.lower() == "phylum" for own in annotation)
        if has_tallies or has_taxonomy or hints.are_categories(lines):
            return True
    if lines is not None and hints.may_be_transposed(lines, pd.Index([]) if columns is None else columns):
        doubt = f"its lines ({first_names(lines, 2)})"
    elif hints.has_rarefied_columns(values):
        doubt = "every column has the same total, so its lines"
    else:
        return False
    raise InputError(
        f"{doubt} may be the categories. Say whether they are with transpose=True or False "
        "(--transpose, --no-transpose)."
    )
