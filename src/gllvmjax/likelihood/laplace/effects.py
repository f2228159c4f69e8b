"""The random effects' design A, and products with it and with W. A part that a model lacks is None."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray
from gllvmjax.likelihood.prior import BorderPrior, symmetric_times
from gllvmjax.likelihood.sparse import SparseMatrix
from gllvmjax.linalg import take_rows


class Effects(NamedTuple):
    """Standard normal under the prior, but for the relations between levels."""

    stages: tuple[AnyArray, ...]  # nodes × rank
    border: AnyArray
    cells: AnyArray  # rows × traits


class Factors(NamedTuple):
    chain: AnyArray  # columns of z × traits × the stages' factors, leaves first
    border: tuple[AnyArray, ...]  # terms × traits × factors
    unique: AnyArray  # traits
    prior: Any = None  # Q's PriorValues; or before `Structure.unpack`, the sources' parameters


class SparseLayout(NamedTuple):
    matrix: SparseMatrix
    pairs: AnyArray  # of the effects that a row touches, those that share a trait
    of_pairs: AnyArray  # rows × pairs: the matrix's entry that each adds to
    of_prior: AnyArray  # likewise


class Layout(NamedTuple):
    z: AnyArray  # rows × columns × traits
    # The node that each row, then each node of the stage below, is in. None: the rows are the leaves.
    parents: tuple[AnyArray, ...]
    crossed_z: tuple[AnyArray, ...]
    position: AnyArray  # rows × (one, or the traits) × the border's effects that each touches
    rows_of_leaves: AnyArray = None  # leaves × their rows, filled up with one past the last
    prior: BorderPrior | None = None
    sparse: SparseLayout | None = None
    # If the leaves have a Ψ of many traits: traits × each one's own effects, which go first; and the leaves' others.
    apart: Any = None


def predict(factors: Factors, layout: Layout, u: Effects) -> AnyArray:
    """A u, as rows × traits."""
    eta: AnyArray = 0.0
    if u.stages:
        by_leaf = u.stages[-1]
        for own, parent in zip(u.stages[-2::-1], layout.parents[:0:-1], strict=True):
            by_leaf = jnp.concatenate([own, by_leaf[parent]], axis=1)
        effects = jnp.einsum("lq,ktq->lkt", by_leaf, factors.chain)
        eta += jnp.sum(layout.z * _to_rows(effects, layout), axis=1)
    if u.border is not None:
        eta += jnp.sum(crossed_design(factors, layout) * take_rows(u.border, layout.position), axis=2)
    return eta if u.cells is None else eta + factors.unique * u.cells


def prior_slope(factors: Factors, layout: Layout, u: Effects) -> Effects:
    """Q u."""
    if layout.prior is None:
        return u
    return u._replace(border=symmetric_times(layout.prior.rows, layout.prior.columns, factors.prior.entries, u.border))


def transpose(factors: Factors, layout: Layout, like: Effects, cells: Array) -> Effects:
    """A' times a value for each cell."""
    (found,) = jax.linear_transpose(lambda u: predict(factors, layout, u), like)(cells)
    return found


def times(weight: Array, values: Array) -> Array:
    """W times rows × predictors, with any further axes."""
    if not jnp.ndim(values):  # a model with no effects
        return diagonal(weight) * values
    if weight.ndim == 2:
        return weight.reshape(*weight.shape, *[1] * (values.ndim - 2)) * values
    n_rows, members, _, n_blocks = weight.shape
    blocks = values.reshape(n_rows, 1, members, n_blocks, -1)
    return jnp.sum(weight[..., None] * blocks, axis=2).reshape(values.shape)


def diagonal(weight: AnyArray) -> AnyArray:
    """Rows × predictors."""
    return weight if weight.ndim == 2 else weight.diagonal(axis1=1, axis2=2).mT.reshape(len(weight), -1)


def made_positive(weight: Array) -> Array:
    return jnp.abs(weight) if weight.ndim == 2 else jnp.abs(weight) * np.eye(weight.shape[1])[..., None]


def crossed_design(factors: Factors, layout: Layout) -> Array:
    """Rows × traits × the border's effects that each row touches."""
    parts = zip(layout.crossed_z, factors.border, strict=True)
    return jnp.concatenate([jnp.sum(z[..., None] * factor, axis=1) for z, factor in parts], axis=2)


def _to_rows(by_leaf: Array, layout: Layout) -> Array:
    return by_leaf if layout.parents[0] is None else take_rows(by_leaf, layout.parents[0])
