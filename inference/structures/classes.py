"""A chain on the nested program, whose state also holds each row's class."""

from typing import Any

import numpy as np
from scipy.special import expit

from ...models import Params
from ...models.parts.nested import OFF, NestedDesign
from ..sampling.chain import LENGTH, Chain, Move

#: The draws that the rows' scores are averaged over.
_SCORE_DRAWS = 12


class ClassChain(Chain):
    """Its reference takes the classes to be independent, with the probabilities `membership`, (row, cluster)."""

    design: NestedDesign
    membership: np.ndarray
    _visits: Any = 0.0

    @property
    def n_clusters(self) -> int:
        return int(self.design.in_use.sum())

    def whitened(self) -> tuple[np.ndarray, np.ndarray]:
        """W and the clusters' offsets, centred, in units of a typical row's noise."""
        sites, n_rows = self.sites, len(self.design.classes)
        precision = self.space.layout.unflatten(self.information)["bias"] / n_rows + 1e-12
        loadings, offsets = (
            np.sqrt(precision)[:, None] * (own - precision @ own / precision.sum())
            for own in (sites["loadings"], sites["offsets"] @ self.design.contrasts)
        )
        return loadings, offsets

    def scores(self) -> np.ndarray:
        """The rows' places along the main axes of Wx, in units of their noise: (row, axis)."""
        mean = np.mean([self.whitened()[0] @ self.sites["latents"][:-1] for _ in range(_SCORE_DRAWS) if self.move()], 0)
        _, values, axes = np.linalg.svd(mean - mean.mean(1, keepdims=True), full_matrices=False)
        variances = values**2 / mean.shape[1]
        size = int(np.clip(np.sum(variances > 1), 1, len(self.sites["latents"]) - 1))  # weaker axes are mostly noise
        # Posterior means are shrunk. The rows' own evidence varies by about two units of noise more than they do.
        return axes[:size].T * np.sqrt(mean.shape[1] * (variances[:size] + 2))

    def _reassign(self) -> None:
        """Offer every row another class, with its latents moved so as to make up for the change."""
        at, design, old, first = self.position, self.design, self.design.classes, self.space.shared.size
        new = (old + self.rng.integers(1, self.n_clusters, len(old))) % self.n_clusters
        loadings, offsets = self.whitened()
        stand_in = np.linalg.solve(loadings.T @ loadings + np.eye(loadings.shape[1]), loadings.T @ offsets)
        change = np.pad(self.beta * (stand_in[:, old] - stand_in[:, new]), [(0, 1), (0, 0)])
        self.design = design._replace(classes=new)
        end = self.evaluate(at.point + np.pad(change.ravel(), (first, 0)))

        midway, mean, precision = (own[first:].reshape(change.shape) for own in (at.point, *self.reference))
        midway = midway + change / 2
        gains = end.rows - at.rows - np.sum(change * midway, 0)
        log_odds = self.beta * gains
        if self.beta < 1:
            odds = self.membership[np.arange(len(old)), new] / self.membership[np.arange(len(old)), old]
            log_odds += (1 - self.beta) * (np.log(odds) - np.sum(precision * change * (midway - mean), 0))
        # Barker's rule, unlike Metropolis's, does not swing between two equal classes for ever.
        moved = self.rng.random(len(old)) < expit(log_odds)
        self.design, shift = (
            design._replace(classes=np.where(moved, new, old)),
            np.pad((moved * change).ravel(), (first, 0)),
        )
        self.position = at._replace(
            log_joint=at.log_joint + gains[moved].sum(),
            rows=np.where(moved, end.rows, at.rows),
            point=at.point + shift,
            sites=at.sites + shift,
        )

    def move(self, length: float = LENGTH, *, slide: bool = True) -> Move:
        if self.n_clusters > 1:
            self._reassign()
        self._visits = self._visits + np.eye(self.n_clusters)[self.design.classes]
        return super().move(length, slide=slide and self.design.strengths[1] > OFF)

    def draws(self, size: int) -> list[Params]:
        return [self.sites for _ in range(size) if self.move()]

    def fit_reference(self, n_moves: int, target_accept: float, length: float) -> None:
        self._visits = 0.0
        super().fit_reference(n_moves, target_accept, length)
        # About one row in each draw strays to a class that it never visited.
        smoothed = self._visits / self._visits.sum(1, keepdims=True) + 1 / self._visits.size
        self.membership = smoothed / smoothed.sum(1, keepdims=True)

    def draw_classes(self, log_weights: np.ndarray) -> None:
        noise = self.rng.gumbel(size=(len(self.design.classes), self.n_clusters))
        self.design = self.design._replace(classes=np.argmax(log_weights + noise, 1))

    def draw_reference(self) -> None:
        self.draw_classes(np.log(self.membership))
        self.position = self.evaluate(self.rng.normal(self.reference.mean, self.reference.precision**-0.5))

    @property
    def log_ratio(self) -> float:
        """The log joint less the log reference."""
        classes = np.log(self.membership[np.arange(len(self.membership)), self.design.classes])
        return float(self.position.log_joint - self.reference.log_prob(self.position.point).sum() - classes.sum())
