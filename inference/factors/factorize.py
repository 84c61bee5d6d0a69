"""Fill in a matrix, or unmix its sources."""

from typing import Any

import numpy as np

from ...data import as_ratings
from ...data.errors import require_at_most, require_choice, require_integer
from ...data.limits import MAX_DENSE
from ...models import FactorModel
from ..runtime import report
from . import variational
from .belief import SideBelief
from .result import Factorization
from .starts import starting_vectors


def factorize(
    ratings: Any,
    rank: int = 10,
    method: str = "gibbs",
    *,
    source_df: float | None = None,
    draws: int | None = None,
    warmup: int = 100,
    chains: int = 2,
    seed: int = 0,
) -> Factorization:
    """Fit X = UVᵀ + offsets + noise to the entries that were observed. `FactorModel` has the priors.

    Parameters
    ----------
    ratings : DataFrame, matrix or path
        A table of (row, column, value) with any labels; a sparse matrix, whose stored entries are the observed ones;
        or a dense one with NaN in its gaps. A pair that repeats counts as a separate observation each time.
    rank : int
        The most factors to use. Both methods switch surplus ones off.
    method : {"gibbs", "variational"}
    source_df : float, optional
        To unmix sources, put time in the rows and give their Student prior's degrees of freedom, such as 3.
    draws, warmup, chains : int
        For Gibbs sampling; `draws` and `warmup` are for each chain. By default the chains run until they converge, or
        for about five minutes of one core's work. Draws are thinned to a gigabyte.
    seed : int

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> matrix = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 30)) + rng.normal(0, 0.3, (40, 30))
    >>> matrix[rng.random(matrix.shape) < 0.3] = np.nan
    >>> factorize(matrix, rank=5, method="variational").rank
    2
    """
    require_choice("method", method, ("gibbs", "variational"))
    for name, value, least in (("draws", draws, 4), ("warmup", warmup, 0), ("chains", chains, 1), ("seed", seed, 0)):
        require_integer(name, least if value is None and name == "draws" else value, least)
    model, data, rng = FactorModel(rank, source_df), as_ratings(ratings), np.random.default_rng(seed)
    require_at_most("lines × rank²", sum(data.matrix.shape) * (rank + 2) ** 2, 2 * MAX_DENSE, "Lower the rank.")
    report("Finding a start")
    start = starting_vectors(model, data, rng)
    if method == "gibbs":
        from .chains import run_chains  # slow to import

        sides, tree, n_factors = run_chains(model, data, start, draws, warmup, chains, seed, rng)
        noise = float(np.sqrt(np.mean(tree["posterior"].dataset["noise"].values ** 2)))
        converged = bool(tree.attrs["converged"])
        return Factorization(model, data, method, n_factors, noise, converged, seed, sides, data.moments, tree)

    solution, beliefs = variational.solve(model, data, *start), []
    for side, design in zip(solution.sides, model.designs(data), strict=True):
        prior, used = side.prior(design), design.used(side.means.shape[1])
        means = np.vstack([side.means, design.unseen @ prior.regression.trend]) * used
        covariances = np.concatenate([side.covariances, np.diag(1 / prior.precision)[None]])
        covariances *= np.outer(used, used)
        beliefs.append(SideBelief(means[None], covariances))
    noise, n_factors = float(data.moments[1] / np.sqrt(solution.noise_precision)), len(used) - 1
    sides, bounds = (beliefs[0], beliefs[1]), np.array(solution.bounds)
    return Factorization(
        model, data, method, n_factors, noise, solution.converged, seed, sides, data.moments, None, bounds
    )
