"""What a comparison weighs, in a form that can be run again: on other rows, or under other priors."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ...data import Counts, InputError
from ...data.errors import first_names
from ...models import Custom, DensityNetwork, Dirichlet, DirichletMixture, Model, Multinomial
from ..core.target import Target
from ..integrating.checkpoints import Checkpoints
from ..integrating.marginal import Integrator
from ..structures.search import weigh_structures
from ..structures.weighed import Weighed
from .result import Comparison
from .rule import COMPLEXITY
from .structure import Search
from .weighing import weigh

type ModelPrior = Mapping[str, float] | Callable[[Model], float] | None

#: The most components or latents in the paper's families.
_LARGEST = 5


class Tables(NamedTuple):
    """The data as the built-in models read them, and as a `Custom` one does. They are usually the same object."""

    common: Counts
    custom: Counts

    def of(self, model: Model) -> Counts:
        return self.custom if isinstance(model, Custom) else self.common

    def take(self, rows: np.ndarray) -> Tables:
        if len(self.common) != len(self.custom):
            raise InputError("These models do not agree on what the rows are; pass a table with a line for each.")
        common = self.common[rows]
        return Tables(common, common if self.custom is self.common else self.custom[rows])


@dataclass(frozen=True)
class Plan(ABC):
    prior: ModelPrior
    seed: int
    effort: float
    folder: str | os.PathLike[str] | None

    @abstractmethod
    def run(self, tables: Tables, width: float = 1.0) -> Comparison:
        """Compare, under priors `width` times as wide."""

    def run_to_predict(self, tables: Tables) -> Comparison:
        """Compare, so that every candidate has posterior draws that are fit to predict with."""
        return self.run(tables)

    def _log_weights(self, models: Mapping[str, Model], keys: Iterable[str]) -> pd.Series:
        """The user's factor on each model. A dict holds it under that model's key."""
        if callable(self.prior):
            return _logs(dict(zip(models, map(self.prior, models.values()), strict=True)))
        return _logs({name: (self.prior or {}).get(key, 1.0) for name, key in zip(models, keys, strict=True)})

    def _require_known(self, names: Iterable[str], kind: str) -> None:
        if isinstance(self.prior, Mapping):
            if unknown := [name for name in self.prior if name not in names]:
                raise InputError(
                    f"The prior names {first_names(unknown)}, but the {kind} are {first_names(names, 12)}."
                )
            _logs(dict.fromkeys(names, 1.0) | dict(self.prior))


@dataclass(frozen=True)
class Structures(Plan):
    """The default comparison."""

    def __post_init__(self) -> None:
        self._require_known(list(COMPLEXITY), "structures")

    def run(self, tables: Tables, width: float = 1.0) -> Comparison:
        counts = tables.common
        checkpoints = Checkpoints(self.folder, counts, [self.seed, self.effort, width])
        result = checkpoints.whole("structures", lambda: _comparison_of(self.weigh(counts, width), counts, self.seed))
        models = {name: fit.model for name, fit in result.fits.items()}
        weights = self._log_weights(models, map(result.model_structures.__getitem__, models))
        default = pd.Series(result.log_prior)[weights.index]
        log_prior = default + weights - logsumexp(default + weights) + logsumexp(default)
        return replace(result, counts=counts, log_prior=log_prior.to_dict())

    def weigh(self, counts: Counts, width: float) -> Weighed:
        return weigh_structures(counts, self.seed, self.effort, width)


def _comparison_of(weighed: Weighed, counts: Counts, seed: int) -> Comparison:
    """The result for what `weigh_structures` found."""
    search = Search(
        weighed.structures, weighed.log_prior, weighed.covariance, weighed.sizes, weighed.outliers, weighed.criterion
    )
    return Comparison(counts, weighed.marginals, weighed.log_prior, seed, tuple(weighed.notes), search=search)


@dataclass(frozen=True)
class Listed(Plan):
    models: Mapping[str, Model]
    method: str

    def __post_init__(self) -> None:
        self._require_known(list(self.models), "models")

    def run(self, tables: Tables, width: float = 1.0) -> Comparison:
        return self._run(tables, width, self.method)

    def run_to_predict(self, tables: Tables) -> Comparison:
        return self._run(tables, 1.0, "brief" if self.method in ("auto", "annealing") else self.method)

    def _run(self, tables: Tables, width: float, method: str) -> Comparison:
        weights = self._log_weights(self.models, self.models)
        log_prior = (weights - logsumexp(weights)).to_dict()
        integrators = {table: Integrator(table, self.seed, self.effort, self.folder) for table in set(tables)}
        candidates = {
            name: (integrators[tables.of(model)], model.with_priors(width=width)) for name, model in self.models.items()
        }
        for integrator, model in candidates.values() if method == "laplace" else ():
            Target(model, integrator.counts).require_hessian()  # now, and not after the other models are fitted
        return Comparison(tables.common, weigh(candidates, log_prior, method, self.effort), log_prior, self.seed)


@dataclass(frozen=True)
class Paper(Listed):
    """MacKay's families, size by size, under fixed priors."""

    @classmethod
    def on(cls, counts: Counts, prior: ModelPrior, seed: int, effort: float, folder: Any, method: str) -> Self:
        models: list[Model] = [Multinomial(learn_priors=False), Dirichlet(learn_priors=False)]
        models += [DirichletMixture(size, learn_priors=False) for size in range(2, min(_LARGEST, len(counts)) + 1)]
        models += [DensityNetwork(size, learn_priors=False) for size in range(1, min(_LARGEST + 1, *counts.shape))]
        return cls(prior, seed, effort, folder, {model.name: model for model in models}, method)

    def run(self, tables: Tables, width: float = 1.0) -> Comparison:
        result = super().run(tables, width)
        notes = ["These are the paper's models, at fixed sizes and under fixed priors."]
        if _LARGEST in result.sizes(result.winner).values():
            notes.append(f"The best, {result.winner}, is the largest of its family here; a larger one may be better.")
        return replace(result, notes=tuple(notes))


def _logs(weights: Mapping[str, float]) -> pd.Series:
    values = pd.Series(weights, dtype=float)
    if not (np.all(np.isfinite(values) & (values >= 0)) and values.sum() > 0):
        raise InputError("The prior weights must be finite, not negative, and not all zero.")
    with np.errstate(divide="ignore"):
        return np.log(values)
