"""From a covariance term to the effects that each level of its grouping has."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gllvmjax.arrays import Floats, concatenate
from gllvmjax.design.coding import code_terms, mentions_trait
from gllvmjax.design.design import ALL_TRAITS, INTERCEPT, SCALE, SHARED, Columns, Grouping, TierDesign
from gllvmjax.design.panel import Panel
from gllvmjax.design.records import Records
from gllvmjax.errors import DataError, FormulaError, listing
from gllvmjax.formula.algebra import Term
from gllvmjax.formula.tiers import TierTerm
from gllvmjax.sources.matrix import Sampling


def design_tier(
    tier: TierTerm, grouping: Grouping, fixed: Columns, records: Records, panel: Panel, limit_gb: float
) -> Iterator[TierDesign]:
    # Beside an intercept for each trait, the traits' random effects of a factor are contrasts.
    has_intercept = grouping.of_traits and {(trait, INTERCEPT) for trait in panel.traits} <= set(fixed.labels)
    parts = [
        _design_part(tier, terms, has_intercept, grouping, records, panel, limit_gb)
        for terms in (tier.terms, tier.scale_terms)
        if terms
    ]
    if tier.scale_terms:
        names = parts[-1].terms
        parts[-1] = replace(
            parts[-1], terms=tuple(SCALE + name for name in names), n_scale_terms=len(names), spans_traits=False
        )
    design = parts[0]
    if len(parts) > 1:
        mean, scale = parts
        if mean.per_trait != scale.per_trait:
            raise FormulaError(
                "This joins effects that each trait has for itself with effects that they share.", tier.span
            )
        values, terms, recipe = (
            concatenate([mean.values, scale.values]),
            mean.terms + scale.terms,
            mean.recipe + scale.recipe,
        )
        design = replace(mean, values=values, terms=terms, recipe=recipe, n_scale_terms=len(scale.terms))
    if (tier.lv or tier.quadratic) and not (design.per_trait and design.terms == (INTERCEPT,)):
        raise FormulaError(
            "lv and quadratic are for axes of the traits' intercepts, as in latent(1 | site).", tier.span
        )
    if tier.pins:
        design = replace(design, pins=_pins(tier, design, records))
    if tier.uncorrelated and tier.mode != "indep" and design.per_trait:
        for k, term in enumerate(design.terms):
            values, recipe = design.values[:, :, [k]], design.recipe[k : k + 1]
            yield replace(design, values=values, terms=(term,), recipe=recipe, n_scale_terms=int(design.in_scale[k]))
    else:
        yield design


def _design_part(
    tier: TierTerm,
    written: Sequence[Term],
    has_intercept: bool,
    grouping: Grouping,
    records: Records,
    panel: Panel,
    limit_gb: float,
) -> TierDesign:
    crossed = tier.keyword and not mentions_trait([*written, tier.grouping], records)
    columns = code_terms(written, crossed, records, panel, limit_gb, has_intercept)
    n_traits, n_bases = len(panel.traits), columns.values.shape[2]
    if not n_bases:
        raise FormulaError("This term has no effects: its factor has one level.", tier.span)
    per_trait = len(columns.base) == n_bases * n_traits and all(trait != SHARED for trait, _ in columns.labels)
    if grouping.of_traits and (n_traits < 2 or per_trait):
        raise FormulaError("With the traits as the grouping, write plain terms, as in (0 + x | trait).", tier.span)
    relater = grouping.relation.relater if grouping.relation else None
    if per_trait:
        values, names = (columns.values, dict(zip(columns.base, (term for _, term in columns.labels), strict=True)))
        terms, recipe = tuple(names[k] for k in range(n_bases)), [(base, ALL_TRAITS) for base in columns.bases]
    else:
        values, terms = columns.spelled_out(n_traits), _names(columns)
        recipe = [(columns.bases[k], owner) for k, owner in zip(columns.base, columns.trait, strict=True)]
    intercepts = (columns.values == 1).all(axis=(0, 1))[columns.base].sum()
    return TierDesign(
        grouping=grouping,
        mode=tier.mode,
        rank=tier.rank,
        unique=tier.mode == "indep" or (tier.mode == "latent" and tier.unique is not False),
        values=values,
        terms=terms,
        per_trait=per_trait,
        unique_by_default=tier.mode == "latent" and tier.unique is None,
        span=tier.span,
        recipe=tuple(recipe),
        spans_traits=tier.mode == "dep" and not per_trait and intercepts >= n_traits,
        common=tier.common,
        known_variance=relater.mean_variance if isinstance(relater, Sampling) else None,
        informed=bool(tier.lv),
        quadratic=tier.quadratic,
        keyword=tier.keyword,
    )


def _pins(tier: TierTerm, design: TierDesign, records: Records) -> Floats:
    """Users give the effects trait by trait, as `loadings` does."""
    assert tier.pins is not None
    name, given = tier.pins.name, records.source.context[tier.pins.name]
    if tier.uncorrelated or tier.lv or tier.quadratic:
        raise FormulaError("Loadings cannot be pinned together with ||, lv or quadratic.", tier.span)
    traits = records.response.traits
    labels = design.labels(traits)
    if isinstance(given, pd.DataFrame | pd.Series) and not isinstance(given.index, pd.RangeIndex):
        given = given.rename(index=str)
        if absent := [repr(label) for label in labels if str(label) not in given.index]:
            raise DataError(f"'{name}' has no row for {listing(absent)}.")
        given = given.loc[list(map(str, labels))]
    try:
        pins = np.asarray(given, dtype=float).reshape(len(given), -1)
    except (ValueError, TypeError) as error:
        raise DataError(f"'{name}' must hold numbers, and NaN for each loading that is free: {error}") from error
    if pins.shape != (design.n_effects, design.rank) or np.isinf(pins).any():
        raise DataError(
            f"'{name}' needs a row for each of {listing(labels)}, and a column for each of the {design.rank} axes. "
            f"Its entries are finite or NaN. Its shape is {pins.shape}."
        )
    if (pins == 0).all(axis=0).any():
        raise DataError(f"'{name}' pins a whole axis at zero. A free loading is NaN.")
    return pins.reshape(design.n_traits, len(design.terms), -1).swapaxes(0, 1).reshape(pins.shape)


def _names(columns: Columns) -> tuple[str, ...]:
    return tuple(
        term if trait == SHARED else str(trait) if term == INTERCEPT else f"{trait}:{term}"
        for trait, term in columns.labels
    )
