"""Weigh one blob, clusters, factors and both.

1. Set aside any outlying rows.
2. Choose the scatters. Factors can stand in for any structure, so each scatter is tried with them. Zero inflation is
   kept if it wins by the margin, and a scatter is kept if it comes within reach of the best.
3. Under each scatter that is kept, sample the other three structures. Clusters start from the rows' factor scores.
4. While an error could change the verdict, and the budget lasts, anneal further where that narrows the error most.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ...data import Counts
from ...models.parts.nested import SLOTS
from ...models.parts.summaries import count_latents
from ..comparing.rule import MARGIN, Estimates, in_doubt
from ..fitting.result import Fit
from ..integrating.result import MarginalLikelihood
from ..runtime import in_parallel
from .candidates import SCATTERS, Candidate, Problem
from .ledger import Annealed, HeldOut, Ledger
from .outliers import find_outliers, log_prob_as_strays
from .partitions import partitions

#: Nanoseconds of annealing beyond the first estimates, at an effort of one, and the share that the scatters may take.
_BUDGET, _SCATTERS_SHARE = 2e11, 0.15
#: Beyond this many cells annealing is too slow, and rows are held out. Chains then see at least this many rows.
_MOST_CELLS, _FEWEST_ROWS = 100_000, 1000
#: A scatter that is this many nats behind with factors could still lead without them.
_REACH = 10.0
#: The draws kept of a model that contends, and of the others.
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


def _compared(ledger: Ledger, first: Candidate, second: Candidate, threshold: float) -> tuple[float, float]:
    """The first's lead and its error, once it is clear which side of the threshold the lead is on, or too close to matter."""
    names = ledger.names[first], ledger.names[second]
    while True:
        lead, error = ledger.estimates().difference(*names)
        if 2 * error < max(abs(lead - threshold), MARGIN) or not ledger.sharpen(
            pd.Series([1.0, -1.0], names), _SCATTERS_SHARE
        ):
            return lead, error


def _choose_scatters(ledger: Ledger) -> list[Candidate]:
    first, *others = map(Candidate, SCATTERS)
    ledger.add(dict.fromkeys([first, *others, first._replace(zero_inflated=True)]))

    def with_zeros_if_needed(plain: Candidate) -> Candidate:
        ledger.add({(inflated := plain._replace(zero_inflated=True)): None})
        return inflated if _compared(ledger, inflated, plain, MARGIN)[0] > MARGIN else plain

    def within_reach(rival: Candidate, leader: Candidate) -> bool:
        lead, error = _compared(ledger, leader, rival, _REACH)
        return lead < _REACH + 2 * error

    chosen = [with_zeros_if_needed(first)]
    chosen += [with_zeros_if_needed(own) for own in others if chosen[0].zero_inflated or within_reach(own, first)]
    best = max(chosen, key=lambda own: ledger.estimates().values[ledger.names[own]])
    return sorted((own for own in chosen if own == best or within_reach(own, best)), key=best.__ne__)


def _starts(ledger: Ledger, network: Candidate) -> dict[tuple[bool, int], np.ndarray | None]:
    """The classes to start from, by whether there are factors and by the number of clusters."""
    chain, n_draws, total = ledger.chains[network][0], 12, 0.0
    for _ in range(n_draws):
        chain.move()
        total += chain.whitened()[0] @ chain.sites["latents"][:-1] / n_draws
    kept = ledger.problem.kept[ledger.problem.order]
    _, values, axes = np.linalg.svd(total - total[:, kept].mean(1, keepdims=True), full_matrices=False)
    # A posterior mean with variance v is the rows' own evidence, shrunk by v / (1 + v). Weaker axes are mostly noise.
    variances = values**2 / len(kept)
    size = int(np.clip(np.sum(variances > 1), 1, len(chain.sites["latents"]) - 1))
    scores = axes[:size].T * np.sqrt(len(kept) * (1 + variances[:size]) ** 2 / np.maximum(variances[:size], 1))
    tight, loose = (partitions(scores[kept], SLOTS, ledger.rng, spherical=own) for own in (True, False))
    starts: dict[tuple[bool, int], np.ndarray | None] = {(False, 1): None}
    for factors, found in ((False, [tight[0], loose[0]]), (True, [loose[0], tight[0]])):
        for own in found:
            (classes := np.zeros(len(kept), int))[kept] = own
            starts.setdefault((factors, int(own.max()) + 1), classes)
    return starts


def _by_structure(ledger: Ledger, candidates: Iterable[Candidate]) -> tuple[Estimates, pd.DataFrame]:
    """The structures' estimates, and the models' shares in them."""
    table = pd.DataFrame({ledger.names[own]: (own.structure, own.log_prior) for own in candidates}).T
    groups, log_prior, (values, covariance) = table[0], table[1].astype(float), ledger.estimates()
    models = Estimates(values[table.index], covariance.loc[table.index, table.index])
    averaged = models.averaged(groups, log_prior)
    return averaged._replace(values=averaged.values + log_prior.groupby(groups).agg(logsumexp)), models.shares(
        groups, log_prior
    )


def _sharpened(ledger: Ledger, candidates: list[Candidate]) -> bool:
    """Do the next piece of work that the verdict needs, if there is any."""
    structures, shares = _by_structure(ledger, candidates)
    leader, second = structures.values.nlargest(2).index
    for rival, name in in_doubt(structures):
        if ledger.sharpen(shares[rival] - shares[name]):
            return True
    if ledger.confirm(max(candidates, key=lambda own: shares.at[ledger.names[own], leader])):
        return True
    enough = max(MARGIN, structures.difference(leader, second)[0] / 20)
    return structures.covariance.at[leader, leader] > enough**2 and ledger.sharpen(shares[leader])


def _split(counts: Counts, order: np.ndarray, most_cells: float) -> tuple[Counts, Counts]:
    """Rows to fit and rows to test. The order is by the rows' hashes, so it is as good as random, and equal rows meet."""
    n_test = min(len(counts) // 4, size := max(int(most_cells // counts.shape[1]), _FEWEST_ROWS))
    shuffled = np.random.default_rng(0).permutation(order)
    return counts[shuffled[n_test:][:size]], counts[shuffled[:n_test]]


def weigh_structures(counts: Counts, seed: int, effort: float, width: float = 1.0) -> Weighed:
    """`width` multiplies the priors' scales."""
    rng, table, test, notes = np.random.default_rng(seed), counts, None, []
    if math.prod(counts.shape) > effort * _MOST_CELLS and len(counts) >= 16:
        table, test = _split(counts, Problem(counts, np.ones(0), width).order, effort * _MOST_CELLS)
        notes.append(
            f"The table is too large for marginal likelihoods at this effort, so the models were fitted to {len(table):,} "
            f"rows, and judged by how well they predict {len(test):,} others."
        )
    outliers = find_outliers(table, width, rng)
    problem = Problem(table, ~np.isin(np.arange(len(table)), outliers), width)
    ledger = Annealed(problem, rng, effort * _BUDGET) if test is None else HeldOut(problem, rng, test)

    networks = _choose_scatters(ledger)
    wanted = {
        network._replace(factors=factors, n_clusters=size): classes
        for (factors, size), classes in _starts(ledger, networks[0]).items()
        for network in networks
    }
    ledger.add(wanted)
    candidates = [*networks, *wanted]
    while _sharpened(ledger, candidates):
        pass

    (values, covariance), names = ledger.estimates(), [ledger.names[own] for own in candidates]
    values += log_prob_as_strays(table, outliers).sum() * (test is None)

    def result(candidate: Candidate) -> tuple[MarginalLikelihood, dict[str, int]]:
        name = ledger.names[candidate]
        draws = ledger.draws(candidate, _DRAWS if values[name] > values[names].max() - _REACH else _FEW_DRAWS)
        model, sites, _ = problem.centre(candidate, draws[0])
        fit = Fit(model, table.categories, sites, "posterior", seed=seed, counts=table)
        error, average = math.sqrt(covariance.at[name, name]), ledger.average(candidate, draws)
        known = (chain := ledger.chains[candidate][0]).space.layout.unflatten(chain.information)["bias"]
        latents = count_latents(np.array([draw["loadings"] for own in draws for draw in own]), known, len(table))
        sizes = {"clusters": candidate.n_clusters, "latents": round(np.median(latents)) * candidate.factors}
        return MarginalLikelihood(float(values[name]), error, ledger.method, True, fit, seed, {}, average), sizes

    marginals, sizes = (
        dict(zip(names, own, strict=True)) for own in zip(*in_parallel(result, candidates), strict=True)
    )
    return Weighed(
        marginals,
        {ledger.names[own]: own.structure for own in candidates},
        {ledger.names[own]: own.log_prior for own in candidates},
        covariance.loc[names, names],
        sizes,
        table.rows[outliers],
        "marginal likelihood" if test is None else ledger.method,
        tuple(notes),
    )
