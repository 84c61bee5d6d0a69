"""The Bayesian cancer map."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import xlogy

from ...data import Counts, InputError
from ...data.counts import in_order_of
from ...data.errors import require_choice, require_positive
from ...models import BetaBinomial
from ...models.kernels.tables import distinct_rows
from ..core.density import Density
from ..fitting.climb import climb
from .result import Rates, nodes_for, require_levels


def rates(
    events: ArrayLike,
    trials: ArrayLike,
    prior: str | tuple[float, float] = "evidence",
    *,
    level: float = 0.9,
    threshold: float | None = None,
    plug_in: bool = False,
    model: BetaBinomial | None = None,
) -> Rates:
    """Shrink each group's rate towards the others': θ_j | n_j ~ Beta(α + n_j, β + N_j − n_j).

    Parameters
    ----------
    events, trials : sequences or Series, shape (group,)
        A Series lends its index to the groups, and two are matched by theirs. `trials` may be one number.
    prior : {"evidence", "map", "moments", "posterior"} or (α, β)
        How to set α and β. "posterior" averages the shrunken rates over them too. It is also used in place of
        "evidence" and "moments" if there are no events at all, or nothing else.
    level : float
        The intervals' probability.
    threshold : float, optional
        Report each group's probability of exceeding this rate. It defaults to the prior's mean.
    plug_in : bool
        Treat α and β as known in the intervals and probabilities, as a given prior always is. By default those
        average over the posterior of α and β, so they keep their width when the data favour complete pooling.
    model : BetaBinomial, optional
        For other priors on α and β.

    Examples
    --------
    >>> import dicefactory as dice
    >>> counties = dice.datasets.north_carolina()
    >>> result = rates(counties["deaths"], counties["births"])
    >>> round(result.alpha, 1), result.to_frame()["shrunken"].idxmax()
    (6.3, 'Anson')
    """
    require_levels(level, threshold)
    counts, model = _as_counts(events, trials), model or BetaBinomial()
    method, converged = prior if isinstance(prior, str) else "given", True
    if isinstance(prior, str):
        require_choice("prior", prior, ("evidence", "map", "moments", "posterior"))
        if not counts.matrix.nnz:
            raise InputError("No group has a trial, so the prior cannot be fitted; give it as prior=(alpha, beta).")
        if method != "map" and not counts.matrix.sum(0).all():
            method = "posterior"  # the best fit would be certain that the rate is exactly zero, or one
    density = Density.of(model, counts, "map" if method == "map" else "evidence")
    if not isinstance(prior, str):
        if np.shape(prior) != (2,):
            raise InputError(f"A given prior is a pair (alpha, beta), not {prior!r:.60}.")
        for name, value in zip(("alpha", "beta"), prior, strict=True):
            require_positive(name, value)
        both = np.array(prior, float)
    elif method == "posterior":
        both = np.median(nodes_for(model, counts)[:2], axis=1)
    elif method == "moments":
        both = _by_moments(counts)
    else:
        start = next(model.starts(counts, np.random.default_rng(0)))["log_concentration"]
        best = max((climb(density, start + shift, tolerance=1e-8) for shift in (0, -3)), key=lambda end: end.value)
        both, converged = np.exp(best.point), best.converged

    pooled, rows = counts.matrix.sum(0), distinct_rows(counts)
    log_pooled = rows.multiplicity @ rows.log_coefficient + xlogy(pooled, pooled / max(pooled.sum(), 1e-300)).sum()
    log_evidence = density.log_likelihood(np.log(both)) if np.isfinite(both).all() else -np.inf
    if log_evidence == -np.inf or (method == "evidence" and log_evidence < log_pooled + 1e-6):
        both, mean, log_evidence, converged = np.full(2, np.inf), pooled[0] / pooled.sum(), log_pooled, True
    else:
        mean = both[0] / both.sum()
    known = bool(plug_in) or method == "given"
    return Rates(counts, *map(float, (*both, mean, log_evidence)), method, known, level, threshold, converged, model)  # type: ignore[call-arg,arg-type]


def _by_moments(counts: Counts) -> np.ndarray:
    """Match the pooled rate m, and Σ N (n/N − m)² to its expectation (Kleinman 1973)."""
    events, trials = counts.matrix[:, [0]].toarray()[counts.totals > 0, 0], counts.totals[counts.totals > 0]
    mean, others = events.sum() / trials.sum(), len(trials) - 1
    excess = trials @ (events / trials - mean) ** 2 - mean * (1 - mean) * others
    most = mean * (1 - mean) * (trials.sum() - trials @ trials / trials.sum() - others)
    if excess <= 0 or most <= 0:
        return np.full(2, np.inf)
    return np.array([mean, 1 - mean]) * max(most / excess - 1, 1e-6)


def _as_counts(events: Any, trials: Any) -> Counts:
    groups = next((each.index for each in (events, trials) if isinstance(each, pd.Series)), None)
    if np.ndim(events) > 1 or np.ndim(trials) > 1 or np.size(trials) not in (1, np.size(events)):
        raise InputError(
            f"events and trials must be lists of one length, not {np.shape(events)} and {np.shape(trials)}."
        )
    if isinstance(events, pd.Series) and isinstance(trials, pd.Series):
        trials = in_order_of(events.index.rename("group") if events.index.nlevels == 1 else events.index, trials)
    given = np.column_stack(np.broadcast_arrays(np.atleast_1d(events), np.asarray(trials)))
    table = Counts(given, groups, ["events", "trials"], weighted=True)  # names any bad cell
    events, trials = table.matrix.toarray().T
    if (over := events > trials).any():
        row = int(over.argmax())
        raise InputError(
            f"The row {str(table.rows[row])!r} has {events[row]:,.10g} events in only {trials[row]:,.10g} trials."
        )
    if events.max() < 1 and events.any():
        raise InputError("These events look like rates. The model needs the number of events.")
    return Counts(np.column_stack([events, trials - events]), table.rows, ["events", "others"], weighted=True)
