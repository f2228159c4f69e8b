"""What cannot be told apart is never estimated twice: merge it, or say why it cannot be fitted."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from gllvmjax.arrays import Flags, Floats, is_nested
from gllvmjax.design.design import INTERCEPT, META, RESIDUAL, Grouping, Note, TierDesign
from gllvmjax.design.groupings import MOSTLY_SINGLE
from gllvmjax.design.panel import Panel
from gllvmjax.errors import DataError, FormulaError, counted, listing
from gllvmjax.families.base import Family
from gllvmjax.formula.values import name_rows


def merge_diagonals(tiers: Sequence[TierDesign]) -> list[TierDesign]:
    """latent() + indep() on the same effects is one tier, whose Ψ the indep() spells out."""
    merged = list(tiers)
    for diagonal in (tier for tier in tiers if tier.mode == "indep"):
        for position, tier in enumerate(merged):
            same = (tier.grouping, tier.terms, tier.per_trait) == (
                diagonal.grouping,
                diagonal.terms,
                diagonal.per_trait,
            )
            if same and tier.mode == "latent":
                merged[position] = replace(tier, unique=True, unique_by_default=False, common=diagonal.common)
                merged.remove(diagonal)
                break
    return [tier for tier in merged if tier.rank or tier.has_diagonal]


def drop_absorbed_unique(tiers: Sequence[TierDesign], families: Sequence[Family]) -> list[TierDesign]:
    """By default there is no Ψ for a trait that is seen once a level, and whose family has noise of its own."""
    absorbing = np.array([family.absorbs_unique for family in families])

    def trimmed(tier: TierDesign) -> TierDesign:
        kept = ~(absorbing & tier.grouping.unreplicated)
        return replace(tier, unique=bool(kept.any()), has_unique=kept)

    tiers = [trimmed(tier) if tier.unique_by_default and tier.per_trait else tier for tier in tiers]
    return [tier for tier in tiers if tier.rank or tier.has_diagonal]


def refuse_confounded(tiers: Sequence[TierDesign], families: Sequence[Family]) -> None:
    for tier in tiers:
        if not tier.per_trait and len({(family.name, family.link) for family in families}) > 1:
            raise FormulaError(
                "This is one effect that all traits share, but their families have different scales. "
                "Use indep(), dep() or latent().",
                tier.span,
            )
        _refuse_too_little_data(tier)
    for first, second in combinations(tiers, 2):
        if not (set(first.terms) & set(second.terms) and _covariances_overlap(first, second)):
            continue
        if first.grouping is second.grouping:
            raise FormulaError(
                f"An earlier term already gives these effects of '{first.grouping.name}' a variance, "
                "and the two cannot be separated. Remove one.",
                second.span,
            )
        if first.is_plain and second.is_plain and same_levels(first.grouping, second.grouping):
            a, b = first.grouping.name, second.grouping.name
            raise DataError(
                f"Each '{a}' has exactly one '{b}', so the variance between and within '{a}' cannot be "
                f"separated. That takes repeated measurements; without them, keep only one of the two tiers."
            )


def same_levels(first: Grouping, second: Grouping) -> bool:
    return first.n_levels == second.n_levels and is_nested(first.codes, second.codes)


def _covariances_overlap(first: TierDesign, second: TierDesign) -> bool:
    if any(tier.mode == "dep" and tier.per_trait for tier in (first, second)):
        return True
    return first.per_trait == second.per_trait and first.has_diagonal and second.has_diagonal


def _refuse_too_little_data(tier: TierDesign) -> None:
    grouping = tier.grouping
    if grouping.n_levels < 2:
        raise DataError(f"'{grouping.name}' has only one level in the usable rows. A variance needs at least two.")
    if tier.rank > tier.n_effects:
        hint = " For long data, write 0 + trait or pass trait=." if tier.n_traits == 1 else ""
        raise FormulaError(
            f"d = {tier.rank} is more axes than this term's {counted(tier.n_effects, 'effect')} can have.{hint}",
            tier.span,
        )
    if tier.is_plain and tier.n_traits > 1 and tier.mode != "indep" and grouping.n_levels == grouping.observed.sum():
        raise DataError(
            f"No level of '{grouping.name}' holds two traits, so it says nothing of their covariance. "
            "In long data, group by the columns that identify an occasion, such as individual:occasion."
        )


def _has_own_intercepts(tier: TierDesign) -> bool:
    """Or one for each level of a factor, as in indep(0 + sex | id)."""
    by_level = (
        len(tier.terms) > 1
        and not tier.n_scale_terms
        and (np.count_nonzero(tier.values == 1, axis=2) == 1).all()
        and (tier.values.sum(axis=2) == 1).all()
    )
    intercepts = tier.spans_traits or (tier.per_trait and (INTERCEPT in tier.terms or bool(by_level)))
    return tier.is_plain and tier.has_diagonal and intercepts


def find_residual_holders(
    tiers: Sequence[TierDesign], families: Sequence[Family], weighted: bool
) -> tuple[str | None, ...]:
    """A tier with a diagonal takes the residual's place for the traits that it sees once a level."""
    holders = np.full(len(families), RESIDUAL, dtype=object)
    for tier in sorted(tiers, key=lambda tier: tier.grouping.n_levels):
        # Unequal weights tell the residual from a tier, unless dep(), indep() or latent() replace it row by row.
        if _has_own_intercepts(tier) and ((tier.is_row_level and tier.keyword) or not weighted):
            holders[tier.grouping.unreplicated] = tier.grouping.name
    if any(tier.grouping.kind == META for tier in tiers):
        holders[:] = META
    return tuple(holder if family.is_gaussian else None for holder, family in zip(holders, families, strict=True))


def remove_residual(
    holders: Sequence[str | None], tiers: Sequence[TierDesign], families: Sequence[Family]
) -> tuple[str | None, ...]:
    """Under scale="~ 0" a trait has no residual, so some tier must have a level for each of its observations."""
    if other := next((family for family in families if not family.is_gaussian), None):
        raise FormulaError(
            f'scale="~ 0" removes the residual variance of Gaussian traits, and {other.name} has none. '
            'For a constant dispersion write scale="~ 1".'
        )
    is_saturated = np.any([np.zeros(len(families), bool), *(tier.grouping.unreplicated for tier in tiers)], axis=0)
    if not is_saturated.all():
        raise FormulaError(
            'scale="~ 0" removes the residual variance, so the model needs a random term with a level for each '
            "observation, such as (1 | _row) or a temporal term. Add one, or leave out scale=."
        )
    return tuple(None if holder == RESIDUAL else holder for holder in holders)


def refuse_copied_values(
    tiers: Sequence[TierDesign], y: Floats, traits: Sequence[Hashable], families: Sequence[Family]
) -> None:
    """A value copied down each level's rows has no residual variance, and no finite likelihood."""
    continuous = np.array([family.continuous for family in families])
    for grouping in {tier.grouping: None for tier in tiers if _has_own_intercepts(tier)}:
        for t in np.flatnonzero(continuous & ~grouping.unreplicated & ~_mostly_single(grouping)).tolist():
            seen = grouping.observed[:, t]
            codes, values = grouping.codes[seen], y[seen, t]
            last = np.zeros(grouping.n_levels)
            last[codes] = values
            if np.array_equal(last[codes], values):
                raise DataError(
                    f"'{traits[t]}' never varies within a level of '{grouping.name}', so it has no residual "
                    f"variance. If it was measured once, keep one value for each '{grouping.name}' and leave "
                    "the other cells empty."
                )


def _mostly_single(grouping: Grouping) -> Flags:
    return (grouping.replicates == 1).sum(axis=0) >= MOSTLY_SINGLE * (grouping.replicates > 0).sum(axis=0)


def note_odd_replicates(groupings: Sequence[Grouping], panel: Panel, families: Sequence[Family]) -> Iterator[Note]:
    """Name the repeats in the finest grouping that is otherwise observed once a level."""
    for grouping in sorted(groupings, key=lambda grouping: -grouping.n_levels):
        if grouping.unreplicated.all() or not _mostly_single(grouping).all():
            continue
        odd = (grouping.replicates > 1)[grouping.codes] & grouping.observed
        rows = panel.restore(odd.astype(float)).to_numpy().reshape(len(panel.index), -1) == 1
        levels = grouping.labels[(grouping.replicates > 1).any(axis=1)]
        yield Note(
            "replicates",
            len(levels),
            f"Nearly every '{grouping.name}' has one value of each trait, but {listing(levels)} "
            f"{'has' if len(levels) == 1 else 'have'} more ({name_rows(panel.index, rows.any(axis=1))}). "
            + "These repeats alone separate the residual variance from that tier."
            * any(family.is_gaussian for family in families),
            "Remove them if they are duplicates or mislabelled.",
        )
        return
