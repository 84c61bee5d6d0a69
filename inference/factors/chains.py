"""Run the Gibbs chains until they converge, and keep a bounded number of their draws."""

from collections.abc import Iterator
from dataclasses import replace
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
#: A default run is checked after the first number of draws a chain, and whenever it has grown by a quarter. It gives up
#: at the second, or past about five minutes of one core's work, in nanoseconds.
_FIRST_DRAWS, _MAX_DRAWS, _MAX_WORK = 300, 20_000, 3e11


class Run(NamedTuple):
    sides: tuple[SideBelief, SideBelief]
    tree: xr.DataTree
    rank: int


class _Draw(NamedTuple):
    n_factors: int
    noise: float
    entries: np.ndarray
    variances: np.ndarray  # of the priors: (side, factors and offset)


class _Record:
    """What is kept of some chains: a few numbers at every sweep, and the vectors at evenly spaced pairs of sweeps.

    Overrelaxation puts consecutive draws on opposite sides of the mean, so a pair says more than two draws far apart.
    """

    def __init__(self, sampler: Sampler, data: Ratings, chains: list[Iterator[State]], probes: np.ndarray) -> None:
        self.designs, self.data, self.chains, size = sampler.designs, data, chains, sampler.rank + 1
        room = min(_KEPT_DRAWS, _KEPT_NUMBERS // (size * (sum(data.matrix.shape) + 2))) // (2 * len(chains))
        self.kept = [np.empty((max(room, 2), 2, len(chains), n + 1, size), np.float32) for n in data.matrix.shape]
        self.kept_pairs, self.n_sweeps, self.warmup = range(0), 0, 0
        self.history: list[list[_Draw]] = [[] for _ in chains]
        self.used = [design.used(size) for design in self.designs]
        self.probes = np.searchsorted(data.matrix.indptr, probes, "right") - 1, data.matrix.indices[probes]
        # Noise hides a factor whose variance, over its own, is below 1 / √(the product of the sides' typical numbers of
        # values): the threshold of Baik, Ben Arous and Péché. Typical here is as seen from a value, not from a line.
        sizes = (np.diff(matrix.indptr).astype(float) for matrix in (data.matrix, data.transposed))
        self.threshold = np.prod([own @ own / len(data) for own in sizes]) ** -0.5

    def extend(self, warmup: int, n_sweeps: int) -> list[State]:
        """Run on to `n_sweeps` in all, of which the first are now `warmup`. It returns each chain's last state."""
        self._thin(-(-warmup // 2), n_sweeps // 2)

        def advance(chain: int) -> State:
            for sweep, state in zip(range(self.n_sweeps, n_sweeps), self.chains[chain], strict=False):
                if chain == 0:
                    report("Sampling", sweep, n_sweeps)
                self.history[chain].append(self._summarised(state))
                if sweep // 2 in self.kept_pairs:
                    self._keep((self.kept_pairs.index(sweep // 2), sweep % 2, chain), state)
            return state

        states = in_parallel(advance, range(len(self.chains)))
        self.warmup, self.n_sweeps = warmup, n_sweeps
        return states

    def _thin(self, first: int, end: int) -> None:
        """Keep the pairs at multiples of a stride. That only ever doubles, so the past ones are among those kept."""
        before, stride = self.kept_pairs, self.kept_pairs.step
        while len(after := range(-(-first // stride) * stride, end, stride)) > len(self.kept[0]):
            stride *= 2
        for slot, pair in enumerate(range(after.start, before.stop, stride)):
            for kept in self.kept:
                kept[slot] = kept[before.index(pair)]
        self.kept_pairs = after

    def _keep(self, slot: tuple[int, int, int], state: State) -> None:
        for kept, design, vectors, trend in zip(self.kept, self.designs, state.vectors, state.trends, strict=True):
            own = kept[slot]
            own[:-1], own[-1] = vectors, design.unseen @ trend
            own[:, -1] *= design.has_offset

    def _summarised(self, state: State) -> _Draw:
        centre, scale = self.data.moments
        left, right = (
            own[lines] * mask for own, lines, mask in zip(state.vectors, self.probes, self.used, strict=True)
        )
        return _Draw(
            np.sum(state.strengths**2 * state.noise_precision > self.threshold),
            scale / state.noise_precision**0.5,
            centre + scale * (np.sum((left * right)[:, :-1], 1) + left[:, -1] + right[:, -1]),
            (np.array(state.scales) * self.used) ** 2,
        )

    def _draws(self, name: str) -> np.ndarray:
        """(chain, draw, …), after the warm-up."""
        return np.array([[getattr(draw, name) for draw in own[self.warmup :]] for own in self.history])

    @property
    def n_factors(self) -> int:
        """How many stand out from the noise. The first draws are passed over, since a surplus factor fades slowly."""
        return int(np.ceil(np.median(np.array_split(self._draws("n_factors"), 2, axis=1)[1])))

    def beliefs(self) -> tuple[SideBelief, SideBelief]:
        rows, columns = (
            SideBelief(
                kept[: len(self.kept_pairs)].reshape(-1, *kept.shape[-2:]), np.multiply.outer([0, 1], np.diag(own))
            )
            for kept, own in zip(self.kept, self._draws("variances").mean((0, 1)), strict=True)
        )
        return rows, columns

    def tree(self) -> xr.DataTree:
        axes, data = ("chain", "draw"), self.data
        names = [f"{data.rows[m]}, {data.columns[n]} ({k})" for k, (m, n) in enumerate(zip(*self.probes, strict=True))]
        coordinates = {"chain": np.arange(len(self.chains)), "draw": np.arange(self.n_sweeps - self.warmup)}
        posterior = {"noise": (axes, self._draws("noise")), "entry": ((*axes, "pair"), self._draws("entries"))}
        return xr.DataTree.from_dict(
            {
                "posterior": xr.Dataset(posterior, coordinates | {"pair": names}),
                "sample_stats": xr.Dataset({"n_factors": (axes, self._draws("n_factors"))}, coordinates),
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
    """With no number of `draws`, the chains run on until they converge, and their warm-up grows to a fifth of the run.

    A factor that the noise hides trades its variance with the noise's very slowly. So chains that have some, and have
    not converged, start again from where they are without them.
    """
    n_sweeps = first_check = warmup + (draws or _FIRST_DRAWS + warmup % 2)  # a run that may grow ends on a whole pair
    sampler, work = Sampler(model, data), 0
    probes = np.sort(rng.choice(len(data), min(_N_PROBES, len(data)), replace=False))
    record = _Record(sampler, data, [sampler.chain(*start, own) for own in rng.spawn(n_chains)], probes)
    while True:
        work += 15 * n_chains * (len(data) + sum(data.matrix.shape)) * (sampler.rank + 1) * (n_sweeps - record.n_sweeps)
        states = record.extend(warmup if draws else max(warmup, n_sweeps // 5), n_sweeps)
        checks, problems = check_convergence(tree := record.tree())
        if not problems or draws or n_sweeps > warmup + _MAX_DRAWS or work > _MAX_WORK:
            break
        if (rank := record.n_factors) < sampler.rank:
            sampler = Sampler(replace(model, rank=rank), data)
            chains = [sampler.chain(*state.strongest(rank), rng.spawn(1)[0]) for state in states]
            record, n_sweeps = _Record(sampler, data, chains, probes), first_check
        else:
            n_sweeps += n_sweeps // 8 * 2
    stamped(tree, f"FactorModel({model.rank})", model.describe_priors(), "gibbs", seed, checks, problems)
    return Run(record.beliefs(), tree, record.n_factors)
