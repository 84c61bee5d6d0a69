"""Linear algebra on many small matrices at once.

The batch is the last axis, so that the processor's vector lanes run across matrices. For the sizes met
here that is several times faster than one LAPACK call for each.
"""

import jax
import jax.numpy as jnp
from jax import Array


def transpose(a: Array) -> Array:
    return a.swapaxes(0, 1)


def matvec(a: Array, x: Array) -> Array:
    """(n, m, batch) × (m, batch)."""
    return jnp.sum(a * x, axis=1)


def matmul(a: Array, b: Array) -> Array:
    """(n, m, batch) × (m, k, batch)."""
    return jnp.sum(a[:, :, None] * b, axis=1) if len(b) <= 4 else jnp.einsum("nmj,mkj->nkj", a, b)


def solve(whitener: Array, x: Array) -> Array:
    """A⁻¹x, given `inverse_cholesky(A)`."""
    return matvec(transpose(whitener), matvec(whitener, x))


@jax.custom_jvp
def inverse_cholesky(a: Array) -> Array:
    """The lower triangular M with M A Mᵀ = I, for a precision A in units of its prior's.

    A pivot below a quarter is raised, so that an indefinite A gives way smoothly to a definite one.
    """
    size = len(a)
    index = jnp.arange(size)[:, None]

    def eliminate(k: Array, work: Array) -> Array:
        # Columns before k already hold M; the rest hold what remains of A.
        row = work[k]
        scale = jax.lax.rsqrt(jnp.maximum(jnp.abs(row[k]), 0.25))
        done = jnp.where(index == k, 1, row) * scale
        factor = jnp.where(index > k, row * scale, 0)
        reduced = jnp.where((index == k)[None] & (index > k)[:, None], 0, work) - factor[:, None] * done
        return jnp.where((index == k)[:, None], jnp.where(index <= k, done, 0), reduced)

    return jax.lax.fori_loop(0, size, eliminate, a) if size else a


@inverse_cholesky.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    whitener = inverse_cholesky(primals[0])
    size = len(whitener)
    lower_half = (jnp.tri(size) - jnp.eye(size) / 2).astype(whitener.dtype)[..., None]
    change = matmul(matmul(whitener, tangents[0]), transpose(whitener))
    return whitener, -matmul(lower_half * change, whitener)


def draw_given_precision(precision: Array, pull: Array, noise: Array | float) -> Array:
    """A⁻¹ pull, plus a draw from N(0, A⁻¹) made of standard `noise`. A is at least I: (n, n, batch).

    Cholesky's factor is made a panel of rows at a time, so that the rest of the matrix is read once for each panel.
    """
    size, rest, rows = len(pull), jnp.concatenate([precision, pull[:, None]], 1), []

    def eliminate(k: Array, panel: Array) -> Array:
        row, index = panel[k] * jax.lax.rsqrt(jnp.maximum(panel[k, k], 0.25)), jnp.arange(len(panel))[:, None, None]
        return jnp.where(index == k, row, panel - jnp.where(index > k, row[: len(panel), None], 0) * row)

    while len(rest):
        height = len(rest) if len(rest) <= 11 else 8
        panel = jax.lax.fori_loop(0, height, eliminate, rest[:height])
        rows.append(jnp.pad(panel, [(0, 0), (size - len(rest), 0), (0, 0)]))
        rest = rest[height:, height:] - sum(row[height:-1, None] * row[height:] for row in panel)
    upper = jnp.concatenate(rows)
    target = upper[:, -1] + noise

    def substitute(count: Array, x: Array) -> Array:
        k = size - 1 - count
        return x.at[k].set((target[k] - jnp.sum(upper[k, :-1] * x, 0)) / jnp.maximum(upper[k, k], 0.5))

    return jax.lax.fori_loop(0, size, substitute, jnp.zeros_like(pull))
