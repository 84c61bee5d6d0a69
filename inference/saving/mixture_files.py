"""Dirichlet mixtures in the formats of Easel (HMMER) and of UCSC."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...data import InputError
from ...data.files import read_text, write_atomically
from ...data.readers.alignments import ALPHABETS
from ...models.parts.closed_form import DirichletRows

if TYPE_CHECKING:
    from ..fitting.result import Fit

_AMINO_ACIDS = list(ALPHABETS["amino"].letters)


def read_mixture(path: Path, make: Callable[[dict[str, np.ndarray], Any], Fit]) -> Fit:
    """Easel's files name no categories: twenty are its amino acids, and any other number go by position."""
    text = read_text(path)
    try:
        weights, concentrations, names = (
            _ucsc(text) if re.search(r"^\s*Alpha\s*=", text, re.MULTILINE) else _easel(text)
        )
        return make({"weight": weights, "concentration": concentrations}, names)
    except ValueError as error:
        raise InputError(f"{path} is not a saved fit, an Easel mixture or a UCSC mixture: {error}") from None


def _easel(text: str) -> tuple[np.ndarray, np.ndarray, list[str] | None]:
    words = re.sub("#.*", "", text).split()
    if len(words) < 2 or not (words[0].isdigit() and words[1].isdigit()):
        raise ValueError("it does not start with the numbers of categories and components.")
    n_categories, n_components, numbers = int(words[0]), int(words[1]), np.array(words[2:], float)
    if len(numbers) != n_components * (n_categories + 1):
        raise ValueError(f"it has {len(numbers)} numbers for {n_components} components of {n_categories} categories.")
    table = numbers.reshape(n_components, n_categories + 1)
    return table[:, 0], table[:, 1:], _AMINO_ACIDS if n_categories == 20 else None


def _ucsc(text: str) -> tuple[np.ndarray, np.ndarray, list[str] | None]:
    def values(key: str) -> list[list[str]]:
        return [line.split() for line in re.findall(rf"^\s*{key}\s*=(.*)", text, re.MULTILINE)]

    weights, alphas = np.array(values("Mixture"), float).ravel(), np.array(values("Alpha"), float)
    if any(declared != [str(len(alphas))] for declared in values("NumDistr")):
        raise ValueError(f"it has {len(alphas)} components, which is not what NumDistr says.")
    if not np.allclose(alphas[:, 0], alphas[:, 1:].sum(1), rtol=0.01):
        raise ValueError("the first number after Alpha= is not the sum of the rest.")
    return weights, alphas[:, 1:], next((list("".join(order)) for order in values("Order")), None)


def write_easel(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Amino acids are put in Easel's order. Full precision, since its own four decimals would make zeros."""
    params = fit.params
    if not isinstance(getattr(fit.model, "component", fit.model).rows, DirichletRows) or "concentration" not in params:
        raise InputError(f"Easel's format holds only Dirichlet mixtures, not {fit.model.name}.")
    if set(fit.categories) == set(_AMINO_ACIDS):
        params = params.sel(category=_AMINO_ACIDS)
    table = np.column_stack([np.ravel(params.get("weight", 1.0)), np.atleast_2d(params["concentration"])])
    lines = [f"{table.shape[1] - 1} {len(table)}", *(" ".join(map(repr, row)) for row in table.tolist()), ""]
    write_atomically(path, "\n".join(lines).encode())
