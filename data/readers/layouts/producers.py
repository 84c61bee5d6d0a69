"""The programs whose tables are known: how each is recognised, which way it lies, and what its columns are."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...errors import InputError, first_names, require_choice
from ..flat.grids import Grid
from ..options import Options
from .lineages import RANKS


class Producer(NamedTuple):
    """The patterns are regular expressions, in which case does not matter."""

    name: str
    #: Matches the start of the header and of the first line, with tabs between cells and a newline between the two.
    signature: str
    #: Whether the lines are categories.
    transposed: bool = True
    #: The titles of the columns of counts, whose first group is the name to keep. If that is empty, the file holds
    #: one sample, and gives it its name. Without this pattern, columns are judged as in any other table.
    counts: str | None = None
    #: The titles of columns that are never counts.
    annotation: str | None = None
    #: Picks one table from a file that holds several, and puts the lines' names first.
    select: Callable[[Grid, Options], Grid] | None = None
    #: Whether a clade's line includes the lines of the clades inside it.
    nested: bool = False
    #: Whether lines may end before the header does.
    short_lines: bool = False


def _one_label(grid: Grid, options: Options) -> Grid:
    """mothur writes one table for each label, in the columns label, Group, the number of OTUs, and the OTUs."""
    labels = grid.as_written(0).astype(str)
    known, wanted = list(labels.unique()), options.sheet if options.sheet is None else str(options.sheet)
    if wanted not in known and (wanted is not None or len(known) > 1):
        raise InputError(f"it holds the labels {first_names(known, 12)}. Choose one with sheet= (--sheet).")
    grid = grid.with_lines((labels == wanted).to_numpy()) if known[1:] else grid
    filled = grid.cells.iloc[:, 3:].notna().to_numpy()
    if (wrong := filled.sum(1) != pd.to_numeric(grid.cells[2], errors="coerce")).any():
        raise InputError(
            f"the line of {first_names(grid.labels(1)[wrong], 1)} lacks or exceeds its {grid.names[2]}, so the file is "
            "cut off or was edited. If it was edited, delete that column and the labels."
        )
    return grid.with_columns([1, *range(3, 3 + filled[0].sum())])


def _one_rank(names: int, codes: int, known: Iterable[object] = "DPCOFGS") -> Callable[[Grid, Options], Grid]:
    """Each line gives its rank as one of the `known` codes. `names` and `codes` are the positions of two columns."""

    def select(grid: Grid, options: Options) -> Grid:
        ranks = grid.cells.iloc[:, codes].map(dict(zip(known, RANKS, strict=True)))
        present = [rank for rank in RANKS if (ranks == rank).any()]
        first, code = names % grid.width, codes % grid.width
        grid = grid.with_columns([first, code, *(place for place in range(grid.width) if place not in (first, code))])
        if not present and grid.cells[1].nunique() == 1:  # such as Bracken's S1, for strains
            return grid
        require_choice("rank", rank := options.rank or (present or RANKS)[-1], present)
        # The names also go under the rank's title, as in any other taxonomy.
        grid = grid.with_lines((ranks == rank).to_numpy()).with_columns([0, 0, *range(2, grid.width)])
        return replace(grid, titles=pd.Index(["name", rank, *grid.names[2:]]), format=f"at the rank {rank}")

    return select


def _kraken_report(grid: Grid, options: Options) -> Grid:
    """It has no header, and two more columns if it reports minimizers."""
    titles = ["percent", "clade_reads", "own_reads", *["minimizers", "distinct"][: grid.width - 6], "", "taxid", "name"]
    return _one_rank(-1, -3)(replace(grid, titles=pd.Index(titles)), options)


_CELLS = r"([^\t\n]*\t)*?"
_LINEAGE = r"[^\t\n]*;[^\t\n]*|(?:[a-z]|D_\d+)__[^\t\n]*|Unassigned"
_RANK = "|".join(["domain", *RANKS])

PRODUCERS = (
    Producer("mothur shared file", r"label\tGroup\tnum.?\w+\t", False, "(.+)", select=_one_label, short_lines=True),
    Producer("mothur count table", r"Representative.Sequence\t", counts="(.+)", annotation="total"),
    Producer(
        "mothur taxonomic summary",
        r"taxlevel\trankID\ttaxon\t",
        annotation="rankID|daughterlevels|total",
        select=_one_rank(2, 0, range(1, 8)),
    ),
    Producer("QIIME 2 bar plot table", rf"index\t({_LINEAGE})[\t\n]", False, f"({_LINEAGE})"),
    Producer("QIIME 2 tabulated features", rf"(id|feature.?id)\t{_CELLS}Taxon\t", annotation="Confidence|Consensus"),
    Producer("QIIME feature table", r"#?OTU ID\t", annotation="Confidence|Consensus"),
    Producer("DADA2 sequence table", r"[^\t\n]*\t[ACGTN]{50,}[\t\n]", False, "([ACGTN]{50,})"),
    Producer(
        "DADA2 table with taxonomy", rf"{_CELLS}(Kingdom|Domain)\tPhylum\t.*\n(ASV|[ACGTN]{{50}})", annotation=_RANK
    ),
    Producer(
        "Kraken report",
        r"\n[\d.]+(\t[\d.]+){2}((\t[\d.]+){2})?\t[URDKPCOFGS-]\d*\t[\d.]+\t[^\t]*$",
        counts="clade_reads()",
        select=_kraken_report,
    ),
    Producer(
        "Kraken combined report",
        r"#?perc\ttot_all\ttot_lvl\t.*\tlvl_type\ttaxid\tname\n",
        counts="(?!tot_all)(.+)_all",
        select=_one_rank(-1, -3),
    ),
    Producer("Kraken report in MetaPhlAn's style", r"\n[dk]_+\w+\t[\d.]+$", counts="1()", nested=True),
    Producer("Kraken table in MetaPhlAn's style", r"#?Classification\t.*\n[a-z]_", counts="(.+)", nested=True),
    Producer(
        "Bracken table",
        r"name\ttaxonomy_id\ttaxonomy_lvl\t",
        counts="(.*)(?:_num|^new_est_reads)",
        select=_one_rank(0, 2),
    ),
    Producer(
        "MetaPhlAn profile with read counts",
        r"#?clade_name\t.*\testimated_number_of_reads_from_the_clade",
        counts="estimated_number_of_reads_from_the_clade()",
        nested=True,
    ),
    Producer(
        "MetaPhlAn profile", r"#?clade_name\t", annotation=".*tax_?id|additional_species", nested=True, short_lines=True
    ),
    Producer(
        "featureCounts table", r"Geneid\tChr\tStart\tEnd\tStrand\tLength\t", annotation="Chr|Start|End|Strand|Length"
    ),
    Producer("STAR's unstranded gene counts", r"\nN_unmapped(\t\d+){3}$", counts="1()"),
    Producer("SigProfiler matrix", r"Mutation.?Types?\t|.*\n([A-Z]:)?[ACGT]*\[[ACGT]+>[ACGT]+\][ACGT]*\t"),
)


def producer_of(grid: Grid) -> Producer | None:
    header = [] if grid.titles is None else grid.names
    return _recognised(header, grid.cells.iloc[:1, :8].to_numpy(object)[0])


def may_be_short(header: list[str]) -> bool:
    return (producer := _recognised(header, [])) is not None and producer.short_lines


def _recognised(header: list[str], first_cells: np.ndarray | list[str]) -> Producer | None:
    start = "\t".join(header) + "\n" + "\t".join(map(str, first_cells))
    return next((producer for producer in PRODUCERS if re.match(producer.signature, start, re.IGNORECASE)), None)
