"""The order in which a model's effects are eliminated: nested stages from the leaves up, and then a border."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gllvmjax.arrays import Codes, Floats, count_levels, first_rows, rank_within
from gllvmjax.errors import counted
from gllvmjax.likelihood.groupings import longest_chain
from gllvmjax.model.laplace import LaplaceModel
from gllvmjax.model.tiers import Tier

_FEWEST_APART = 16  # traits, for a Ψ of the leaves to be eliminated trait by trait
_FEWEST_FOLDED = 32  # traits. With so many the finer scores are well known, and need no quadrature
_MOST_DENSE = 300  # effects in a border of related levels


@dataclass(frozen=True)
class Place:
    """Where a tier's effects lie among all of them."""

    stage: int | None  # None: in the border
    node: Codes  # of each level
    positions: Codes  # levels × factors: among the effects of that node, or of the border

    @property
    def rank(self) -> int:
        return self.positions.shape[1]


class Arrangement:
    """A stage's nodes are the levels of its last tier. A finer tier that is folded into it has several slots a node."""

    def __init__(
        self, model: LaplaceModel, stages: Sequence[Sequence[Tier]], border: Sequence[Tier], is_sparse: bool
    ) -> None:
        self._model, self.stages, self.border, self.is_sparse = model, stages, border, is_sparse
        n_rows = len(model.design.y)
        self.nodes = [stage[-1].design.grouping.codes for stage in stages]  # of each row
        self.rows_are_leaves = bool(stages) and count_levels(self.nodes[0]) == n_rows
        if self.rows_are_leaves:
            self.nodes[0] = np.arange(n_rows)
        self.independent_rows = not border and len(stages) == self.rows_are_leaves
        self.has_unique = bool(model.row_unique.weight.any())
        self.places: dict[Tier, Place] = {}
        self.z: list[Floats] = []  # the stages' distinct columns
        self.slots: list[tuple[Tier, Codes]] = []  # in the order of the stages' effects, each with its columns of z
        self.ranks = [self._place_stage(k) for k in range(len(stages))]
        self.border_size = self._place_border()

    @property
    def is_folded(self) -> bool:
        return len(self.slots) > sum(map(len, self.stages))

    def own_effects(self, stage: int, with_slopes: bool) -> list[Codes]:
        """For each slot and term of the stage's Ψs, each trait's effect among those of all stages."""
        return [
            sum(self.ranks[:stage]) + by_trait
            for tier in filter(_has_own, self.stages[stage])
            for slot in np.unique(self.places[tier].positions, axis=0)
            for by_trait in slot[tier.mode.rank :].reshape(-1, tier.design.n_traits)[: None if with_slopes else 1]
        ]

    @cached_property
    def apart(self) -> Codes | None:
        """Traits × the leaves' effects that each has to itself, if those are eliminated first."""
        if not self.stages or self.rows_are_leaves or self._model.members > 1 or len(self._model.unit) < _FEWEST_APART:
            return None
        return np.transpose(own) if (own := self.own_effects(0, with_slopes=True)) else None

    @cached_property
    def work(self) -> float:
        """About how many cells' worth an evaluation is."""
        dense = sum(self.ranks) + self._dense_border - (0 if self.apart is None else self.apart.size - 10)
        by_cells = self._model.design.y.size * (1 + self._by_cell / 10)
        return by_cells + (self._fronts * dense + self._dense_border**3) / 300

    def memory(self, chunk_rows: int) -> float:
        """The numbers that are held at once."""
        y = self._model.design.y
        return 10.0 * y.size + 8.0 * (
            (self._by_cell * y.size + self._fronts) * chunk_rows / len(y) + self._dense_border**2
        )

    def describe(self) -> str:
        names = ["each cell's own effect"] * self.has_unique
        names += [" + ".join(dict.fromkeys(tier.name for tier in stage)) for stage in self.stages]
        names += [f"a {'sparse ' * self.is_sparse}border of {counted(self.border_size, 'effect')}"] * bool(self.border)
        return f"block elimination ({', then '.join(names)})" if names else "no random effects"

    def _place_stage(self, k: int) -> int:
        start = 0
        for tier in self.stages[k]:
            codes, rank = tier.design.grouping.codes, _rank(tier)
            node = self.nodes[k][first_rows(codes)]
            slot = rank_within(node)
            self.places[tier] = Place(k, node, start + slot[:, None] * rank + np.arange(rank))
            for own in range(count_levels(slot)):
                z = tier.z * (slot[codes] == own)[:, None, None]
                self.slots.append((tier, np.array([self._column(z[:, None, :, a]) for a in range(z.shape[2])])))
                start += rank
        return start

    def _place_border(self) -> int:
        start = 0
        for tier in self.border:
            grouping, rank = tier.design.grouping, _rank(tier)
            self.places[tier] = Place(None, grouping.nodes, start + grouping.nodes[:, None] * rank + np.arange(rank))
            start += grouping.n_nodes * rank
        return start

    def _column(self, values: Floats) -> int:
        """Tiers with the same column share it."""
        for k, known in enumerate(self.z):
            if np.array_equal(known, values):
                return k
        self.z.append(values)
        return len(self.z) - 1

    @property
    def _dense_border(self) -> int:
        return self.border_size * (not self.is_sparse)

    @property
    def _fronts(self) -> int:
        rank = sum(self.ranks)
        return count_levels(self.nodes[0]) * rank * (rank + self._dense_border) if self.nodes else 0

    @property
    def _by_cell(self) -> int:
        """The products that each cell adds to."""
        members, touched = self._model.members, sum(map(_rank, self.border))
        products = (len(self.z) ** 2 + touched * (1 + len(self.z))) * (2 * members if members > 1 else 1)
        by_trait = any(tier.design.grouping.of_traits for tier in self.border)
        return products + touched**2 // (1 if by_trait else len(self._model.unit))


def arrange(model: LaplaceModel) -> Arrangement:
    sizes = {tier: tier.design.grouping.n_nodes * _rank(tier) for tier in model.tiers if _rank(tier)}
    is_sparse = _is_better_sparse(sizes)
    plain = [tier for tier in sizes if tier.design.is_plain and not is_sparse]
    chain = longest_chain([tier.design.grouping.codes for tier in plain], [sizes[tier] for tier in plain])[0]
    stages = [[plain[k] for k in stage] for stage in chain]
    border = [tier for tier in sizes if not any(tier in stage for stage in stages)]
    orders = [stages, *_folded(model, stages)]
    return min((Arrangement(model, order, border, is_sparse) for order in orders), key=lambda found: found.work)


def _folded(model: LaplaceModel, stages: list[list[Tier]]) -> list[list[list[Tier]]]:
    """Above the leaves a Ψ costs time cubic in the traits. With the finer tiers folded in, it is of the leaves."""
    top = max((k for k, stage in enumerate(stages) if any(map(_has_own, stage))), default=0)
    if not top or model.members > 1 or len(model.unit) < _FEWEST_FOLDED:
        return []
    finest, coarsest = (stages[k][0].design.grouping.codes for k in (0, top))
    if np.bincount(coarsest[first_rows(finest)]).max() > len(model.unit):
        return []
    return [[[tier for stage in stages[: top + 1] for tier in stage], *stages[top + 1 :]]]


def _rank(tier: Tier) -> int:
    """A ψ of the rows is eliminated before any stage, cell by cell."""
    return tier.mode.rank if tier.in_residual else tier.n_factors


def _has_own(tier: Tier) -> bool:
    return tier.has_own_effects and not tier.in_residual


def _is_better_sparse(sizes: Mapping[Tier, int]) -> bool:
    """The traits' own effects are linked to every row's, so they leave nothing sparse."""
    groupings = [tier.design.grouping for tier in sizes]
    in_border = sum(size for tier, size in sizes.items() if tier.design.grouping.relation or size < max(sizes.values()))
    related = any(grouping.relation for grouping in groupings)
    return related and in_border > _MOST_DENSE and not any(grouping.of_traits for grouping in groupings)
