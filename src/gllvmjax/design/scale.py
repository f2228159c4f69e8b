"""What `scale=` changes in a design: the families, and the tier that took the residual's place."""

from collections.abc import Sequence

from gllvmjax.design.design import META, RESIDUAL, TierDesign
from gllvmjax.design.identify import find_residual_holders
from gllvmjax.errors import DataError, FormulaError
from gllvmjax.families.base import Family
from gllvmjax.families.scaled import with_scale


def scaled_families(families: Sequence[Family], tiers: Sequence[TierDesign], weighted: bool) -> tuple[Family, ...]:
    scaled = tuple(map(with_scale, families))
    if not any(family.scaled for family in scaled):
        raise FormulaError(f"scale= is for families with an SD or a dispersion, and {families[0].name} has none.")
    if weighted and families[0].is_gaussian:
        raise DataError("Gaussian weights and scale= both set the residual SD. Put log(weight) in scale= instead.")
    for tier in tiers:
        if tier.grouping.of_traits and any(other.n_scale_terms for other in tiers):
            raise FormulaError("The traits cannot be a grouping in a model with random terms in scale=.", tier.span)
        if any(tier.in_scale) and not all(family.scaled for family in scaled):
            lacking = next(family.name for family in scaled if not family.scaled)
            raise FormulaError(
                f"Random terms in scale= need every trait to have a dispersion, and {lacking} has none.", tier.span
            )
    return scaled


def split_off_coupling(
    tiers: Sequence[TierDesign], families: Sequence[Family]
) -> tuple[list[TierDesign], TierDesign | None]:
    """A tier in the Gaussian residual's place keeps only its correlations, since the scale gives the SDs."""
    all_gaussian = all(family.is_gaussian for family in families)
    kept, coupling = [], None
    for tier in tiers:
        if tier.grouping.kind == META:
            raise FormulaError("meta_V and scale= both give the residual's variance. Use one.", tier.span)
        holds = set(find_residual_holders([tier], families, weighted=False)) - {RESIDUAL, None}
        if not holds or (tier.unique_by_default and not all_gaussian):
            kept.append(tier)
        elif not (all_gaussian and tier.is_row_level):
            raise FormulaError(
                "With scale=, a tier with one observation a level gives the residual correlations. That needs "
                "Gaussian traits only, one level for each row, and no slopes. Remove it, or use unique = FALSE.",
                tier.span,
            )
        elif tier.mode != "indep" and tier.n_effects > 1 and (tier.rank or tier.mode == "dep"):
            coupling = tier
    return kept, coupling
