"""A constant sparse matrix whose product is as cheap to differentiate as to evaluate.

JAX's own derivative of a sparse product scatters, which is several times slower than a second product with
a stored transpose. So the product is a primitive over both matrices, and transposing it swaps them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.sparse import BCSR
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from scipy import sparse

type _Compressed = tuple[Any, Any, Any]  # data, indices, indptr


def padded(values: np.ndarray) -> np.ndarray:
    """Lengthen a vector with zeros to one of a few sizes, so that similar tables share compiled code."""
    step = max(1 << max(len(values).bit_length() - 4, 0), 32)
    return np.pad(values, (0, step - len(values) % step))


class SparseMatrix(NamedTuple):
    """A matrix and its transpose, both in compressed rows."""

    forward: _Compressed
    backward: _Compressed

    @classmethod
    def from_scipy(cls, matrix: sparse.sparray) -> SparseMatrix:
        def compress(part: sparse.csr_array) -> _Compressed:
            return padded(part.data.astype(float)), padded(part.indices.astype(np.int32)), part.indptr.astype(np.int32)

        return cls(compress(matrix.tocsr()), compress(matrix.T.tocsr()))

    @property
    def T(self) -> SparseMatrix:
        return SparseMatrix(self.backward, self.forward)

    def to_scipy(self) -> sparse.csr_array:
        data, indices, indptr = self.forward
        shape = (len(indptr) - 1, len(self.backward[2]) - 1)
        return sparse.csr_array((data[: indptr[-1]], indices[: indptr[-1]], indptr), shape)

    def todense(self) -> Array:
        shape = (len(self.forward[2]) - 1, len(self.backward[2]) - 1)
        return BCSR(self.forward, shape=shape).todense()

    def __matmul__(self, x: Array) -> Array:
        """Multiply along the first axis of `x`."""
        columns = x.reshape(len(x), int(np.prod(x.shape[1:])))
        parts = map(jnp.asarray, (*self.forward, *self.backward))
        product = _product.bind(columns, *parts)
        return product.reshape(len(product), *x.shape[1:])


def _multiply(x: Array, data: Array, indices: Array, indptr: Array, *_: Array) -> Array:
    return BCSR((data.astype(x.dtype), indices, indptr), shape=(len(indptr) - 1, len(x))) @ x


def _abstract(x: Any, data: Any, indices: Any, indptr: Any, *_: Any) -> Any:
    return jax.core.ShapedArray((indptr.shape[0] - 1, x.shape[1]), x.dtype)


def _transpose(cotangent: Any, x: Any, *parts: Array) -> list[Any]:
    return [_product.bind(ad.instantiate_zeros(cotangent), *parts[3:], *parts[:3])] + [None] * 6


def _batch(arguments: tuple[Array, ...], axes: tuple[Any, ...]) -> tuple[Array, int]:
    x, *parts = arguments
    if any(axis is not None for axis in axes[1:]):
        raise NotImplementedError("Tables of counts cannot be batched; map over parameters instead.")
    return SparseMatrix((*parts[:3],), (*parts[3:],)) @ jnp.moveaxis(x, axes[0], 2), 2  # type: ignore[arg-type]


_product = Primitive("sparse_product")
_product.def_impl(_multiply)
_product.def_abstract_eval(_abstract)
mlir.register_lowering(_product, mlir.lower_fun(_multiply, multiple_results=False))
ad.defjvp(_product, lambda tangent, x, *parts: _product.bind(tangent, *parts), *[None] * 6)
ad.primitive_transposes[_product] = _transpose
batching.primitive_batchers[_product] = _batch
