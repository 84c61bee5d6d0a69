"""A model's posterior by Hamiltonian Monte Carlo, with the rows' latents as sites."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any, NamedTuple

import jax
import numpy as np

from ..core.batches import Joint
from ..fitting.search import starting_points
from ..runtime import in_parallel, report
from .chain import SETTLING, Chain
from .nuts import Settings
from .trajectory import Space

#: On a small table the integrator is accurate right up to where it diverges, so the acceptance rate gives no warning.
#: This step is still stable where the density is five times as narrow as usual.
_LONGEST_STEP = 0.3


class Draws(NamedTuple):
    flats: np.ndarray  # (chain, draw, site): the flattened sites, without the rows' latents
    statistics: dict[str, np.ndarray]
    information: np.ndarray  # what the rows tell of each site, given their latents


def sample(joint: Joint, n_chains: int, settings: Settings, rng: np.random.Generator) -> Iterator[Draws]:
    """The draws asked for; and each time that more are wanted, as many again from a run that is three times as long.

    Each chain sets out from another start and tunes itself, so that agreement between chains means something.
    """
    target = joint.density.target
    space, size = Space(target.program, jax.device_get(joint.table.arrays), target.symmetry), target.layout.size
    # Until the gradients say otherwise, each row tells a little of every site.
    information = np.full(space.layout.size, float(len(target.counts)))

    def start(job: tuple[np.ndarray, np.random.Generator]) -> Chain:
        chain = Chain(space, space.table.design, target.layout.unflatten(job[0]), information, job[1])
        chain.settle(SETTLING)
        chain.warm_up(settings.warmup, settings.target_accept)
        chain.step = min(chain.step, _LONGEST_STEP)
        return chain

    def run(chain: Chain) -> list[dict[str, Any]]:
        """Each draw keeps the last of its moves, and any divergence among them."""
        draws = []
        for done in range(settings.draws):
            report(f"Sampling {target.model.name}", done, settings.draws)
            moves = [chain.move().statistics for _ in range(thinning)]
            diverging = any(move["diverging"] for move in moves)
            draws.append(moves[-1] | {"diverging": diverging, "flat": chain.position.sites[:size].copy()})
        return draws

    starts = islice(cycle(starting_points(joint.density, rng)), n_chains)
    chains, thinning = in_parallel(start, zip(starts, rng.spawn(n_chains), strict=True)), 1
    while True:
        draws = in_parallel(run, chains)
        by_name = {name: np.array([[draw[name] for draw in own] for own in draws]) for name in draws[0][0]}
        yield Draws(by_name.pop("flat"), by_name, np.mean([chain.information[:size] for chain in chains], 0))
        thinning *= 3
