"""The figures that a fit and a posterior both have."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from gllvmjax import plot
from gllvmjax.design.design import INTERCEPT, SHARED
from gllvmjax.intervals.tables import IntervalOptions
from gllvmjax.plot.forest import stacked_shares
from gllvmjax.plot.matrices import MOST_NUMBERED
from gllvmjax.plot.ordination import biplot
from gllvmjax.results.figures.choices import (
    chosen,
    correlated_levels,
    levels_of_source,
    levels_with_effects,
    most_individual,
    repeated_levels,
    rows_of,
    with_partner,
)
from gllvmjax.results.figures.ordination import ordination_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gllvmjax.results.individuals import Individuals


class Plots:
    """Each takes `ax=`, one Axes for each panel, and returns the matplotlib Figure.

    `traits` and `terms` are one name or a list. `method` and the options are those of the table that is drawn.
    """

    def __init__(self, result: "Individuals") -> None:
        self._result = result

    def ordination(
        self,
        level: Hashable = None,
        axes: Sequence[int] = (1, 2),
        rotation: str = "varimax",
        *,
        colour: Any = None,
        covariates: Any = None,
        biplot_traits: Any = True,
        ellipses: bool = True,
        conf: float = 0.95,
        n_labels: int = 10,
        ax: Any = None,
    ) -> "Figure":
        """Each level's scores with their regions, and arrows for the traits. With one axis, the scores in order.

        Args:
            axes: Which two, counting from 1.
            colour: A column that the formula uses, or a Series on the levels' labels or on the data's index.
            covariates: Such columns, or such a table. Each gets an arrow for its correlation with the scores.
                By default, the covariates of a constrained or concurrent ordination, by their coefficients per SD.
            biplot_traits: False for no traits, or the names of some.
            n_labels: How many of the longest arrows are named. The other traits are crosses.
        """
        scores = self._result.scores(level, rotation, conf=conf)
        if scores["axis"].nunique() == 1:
            return plot.intervals(scores, "level", label="Score on LV1", sort=True, ax=ax)
        found = ordination_of(self._result, level, axes, rotation, scores, colour, covariates, biplot_traits, ellipses)
        return biplot(found, conf, n_labels, ax)

    def correlations(
        self,
        above: Hashable = None,
        below: Hashable = None,
        method: str | None = "auto",
        *,
        traits: Any = None,
        order: str = "auto",
        link_variance: bool | None = None,
        ax: Any = None,
        **options: Unpack[IntervalOptions],
    ) -> "Figure":
        """A heat map of one level above the diagonal and another below: by default, between and within.

        Up to 12 effects are numbered, with a star where the interval excludes zero; `method=None` skips those.
        `order` is "given", "cluster", or "auto" to cluster more than 12.
        """
        result, candidates = self._result, correlated_levels(self._result)
        if above is None and not candidates:
            raise ValueError("No level has correlations. dep() and latent() terms estimate them.")
        names = [result._level(candidates[0] if above is None else above).name]
        if below is not None:
            names.append(result._level(below).name)
        elif above is None:
            names = with_partner(result, candidates)
        matrices = [result.sigma(name, correlation=True, link_variance=link_variance) for name in names]
        labels = chosen(traits, (label for label in matrices[0].index if label in matrices[-1].index), "effect")
        marked = None
        if method and len(matrices[0]) <= MOST_NUMBERED:
            tables = [result.correlations(name, method, link_variance=link_variance, **options) for name in names]
            upper, lower = (_excludes_zero(table, labels) for table in (tables[0], tables[-1]))
            marked = upper | lower.T
        upper, *lower = (matrix.loc[labels, labels] for matrix in matrices)
        return plot.heat_map(upper, lower[0] if lower else None, names, order=order, marked=marked, ax=ax)

    def loadings(
        self,
        level: Hashable = None,
        rotation: str = "varimax",
        method: str = "auto",
        *,
        standardized: bool = False,
        traits: Any = None,
        sort: bool = False,
        ax: Any = None,
        **options: Unpack[IntervalOptions],
    ) -> "Figure":
        """A panel for each axis."""
        table = self._result.loadings(level, rotation, method, standardized=standardized, **options)
        label = "Standardised loading" if standardized else "Loading"
        return plot.intervals(rows_of(table, "trait", traits), "trait", "axis", label=label, sort=sort, ax=ax)

    def coefficients(
        self,
        terms: Any = None,
        method: str = "auto",
        *,
        traits: Any = None,
        sort: bool = False,
        ax: Any = None,
        **options: Unpack[IntervalOptions],
    ) -> "Figure":
        """A panel for each term, or with one trait a row for each. The intercepts are left out if there are others."""
        table = rows_of(rows_of(self._result.coefficients(method, **options), "term", terms), "trait", traits)
        if terms is None and (table["term"] != INTERCEPT).any():
            table = table[table["term"] != INTERCEPT]
        term = table["term"].where(table["part"] == "mean", table["part"] + ":" + table["term"])
        if len(self._result.traits) == 1:
            return plot.intervals(table.assign(term=term), "term", label="Coefficient", sort=sort, ax=ax)
        shared = table["trait"] == SHARED
        table = table.assign(trait=table["trait"].mask(shared, term), term=term.mask(shared, "Shared by the traits"))
        return plot.intervals(table, "trait", "term", label="Coefficient", sort=sort, ax=ax)

    def repeatability(
        self,
        level: Hashable = None,
        method: str = "auto",
        scale: str = "latent",
        adjusted: bool = True,
        *,
        traits: Any = None,
        sort: bool = False,
        ax: Any = None,
        **options: Unpack[IntervalOptions],
    ) -> "Figure":
        """By default, a panel for each grouping that is measured repeatedly, or only for a declared unit."""
        levels: Sequence[Hashable] = (repeated_levels(self._result) if level is None else []) or [level]
        tables = [self._result.repeatability(name, method, scale, adjusted, **options) for name in levels]
        table = rows_of(pd.concat(tables), "trait", traits)
        row, panel = "trait", "level" if "level" in table else None
        if panel and table["trait"].nunique() == 1:
            row, panel = panel, row
        return plot.intervals(table, row, panel, label="Repeatability", share=True, sort=sort, ax=ax)

    def heritability(
        self,
        level: Hashable = None,
        method: str = "auto",
        *,
        traits: Any = None,
        sort: bool = False,
        ax: Any = None,
        **options: Unpack[IntervalOptions],
    ) -> "Figure":
        """The animal tier's share of each trait's variance, or a tree's: its phylogenetic signal."""
        result = self._result
        if level is None and not levels_of_source(result, "animal"):
            level = next(iter(levels_of_source(result, "phylo")), None)
        table = rows_of(result.heritability(level, method, **options), "trait", traits)
        label = "Phylogenetic signal" if level in levels_of_source(result, "phylo") else "Heritability"
        return plot.intervals(table, label=label, share=True, sort=sort, ax=ax)

    def variance_partition(self, adjusted: bool = True, *, traits: Any = None, ax: Any = None) -> "Figure":
        """Each level's share of each trait's variance, stacked. Unless `adjusted`, the fixed part's too."""
        return stacked_shares(rows_of(self._result._point().variance_partition(adjusted=adjusted), "trait", traits), ax)

    def caterpillar(
        self,
        level: Hashable = None,
        trait: Any = None,
        term: Any = None,
        *,
        conf: float = 0.95,
        total: bool = False,
        ax: Any = None,
    ) -> "Figure":
        """Each individual's effects, in order: by default those of the first grouping.

        Of many traits, it shows by default the 12 that the level explains most of.
        """
        result = self._result
        level = result._level(next(iter(levels_with_effects(result)), None) if level is None else level).name
        effects = rows_of(result.random_effects(level, conf=conf, total=total), "term", term)
        if result._levels[level].grouping.of_traits:  # its levels are worth naming
            effects = rows_of(effects.assign(trait=effects["level"]), "trait", trait)
            return plot.intervals(effects, "trait", "term", label="Effect", sort=True, ax=ax)
        if trait is None and SHARED not in set(effects["trait"]):
            trait = most_individual(result, level)
        return plot.caterpillar(rows_of(effects, "trait", trait), ax)

    def sigma_comparison(
        self, truth: Any, level: Hashable = None, measure: str = "correlation", ax: Any = None
    ) -> "Figure":
        """Draw `compare_sigma(truth, level, measure)`."""
        return plot.sigma_comparison(self._result.compare_sigma(truth, level, measure), ax=ax)


def _excludes_zero(table: pd.DataFrame, labels: Sequence[Hashable]) -> pd.DataFrame:
    """Above the diagonal, in the order of `labels`."""
    pairs = table.loc[(table["lower"] > 0) | (table["upper"] < 0), ["trait_i", "trait_j"]]
    clear = set(map(frozenset, pairs.to_numpy()))
    return pd.DataFrame(np.triu([[frozenset((i, j)) in clear for j in labels] for i in labels]), labels, labels)
