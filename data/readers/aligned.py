"""Cut the text of a multiple alignment into its sequences."""

import re
from collections import Counter, defaultdict
from string import ascii_lowercase
from typing import NamedTuple

from ..errors import InputError, first_names

#: HH-suite stores secondary structure as if it were sequences.
_ANNOTATION = re.compile(r">(ss|sa|aa)_(pred|conf|dssp)\b")


class Alignment(NamedTuple):
    name: str | None
    #: ASCII text, all of one length.
    sequences: list[str]
    #: Stockholm's RF line, in which gaps mark the inserts.
    reference: str = ""


def parsed(text: str, *, padded: bool) -> tuple[str, list[Alignment]]:
    """The format's name, and the file's alignments. Unless they are `padded`, FASTA's inserts are left out."""
    text = text.replace("\0", "").strip()  # HH-suite's databases end each alignment with a zero byte
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    if not lines:
        raise InputError("it is empty.")
    if lines[0].startswith("# STOCKHOLM"):
        return "Stockholm", _stockholm(lines)
    if re.match(r"CLUSTAL|\w.* alignment", lines[0]):
        return "Clustal", [_clustal(text.splitlines()[1:])]
    return "aligned FASTA" if padded else "A2M or A3M", [_fasta(lines, padded)]


def _stockholm(lines: list[str]) -> list[Alignment]:
    if lines[-1] != "//":
        raise InputError("it does not end with //, so it is cut off.")
    alignments, name, reference, pieces = [], None, "", defaultdict[str, list[str]](list)
    for line in lines:
        match line.split():
            case ["//"]:
                alignments.append(_checked(name, list(pieces.items()), reference))
                name, reference, pieces = None, "", defaultdict(list)
            case ["#=GF", "ID", word, *_]:
                name = word
            case ["#=GC", "RF", word]:
                reference += word
            case [word, *_] if word.startswith("#"):
                pass
            case [word, residues]:
                pieces[word].append(residues)
            case _:
                raise InputError(f"the line {first_names([line])} is not a name and a sequence.")
    return alignments


def _clustal(lines: list[str]) -> Alignment:
    """Names are cut short, so one may stand several times in a block."""
    pieces, seen = defaultdict(list), Counter[str]()
    for line in lines:
        if not line.strip(" \t*:."):  # those mark the conserved columns, below a block
            seen.clear()
        elif match := re.fullmatch(r"(\S+)\s+(\S+)(\s+\d+)?", line.strip()):
            seen[match[1]] += 1
            pieces[match[1], seen[match[1]]].append(match[2])
        else:
            raise InputError(f"the line {first_names([line])} is not a name and a sequence.")
    return _checked(None, [(name, own) for (name, _), own in pieces.items()])


def _fasta(lines: list[str], padded: bool) -> Alignment:
    records: list[tuple[str, list[str]]] = []
    ignored = str.maketrans("", "", " \t" if padded else f" \t.{ascii_lowercase}")
    for line in lines:
        if line.startswith(">"):
            records.append((line, []))
        elif records:
            records[-1][1].append(line.translate(ignored))
        elif not line.startswith("#"):
            raise InputError("its first line is none that these formats start with.")
    return _checked(None, [(title[1:], own) for title, own in records if not _ANNOTATION.match(title)])


def _checked(name: str | None, records: list[tuple[str, list[str]]], reference: str = "") -> Alignment:
    sequences = ["".join(pieces) for _, pieces in records]
    if not any(sequences):
        raise InputError("it has no residues.")
    titles = [title for title, _ in records]
    for title, sequence in [*zip(titles, sequences, strict=True), ("RF", reference or sequences[0])]:
        if len(sequence) != len(sequences[0]):
            raise InputError(
                f"{first_names([title])} has {len(sequence)} columns and {first_names(titles[:1])} has "
                f"{len(sequences[0])}, so it is cut off or was never aligned."
            )
        if not sequence.isascii():
            raise InputError(f"{first_names([title])} holds characters that are not residues.")
    return Alignment(name, sequences, reference)
