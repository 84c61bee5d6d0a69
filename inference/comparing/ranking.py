"""What a set of estimates says of their order, given their errors."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from ..integrating.result import MarginalLikelihood
from .rule import Estimates

#: An estimate's interval reaches this many standard errors to either side.
REACH = 3.0


def estimates_of(marginals: Mapping[str, MarginalLikelihood], covariance: pd.DataFrame | None = None) -> Estimates:
    """The estimates that may rank. Their errors are independent, unless a `covariance` is given."""
    names = [name for name, own in marginals.items() if own.reliable and np.isfinite(own.log_value + own.error)]
    if covariance is None:
        covariance = pd.DataFrame(np.diag([marginals[name].error ** 2 for name in names]), names, names)
    values = pd.Series([marginals[name].log_value for name in names], names, float)
    return Estimates(values, covariance.loc[names, names])


def weighted(estimates: Estimates, log_prior: Mapping[str, float] | pd.Series) -> Estimates:
    """Log posterior odds, the highest first, without the candidates that the prior rules out."""
    scores = (estimates.values + pd.Series(log_prior)[estimates.values.index]).loc[np.isfinite]
    scores = scores.sort_values(ascending=False, kind="stable")
    return Estimates(scores, estimates.covariance.loc[scores.index, scores.index])


def rivals(scores: Estimates) -> list[str]:
    """The candidates over which the first one's lead is within the reach of its error."""
    first, *others = scores.values.index
    differences = {name: scores.difference(first, name) for name in others}
    return [name for name, (lead, error) in differences.items() if lead < REACH * error]


def probabilities(scores: Estimates) -> pd.DataFrame:
    """Each candidate's probability, and the range that it takes as the differences move by two standard errors."""
    names = scores.values.index
    leads, errors = np.array([[scores.difference(other, name) for other in names] for name in names]).transpose(2, 0, 1)
    columns = {
        "probability": softmax(scores.values.to_numpy()),
        "probability_low": np.exp(-logsumexp(leads + 2 * errors, 1)),
        "probability_high": np.exp(-logsumexp(leads - 2 * errors, 1)),
    }
    return pd.DataFrame(columns, names)
