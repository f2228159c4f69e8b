"""Arrange the tiers for block elimination: which are nested stages, and which form the border."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from gllvmjax import arrays
from gllvmjax.arrays import Codes, Floats, count_levels, first_rows, is_nested, sum_by
from gllvmjax.errors import counted
from gllvmjax.likelihood.gaussian import elimination
from gllvmjax.likelihood.gaussian.border import Border, Links, dense_work, pair_work
from gllvmjax.likelihood.gaussian.cost import PRODUCT_DISCOUNT, Cost
from gllvmjax.likelihood.gaussian.products import Summer
from gllvmjax.likelihood.gaussian.rows import SolverRows
from gllvmjax.likelihood.gaussian.solver import Solver, no_factor
from gllvmjax.likelihood.gaussian.sparse_border import SparseBorder
from gllvmjax.likelihood.groupings import longest_chain, patterns_of
from gllvmjax.likelihood.prior import BorderPrior, linked_factors, source_parameters
from gllvmjax.model.linear import Linear, block_diagonal, concatenate
from gllvmjax.model.tiers import Tier

_WORK_OF_A_STAGE = 5e6


@dataclass(frozen=True)
class Order:
    """Positions in the list of tiers."""

    stages: tuple[tuple[int, ...], ...]  # finest first; the tiers of a stage have the same levels
    folded: tuple[int, ...]  # crossed only within small blocks: all their levels there make one last stage
    border: tuple[int, ...]


def choose_order(rows: SolverRows, tiers: Sequence[Tier]) -> Order:
    sizes = [count_levels(codes) * tier.n_factors for codes, tier in zip(rows.levels, tiers, strict=True)]
    if any(rows.related):
        # A stage links all that one of its levels holds. So only those within every related tier's levels are stages.
        outer = list(compress(rows.levels, rows.related))
        inner = [
            k
            for k, codes in enumerate(rows.levels)
            if not rows.related[k] and all(is_nested(codes, own) for own in outer)
        ]
        stages = longest_chain([rows.levels[k] for k in inner], [sizes[k] for k in inner])[0]
        stages = tuple(tuple(inner[k] for k in stage) for stage in stages)
        return Order(stages, (), tuple(k for k in range(len(tiers)) if not any(k in stage for stage in stages)))
    stages, rest = longest_chain(rows.levels, sizes)

    def effects(chosen: Sequence[int]) -> int:
        return sum(sizes[k] for k in chosen)

    n_blocks = count_levels(rows.block)
    if rest and n_blocks > 1:
        slots = {k: count_levels(rows.slots(k)) for k in rest}
        width = sum(slots.get(k, 1) * z.shape[2] for k, z in enumerate(rows.z)) * rows.observed.shape[1]
        rank = sum(slots[k] * tiers[k].n_factors for k in rest)
        if len(rows.block) * width**2 + n_blocks * rank**3 / 5 < effects(rest) ** 3 / PRODUCT_DISCOUNT:
            return Order(stages, rest, ())
    # Next to a border, a stage of few effects costs more as a stage than as part of it.
    while rest and stages and (effects(rest) + effects(stages[-1])) ** 3 - effects(rest) ** 3 < _WORK_OF_A_STAGE:
        stages, rest = stages[:-1], rest + stages[-1]
    return Order(stages, (), rest)


@dataclass(frozen=True)
class _Stage:
    node: Codes  # of each row
    pieces: list[tuple[int, Codes, Codes | None]]  # a tier, each node's level of it, and the rows it covers


class EliminationPlan:
    def __init__(
        self,
        rows: SolverRows,
        tiers: Sequence[Tier],
        residual: Sequence[Tier],
        floor: Floats,
        order: Order,
        limit_gb: float,
    ) -> None:
        self._rows, self._tiers, self._residual, self._floor, self._order = (rows, tiers, residual, floor, order)
        self._stages = list(self._find_stages())
        by_row = any(tier.loadings.shape[0] > 1 for tier in residual)
        self._pattern = np.arange(len(rows.observed)) if by_row else patterns_of(rows.observed)
        self._n_nodes = {
            k: tiers[k].design.grouping.n_nodes if rows.related[k] else count_levels(rows.levels[k])
            for k in order.border
        }
        self._border_size = sum(n_nodes * tiers[k].n_factors for k, n_nodes in self._n_nodes.items())
        self._is_sparse, self._limit_gb = any(rows.related), limit_gb

    def cost(self) -> Cost:
        n_rows, n_traits, n_replicates = self._rows.y.shape
        tail = self._rows.x.shape[2] * n_traits + n_replicates
        widths = [sum(self._rows.z[k].shape[2] for k, *_ in stage.pieces) * n_traits for stage in self._stages]
        touched = sum(self._tiers[k].n_factors for k in self._order.border)
        n_patterns, size = count_levels(self._pattern), self._border_size * (not self._is_sparse)
        entries = n_rows * (sum(widths) + n_traits + touched) * (sum(widths) + tail + touched)
        entries += 2.0 * n_patterns * n_traits**2 + size**2 / 2 + tail**2
        products = n_patterns * n_traits**3 + size**3 + n_rows * n_traits * tail * self._rows.x.shape[2]
        for stage, width in zip(self._stages, widths, strict=True):
            rank, n_nodes = sum(self._tiers[k].n_factors for k, *_ in stage.pieces), count_levels(stage.node)
            entries += 2.0 * n_nodes * rank * (rank + width + tail)
            products += n_nodes * rank * (rank + width + tail) ** 2
            if size:
                pairs, dense = (
                    pair_work(np.minimum(np.bincount(stage.node) * touched, size)),
                    dense_work(n_nodes, size),
                )
                entries += pairs / 2 if pairs < dense else n_nodes * size
                products += rank * min(pairs, dense) * PRODUCT_DISCOUNT
        return Cost(entries + products / PRODUCT_DISCOUNT, 5 * entries)

    def solver(self) -> Solver:
        rows, pattern, crossed = self._rows, self._pattern, self._order.border
        n_traits = rows.observed.shape[1]
        pieces = [piece for stage in self._stages for piece in stage.pieces]
        z = arrays.concatenate(
            [
                rows.x[:, :1, :0],
                *(rows.z[k] if covers is None else rows.z[k] * covers[:, None, None] for k, _, covers in pieces),
            ]
        )
        summers = [
            (Summer(np.zeros_like(pattern), pattern, rows.x), rows.x),
            *((Summer(leaves.node, pattern, z), arrays.concatenate([z, rows.x])) for leaves in self._stages[:1]),
            *((Summer(rows.levels[k], pattern, rows.z[k], self._n_nodes[k]), rows.x) for k in crossed),
        ]

        def prepare(y: Floats) -> elimination.Response:
            squares = (
                np.einsum("ntr,nur->tu", y, y, optimize=True)[None] if not pattern.any() else sum_by(pattern, y @ y.mT)
            )
            return elimination.Response(squares, tuple(summer(y) for summer, _ in summers))

        def pull_back(gradient: elimination.Response, y: Floats) -> Floats:
            linear = (summer.pull_back(part) for (summer, _), part in zip(summers, gradient.products, strict=True))
            return sum(linear, 2 * gradient.squares[pattern if pattern.any() else [0]] @ y)

        observed = rows.observed[first_rows(pattern)].astype(float)
        stages, links = self._connect()
        constant = elimination.Arrays(
            both_observed=observed[:, :, None] * observed[:, None, :],
            pattern_count=np.bincount(pattern, rows.count),
            floor=self._floor,
            products=tuple((summer.cells, summer(right)) for summer, right in summers),
            stages=stages,
        )
        if crossed:
            tiers = (
                elimination.Crossed(rows.z[k].mT, _index(rows.levels[k]), np.ones(self._n_nodes[k])) for k in crossed
            )
            constant = constant._replace(crossed=tuple(tiers), pattern=_index(pattern), z=z.mT)
        residual = [tier.factor().reshape(-1, n_traits, tier.n_factors) for tier in self._residual]
        factors = (
            concatenate([no_factor(1, n_traits, 0), *residual]),
            *(self._stage_factor(stage) for stage in self._stages),
            *(self._factors[k] for k in crossed),
        )
        border = Border(links, self._border_size) if links else None
        if self._is_sparse:
            related = [self._tiers[k] for k in crossed]
            prior = BorderPrior.of(related, list(self._n_nodes.values()), [tier.n_factors for tier in related])
            factors, constant = (*factors, source_parameters(related)), constant._replace(prior=prior)
            border = SparseBorder(links, self._border_size, prior, self._limit_gb)
        return Solver(self._describe(), elimination.reduce, factors, constant, prepare, pull_back, border)

    @cached_property
    def _factors(self) -> list[Linear]:
        every_trait = np.ones((self._rows.observed.shape[1], 1))
        return [tier.factor().times(every_trait) for tier in self._tiers]

    @cached_property
    def _components(self) -> Codes | None:
        """Of the border's effects: those of traits that nothing links are apart."""
        if not self._is_sparse:
            return None
        factors = [
            *(self._factors[k] for k in self._order.border),
            *self._factors,
            *(tier.factor() for tier in self._residual),
        ]
        label = linked_factors(np.hstack([(factor.weight != 0).any(axis=(0, 1)) for factor in factors]))
        by_tier = np.split(label, np.cumsum([factor.shape[3] for factor in factors]))
        return np.concatenate(
            [np.tile(own, n_nodes) for own, n_nodes in zip(by_tier, self._n_nodes.values(), strict=False)]
        )

    def _find_stages(self) -> Iterator[_Stage]:
        rows = self._rows
        for tiers in self._order.stages:
            node = rows.levels[tiers[0]]
            yield _Stage(node, [(k, rows.levels[k][first_rows(node)], None) for k in tiers])
        pieces: list[tuple[int, Codes, Codes | None]] = []
        for k in self._order.folded:
            levels, slots = rows.levels[k], rows.slots(k)
            block = rows.block[first_rows(levels)][levels]
            for slot in range(count_levels(slots)):
                level_here = np.zeros(count_levels(block), dtype=int)
                level_here[block[slots == slot]] = levels[slots == slot]
                pieces.append((k, level_here, slots == slot))
        if pieces:
            yield _Stage(block, pieces)

    def _stage_factor(self, stage: _Stage) -> Linear:
        factors = [self._factors[k].at(levels) for k, levels, _ in stage.pieces]
        return block_diagonal([factor.reshape(factor.shape[0], -1, factor.shape[3]) for factor in factors])

    def _link_rows(self) -> Links:
        positions, start = [], 0
        for k in self._order.border:
            levels, rank = self._rows.levels[k], self._tiers[k].n_factors
            positions.append(start + levels[:, None] * rank + np.arange(rank))
            start += self._n_nodes[k] * rank
        position = np.hstack(positions)
        return Links(np.repeat(np.arange(len(position)), position.shape[1]), position.ravel(), start, self._components)

    def _connect(self) -> tuple[tuple[elimination.Stage, ...], list[Links]]:
        stages: list[elimination.Stage] = []
        links = [self._link_rows()] if self._order.border else []
        below: Codes = np.arange(len(self._pattern))  # a row of each thing that adds to this stage
        for stage in self._stages:
            gather, below = stage.node[below], first_rows(stage.node)
            stages.append(elimination.Stage(self._rows.count[below], _index(gather) if stages else None))
            if links:
                links.append(Links(gather[links[-1].node], links[-1].position, self._border_size, self._components))
                stages[-1] = stages[-1]._replace(link_gather=_index(links[-1].merged), link_node=_index(links[-1].node))
        return tuple(stages), links

    def _describe(self) -> str:
        names = [" + ".join(dict.fromkeys(self._tiers[k].name for k, *_ in stage.pieces)) for stage in self._stages]
        if self._order.border:
            names.append(f"a {'sparse ' * self._is_sparse}border of {counted(self._border_size, 'effect')}")
        return "block elimination" + (f" ({', then '.join(names)})" if names else "")


def _index(codes: Codes) -> Codes:
    return codes.astype(np.int32)
