"""What the default comparison found, as ordinary models with their values and their draws."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...models.parts.summaries import count_latents
from ..fitting.result import Fit
from ..fitting.rows import Average
from ..integrating.result import MarginalLikelihood
from ..runtime import in_parallel
from .candidates import Candidate
from .ledger import Ledger
from .outliers import log_prob_as_strays

#: A model that is this many nats behind, beyond two errors, is out of the running.
REACH = 10.0
#: The draws kept of a model that is in the running, and of the others.
_DRAWS, _FEW_DRAWS = 96, 8


class Weighed(NamedTuple):
    """Each mapping is by model name."""

    marginals: dict[str, MarginalLikelihood]
    structures: dict[str, str]
    log_prior: dict[str, float]
    covariance: pd.DataFrame
    sizes: dict[str, dict[str, int]]
    outliers: pd.Index
    criterion: str
    notes: tuple[str, ...]


def collect(ledger: Ledger, candidates: list[Candidate], seed: int, notes: list[str]) -> Weighed:
    problem, (values, covariance), names = ledger.problem, ledger.estimates(), [own.name for own in candidates]
    table, outliers = problem.counts, np.flatnonzero(~problem.kept)
    errors = {name: math.sqrt(covariance.at[name, name]) for name in names}
    if ledger.refines:  # a marginal likelihood is of every row
        values += log_prob_as_strays(table, outliers).sum()
    running = [own for own in candidates if values[own.name] + 2 * errors[own.name] > values[names].max() - REACH]
    ledger.finish(running)

    def result(candidate: Candidate) -> tuple[MarginalLikelihood, dict[str, int]]:
        by_chain = ledger.draws(candidate, _DRAWS if candidate in running else _FEW_DRAWS)
        draws, name = [draw for own in by_chain for draw in own], candidate.name
        model, sites, _ = problem.centre(candidate, by_chain[0])
        fit = Fit(model, table.categories, sites, "posterior", seed=seed, counts=table)
        average = Average([problem.member(candidate, draw) for draw in draws], table.categories)
        marginal = MarginalLikelihood(float(values[name]), errors[name], ledger.method, True, fit, seed, {}, average)
        chain = ledger.chains[candidate][0]
        information = chain.space.layout.unflatten(chain.information)["bias"]
        latents = count_latents(np.array([draw["loadings"] for draw in draws]), information, len(table))
        return marginal, {"clusters": candidate.n_clusters, "latents": round(np.median(latents)) * candidate.factors}

    marginals, sizes = zip(*in_parallel(result, candidates), strict=True)
    return Weighed(
        dict(zip(names, marginals, strict=True)),
        {own.name: own.structure for own in candidates},
        {own.name: own.log_prior for own in candidates},
        covariance.loc[names, names],
        dict(zip(names, sizes, strict=True)),
        table.rows[outliers],
        "marginal likelihood" if ledger.refines else ledger.method,
        tuple(notes),
    )
