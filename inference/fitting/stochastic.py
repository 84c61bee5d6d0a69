"""Adam on a few hundred rows at a time, for tables on which every full gradient is dear."""

import numpy as np

from ...models.kernels.compiling import in_single, on_device
from ..density import Density
from ..runtime import report
from .climb import Optimum

#: Tables with this many parts, whose gradient takes this many nanoseconds, are worth sampling.
_LEAST_PARTS, _LEAST_WORK = 24, 1.5e8
#: Nanoseconds of work at unit effort.
_BUDGET = 2e11
#: With totals below this, float32 adds far less noise than sampling the rows does.
_SINGLE_BELOW = 2000
_LEAST_PASSES, _MOST_PASSES = 12, 100
#: Each rate gives way to the next when a pass gains less than its tolerance, in nats a row.
_RATES, _TOLERANCES = (0.04, 0.015, 0.005, 0.0015), (0.025, 0.012, 0.006, 0.003)


def is_large(density: Density) -> bool:
    return not density.model.exact and density.work > _LEAST_WORK and len(density.parts) >= _LEAST_PARTS


def ascend(density: Density, point: np.ndarray, rng: np.random.Generator, effort: float = 1.0) -> Optimum:
    """Pass over the rows at ever lower rates. It has converged if a pass at the last rate gained next to nothing."""
    parts, n_passes = density.parts, int(np.clip(effort * _BUDGET / density.work, _LEAST_PASSES, _MOST_PASSES))
    # Where passes are cheap, more is asked of them.
    scale = len(density.counts) * max(_LEAST_PASSES / n_passes, 0.2)
    if density.counts.totals.max() < _SINGLE_BELOW:
        parts, point = on_device(in_single(parts)), in_single(point)
    mean, square, n_steps = np.zeros_like(point), np.zeros_like(point), 0
    stage, previous, settled = 0, -np.inf, False
    for done in range(n_passes):
        report(f"Fitting {density.model.name}", done, n_passes)
        total, visited = 0.0, []
        for batch in np.array_split(rng.permutation(len(parts)), len(parts) // 2):
            prior_weight = density.prior_weight * len(batch) / len(parts)
            value, gradient = density.over([parts[k] for k in batch], point, prior_weight)
            total += value
            if np.isfinite(gradient).all():
                n_steps += 1
                mean += (gradient - mean) * 0.1
                square += (gradient**2 - square) * max(0.01, 1 / n_steps)
                point = point + _RATES[stage] * mean / (np.sqrt(square) + 1e-8)
            visited.append(point)
        settled, previous = total - previous < scale * _TOLERANCES[stage], total
        if settled and stage == len(_RATES) - 1:
            break
        # Time running out also lowers the rate, so that the end point is not left noisy.
        if stage < len(_RATES) - 1 and (settled or n_passes - done - 1 <= 1.5 * (len(_RATES) - 1 - stage)):
            stage, settled = stage + 1, False
    return Optimum(np.mean(visited, 0, float), previous, bool(settled))
