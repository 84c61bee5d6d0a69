"""NumPyro's NUTS on the parameters of two segments, with the place of their change summed out."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import biject_to, constraints
from numpyro.infer.hmc import hmc

from ...models.kernels.compiling import compiled, on_device
from ...models.segments import NegativeBinomial, Segment
from ..runtime import in_parallel
from .approximate import Places, Sweep, conditional, draw_parameters, draw_places, named
from .exact import Exact

#: Transitions in one compiled call, and the exact draws that set the scale of the sampler's coordinates.
_BATCH, _PILOT = 100, 400


class _Problem(NamedTuple):
    """The sampler's z stands for the unconstrained values centre + scale × z."""

    segment: Segment
    table: Places
    steps: Any  # (statistic, step)
    centre: Any
    scale: Any


def _transforms(segment: Segment) -> dict[str, Any]:
    shared = {"dispersion": constraints.positive} if isinstance(segment, NegativeBinomial) else {}
    return {name: biject_to(support) for name, support in (segment.supports | shared).items()}


def _constrained(problem: _Problem, z: Any) -> tuple[dict[str, Array], Array]:
    """The values, and the log Jacobian."""
    values, log_jacobian = {}, jnp.zeros(())
    for name, transform in _transforms(problem.segment).items():
        values[name] = transform(free := problem.centre[name] + problem.scale[name] * z[name])
        log_jacobian += transform.log_abs_det_jacobian(free, values[name]).sum()
    return values, log_jacobian


def _potential(problem: _Problem, z: Any) -> Array:
    (params, value), segment = _constrained(problem, z), problem.segment
    if isinstance(segment, NegativeBinomial):
        segment = segment.given(params.pop("dispersion"))
        value += (
            segment.log_dispersion_prior() - jnp.log(segment.dispersion) / 2 + segment.log_base(problem.steps).sum()
        )
    return -(
        value + segment.log_prior(params).sum() + jax.nn.logsumexp(problem.table.log_joint(segment.natural(params)))
    )


def _kernel(warmup: int, problem: _Problem, z: Any, key: Array) -> tuple[Any, Any]:
    initialise, step = hmc(partial(_potential, problem), algo="NUTS")
    return initialise(z, warmup, step_size=0.3, target_accept_prob=0.9, rng_key=key), step


@compiled
def _start(warmup: int, problem: _Problem, z: Any, key: Array) -> Any:
    return _kernel(warmup, problem, z, key)[0]


@compiled
def _advance(warmup: int, problem: _Problem, state: Any) -> Any:
    step = _kernel(warmup, problem, state.z, state.rng_key)[1]

    def transition(state: Any, _: None) -> tuple[Any, Any]:
        state = step(state)
        statistics = {"diverging": state.diverging, "energy": state.energy, "n_steps": state.num_steps}
        return state, (_constrained(problem, state.z)[0], statistics)

    return jax.lax.scan(transition, state, length=_BATCH)


@partial(compiled, n_static=0)
def _unconstrained(segment: Segment, values: dict[str, Array]) -> dict[str, Array]:
    return {name: transform.inv(values[name]) for name, transform in _transforms(segment).items()}


def nuts(exact: Exact, places: np.ndarray, warmup: int, rng: np.random.Generator) -> Iterator[Sweep]:
    """Endless chains that start at parameters drawn given `places`. Each draw's place is drawn given its parameters."""
    table, segment, n_chains = Places.of(exact), exact.segment, len(places)
    pilot = np.concatenate([places, *exact.draw(np.ones(_PILOT, int), rng)])
    dispersions, params = draw_parameters(exact, table, pilot, rng)
    # The node that stands for the Poisson is far out in the tail of log φ.
    dispersions = np.maximum(dispersions, np.sort(exact.dispersions)[:2].mean())
    free = _unconstrained(
        segment, {name: own.swapaxes(0, 1) for name, own in params.items()} | {"dispersion": dispersions}
    )
    centre, scale = ({name: summary(own, 0) for name, own in free.items()} for summary in (np.mean, np.std))
    problem = on_device(_Problem(segment, table, segment.statistics(exact.throws).T, centre, scale))
    states = [
        _start(warmup, problem, {name: (own[k] - centre[name]) / scale[name] for name, own in free.items()}, key)
        for k, key in enumerate(rng.integers(2**32, size=(n_chains, 2), dtype=np.uint32))
    ]
    while True:
        states, batches = zip(*in_parallel(partial(_advance, warmup, problem), states), strict=True)  # type: ignore[assignment]
        values, statistics = jax.tree.map(lambda *parts: np.stack(parts, 1), *batches)
        for draw in range(_BATCH):
            dispersions = values["dispersion"][draw] if "dispersion" in values else np.zeros(n_chains)
            params = {name: values[name][draw].swapaxes(0, 1) for name in segment.supports}
            probabilities = conditional(table, segment.given(dispersions).natural(params))
            drawn = named(dispersions, params, draw_places(probabilities, rng))
            yield Sweep(drawn, probabilities.sum(0), {name: own[draw] for name, own in statistics.items()})
