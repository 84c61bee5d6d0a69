"""Taxonomic lineages, such as ``k__Bacteria; p__Firmicutes``, and their ranks."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import sparse

from ...cells import CheckedTable, checked_table
from ...errors import InputError
from .. import hints

RANKS = ("kingdom", "phylum", "class", "order", "family", "genus", "species")
#: A kingdom takes the place of its domain, where a lineage has both.
_BY_PREFIX = {rank[0]: rank for rank in RANKS} | {"d": "kingdom", "sk": "kingdom"}
_BY_PREFIX |= {f"D_{depth}": rank for depth, rank in enumerate(RANKS)}
# A number in brackets is the classifier's confidence.
_PART = re.compile(r"(?s)(?:([a-z]{1,2}|D_\d+)__|([a-z]):)?(.*?)(?:\([\d.]+\))?")
_SEPARATOR = re.compile(r"[;|]|,(?=[a-z]:)")


def parts_of(lineage: object) -> tuple[str, ...]:
    return tuple(part.strip() for part in _SEPARATOR.split(str(lineage).rstrip("; "))) if pd.notna(lineage) else ()


def any_has_parts(names: Iterable[object]) -> bool:
    return _SEPARATOR.search("\n".join(map(str, names))) is not None


def ranked(lineage: object) -> list[tuple[str | None, str]]:
    """The rank and the name of each part. Prefixes give the ranks, or else positions below the root do."""
    matches = (_PART.fullmatch(part) for part in parts_of(lineage))
    parts = [(match[1] or match[2], match[3].strip()) for match in matches if match]
    if any(prefix for prefix, _ in parts):
        return [(_BY_PREFIX.get(prefix), name) for prefix, name in parts]
    names = [name for _, name in parts if name.lower() not in ("root", "cellular organisms")]
    # With more levels than ranks, nothing says which is which.
    return list(zip(RANKS if len(names) <= len(RANKS) else [None] * len(names), names, strict=False))


def with_ranks(metadata: pd.DataFrame) -> pd.DataFrame:
    """Add a column for each rank, from a column of lineages or else from the index, if that holds them."""
    metadata = metadata.rename(columns=lambda title: own if (own := str(title).lower()) in RANKS else title)
    title = next((title for title in metadata if hints.is_taxonomy(str(title))), None)
    if title is None and not any(re.match(r"[kd]__|D_0__|.+;.+;", str(name)) for name in metadata.index[:20]):
        return metadata
    codes, lineages = pd.factorize(metadata.index if title is None else metadata[title], use_na_sentinel=False)
    split = pd.DataFrame([{rank: name for rank, name in ranked(own) if name.strip("_")} for own in lineages])
    return metadata.assign(
        **{rank: split[rank].array[codes] for rank in RANKS if rank in split and rank not in metadata}
    )


def summed_to(table: CheckedTable, rank: str) -> CheckedTable:
    """`Counts.summed_to` describes it."""
    metadata = table.category_metadata
    if rank not in metadata:
        raise InputError(f"{rank!r} is not a column of the categories' metadata: {list(metadata)}.")
    ranks = [name for name in RANKS[: RANKS.index(rank) + 1] if name in metadata] if rank in RANKS else [rank]
    lineage = metadata[ranks].astype(object)
    group = lineage.groupby(ranks, dropna=False, sort=False).ngroup().to_numpy()
    lineage = lineage.iloc[np.unique(group, return_index=True)[1]]
    words = [[str(name) for name in line if pd.notna(name)] for line in lineage.to_numpy()]
    names = pd.Index(
        own[-1] if named else " ".join(["unclassified", *own[-1:]])
        for own, named in zip(words, lineage[rank].notna(), strict=True)
    )
    names = names.where(
        ~names.duplicated(keep=False), [f"{a} ({';'.join(b)})" for a, b in zip(names, words, strict=True)]
    )
    members = sparse.csr_array((np.ones(len(group)), (np.arange(len(group)), group)))
    summed = checked_table(table.matrix @ members, table.rows, names, table.row_metadata, lineage)
    return summed._replace(format=table.format)
