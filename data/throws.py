"""A series in time: throws, numbers, or a table of counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .counts import Counts, as_counts, in_order_of
from .errors import InputError, first_names, require_at_most
from .limits import MAX_DENSE, MAX_THROWS
from .objects import library_of
from .readers.hints import are_words

_MAX_FACES = 30_000
#: The largest die that gamblers use.
_USUAL_FACES = 20


@dataclass(frozen=True, eq=False)
class Throws:
    """One face or number for each step or, for a table, any counts.

    Attributes
    ----------
    steps, faces : Index
        The labels. Unlabelled steps are counted from 1.
    codes : array or None
        Each step's face, or −1 if it is unknown. None for a table.
    numbers : bool
        Whether the faces are just the numbers that occur, which may as well be counts or measurements.
    exposure : array or None
        For counts, each step's population or length of time.
    """

    steps: pd.Index
    faces: pd.Index
    codes: np.ndarray | None = None
    table: Counts | None = None
    numbers: bool = False
    exposure: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def counts(self) -> Counts:
        """(step, face)."""
        if self.codes is None:
            return self.table  # type: ignore[return-value]
        self.as_die()  # refuses measurements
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

    @cached_property
    def values(self) -> np.ndarray:
        """Each step's number."""
        if self.codes is None:
            raise InputError("This is a table, and the model needs one number a step. Pass one column (--column).")
        if self.faces.dtype.kind not in "iufb" or self.codes.min() < 0:
            raise InputError(f"The model needs numbers, and these are symbols: {first_names(self.faces)}.")
        return self.faces.to_numpy(float)[self.codes]

    @property
    def exposures(self) -> np.ndarray:
        """Each step's exposure, which is one if none was given."""
        return np.broadcast_to(1.0, len(self)) if self.exposure is None else self.exposure

    @property
    def fits_a_die(self) -> bool:
        """Whether these are faces, or whole numbers that an ordinary die could show."""
        if not self.numbers:
            return True
        low, high = self.faces[[0, -1]]
        return self.faces.dtype.kind != "f" and max(-low, high, high - low + 1) <= _USUAL_FACES

    def as_die(self) -> Throws:
        """With each number that occurs as a face."""
        if not self.numbers:
            return self
        if self.faces.dtype.kind == "f":
            raise InputError("Throws are faces, such as 0 and 1 or letters; these are measurements. Bin them first.")
        return _checked(replace(self, numbers=False))

    def as_numbers(self) -> Throws:
        """With each face as a number."""
        _ = self.values  # refuses symbols and tables
        return self if self.numbers else replace(self, numbers=True)

    def with_exposure(self, exposure: Any) -> Throws:
        """From one number, one for each step, or a Series by step."""
        if isinstance(exposure, pd.Series):
            exposure = in_order_of(self.steps.rename("step") if self.steps.nlevels == 1 else self.steps, exposure)
        if np.shape(exposure) not in ((), (len(self),)):
            raise InputError(f"exposure must be one number, or one for each of the {len(self):,} steps.")
        given = np.broadcast_to(np.asarray(exposure), len(self))
        array = pd.to_numeric(pd.Series(given), errors="coerce").to_numpy(float, na_value=np.nan)
        if not (fine := np.isfinite(array) & (array >= 0) & array.any()).all():
            step = fine.argmin()
            raise InputError(f"The exposure at {str(self.steps[step])!r} is {str(given[step])!r}; it must be positive.")
        return replace(self, exposure=array)

    def __repr__(self) -> str:
        if self.numbers:
            spec = ",.7g" if self.faces.dtype.kind == "f" else ",.0f"
            text = f"{len(self):,} numbers from {self.values.min():{spec}} to {self.values.max():{spec}}"
            return text if self.exposure is None else f"{text}, with exposures"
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
    codes, seen = pd.factorize(series)
    if (codes < 0).any():
        raise InputError(f"The value at {str(series.index[codes.argmin()])!r} is missing.")
    if faces is None and isinstance(series.dtype, pd.CategoricalDtype):
        faces = list(series.cat.categories)
    seen = pd.Index(seen.tolist())
    numbers = faces is None and seen.dtype.kind in "iuf"
    if seen.dtype.kind == "f" and not (fine := np.abs(seen) < 1e150).all():
        step = np.argmin(fine[codes])
        raise InputError(f"The value at {str(series.index[step])!r} is {series.iloc[step]}, which is too large.")
    if seen.dtype.kind == "b" or (seen.dtype.kind == "f" and np.all((seen % 1 == 0) & (np.abs(seen) < 2**53))):
        seen = seen.astype(int)
    return _coded(series.index, codes, seen, faces, numbers=numbers)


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


def _coded(
    steps: pd.Index,
    codes: np.ndarray,
    seen: pd.Index,
    faces: Any,
    unknown: Sequence[str] = (),
    *,
    numbers: bool = False,
) -> Throws:
    known = seen[~seen.isin(unknown)]
    if faces is None and known.isin([0, 1]).all():
        faces = [0, 1]
    elif faces is None:
        faces = known.sort_values() if numbers else sorted(known, key=lambda face: (isinstance(face, str), face))
    if not (faces := faces if isinstance(faces, pd.Index) else pd.Index(list(faces))).is_unique:
        raise InputError("The faces repeat.")
    places = (faces.astype(int) if faces.dtype == bool else faces).get_indexer(seen)  # True is 1, as in Python
    if len(strange := seen[(places < 0) & ~seen.isin(unknown)]):
        raise InputError(f"The throws hold {first_names(strange)}, which the faces {first_names(faces, 8)} lack.")
    kind = np.int16 if len(faces) <= _MAX_FACES else np.int32
    return _checked(Throws(steps, faces, places.astype(kind)[codes], None, numbers))


def _checked(throws: Throws) -> Throws:
    if len(throws) < 2:
        raise InputError("A change needs at least two throws.")
    if not throws.numbers and throws.codes is not None:
        require_at_most("faces", len(throws.faces), _MAX_FACES)
    if not throws.numbers and len(throws.faces) < 2:
        raise InputError("Only one face came up. Name them all with faces= (--faces).")
    return throws
