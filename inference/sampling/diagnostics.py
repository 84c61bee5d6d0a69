"""The standard of convergence for every sampler, and what each records about its run."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from ..labels import versions

#: The standard of Vehtari et al. (2021). With fewer effective draws than this, R-hat itself is too noisy to trust.
MAX_R_HAT, MIN_ESS = 1.01, 400


def check_convergence(tree: xr.DataTree) -> tuple[dict[str, float], list[str]]:
    """The posterior's largest rank-normalised ``r_hat`` and least bulk ``ess``, and a sentence if either falls short.

    ``ess`` is the effective sample size of all the chains together.
    """
    from arviz_stats.base import array_stats  # slow to import

    sizes = [np.ravel(array_stats.ess(own, chain_axis=0, draw_axis=1)) for own in _varying(tree)]
    n_draws = tree["posterior"].sizes["chain"] * tree["posterior"].sizes["draw"]
    r_hat, ess = _largest_r_hat(tree), float(np.concatenate(sizes).min() if sizes else n_draws)
    faults = [f"R-hat reaches {r_hat:.3f} (limit {MAX_R_HAT})"] * (r_hat > MAX_R_HAT)
    faults += [f"the effective sample size falls to {np.floor(ess):.0f} (minimum {MIN_ESS})"] * (not ess >= MIN_ESS)
    sentence = " and ".join(faults)
    return {"r_hat": r_hat, "ess": ess}, [f"{sentence[0].upper()}{sentence[1:]}; take more draws."] if faults else []


def _varying(tree: xr.DataTree) -> Iterator[np.ndarray]:
    """Each variable as (chain, draw, entry), without its constant entries. A single chain is cut in two.

    Matrices over pairs of categories are passed over, since they follow from the rest.
    """
    for own in tree["posterior"].data_vars.values():
        if "other_category" in own.dims:
            continue
        flat = own.values.reshape(*own.shape[:2], -1)
        flat = flat[..., np.ptp(flat, axis=(0, 1)) > 1e-12 * np.abs(flat).max((0, 1))]
        if flat.size:
            yield flat if len(flat) > 1 else flat[0, : flat.shape[1] // 2 * 2].reshape(2, flat.shape[1] // 2, -1)


def _largest_r_hat(tree: xr.DataTree) -> float:
    from arviz_stats.base import array_stats  # slow to import

    with np.errstate(invalid="ignore", divide="ignore"):  # a discrete quantity may have constant folded ranks
        values = [np.ravel(array_stats.rhat(own, chain_axis=0, draw_axis=1)) for own in _varying(tree)]
    return float(np.nanmax(np.concatenate([[1.0], *values])))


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
