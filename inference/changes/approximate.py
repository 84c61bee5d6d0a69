"""The lecture's two approximations for one change: Gibbs sampling and variational Bayes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import digamma, gammaln, logsumexp

from ...models import ChangeOfDie
from ...models.gambler import Steps
from ...models.kernels.compiling import compiled, on_device
from ..runtime import in_parallel

_MAX_UPDATES = 10_000


class Approximation(NamedTuple):
    """What a method other than the exact one makes of a single change."""

    places: np.ndarray
    converged: bool
    tree: Any = None
    dice: np.ndarray | None = None
    bounds: np.ndarray | None = None


def _chain(model: ChangeOfDie, warmup: int, draws: int, seed: Array, start: Array, alpha: Array, table: Steps) -> Any:
    totals = table.counts.sum(0)

    def sweep(state: tuple[Array, Array], step: tuple[Array, Array]) -> tuple[Any, Any]:
        (place, average), (key, weight) = state, step
        dice_key, place_key = jax.random.split(key)
        # Die 1 has the a − 1 throws before the change, and die 2 the other N − a + 1.
        seen = jnp.stack([table.before[place], totals - table.before[place]])
        log_dice = jax.nn.log_softmax(jax.random.loggamma(dice_key, alpha + seen))
        conditional = jax.nn.softmax(model.log_joint(log_dice, table))
        place = jax.random.choice(place_key, len(conditional), p=conditional)
        return (place, average + weight * conditional), (place, jnp.exp(log_dice))

    steps = jax.random.split(jax.random.key(seed), warmup + draws), (jnp.arange(warmup + draws) >= warmup) / draws
    (_, average), (places, dice) = jax.lax.scan(sweep, (start, jnp.zeros(len(table.before))), steps)
    return average, places[warmup:], dice[warmup:]


_run_chain = compiled(_chain, n_static=3)


def gibbs(
    model: ChangeOfDie,
    table: Steps,
    alpha: np.ndarray,
    starts: np.ndarray,
    warmup: int,
    draws: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """P(a) averaged over its conditionals; the places, (chain, draw); and the dice, (chain, draw, die, face)."""
    table, jobs = on_device(table), zip(rng.integers(2**62, size=len(starts)), starts, strict=True)
    chains = in_parallel(lambda job: _run_chain(model, warmup, draws, *job, alpha, table), jobs, "Sampling")
    average, places, dice = map(np.stack, zip(*chains, strict=True))
    return average.mean(0), places, dice


class Factorised(NamedTuple):
    """Q(a) Q(θ₁) Q(θ₂)."""

    places: np.ndarray
    dice: np.ndarray  # (die, face): the parameters of the two Dirichlet factors
    bounds: np.ndarray
    converged: bool


def variational(model: ChangeOfDie, table: Steps, alpha: np.ndarray, places: np.ndarray) -> Factorised:
    """Update the dice given Q(a), and Q(a) given the dice, starting from `places`, until the bound stops rising."""

    def log_beta(u: np.ndarray) -> np.ndarray:
        return gammaln(u).sum(-1) - gammaln(u.sum(-1))

    bounds: list[float] = []
    while not (settled := len(bounds) > 1 and bounds[-1] - bounds[-2] < 1e-9) and len(bounds) < _MAX_UPDATES:
        before = places @ table.before  # it adds up to ⟨a⟩ − 1
        dice = alpha + np.stack([before, np.maximum(table.counts.sum(0) - before, 0)])
        mean_logs = digamma(dice) - digamma(dice.sum(1, keepdims=True))
        log_joint = np.asarray(model.log_joint(mean_logs, table))
        log_total = logsumexp(log_joint)
        places = np.exp(log_joint - log_total)
        divergence = np.sum((dice - alpha) * mean_logs) - np.sum(log_beta(dice) - log_beta(alpha))
        bounds.append(float(log_total - divergence + table.log_coefficient.sum()))
    return Factorised(places, dice, np.array(bounds), settled)
