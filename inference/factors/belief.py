"""A posterior over both sides' vectors, and what it implies for any entry."""

from typing import NamedTuple

import numpy as np

from .starts import leading_vectors


class SideBelief(NamedTuple):
    """Draws; or a single one, the mean, with covariances. The last line stands for any that was never seen."""

    vectors: np.ndarray  # (draw, line + 1, factors and offset)
    covariances: np.ndarray  # (line + 1, size, size); for draws, only a zero and the unseen line's

    @property
    def sampled(self) -> bool:
        return len(self.vectors) > 1

    @property
    def n_lines(self) -> int:
        return self.vectors.shape[1] - 1

    def covariance(self, lines: np.ndarray) -> np.ndarray:
        return self.covariances[(lines < 0).astype(int) if self.sampled else lines]


def entry_moments(sides: tuple[SideBelief, SideBelief], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The mean and the variance of u · v + a + b, stacked. The position −1 is an unseen line."""
    left, right = sides[0].vectors[:, rows], sides[1].vectors[:, columns]
    values = np.einsum("djk,djk->dj", left[..., :-1], right[..., :-1]) + left[..., -1] + right[..., -1]
    variance = values.var(0, dtype=float)
    spread = np.flatnonzero((rows < 0) | (columns < 0) | (len(values) == 1))  # the pairs that have a covariance
    covariances = sides[0].covariance(rows[spread]), sides[1].covariance(columns[spread])
    for covariance, other in zip(covariances, (right, left), strict=True):
        slopes = other[:, spread].swapaxes(0, 1)  # draw by draw, since the factors turn and change sign between draws
        slopes[..., -1] = 1
        variance[spread] += np.sum(slopes @ covariance * slopes, -1).mean(-1)
    variance[spread] += np.einsum("jab,jab->j", *(own[:, :-1, :-1] for own in covariances))
    return np.stack([values.mean(0, dtype=float), variance])


class Canonical(NamedTuple):
    """The posterior mean is about overall + row_offset + column_offset + rows @ columns.T."""

    rows: np.ndarray
    columns: np.ndarray
    row_offsets: np.ndarray
    column_offsets: np.ndarray
    overall: float


def canonical(sides: tuple[SideBelief, SideBelief], *, rotate: bool) -> Canonical:
    """Centred factors in falling order of strength. The rows' have unit variance, and if `rotate`, both sides' are
    orthogonal. Each column factor's largest entry is positive."""
    n_draws, size = len(sides[0].vectors), sides[0].vectors.shape[2] - 1
    chosen = np.linspace(0, n_draws - 1, min(n_draws, 101)).round().astype(int)
    draws = [[side.vectors[draw, :-1] for draw in chosen] for side in sides]
    centres = [np.array([draw.mean(0, dtype=float) for draw in own]) for own in draws]

    def centred(k: int, draw: int) -> np.ndarray:
        return draws[k][draw] - centres[k][draw]

    each = range(len(draws[0]))
    offsets = [sum(centred(k, d) @ np.r_[centres[1 - k][d, :-1], 1] for d in each) / len(each) for k in (0, 1)]
    overall = np.mean(np.sum(centres[0][:, :-1] * centres[1][:, :-1], 1) + centres[0][:, -1] + centres[1][:, -1])
    if rotate and size:

        def times(k: int, x: np.ndarray) -> np.ndarray:
            return sum(centred(k, d)[:, :-1] @ (centred(1 - k, d)[:, :-1].T @ x) for d in each) / len(each)  # type: ignore[return-value]

        guess = np.hstack([centred(1, d)[:, :-1] for d in {0, each[-1]}])
        left, values, right = leading_vectors(lambda x: times(0, x), lambda x: times(1, x), guess, 2)
        rows, columns = left[:, :size], (right * values)[:, :size]
    else:
        rows, columns = (np.divide(sum(centred(k, d)[:, :-1] for d in each), len(each)) for k in (0, 1))
    scale = np.sqrt(np.mean(rows**2, 0)) + 1e-300
    largest = columns[np.abs(columns).argmax(0), np.arange(columns.shape[1])]
    scale *= np.where(largest < 0, -1, 1)
    order = np.argsort(-np.sum((columns * scale) ** 2, 0), kind="stable")
    return Canonical((rows / scale)[:, order], (columns * scale)[:, order], *offsets, float(overall))  # type: ignore[call-arg,arg-type]
