"""The four structures under one scatter: how their chains start, and what their draws are as ordinary models."""

from functools import cached_property

import numpy as np

from ...data import Counts
from ...models import DensityNetwork, LogisticNormal, Mixture, Model, Params, ScaledDirichlet
from ...models.base import Table
from ...models.parts.clusters import part_of
from ...models.parts.nested import OFF, SLOTS, NestedDesign, NestedProgram, contrasts
from ...models.parts.priors import LOGITS
from ...models.parts.structure import HYPERPARAMETER_START
from ..core import costs
from ..fitting.rows import Member
from ..sampling.chain import SETTLING
from ..sampling.trajectory import Space
from .classes import ClassChain

_BLOBS = {"scaled": ScaledDirichlet, "normal": LogisticNormal}


class Family:
    """`kept` says which rows count, in the order of the table's own hashes."""

    def __init__(self, counts: Counts, scatter: str, zero_inflated: bool, width: float, kept: np.ndarray) -> None:
        options = {"zero_inflated": zero_inflated, "prior_width": width}
        self.blob, self.network = _BLOBS[scatter](**options), DensityNetwork(scatter=scatter, **options)
        self.counts, self.kept, self.program = counts, kept, NestedProgram(self.network.program)

    @cached_property
    def space(self) -> Space:
        design = self.network.design(self.counts)
        design, rows = self.network.rows.with_latents(self.counts, design, None)
        table = Table(self._design(design, np.zeros(len(self.counts), int), False), rows._replace(multiplicity=1.0 * self.kept))
        return Space(self.program, table, self.network.symmetry(design))

    @cached_property
    def work(self) -> float:
        """Roughly the nanoseconds that a gradient takes."""
        return costs.work_with_latents(self.network.rows, self.counts, self.space.table.design.network, guided=False)

    @staticmethod
    def _design(network, classes: np.ndarray, factors: bool) -> NestedDesign:
        size = classes.max() + 1
        strengths = np.where([size > 1, factors], 1.0, OFF)
        return NestedDesign(network, strengths, contrasts(size), np.arange(SLOTS) < size, classes)

    def start(self, rng: np.random.Generator, *, factors: bool, classes: np.ndarray | None = None) -> ClassChain:
        """A new chain, which finds its own factors. Its classes stay as given until it has settled."""
        layout, n_rows = self.space.layout, len(self.counts)
        design = self._design(self.space.table.design.network, np.zeros(n_rows, int) if classes is None else classes, factors)
        shapes = dict(layout.shapes)
        sites = next(self.blob.starts(self.counts, rng)) | HYPERPARAMETER_START
        sites |= {"bias_scale": np.log(sites["bias"].std() + 0.5), "weight_scale": -1.0, "category_spread": -1.0, "offset_category_spread": -1.0}
        sites |= {name: rng.normal(0, 0.03 * own, shapes[name]) for name, own in zip(("offsets", "loadings"), design.strengths, strict=True)}
        sites["latents"] = rng.normal(0, 0.1, shapes["latents"])
        sites[LOGITS] = np.log(np.bincount(design.classes, minlength=SLOTS) / n_rows + ~design.in_use)
        information = np.where(np.arange(layout.size) < self.space.shared.size, float(n_rows), 10.0)
        chain = ClassChain(self.space, design, sites, information, rng)
        chain.settle(SETTLING)
        return chain

    def model(self, n_clusters: int, factors: bool) -> Model:
        own = self.network if factors else self.blob
        return Mixture(own, n_clusters) if n_clusters > 1 else own

    def member(self, sites: Params, n_clusters: int, factors: bool) -> Member:
        params = self.program.as_mixture(sites, n_clusters)
        if not factors:
            params = {name: value for name, value in params.items() if name not in ("loadings", "shape_exponent")}
        return Member(self.model(n_clusters, factors), params if n_clusters > 1 else part_of(params, 0), 1.0)
