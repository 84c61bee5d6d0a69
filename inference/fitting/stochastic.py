"""Adam on a few hundred rows at a time, for tables on which every full gradient is expensive."""

from functools import partial
from typing import Any

import numpy as np

from ...models.kernels.compiling import compiled, in_single, on_device
from ..core.density import Density
from ..core.target import Target
from ..runtime import report
from .climb import Optimum

#: Tables with this many parts, whose gradient takes this many nanoseconds, are worth sampling.
_LEAST_PARTS, _LEAST_WORK = 24, 1.5e8
#: Nanoseconds of work at unit effort.
_BUDGET = 2e11
#: With totals below this, float32 adds far less noise than sampling the rows does.
_SINGLE_BELOW = 2000
#: Each of the four rates needs a few passes, and beyond a hundred nothing more is gained.
_LEAST_PASSES, _MOST_PASSES = 12, 100
#: Each rate gives way to the next when a pass gains less than its tolerance, in nats a row.
_RATES, _TOLERANCES = (0.04, 0.015, 0.005, 0.0015), (0.025, 0.012, 0.006, 0.003)


def is_large(target: Target) -> bool:
    return not target.rows.exact and target.work > _LEAST_WORK and len(target.parts) >= _LEAST_PARTS


@partial(compiled, n_static=0)
def _adam(gradient: Any, state: Any) -> Any:
    import optax  # slow to import

    # A pass has a few hundred steps, and the gradients' sizes change from one pass to the next.
    adam = optax.scale_by_adam(b2=0.99)
    return adam.update(gradient, adam.init(gradient) if state is None else state)


def ascend(density: Density, point: np.ndarray, rng: np.random.Generator, effort: float = 1.0) -> Optimum:
    """Pass over the rows at ever lower rates. It has converged if a pass at the last rate gained next to nothing."""
    target = density.target
    parts, n_passes = target.parts, int(np.clip(effort * _BUDGET / target.work, _LEAST_PASSES, _MOST_PASSES))
    # Where passes are cheap, more is asked of them.
    scale, dtype = len(target.counts) * max(_LEAST_PASSES / n_passes, 0.2), np.dtype(float)
    if target.counts.totals.max() < _SINGLE_BELOW:
        parts, dtype = on_device(in_single(parts)), np.dtype(np.float32)
    state, stage, previous, settled, new_rate = None, 0, -np.inf, False, True
    for done in range(n_passes):
        report(f"Fitting {target.model.name}", done, n_passes)
        if new_rate:  # a frame costs about as much as a pass, so there is one for each rate
            point = density.unframed(point.astype(float))
            density, point = density.framed(point), point.astype(dtype)
        total, visited = 0.0, []
        for batch in np.array_split(rng.permutation(len(parts)), len(parts) // 2):
            prior_weight = density.prior_weight * len(batch) / len(parts)
            value, gradient = density.over([parts[k] for k in batch], point, prior_weight)
            total += value
            if np.isfinite(gradient).all():
                direction, state = _adam(gradient.astype(dtype), state)
                point = point + _RATES[stage] * direction
            visited.append(point)
        settled, previous = total - previous < scale * _TOLERANCES[stage], total
        if settled and stage == len(_RATES) - 1:
            break
        # Time running out also lowers the rate, so that the end point is not left noisy.
        new_rate = stage < len(_RATES) - 1 and (settled or n_passes - done - 1 <= 1.5 * (len(_RATES) - 1 - stage))
        if new_rate:
            stage, settled = stage + 1, False
    return Optimum(density.unframed(np.mean(visited, 0, float)), previous, bool(settled))
