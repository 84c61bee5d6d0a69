"""Which kind of factory made these dice?"""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...data import Counts, CountsLike, InputError
from ...data.errors import first_names, require_choice, require_positive
from ...models import Model, Multinomial
from ..core.target import Target
from ..fitting.fit import checked_counts, checked_model
from ..integrating.marginal import METHODS, Integrator
from ..labels import family_of
from ..runtime import using
from . import checks
from .candidates import grow, past_the_edge
from .groups import GroupComparison
from .ladder import Ladder
from .ranking import weigh
from .result import Comparison

type ModelPrior = Mapping[str, float] | Callable[[Model], float] | None


def compare(
    counts: CountsLike,
    models: Iterable[Model] | Mapping[str, Model] | None = None,
    *,
    method: str = "auto",
    prior: ModelPrior = None,
    by: Any = None,
    loo: bool | str = False,
    folds: int | None = None,
    groups: Any = None,
    sensitivity: bool = False,
    seed: int = 0,
    effort: float = 1.0,
    executor: Any = None,
    folder: str | os.PathLike[str] | None = None,
) -> Any:
    """Fit models, and rank them by their marginal likelihoods.

    Parameters
    ----------
    counts : Counts, array, DataFrame or sparse matrix, shape (row, category)
    models : list of Model, or dict of name to Model, optional
        By default the multinomial, Dirichlet mixtures, networks with and without scatter and, given ten rows for
        each parameter, mixtures of networks. Each family grows until it stops improving. Networks without scatter
        are left out where the scatter is plainly needed.
    method : {"auto", "annealing", "variational", "laplace", "bic"}
        "auto" anneals the models in contention, harder while the lead is in doubt, and leaves those far
        behind at Laplace's value. Any other method is used for every model.
    prior : dict of name to weight, or function of a model, optional
        The models' prior probabilities, up to a factor. Models that a dict leaves out have weight 1.
    by : labels, optional
        Ask whether these groups of rows differ. The result is then a `GroupComparison`.
    loo : bool or {"nuts", "svi"}
        Add PSIS-LOO scores. True means "nuts".
    folds : int, optional
        Add K-fold held-out scores.
    groups : labels, optional
        Keep related rows in one fold. Labels are a sequence, a Series or a column of the rows' metadata.
    sensitivity : bool
        Repeat the comparison under priors half and twice as wide.
    seed : int
    effort : float
        Scales the work of both the search and the annealing.
    executor : Dask client, optional
        Run the candidates' restarts and chains on its workers. The result is the same.
    folder : path, optional
        Save each finished model there, and reuse those made from the same counts and settings.

    Returns
    -------
    Comparison or GroupComparison

    Examples
    --------
    >>> import dicefactory as dice
    >>> result = compare(dice.example("pfam"), [dice.Multinomial(), dice.Dirichlet()])
    >>> result.best.model.name
    'Dirichlet'
    """
    named = None if models is None else _named(models)
    # To the gambler's models, a plain list is a sequence of throws and not one row.
    reader = max((named or {"": Multinomial()}).values(), key=lambda model: model.exact_log_marginal is not None)
    table = checked_counts(reader.as_counts(counts), seed)
    require_choice("method", method, METHODS)
    require_positive("effort", effort)
    if not isinstance(loo, bool):
        require_choice("loo", loo, ("nuts", "svi"))
    if groups is not None and folds is None:
        raise InputError("groups keeps related rows in one fold, so it needs folds. To compare groups, use by.")
    related = None if groups is None else checks.row_labels(table, groups, "groups").to_numpy()
    run = _Plan(named, method, prior, loo, folds, sensitivity, seed, effort, executor, folder).run
    if by is None:
        return run(table, related)

    labels = checks.row_labels(table, by, "by").to_numpy()
    if len(kinds := sorted(pd.unique(labels).tolist(), key=str)) < 2:
        raise InputError("by must name at least two groups.")
    parts = {kind: checked_counts(table[labels == kind], seed) for kind in kinds}
    separate = {kind: run(part, None if related is None else related[labels == kind]) for kind, part in parts.items()}
    return GroupComparison(separate, run(table, related))


@dataclass(frozen=True)
class _Plan:
    """The options of `compare`, to be run on one table or on each group's."""

    models: dict[str, Model] | None
    method: str
    prior: ModelPrior
    loo: bool | str
    folds: int | None
    sensitivity: bool
    seed: int
    effort: float
    executor: Any
    folder: str | os.PathLike[str] | None

    def run(self, counts: Counts, related: np.ndarray | None) -> Comparison:
        seed, effort, method, searched = self.seed, self.effort, self.method, self.models is None
        fold = None if self.folds is None else checks.assign_folds(counts, Multinomial(), self.folds, related, seed)
        integrator = Integrator(counts, seed, effort, self.folder)
        if searched or method == "laplace":
            for model in self.models.values() if self.models else [Multinomial()]:
                Target(model, counts).require_hessian()  # now, and not after the other models are fitted
        with using(self.executor):
            models, ladders = (self.models, []) if self.models else self._search(integrator)
            log_prior = _log_prior(models, self.prior, strict=not searched)
            marginals = weigh(integrator, models, log_prior, method, effort, searched=searched)
            columns = [pd.DataFrame(index=list(models))]
            if fold is not None:
                columns.append(checks.summed(checks.held_out(counts, models, fold, seed, effort), "held_out", related))
        if self.loo:
            scores, diagnostics = checks.leave_one_out(integrator, models, "nuts" if self.loo is True else self.loo)
            columns += [checks.summed(scores, "loo"), diagnostics]
        best = max(models, key=lambda name: marginals[name].log_value + log_prior[name])
        notes = [note for ladder in ladders if (note := _edge_note(ladder, models[best]))]
        if self.sensitivity:
            values, findings = checks.under_other_priors(integrator, models, log_prior, method, best, searched=searched)
            columns.append(values)
            notes += findings
        return Comparison(counts, marginals, log_prior, seed, tuple(notes), pd.concat(columns, axis=1))

    def _search(self, integrator: Integrator) -> tuple[dict[str, Model], list[Ladder]]:
        tried, ladders = grow(integrator)
        while self.method == "auto":
            models = _named(tried)
            log_prior = _log_prior(models, self.prior, strict=False)
            marginals = weigh(integrator, models, log_prior, self.method, self.effort, searched=True, refine=False)
            if (larger := past_the_edge(integrator, ladders, marginals)) is None:
                break
            tried.append(larger)
        return _named(tried), ladders


def _edge_note(ladder: Ladder, best: Model) -> str | None:
    if not ladder.values:
        return ladder.cut_short and f"Networks without scatter were left out: {ladder.cut_short}."
    if len(ladder.values) == 1 and not ladder.cut_short:
        return None
    largest = max(ladder.values)
    if best == ladder.make(largest) and (largest < ladder.natural_limit or best.n_components > 1):
        return f"The best model is at the edge of the search; a larger one than {best.name} may be better."
    if ladder.cut_short and ladder.best_size == largest:
        family = family_of(ladder.make(max(largest, 2)))
        return f"{family[0].upper()}{family[1:]} were still improving at size {largest}, but {ladder.cut_short}."
    return None


def _named(models: Iterable[Model] | Mapping[str, Model]) -> dict[str, Model]:
    if isinstance(models, Mapping):
        named = {str(name): checked_model(model) for name, model in models.items()}
    else:
        listed = [checked_model(model) for model in ([models] if isinstance(models, Model) else models)]
        named = {model.name: model for model in listed}
        if len(named) < len(listed):
            raise InputError("Two models have the same name; pass a dict from your own names to the models.")
    if not named:
        raise InputError("There are no models to compare.")
    return named


def _log_prior(models: dict[str, Model], prior: ModelPrior, *, strict: bool) -> dict[str, float]:
    """`strict` is for given models. In a search, a name may belong to a size that was never reached."""
    if callable(prior):
        weights = np.array([prior(model) for model in models.values()], dtype=float)
    else:
        families = {name.partition("(")[0] for name in models}
        unknown = [
            name for name in prior or {} if name not in models and (strict or name.partition("(")[0] not in families)
        ]
        if unknown:
            raise InputError(f"The prior names {first_names(unknown)}, but the models are {first_names(models, 12)}.")
        weights = np.array([(prior or {}).get(name, 1.0) for name in models], dtype=float)
    if not (np.all(np.isfinite(weights) & (weights >= 0)) and weights.sum() > 0):
        raise InputError("The models' prior weights must be finite, not negative, and not all zero.")
    with np.errstate(divide="ignore"):
        return dict(zip(models, np.log(weights / weights.sum()).tolist(), strict=True))
