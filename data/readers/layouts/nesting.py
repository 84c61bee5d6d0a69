"""Lines that include other lines: totals, subtotals, and the higher ranks of a taxonomy."""

import numpy as np
import pandas as pd
from scipy import sparse

from ...cells import CheckedTable
from ...errors import InputError, first_names, require_choice
from .. import hints
from ..options import Options
from .lineages import RANKS, any_has_parts, parts_of, ranked
from .plausibility import is_whole, refuse_as

_SAMPLE = 1000
_KEEP = "If nothing is counted twice, pass totals=False (--no-totals)."


def without_totals(table: CheckedTable, axis: int, declared: bool | None) -> CheckedTable:
    """Drop a row or category that is the sum of the rest, if its name or the user says that it is a total."""
    labels, size = (table.rows, table.categories)[axis], table.matrix.shape[axis]
    own_sums = _sums(table.matrix, axis)
    for place in sorted({0, size - 1, int(own_sums.argmax())}, reverse=True):
        named = str(labels[place]).lower().rstrip("/") in hints.TOTAL_NAMES
        if size < 2 or not (named or np.isclose(2 * own_sums[place], own_sums.sum(), rtol=1e-4)):
            continue
        line = (table.matrix[:, [place]] if axis else table.matrix[[place]]).toarray().ravel()
        sums = _sums(table.matrix, 1 - axis)
        is_sum = np.allclose(2 * line, sums, rtol=1e-4)
        if (is_sum and (named or declared)) or (named and declared):
            return _without(table, axis, [place])
        if (is_sum and size > 2 and np.count_nonzero(line) > (2 if size > 3 else 4)) or (
            named and np.all(2 * line >= sums)
        ):
            raise InputError(
                f"{str(labels[place])!r} {'is the sum of the rest, so it ' * is_sum}may be a total. "
                "Drop it with totals=True, or keep it with totals=False (--totals, --no-totals)."
            )
    return table


def without_tallies(table: CheckedTable) -> CheckedTable:
    size = len(table.categories)
    ends = [place for place in {*range(5), *range(size - 5, size)} if 0 <= place < size]
    tallies = sorted(place for place in ends if hints.TALLY_NAMES.fullmatch(str(table.categories[place])))
    return _without(table, 1, tallies) if tallies else table


def _without(table: CheckedTable, axis: int, places: list[int]) -> CheckedTable:
    labels = (table.rows, table.categories)[axis]
    kept = np.delete(np.arange(len(labels)), places)
    rest = table.subset(slice(None), kept) if axis else table.subset(kept, slice(None))
    return rest._replace(format=f"{table.format}, without the {labels.name} {first_names(labels[places], 5)}")


def _sums(matrix: sparse.csr_array, axis: int) -> np.ndarray:
    """The total of each row, for axis 0, or of each category."""
    return matrix.sum(0) if axis else matrix @ np.ones(matrix.shape[1])


def at_one_rank(table: CheckedTable, options: Options, known: bool) -> CheckedTable:
    """Where categories such as ``A`` include others such as ``A|b``, keep those of one rank.

    `known` says that the table's producer lists every rank, so that the lowest can be taken without asking.
    """
    parents = _parents(table.categories)
    nested = (parents >= 0).any() and (known or _hold_their_children(table.matrix.T, parents))
    if (nested or known) and not (options.weighted or is_whole(table.matrix.data)):
        refuse_as("percentages or proportions", "they are fractions in a profile of clades")
    if not nested:
        return table
    ranks = np.array([own[-1][0] if (own := ranked(name)) else None for name in table.categories])
    present = [rank for rank in RANKS if rank in ranks]
    if not present or (options.rank is None and not known):
        inner = int(np.argmax(parents >= 0))
        choice = f"Choose a rank with rank= (--rank): {first_names(present, 7)}" if present else "Keep one level"
        raise InputError(
            f"{first_names([table.categories[parents[inner]]])} includes {first_names([table.categories[inner]])}, so "
            f"the same counts stand on several lines. {choice}. {_KEEP}"
        )
    require_choice("rank", rank := options.rank or present[-1], present)
    kept = (ranks == rank) & ~((parents >= 0) & (ranks[parents] == rank))
    return table.subset(slice(None), kept)._replace(format=f"{table.format}, at the rank {rank}")


def _parents(labels: pd.Index) -> np.ndarray:
    """The position of the longest label that each one continues, or −1."""
    if labels.dtype.kind != "O" or not any_has_parts(labels[:200].tolist() + labels[-200:].tolist()):
        return np.full(len(labels), -1)
    paths = list(map(parts_of, labels))
    places = {path: place for place, path in enumerate(paths)}
    return np.array(
        [next((places[path[:n]] for n in range(len(path) - 1, 0, -1) if path[:n] in places), -1) for path in paths]
    )


def _hold_their_children(lines: sparse.sparray, parents: np.ndarray) -> bool:
    """A short lineage may instead hold only what could not be classified further. It is then often the smaller."""
    children = np.flatnonzero(parents >= 0)
    members = sparse.csr_array((np.ones(len(children)), (parents[children], children)), (len(parents),) * 2)
    return (members @ lines - 1.001 * lines).max() <= 0


def refuse_subtotals(table: CheckedTable) -> None:
    """Refuse lines that are the sums of the lines next to them, whatever they are called, or that mix ranks."""
    for title, column in (*table.row_metadata.items(), *table.category_metadata.items()):
        if column.dtype.kind == "O" and len({str(cell).lower() for cell in column.head(_SAMPLE)} & set(RANKS)) > 1:
            raise InputError(
                f"the column {first_names([title])} gives its lines different ranks, so the same counts may stand on "
                f"several lines. Keep the lines of one rank. {_KEEP}"
            )
    corner = table.matrix[:_SAMPLE, :_SAMPLE]
    for labels, lines in ((table.rows, corner), (table.categories, sparse.csr_array(corner.T))):
        parents = _parents(labels[:_SAMPLE])
        found = np.unique(parents[parents >= 0])
        if not (len(found) and _hold_their_children(lines, parents)):
            found = _subtotals(lines)
        if len(found):
            raise InputError(
                f"{first_names(labels[found])} add up the lines next to them, so the same counts stand on several "
                f"lines. Keep the lines of one level. {_KEEP}"
            )


def _subtotals(lines: sparse.csr_array) -> np.ndarray:
    # Two sums of lines are equal if their projections on a random direction are.
    sizes = lines @ np.random.default_rng(0).uniform(1, 2, lines.shape[1])
    places = np.flatnonzero(sizes)
    edges, found = np.cumsum([0, *sizes[places]]), np.zeros(len(places), bool)
    for start, sign in ((np.arange(len(places)) + 1, 1), (np.arange(len(places)), -1)):
        wanted = edges[start] + sign * sizes[places]
        end = np.searchsorted(edges, wanted - 1e-12 * edges[-1]).clip(max=len(places))
        found |= (np.abs(edges[end] - wanted) < 1e-12 * edges[-1]) & (np.abs(end - start) > 1)
    # Short lines of small counts add up by chance, and so do a few lines in any long table.
    found &= (np.diff(lines.indptr)[places] > 2) & (sizes[places] > 100)
    return places[found] if found.sum() > max(1, len(places) / 50) else places[:0]
