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


def log_weights_on_a_grid(params, category, eta=0.0, n_points=81):
    """Values of one category's log g, and their log probabilities, under the scatter that `params` describe."""
    own = {name: np.ravel(value)[category if np.ndim(value) else 0] for name, value in params.items()}
    z = np.linspace(-7, 7, n_points)
    log_masses = log_softmax(-(z**2) / 2)
    if "entropic" in own:
        log_g = np.linspace(-30, 5, 4 * n_points)
        log_masses = log_softmax(log_g / 2 + np.exp(log_g) * (1 - log_g + np.log(own["entropic"])))
    elif "log_sd" in own:
        log_g = own["bias"] + eta + np.exp(own["log_sd"]) * z
    else:
        log_shape = own["log_shape"] + own.get("shape_exponent", 0) * eta
        gamma = stats.loggamma(np.exp(log_shape))
        log_g = (
            np.where(z < 0, gamma.ppf(stats.norm.cdf(z)), gamma.isf(stats.norm.sf(z))) + own["bias"] + eta - log_shape
        )
    if "zero_logit" in own:
        zero = 1 / (1 + np.exp(-own["zero_logit"]))
        return np.append(log_g, -1e6), np.append(log_masses + np.log1p(-zero), np.log(zero))
    return log_g, log_masses


def log_prob_by_brute_force(params, counts, n_points=61):
    """Average Π q^F over a grid of every category's weight, and of one latent if there are loadings."""
    params = {name: np.asarray(value, float) for name, value in params.items()}
    n_categories, terms = counts.shape[1], []
    points, log_weights = latent_grid(1, 29) if "loadings" in params else (np.zeros((1, 1)), np.zeros(1))
    for eta in points * params.get("loadings", np.zeros(n_categories)).ravel():
        grids = [log_weights_on_a_grid(params, i, eta[i], n_points) for i in range(n_categories)]
        log_g, log_masses = (
            np.stack(np.meshgrid(*own), -1).reshape(-1, n_categories) for own in zip(*grids, strict=True)
        )
        some = log_g.max(1) > -1e6  # not every weight may be zero
        masses = np.exp(log_softmax(log_masses[some].sum(1)))
        terms.append(np.log(np.exp(counts @ log_softmax(log_g[some], 1).T) @ masses))
    return log_coefficient(counts) + logsumexp(np.array(terms) + log_weights[:, None], 0)
