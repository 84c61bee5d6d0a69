"""NumPyro's NUTS, started at the optima and run in coordinates whitened by their curvature."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import hmc

from ...models import Params
from ...models.base import Program, Symmetry, Table
from ...models.kernels.compiling import compiled
from ..core.tracing import Layout, log_joint
from ..peaks import Peak
from ..runtime import in_parallel

#: Chains start at the peaks within this many nats of the heaviest.
_START_WITHIN = 3.0


class Settings(NamedTuple):
    warmup: int
    draws: int
    target_accept: float


class Whitening(NamedTuple):
    """The sampler's z stands for the parameters centre + root @ z."""

    centre: Any
    root: Any  # None for the identity
    reference: Params | None  # given if the whitening is a slice across a symmetry's orbit

    def place(self, z: Any) -> Any:
        return self.centre + (z if self.root is None else self.root.T.__rmatmul__(z))


def _chain(
    program: Program,
    symmetry: Symmetry,
    layout: Layout,
    settings: Settings,
    seed: Array,
    start: Array,
    whitening: Whitening,
    table: Table,
    frame: Any,
) -> Any:
    def potential(z: Array) -> Array:
        point, reference = whitening.place(z), whitening.reference
        copies = 0.0 if reference is None else symmetry.log_copies(layout.unflatten(point), reference)
        return -log_joint(program, table, layout, point, frame) - copies

    initialise, step = hmc(potential, algo="NUTS")
    state = initialise(
        start,
        settings.warmup,
        step_size=0.3,
        target_accept_prob=settings.target_accept,
        rng_key=jax.random.key(seed),
    )

    def advance(state: Any, _: None) -> tuple[Any, Any]:
        state = step(state)
        statistics = {
            "diverging": state.diverging,
            "energy": state.energy,
            "lp": -state.potential_energy,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
            "n_steps": state.num_steps,
            "tree_depth": jnp.ceil(jnp.log2(state.num_steps + 1)).astype(int),
        }
        return state, (state.z, statistics)

    history = jax.lax.scan(advance, state, length=settings.warmup + settings.draws)[1]
    z, statistics = jax.tree.map(lambda part: part[settings.warmup :], history)
    return whitening.place(z), statistics


_run_chain = compiled(_chain, n_static=4)


def sample(
    peaks: list[Peak], chains: int, settings: Settings, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The flattened sites, (chain, draw, parameter), and the sampler's statistics."""
    density, gaussian = peaks[0].density, peaks[0].gaussian
    target = density.target
    if peaks[0].separated:
        on_slice = gaussian.size < density.layout.size
        whitening = Whitening(gaussian.mean, gaussian.root, gaussian.reference if on_slice else None)
    else:
        # A diffuse posterior wanders between labellings and rotations, and any constraint would trap it.
        whitening = Whitening(gaussian.mean, None, None)
    heavy = [peak for peak in peaks if peak.log_mass > peaks[0].log_mass - _START_WITHIN]

    def run(job: tuple[int, np.random.Generator]) -> Any:
        chain, own = job
        near = heavy[chain % len(heavy)]
        sites = near.density.sites(near.gaussian.place(own.normal(0, 0.5, near.gaussian.size)))
        offset = peaks[0].aligned(sites) - gaussian.mean
        start = offset if whitening.root is None else offset @ gaussian.whitener.T
        fixed = target.program, target.symmetry, density.layout, settings
        points, statistics = _run_chain(
            *fixed, own.integers(2**62), start, whitening, target.whole.arrays, density.frame
        )
        return density.unframed(points), statistics

    return jax.tree.map(lambda *parts: np.stack(parts), *in_parallel(run, enumerate(rng.spawn(chains)), "Sampling"))
