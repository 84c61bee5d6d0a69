"""Roughly the nanoseconds that one gradient takes. Budgets use these, and never the clock, so results do not depend on
the machine. The coefficients are times for each operation, as measured on one core."""

from functools import singledispatch
from typing import Any

import numpy as np

from ...data import Counts
from ...models.base import Design, Rows
from ...models.kernels.tables import distinct_rows
from ...models.parts.rows.closed_form import DirichletRows, MultinomialRows
from ...models.parts.rows.clusters import MixedRows
from ...models.parts.rows.integrated import T_NODES, IntegratedRows

#: One difference of log-gammas, with its derivative.
_LOG_GAMMAS = 40.0


@singledispatch
def work(rows: Rows, counts: Counts, design: Any) -> float:
    """With the rows' latents integrated out."""
    return 50.0 * counts.shape[0] * counts.shape[1]


@work.register
def _(rows: MultinomialRows, counts: Counts, design: Design) -> float:
    return 3.0 * distinct_rows(counts).matrix.nnz + 10.0 * counts.shape[1]


@work.register
def _(rows: DirichletRows, counts: Counts, design: Design) -> float:
    parts = distinct_rows(counts).pair_parts
    return sum(len(part.row_pairs.forward[0]) + 8.0 * len(part.pair_count) + 10.0 * counts.shape[1] for part in parts)


@work.register
def _(rows: MixedRows, counts: Counts, design: Design) -> float:
    return len(design.components) * (
        work(rows.component, counts, design) + 3.0 * len(distinct_rows(counts).multiplicity)
    )


@work.register
def _(rows: IntegratedRows, counts: Counts, design: Design) -> float:
    matrix, n_latents = distinct_rows(counts).matrix, 0 if design.latents is None else len(design.latents)
    (n_rows, n_categories), n_scales = matrix.shape, rows.n_scales(n_latents)
    n_nodes, scattered = (
        rows.n_nodes(counts, n_latents) * n_scales,
        _scatter_work(rows, matrix.nnz + n_rows, matrix.shape),
    )
    if rows.exact or not (rows.factors is None or rows.factors.follows_modes):  # all rows share their nodes
        return n_nodes * (scattered + n_rows * (10 + n_categories / 4) + 10 * n_categories)
    newton = n_scales * (n_categories * (50 + n_latents**2) + 8.0 * n_latents**3)
    n_evaluations = n_nodes + n_scales * (6 + T_NODES / 3 * rows.scatter.integrand.has_t)
    return n_rows * (newton + 6 * n_nodes * n_categories) + scattered * n_evaluations


def _scatter_work(rows: IntegratedRows, n_nonzero: int, shape: tuple[int, int]) -> float:
    """What the scatter adds to one evaluation of every row."""
    if rows.scatter.integrand.has_t:
        return shape[0] * shape[1] * (_LOG_GAMMAS + 8.0 * rows.scatter.n_nodes)
    return _LOG_GAMMAS * n_nonzero * rows.scatter.integrand.compact


def work_with_latents(rows: Any, counts: Counts, design: Design, *, guided: bool) -> float:
    """With the rows' latents as sites."""
    (n_rows, n_categories), n_latents = counts.shape, len(design.row_latents)
    own: Any = rows.component if isinstance(rows, MixedRows) else rows
    once = 8.0 * n_rows * n_categories + _scatter_work(own, counts.matrix.nnz + n_rows, counts.shape)
    if guided:
        once = 2 * once + n_rows * (n_categories * (6 + n_latents**2 / 4) + 3.0 * n_latents**3)
    return once * np.size(design.components)
