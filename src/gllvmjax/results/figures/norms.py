"""Reaction norms: each individual's prediction along one covariate."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import first_rows
from gllvmjax.errors import listing
from gllvmjax.formula.syntax import names_used
from gllvmjax.quantities.levels import Level

if TYPE_CHECKING:
    from gllvmjax.results.fit import Fit

_POINTS = 25
_MOST_LEVELS = 100
_OUTLYING = 200  # one in so many values is left off each end, lest an outlier set the scale


def slope_covariates(fit: "Fit", level: Level) -> list[str]:
    """The columns that the level has a slope of the mean on."""
    tiers, source = [tier.design for tier in level.tiers if tier.design.grouping.may_be_unit], fit._model.design.source
    bases = [base for tier in tiers for (base, _), own in zip(tier.recipe, tier.in_scale, strict=True) if not own]
    names = names_used([node for base in bases for node, _ in base])
    return [name for name in names if name in set(map(str, source.table.columns)) - {source.trait_column}]


def reaction_norms(fit: "Fit", covariate: Hashable, level: Level, traits: Sequence[Hashable], scale: str) -> Any:
    """A row for each trait, level and value. `FitPlots.reaction_norms` says where the other variables are held."""
    design, grouping, name = fit._model.design, level.grouping, str(covariate)
    source, panel, data = design.source, design.panel, design.source.table.rename(columns=str)
    covariates = [own for own in names_used(source.formula.term_variables) if own in data]
    if name not in covariates:
        raise ValueError(
            f"{covariate!r} is not a covariate. The model's are {listing(map(repr, covariates)) or 'none'}."
        )
    own_labels, factors = (
        names_used(grouping.variables),
        names_used([n for n, of in source.levels.items() if of is not None]),
    )
    if name in own_labels:
        raise ValueError(f"{covariate!r} defines the levels of '{level.name}', so it cannot vary within one.")
    of_sources = names_used([node for tier in source.formula.tiers if tier.source for node in tier.source.variables])
    data, codes = data.iloc[panel.records], panel.at_records(grouping.codes)
    rows = data.iloc[first_rows(pd.factorize(codes)[0])].reset_index(drop=True)
    for other in covariates:
        if other not in (*factors, *own_labels, *of_sources) and pd.api.types.is_numeric_dtype(data[other]):
            rows[other] = data[other].groupby(codes, sort=False).mean().to_numpy()
    others = names_used([node for tier in design.tiers if tier.is_plain for node in tier.grouping.variables])
    unknown = [*others, *names_used(source.responses)]
    rows = rows.assign(
        **{other: np.nan for other in unknown if other in rows and other not in (*covariates, *own_labels)}
    )
    rows = rows.sample(min(len(rows), _MOST_LEVELS), random_state=0).sort_index()

    x = pd.Series(data[name].unique()).sort_values()
    if name not in factors and len(x) > 2:
        x = x.iloc[len(x) // _OUTLYING : len(x) - len(x) // _OUTLYING]
        even = x.iloc[0] + (x.iloc[-1] - x.iloc[0]) * pd.Series(np.linspace(0, 1, _POINTS))
        x = x.iloc[np.unique(x.searchsorted(even).clip(max=len(x) - 1))] if name in of_sources else even
    axes = {name: x} | ({} if source.trait_column is None else {source.trait_column: pd.Series(list(traits))})
    grid = rows.drop(columns=list(axes))
    for column, values in axes.items():
        grid = grid.merge(values.rename(column), how="cross")
    found = fit.predict(grid, scale, offset=0)
    curves = pd.DataFrame({"level": np.repeat(rows.index, len(grid) // len(rows)), "x": grid[name]})
    if isinstance(found, pd.Series):
        return curves.assign(trait=grid[source.trait_column] if source.trait_column else traits[0], estimate=found)
    return pd.concat([curves.assign(trait=trait, estimate=found[trait]) for trait in traits])
