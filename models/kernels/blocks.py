"""A network's table, and the loop that keeps its working memory from growing with the rows."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .latent import Rows
from .rules import Rule
from .tables import DistinctRows

#: Numbers in a block's largest array: about what a core's cache holds.
BLOCK_SIZE = 2**18
_MOST_RULES = 512


class NetworkTable(NamedTuple):
    """Distinct rows in equal blocks."""

    multiplicity: Any  # (row,)
    log_coefficient: Any  # (row,)
    blocks: Rows  # each array has a leading block axis; the last block ends in empty rows
    pooled: Any  # (category,): the overall frequencies

    @property
    def n_categories(self) -> int:
        return len(self.pooled)


def network_table(rows: DistinctRows, rules: Iterator[Rule], *, compact: bool) -> NetworkTable:
    """Lay out the rows, giving each block the next rule. If `compact`, drop zero cells where that saves work."""
    bank = [next(rules)]
    (n_rows, n_categories), (n_latents, n_nodes) = rows.matrix.shape, bank[0].nodes.shape
    numbers_per_row = max(n_categories * n_nodes, n_latents**2)
    n_blocks = -(-n_rows // max(BLOCK_SIZE // numbers_per_row, 16))
    block_rows = -(-n_rows // n_blocks)

    def in_blocks(array: np.ndarray) -> np.ndarray:
        padded = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, n_blocks * block_rows - n_rows)])
        return np.ascontiguousarray(np.moveaxis(padded.reshape(*array.shape[:-1], n_blocks, block_rows), -2, 0))

    sparse_enough = compact and np.diff(rows.matrix.indptr).max() < 0.7 * n_categories
    cells, columns = rows.slots if sparse_enough else (rows.matrix.T.toarray(), None)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (n_latents, n_rows))
    bank += islice(rules, min(n_blocks, _MOST_RULES) - 1)
    rule = Rule(*(np.stack(part)[np.arange(n_blocks) % len(bank)] for part in zip(*bank, strict=True)))
    blocks = Rows._make((*jax.tree.map(in_blocks, (cells, columns, rows.totals, signs)), rule))
    return NetworkTable(rows.multiplicity, rows.log_coefficient, blocks, rows.pooled_mean)


def map_rows(function: Callable[[Rows], Array], table: NetworkTable) -> Array:
    """Apply `function`, whose result has the rows first, to every block."""
    if len(table.blocks.totals) == 1:
        return function(jax.tree.map(lambda part: part[0], table.blocks))
    # The backward pass repeats a block's sums, but not its search for the modes.
    recomputed = jax.checkpoint(function, policy=jax.checkpoint_policies.save_only_these_names("mode"))
    values = jax.lax.map(recomputed, table.blocks)
    return values.reshape(-1, *values.shape[2:])[: len(table.multiplicity)]


def sum_rows(function: Callable[[Rows, Array], Any], table: NetworkTable, weights: Array) -> Any:
    """Add up `function(rows, their weights)` over the blocks."""
    shape = table.blocks.totals.shape
    parts = table.blocks, jnp.pad(weights, (0, shape[0] * shape[1] - len(weights))).reshape(shape)
    function = jax.jit(function)  # so that it is traced once
    like = jax.eval_shape(function, *jax.tree.map(lambda part: part[0], parts))

    def add(total: Any, part: tuple[Rows, Array]) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(*part)), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, like), parts)[0]
