"""Finished pieces of a comparison, kept in a folder under a hash of everything that they depend on."""

import hashlib
import io
import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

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

    def whole(self, name: str, compute: Callable[[], Any]) -> Any:
        """A result that saves itself, labels and all."""
        if self.folder is None:
            return compute()
        from ..saving.load import load  # slow to import

        own = self._hash.copy()
        own.update(repr([self.counts.rows.tolist(), self.counts.categories.tolist()]).encode())
        try:
            return load(path := self.folder / f"{name}-{own.hexdigest()[:24]}.nc")
        except InputError, OSError:  # not there yet, or damaged
            (result := compute()).save(path)
            return result

    def masses(self, model: Model, inputs: Any, compute: Callable[[], dict[str, Mass]]) -> dict[str, Mass]:
        if (path := self._path(model, inputs, ".npz")) is None:
            return compute()
        try:
            with np.load(io.BytesIO(path.read_bytes())) as saved:
                lines = json.loads(saved["lines"].item())
                return {label: Mass(value, error, saved[f"arr_{k}"]) for k, (label, value, error) in enumerate(lines)}
        except OSError, ValueError, KeyError, EOFError, BadZipFile:  # not there yet, or damaged
            masses, content = compute(), io.BytesIO()
            text = json.dumps([(label, mass.log_value, mass.error) for label, mass in masses.items()])
            np.savez(content, *(mass.draws for mass in masses.values()), lines=text)
            write_atomically(path, content.getvalue())
            return masses
