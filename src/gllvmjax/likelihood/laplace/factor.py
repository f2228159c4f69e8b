"""The factor of the effects' Hessian H = I + A'WA, for a W by cells or blocks.

A ψ at the level of the rows is eliminated first, cell by cell. Then come the nested stages from the
leaves up, and last the dense border of whatever crosses them, in the order of the Gaussian solver.
Where levels are related, the border has their precision Q in place of the identity. A large one then holds all
the tiers, and is sparse.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gllvmjax.arrays import AnyArray
from gllvmjax.likelihood.laplace.effects import Effects, Factors, Layout, crossed_design, predict, times, transpose
from gllvmjax.likelihood.laplace.fronts import arrow_fronts, leaf_fronts
from gllvmjax.linalg import Roots, apply_inverse, product, solve_and_keep, sum_rows


class Elimination(NamedTuple):
    roots: tuple[Roots, ...]
    couplings: tuple[Array, ...]  # each stage's pivot⁻¹ times its links to its ancestors and the border
    border: Any  # its Roots, or a sparse factor


def eliminate(
    factors: Factors, layout: Layout, like: Effects, weight: Array, tilt: Effects | None = None, guarded: bool = False
) -> tuple[Array, Elimination]:
    """log det H − log det Q, which is NaN unless H is positive definite, and what `solve` needs.

    `tilt` is added to each pivot. The gradient of log det H in it is the effects' covariance.

    Where a level's density is about to have two modes, its pivot is nearly singular, and the approximation has
    a spike that draws the optimiser. If `guarded`, a term that is otherwise exactly zero keeps it away.
    """
    log_det = jnp.zeros(())
    if like.cells is not None:
        pivots = 1 + weight * factors.unique**2
        log_det, weight = jnp.sum(jnp.log(pivots)), weight / pivots
    size = 0 if like.border is None else len(like.border)
    if size:
        crossed = crossed_design(factors, layout)
        weighted = times(weight, crossed)
        by_cell = layout.position.shape[1] > 1
        products = weighted[..., None] * crossed[..., None, :] if by_cell else product(weighted.mT, crossed)
        log_det -= factors.prior.log_det if layout.prior else 0
        if sparse := layout.sparse:
            entries = products.reshape(len(products), -1)[:, sparse.pairs].ravel()
            entries = sum_rows(sparse.of_pairs.ravel(), entries, len(sparse.matrix.rows)) + (tilt.border if tilt else 0)
            border_log_det, factor = sparse.matrix.factor(entries.at[sparse.of_prior].add(factors.prior.entries))
            return log_det + border_log_det, Elimination((), (), factor)
        places = (layout.position[..., None] * size + layout.position[..., None, :]).ravel()
        matrix = sum_rows(places, products.ravel(), size * size).reshape(size, size)
    if like.stages:
        n_leaves = len(like.stages[0])
        order: AnyArray = slice(None)
        if apart := layout.apart is not None:
            order, pivots, front = arrow_fronts(factors.chain, layout, weight, n_leaves, tilt and tilt.stages[0])
            tilt = tilt and tilt._replace(stages=(0, 0, *tilt.stages[1:]))
        else:
            front = leaf_fronts(factors, layout, weight, n_leaves)
        if size:
            links = weighted.mT[:, :, None] * layout.z[:, None]
            links = jnp.einsum("nbkt,ktq->ntbq" if by_cell else "nbkt,ktq->nbq", links, factors.chain[:, :, order])
            leaf = jnp.arange(n_leaves) if layout.parents[0] is None else layout.parents[0]
            places = (leaf[:, None, None] * size + layout.position).ravel()
            links = sum_rows(places, links.reshape(len(places), -1), n_leaves * size).reshape(n_leaves, size, -1)
            front = jnp.concatenate([front, links.mT], axis=2)

        if apart:
            layout, like = _with_own_stage(layout, like)

    roots, couplings = [], []
    for k, own in enumerate(like.stages):
        n_nodes, rank = own.shape
        if k:
            front = sum_rows(layout.parents[k], front, n_nodes)
        if apart and not k:
            links, front = front[:, :rank], front[:, rank:]
            solved, log_dets, root = solve_and_keep(pivots, links.reshape(*pivots.shape[:3], links.shape[2]))
            solved = solved.reshape(links.shape)
        else:
            pivot = front[:, :rank, :rank] + jnp.eye(rank) + (tilt.stages[k] if tilt else 0)
            links, front = front[:, :rank, rank:], front[:, rank:, rank:]
            solved, log_dets, root = (_solve_guarded if guarded else solve_and_keep)(pivot, links)
        log_det, n_above = log_det + jnp.sum(log_dets), front.shape[1]
        front -= product(links[:, :, :n_above].mT, solved)
        if size:
            matrix -= jnp.einsum("gqi,gqj->ij", links[:, :, n_above:], solved[:, :, n_above:])
        roots.append(root)
        couplings.append(solved)
    border = None
    if size:
        matrix += _dense_prior(factors, layout, size) + (tilt.border if tilt else 0)
        _, border_log_det, border = solve_and_keep(matrix, matrix[:, :0])
        log_det += border_log_det
    return log_det, Elimination(tuple(roots), tuple(couplings), border)


def solve(
    factors: Factors, layout: Layout, weight: Array, eliminated: Elimination, cells: Array, prior: Effects
) -> Effects:
    """H⁻¹(A' cells + prior)."""
    others = prior._replace(cells=None)
    if prior.cells is not None:
        pivots = 1 + weight * factors.unique**2
        alone = (factors.unique * cells + prior.cells) / pivots
        cells = cells - weight * factors.unique * alone
    found = others
    if others.stages or others.border is not None:
        right = jax.tree.map(jnp.add, transpose(factors, layout, others, cells), others)
        found = _by_own_stage(partial(_substitute, eliminated), layout, right)
    if prior.cells is None:
        return found
    return found._replace(cells=alone - weight * factors.unique * predict(factors, layout, found) / pivots)


def deviation(factors: Factors, layout: Layout, weight: Array, eliminated: Elimination, noise: Effects) -> Effects:
    """From standard normal noise, a draw with the covariance H⁻¹."""
    found = _by_own_stage(partial(_colour, eliminated), layout, noise)

    if noise.cells is None:
        return found
    pivots = 1 + weight * factors.unique**2
    return found._replace(
        cells=noise.cells / jnp.sqrt(pivots) - weight * factors.unique * predict(factors, layout, found) / pivots
    )


def _solve_guarded(pivot: Array, links: Array) -> tuple[Array, Array, Roots]:
    rank = pivot.shape[1]
    right = jnp.concatenate([links, jnp.broadcast_to(jnp.eye(rank), pivot.shape)], axis=2)
    solved, log_dets, root = solve_and_keep(pivot, right)
    excess = jnp.maximum(jnp.sum(solved[:, :, -rank:] ** 2, axis=(1, 2)) - rank, 0)  # a covariance beyond the prior's
    return solved[:, :, :-rank], log_dets + jnp.log1p((excess / rank) ** 3), root


def _as_columns(effects: Array, roots: Roots) -> Array:
    return effects.reshape(*roots[0].shape[:-1], 1)


def _with_own_stage(layout: Layout, u: Effects) -> tuple[Layout, Effects]:
    """The leaves' effects as two stages."""
    leaves, *above = u.stages
    parts = (leaves[:, columns.ravel()] for columns in layout.apart)
    parents = (layout.parents[0], jnp.arange(len(leaves)), *layout.parents[1:])
    return layout._replace(parents=parents, apart=None), u._replace(stages=(*parts, *above))


def _by_own_stage(function: Callable[[Layout, Effects], Effects], layout: Layout, u: Effects) -> Effects:
    if layout.apart is None:
        return function(layout, u)
    found = function(*_with_own_stage(layout, u))
    leaves = jnp.hstack(found.stages[:2])[:, jnp.argsort(jnp.append(*layout.apart))]
    return found._replace(stages=(leaves, *found.stages[2:]))


def _dense_prior(factors: Factors, layout: Layout, size: int) -> Array:
    if layout.prior is None:
        return jnp.eye(size)
    lower = jnp.zeros((size, size)).at[layout.prior.rows, layout.prior.columns].set(factors.prior.entries)
    return lower + jnp.tril(lower, -1).T


def _substitute(eliminated: Elimination, layout: Layout, right: Effects) -> Effects:
    if layout.sparse:
        return right._replace(border=layout.sparse.matrix.solve(eliminated.border, right.border))
    size = 0 if right.border is None else len(right.border)
    border, passed, alone = right.border, None, []
    for k, (own, roots, coupling) in enumerate(zip(right.stages, eliminated.roots, eliminated.couplings, strict=True)):
        n_above = coupling.shape[2] - size
        below: AnyArray = 0.0
        if passed is not None:
            from_below, below = jnp.split(sum_rows(layout.parents[k], passed, len(own)), [own.shape[1]], axis=1)
            own = own - from_below
        passed = below + jnp.sum(coupling[:, :, :n_above] * own[:, :, None], axis=1)
        if size:
            border -= jnp.einsum("gqb,gq->b", coupling[:, :, n_above:], own)
        alone.append(apply_inverse(roots, _as_columns(own, roots)).reshape(own.shape))
    if eliminated.border:
        border = apply_inverse(eliminated.border, border[:, None])[:, 0]
    return _descend(layout, eliminated, alone, border)


def _colour(eliminated: Elimination, layout: Layout, noise: Effects) -> Effects:
    parts = zip(eliminated.roots, noise.stages, strict=True)
    own = [product(roots[1], _as_columns(part, roots)).reshape(part.shape) for roots, part in parts]
    if layout.sparse:
        border: AnyArray = layout.sparse.matrix.colour(eliminated.border, noise.border)
    else:
        border = eliminated.border[1] @ noise.border if eliminated.border else None
    return _descend(layout, eliminated, own, border)


def _descend(layout: Layout, eliminated: Elimination, alone: Sequence[Array], border: AnyArray) -> Effects:
    """Each stage's effects, from their values where all above them are zero."""
    size = 0 if border is None else len(border)
    stages: list[Array] = []
    above = None
    for k in reversed(range(len(alone))):
        own, coupling = alone[k], eliminated.couplings[k]
        if size:
            own -= coupling[:, :, -size:] @ border
        if above is not None:
            above = above[layout.parents[k + 1]]
            own -= jnp.sum(coupling[:, :, : above.shape[1]] * above[:, None], axis=2)
        above = own if above is None else jnp.concatenate([own, above], axis=1)
        stages.insert(0, own)
    return Effects(tuple(stages), border, None)
