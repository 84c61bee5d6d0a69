"""Level 2: set a model's hyperparameters, from data or by hand."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...data import Counts, CountsLike, InputError, as_counts
from ...data.errors import require_choice, require_integer, require_positive
from ...models import Model, Params
from ..density import Density
from ..runtime import in_background, report
from .climb import Optimum
from .result import Fit
from .rows import RowIntegrals
from .search import find_optima
from .stochastic import is_large


def fit(model: Model, counts: CountsLike, objective: str = "map", seed: int = 0, *, effort: float = 1.0) -> Fit:
    """Fit a model's hyperparameters, with each row's probabilities and latents integrated out.

    Parameters
    ----------
    model : Model
    counts : Counts, array, DataFrame or sparse matrix, shape (row, category)
    objective : {"map", "evidence"}
        "map" maximises log P(D | θ) + log P(θ), with θ the program's unconstrained sites. "evidence"
        maximises log P(D | θ) alone, as the paper does.
    seed : int
        The same seed gives the same fit, in any row order.
    effort : float
        Scales how long the search looks for better optima.

    Examples
    --------
    >>> import dicefactory as dice
    >>> fit(dice.Dirichlet(), dice.example("toy1"), objective="evidence").converged
    True
    """
    require_choice("objective", objective, ("map", "evidence"))
    require_positive("effort", effort)
    return fit_density(
        Density(model, checked_counts(checked_model(model).as_counts(counts), seed), objective), seed, effort
    )


def checked_model(model: Any) -> Model:
    if not isinstance(model, Model):
        raise InputError(f"Expected a model such as Dirichlet(), not {model!r:.60}. Wrap a NumPyro program in Custom.")
    return model


def checked_counts(counts: CountsLike, seed: int) -> Counts:
    require_integer("seed", seed, 0)
    table = as_counts(counts)
    if table.shape[1] < 2:
        raise InputError("A die needs at least two faces, but these counts have one category.")
    if not table.matrix.nnz:
        raise InputError("Every count is zero, so there is nothing to fit.")
    return table


def fit_density(density: Density, seed: int, effort: float = 1.0, smaller: Params | None = None) -> Fit:
    model, counts = density.model, density.counts
    report(f"Fitting {model.name}")
    integrals = None if model.exact else RowIntegrals(model, counts)

    def compile_ahead() -> None:
        if model.n_components > 1 and model.exact:  # the search starts with EM
            density.compile_objective()
        if not is_large(density):
            density.compile_preconditioner()
        if integrals is not None:
            integrals.compile_scores(density.layout.unflatten(np.zeros(density.layout.size)))

    # While the search compiles its first step, another core compiles the later ones.
    with in_background(compile_ahead):
        search = find_optima(density, seed, effort, smaller)

    def result(optimum: Optimum) -> Fit:
        sites = model.canonical(density.layout.unflatten(optimum.point))
        if integrals is None:
            value, error = density.log_likelihood(optimum.point), 0.0
        else:
            scores = integrals.scores(sites)
            value, error = scores.total, scores.error
        return Fit(
            model, counts.categories, sites, density.objective, value, error, optimum.converged, seed, counts=counts
        )

    best, *others = map(result, search.optima[:6])
    return replace(best, others=tuple(others), n_runs=search.n_runs, n_agreeing=search.n_agreeing)


def from_params(model: Model, params: Mapping[Any, Any], categories: Sequence[Any] | None = None) -> Fit:
    """Set a model's hyperparameters by hand.

    Parameters
    ----------
    model : Model
    params : dict or Dataset
        Named as in `Fit.params`: ``mean`` for a multinomial; ``concentration``, or ``alpha`` and ``mean``,
        for a Dirichlet; ``bias`` and ``loadings`` for a network. A mixture adds ``weight``, and a leading
        component axis. Weights and means are normalised.
    categories : sequence, optional
        The categories' names. They default to the labels of a Dataset, Series or DataFrame in `params`.

    Examples
    --------
    >>> import dicefactory as dice
    >>> factory = from_params(dice.Dirichlet(), {"alpha": 5, "mean": [1, 1, 1, 1, 1, 1]})
    >>> factory.simulate([20] * 100).shape
    (100, 6)
    """
    model, values, labels = checked_model(model), {}, []
    for name, value in params.items():
        dims = model.dims.get(name, ())
        if hasattr(value, "dims") and set(value.dims) == set(dims):
            value = value.transpose(*dims)
            value = value.to_pandas() if value.ndim in (1, 2) else value
        if "category" in dims and isinstance(value, pd.Series | pd.DataFrame) and value.ndim == len(dims):
            labels.append(value.axes[dims.index("category")])
        values[name] = value
    if any(not other.equals(labels[0]) for other in labels):
        raise InputError("The parameters name different categories, or the same ones in different orders.")
    sites = model.encode(values)
    labelled = [(values[name], dims) for name, dims in model.dims.items() if name in values and "category" in dims]
    size = np.shape(labelled[0][0])[labelled[0][1].index("category")] if labelled else sum(map(len, sites.values()))
    names = categories if categories is not None else labels[0] if labels else None
    return Fit(model, Counts(np.zeros(size), categories=names).categories, sites)
