"""The full posterior of a model's hyperparameters."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...data import Counts, CountsLike, InputError
from ...data.errors import require_choice, require_integer
from ...models import Model
from ..density import Density, Layout
from ..fitting.fit import checked_counts, checked_model, fit_density
from ..fitting.rows import Average, Member
from ..peaks import Peak, find_peaks, nearest_peak
from ..runtime import report
from ..variational import approximate, weighted_draws
from . import nuts
from .diagnostics import check_mixing, stamped
from .tree import build_tree, relabelled

_MAX_PARETO_K = 0.7


def posterior(
    model: Model,
    counts: CountsLike,
    method: str = "nuts",
    *,
    draws: int = 1000,
    warmup: int = 500,
    chains: int = 4,
    target_accept: float = 0.9,
    seed: int = 0,
) -> xr.DataTree:
    """Draw the hyperparameters from their posterior, with the rows' latents integrated out.

    Label switching and rotation are undone before anything is stored or diagnosed. The result's ``attrs`` hold
    ``converged`` and the ``problems`` found, which are also raised as a warning.

    Parameters
    ----------
    model : Model
    counts : Counts, array, DataFrame or sparse matrix, shape (row, category)
    method : {"nuts", "svi"}
        SVI fits a Gaussian to the heaviest optimum. Its draws are independent, and are dealt into `chains`
        only so that ArviZ accepts them; its check is ``attrs["pareto_k"]``, not R-hat.
    draws, warmup, chains : int
        `draws` and `warmup` are for each chain.
    target_accept : float
        Raise it towards 1 to remove divergences.
    seed : int

    Returns
    -------
    DataTree
        With the groups ``posterior``, ``sample_stats``, ``log_likelihood``, ``observed_data``,
        ``posterior_predictive`` (thinned to four million cells) and ``unconstrained_posterior``.

    Examples
    --------
    >>> import dicefactory as dice
    >>> tree = posterior(dice.Dirichlet(), dice.example("toy1"), draws=200)
    >>> tree.posterior["mean"].dims
    ('chain', 'draw', 'category')
    """
    require_choice("method", method, ("nuts", "svi"))
    for name, value, least in (("draws", draws, 10), ("warmup", warmup, 10), ("chains", chains, 1)):
        require_integer(name, value, least)
    if not 0 < target_accept < 1:
        raise InputError(f"target_accept must lie between 0 and 1, not {target_accept!r}.")
    density = Density(model, checked_counts(checked_model(model).as_counts(counts), seed))
    density.require_hessian()
    density.counts.require_dense()
    peaks = find_peaks(density, fit_density(density, seed))
    tree = sample_peaks(peaks, method, chains, nuts.Settings(warmup, draws, target_accept), seed)
    if not tree.attrs["converged"]:
        warnings.warn(f"{model.name}: {tree.attrs['problems']}", stacklevel=2)
    return tree


def sample_peaks(peaks: list[Peak], method: str, chains: int, settings: nuts.Settings, seed: int) -> xr.DataTree:
    density, rng = peaks[0].density, np.random.default_rng(seed)
    report(f"Sampling {density.model.name}")
    settled = True
    if not density.layout.size:  # nothing is unknown
        points, statistics = np.zeros((chains, settings.draws, 0)), {"log_weight": np.zeros((chains, settings.draws))}
    elif method == "nuts":
        points, statistics = nuts.sample(peaks, chains, settings, rng)
        statistics["optimum"] = np.array([nearest_peak(peaks, chain) for chain in points])
    else:
        gaussian, settled, _ = approximate(peaks[0], rng)
        points, log_ratios = weighted_draws(peaks[0], gaussian, chains * settings.draws, rng)
        points, statistics = points.reshape(chains, settings.draws, -1), {"log_weight": log_ratios.reshape(chains, -1)}

    tree = build_tree(density, relabelled(density, points, peaks[0].gaussian.reference), statistics, rng)
    checks, problems = _check_approximation(tree, settled) if "log_weight" in statistics else _check_chains(tree)
    return stamped(tree, density.model.name, density.model.describe_priors(), method, seed, checks, problems)


def _check_chains(tree: xr.DataTree) -> tuple[dict[str, Any], list[str]]:
    problems, statistics = [], tree["sample_stats"].dataset
    if divergences := int(statistics["diverging"].sum()):
        problems.append(f"{divergences} transitions diverged; raise target_accept.")
    r_hat, unmixed = check_mixing(tree)
    if unmixed:
        problems += unmixed
        homes = [int(np.bincount(chain).argmax()) for chain in statistics["optimum"].values]
        if len(set(homes)) > 1:
            problems.append(f"The chains sit in different optima, {homes}; marginal_likelihood weighs them.")
    return {"r_hat": r_hat, "divergences": divergences}, problems


def _check_approximation(tree: xr.DataTree, settled: bool) -> tuple[dict[str, Any], list[str]]:
    from arviz_stats.base import array_stats  # slow to import

    log_weights = tree["sample_stats"].dataset["log_weight"].values
    weights = np.exp(log_weights - log_weights.max())
    exact = np.ptp(log_weights) < 1e-6  # equal weights have no tail to fit
    pareto_k = 0.0 if exact else float(array_stats.pareto_khat(weights, r_eff=1, tail="right"))
    problems = [] if settled else ["The bound was still rising when SVI stopped."]
    # Where the weights are nearly equal, k describes the shape of a negligible remainder.
    if not pareto_k <= _MAX_PARETO_K and weights.std() > 0.2 * weights.mean():
        problems.append(f"Pareto k is {pareto_k:.2f}, so the Gaussian misses part of the posterior; use NUTS.")
    return {"pareto_k": pareto_k, "bound": float(log_weights.mean())}, problems


def from_posterior(model: Model, tree: xr.DataTree, draws: int = 200) -> Average:
    """A prior for new rows that averages over a posterior's draws. It has `score` and `predict`.

    Parameters
    ----------
    model : Model
    tree : DataTree
        What `posterior` returned for that model.
    draws : int
        How many draws to use, evenly spaced.
    """
    require_integer("draws", draws, 1)
    if tree.attrs.get("model") != checked_model(model).name:
        raise InputError(f"This posterior is of {tree.attrs.get('model')}, not of {model.name}.")
    cells = tree["observed_data"].dataset["counts"]
    categories = pd.unique(cells["category"].values)
    counts = Counts(cells.values.reshape(-1, len(categories)), categories=categories, weighted=True)
    layout = Layout(tuple(model.shapes(counts).items()))
    points = tree["unconstrained_posterior"].dataset["point"].values.reshape(-1, layout.size)
    chosen = points[np.linspace(0, len(points) - 1, min(draws, len(points))).astype(int)]
    return Average([Member(model, layout.unflatten(point), 1.0) for point in chosen], counts.categories)
