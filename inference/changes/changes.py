"""Did the gambler change the die, and when?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...data import InputError, as_throws
from ...data.counts import in_order_of
from ...data.errors import require_at_most, require_choice, require_integer
from ...models import ChangeOfDie, KnownDie
from ...models.gambler import per_face, pseudocounts
from ..labels import labelled
from . import approximate
from .approximate import Approximation
from .exact import Cuts
from .result import ChangePoints


def change_points(
    sequence: Any,
    max_changes: int = 1,
    method: str = "exact",
    *,
    faces: Sequence[Any] | None = None,
    alpha: Any = 1.0,
    position_prior: ArrayLike | None = None,
    changes_prior: ArrayLike | None = None,
    known: Any = 1.0,
    draws: int = 1000,
    warmup: int = 500,
    chains: int = 4,
    seed: int = 0,
) -> ChangePoints:
    """Find how many times the die changed, and where: P(k, a | s) ∝ P(k) P(a | k) Π_stretches ∫ P(s | θ) P(θ) dθ.

    Parameters
    ----------
    sequence : list, array, Series, string, path or table
        One face for each throw, or a table of counts with a row for each step in time. A Series or a table
        keeps its labels; other steps are counted from 1.
    max_changes : int
        One change takes time in proportion to the length, and more in proportion to its square.
    method : {"exact", "gibbs", "variational", "nuts"}
        The last three are for one change.
    faces : sequence, optional
        By default those that came up, sorted; or 0 and 1 if there are no others.
    alpha : float, sequence or dict
        Each die's Dirichlet prior, by face. The default is uniform.
    position_prior : sequence or Series, optional
        A weight for a change at each step. The default is uniform.
    changes_prior : sequence, optional
        A weight for each number of changes, from none. The default is uniform.
    known : sequence or dict
        The known die's probabilities. The default is fair.
    draws, warmup, chains, seed : int
        For the samplers.

    Examples
    --------
    >>> import dicefactory as dice
    >>> result = change_points(dice.datasets.coal() > 0)
    >>> int(result.positions().idxmax()), round(result.log_bayes_factor(), 2)
    (1897, 5.84)
    """
    require_choice("method", method, ("exact", "gibbs", "variational", "nuts"))
    require_integer("max_changes", max_changes, 1)
    for name, value, least in (("draws", draws, 10), ("warmup", warmup, 10), ("chains", chains, 1), ("seed", seed, 0)):
        require_integer(name, value, least)
    if max_changes > 1 and method != "exact":
        raise InputError(f"The method {method!r} is for one change; the exact one takes any number.")
    throws = as_throws(sequence, faces)
    if isinstance(position_prior, pd.Series):
        position_prior = in_order_of(throws.steps[1:].rename("step"), position_prior)
    weights = None if position_prior is None else np.array(position_prior, float)
    model = ChangeOfDie(pseudocounts(alpha, throws.faces), weights)
    known_die = KnownDie(
        known if np.ndim(known) == 0 and not hasattr(known, "keys") else per_face("known", known, throws.faces)
    )
    known_die.log_marginal(throws)  # refuses a bad one now
    cuts = Cuts(throws, model, max_changes)
    prior = np.ones(max_changes + 1) if changes_prior is None else np.array(changes_prior, float)
    if prior.shape != (max_changes + 1,) or not (np.all(np.isfinite(prior) & (prior >= 0)) and prior.any()):
        raise InputError(f"changes_prior needs a weight, zero or more, for each of 0 to {max_changes} changes.")
    _ = cuts.log_marginals

    approximation = None
    if method == "variational":
        approximation = _variational(cuts)
    elif method != "exact":
        require_at_most(
            "steps × draws",
            len(throws) * (draws + warmup) * chains,
            1e10 if method == "gibbs" else 4e8,
            "Use the exact method.",
        )
        approximation = (_gibbs if method == "gibbs" else _nuts)(cuts, draws, warmup, chains, seed)
    return ChangePoints(cuts, method, known_die, prior / prior.sum(), seed, approximation)


def _variational(cuts: Cuts) -> Approximation:
    """The lecture starts from the prior. That can end on a lesser optimum, so the exact mode is tried too."""
    table, exact = cuts.model.prepare(cuts.throws.counts), cuts.places(1)[0]
    starts = np.exp(table.log_position_prior), 1.0 * (np.arange(len(exact)) == exact.argmax())
    plain, informed = (approximate.variational(cuts.model, table, cuts.alpha, start) for start in starts)
    best = informed if informed.bounds[-1] > plain.bounds[-1] + 1e-6 else plain
    return Approximation(best.places, best.converged, None, best.dice, best.bounds)


def _gibbs(cuts: Cuts, draws: int, warmup: int, chains: int, seed: int) -> Approximation:
    """Chains start at exact draws, so that in a long sequence none is left on a lesser peak."""
    import xarray as xr  # slow to import

    from ..sampling.diagnostics import check_mixing, stamped

    rng, model, steps = np.random.default_rng(seed), cuts.model, cuts.throws.steps
    starts = np.concatenate(cuts.draw(np.ones(chains, int), rng))
    average, places, dice = approximate.gibbs(
        model, model.prepare(cuts.throws.counts), cuts.alpha, starts, warmup, draws, rng
    )
    position = steps.to_numpy()[places + 1] if steps.dtype.kind in "iuf" else places + 2
    arrays = {"position": position, "first": dice[:, :, 0], "second": dice[:, :, 1]}
    tree = xr.DataTree.from_dict({"posterior": labelled(model, arrays, cuts.throws.faces, ("chain", "draw"))})
    r_hat, problems = check_mixing(tree)
    stamped(tree, model.name, model.summary.priors(), "gibbs", seed, {"r_hat": r_hat}, problems)
    return Approximation(average, not problems, tree)


def _nuts(cuts: Cuts, draws: int, warmup: int, chains: int, seed: int) -> Approximation:
    from scipy.special import softmax

    from ..sampling.posterior import posterior

    model, counts = cuts.model, cuts.throws.counts
    tree, table = posterior(model, counts, draws=draws, warmup=warmup, chains=chains, seed=seed), model.prepare(counts)
    log_dice = (np.log(np.concatenate(tree["posterior"].dataset[name].values)) for name in model.dice)
    places = sum(softmax(model.log_joint(own, table)) for own in zip(*log_dice, strict=True)) / (draws * chains)
    return Approximation(np.asarray(places), bool(tree.attrs["converged"]), tree)
