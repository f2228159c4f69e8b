"""A model's data as the traced objective takes them."""

from functools import cached_property, partial
from itertools import pairwise

import jax
import numpy as np

from gllvmjax.arrays import AnyArray, Codes, Floats, concatenate, count_levels, first_rows, rank_within
from gllvmjax.likelihood.groupings import patterns_of
from gllvmjax.likelihood.laplace.arrangement import arrange
from gllvmjax.likelihood.laplace.density import Data, Structure
from gllvmjax.likelihood.laplace.effects import Effects, Layout, SparseLayout
from gllvmjax.likelihood.laplace.entries import entries_of
from gllvmjax.likelihood.laplace.padding import shapes_of
from gllvmjax.likelihood.prior import BorderPrior
from gllvmjax.likelihood.sparse import SparseMatrix
from gllvmjax.limits import require_memory
from gllvmjax.model import linear
from gllvmjax.model.laplace import LaplaceModel
from gllvmjax.model.linear import Linear
from gllvmjax.sources.relation import distinct_entries
from gllvmjax.sparse.cholesky import SparseCholesky


class Plan:
    def __init__(self, model: LaplaceModel, limit_gb: float, used_once: bool = False) -> None:
        self.model, self.arrangement = model, arrange(model)
        self.shapes, self.work = shapes_of(model, self.arrangement, used_once), self.arrangement.work
        advice = "Use fewer traits, a lower d, or fewer crossed levels."
        require_memory(self.arrangement.memory(self.shapes.rows), limit_gb, "This model's likelihood", advice)
        # The traits of each family lie together, and `back` undoes that.
        self.order = _filled(np.concatenate([traits for _, traits in model.groups]), self.shapes.traits)
        self.back = first_rows(self.order)
        self.entries = entries_of(model, self.arrangement, self.order)
        self._prior = self.sparse = None
        if self.entries.factors.prior:
            border = self.arrangement.border
            n_nodes = [tier.design.grouping.n_nodes for tier in border]
            self._prior = BorderPrior.of(border, n_nodes, [self.arrangement.places[tier].rank for tier in border])
        if self._prior and self.arrangement.is_sparse:
            self.sparse, self._cholesky = self._plan_sparse(self._prior, limit_gb)
            self.work += self._cholesky.work / 15

    @cached_property
    def structure(self) -> Structure:
        leaves, tree = jax.tree.flatten(self.entries)
        n_copies = len(self.order) - len(self.back)
        families = tuple((family, len(traits) + n_copies) for family, traits in self.model.groups)
        return Structure(families, tree, tuple(leaf.shape for leaf in leaves), self.model.members, self.model.n_bends)

    @cached_property
    def flat_entries(self) -> Linear:
        return linear.concatenate([leaf.reshape(-1) for leaf in jax.tree.leaves(self.entries)])

    def no_effects(self) -> Effects:
        arrangement, shapes = self.arrangement, self.shapes
        return Effects(
            tuple(map(np.zeros, zip(shapes.nodes, arrangement.ranks, strict=True))),
            np.zeros(arrangement.border_size) if arrangement.border else None,
            np.zeros((shapes.rows, shapes.traits)) if arrangement.has_unique else None,
        )

    def chunks(self, y: Floats) -> list[Data]:
        """Equal runs of rows."""
        model, design, arrangement = self.model, self.model.design, self.arrangement
        z, weight = concatenate(arrangement.z, axis=1) if arrangement.z else None, design.cell_weight
        whole = Data(
            np.where(design.observed, y, [family.filler for family in design.families]),
            model.size,
            weight if self.shapes.is_padded or (weight != 1).any() else np.ones((1, 1)),
            design.offset,
            model.predictors.map(lambda part: (part.own.mT, part.shared.mT)),
            Layout(z, (), tuple(tier.z.mT for tier in arrangement.border), None),
            lv=model.axes.x[:, :, None] if model.axes and model.axes.bent else None,
        )
        return [self._chunk(whole, start + np.arange(self.shapes.rows)) for start in range(0, len(y), self.shapes.rows)]

    def _chunk(self, whole: Data, rows: Codes) -> Data:
        model, kept = self.model, np.minimum(rows, len(whole.y) - 1)

        def take(values: AnyArray) -> AnyArray:
            values = values if len(values) == 1 or len(rows) == len(whole.y) else values[kept]
            return np.ascontiguousarray(values if values.shape[-1] == 1 else values[..., self.order])

        data = jax.tree.map(take, whole)
        z, crossed = data.layout.z, data.layout.crossed_z
        if model.members > 1:  # each of a cell's predictors has its z
            tile = partial(np.tile, reps=1 + (model.n_bends or 1))
            z, crossed = jax.tree.map(lambda z: z if z.shape[2] == 1 else tile(z), (z, crossed))
        if model.coupling:
            pattern, seen = self._gaps
            data = data._replace(gaps=(pattern[kept], seen))
        if self.shapes.is_padded:
            is_real = (rows == kept)[:, None] & (np.arange(len(self.order)) < len(self.back))
            data = data._replace(weight=data.weight * is_real)
        return data._replace(layout=self._layout._replace(z=z, crossed_z=crossed))

    @cached_property
    def _gaps(self) -> tuple[Codes, Floats]:
        pattern = patterns_of(self.model.design.observed)
        return pattern, self.model.design.observed[first_rows(pattern)].astype(float)

    @cached_property
    def _layout(self) -> Layout:
        """Without its z."""
        arrangement, nodes = self.arrangement, self.arrangement.nodes
        above = nodes[:1] + [own[first_rows(below)] for below, own in pairwise(nodes)]
        parents = tuple(
            None if arrangement.rows_are_leaves and not k else _filled(own, size)
            for k, (own, size) in enumerate(zip(above, (self.shapes.rows, *self.shapes.nodes), strict=False))
        )
        own = arrangement.apart
        apart = None if own is None else (own[self.order], np.setdiff1d(np.arange(arrangement.ranks[0]), own))
        grouped = self.model.members > 1 and nodes and not arrangement.rows_are_leaves
        rows_of_leaves = _rows_of_leaves(nodes[0]) if grouped else None
        return Layout(None, parents, (), self._position, rows_of_leaves, self._prior, self.sparse, apart)

    @cached_property
    def _position(self) -> Codes | None:
        arrangement = self.arrangement
        if not arrangement.border:
            return None
        parts = [arrangement.places[tier].positions[tier.design.grouping.cell_codes] for tier in arrangement.border]
        position = concatenate([np.zeros((len(self.model.design.y), 1, 0), dtype=int), *parts])
        return position if position.shape[1] == 1 else position[:, self.order]

    def _plan_sparse(self, prior: BorderPrior, limit_gb: float) -> tuple[SparseLayout, SparseCholesky]:
        assert self._position is not None
        loads = np.hstack([(factor.weight != 0).any(axis=0) for factor in self.entries.factors.border])
        by_block = loads.reshape(self.model.members, -1, loads.shape[1]).any(axis=0).astype(float)
        first, second = np.nonzero(np.tril(by_block.T @ by_block))
        of_rows = (self._position[:, 0, side].ravel() for side in (first, second))
        rows, columns, entry = distinct_entries(*map(np.append, (prior.rows, prior.columns), of_rows))
        matrix, cholesky = SparseMatrix.planned(rows, columns, self.arrangement.border_size, limit_gb)
        of_prior, of_pairs = np.split(entry.astype(np.int32), [len(prior.rows)])
        pairs = first * loads.shape[1] + second
        return SparseLayout(matrix, pairs, of_pairs.reshape(-1, len(first)), of_prior), cholesky


def _filled(codes: Codes, size: int) -> Codes:
    return np.pad(codes, (0, size - len(codes)), "edge")


def _rows_of_leaves(leaf: Codes) -> Codes | None:
    """None where the leaves differ so much in size that the table would be mostly empty."""
    place = rank_within(leaf)
    if count_levels(leaf) * place.max() >= 3 * len(leaf):
        return None
    rows = np.full((count_levels(leaf), count_levels(place)), len(leaf))
    rows[leaf, place] = np.arange(len(leaf))
    return rows
