"""The exact posterior over how many changes there were, and where."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from ...data import InputError, Throws
from ...data.errors import require_at_most
from ...data.limits import MAX_DENSE
from ...models import ChangeOfDie, UnknownDie
from ...models.gambler import log_coefficients, log_position_weights, pseudocounts
from ...models.kernels import segments
from ..runtime import in_parallel

#: Nanoseconds that the recursion may take: about a quarter of an hour.
_MAX_WORK = 1e12


class Cuts:
    """Places are numbered from 0, for a change at the second step. With k changes, a placement's prior is in
    proportion to the product of its places' weights."""

    def __init__(self, throws: Throws, model: ChangeOfDie, max_changes: int, sums: Any = None) -> None:
        self.throws, self.model, self.max_changes = throws, model, max_changes
        self.alpha = pseudocounts(model.alpha, throws.faces)
        self.log_weights = log_position_weights(model.position_prior, len(throws))
        if max_changes > (n_places := int(np.isfinite(self.log_weights).sum())):
            raise InputError(f"There is room for at most {n_places} changes, not {max_changes}.")
        if max_changes > 1:
            n_faces, advice = len(throws.faces), "Sum the throws in bins, or allow one change."
            each = 2 + max_changes / 8 if throws.codes is not None else 30 * n_faces + 6 * max_changes
            require_at_most("steps for this many changes", len(throws), np.sqrt(2 * _MAX_WORK / each), advice)
            require_at_most("steps × changes", len(throws) * (max_changes + n_faces), MAX_DENSE / 8, advice)
        if sums is not None:
            self.sums = sums

    @cached_property
    def _single(self) -> tuple[np.ndarray, float]:
        values = self.model.log_marginals(self.throws)
        top = values.max()
        values = np.exp(values - top, out=values)
        return values / values.sum(), float(top + np.log(values.sum()))

    @cached_property
    def sums(self) -> np.ndarray:
        """`cut_sums` from the start and from the end: (2, cuts, step + 1)."""
        cumulative, codes, weights = self.throws.cumulative, self.throws.codes, np.pad(self.log_weights, 1)
        both = [
            (cumulative, codes, weights),
            (cumulative[-1] - cumulative[::-1], None if codes is None else codes[::-1], weights[::-1]),
        ]
        forward, backward = in_parallel(
            lambda own: segments.cut_sums(*own[:2], self.alpha, own[2], self.max_changes + 1), both
        )
        return np.stack([forward, backward[:, ::-1]])

    @cached_property
    def log_marginals(self) -> np.ndarray:
        """For 0 to `max_changes` changes."""
        if self.max_changes == 1:
            return np.array([UnknownDie(self.alpha).log_marginal(self.throws), self._single[1]])
        normalisers, below = [0.0], np.zeros(len(self.log_weights))
        for _ in range(self.max_changes):
            running = np.logaddexp.accumulate(below + self.log_weights)
            normalisers.append(running[-1])
            below = np.r_[-np.inf, running[:-1]]
        return self.sums[0, :, -1] - normalisers + log_coefficients(self.throws).sum()

    def places(self, n_changes: int) -> np.ndarray:
        """Given that number, the distribution of each change: (change, place)."""
        if n_changes == 1:
            return self._single[0][None]
        forward, backward = self.sums[0, :n_changes, 1:-1], self.sums[1, :n_changes, 1:-1][::-1]
        values = forward + backward - np.nan_to_num(self.log_weights, neginf=0)  # both hold the place's weight
        return np.exp(values - logsumexp(values, 1, keepdims=True))

    def draw(self, n_changes: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Whole placements, from the last change back to the first. Draws that meet share their work."""
        drawn = np.full((len(n_changes), max(n_changes.max(), 1)), -1)
        if (single := n_changes == 1).any():
            drawn[single, 0] = rng.choice(len(self.log_weights), single.sum(), p=self._single[0])
        if (n_changes > 1).any():
            stretches_to = segments.stretches_to(self.throws.cumulative, self.alpha)
            ends, left = np.full(len(n_changes), len(self.throws)), np.where(single, 0, n_changes)
            while left.any():
                end = ends[left > 0].max()
                stretches = stretches_to(end)[1:]
                here = (ends == end) & (left > 0)
                for k, own in [(k, here & (left == k)) for k in np.unique(left[here])]:
                    drawn[own, k - 1] = rng.choice(
                        end - 1, own.sum(), p=softmax(self.sums[0, k - 1, 1:end] + stretches)
                    )
                    ends[own], left[own] = drawn[own, k - 1] + 1, k - 1
        return [places[:k] for places, k in zip(drawn, n_changes, strict=True)]
