"""Run the Gibbs chains until they converge, and keep a bounded number of their draws."""

from collections.abc import Iterator
from dataclasses import replace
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

#: The draws that are kept for prediction, in all the chains: at most this many, and at most a gigabyte of numbers.
_KEPT_DRAWS, _KEPT_NUMBERS = 1000, 2**28
_N_PROBES = 8
#: A default run's first round has this many draws a chain, and no round has more than the second.
_FIRST_DRAWS, _MAX_DRAWS = 400, 12_800
#: No round is started that would take the run past about five minutes of one core's work, in nanoseconds.
_MAX_WORK = 3e11


class Run(NamedTuple):
    sides: tuple[SideBelief, SideBelief]
    tree: xr.DataTree
    rank: int


class _Round:
    """What is kept of some draws: the vectors at evenly spaced sweeps, and a few numbers at every sweep."""

    def __init__(self, sampler: Sampler, data: Ratings, n_chains: int, n_draws: int, probes: np.ndarray) -> None:
        self.designs, self.data, size = sampler.designs, data, sampler.rank + 1
        room = min(_KEPT_DRAWS, _KEPT_NUMBERS // (size * (sum(data.matrix.shape) + 2))) // n_chains
        self.stride = -(-n_draws // max(room, 2))
        self.kept = [np.empty((n_chains, n_draws // self.stride, n + 1, size), np.float32) for n in data.matrix.shape]
        self.variances, self.lines = np.zeros((n_chains, 2, size)), np.empty((n_chains, n_draws, 2 + len(probes)))
        self.used = [design.used(size) for design in self.designs]
        self.pairs = np.searchsorted(data.matrix.indptr, probes, "right") - 1, data.matrix.indices[probes]
        # Noise hides a factor whose variance, over its own, is below 1 / √(the product of the sides' typical numbers of
        # values): the threshold of Baik, Ben Arous and Péché. Typical here is as seen from a value, not from a line.
        sizes = (np.diff(matrix.indptr).astype(float) for matrix in (data.matrix, data.transposed))
        self.threshold = np.prod([own @ own / len(data) for own in sizes]) ** -0.5

    def run(self, chains: list[Iterator[State]], warmup: int) -> list[State]:
        """It returns each chain's last state."""

        def advance(chain: int) -> State:
            for sweep, state in enumerate(islice(chains[chain], total := warmup + self.lines.shape[1])):
                if chain == 0:
                    report("Sampling", sweep, total)
                if sweep >= warmup:
                    self._add(chain, sweep - warmup, state)
            return state

        return in_parallel(advance, range(len(chains)))

    def _add(self, chain: int, draw: int, state: State) -> None:
        centre, scale = self.data.moments
        left, right = (own[lines] * mask for own, lines, mask in zip(state.vectors, self.pairs, self.used, strict=True))
        line = self.lines[chain, draw]
        line[:2] = (
            np.sum(state.strengths**2 * state.noise_precision > self.threshold),
            scale / state.noise_precision**0.5,
        )
        line[2:] = centre + scale * (np.sum((left * right)[:, :-1], 1) + left[:, -1] + right[:, -1])
        self.variances[chain] += (np.array(state.scales) * self.used) ** 2 / self.lines.shape[1]
        if (draw + 1) % self.stride == 0:
            for kept, design, vectors, trend in zip(self.kept, self.designs, state.vectors, state.trends, strict=True):
                slot = kept[chain, draw // self.stride]
                slot[:-1], slot[-1] = vectors, design.unseen @ trend
                slot[:, -1] *= design.has_offset

    @property
    def n_factors(self) -> int:
        """How many stand out from the noise. The first draws are passed over, since a surplus factor fades slowly."""
        return int(np.ceil(np.median(self.lines[:, self.lines.shape[1] // 2 :, 0])))

    def beliefs(self) -> tuple[SideBelief, SideBelief]:
        rows, columns = (
            SideBelief(kept.reshape(-1, *kept.shape[2:]), np.stack([0 * np.diag(variance), np.diag(variance)]))
            for kept, variance in zip(self.kept, self.variances.mean(0), strict=True)
        )
        return rows, columns

    def tree(self) -> xr.DataTree:
        lines, axes, data = self.lines, ("chain", "draw"), self.data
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
    """With no number of `draws`, a round that has not converged becomes warm-up for another.

    A factor that the noise hides trades its variance with the noise's very slowly, so the next round goes without those.
    If there are none, it is twice as long.
    """
    sampler, n_draws, burn, work = Sampler(model, data), draws or _FIRST_DRAWS, warmup, 0.0
    probes = np.sort(rng.choice(len(data), min(_N_PROBES, len(data)), replace=False))
    chains = [sampler.chain(*start, own) for own in rng.spawn(n_chains)]
    while True:
        states = (current := _Round(sampler, data, n_chains, n_draws, probes)).run(chains, burn)
        checks, problems = check_convergence(tree := current.tree())
        each = 10 * n_chains * (len(data) + sum(data.matrix.shape)) * (sampler.rank + 1)
        work, smaller = work + each * (burn + n_draws), current.n_factors < sampler.rank
        burn, n_draws = (warmup, n_draws) if smaller else (0, 2 * n_draws)
        if not problems or draws or n_draws > _MAX_DRAWS or work + each * n_draws > _MAX_WORK:
            break
        if smaller:
            sampler = Sampler(replace(model, rank=current.n_factors), data)
            chains = [sampler.chain(*state.strongest(sampler.rank), rng.spawn(1)[0]) for state in states]
        del current
    stamped(tree, f"FactorModel({model.rank})", model.describe_priors(), "gibbs", seed, checks, problems)
    return Run(current.beliefs(), tree, current.n_factors)
