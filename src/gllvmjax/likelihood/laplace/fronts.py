"""Each leaf's part of A'WA, from which the elimination starts."""

import jax.numpy as jnp
from jax import Array

from gllvmjax.likelihood.laplace.effects import Factors, Layout
from gllvmjax.linalg import sum_rows


def leaf_fronts(factors: Factors, layout: Layout, weight: Array, n_leaves: int) -> Array:
    """Each leaf's part of A'WA, over its own effects and its ancestors'."""
    if weight.ndim > 2:
        n_rows, members, _, n_blocks = weight.shape
        chain = factors.chain.reshape(len(factors.chain), members, n_blocks, -1)
        z = layout.z if layout.z.shape[2] == 1 else layout.z.reshape(n_rows, -1, members, n_blocks)
        if z.ndim == 4:
            squares = _to_leaves(z[:, :, None, :, None] * z[:, None, :, None] * weight[:, None, None], layout, n_leaves)
        else:
            squares = _leaf_products((z * z.mT).reshape(n_rows, -1), weight.reshape(n_rows, -1), layout, n_leaves)
        squares = squares.reshape(n_leaves, len(chain), len(chain), *weight.shape[1:])
        return jnp.einsum("labkmg,akgi,bmgj->lij", squares, chain, chain)
    return jnp.einsum("labt,ati,btj->lij", _leaf_squares(layout, weight, n_leaves), factors.chain, factors.chain)


def arrow_fronts(
    chain: Array, layout: Layout, weight: Array, n_leaves: int, tilt: Array | None
) -> tuple[Array, Array, Array]:
    """The effects' new order; the pivots of each trait's own; and the fronts without those effects' columns."""
    (own, others), squares = layout.apart, _leaf_squares(layout, weight, n_leaves)
    rank = own.size + len(others)
    order = jnp.concatenate([own.ravel(), others, jnp.arange(rank, chain.shape[2])])
    unique, rest = chain[:, jnp.arange(len(own)), own.T], chain[:, :, order[own.size :]]
    weighted = jnp.sum(squares[:, :, :, None] * unique[:, None], axis=1)
    pivots = jnp.moveaxis(jnp.sum(weighted[:, :, :, None] * unique[:, None], axis=1), 3, 1) + jnp.eye(own.shape[1])
    links = jnp.einsum("lbmt,btj->ltmj", weighted, rest).reshape(n_leaves, own.size, rest.shape[2])
    front = jnp.concatenate([links, jnp.einsum("labt,ati,btj->lij", squares, rest, rest)], axis=1)
    if tilt is not None:  # no result needs the covariance of two traits' own effects
        pivots += tilt[:, own[:, :, None], own[:, None]]
        front = front.at[:, :rank, : len(others)].add((tilt + tilt.mT)[:, order[:rank, None], others] / 2)
    return order, pivots, front


def _leaf_squares(layout: Layout, weight: Array, n_leaves: int) -> Array:
    """Leaves × columns of z × the same × traits."""
    return _to_leaves(layout.z[:, :, None] * (layout.z * weight[:, None])[:, None], layout, n_leaves)


def _leaf_products(left: Array, right: Array, layout: Layout, n_leaves: int) -> Array:
    """Each leaf's sum of its rows' outer products."""
    if layout.rows_of_leaves is None:
        return _to_leaves(left[:, :, None] * right[:, None], layout, n_leaves)
    left, right = (part.at[layout.rows_of_leaves].get(mode="fill", fill_value=0) for part in (left, right))
    return left.mT @ right


def _to_leaves(by_row: Array, layout: Layout, n_leaves: int) -> Array:
    return by_row if layout.parents[0] is None else sum_rows(layout.parents[0], by_row, n_leaves)
