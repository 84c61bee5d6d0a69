"""The posterior of a beta prior's two parameters, on a grid that closes in on it."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy.special import logsumexp, softmax

from ...data import Counts
from ...models.kernels.compiling import compiled
from ...models.rates import BetaBinomial, log_concentration
from ..core.target import Target
from ..core.tracing import Layout, log_joint
from ..runtime import in_parallel

#: The grid covers the points within this many nats of the top.
_DEPTH = 14.0
_COARSE, _FINE, _FINE_SPREADS = 16, 32, 48
_GOLDEN = (5**0.5 - 1) / 2


class Nodes(NamedTuple):
    """Equally weighted points that stand for the posterior."""

    alpha: np.ndarray
    beta: np.ndarray
    log_marginal_likelihood: float


@partial(compiled, n_static=2)
def _log_joint(model: BetaBinomial, layout: Layout, logit: Array, log_spread: Array, table: Any) -> Array:
    def at(point: Array) -> Array:
        return log_joint(model.program, table, layout, point, None) + np.log(2)

    return jax.lax.map(at, log_concentration(logit, log_spread))


def _cells(low: Any, high: Any, size: int) -> np.ndarray:
    """The middles of equal cells, along a new last axis."""
    return np.multiply.outer(high - low, (np.arange(size) + 0.5) / size) + np.asarray(low)[..., None]


def _narrowed(points: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inside, step = values > values.max(-1, keepdims=True) - _DEPTH, points[..., 1] - points[..., 0]
    return np.where(inside, points, np.inf).min(-1) - step, np.where(inside, points, -np.inf).max(-1) + step


def posterior_nodes(model: BetaBinomial, counts: Counts, size: int) -> Nodes:
    """Each spread has its own window on the mean, since the mean is known far better where the spread is small."""
    target = Target(model, counts)
    layout, table = target.layout, target.whole.arrays

    def evaluate(logits: np.ndarray, log_spreads: np.ndarray) -> np.ndarray:
        # Pieces of one length share their compiled code.
        pieces = (part.reshape(-1, 4 * _COARSE) for part in np.broadcast_arrays(logits, log_spreads[:, None]))
        values = in_parallel(lambda piece: _log_joint(model, layout, *piece, table), zip(*pieces, strict=True))
        return np.nan_to_num(np.reshape(values, logits.shape), nan=-np.inf, neginf=-np.inf)

    def settle(log_spreads: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each spread's window and its mass."""
        while True:
            values = evaluate(logits := _cells(low, high, _COARSE), log_spreads)
            width, mass = high - low, logsumexp(values, 1) + np.log(high - low)
            low, high = _narrowed(logits, values)
            if np.all((high - low > 0.4 * width) | (width < 1e-8) | (values.max(1) == -np.inf)):
                return low, high, mass

    ends, reach = (-16.0, 10.0), np.full(_COARSE, 6 * model.logit_scale + 10)
    log_spreads = _cells(*ends, _COARSE)
    low, high, mass = settle(log_spreads, -reach, reach)
    while True:
        width, ends = ends[1] - ends[0], _narrowed(log_spreads, mass)  # type: ignore[assignment]
        last = ends[1] - ends[0] > 0.4 * width
        closer = _cells(*ends, _FINE_SPREADS if last else _COARSE)
        # A new spread's window takes in those of both its neighbours.
        after = np.searchsorted(log_spreads, closer).clip(1, _COARSE - 1)
        low, high = low[[after - 1, after]].min(0), high[[after - 1, after]].max(0)
        log_spreads = closer
        low, high, mass = settle(log_spreads, low, high)
        if last:
            break

    values = evaluate(_cells(low, high, _FINE), log_spreads) + np.log((high - low) / _FINE)[:, None]
    log_total = logsumexp(values) + np.log(log_spreads[1] - log_spreads[0])
    # A Fibonacci lattice, carried through the inverse distribution functions.
    first, second = (np.arange(size) + 0.5) / size, (np.argsort(np.argsort(np.arange(size) * _GOLDEN % 1)) + 0.5) / size
    along = _position(logsumexp(values, 1), first)
    row = (along * _FINE_SPREADS).astype(int)
    across = np.array([_position(values[k], level) for k, level in zip(row, second, strict=True)])
    logit, inverse_variance = (
        low[row] + across * (high - low)[row],
        np.exp(-2 * (ends[0] + along * (ends[1] - ends[0]))),
    )
    return Nodes((1 + np.exp(logit)) * inverse_variance, (1 + np.exp(-logit)) * inverse_variance, float(log_total))


def _position(log_masses: np.ndarray, level: Any) -> Any:
    """Where, from 0 to 1 across equal cells, their cumulative mass reaches `level`."""
    cumulative = np.concatenate([[0], np.cumsum(softmax(log_masses))])
    return np.interp(level, cumulative, np.linspace(0, 1, len(cumulative)))
