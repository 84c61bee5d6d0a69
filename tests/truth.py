"""Slow, plain computations that share no code with the package."""

from itertools import product

import numpy as np
from scipy import stats
from scipy.special import gammaln, log_softmax, logsumexp


def log_coefficient(counts):
    return gammaln(counts.sum(-1) + 1) - gammaln(counts + 1).sum(-1)


def log_dirichlet_multinomial(counts, u):
    alpha, totals = u.sum(-1), counts.sum(-1)
    cells = (gammaln(counts + u) - gammaln(u)).sum(-1)
    return log_coefficient(counts) + cells + gammaln(alpha) - gammaln(alpha + totals)


def latent_grid(n_latents, n_points=81):
    """Points and log weights of the trapezoid rule for a standard normal."""
    axis = np.linspace(-7, 7, n_points)
    points = np.array(list(product(axis, repeat=n_latents))).reshape(n_points**n_latents, n_latents)
    return points, log_softmax(-0.5 * np.sum(points**2, 1))


def log_network_terms(counts, bias, loadings, scatter=False, freedom=None, hidden=None):
    """The grid, and the log joint of each row with each of its points."""
    points, log_weights = latent_grid(loadings.shape[1]) if hidden is None else latent_grid(hidden[1].shape[1], 401)
    if freedom is not None:  # one latent, on a grid that widens in the tails
        angles = np.linspace(-5, 5, 1001)
        points = np.sinh(angles)[:, None]
        log_weights = log_softmax(stats.t.logpdf(points[:, 0], freedom) + np.log(np.cosh(angles)))
    if hidden is not None:
        points = np.tanh(hidden[0] + points @ hidden[1].T)
    logits = bias + points @ loadings.T
    if scatter:
        return points, log_dirichlet_multinomial(counts[:, None], np.exp(logits)) + log_weights
    return points, log_coefficient(counts)[:, None] + counts @ log_softmax(logits, 1).T + log_weights


def log_prob(params, counts, scatter=False, freedom=None):
    """Each row's log probability, from hyperparameters named as in `Fit.params`."""
    params = {name: np.asarray(value) for name, value in params.items()}
    if "weight" in params:
        weights = params.pop("weight")
        parts = [
            log_prob({name: value[c] for name, value in params.items()}, counts, scatter) for c in range(len(weights))
        ]
        return logsumexp(parts, axis=0, b=weights[:, None])
    if "concentration" in params:
        return log_dirichlet_multinomial(counts, params["concentration"])
    if "loadings" in params:
        hidden = (params["hidden_bias"], params["hidden_weights"]) if "hidden_bias" in params else None
        return logsumexp(log_network_terms(counts, params["bias"], params["loadings"], scatter, freedom, hidden)[1], 1)
    return log_coefficient(counts) + counts @ np.log(params["mean"])


def log_marginal_of_multinomial_mixture(counts, n_components, scale=2.0):
    """For two categories, by summing over every assignment of the rows."""
    gap = np.linspace(-25, 25, 4001)
    log_prior = log_softmax(stats.norm.logpdf(gap, 0, scale * np.sqrt(2)))
    log_q = log_softmax(np.column_stack([gap, 0 * gap]), 1)
    terms = []
    for classes in product(range(n_components), repeat=len(counts)):
        members = np.array(classes) == np.arange(n_components)[:, None]
        sizes = members.sum(1)
        assignment = gammaln(n_components) + gammaln(sizes + 1).sum() - gammaln(len(counts) + n_components)
        terms.append(assignment + logsumexp(members @ counts @ log_q.T + log_prior, 1).sum())
    return logsumexp(terms) + log_coefficient(counts).sum()
