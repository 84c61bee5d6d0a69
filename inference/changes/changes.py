"""Did a series change, and when?"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...data import InputError, as_throws
from ...data.counts import in_order_of
from ...data.errors import require_choice, require_integer
from ...models import KnownDie
from ...models.segments import SEGMENTS
from ...models.segments.die import per_face
from .approximate import variational
from .choice import choose_model
from .exact import Exact
from .result import ChangePoints


def change_points(
    sequence: Any,
    max_changes: int = 1,
    method: str = "exact",
    *,
    model: str | None = None,
    exposure: Any = None,
    segment_prior: Mapping[str, Any] | None = None,
    faces: Sequence[Any] | int | None = None,
    alpha: Any = None,
    position_prior: ArrayLike | None = None,
    changes_prior: ArrayLike | None = None,
    known: Any = None,
    draws: int | None = None,
    warmup: int = 500,
    chains: int = 4,
    start: str = "exact",
    seed: int = 0,
) -> ChangePoints:
    """Find how many times a series changed, and where: P(k, a | s) ∝ P(k) P(a | k) Π_segments ∫ P(s | θ) P(θ) dθ.

    Parameters
    ----------
    sequence : list, array, Series, string, path or table
        One face or number for each step, or a table of counts with a row for each step in time. A Series or a table
        keeps its labels; other steps are counted from 1.
    max_changes : int
        One change takes time in proportion to the length, and more in proportion to its square.
    method : {"exact", "gibbs", "variational", "nuts"}
        The last three are for one change.
    model : {"die", "poisson", "negative-binomial", "normal"}, optional
        What the steps follow between changes. By default a die for symbols, Booleans, tables and whole numbers that a
        die of up to twenty faces could show, or if `faces`, `alpha` or `known` is given; the negative binomial for
        other counts; and the normal for the rest.
    exposure : float, sequence or Series, optional
        For counts, each step's population or length of time. The rates are for one unit of it.
    segment_prior : dict, optional
        Settings to replace those that are taken from the series. The Poisson has the ``mean`` and ``shape`` of a gamma
        prior on the rate. The negative binomial also has ``harmonic_mean`` and ``dispersion_scale``. The normal has a
        ``mean`` that is worth ``weight`` steps, and an ``sd`` that is worth ``df`` steps.
    faces : sequence or int, optional
        A die's faces, or their number. By default those that came up, sorted; or 0 and 1 if there are no others.
    alpha : float, sequence or dict, optional
        Each die's Dirichlet prior, by face. The default is uniform.
    position_prior : sequence or Series, optional
        A weight for a change at each step. The default is uniform.
    changes_prior : sequence, optional
        A weight for each number of changes, from none. The default is uniform.
    known : sequence or dict, optional
        The known die's probabilities. The default is fair.
    draws, warmup, chains, seed : int
        For the samplers. By default each chain makes 1,000 draws, and more until they converge.
    start : {"exact", "cold"}
        Start the chains at draws from the exact posterior; or evenly along the series, to watch them burn in.

    Examples
    --------
    >>> import dicefactory as dice
    >>> result = change_points(dice.datasets.coal(), model="poisson")
    >>> int(result.positions().idxmax()), result.parameters()["mean"].round(1).tolist()
    (1892, [3.1, 0.9])
    """
    require_choice("method", method, ("exact", "gibbs", "variational", "nuts"))
    require_choice("start", start, ("exact", "cold"))
    require_integer("draws", 10 if draws is None else draws, 10)
    for name, value, least in (("max_changes", max_changes, 1), ("chains", chains, 1), ("seed", seed, 0)):
        require_integer(name, value, least)
    require_integer("warmup", warmup, 10 if method == "nuts" else 0)
    if max_changes > 1 and method != "exact":
        raise InputError(f"The method {method!r} is for one change; the exact one takes any number.")
    if start == "cold" and method not in ("gibbs", "nuts"):
        raise InputError("A cold start is for the methods 'gibbs' and 'nuts'.")
    if not isinstance(segment_prior, Mapping | None):
        raise InputError(f"segment_prior is a dict, such as {{'mean': 2}}, not {segment_prior!r:.60}.")
    settings = {**(segment_prior or {}), **({} if alpha is None else {"alpha": alpha})}
    die_options = faces is not None or known is not None or "alpha" in settings
    throws, name = choose_model(as_throws(sequence, faces), model, exposure, die_options=die_options)
    segment, known_die = SEGMENTS[name].for_series(throws, settings), None
    if name == "die":
        by_face = np.ndim(known) > 0 or hasattr(known, "keys")
        known_die = KnownDie(per_face("known", known, throws.faces) if by_face else 1.0 if known is None else known)
        known_die.log_marginal(throws)  # refuses a bad one now
    if isinstance(position_prior, pd.Series):
        position_prior = in_order_of(throws.steps[1:].rename("step"), position_prior)
    exact = Exact(throws, segment, None if position_prior is None else np.array(position_prior, float), max_changes)
    prior = np.ones(max_changes + 1) if changes_prior is None else np.array(changes_prior, float)
    if prior.shape != (max_changes + 1,) or not (np.all(np.isfinite(prior) & (prior >= 0)) and prior.any()):
        raise InputError(f"changes_prior needs a weight, zero or more, for each of 0 to {max_changes} changes.")
    exact.solve()

    approximation = None
    if method == "variational":
        approximation = variational(exact)
    elif method != "exact":
        from .chains import sample  # slow to import

        approximation = sample(exact, method, draws, warmup, chains, start, seed)
    return ChangePoints(exact, method, known_die, prior / prior.sum(), seed, approximation)
