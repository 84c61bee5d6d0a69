"""A sequence of throws, or of counts over time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .counts import Counts, as_counts
from .errors import InputError, first_names, require_at_most
from .limits import MAX_DENSE, MAX_THROWS
from .objects import library_of
from .readers.hints import are_words

_MAX_FACES = 30_000


@dataclass(frozen=True, eq=False)
class Throws:
    """One face for each step or, for a table, any counts.

    Attributes
    ----------
    steps, faces : Index
        The labels. Unlabelled steps are counted from 1.
    codes : array or None
        Each step's face, or −1 if it is unknown. None for a table.
    """

    steps: pd.Index
    faces: pd.Index
    codes: np.ndarray | None = None
    table: Counts | None = None

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def counts(self) -> Counts:
        """(step, face)."""
        if self.codes is None:
            return self.table  # type: ignore[return-value]
        known = self.codes >= 0
        cells = np.ones(known.sum()), self.codes[known], np.concatenate([[0], np.cumsum(known)])
        return Counts(sparse.csr_array(cells, (len(self), len(self.faces))), self.steps, self.faces)

    @cached_property
    def totals(self) -> np.ndarray:
        """How often each face came up."""
        if self.codes is None:
            return self.counts.matrix.sum(0)
        return np.bincount(self.codes + 1, minlength=len(self.faces) + 1)[1:].astype(float)

    @cached_property
    def cumulative(self) -> np.ndarray:
        """The counts before each step, and then in all: (step + 1, face)."""
        require_at_most("steps × faces", len(self) * len(self.faces), MAX_DENSE)
        return np.vstack([np.zeros(len(self.faces)), np.cumsum(self.counts.matrix.toarray(), 0)])

    def counts_before(self, steps: np.ndarray) -> np.ndarray:
        """Some lines of `cumulative`, in rising order, without making the rest."""
        if self.codes is None:
            return self.cumulative[steps]
        stretches = np.split(self.codes + 1, steps)[:-1]
        return np.cumsum([np.bincount(own, minlength=len(self.faces) + 1)[1:] for own in stretches], 0, float)

    def __repr__(self) -> str:
        kind = "throws" if self.table is None else f"steps with {self.totals.sum():,.10g} counts"
        return f"{len(self):,} {kind} of {len(self.faces):,} faces: {first_names(self.faces, 8)}"


def throws_of(sequence: Any, faces: Sequence[Any] | None = None) -> Throws:
    """From a list, array or Series of faces, a string with a character for each throw, or a table. No file is read."""
    if isinstance(sequence, Throws):
        if faces is None:
            return sequence
        known = sequence.counts if sequence.codes is None else pd.Categorical.from_codes(sequence.codes, sequence.faces)
        return throws_of(known if sequence.codes is None else pd.Series(known, sequence.steps), faces)
    if isinstance(sequence, str):
        return throws_of_text(sequence, faces)
    if isinstance(sequence, pd.DataFrame) and sequence.shape[1] == 1:
        sequence = sequence.iloc[:, 0]
    nested = isinstance(sequence, list | tuple) and len(sequence) > 0 and np.ndim(sequence[0]) > 0
    if nested or len(getattr(sequence, "shape", ())) == 2:
        table = as_counts(sequence)
        table = table if faces is None else table.matched_to(pd.Index(faces))
        numbered = table.rows.equals(pd.RangeIndex(len(table))) and library_of(sequence) != "pandas"
        return _checked(
            Throws(pd.RangeIndex(1, len(table) + 1) if numbered else table.rows, table.categories, None, table)
        )
    if not hasattr(sequence, "__len__") or np.ndim(sequence[:1] if isinstance(sequence, list) else sequence) != 1:
        raise InputError(f"Expected a sequence of throws, not {sequence!r:.60}.")
    require_at_most("throws", len(sequence), MAX_THROWS)
    series = sequence if isinstance(sequence, pd.Series) else pd.Series(sequence, pd.RangeIndex(1, len(sequence) + 1))
    codes, seen = pd.factorize(series.astype(int) if series.dtype == bool else series)
    if (codes < 0).any():
        raise InputError(f"The throw at {str(series.index[codes.argmin()])!r} is missing.")
    if seen.dtype.kind == "f":
        if (seen % 1 != 0).any():
            raise InputError("Throws are faces, such as 0 and 1 or letters; these are measurements. Bin them first.")
        seen = seen.astype(int)
    if faces is None and isinstance(series.dtype, pd.CategoricalDtype):
        faces = list(series.cat.categories)
    return _coded(series.index, codes, pd.Index(list(seen)), faces)


def throws_of_text(text: str, faces: Sequence[Any] | None = None, unknown: str = "") -> Throws:
    """A character for each throw, with white space ignored; or words, if commas part them or a few recur."""
    words = text.replace(",", " ").split()
    if "," in text or (len(words) > 1 and max(map(len, words)) <= 2) or are_words(words):
        return throws_of([int(word) for word in words] if all(map(str.isdecimal, set(words))) else words, faces)
    require_at_most("throws", sum(map(len, words)), MAX_THROWS)
    codes, seen = pd.factorize(np.frombuffer("".join(words).encode("utf-32-le"), np.uint32))
    symbols = [chr(code) for code in seen]
    digits = all(map(str.isdecimal, symbols)) and not any(isinstance(face, str) for face in faces or ())
    labels = pd.Index([int(symbol) for symbol in symbols] if digits else symbols)
    return _coded(pd.RangeIndex(1, len(codes) + 1), codes, labels, faces, list(unknown))


def _coded(steps: pd.Index, codes: np.ndarray, seen: pd.Index, faces: Any, unknown: Sequence[str] = ()) -> Throws:
    require_at_most("faces", len(seen), _MAX_FACES)
    known = seen[~seen.isin(unknown)]
    if faces is None:
        faces = [0, 1] if known.isin([0, 1]).all() else sorted(known, key=lambda face: (isinstance(face, str), face))
    if not (faces := pd.Index(list(faces))).is_unique:
        raise InputError("The faces repeat.")
    if len(strange := known.difference(faces, sort=False)):
        raise InputError(f"The throws hold {first_names(strange)}, which the faces {first_names(faces, 8)} lack.")
    return _checked(Throws(steps, faces, faces.get_indexer(seen).astype(np.int16)[codes]))


def _checked(throws: Throws) -> Throws:
    if len(throws) < 2:
        raise InputError("A change needs at least two throws.")
    if len(throws.faces) < 2:
        raise InputError("Only one face came up. Name them all with faces= (--faces).")
    return throws
