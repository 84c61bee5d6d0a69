"""Stochastic variational inference: the Gaussian nearest to a peak, by natural gradients.

It starts from Laplace's Gaussian. Where there are too many correlations to learn from noisy gradients, they
come from Hessians, and the steps adjust only the mean and the scale along each whitened axis.

NumPyro's SVI has no slice across a symmetry's orbit, and its own guides took a third longer for a Dirichlet on 415
protein columns.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .core.gaussian import Gaussian, gaussian_at
from .peaks import Peak
from .runtime import report

#: Beyond this many parameters, a step's few draws cannot estimate all the correlations.
_FULL_RANK_UP_TO = 100
#: Steps over which the noisy bound is averaged, and the most in a run.
_WINDOW, _MAX_STEPS = 25, 1500
#: The rate is halved whenever a window's bound is no better than the last, and the run ends at this one.
_FIRST_RATE, _LAST_RATE = 0.2, 0.01
#: A Gaussian whose scales have grown by more than this, in logarithm, has left the peak's curvature behind.
_STRETCHED = 0.2


class Approximation(NamedTuple):
    gaussian: Gaussian
    converged: bool
    bounds: np.ndarray  # the estimate at each step


def approximate(peak: Peak, rng: np.random.Generator) -> Approximation:
    """Step until the bound stops rising."""
    start = peak.gaussian if peak.gaussian.size <= _FULL_RANK_UP_TO else typical_gaussian(peak)
    return _descend(peak, start, rng, rough=False)


def typical_gaussian(peak: Peak) -> Gaussian:
    """Laplace's Gaussian or, if the peak's mass lies far from its top, one that a few steps have moved there."""
    rng, width = np.random.default_rng(0), peak.carrier.n_chains

    def log_ratios(gaussian: Gaussian) -> np.ndarray:
        draws = gaussian.place(rng.normal(size=(-(-16 // width), width, gaussian.size)))
        return np.concatenate([peak.noisy_target(batch, rng)[0] - gaussian.log_prob(batch) for batch in draws])

    best = start = peak.gaussian
    before = log_ratios(best)
    if np.isfinite(before).all() and before.std() < 2.5:
        return best
    for attempt in range(4):
        if attempt:  # the nearest Gaussian has the mean curvature of its own draws
            half = rng.normal(size=(4, best.size))
            curved = gaussian_at(peak.density, peak.gaussian.mean, best.place(np.vstack([half, -half])))
            start = replace(curved, mean=best.mean)
        moved = _descend(peak, start, rng, rough=True).gaussian
        after = log_ratios(moved)
        if not (gain := np.median(after) - np.median(before)) > 0:
            break
        best, before = moved, after
        stretched = best.log_volume - peak.gaussian.log_volume > _STRETCHED * best.size
        if best.size <= _FULL_RANK_UP_TO or not stretched or gain < 3 * after.std():
            break
    return best


def _descend(peak: Peak, start: Gaussian, rng: np.random.Generator, *, rough: bool) -> Approximation:
    """If `rough`, take a few steps on the peak's noisy target, at a rate that falls on a fixed schedule."""
    n_draws = (peak.carrier if rough else peak.integrated).n_chains
    target = partial(peak.noisy_target, rng=rng) if rough else peak.log_target
    full_rank = start.size <= _FULL_RANK_UP_TO and isinstance(start.root, np.ndarray)
    # In the start's whitened coordinates, a draw is centre + factor × noise.
    centre, factor = np.zeros(start.size), np.eye(start.size) if full_rank else np.ones(start.size)

    def times(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        return vectors @ matrix if full_rank else vectors * matrix

    def log_determinant() -> float:
        return float(np.linalg.slogdet(factor)[1] if full_rank else np.log(factor).sum())

    rate = _FIRST_RATE
    bounds: list[float] = []
    while rate > _LAST_RATE and len(bounds) < _MAX_STEPS:
        half = rng.normal(size=(n_draws // 2, start.size))
        noise = np.vstack([half, -half])
        values, gradients = target(start.place(centre + times(noise, factor.T)))
        bounds.append(np.mean(values + 0.5 * np.sum(noise**2, 1)) + start.log_volume + log_determinant())
        # Adding the noise takes out the gradient's part that would be there even at a perfect fit.
        residual = np.nan_to_num(times(gradients @ start.root, factor) + noise, posinf=0, neginf=0).clip(-50, 50)
        centre = centre + times((rate * residual.mean(0)).clip(-0.5, 0.5), factor.T)
        if full_rank:
            stretch, axes = np.linalg.eigh(rate * (residual.T @ noise + noise.T @ residual) / (4 * n_draws))
            factor = factor @ (axes * np.exp(stretch.clip(-0.3, 0.3))) @ axes.T
        else:
            factor = factor * np.exp((rate / 2 * np.mean(residual * noise, 0)).clip(-0.3, 0.3))
        if rough:
            rate *= 0.965
        elif len(bounds) % _WINDOW == 0 and len(bounds) > _WINDOW:
            before, last = np.reshape(bounds[-2 * _WINDOW :], (2, _WINDOW))
            if np.median(last) < np.median(before) + last.std() / np.sqrt(_WINDOW) + 1e-3:
                rate /= 2
            report("Variational inference")

    whitener = np.linalg.solve(factor, start.whitener) if full_rank else start.whitener * (1 / factor[:, None])
    gaussian = replace(
        start,
        mean=start.place(centre),
        root=times(start.root, factor),
        whitener=whitener,
        log_volume=start.log_volume + log_determinant(),
    )
    return Approximation(gaussian, rate <= _LAST_RATE, np.array(bounds))


def weighted_draws(
    peak: Peak, gaussian: Gaussian, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Independent draws from `gaussian`, and the log ratio of the peak's target to it at each."""
    width = peak.integrated.n_chains
    points = gaussian.place(rng.normal(size=(-(-size // width) * width, gaussian.size)))
    values = np.concatenate([peak.log_target(batch)[0] for batch in np.split(points, len(points) // width)])
    return points[:size], (values - gaussian.log_prob(points))[:size]
