"""Run a sampler for one change until it converges."""

from itertools import islice

import numpy as np
import xarray as xr

from ...data.errors import require_at_most
from ..runtime import report
from ..sampling.diagnostics import check_convergence, stamped
from .approximate import Approximation, gibbs
from .exact import Exact
from .nuts import nuts

#: Each sampler, and the steps × draws that it gets through in a few minutes.
_SAMPLERS = {"gibbs": (gibbs, 1e10), "nuts": (nuts, 4e8)}
#: A default run starts with the first number of draws a chain, and doubles it up to the second.
_FIRST_DRAWS, _MAX_DRAWS = 1000, 32_000


def sample(
    exact: Exact, method: str, draws: int | None, warmup: int, n_chains: int, start: str, seed: int
) -> Approximation:
    """The places' probabilities are the averages of their conditionals."""
    (sampler, budget), rng, target = _SAMPLERS[method], np.random.default_rng(seed), draws or _FIRST_DRAWS
    each = len(exact.throws) * n_chains
    require_at_most("steps × draws", each * (target + warmup), budget, "Use the exact method.")
    if start == "cold":
        allowed = np.flatnonzero(np.isfinite(exact.log_weights))
        places = allowed[np.linspace(0, len(allowed) - 1, n_chains).astype(int)]
    else:  # so that in a long series no chain is left on a lesser peak
        places = np.concatenate(exact.draw(np.ones(n_chains, int), rng))
    sweeps, total = sampler(exact, places, warmup, rng), np.zeros(len(exact.log_weights))
    values: list[dict[str, np.ndarray]] = []
    statistics = []
    while True:
        for sweep in islice(sweeps, warmup + target - len(values)):
            report("Sampling", len(values), warmup + target)
            if len(values) >= warmup:
                total += sweep.probabilities
                statistics.append(sweep.statistics)
            values.append(sweep.values)
        groups = {"posterior": values[warmup:], "warmup_posterior": values[:warmup], "sample_stats": statistics}
        tree = xr.DataTree.from_dict({name: _dataset(exact, own) for name, own in groups.items() if own and own[0]})
        checks, problems = check_convergence(tree)
        if not problems or draws or target >= _MAX_DRAWS or each * (2 * target + warmup) > budget:
            break
        target *= 2
    if method == "nuts":
        checks["divergences"] = divergences = int(tree["sample_stats"]["diverging"].sum())
        problems += [f"{divergences} transitions diverged; use another method."] * (divergences > 0)
    stamped(tree, exact.segment.name, {"segment": str(exact.segment)}, method, seed, checks, problems)
    return Approximation(total / total.sum(), not problems, tree)


def _dataset(exact: Exact, sweeps: list[dict[str, np.ndarray]]) -> xr.Dataset:
    arrays, steps = {name: np.stack([own[name] for own in sweeps], 1) for name in sweeps[0]}, exact.throws.steps
    if "position" in arrays:
        places = arrays["position"]
        arrays["position"] = steps.to_numpy()[places + 1] if steps.dtype.kind in "iuf" else places + 2
    dataset = xr.Dataset({name: (("chain", "draw", "category")[: own.ndim], own) for name, own in arrays.items()})
    faces = exact.throws.faces.to_numpy()
    return dataset.assign_coords(
        {dim: faces if dim == "category" else np.arange(n) for dim, n in dataset.sizes.items()}
    )
