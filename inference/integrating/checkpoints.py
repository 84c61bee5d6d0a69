"""Finished pieces of a comparison, kept in a folder under a hash of everything that they depend on."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...data import Counts, InputError
from ...data.files import write_atomically
from ...models import Model
from ...models.specs import to_spec
from ..fitting.result import Fit
from ..labels import versions
from .estimators import Mass


class Checkpoints:
    """With no folder, or for a model that cannot be saved, every piece is simply computed."""

    def __init__(self, folder: str | os.PathLike[str] | None, counts: Counts, settings: Any) -> None:
        self.folder, self.counts = None if folder is None else Path(folder), counts
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)
            matrix = counts.matrix
            self._hash = hashlib.sha256(json.dumps([counts.shape, settings, versions()], default=float).encode())
            for part in (
                counts.covariates.values,
                counts.covariates.groups,
                matrix.data,
                matrix.indices.astype("<i8"),
                matrix.indptr.astype("<i8"),
            ):
                self._hash.update(part.tobytes())

    def _path(self, model: Model, inputs: Any, suffix: str) -> Path | None:
        if self.folder is None:
            return None
        try:
            description = json.dumps([to_spec(model), inputs], default=lambda array: array.tolist())
        except InputError:
            return None
        own = self._hash.copy()
        own.update(description.encode())
        return self.folder / f"{model.name}-{own.hexdigest()[:24]}{suffix}"

    def fit(self, model: Model, inputs: Any, compute: Callable[[], Fit]) -> Fit:
        if (path := self._path(model, inputs, ".nc")) is None:
            return compute()
        from ..saving.load import load  # slow to import

        try:
            saved = load(path).optima
        except InputError, OSError:  # not there yet, or damaged
            fit = compute()
            fit.save(path, with_counts=False)
            return fit
        best, *others = (replace(each, counts=self.counts, categories=self.counts.categories) for each in saved)
        return replace(best, others=tuple(others))

    def mass(self, model: Model, inputs: Any, compute: Callable[[], Mass]) -> Mass:
        if (path := self._path(model, inputs, ".json")) is None:
            return compute()
        try:
            return Mass(**json.loads(path.read_bytes()))
        except OSError, ValueError, TypeError:
            mass = compute()
            write_atomically(path, json.dumps(mass._asdict(), default=bool).encode())
            return mass
