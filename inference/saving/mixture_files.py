"""Dirichlet mixtures in the formats of Easel (HMMER) and of UCSC."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...data import InputError
from ...data.errors import first_names
from ...data.files import read_text, write_atomically
from ...data.readers.alignments import ALPHABETS
from ...models import Model
from ...models.parts.rows.closed_form import DirichletRows

if TYPE_CHECKING:
    from ..fitting.result import Fit

_AMINO_ACIDS = list(ALPHABETS["amino"].letters)
_THREE_LETTERS = "ALA CYS ASP GLU PHE GLY HIS ILE LYS LEU MET ASN PRO GLN ARG SER THR VAL TRP TYR"


def read_mixture(path: Path, make: Callable[[dict[str, np.ndarray], Any], Fit]) -> Fit:
    """Easel's files name no categories: twenty are its amino acids, and others go by position, unless we noted them."""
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
    noted = re.search(r"(?m)^# Categories: (\w+)", text)
    return table[:, 0], table[:, 1:], list(noted[1]) if noted else _AMINO_ACIDS if n_categories == 20 else None


def _ucsc(text: str) -> tuple[np.ndarray, np.ndarray, list[str] | None]:
    def values(key: str) -> list[list[str]]:
        return [line.split() for line in re.findall(rf"^\s*{key}\s*=(.*)", text, re.MULTILINE)]

    weights, alphas = np.array(values("Mixture"), float).ravel(), np.array(values("Alpha"), float)
    if any(declared != [str(len(alphas))] for declared in values("NumDistr")):
        raise ValueError(f"it has {len(alphas)} components, which is not what NumDistr says.")
    if not np.allclose(alphas[:, 0], alphas[:, 1:].sum(1), rtol=0.01):
        raise ValueError("the first number after Alpha= is not the sum of the rest.")
    return weights, alphas[:, 1:], next((list("".join(order)) for order in values("Order")), None)


def easel_order(model: Model, categories: pd.Index) -> tuple[list[int], str]:
    """The positions of the categories in Easel's order, and their letters if they are residues."""
    if not isinstance(getattr(model, "component", model).rows, DirichletRows):
        raise InputError(f"Easel's format holds only Dirichlet mixtures, not {model.name}.")
    one_letter = dict(zip(_THREE_LETTERS.split(), _AMINO_ACIDS, strict=True))
    names = [one_letter.get(name, name) for name in (str(category).upper() for category in categories)]
    for letters, _ in ALPHABETS.values():
        if sorted(names) == list(letters):
            return list(map(names.index, letters)), letters
    if len(names) == 20 and names != list(map(str, range(20))):
        raise InputError(
            f"In Easel's format twenty categories are the amino acids, and these are {first_names(categories)}. "
            "Name them by their one-letter or three-letter codes, or save the fit as netCDF."
        )
    return list(range(len(names))), ""


def write_easel(fit: Fit, path: str | os.PathLike[str]) -> None:
    """At full precision, since Easel's own four decimals would make zeros."""
    order, letters = easel_order(fit.model, fit.categories)
    if "concentration" not in (params := fit.params.isel(category=order)):
        raise InputError(f"Easel's format holds only Dirichlet mixtures, not {fit.model.name}.")
    table = np.column_stack([np.ravel(params.get("weight", 1.0)), np.atleast_2d(params["concentration"])])
    lines = [f"{table.shape[1] - 1} {len(table)}", *(" ".join(map(repr, row)) for row in table.tolist())]
    lines += [f"# Categories: {letters}"] * (len(letters) == 4)  # Easel stops reading at the last number
    write_atomically(path, "\n".join([*lines, ""]).encode())
