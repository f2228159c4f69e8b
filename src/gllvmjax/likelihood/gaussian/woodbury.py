"""Woodbury's identity for many traits, in time linear in their number.

Within an independent block, V = D + AA'. D holds the residual and every Ψ, and does not link the
traits, so it is inverted trait by trait. A holds the loadings on the block's few latent scores.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray, Codes, Floats, block_diagonal, count_levels, first_rows, rank_within
from gllvmjax.errors import counted
from gllvmjax.likelihood.gaussian.cost import PRODUCT_DISCOUNT, Cost
from gllvmjax.likelihood.gaussian.rows import SolverRows
from gllvmjax.likelihood.gaussian.solver import Reduced, Solver, no_factor
from gllvmjax.linalg import solve
from gllvmjax.model.linear import Linear, concatenate
from gllvmjax.model.tiers import Tier


class Arrays(NamedTuple):
    """Each but the last two begins with the axes blocks × rows."""

    observed: AnyArray  # traits
    own: AnyArray  # the design of each trait's own effects
    placing: AnyArray  # columns of loadings × the block's scores
    x: AnyArray  # columns × traits
    count: AnyArray
    floor: AnyArray


def reduce(factors: Sequence[Array], arrays: Arrays, y: Array) -> Reduced:
    """`factors`: the residual's SDs, the loadings, and the SDs of each trait's own effects.

    y has the axes blocks × rows × replicates × traits.
    """
    residual, loadings, unique = factors
    placing, n_traits, n_fixed = arrays.placing, y.shape[3], arrays.x.shape[2]
    variance = jnp.sum(residual**2, axis=2) + arrays.floor
    weight = (arrays.observed / variance)[:, :, None]
    log_dets = jnp.sum(arrays.observed * jnp.log(variance), axis=(1, 2))
    x = jnp.broadcast_to(arrays.x, (*arrays.x.shape[:3], n_traits))
    columns = jnp.concatenate([x, y], axis=2)
    by_row = jnp.einsum("bnct,bndt->bncd", weight * loadings, loadings)
    capacitance = jnp.einsum("bnci,bncd,bndj->bij", placing, by_row, placing) + jnp.eye(placing.shape[3])

    remaining = columns
    if n_own := unique.shape[1]:
        own = arrays.own[..., None] * unique[:, None]
        weighted = (weight * own)[:, :, :, None]
        to_scores = jnp.einsum("bnact,bncf->baft", weighted * loadings[:, :, None], placing)
        pivot, to_columns = (jnp.sum(weighted * part[:, :, None], axis=1) for part in (own, columns))
        right = jnp.concatenate([to_scores, to_columns], axis=2)
        solved, own_log_dets = solve(jnp.moveaxis(pivot, 3, 1) + jnp.eye(n_own), jnp.moveaxis(right, 3, 1))
        solved_scores, solved_columns = jnp.split(jnp.moveaxis(solved, 1, 3), [placing.shape[3]], axis=2)
        log_dets += jnp.sum(own_log_dets, axis=1)
        capacitance -= jnp.einsum("bait,bajt->bij", to_scores, solved_scores)
        remaining = columns - jnp.sum(own[:, :, :, None] * solved_columns[:, None], axis=2)
    solved_x, solved_y = jnp.split(weight * remaining, [n_fixed], axis=2)  # D⁻¹ times the columns

    from_x = jnp.einsum("bncat,bncf->bfat", loadings[:, :, :, None] * solved_x[:, :, None], placing)
    from_y = jnp.einsum("bncr,bncf->bfr", jnp.einsum("bnct,bnrt->bncr", loadings, solved_y), placing)
    coupling = jnp.concatenate([from_x.reshape(*from_y.shape[:2], n_fixed * n_traits), from_y], axis=2)
    solved, score_log_dets = solve(capacitance, coupling)

    size = n_fixed * n_traits
    by_trait = jnp.sum(x[:, :, :, None] * solved_x[:, :, None], axis=(0, 1))
    xx = (by_trait[:, None] * jnp.eye(n_traits)[:, None]).reshape(size, size)
    xy = jnp.sum(x * solved_y[:, :, :1], axis=(0, 1)).reshape(size, 1)
    upper = jnp.hstack([xx, xy]) - jnp.einsum("bfi,bfj->ij", coupling[:, :, :size], solved[:, :, : size + 1])
    yy = jnp.sum(y * solved_y) - jnp.sum(from_y * solved[:, :, size:])
    return Reduced(arrays.count @ (log_dets + score_log_dets), upper, yy)


class WoodburyPlan:
    def __init__(self, rows: SolverRows, tiers: Sequence[Tier], residual: Sequence[Tier], floor: Floats) -> None:
        self._rows, self._residual, self._floor = rows, residual, floor
        self._place = rank_within(rows.block)
        # Every tier with its design, and each row's level and that level's slot in the block.
        self._parts = [(tier, rows.z[k], rows.levels[k], rows.slots(k)) for k, tier in enumerate(tiers)]
        each_row = np.arange(len(rows.block))
        self._row_parts = [(tier, np.ones((len(each_row), 1, 1)), each_row, self._place) for tier in residual]

    @staticmethod
    def applies(rows: SolverRows, residual: Sequence[Tier]) -> bool:
        plain = all(z.shape[1] == 1 for z in rows.z) and not any(rows.related)
        return plain and all(tier.design.mode != "dep" for tier in residual)

    def cost(self) -> Cost:
        _, n_traits, n_replicates = self._rows.y.shape
        n_blocks, n_rows, n_fixed = (count_levels(self._rows.block), count_levels(self._place), self._rows.x.shape[2])
        parts = [
            (_linking_rank(tier), z.shape[2], count_levels(slots))
            for tier, z, _, slots in self._parts + self._row_parts
        ]
        n_columns, n_scores = (sum(rank * k for rank, k, _ in parts), sum(rank * slots for rank, _, slots in parts))
        n_own = sum(z.shape[2] * count_levels(slots) for tier, z, _, slots in self._parts if tier.has_own_effects)
        tail = n_fixed * n_traits
        by_cell = (1 + n_own) * (n_own + n_columns + n_fixed + n_replicates) + n_fixed * (n_columns + n_fixed)
        entries = n_rows * (n_traits * by_cell + n_columns * n_scores) + n_scores * (
            n_traits * (n_own + n_fixed) + n_scores
        )
        products = n_scores * (n_rows * n_columns * (n_traits * (n_own + n_fixed) + n_scores) + (tail + n_scores) ** 2)
        products += n_traits * n_own * (n_own + n_scores) ** 2
        entries = float(n_blocks) * entries + tail**2
        return Cost(entries + float(n_blocks) * products / PRODUCT_DISCOUNT, 5 * entries)

    def solver(self) -> Solver:
        rows = self._rows
        n_traits = rows.observed.shape[1]
        layout = np.full((count_levels(rows.block), count_levels(self._place)), -1)
        layout[rows.block, self._place] = np.arange(len(rows.block))

        def padded(values: Floats) -> Floats:
            return np.concatenate([values, np.zeros_like(values[:1])])[layout]

        def by_cell(factor: Linear, levels: Codes) -> Linear:
            """Levels × columns × traits, as blocks × rows × columns × traits."""
            return factor.reshape(1, *factor.shape) if factor.shape[0] == 1 else factor.at(levels[layout])

        loadings, placings = [no_factor(1, 1, 0, n_traits)], []
        for tier, z, levels, slots in self._parts + self._row_parts:
            factor = tier.loadings if tier.design.per_trait else tier.factor().times(np.ones((n_traits, 1)))
            n_levels, n_terms, _, rank = factor.shape
            columns = factor.rearranged(np.matrix_transpose).reshape(n_levels, n_terms * rank, n_traits)
            loadings.append(by_cell(columns, levels))
            placing = z[:, 0, :, None, None, None] * _one_hot(slots)[:, None, None, :, None] * np.eye(rank)[:, None]
            placings.append(placing.reshape(len(z), n_terms * rank, count_levels(slots) * rank))

        unique = [no_factor(1, 0, n_traits)]
        own: list[Floats] = [np.zeros((len(rows.block), 0))]
        for tier, z, levels, slots in self._parts:
            if tier.has_own_effects:
                level_at = np.zeros((len(layout), count_levels(slots)), dtype=int)
                level_at[rows.block, slots] = levels
                unique += [tier.unique.at(level) for level in level_at.T]
                own.append((_one_hot(slots)[:, :, None] * (z @ tier.basis)).reshape(len(z), -1))

        residual = [by_cell(tier.unique, levels) for tier, _, levels, _ in self._row_parts]
        factors = (
            concatenate([no_factor(1, 1, 0, n_traits), *residual], axis=2),
            concatenate(loadings, axis=2),
            concatenate(unique, axis=1),
        )
        by_row = (rows.observed.astype(float), np.hstack(own), block_diagonal(placings), rows.x.mT)
        observed, own_design, placings_by_block, x = map(padded, by_row)
        arrays = Arrays(observed, own_design, placings_by_block, x, rows.count[first_rows(rows.block)], self._floor)
        return Solver(
            f"Woodbury ({counted(arrays.placing.shape[3], 'latent score')} a block)",
            reduce,
            factors,
            arrays,
            prepare=lambda y: padded(y.mT),
            pull_back=lambda gradient, y: gradient[rows.block, self._place].mT,
        )


def _linking_rank(tier: Tier) -> int:
    """How many of the tier's factors link the traits."""
    return tier.mode.rank if tier.design.per_trait else tier.n_factors


def _one_hot(codes: Codes) -> Floats:
    return (codes[:, None] == np.arange(count_levels(codes))).astype(float)
