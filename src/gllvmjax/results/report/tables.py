"""Which tables a report has."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from gllvmjax.quantities.rotation import has_axes, latent_tier
from gllvmjax.results.figures.choices import correlated_levels, levels_of_source, repeated_levels

if TYPE_CHECKING:
    from gllvmjax.results.fit import Fit

MOST_CORRELATED = 20  # effects: the pairs of more would take long, and fill the page
_OF_ONE_LEVEL = ("repeatability", "heritability", "phylogenetic_signal")


class Listed(NamedTuple):
    title: str
    call: str
    rows: pd.DataFrame


def call_text(name: str, *arguments: object) -> str:
    return f"fit.{name}({', '.join(map(repr, arguments))})"


def levels_with_axes(fit: "Fit") -> Iterator[str]:
    """Whose loadings are identified."""
    for name, level in fit._levels.items():
        split = all(tier.design.mode != "dep" and not tier.has_too_many_axes for tier in level.tiers)
        if has_axes(level) and split and sum(tier.design.rank > 0 for tier in level.tiers) == 1:
            yield name


def tables_of(fit: "Fit", whole: bool, **options: Any) -> Iterator[Listed]:
    """Unless `whole`, only those of the printed summary."""
    wanted: list[tuple[str, ...]] = [("Fixed effects", "coefficients")]
    wanted += [(f"Repeatability of {level}", "repeatability", level) for level in repeated_levels(fit)]
    wanted += [(f"Heritability, from {level}", "heritability", level) for level in levels_of_source(fit, "animal")]
    wanted += [(f"Signal of {level}", "phylogenetic_signal", level) for level in levels_of_source(fit, "phylo")]
    if any(tier.source_parameter for tier in fit._model.tiers):
        wanted.append(("The sources' own parameters", "source_parameters"))
    correlated = correlated_levels(fit)
    for level in fit.levels:
        wanted.append((f"SDs of {level}", "sds", level))
        if level in correlated and len(fit._levels[level].labels) <= MOST_CORRELATED:
            wanted.append((f"Correlations of {level}", "correlations", level))
    if whole:
        for level in levels_with_axes(fit):
            tier = latent_tier(fit._levels[level]).design
            wanted.append((f"Loadings of {level}", "loadings", level))
            wanted += [(f"Covariates of the axes of {level}", "axis_coefficients", level)] * tier.informed
            wanted += [
                (f"{name.title()} on {level}", name, level) for name in ("optima", "tolerances") if tier.quadratic
            ]
        wanted += [("Shares of the variance", "variance_partition")] * bool(fit._model.tiers)
    wanted.append(("The families' own parameters", "family_parameters"))
    for title, name, *arguments in wanted:
        rows = getattr(fit, name)(*arguments, **options)
        if len(rows):
            yield Listed(title, call_text(name, *arguments), _without_repeats(rows, name))


def _without_repeats(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """A column that says the same in every row is left to the title. Each row says how its interval was made."""
    silent = [own for own in ("part", "level") if own in rows and rows[own].nunique() == 1]
    rows = rows.drop(columns=[own for own in silent if rows[own].iloc[0] == "mean" or name in _OF_ONE_LEVEL])
    return rows if "method" in rows else rows.assign(method=rows.attrs["method"])
