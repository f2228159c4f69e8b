"""Block elimination: nested tiers from the leaves up, leaving links to a border of those that cross them.

Each pattern of gaps has one precision matrix R⁻¹ for the traits within a row. A node of a stage holds
a front: the rows of Z'R⁻¹[Z X y] for its own effects and its ancestors'. Eliminating its own effects
leaves its share of its parent's front. `elimination_plan` chooses the stages and builds the arrays.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gllvmjax.arrays import AnyArray
from gllvmjax.likelihood.gaussian.border import BorderValues, LinkValues
from gllvmjax.likelihood.gaussian.products import NodeCells, weigh
from gllvmjax.likelihood.gaussian.solver import Reduced
from gllvmjax.likelihood.prior import BorderPrior
from gllvmjax.linalg import product, solve, sum_rows, take_rows


class Stage(NamedTuple):
    count: AnyArray  # of each node
    gather: AnyArray | None  # the node that each node of the stage below adds to
    link_gather: AnyArray = None  # likewise for links to the border
    link_node: AnyArray = None


class Crossed(NamedTuple):
    """A tier of the border."""

    z: AnyArray  # rows × columns × traits
    level: AnyArray
    ones: AnyArray  # a level each


class Arrays(NamedTuple):
    both_observed: AnyArray  # patterns × traits × traits
    pattern_count: AnyArray
    floor: AnyArray
    # Cross-products: of x with itself, of the leaves' z with [z x], and of each border tier's z with x.
    products: tuple[tuple[NodeCells | None, AnyArray], ...]
    stages: tuple[Stage, ...]
    crossed: tuple[Crossed, ...] = ()
    pattern: AnyArray = None  # these two are by row, and only a border needs them
    z: AnyArray = None
    prior: BorderPrior | None = None  # where the border's levels are related


class Response(NamedTuple):
    squares: AnyArray  # patterns × traits × traits
    products: tuple[AnyArray, ...]  # with the same lefts as Arrays.products


def reduce(factors: Sequence[Array], arrays: Arrays, y: Response) -> Reduced:
    """`factors`: the residual's, each stage's, each border tier's, and with a prior its parameters."""
    n_stages = len(arrays.stages)
    of_border = factors[1 + n_stages :][: len(arrays.crossed)]
    precision, log_det = _pattern_precision(factors[0], arrays)
    sizes = [1, *(len(stage.count) for stage in arrays.stages[:1]), *(len(tier.ones) for tier in arrays.crossed)]
    (fixed_rows,), *products = (
        weigh(precision, cells, design, response, size)
        for (cells, design), response, size in zip(arrays.products, y.products, sizes, strict=True)
    )
    n_fixed, width = fixed_rows.shape
    gram = jnp.pad(fixed_rows, [(0, width - n_fixed), (0, 0)])
    squares = jnp.sum(precision * y.squares)
    front = products.pop(0) if n_stages else None
    border, links = _start_border(of_border, products, precision, arrays) if arrays.crossed else (None, None)

    if border and arrays.prior:
        prior = arrays.prior.at(factors[-1], [factor.shape[3] for factor in of_border])
        border, log_det = border._replace(prior=prior.entries), log_det - prior.log_det

    for stage, factor in zip(arrays.stages, factors[1 : 1 + n_stages], strict=True):
        assert front is not None
        n_own, rank = factor.shape[1:]
        if stage.gather is not None:
            front = sum_rows(stage.gather, front, len(stage.count))
        n_above = front.shape[1] - n_own
        own, above = jnp.split(front, [n_own], axis=1)
        own, coupling = jnp.split(product(factor.mT, own), [n_own], axis=2)
        pivot = product(own, factor) + jnp.eye(rank)
        identity = [jnp.broadcast_to(jnp.eye(rank), pivot.shape)] if border else []
        solved, log_dets = solve(pivot, jnp.concatenate([coupling, *identity], axis=2))
        solved, inverse = jnp.split(solved, [coupling.shape[2]], axis=2)
        log_det += stage.count @ log_dets
        gram -= jnp.einsum("gqi,gqj->ij", coupling[:, :, n_above:], solved[:, :, n_above:])
        front = above[:, :, n_own:] - product(coupling[:, :, :n_above].mT, solved)
        if border:
            assert links is not None
            links = sum_rows(stage.link_gather, links, len(stage.link_node))
            left = product(links[:, None, :n_own], take_rows(factor, stage.link_node))
            right = product(left, take_rows(inverse, stage.link_node))
            border.links.append(LinkValues(left[:, 0], -right[:, 0], -solved[:, :, n_above:]))
            links = links[:, n_own:] - product(left, take_rows(solved[:, :, :n_above], stage.link_node))[:, 0]
    return Reduced(log_det, gram[:n_fixed], squares + jnp.trace(gram[n_fixed:, n_fixed:]), border)


def _pattern_precision(factor: Array, arrays: Arrays) -> tuple[Array, Array]:
    """R⁻¹ for each pattern, zero at its gaps, and log det R over all rows."""
    both = arrays.both_observed
    identity = jnp.eye(both.shape[1])
    covariance = both * product(factor, factor.mT) + identity * (both * arrays.floor + (1 - both))
    precision, log_dets = solve(covariance, both * identity)
    return precision, arrays.pattern_count @ log_dets


def _start_border(
    factors: Sequence[Array], products: Sequence[Array], precision: Array, arrays: Arrays
) -> tuple[BorderValues, Array]:
    """What the rows add to the border, and each row's links from its stages' effects to the border's."""
    designs, tails = [], []
    for tier, factor, tail in zip(arrays.crossed, factors, products, strict=True):
        designs.append(jnp.sum(tier.z[..., None] * take_rows(factor, tier.level), axis=1).mT)
        tails.append(product(factor.reshape(len(factor), -1, factor.shape[3]).mT, tail).reshape(-1, tail.shape[2]))
    design = jnp.concatenate(designs, axis=1)  # rows × the effects that each touches × traits
    weighted = product(design, take_rows(precision, arrays.pattern))
    n_links = design.shape[0] * design.shape[1]
    rows = LinkValues(design.reshape(n_links, -1), weighted.reshape(n_links, -1), None)
    links = (weighted[:, :, None] * arrays.z[:, None]).reshape(n_links, arrays.z.shape[1] * design.shape[2])
    return BorderValues(jnp.concatenate(tails), [rows]), links
