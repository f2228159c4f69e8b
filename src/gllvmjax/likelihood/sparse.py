"""The sparse Cholesky factor, as calls that compiled code can make.

Compiled code holds only a key to the plan, so that it serves any matrix of the same size and keeps none alive.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback

from gllvmjax.arrays import AnyArray, Codes, Floats
from gllvmjax.sparse.cholesky import SparseCholesky

_PLANS: WeakValueDictionary[int, SparseCholesky] = WeakValueDictionary()
_LATEST: deque[SparseCholesky] = deque(maxlen=1)  # an interval predicts the same rows many times


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseMatrix:
    """It works only while someone holds its plan."""

    key: AnyArray
    rows: AnyArray
    columns: AnyArray
    factor_size: int = field(metadata={"static": True})

    @classmethod
    def planned(cls, rows: Codes, columns: Codes, size: int, limit_gb: float) -> tuple["SparseMatrix", SparseCholesky]:
        entries = np.array([rows, columns], dtype=np.int32)
        key = int.from_bytes(blake2b(entries.tobytes(), digest_size=7).digest())
        plan = _PLANS[key] = _PLANS.get(key) or SparseCholesky(rows, columns, size, limit_gb)
        _LATEST.append(plan)
        return cls(np.array(key, dtype=np.int64), entries[0], entries[1], plan.factor_size), plan

    def factor(self, values: Array) -> tuple[Array, Array]:
        """The log-determinant, which is NaN unless the matrix is positive definite; and the factor.

        Only the first is differentiated.
        """
        return _factor(self, values)

    def solve(self, factor: Array, right: Array) -> Array:
        return _call(SparseCholesky.solve, right.shape, self.key, factor, right)

    def colour(self, factor: Array, noise: Array) -> Array:
        return _call(SparseCholesky.colour, noise.shape, self.key, factor, noise)


@jax.custom_vjp
def _factor(matrix: SparseMatrix, values: Array) -> tuple[Array, Array]:
    return _factor_forward(matrix, values)[0]


def _factor_forward(matrix: SparseMatrix, values: Array) -> tuple[tuple[Array, Array], tuple[SparseMatrix, Array]]:
    factor = _call(SparseCholesky.factor, (matrix.factor_size,), matrix.key, values)
    return (factor[-1], factor), (matrix, factor)


def _factor_backward(saved: tuple[SparseMatrix, Array], gradients: tuple[Array, Array]) -> tuple[None, Array]:
    matrix, factor = saved
    inverse = _call(SparseCholesky.inverse, matrix.rows.shape, matrix.key, factor)
    return None, gradients[0] * jnp.where(matrix.rows == matrix.columns, inverse, 2 * inverse)


_factor.defvjp(_factor_forward, _factor_backward)


def _call(method: Callable[..., Floats], shape: tuple[int, ...], key: Array, *arguments: Array) -> Array:
    """Unlike pure_callback, this sees XLA's own buffers, and so needs no float64 setting in XLA's threads."""

    def run(context: Any, out: Any, key: Any, *arguments: Any) -> None:
        np.asarray(out)[...] = method(_PLANS[int(np.asarray(key))], *map(np.asarray, arguments))

    return buffer_callback(run, jax.ShapeDtypeStruct(shape, jnp.float64), vmap_method="sequential")(key, *arguments)
