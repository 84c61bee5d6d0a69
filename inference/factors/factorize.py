"""Fill in a matrix, or unmix its sources."""

from itertools import islice
from typing import Any

import numpy as np

from ...data import Ratings, as_ratings
from ...data.errors import require_at_most, require_choice, require_integer
from ...data.limits import MAX_DENSE
from ...models import FactorModel
from ...models.factors import SideDesign
from ..runtime import in_parallel, report
from . import variational
from .belief import SideBelief
from .gibbs import Sampler
from .result import Factorization
from .starts import starting_vectors

#: Numbers in the draws that are kept for prediction: a gigabyte.
_KEPT_NUMBERS = 2**28
_N_PROBES, _MAX_R_HAT = 8, 1.1


def factorize(
    ratings: Any,
    rank: int = 10,
    method: str = "gibbs",
    *,
    source_df: float | None = None,
    draws: int = 300,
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
        The most factors to use. Surplus ones do no harm.
    method : {"gibbs", "variational"}
    source_df : float, optional
        To unmix sources, put time in the rows and give their Student prior's degrees of freedom, such as 3.
    draws, warmup, chains : int
        For Gibbs sampling. Draws are thinned to a gigabyte.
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
        require_integer(name, value, least)
    model, data, rng = FactorModel(rank, source_df), as_ratings(ratings), np.random.default_rng(seed)
    require_at_most("lines × rank²", sum(data.matrix.shape) * (rank + 2) ** 2, 2 * MAX_DENSE, "Lower the rank.")
    report("Finding a start")
    start, tau = starting_vectors(model, data, rng)
    if method == "gibbs":
        return _by_gibbs(model, data, start, tau, draws, warmup, chains, seed, rng)

    solution, beliefs = variational.solve(model, data, start, tau), []
    for side, design in zip(solution.sides, model.designs(data), strict=True):
        prior, used = side.prior(design), _used(design, side.means.shape[1])
        means = np.vstack([side.means, _unseen(design) @ prior.trend]) * used
        covariances = np.concatenate([side.covariances, np.diag(1 / prior.precision)[None]])
        covariances *= np.outer(used, used)
        beliefs.append(SideBelief(means[None], covariances))
    noise = float(data.moments[1] / np.sqrt(solution.noise_precision))
    return Factorization(
        model, data, method, noise, solution.converged, seed, (beliefs[0], beliefs[1]), None, np.array(solution.bounds)
    )


def _unseen(design: SideDesign) -> np.ndarray:
    """A new line is taken to be like those with the fewest values."""
    return design.features.min(0)


def _used(design: SideDesign, size: int) -> np.ndarray:
    return np.r_[np.ones(size - 1), design.has_offset]


def _by_gibbs(
    model: FactorModel,
    data: Ratings,
    start: Any,
    tau: float,
    draws: int,
    warmup: int,
    chains: int,
    seed: int,
    rng: np.random.Generator,
) -> Factorization:
    import xarray as xr  # slow to import

    from ..sampling.diagnostics import check_mixing, stamped

    sampler, (centre, scale), size = Sampler(model, data), data.moments, model.rank + 1
    stride = -(-draws // max(_KEPT_NUMBERS // (chains * size * (sum(data.matrix.shape) + 2)), 2))
    kept = [np.empty((chains, draws // stride, n_lines + 1, size), np.float32) for n_lines in data.matrix.shape]
    variances, used = np.zeros((chains, 2, size)), [_used(design, size) for design in sampler.designs]
    probes = np.sort(rng.choice(len(data), min(_N_PROBES, len(data)), replace=False))
    pairs = np.searchsorted(data.matrix.indptr, probes, "right") - 1, data.matrix.indices[probes]
    noise, entries = np.empty((chains, draws)), np.empty((chains, draws, len(probes)))

    def run(job: tuple[int, np.random.Generator]) -> None:
        chain, own = job
        for sweep, state in enumerate(islice(sampler.chain(start, tau, own), warmup + draws), -warmup):
            if chain == 0:
                report("Sampling", warmup + sweep, warmup + draws)
            if sweep < 0:
                continue
            left, right = (
                vectors[lines] * mask for vectors, lines, mask in zip(state.vectors, pairs, used, strict=True)
            )
            entries[chain, sweep] = centre + scale * (np.sum((left * right)[:, :-1], 1) + left[:, -1] + right[:, -1])
            noise[chain, sweep] = scale / np.sqrt(state.noise_precision)
            for k, design in enumerate(sampler.designs if (sweep + 1) % stride == 0 else ()):
                place = kept[k][chain, sweep // stride]
                place[:-1], place[-1] = state.vectors[k], _unseen(design) @ state.trends[k]
                place[:, -1] *= design.has_offset
                variances[chain, k] += used[k] / state.precisions[k] / (draws // stride)

    in_parallel(run, enumerate(rng.spawn(chains)))
    sample = {"chain": np.arange(chains), "draw": np.arange(draws)}
    names = [
        f"{data.rows[row]}, {data.columns[column]} ({k})" for k, (row, column) in enumerate(zip(*pairs, strict=True))
    ]
    posterior = xr.Dataset(
        {"noise": (tuple(sample), noise), "entry": ((*sample, "pair"), entries)}, sample | {"pair": names}
    )
    tree = xr.DataTree.from_dict({"posterior": posterior})
    r_hat, problems = check_mixing(tree, _MAX_R_HAT)
    stamped(tree, f"FactorModel({model.rank})", model.describe_priors(), "gibbs", seed, {"r_hat": r_hat}, problems)
    rows, columns = (
        SideBelief(vectors.reshape(-1, *vectors.shape[2:]), np.stack([np.zeros((size, size)), np.diag(variance)]))
        for vectors, variance in zip(kept, variances.mean(0), strict=True)
    )
    return Factorization(
        model, data, "gibbs", float(np.sqrt(np.mean(noise**2))), not problems, seed, (rows, columns), tree
    )
