"""Do the stated errors cover the truth on small tables? Usage: exact.py [NUMBER ...]

Thirty random tables have 6 to 12 rows, shallow or deep, and half of them hold near replicates. A mixture of Dirichlets
under `ConcentrationPrior()` has independent components, so its marginal likelihood is a sum over all assignments of the
rows, and each term is a product of one Dirichlet's marginal likelihoods for subsets of the rows. Those come from
importance sampling, in NumPy alone, with most draws spent on the subsets that matter.
"""

import sys
import time
from itertools import product

import numpy as np
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import dicefactory as dice

SEED, N_TABLES, EFFORT = 20270104, 30, 0.25
MEAN_SCALE, LOG_ALPHA = 2.0, stats.norm(np.log(100), np.log(100))


def problem(number):
    """A table, and the number of components to weigh."""
    rng = np.random.default_rng([SEED, number])
    n_rows, n_categories = rng.integers(6, 13), rng.choice([4, 8])
    centres = softmax(rng.normal(0, 0.8, n_categories) + rng.normal(0, 0.6, (rng.integers(1, 4), n_categories)), 1)
    alpha = np.exp(rng.uniform(np.log(10), np.log(200)))
    q = np.array([rng.dirichlet(alpha * centre) for centre in rng.choice(centres, n_rows)])
    if number // 2 % 2:
        q[1] = q[0]
    depth = (30, 1000)[number % 2]
    return rng.multinomial(rng.integers(depth // 2, 3 * depth // 2, n_rows), q), 2 + (number % 3 == 2)


def log_weights(rows, log_alpha, rng):
    """Importance weights for one Dirichlet, given log α. The mean is drawn near the rows' own, by their precision."""
    alpha, totals, size = np.exp(log_alpha)[:, None], rows.sum(1), rows.shape[1]
    near = 1 + ((alpha + 1) / (alpha + totals)) @ rows
    proposals = np.stack([0.8 * near, 0.4 + 0.25 * near])
    mean = rng.gamma(proposals[rng.integers(2, size=len(alpha)), np.arange(len(alpha))]) + 1e-300
    log_mean = np.log(mean / mean.sum(1, keepdims=True))
    # Both densities are of the logs of the ratios to the last category.
    log_proposals = gammaln(proposals.sum(-1)) + np.sum(proposals * log_mean - gammaln(proposals), -1)
    centred = log_mean - log_mean.mean(1, keepdims=True)
    log_prior = -np.sum(centred**2, 1) / (2 * MEAN_SCALE**2) - (size - 1) / 2 * np.log(2 * np.pi * MEAN_SCALE**2)
    u = alpha * np.exp(log_mean)
    cells = gammaln(rows[:, None] + u).sum((0, 2)) - len(rows) * gammaln(u).sum(1)
    log_likelihood = cells + np.sum(gammaln(alpha) - gammaln(alpha + totals), 1)
    return log_likelihood + log_prior - np.log(size) / 2 - np.logaddexp(*log_proposals) + np.log(2)


def subset(rows, n_draws, rng):
    """One Dirichlet's log marginal likelihood without the multinomial coefficients, and its standard error."""
    edges = np.linspace(-6, 22, 57)
    chances = np.full(len(edges) - 1, 1 / (len(edges) - 1))
    for size in [n_draws // 4, n_draws] if n_draws > 1000 else [n_draws]:  # a long run first learns where log α lies
        bins = np.searchsorted(np.cumsum(chances)[:-1], (np.arange(size) + rng.random()) / size)
        log_alpha = edges[bins] + 0.5 * rng.random(size)
        log_prior = -(((log_alpha - LOG_ALPHA.args[0]) / LOG_ALPHA.args[1]) ** 2) / 2
        weights = log_weights(rows, log_alpha, rng) + log_prior - np.log(chances[bins] / 0.5)
        shares = softmax(weights)
        chances = 0.3 / len(chances) + 0.7 * np.bincount(bins, shares, len(chances))
    value = logsumexp(weights) - np.log(size * LOG_ALPHA.args[1] * np.sqrt(2 * np.pi))
    return value, np.sqrt(np.sum(shares**2))


def exact(counts, n_components):
    """The log marginal likelihood, and its standard error."""
    rng, n_rows = np.random.default_rng(0), len(counts)
    members = (np.arange(2**n_rows)[:, None] >> np.arange(n_rows)) & 1 > 0
    classes = np.array(list(product(range(n_components), repeat=n_rows)), np.int8)
    subsets = np.stack([(classes == c) @ 2 ** np.arange(n_rows) for c in range(n_components)], 1)
    values, errors, spent = np.zeros((3, len(members)))
    wanted = np.full(len(members), 224)
    for _ in range(3):
        for k in 1 + np.flatnonzero(wanted[1:] > 2 * spent[1:]):
            values[k], errors[k], spent[k] = *subset(counts[members[k]], wanted[k], rng), wanted[k]
        terms = (values + gammaln(members.sum(1) + 1))[subsets].sum(1)
        shares = np.bincount(subsets.ravel(), np.repeat(softmax(terms), n_components), len(members))
        wanted = (300_000 * shares**0.8 / np.sum(shares**0.8)).astype(int)
    coefficients = gammaln(counts.sum(1) + 1).sum() - gammaln(counts + 1).sum()
    constant = coefficients + gammaln(n_components) - gammaln(n_rows + n_components)
    return logsumexp(terms) + constant, np.linalg.norm(shares * errors)


def main(numbers):
    misses, errors = [], []
    for number in numbers:
        counts, size = problem(number)
        truth, own_error = exact(counts, size)
        start, model = time.process_time(), dice.DirichletMixture(size, dice.ConcentrationPrior())
        estimate = dice.marginal_likelihood(dice.fit(model, counts, seed=number), seed=number, effort=EFFORT)
        misses.append((estimate.log_value - truth) / estimate.error)
        errors.append(estimate.error)
        print(
            f"{number:2} {counts.shape!s:7} {size} components: {truth:8.2f} ± {own_error:.3f}; miss "
            f"{estimate.log_value - truth:+.3f} ± {estimate.error:.3f}, by {estimate.method}, "
            f"{time.process_time() - start:.0f} s",
            flush=True,
        )
    print(
        f"{np.sum(np.abs(misses) < 3)} of {len(misses)} within three errors; the worst is {np.abs(misses).max():.1f} "
        f"errors off; the median error is {np.median(errors):.3f}, and the largest {max(errors):.2f}."
    )


if __name__ == "__main__":
    main([int(number) for number in sys.argv[1:]] or range(N_TABLES))
