"""How a density network integrates out its rows' latents, and what that costs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import distributions as dist

from ..data import Counts
from .base import Explicit, Padding, Params, Table
from .kernels import quadratic
from .kernels.blocks import NetworkTable, kept_cells, map_rows, network_table
from .kernels.compiling import whole_lanes
from .kernels.integrand import Integrand, Rows
from .kernels.latent import Weighted, weighted_points
from .kernels.rules import PriorSamples, Rule, grid_rule, random_rule, student_scales, working_rule
from .kernels.special import bounded_exp
from .kernels.tables import distinct_rows
from .rows import Derivatives, Family

#: Independent estimates behind each reported integral and its error.
_REPLICATES = 8
#: Nanoseconds that idle latents may add to a gradient, to spare compiling for each size.
_PADDING_COST = 1.5e7
#: Beyond these, chains that carry every row's latents cost more than integrating them out.
_MOST_EXPLICIT_ROWS, _MOST_EXPLICIT_CELLS = 2000, 2**21


class _ExplicitTable(NamedTuple):
    rows: Rows  # with repeats, since each has its own latents
    guide: quadratic.Quadratic | None
    log_coefficient: Any
    pooled: Any

    @property
    def n_categories(self) -> int:
        return len(self.pooled)


class LatentFamily(Family):
    """The numerical half of `DensityNetwork`."""

    n_latents: int
    scatter: bool
    n_hidden: int
    latent_df: float | None
    estimator: PriorSamples | None

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return self.n_latents == 0 or self.estimator is not None

    @property
    def _form(self) -> Integrand:
        return Integrand(self.scatter)

    @property
    def _follows_modes(self) -> bool:
        """Whether each row has its own nodes. Otherwise all rows share nodes that cover the prior."""
        return not (self.exact or self.n_hidden)

    @property
    def _nearly_gaussian(self) -> bool:
        return self._follows_modes and self.latent_df is None

    # -- Tables

    def _rule(self, size: int, make_rule: Callable[..., Rule], rng: np.random.Generator) -> Rule:
        if self.estimator is not None:
            return self.estimator.rule(self.n_latents)
        rule = (grid_rule if self.n_hidden else make_rule)(self.n_latents, size, rng)
        if self.latent_df is None:
            return rule
        return rule._replace(scales=student_scales(self.latent_df, self.n_latents, rng))

    def _table(self, counts: Counts, rules: Iterator[Rule], n_nodes: int) -> NetworkTable:
        counts.require_dense()
        per_node = counts.shape[1] if self._follows_modes or self.scatter else 2
        numbers = self._n_scales * max(per_node * n_nodes, self._widest(counts).n_latents ** 2)
        return network_table(distinct_rows(counts), rules, numbers, compact=self.scatter)

    @property
    def _n_scales(self) -> int:
        if self.latent_df is None:
            return 1
        return len(student_scales(self.latent_df, self.n_latents, np.random.default_rng(0))[0])

    def _n_nodes(self, counts: Counts) -> int:
        if self.estimator is not None:
            return self.estimator.n_samples
        if self.n_hidden:  # a row's posterior narrows as the root of its total
            return int(np.clip(12 * np.sqrt(counts.totals.max()) * 10 ** (self.n_latents - 1), 64, 4096)) // 64 * 64
        # Nodes are cheap where there are few cells, and least needed where many categories inform each row.
        n_rows, n_categories = distinct_rows(counts).matrix.shape
        size = max(2**17 // (n_rows * n_categories), (640 if n_rows < 5000 else 240) // n_categories)
        size = min(max(size, 2 * self.n_latents), max(64, 21 * self.n_latents))
        return whole_lanes(size) if size > 4 else 4

    def prepare(self, counts: Counts) -> NetworkTable:
        rng, size = np.random.default_rng(0), self._n_nodes(counts)
        rules = (self._rule(size, working_rule, rng) for _ in count())
        return self._table(counts, rules, self._widest(counts)._n_nodes(counts))

    def _accurate_table(self, counts: Counts) -> NetworkTable:
        if self.exact:
            return self.prepare(counts)
        rng, size = np.random.default_rng(0), self._widest(counts)._n_nodes(counts)
        if not self.n_hidden:
            affordable = 2**22 / np.prod(distinct_rows(counts).matrix.shape) / self._n_scales
            size = 2 ** int(np.clip(np.log2(max(affordable, 2 * size - 1 if len(counts) < 5000 else 1)), 4, 11))
        sets = ([self._rule(size, random_rule, rng) for _ in range(_REPLICATES)] for _ in count())
        return self._table(counts, (jax.tree.map(lambda *parts: np.stack(parts), *own) for own in sets), 2 * size)

    def unpadded_parts(self, counts: Counts, accurate: bool) -> list[Table]:
        return (self._accurate_table(counts) if accurate else self.prepare(counts)).parts()

    def parts(self, counts: Counts, *, accurate: bool = False) -> list[Table]:
        return list(map(self.padding(counts).table, self.unpadded_parts(counts, accurate)))

    def replicated(self, function: Callable[[Table], Any], table: NetworkTable) -> Any:
        if self.exact:
            return super().replicated(function, table)
        # Only the rules are mapped over, so the modes are found once.
        return jax.vmap(lambda rule: function(table._replace(blocks=table.blocks._replace(rule=rule))), 1)(
            table.blocks.rule
        )

    def _widest(self, counts: Counts) -> Self:
        if not self._nearly_gaussian:
            return self
        wide = replace(self, n_latents=-(-self.n_latents // 4) * 4)  # type: ignore[type-var]
        return wide if wide.work(counts) - self.work(counts) < _PADDING_COST else self

    def padding(self, counts: Counts) -> Padding:
        if not self._nearly_gaussian:
            return Padding(self, self.n_latents)
        wide = self._widest(counts)

        def pad(params: Params) -> Params:
            return params | {"loadings": np.pad(params["loadings"], [(0, 0), (0, wide.n_latents - self.n_latents)])}

        widen = partial(NetworkTable.widened, n_latents=wide.n_latents, n_nodes=wide._n_nodes(counts))
        return Padding(wide, self.n_latents, pad, widen)

    def work(self, counts: Counts) -> float:
        matrix = distinct_rows(counts).matrix
        (n_rows, n_categories), n_nodes = matrix.shape, self._n_nodes(counts) * self._n_scales
        scattered = 40.0 * (matrix.nnz + n_rows) * self.scatter
        if not self._follows_modes:
            return n_nodes * (scattered + n_rows * (10 + n_categories / 4) + 10 * n_categories)
        newton = self._n_scales * (n_categories * (50 + self.n_latents**2) + 8.0 * self.n_latents**3)
        return n_rows * (newton + 6 * n_nodes * n_categories) + scattered * (n_nodes + 6 * self._n_scales)

    # -- Integrals

    def _points(self, params: Params, rows: Rows) -> Weighted:
        return weighted_points(self._form, self.estimator, params, rows)

    def _posterior_mean(self, params: Params, table: NetworkTable, of: Callable[[Rows, Weighted], Array]) -> Array:
        def mean(rows: Rows) -> Array:
            points = self._points(params, rows)
            return jnp.sum(jax.nn.softmax(points.log_weights) * of(rows, points), -1).T

        return map_rows(mean, table)

    def log_sequence_prob(self, params: Params, table: NetworkTable) -> Array:
        return map_rows(lambda rows: jax.nn.logsumexp(self._points(params, rows).log_weights, 1), table)

    def log_sequence_probs(self, stack: Params, table: NetworkTable) -> Array:
        # One component at a time stays in the cache, and stops its own search for the modes.
        return jax.lax.map(lambda params: self.log_sequence_prob(params, table), stack).T

    def row_means(self, params: Params, table: NetworkTable) -> Array:
        def q(rows: Rows, points: Weighted) -> Array:
            if not self.scatter:
                return jax.nn.softmax(points.logits, 0)
            updated = bounded_exp(points.logits) + rows.to_categories(rows.cells, table.n_categories)[..., None]
            return updated / updated.sum(0)

        return self._posterior_mean(params, table, q)

    def row_latents(self, params: Params, table: NetworkTable) -> Array:
        return self._posterior_mean(params, table, lambda _, points: points.latents)

    # -- The quadratic that matches each row

    def _quadratics(self, components: list[Params], counts: Counts) -> Iterator[tuple[Any, list[quadratic.Quadratic]]]:
        """A few blocks at a time: their multiplicities, and each component's match."""
        padding = self.padding(counts)
        parts = self.parts(counts)
        numbers = len(parts[0].multiplicity) * counts.shape[1] * (self.n_latents + 1) * len(components)
        for start in range(0, len(parts), size := max(2**22 // numbers, 1)):
            group = parts[start : start + size]
            matches = (
                [quadratic.match(self._form, padding.params(params), part.block(0)) for part in group]
                for params in components
            )
            joined = [jax.tree.map(lambda *blocks: np.concatenate(blocks, -1), *own) for own in matches]
            yield np.concatenate([part.multiplicity for part in group]), joined

    def derivatives(self, components: list[Params], counts: Counts) -> Iterator[tuple[np.ndarray, list[Derivatives]]]:
        index = np.arange(counts.shape[1] * (self.n_latents + 1)).reshape(counts.shape[1], -1)
        order = np.concatenate([index[:, 0], index[:, 1:].ravel()])

        def of_component(params: Params, rows: quadratic.Quadratic) -> Derivatives:
            def hessian(weights: np.ndarray) -> np.ndarray:
                matrix = quadratic.weighted_hessian(params["loadings"], rows, weights)
                return matrix.reshape(index.size, -1)[np.ix_(order, order)]

            scores = rows.scores[:, : self.n_latents + 1].reshape(index.size, -1)
            return Derivatives(rows.log_prob, scores[order].T, hessian)

        if self._nearly_gaussian:
            for multiplicity, matches in self._quadratics(components, counts):
                yield multiplicity, list(map(of_component, components, matches))

    def explicit(self, counts: Counts, near: Params | None) -> Explicit | None:
        (n_rows, n_categories), size = counts.shape, self.n_latents
        if not self._nearly_gaussian or n_rows > _MOST_EXPLICIT_ROWS or n_rows * n_categories > _MOST_EXPLICIT_CELLS:
            return None
        distinct, guide = distinct_rows(counts), None
        each = np.sort(distinct.inverse)
        if near is not None:
            matches = (own[0] for _, own in self._quadratics([near], counts))
            whole = jax.tree.map(lambda *groups: np.concatenate(groups, -1)[..., each], *matches)
            guide = quadratic.Quadratic(None, whole.mean[:size], None, whole.logits, whole.slopes, None)
        matrix = distinct.matrix[each]
        cells, places = jax.tree.map(lambda part: part[0], kept_cells(matrix, n_rows)) if self.scatter else (None, None)
        rows = Rows(matrix.T.toarray() if cells is None else cells, places, distinct.totals[each], None, None)  # type: ignore[arg-type]
        table = _ExplicitTable(rows, guide, distinct.log_coefficient[each], distinct.pooled_mean)
        work = 8.0 * n_rows * n_categories + 40.0 * (matrix.nnz + n_rows) * self.scatter
        if guide is not None:
            work = 2 * work + n_rows * (n_categories * (6 + size**2 / 4) + 3.0 * size**3)
        return Explicit(table, (size, n_rows), work)

    def program(self, table: Table) -> None:
        if not isinstance(table, _ExplicitTable):
            return super().program(table)
        params = self._sample_sites(table.n_categories)
        noise = numpyro.sample("noise", dist.Normal().expand([self.n_latents, len(table.rows.totals)]).to_event())
        rows = quadratic.guided_log_prob(self._form, params, table.rows, table.guide, noise)
        numpyro.factor("counts", table.log_coefficient + rows)
