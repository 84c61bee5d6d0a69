"""What every sampler records about its run."""

import json
from typing import Any

import numpy as np
import xarray as xr

from ..labels import versions


def check_mixing(tree: xr.DataTree, limit: float = 1.01) -> tuple[float, list[str]]:
    """The posterior's largest R-hat, and a sentence if it is past the `limit`.

    Matrices over pairs of categories are passed over, since they follow from the rest.
    """
    variables = [own.values for own in tree["posterior"].data_vars.values() if "other_category" not in own.dims]
    r_hat = max(map(_largest_r_hat, variables))
    return r_hat, [f"R-hat reaches {r_hat:.3f}; take more draws."] * (r_hat > limit)


def _largest_r_hat(values: np.ndarray) -> float:
    from arviz_stats.base import array_stats  # slow to import

    flat = values.reshape(*values.shape[:2], -1)
    flat = flat[..., np.ptp(flat, axis=(0, 1)) > 1e-12 * np.abs(flat).max((0, 1))]
    if len(flat) == 1:
        flat = flat[0, : flat.shape[1] // 2 * 2].reshape(2, flat.shape[1] // 2, -1)
    with np.errstate(invalid="ignore", divide="ignore"):  # a discrete quantity may have constant folded ranks
        return (
            float(np.nanmax([1.0, *np.ravel(array_stats.rhat(flat, chain_axis=0, draw_axis=1))])) if flat.size else 1.0
        )


def stamped(
    tree: xr.DataTree,
    model: str,
    priors: dict[str, str],
    method: str,
    seed: int,
    checks: dict[str, Any],
    problems: list[str],
) -> xr.DataTree:
    tree.attrs = checks | {
        "model": model,
        "method": method,
        "seed": seed,
        "priors": json.dumps(priors, ensure_ascii=False),
        "versions": json.dumps(versions()),
        "converged": int(not problems),  # netCDF has no Booleans
        "problems": " ".join(problems),
    }
    return tree
