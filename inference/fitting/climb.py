"""Preconditioned L-BFGS that stops on nats gained."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..density import Density

_MEMORY = 20
#: The furthest that one step moves any parameter. They are logarithms, so more is never safe.
_MAX_MOVE = 2.0
#: Steps over which the gain is measured, and between renewals of the preconditioner.
_WINDOW = 10


class Optimum(NamedTuple):
    point: np.ndarray
    value: float
    converged: bool
    n_steps: int = 0


def climb(density: Density, point: np.ndarray, max_steps: int = 3000, tolerance: float = 1e-4) -> Optimum:
    """Maximise `density` until ten steps gain next to nothing."""
    # An approximate integral is not worth maximising far beyond its own error.
    tolerance *= 1 if density.model.exact else len(density.counts)

    def across(vector: np.ndarray) -> np.ndarray:
        return vector - orbit @ (vector @ orbit)

    def precondition(vector: np.ndarray) -> np.ndarray:
        return across(newton_step(across(vector)))

    value, gradient = density(point)
    if not (np.isfinite(value) and np.isfinite(gradient).all()):
        return Optimum(point, -np.inf, False)
    if not len(point):
        return Optimum(point, value, True)
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    values = [value]
    for step in range(max_steps):
        if step in (0, 10, 20, 40, 80, 160, 320, 640, 1280):
            # Along a symmetry's orbit there is nothing to gain but an integration rule's error, so keep to
            # a slice across it. The slice is renewed ever more rarely, as the point settles.
            orbit = np.linalg.qr(density.orbit(point))[0]
            if orbit.size:
                history.clear()
        if step % _WINDOW == 0:
            newton_step = density.preconditioner(point)
        direction = _direction(gradient, history, precondition)
        promised = gradient @ direction
        found = _line_search(density, point, value, direction, promised) if promised > 1e-3 * tolerance else None
        if found is None:
            if history:
                history.clear()
                continue
            # Nothing uphill: either the top, or the limit of the density's precision.
            return Optimum(point, value, bool(promised < 0.01 + tolerance + 1e-12 * abs(value)), step)
        moved, turned = found[0] - point, across(gradient - found[2])
        if (bend := moved @ turned) > 1e-10 * np.linalg.norm(moved) * np.linalg.norm(turned):
            history.append((moved, turned, 1 / bend))
        point, value, gradient = found
        values.append(value)
        if len(values) > _WINDOW and value - values[-1 - _WINDOW] < tolerance:
            return Optimum(point, value, True, step)
    return Optimum(point, value, False, max_steps)


def _direction(
    gradient: np.ndarray,
    history: deque[tuple[np.ndarray, np.ndarray, float]],
    precondition: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    shares = []
    for moved, turned, inverse_bend in reversed(history):
        shares.append(inverse_bend * (moved @ gradient))
        gradient = gradient - shares[-1] * turned
    direction = precondition(gradient)
    if history:
        _, turned, inverse_bend = history[-1]
        direction /= inverse_bend * (turned @ precondition(turned))
    for (moved, turned, inverse_bend), share in zip(history, reversed(shares), strict=True):
        direction += (share - inverse_bend * (turned @ direction)) * moved
    return direction


def _line_search(
    density: Density, point: np.ndarray, value: float, direction: np.ndarray, slope: float
) -> tuple[np.ndarray, float, np.ndarray] | None:
    longest = _MAX_MOVE / np.abs(direction).max()
    length, best = min(1.0, longest), None
    for _ in range(20):
        trial = point + length * direction
        new_value, gradient = density(trial)
        if np.isfinite(gradient).all() and value + 1e-4 * length * slope < new_value < np.inf:
            best = trial, new_value, gradient
            if gradient @ direction < 0.9 * slope or length >= longest:
                break
            length = min(4 * length, longest)
        elif best is not None:
            break
        else:
            length, longest = length / 3, length / 3
    return best
