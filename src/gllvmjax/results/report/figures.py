"""Which figures a report has, and their captions."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from gllvmjax.plot.forest import MOST_NAMED
from gllvmjax.plot.matrices import MOST_NUMBERED
from gllvmjax.results.figures.choices import (
    correlated_levels,
    levels_of_source,
    levels_with_effects,
    repeated_levels,
    with_partner,
)
from gllvmjax.results.figures.norms import slope_covariates
from gllvmjax.results.report.tables import call_text, levels_with_axes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gllvmjax.results.fit import Fit

_MOST_TERMS = 12


class Planned(NamedTuple):
    name: str  # of the method of `fit.plot`
    caption: str
    call: str
    draw: Callable[[], "Figure"]


def figures_of(fit: "Fit", conf: float, **options: Any) -> Iterator[Planned]:
    """`options` are for those with intervals."""

    def planned(caption: str, name: str, *arguments: object, **own: Any) -> Planned:
        draw = partial(getattr(fit.plot, name), *arguments, **own)
        return Planned(name, caption, call_text(f"plot.{name}", *arguments), draw)

    options, percent = options | {"conf": conf}, f"{100 * conf:g}%"
    lines = f"Lines are {percent} intervals." + " Only the traits at each end are named." * (
        len(fit.traits) > MOST_NAMED
    )
    for level in levels_with_axes(fit):
        caption = f"Scores of {level}, with {percent} intervals."
        if max(tier.design.rank for tier in fit._levels[level].tiers) > 1:
            caption = (
                f"Ordination of {level}. Each point is one level, and its traits are high where their arrows point."
            )
        yield planned(caption, "ordination", level, conf=conf)
        yield planned(f"Loadings of {level}. {lines}", "loadings", level, **options)
    for pair in _pairs(fit):
        sides = f"{pair[0]} above the diagonal, and of {pair[1]} below" if len(pair) > 1 else pair[0]
        stars = f" A star marks a {percent} interval that excludes zero."
        stars *= len(fit._levels[pair[0]].labels) <= MOST_NUMBERED
        yield planned(f"Correlations of {sides}.{stars}", "correlations", *pair, **options)
    if repeated_levels(fit):
        yield planned(f"Repeatability, on the scale of the link. {lines}", "repeatability", **options)
    for level in (*levels_of_source(fit, "animal"), *levels_of_source(fit, "phylo")):
        yield planned(f"The share of the variance that {level} holds. {lines}", "heritability", level, **options)
    if len({tier.name for tier in fit._model.tiers}) + (not fit._model.design.gaussian.all()) > 1:
        yield planned("How the variance that the fixed effects leave is shared.", "variance_partition")
    terms = list(fit._point().coefficients().query("term != 'Intercept'")["term"].unique())
    some = [terms[:_MOST_TERMS]] * (len(terms) > _MOST_TERMS and len(fit.traits) > 1)
    if terms:
        yield planned(f"Fixed effects. {lines} Those that exclude zero are coloured.", "coefficients", *some, **options)
    for level in levels_with_effects(fit):
        caption = f"The effects of {level}, in order. Coloured {percent} intervals exclude the average."
        yield planned(caption, "caterpillar", level, conf=conf)
        for covariate in slope_covariates(fit, fit._levels[level]):
            yield planned(
                f"Responses to {covariate}, with a line for each level of {level}.", "reaction_norms", covariate, level
            )
    caption = "Quantile residuals, which are standard normal, whatever the fixed part, if the model holds."
    yield planned(caption, "residuals")
    yield planned("The data beside 200 responses that were simulated from the fit.", "predictive_check")


def _pairs(fit: "Fit") -> Iterator[list[str]]:
    left = correlated_levels(fit)
    while left:
        yield (pair := with_partner(fit, left))
        left = [name for name in left if name not in pair]
