"""Second opinions on a ranking: held-out scores, PSIS-LOO, and other priors."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ...data import Counts, InputError
from ...data.counts import in_order_of
from ...data.errors import require_integer
from ...models import Model
from ..fitting.fit import fit
from ..integrating.marginal import Integrator
from ..runtime import in_parallel
from .ranking import in_doubt, weigh

#: How much narrower and wider the other priors are.
_PRIOR_WIDTHS = {"narrow_prior": 0.5, "wide_prior": 2.0}


def row_labels(counts: Counts, labels: Any, option: str) -> pd.Series:
    """One label for each row, from a column of the metadata, a Series or dict by row name, or a sequence."""
    if isinstance(labels, str):
        if labels not in counts.row_metadata:
            raise InputError(f"{option}={labels!r} is not a column of the rows' metadata: {list(counts.row_metadata)}.")
        labels = counts.row_metadata[labels]
    if isinstance(labels, Mapping | pd.Series):
        labels = in_order_of(counts.rows, pd.Series(labels))
    if len(labels) != len(counts):
        raise InputError(f"{option} has {len(labels)} labels for {len(counts)} rows.")
    series = pd.Series(list(labels), index=counts.rows)
    if series.isna().any():
        raise InputError(f"{option} has no label for the row {str(series.index[series.isna()][0])!r}.")
    return series


def assign_folds(counts: Counts, model: Model, folds: int, groups: Any, seed: int) -> np.ndarray:
    """Each row's fold. Groups stay whole, and the split does not depend on the rows' order."""
    require_integer("folds", folds, 2)
    if groups is None:
        group = np.argsort(np.argsort(model.rows.index(counts), kind="stable"))
    else:
        group = np.unique(row_labels(counts, groups, "groups").astype(str), return_inverse=True)[1]
    sizes = np.bincount(group)
    if len(sizes) < folds:
        raise InputError(f"{folds} folds need as many {'rows' if groups is None else 'groups'}, not {len(sizes)}.")
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    fold_of_group, filled = np.zeros(len(sizes), int), np.zeros(folds)
    for member in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        fold_of_group[member] = filled.argmin()
        filled[fold_of_group[member]] += sizes[member]
    return fold_of_group[group]


def held_out(counts: Counts, models: Mapping[str, Model], fold: np.ndarray, seed: int, effort: float) -> pd.DataFrame:
    """Each row's score under the MAP fit to the other folds: (row, model)."""
    scores = np.empty((len(counts), len(models)))

    def score_fold(k: int) -> None:
        train, test = counts[fold != k], counts[fold == k]
        if not train.matrix.nnz:
            raise InputError("One fold holds every nonzero count, which leaves nothing to train on.")
        for column, model in enumerate(models.values()):
            scores[fold == k, column] = fit(model, train, seed=seed, effort=effort).score(test)

    in_parallel(score_fold, range(fold.max() + 1), "Cross-validating")
    return pd.DataFrame(scores, index=counts.rows, columns=list(models))


def leave_one_out(
    integrator: Integrator, models: Mapping[str, Model], method: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each row's PSIS-LOO score, (row, model), and each model's diagnostics."""
    from arviz_stats import loo  # slow to import

    from ..sampling.nuts import Settings
    from ..sampling.posterior import sample_peaks

    scores, checks = {}, {}
    for name, model in models.items():
        model.rows.require_independent(integrator.counts)
        tree = sample_peaks(integrator.peaks(model), method, 4, Settings(300, 500, 0.9), integrator.seed)
        if "log_likelihood" not in tree:
            raise InputError(tree["posterior"].attrs["groups_left_out"])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the table reports the rows with a high Pareto k
            result = loo(tree, pointwise=True)
        scores[name] = result.elpd_i.values
        checks[name] = {
            "loo_bad_rows": int((result.pareto_k > 0.7).sum()),
            "loo_converged": bool(tree.attrs["converged"]),
        }
    return pd.DataFrame(scores), pd.DataFrame.from_dict(checks, orient="index")


def summed(scores: pd.DataFrame, name: str, groups: np.ndarray | None = None) -> pd.DataFrame:
    """Each model's total score, and the standard error of its difference from the best total."""
    if groups is not None:
        scores = scores.groupby(groups).sum()
    differences = scores.sub(scores[scores.sum().idxmax()], axis=0)
    return pd.DataFrame({name: scores.sum(), f"{name}_difference_error": differences.std() * np.sqrt(len(scores))})


def under_other_priors(
    integrator: Integrator,
    models: Mapping[str, Model],
    log_prior: Mapping[str, float],
    method: str,
    best: str,
    *,
    searched: bool,
) -> tuple[pd.DataFrame, list[str]]:
    """Each model's log marginal likelihood under narrower and wider priors, and what becomes of `best`."""
    columns, findings, effort = {}, [], integrator.search_effort
    for column, width in _PRIOR_WIDTHS.items():
        changed = {name: model.with_priors(width=width) for name, model in models.items()}
        own = Integrator(integrator.counts, integrator.seed, effort)
        marginals = weigh(own, changed, log_prior, method, effort, searched=searched)
        columns[column] = {name: marginal.log_value for name, marginal in marginals.items()}
        winner = max(models, key=lambda name: marginals[name].log_value + log_prior[name])
        if doubtful := in_doubt(marginals, log_prior):
            findings.append(f"Under priors {width:g} times as wide, the lead is undecided: {', '.join(doubtful)}.")
        elif winner != best:
            findings.append(f"Under priors {width:g} times as wide, {winner} wins.")
    return pd.DataFrame(columns), findings or ["The winner survives priors half and twice as wide."]
