"""Which structure a model has, and the estimates of whole structures."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ...models import Model
from ...models.parts.factory import CountModel
from .rule import COMPLEXITY, Estimates

MARGINAL_LIKELIHOOD, HELD_OUT = "marginal likelihood", "held-out prediction"


@dataclass(frozen=True, eq=False)
class Search:
    """What the default comparison knows of its models, beyond their estimates. Each mapping is by model name."""

    structures: Mapping[str, str]
    #: The default prior probabilities. Each structure has a quarter, of which the models not estimated hold the rest.
    log_prior: Mapping[str, float]
    sizes: Mapping[str, Mapping[str, int]]
    outliers: pd.Index


def structure_of(model: Model) -> str | None:
    """One of "blob", "clusters", "factors" and "both"; or None for a model that is not made of those parts.

    Examples
    --------
    >>> import dicefactory as dice
    >>> structure_of(dice.DirichletMixture(3)), structure_of(dice.DensityNetwork(0)), structure_of(dice.UnknownDie())
    ('clusters', 'blob', None)
    """
    if not isinstance(model, CountModel):
        return None
    return (("blob", "factors"), ("clusters", "both"))[model.n_components > 1][bool(model.rows.has_predictor)]


def by_structure(
    models: Estimates, structures: Mapping[str, str], log_prior: Mapping[str, float], search: Search | None
) -> tuple[Estimates, pd.Series]:
    """Each structure's log marginal likelihood, and the log weight that a user's prior gives it.

    A structure's value is the average of its models' by their prior. Beforehand the structures count equally, however
    many models each has, unless `log_prior` departs from the default.
    """
    names = [name for name in models.values.index if name in structures and log_prior[name] > -np.inf]
    groups, given = pd.Series(structures)[names], pd.Series(log_prior)[names]
    averaged = Estimates(models.values[names], models.covariance.loc[names, names]).averaged(groups, given)
    if search is None:
        default, estimated = pd.Series(0.0, names).groupby(groups).agg(logsumexp), 0.0
    else:
        default = pd.Series(search.log_prior)[names].groupby(groups).agg(logsumexp)
        estimated = default + np.log(len(COMPLEXITY))
    return averaged._replace(values=averaged.values + estimated), given.groupby(groups).agg(logsumexp) - default
