"""A model's posterior by Hamiltonian Monte Carlo, with the rows' latents as sites."""

from itertools import cycle, islice
from typing import NamedTuple

import jax
import numpy as np

from ..core.batches import Joint
from ..fitting.search import starting_points
from ..runtime import in_parallel, report
from .chain import SETTLING, Chain
from .nuts import Settings
from .trajectory import Space


class Draws(NamedTuple):
    flats: np.ndarray  # (chain, draw, site): the flattened sites, without the rows' latents
    statistics: dict[str, np.ndarray]
    information: np.ndarray  # what the rows tell of each site, given their latents


def sample(joint: Joint, chains: int, settings: Settings, rng: np.random.Generator) -> Draws:
    """Each chain sets out from another start and tunes itself, so that agreement between chains means something."""
    target = joint.density.target
    space = Space(target.program, jax.device_get(joint.table.arrays), target.symmetry)
    starts, size = islice(cycle(starting_points(joint.density, rng)), chains), target.layout.size
    # Until the gradients say otherwise, each row tells a little of every site.
    information = np.full(space.layout.size, float(len(target.counts)))

    def run(job: tuple[np.ndarray, np.random.Generator]) -> Draws:
        chain = Chain(space, space.table.design, target.layout.unflatten(job[0]), information, job[1])
        chain.settle(SETTLING)
        chain.warm_up(settings.warmup, settings.target_accept)
        flats, statistics = [], []
        for done in range(settings.draws):
            report(f"Sampling {target.model.name}", done, settings.draws)
            statistics.append(chain.move().statistics)
            flats.append(chain.position.sites[:size].copy())
        by_name = {name: np.array([each[name] for each in statistics]) for name in statistics[0]}
        return Draws(np.array(flats), by_name, chain.information[:size])

    draws = jax.tree.map(lambda *parts: np.stack(parts), *in_parallel(run, zip(starts, rng.spawn(chains), strict=True)))
    return draws._replace(information=draws.information.mean(0))
