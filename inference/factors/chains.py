"""Run the Gibbs chains until they converge, and keep a bounded number of their draws."""

from itertools import islice
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...data import Ratings
from ...models import FactorModel
from ..runtime import in_parallel, report
from ..sampling.diagnostics import check_convergence, stamped
from .belief import SideBelief
from .gibbs import Sampler, State

#: Numbers in the draws that are kept for prediction: a gigabyte.
_KEPT_NUMBERS = 2**28
_N_PROBES = 8
#: A default run starts with this many draws a chain, and never keeps more. It grows by half until it converges.
_FIRST_DRAWS = 200
#: It stops growing at about five minutes of one core's work, in nanoseconds, or at this many draws a chain.
_MAX_WORK, _MAX_DRAWS = 3e11, 12_000


class Run(NamedTuple):
    sides: tuple[SideBelief, SideBelief]
    tree: xr.DataTree
    rank: int


class _Record:
    """What is kept of the chains: the vectors at evenly spaced sweeps, and a few numbers at every sweep."""

    def __init__(self, sampler: Sampler, data: Ratings, size: int, chains: int, most: int, probes: np.ndarray) -> None:
        self.designs, self.moments = sampler.designs, data.moments
        room = max(_KEPT_NUMBERS // (chains * size * (sum(data.matrix.shape) + 2)), 2)
        self.kept = [np.empty((min(most, room), chains, n + 1, size), np.float32) for n in data.matrix.shape]
        self.variances, self.stride = np.zeros((chains, 2, size)), np.ones(chains, int)
        self.pairs = np.searchsorted(data.matrix.indptr, probes, "right") - 1, data.matrix.indices[probes]
        self.lines: list[list[np.ndarray]] = [[] for _ in range(chains)]
        # Noise hides a factor whose variance, over its own, is below 1 / √(the product of the sides' typical numbers of
        # values): the threshold of Baik, Ben Arous and Péché. Typical here is as seen from a value, not from a line.
        sizes = (np.diff(matrix.indptr).astype(float) for matrix in (data.matrix, data.transposed))
        self.threshold = np.prod([own @ own / len(data) for own in sizes]) ** -0.5

    def add(self, chain: int, state: State) -> None:
        (centre, scale), used = self.moments, [design.used(len(state.scales[0])) for design in self.designs]
        left, right = (own[lines] * mask for own, lines, mask in zip(state.vectors, self.pairs, used, strict=True))
        entries = centre + scale * (np.sum((left * right)[:, :-1], 1) + left[:, -1] + right[:, -1])
        n_factors = np.sum((state.scales[0] * state.scales[1])[:-1] ** 2 * state.noise_precision > self.threshold)
        self.lines[chain].append(np.concatenate([[n_factors, scale / np.sqrt(state.noise_precision)], entries]))
        self.variances[chain] += (np.array(state.scales) * used) ** 2
        n_draws, room = len(self.lines[chain]), len(self.kept[0])
        if n_draws == (room + 1) * self.stride[chain]:  # full, so every other draw goes
            for kept in self.kept:
                for place in range(room // 2):
                    kept[place, chain] = kept[2 * place + 1, chain]
            self.stride[chain] *= 2
        if n_draws % self.stride[chain] == 0:
            for kept, design, vectors, trend in zip(self.kept, self.designs, state.vectors, state.trends, strict=True):
                slot = kept[n_draws // self.stride[chain] - 1, chain]
                slot[:-1], slot[-1] = vectors, design.unseen @ trend
                slot[:, -1] *= design.has_offset

    def beliefs(self) -> tuple[SideBelief, SideBelief]:
        n_draws = len(self.lines[0])
        rows, columns = (
            SideBelief(
                kept[: n_draws // self.stride[0]].reshape(-1, *kept.shape[2:]),
                np.stack([0 * np.diag(variance), np.diag(variance)]),
            )
            for kept, variance in zip(self.kept, self.variances.mean(0) / n_draws, strict=True)
        )
        return rows, columns

    def tree(self, data: Ratings) -> xr.DataTree:
        lines, axes = np.array(self.lines), ("chain", "draw")
        names = [f"{data.rows[m]}, {data.columns[n]} ({k})" for k, (m, n) in enumerate(zip(*self.pairs, strict=True))]
        coordinates = {"chain": np.arange(lines.shape[0]), "draw": np.arange(lines.shape[1])}
        posterior = {"noise": (axes, lines[..., 1]), "entry": ((*axes, "pair"), lines[..., 2:])}
        return xr.DataTree.from_dict(
            {
                "posterior": xr.Dataset(posterior, coordinates | {"pair": names}),
                "sample_stats": xr.Dataset({"n_factors": (axes, lines[..., 0].astype(int))}, coordinates),
            }
        )


def run_chains(
    model: FactorModel,
    data: Ratings,
    start: tuple[tuple[np.ndarray, np.ndarray], float],
    draws: int | None,
    warmup: int,
    n_chains: int,
    seed: int,
    rng: np.random.Generator,
) -> Run:
    """With no number of `draws`, as many as the standard of convergence needs and the budget allows."""
    sampler, target = Sampler(model, data), draws or _FIRST_DRAWS
    probes = np.sort(rng.choice(len(data), min(_N_PROBES, len(data)), replace=False))
    record = _Record(sampler, data, model.rank + 1, n_chains, target, probes)
    chains = [sampler.chain(*start, own) for own in rng.spawn(n_chains)]
    sweep_work = 7 * (len(data) + sum(data.matrix.shape)) * (model.rank + 1)
    most, done = draws or min(int(_MAX_WORK / (n_chains * sweep_work)), _MAX_DRAWS), -warmup

    def advance(chain: int) -> None:
        for sweep, state in enumerate(islice(chains[chain], target - done), done):
            if chain == 0:
                report("Sampling", warmup + sweep, warmup + target)
            if sweep >= 0:
                record.add(chain, state)

    while True:
        in_parallel(advance, range(n_chains))
        checks, problems = check_convergence(tree := record.tree(data))
        if not problems or target >= most:
            break
        done, target = target, min(target * 3 // 2, most)
    stamped(tree, f"FactorModel({model.rank})", model.describe_priors(), "gibbs", seed, checks, problems)
    return Run(record.beliefs(), tree, int(np.median(tree["sample_stats"]["n_factors"])))
