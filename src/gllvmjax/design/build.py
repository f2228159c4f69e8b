"""Assemble the design from a formula and a table."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Flags
from gllvmjax.design import identify
from gllvmjax.design.coding import code_terms
from gllvmjax.design.design import ALL_TRAITS, Columns, Design, Grouping, Note, TierDesign
from gllvmjax.design.groupings import Levels, infer_roles, number_levels
from gllvmjax.design.outcomes import arrange_outcomes
from gllvmjax.design.panel import Panel, pack_long
from gllvmjax.design.records import Records, read_records
from gllvmjax.design.related import name_levels, named_grouping, note_twins
from gllvmjax.design.response import Default, Response
from gllvmjax.design.scale import scaled_families, split_off_coupling
from gllvmjax.design.suspicious_values import note_absent_zeros
from gllvmjax.design.tiers import design_tier
from gllvmjax.errors import FormulaError, listing
from gllvmjax.formula.algebra import Term
from gllvmjax.formula.terms import Formula
from gllvmjax.formula.tiers import TierTerm
from gllvmjax.limits import DEFAULT_MEMORY_GB, require_memory


def build_design(
    formula: Formula,
    data: Any,
    *,
    context: Mapping[str, Any] | None = None,
    family: Any = "gaussian",
    trait: Hashable = Default.FROM_FORMULA,
    unit: Hashable = None,
    unit_obs: Hashable = None,
    weights: Any = None,
    limit_gb: float = DEFAULT_MEMORY_GB,
    in_place_of_response: Callable[[Response], Response] | None = None,
) -> Design:
    declared = {role: name for role, name in (("unit", unit), ("unit_obs", unit_obs)) if name is not None}
    options = {"family": family, "trait": trait, "unit": unit, "unit_obs": unit_obs, "weights": weights}
    records = read_records(formula, data, context or {}, options, declared, in_place_of_response)
    of_rows = [tier for tier in formula.tiers if not records.response.are_the_levels(tier.grouping)]
    levels = number_levels(of_rows, records, declared)
    panel = _lay_out(records, list(levels.values()), limit_gb)
    y, observed, size, shares, weights, families = arrange_outcomes(records.response, records.weights, panel)
    fixed = code_terms(formula.fixed, formula.wide, records, panel, limit_gb)
    tiers, constrained = _design_tiers(formula.tiers, levels, fixed, records, panel, observed, limit_gb)
    lv = _design_lv(formula, records, panel, limit_gb)
    coupling = None
    if formula.scale is not None:
        identify.refuse_confounded(tiers, families)
        tiers, coupling = split_off_coupling(tiers, families)
        families = scaled_families(families, tiers, weights is not None)
    tiers = identify.drop_absorbed_unique(tiers, families)
    identify.refuse_confounded(tiers, families)
    offset = panel.arrange_cells(records.offset)
    identify.refuse_copied_values(tiers, y - offset, panel.traits, families)
    unequal_weights = weights is not None and bool(np.ptp(weights) > 0)
    holders = identify.find_residual_holders(tiers, families, unequal_weights)
    groupings = list({tier.grouping: None for tier in (*tiers, coupling) if tier})
    in_use = list({grouping.plain or grouping: None for grouping in groupings if grouping.may_be_unit})
    unit, unit_obs = infer_roles(in_use, declared)
    return Design(
        source=records.source,
        panel=panel,
        y=y,
        observed=observed,
        offset=offset,
        weights=weights,
        families=families,
        size=size,
        shares=shares,
        fixed=fixed if lv is None else fixed.joined(lv),
        zero=_design_zero(formula, records, panel, limit_gb),
        scale=None if formula.scale is None else code_terms(formula.scale, formula.wide, records, panel, limit_gb),
        coupling=coupling,
        factors={
            node.label: (panel.arrange_cells(values.codes[:, None]), values.categories)
            for node, values in records.covariates.items()
            if isinstance(values, pd.Categorical) and node not in records.source.attributes
        },
        tiers=tuple(tiers),
        residual_holder=holders if formula.has_residual else identify.remove_residual(holders, tiers, families),
        unit=unit,
        unit_obs=unit_obs,
        notes=(
            *records.notes,
            *_note_single_levels(records),
            *identify.note_odd_replicates([own for own in in_use if own in groupings], panel, families),
            *note_twins(groupings),
            *note_absent_zeros(y, observed, families),
        ),
        constrained=constrained,
        lv=() if lv is None else tuple(dict.fromkeys(term for _, term in lv.labels)),
    )


def _design_tiers(
    terms: Sequence[TierTerm],
    levels: Mapping[Term, Levels],
    fixed: Columns,
    records: Records,
    panel: Panel,
    observed: Flags,
    limit_gb: float,
) -> tuple[list[TierDesign], TierDesign | None]:
    """The tiers, and apart from them any constrained axes."""
    plain = {term: own.on_panel(panel, observed) for term, own in levels.items()}
    named: dict[str, Grouping] = {}
    tiers, constrained = [], None
    for tier, name in zip(terms, name_levels(terms), strict=True):
        if tier.grouping not in plain:
            labels = (pd.Index(panel.traits),)
            plain[tier.grouping] = Grouping(
                tier.grouping.label, np.arange(len(labels[0])), observed, labels, of_traits=True
            )
        if name not in named:
            named[name] = named_grouping(name, tier, plain[tier.grouping], records, panel, limit_gb)
        parts = list(design_tier(tier, named[name], fixed, records, panel, limit_gb))
        if not tier.constrained:
            tiers += parts
        elif tier.rank:
            constrained = parts[0]
    return identify.merge_diagonals(tiers), constrained


def _design_lv(formula: Formula, records: Records, panel: Panel, limit_gb: float) -> Columns | None:
    """The covariates of the scores, with a column for each trait. The model ties their coefficients to the axes."""
    informed = [tier for tier in formula.tiers if tier.lv]
    if not informed:
        return None
    if len({tier.constrained for tier in informed}) < len(informed) or len({tier.lv for tier in informed}) > 1:
        raise FormulaError(
            "lv may be in one latent() and one constrained() term, and is the same in both.", informed[-1].span
        )
    columns = code_terms([Term(), *informed[0].lv], True, records, panel, limit_gb).without_intercepts()
    if columns.values.shape[1] > 1 or not columns.bases or (columns.trait == ALL_TRAITS).any():
        raise FormulaError(
            "The covariates in lv must vary between the rows, and not between the traits.", informed[0].span
        )
    if (rank := sum(tier.rank for tier in informed if tier.constrained)) > min(len(columns.bases), len(panel.traits)):
        raise FormulaError(f"{rank} constrained axes need at least that many covariates and traits.", informed[-1].span)
    return columns


def _lay_out(records: Records, levels: list[Levels], limit_gb: float) -> Panel:
    response = records.response
    panel = Panel(records.index, records.positions, response.traits, response.name)
    if response.trait is None:
        return panel
    covariates = [
        column
        for node, values in records.covariates.items()
        if node not in records.source.attributes
        for column in ([values.codes] if isinstance(values, pd.Categorical) else values.T)
    ]
    row = pack_long(response.trait, [level.codes for level in levels], covariates)
    require_memory(
        8.0 * row.max() * len(response.traits),
        limit_gb,
        f"A panel of {row.max() + 1:,} rows by {len(response.traits):,} traits",
        "Check that the trait column is the right one.",
    )
    return replace(panel, row=row, trait=response.trait)


def _design_zero(formula: Formula, records: Records, panel: Panel, limit_gb: float) -> Columns | None:
    if not any(family.has_zero_part for family in records.response.families):
        if formula.zero is not None:
            raise FormulaError("zero= is for the zi_ and hurdle_ families, which have a zero part.")
        return None
    if formula.zero is None:
        return code_terms([Term()], True, records, panel, limit_gb)
    return code_terms(formula.zero, formula.wide, records, panel, limit_gb)


def _note_single_levels(records: Records) -> Iterator[Note]:
    names = [
        f"'{node.label}'"
        for node, values in records.covariates.items()
        if isinstance(values, pd.Categorical) and len(values.categories) == 1
    ]
    if names:
        yield Note(
            "constant_factors",
            len(names),
            f"Only one level is present, so there is no contrast to estimate, in {listing(names)}.",
            "Take these factors out of the formula.",
        )
