"""Preconditioned L-BFGS that stops on nats gained.

It is not optax's, which takes no preconditioner: on Twins, that needs 68 steps for a Dirichlet where this needs 9.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.density import Density

#: The past steps from which the curvature is learnt.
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
    #: What the rows tell of each site there, where the priors are learnt.
    information: np.ndarray | None = None


def optimise(density: Density, point: np.ndarray, max_steps: int = 3000, tolerance: float = 1e-4) -> Optimum:
    """From flattened sites to those of an optimum.

    Learnt scales are set by the evidence, with the sites that they scale integrated out by Laplace's method. That
    depends on the curvature, so climbs alternate with new frames. The value then includes the sites' Occam factors.
    """
    if not density.layout.hyperparameters:
        return climb(density, point, max_steps, tolerance)
    layout, n_steps = density.layout, 0
    while True:
        point = layout.flatten(density.target.symmetry.most_probable(layout.unflatten(point)))
        framed = density.framed(point, information := density.information(point))
        before = framed(point)[0]
        end = climb(framed, point, min(max(n_steps, 2 * _WINDOW), max_steps - n_steps), tolerance)
        point, n_steps = framed.unframed(end.point), n_steps + max(end.n_steps, _WINDOW)
        settled = end.converged and end.value - before < 10 * _scaled(tolerance, density)
        if settled or n_steps >= max_steps or not np.isfinite(end.value):
            return Optimum(point, end.value + framed.log_occam_factor, settled, n_steps, information)


def _scaled(tolerance: float, density: Density) -> float:
    """An approximate integral is not worth maximising far beyond its own error."""
    return tolerance * (1 if density.target.rows.exact else len(density.target.counts))


def climb(density: Density, point: np.ndarray, max_steps: int = 3000, tolerance: float = 1e-4) -> Optimum:
    """Maximise `density` until ten steps gain next to nothing."""
    tolerance = _scaled(tolerance, density)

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
        displacement, gradient_change = found[0] - point, across(gradient - found[2])
        if (curvature := displacement @ gradient_change) > 1e-10 * np.linalg.norm(displacement) * np.linalg.norm(
            gradient_change
        ):
            history.append((displacement, gradient_change, 1 / curvature))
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
    coefficients = []
    for displacement, gradient_change, inverse_curvature in reversed(history):
        coefficients.append(inverse_curvature * (displacement @ gradient))
        gradient = gradient - coefficients[-1] * gradient_change
    direction = precondition(gradient)
    if history:
        _, gradient_change, inverse_curvature = history[-1]
        direction /= inverse_curvature * (gradient_change @ precondition(gradient_change))
    for (displacement, gradient_change, inverse_curvature), coefficient in zip(
        history, reversed(coefficients), strict=True
    ):
        direction += (coefficient - inverse_curvature * (gradient_change @ direction)) * displacement
    return direction


def _line_search(
    density: Density, point: np.ndarray, value: float, direction: np.ndarray, derivative: float
) -> tuple[np.ndarray, float, np.ndarray] | None:
    longest = _MAX_MOVE / np.abs(direction).max()
    length, best = min(1.0, longest), None
    for _ in range(20):
        trial = point + length * direction
        new_value, gradient = density(trial)
        if np.isfinite(gradient).all() and value + 1e-4 * length * derivative < new_value < np.inf:
            best = trial, new_value, gradient
            if gradient @ direction < 0.9 * derivative or length >= longest:
                break
            length = min(4 * length, longest)
        elif best is not None:
            break
        else:
            length, longest = length / 3, length / 3
    return best
