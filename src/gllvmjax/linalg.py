"""The array operations that the solvers trace, in the forms that XLA compiles and runs fastest."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gllvmjax.arrays import AnyArray

# Many small matrices are swept together; LAPACK takes them one by one.
_LARGEST_SWEPT = 12
_FEWEST_SWEPT = 16
_LARGEST_UNROLLED = 3
_UNSHARED_WORK = 199_999  # jaxlib shares a stack of more between threads
Roots = tuple[Array, Array]  # the inverse of a Cholesky factor, and its transpose


def solve(matrix: Array, right: Array) -> tuple[Array, Array]:
    """A⁻¹B and log det A, for stacks of positive definite A."""
    return solve_and_keep(matrix, right)[:2]


@jax.custom_vjp
def solve_and_keep(matrix: Array, right: Array) -> tuple[Array, Array, Roots]:
    """With the roots too, for `apply_inverse`. Those are not differentiated."""
    return _solve_forward(matrix, right)[0]


def _solve_forward(matrix: Array, right: Array) -> tuple[tuple[Array, Array, Roots], tuple[Roots, Array]]:
    root, log_det = _inverse_root(matrix)
    # XLA's fast products need the transpose written out.
    roots = root, lax.optimization_barrier(root.mT)
    solution = apply_inverse(roots, right)
    return (solution, log_det, roots), (roots, solution)


def _solve_backward(saved: tuple[Roots, Array], gradients: tuple[Array, Array, Roots]) -> tuple[Array, Array]:
    # Differentiate the solution, not the factorisation: d(A⁻¹B) = A⁻¹(dB − dA A⁻¹B), d log det A = tr(A⁻¹dA).
    (roots, solution), (of_solution, of_log_det, _) = saved, gradients
    of_right = apply_inverse(roots, of_solution)
    return of_log_det[..., None, None] * product(roots[1], roots[0]) - product(of_right, solution.mT), of_right


solve_and_keep.defvjp(_solve_forward, _solve_backward)


def product(left: Array, right: Array) -> Array:
    """Matrix products of stacks. XLA is slow on many tiny ones, so those are broadcast and summed."""
    if left.shape[-1] == 1:
        return left * right
    if max(left.shape[-2:]) <= _LARGEST_UNROLLED and right.shape[-1] <= _LARGEST_UNROLLED:
        return jnp.sum(left[..., None] * right[..., None, :, :], axis=-2)
    return left @ right


def apply_inverse(roots: Roots, right: Array) -> Array:
    # In two halves: forming A⁻¹ first would lose every digit where a variance is near zero.
    return product(roots[1], product(roots[0], right))


def _inverse_root(matrix: Array) -> tuple[Array, Array]:
    """The inverse of the Cholesky factor, and the log-determinant."""
    size = matrix.shape[-1]
    if size == 0:
        return matrix, jnp.zeros(matrix.shape[:-2])
    if size == 1:
        return inverse_cholesky(matrix), jnp.log(matrix.reshape(matrix.shape[:-2]))
    is_swept = size <= _LARGEST_SWEPT and prod(matrix.shape[:-2]) >= _FEWEST_SWEPT
    root = _sweep(matrix) if is_swept else inverse_cholesky(matrix)
    return root, -2 * jnp.sum(jnp.log(jnp.sum(root * jnp.eye(size), axis=-1)), axis=-1)


def inverse_cholesky(matrices: Array) -> Array:
    """By LAPACK, in a form that JAX can differentiate."""

    def invert(matrix: Array) -> Array:
        lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
        identity = jnp.broadcast_to(jnp.eye(matrix.shape[-1]), matrix.shape)
        return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)

    return 1 / jnp.sqrt(matrices) if matrices.shape[-1] == 1 else in_turn(invert, matrices)


def in_turn(by_lapack: Callable[..., Array], *stacks: Array) -> Array:
    """Apply it to stacks of matrices, a few at a time. The result is shaped like the last stack.

    On a large stack, jaxlib has one of XLA's threads wait for the rest. As many such calls at once as there are
    cores, from the sampler's chains for one, would wait for each other for ever.
    """
    shape = stacks[0].shape
    most = max(_UNSHARED_WORK // shape[-1] ** 3, 1)
    if prod(shape[:-2]) <= most or jax.default_backend() != "cpu":
        return by_lapack(*stacks)
    flat = [stack.reshape(-1, *stack.shape[-2:]) for stack in stacks]
    at_once = most if shape[-1] <= _LARGEST_SWEPT else None
    return lax.map(lambda few: by_lapack(*few), flat, batch_size=at_once).reshape(stacks[-1].shape)


def _sweep(matrix: Array) -> Array:
    """Eliminate in every matrix of the stack together. Each column cleared makes room for one of the result."""
    position = jnp.arange(matrix.shape[-1], dtype=jnp.uint32)

    def eliminate(state: tuple[AnyArray, Array]) -> tuple[Array, Array]:
        step, swept = state
        row = lax.dynamic_index_in_dim(swept, step, -2, keepdims=False)
        here, below = (position == step).astype(matrix.dtype), (position > step).astype(matrix.dtype)
        row = (row * (1 - here) + here) / jnp.sqrt(lax.dynamic_index_in_dim(row, step, -1))
        kept = swept * ((1 - here)[:, None] * (1 - here))
        return step + 1, kept - (row * below - here)[..., :, None] * row[..., None, :]

    if len(position) <= _LARGEST_UNROLLED:
        return jnp.tril(
            reduce(lambda swept, step: eliminate((np.uint32(step), swept))[1], range(len(position)), matrix)
        )
    return jnp.tril(lax.while_loop(lambda state: state[0] < len(position), eliminate, (jnp.uint32(0), matrix))[1])


def take_rows(values: Array, index: Array) -> Array:
    """Rows of `values`. A single row is left to broadcast."""
    if len(values) == 1:
        return values
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def sum_rows(index: Array, values: Array, size: int) -> Array:
    """Add each row of `values` to its row of the result."""
    axes = lax.ScatterDimensionNumbers(tuple(range(1, values.ndim)), (0,), (0,))
    zeros = jnp.zeros((size, *values.shape[1:]))
    return lax.scatter_add(zeros, index[:, None], values, axes, mode="promise_in_bounds")


def split_into(flat: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    parts = jnp.split(flat, np.cumsum([prod(shape) for shape in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
