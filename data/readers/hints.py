"""What names and values suggest about a table's layout."""

import re
from collections.abc import Iterable
from itertools import islice

import numpy as np
import pandas as pd

_SUFFIX = r"[ _.-]?(ids?|names?|number|num|no|index)?"
_CATEGORY = (
    r"taxa|taxon|taxonomy|clades?|classification|lineage|z?otus?|asvs?|genus|genera|species|features?|category"
    r"|categories|genes?|gene.?(family|symbol)|transcripts?|terms?"
)
_ROW = (
    r"samples?|rows?|columns?|die|dice|sites?|plots?|documents?|docs?|subjects?|patients?|person|index|pos|position"
    r"|years?|time|date|day|week|month|group|stations?|quadrats?|replicates?"
)
#: What people measure beside their counts.
_MEASUREMENT = (
    r"age|sex|bmi|ph|weight|height|length|width|size|depth|elevation|altitude|lat(itude)?|lon(g|gitude)?|dose|batch"
    r"|temp(erature)?|treatment|block|run|start|end|stop|chr(om)?|taxid|confidence|rep|num.?(otu|asv)s"
)
#: Names that can only be those of categories, and names that merely sound like them.
_CATEGORY_NAME = r"(otu|asv|zotu|denovo)[ _.-]?\d+|[0-9a-f]{32}|[kd]__.*|[acgt]{50,}|ens[a-z]*[gt]\d{11}.*"
_TAXON_NAME = (
    r".*(aceae|bacter|bacterium|coccus|bacillus|monas|ella|oides|idium|ales|vibrio)"
    r"|[A-Z][a-z]+( [a-z]{4,}|[._][a-z]{3,}(us|is|um|a|i))"
)
_SAMPLE_NAME = r"(sample|plot|site|subject|patient|doc|[sde]rr)[ _.-]?\d+.*"
_NUMBER = re.compile(r"[+-]?[.,]?[0-9][0-9.,' \xa0\u202f]*([eE][+-]?[0-9]+)?%?")
MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "null", "NULL", "None")
#: HTSeq and STAR list the reads that went to no gene as if they were genes.
TALLY_NAMES = re.compile(
    r"__(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)"
)
TOTAL_NAMES = {
    f"{start}{word}{end}"
    for start in ("", "grand ", "row ", "column ")
    for word in ("total", "totals", "sum", "sums", "all")
    for end in ("", ":")
}


def _is_word(cell: str, words: str) -> bool:
    return re.fullmatch(f"#? ?({words}){_SUFFIX}", cell, re.IGNORECASE) is not None


def names_categories(title: str) -> bool:
    """Whether a column with this title lists categories."""
    return _is_word(title, _CATEGORY)


def names_samples(title: str) -> bool:
    """Whether a column with this title lists the rows of a table of counts, and not its categories."""
    return _is_word(title, _ROW) and title.lower() != "index"


def names_rows(title: str) -> bool:
    """Whether a column with this title identifies rows, even if it holds numbers."""
    vague = r"#? ?(|ids?([ _.-]?no\.?)?|names?|number|no\.|unnamed: 0|row.?names|.+[ _.-]ids?)"
    return _is_word(title, _ROW) or re.fullmatch(vague, title, re.IGNORECASE) is not None


def names_measurement(title: str) -> bool:
    """Whether a column with this title describes the lines, and is unlikely to count anything."""
    return re.fullmatch(rf"({_MEASUREMENT})([ _.]?\(.*\)|[ _.](years|kg|cm|m|c))?", title, re.IGNORECASE) is not None


def titled(names: list[str] | None, pattern: str) -> int | None:
    """The position of the one column whose title fits, if there is just one."""
    found = [place for place, name in enumerate(names or ()) if re.fullmatch(pattern, name, re.IGNORECASE)]
    return found[0] if len(found) == 1 else None


def are_words(tokens: list[str]) -> bool:
    """Whether a few tokens recur, as heads and tails do. Runs of throws hardly ever repeat."""
    kinds = set(tokens)
    return (
        len(tokens) > 2
        and len(kinds) <= max(len(tokens) / 4, 2)
        and all(len(set(kind)) > 2 or len(kind) < 4 for kind in kinds)
        and max(map(len, kinds)) < 20
    )


def is_taxonomy(title: str) -> bool:
    return re.fullmatch(r"taxonomy|taxon|(consensus ?)?lineage", title, re.IGNORECASE) is not None


def _share(names: Iterable[object], pattern: str, flags: int = re.IGNORECASE) -> float:
    return float(np.mean([re.fullmatch(pattern, str(name), flags) is not None for name in islice(names, 200)] or 0))


def are_categories(names: Iterable[object]) -> bool:
    first = list(islice(names, 200))
    return _share(first, _CATEGORY_NAME) > 0.8 or sorted(map(str, first)) == list("ACDEFGHIKLMNPQRSTVWY")


def may_be_transposed(lines: pd.Index, columns: pd.Index) -> bool:
    """Whether the lines sound like taxa, or the columns like samples."""
    taxa = _share(lines, _TAXON_NAME, 0) > 0.2 and _share(columns, _TAXON_NAME, 0) < 0.05
    return taxa or (_share(columns, _SAMPLE_NAME) > 0.8 and _share(lines, _SAMPLE_NAME) < 0.2)


def has_rarefied_columns(values: np.ndarray) -> bool:
    """Whether the columns have one total, as samples of a fixed size do, and the lines have not."""
    if values.dtype.kind not in "iuf" or values.shape[1] < 5 or np.ptp(first := values[:, :2].sum(0)) or first[0] < 20:
        return False
    return bool(np.ptp(values.sum(0)) == 0 and np.ptp(values.sum(1)) > 0 and np.ptp(values, axis=1).any())


def is_number(cell: str) -> bool:
    """Whether a cell is a number in any locale."""
    return _NUMBER.fullmatch(cell) is not None


def counts_up(values: Iterable[object], at_least: int) -> bool:
    numbers = pd.to_numeric(list(values), errors="coerce")
    return len(numbers) >= at_least and bool(np.all(np.diff(numbers) == 1))


def why_an_identifier(column: np.ndarray, others: np.ndarray) -> str | None:
    """What makes some of a numeric column look unlike the counts beside it, if anything."""
    if counts_up(column, 5):
        return "counts up by one"
    if len(column) >= 10 and np.all(np.diff(column) > 0):
        return "rises on every line"
    if len(column) >= 3 and others.size and np.all((column > 1800) & (column < 2100)) and np.nanmedian(others) < 300:
        return "holds what look like years"
    if len(column) >= 3 and others.size and column.min() > 100 * max(np.nanmax(others), 1):
        return "dwarfs every other"
    return None
