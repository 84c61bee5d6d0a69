"""Bennett's (1976) acceptance ratio: one estimate from runs in both directions."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp, ndtr, polygamma, softmax, stdtrit

#: The likelihood of the log ratio is integrated as far as it lies within this many nats of its top.
_DEPTH = 30.0


def bennett(forward_log_weights: ArrayLike, reverse_log_weights: ArrayLike) -> tuple[float, float]:
    """The log ratio Δ of two normalising constants, and its standard error.

    Every log weight w is an estimate of Δ. Forward ones run low, since E[exp(w)] = exp(Δ), and reverse ones run high,
    since E[exp(−w)] = exp(−Δ). The odds that a run with a given w is a reverse one are exp(w − Δ) times the ratio of
    their numbers, and the estimate is the Δ that best tells the two kinds apart (Shirts et al. 2003).

    The error is the spread of that logistic likelihood, less what it would be if all runs agreed. With many runs this
    is Bennett's own error. Where the two sets do not overlap, the likelihood is flat between them, so two errors cover
    the gap. A spread that rests on few runs is widened as Student's t is.

    Parameters
    ----------
    forward_log_weights, reverse_log_weights : array, shape (run,)
        From independent runs. One that is not finite counts as having lost its way entirely.

    Returns
    -------
    log_value, error : float
        NaN and infinity if either direction has no finite run.

    Examples
    --------
    >>> log_value, error = bennett([-9.0, -11.0], [9.0, 11.0])
    >>> abs(log_value) < 1e-6, 2 * error > 9
    (True, True)
    """
    forward, reverse = (np.ravel(np.asarray(each, float)) for each in (forward_log_weights, reverse_log_weights))
    n_forward, n_reverse = len(forward), len(reverse)
    forward, reverse = forward[np.isfinite(forward)], reverse[np.isfinite(reverse)]
    if not (len(forward) and len(reverse)):
        return np.nan, np.inf
    shift = np.log(n_reverse / n_forward)
    forward, reverse = forward + shift, reverse + shift

    def imbalance(value: float) -> float:
        return float(logsumexp(log_expit(forward - value)) - logsumexp(log_expit(value - reverse)))

    def log_likelihood(value: float) -> float:
        return float(log_expit(value - forward).sum() + log_expit(reverse - value).sum())

    lowest, highest = min(*forward, *reverse) - 2 * _DEPTH, max(*forward, *reverse) + 2 * _DEPTH
    log_value = brentq(imbalance, lowest, highest, maxiter=2000)
    floor = log_likelihood(log_value) - _DEPTH
    low, high = (
        brentq(lambda at: log_likelihood(at) - floor, log_value, end, maxiter=2000) for end in (lowest, highest)
    )
    grid = np.linspace(low, high, 201)
    weights = softmax(list(map(log_likelihood, grid)))
    # If all runs agreed, the likelihood would be that of the logit of a beta variable.
    agreeing = polygamma(1, n_forward) + polygamma(1, n_reverse)
    variance = abs(weights @ (grid - weights @ grid) ** 2 - agreeing)
    widening = stdtrit(n_forward + n_reverse - 1, ndtr(3)) / 3
    return float(log_value), float(max(np.sqrt(variance), widening * np.sqrt(min(variance, agreeing))))
