"""Counts from multiple sequence alignments: one row for each column, one category for each residue."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..cells import checked_table
from ..counts import Counts
from ..errors import InputError, first_names, optional, require_choice
from ..files import plain_name
from .aligned import parsed

#: The last four are not read, but must not be taken for tables.
_SUFFIXES = re.compile(r"(?i)\.(sto|stk|stockholm|afa|fa|faa|fna|fas|fasta|a2m|a3m|aln|clustal|phy|phylip|msf|nex)")
WEIGHTINGS = ("pb", "gsc", "blosum", "none")
_GAPS = "-._~*"


class Alphabet(NamedTuple):
    letters: str
    #: The residues that each other code may stand for. A code that could be any of them counts for nothing.
    codes: dict[str, str]


def _nucleotides(t: str) -> Alphabet:
    codes = {"T": "T", "U": "T", "R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC"}
    codes |= {"B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG", "N": "", "X": ""}
    return Alphabet(f"ACG{t}", {code: options.replace("T", t) for code, options in codes.items()})


ALPHABETS = {
    "amino": Alphabet("ACDEFGHIKLMNPQRSTVWY", {"B": "DN", "Z": "EQ", "J": "IL", "U": "C", "O": "K", "X": ""}),
    "dna": _nucleotides("T"),
    "rna": _nucleotides("U"),
}


class Family(NamedTuple):
    name: str
    symbols: np.ndarray  # (sequence, column): upper-case character codes, without the insert columns
    format: str


def read_alignments(files: list[tuple[Path, str]], alphabet: str | None, weighting: str, max_gaps: float) -> Counts:
    """`files` pairs each path with its text."""
    require_choice("weighting", weighting, WEIGHTINGS)
    if not 0 < max_gaps <= 1:
        raise InputError(f"max_gaps is a share of the sequences, above 0 and at most 1, not {max_gaps!r}.")
    families = [family for path, text in files for family in _families(path, text)]
    residues = _alphabet(alphabet or _guess_alphabet(families))
    shares = _shares(residues)
    known_shares = np.nan_to_num(shares)

    tables, lines = [], []
    for name, symbols, _ in families:
        if unknown := [
            chr(code) for code in np.flatnonzero(np.bincount(symbols.ravel("K"))) if np.isnan(shares[code, 0])
        ]:
            raise InputError(f"{name} holds {first_names(unknown)}, which the alphabet {residues.letters} lacks.")
        gaps = np.isin(symbols, list(_GAPS.encode())).mean(0)
        kept = np.flatnonzero((gaps < max_gaps) | (max_gaps == 1))
        weights = _weights(symbols[:, kept], shares, weighting)
        tables += [np.bincount(symbols[:, column], weights, len(shares)) @ known_shares for column in kept]
        lines += [(name, column + 1) for column in kept]
    if not lines:
        raise InputError(f"No column has gaps in less than {max_gaps:.0%} of its sequences; raise max_gaps.")
    rows = [f"{name}:{column}" for name, column in lines]
    table = checked_table(
        np.array(tables), rows, list(residues.letters), pd.DataFrame(lines, columns=["family", "column"])
    )
    return Counts(table._replace(format=", ".join(dict.fromkeys(family.format for family in families))))


def is_alignment(path: Path, raw: bytes) -> bool:
    starts = rb"(\xef\xbb\xbf)?\s*(# STOCKHOLM|CLUSTAL|MUSCLE \(|>)"
    return bool(_SUFFIXES.fullmatch(plain_name(path).suffix) or re.match(starts, raw))


def _families(path: Path, text: str) -> Iterator[Family]:
    name = plain_name(path)
    try:
        # Only its name tells an A2M or A3M file, whose inserts need no padding, from aligned FASTA.
        layout, alignments = parsed(text, padded=name.suffix.lower() not in (".a2m", ".a3m"))
    except InputError as error:
        raise InputError(
            f"{path} is not an alignment in Stockholm, aligned FASTA, A2M, A3M or Clustal: {error}"
        ) from None
    for number, (own_name, sequences, reference) in enumerate(alignments, 1):
        symbols, capitals = (
            np.frombuffer(joined.encode(), np.uint8).reshape(len(sequences), -1)
            for joined in ("".join(sequences), "".join(sequences).upper())
        )
        if reference:
            inserts = np.isin(np.frombuffer(reference.encode(), np.uint8), list(_GAPS.encode()))
        else:
            lower, upper = symbols != capitals, (symbols >= ord("A")) & (symbols <= ord("Z"))
            # Lower case marks inserts, whose residues are not aligned to each other, unless it is the only case.
            inserts = lower.any(0) & ~upper.any(0) & upper.any()
        yield Family(own_name or name.stem + f"/{number}" * (len(alignments) > 1), capitals[:, ~inserts], layout)


def _guess_alphabet(families: list[Family]) -> str:
    seen = np.sum([np.bincount(family.symbols.ravel(), minlength=256) for family in families], axis=0)
    if seen[list(b"ACGTUN")].sum() < 0.9 * seen[ord("A") : ord("Z") + 1].sum() or seen[list(b"EFILPQ")].any():
        return "amino"
    return "rna" if seen[ord("U")] > seen[ord("T")] else "dna"


def _alphabet(name: str) -> Alphabet:
    if name in ALPHABETS:
        return ALPHABETS[name]
    if not re.fullmatch("[A-Z0-9]{2,}", name) or len(set(name)) < len(name):
        raise InputError(f"alphabet must be 'amino', 'dna', 'rna', or distinct capitals or digits, not {name!r}.")
    return Alphabet(name, {})


def _shares(alphabet: Alphabet) -> np.ndarray:
    """What each character adds to each residue's count: (character code, residue). NaN marks the unknown."""
    shares = np.full((256, len(alphabet.letters)), np.nan)
    for code, options in (dict.fromkeys(_GAPS, "") | alphabet.codes | {c: c for c in alphabet.letters}).items():
        shares[ord(code)] = [1 / len(options) if letter in options else 0 for letter in alphabet.letters]
    return shares


def _weights(symbols: np.ndarray, shares: np.ndarray, weighting: str) -> np.ndarray:
    """Sequence weights that average one, computed from the kept columns so that every format agrees."""
    residues = np.where(shares.max(1) == 1, shares.argmax(1), -1)[symbols]  # −1 for gaps and ambiguous codes
    if weighting == "none" or len(symbols) == 1 or (residues < 0).all():
        return np.ones(len(symbols))
    weights = _position_based(residues) if weighting == "pb" else _by_easel(residues, weighting)
    return weights / weights.mean()


def _position_based(residues: np.ndarray) -> np.ndarray:
    """Each column gives every kind of residue in it an equal share, split among the sequences that have it."""
    totals = np.zeros(len(residues))
    for column in residues.T:
        present = column >= 0
        holders = np.bincount(column[present])
        totals[present] += 1 / (np.count_nonzero(holders) * holders[column[present]])
    return totals / np.maximum((residues >= 0).sum(1), 1)


def _by_easel(residues: np.ndarray, weighting: str) -> np.ndarray:
    easel, letters = optional("pyhmmer.easel", "alignments"), np.array(list(ALPHABETS["amino"].letters + "-"))
    if residues.max() >= 20:
        raise InputError(f"weighting={weighting!r} works for alphabets of up to 20 letters; use 'pb'.")
    # These weights depend only on which residues are equal, so any alphabet can pose as amino acids.
    sequences = [easel.TextSequence(name=str(k), sequence="".join(letters[row])) for k, row in enumerate(residues)]
    return np.array(easel.TextMSA(sequences=sequences).digitize(easel.Alphabet.amino()).compute_weights(weighting))
