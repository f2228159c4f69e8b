"""The text of a printed fit."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd

from gllvmjax.design.categories import describe_categories
from gllvmjax.design.design import META, RESIDUAL, Design
from gllvmjax.errors import counted, listing
from gllvmjax.fitting.estimated import information_criteria
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.health.check import FAIL
from gllvmjax.intervals.tables import Intervals
from gllvmjax.notifications import capture_warnings
from gllvmjax.quantities import covariance, fixed, related, shares
from gllvmjax.quantities.levels import Level, to_correlation, whole_grouping
from gllvmjax.results.summary_text import Summary, health_lines, table_lines, wrapped

_MOST_CORRELATED = 10
_SHOWN = ["estimate", "se", "lower", "upper"]
_INTEGRATIONS = {
    "laplace": "Laplace's approximation",
    "quadrature": "adaptive quadrature",
    "corrected": "Laplace's approximation, corrected by quadrature",
}
_SHARES = {"animal": ("Heritability", "heritability()"), "phylo": ("Phylogenetic signal", "phylogenetic_signal()")}
_PATIENCE = 2  # seconds, roughly, for the profiles of a table


def summarise(fitted: Fitted, levels: Sequence[Level], intervals: Intervals, health: pd.DataFrame) -> Summary:
    with capture_warnings():  # the health section says it
        sections = [
            _heading(fitted, health),
            _coefficients(fitted, intervals),
            *(_level(fitted, level) for level in levels),
            _family_parameters(fitted, intervals),
            _sources(fitted, levels, intervals),
            _repeatability(fitted, levels, intervals),
            health_lines(health),
        ]
        return Summary("\n\n".join(text for lines in sections if (text := "\n".join(lines))))


def formula_line(fitted: Fitted) -> str:
    return wrapped(" ".join(fitted.model.design.source.formula.whole_text.split()), "  ", "    ")


def traits_by_family(design: Design) -> dict[str, list[Hashable]]:
    """Under names such as "poisson (log link)"."""
    kinds: dict[str, list[Hashable]] = {}
    for trait, family in zip(design.traits, design.families, strict=True):
        name = repr(family).replace(f"link={family.link!r}", f"{family.link} link").replace("(", " (")
        kinds.setdefault(name, []).append(trait)
    return kinds


def fitted_by(fitted: Fitted) -> str:
    criterion = "penalised " * fitted.is_penalised + ("REML" if fitted.model.reml else "maximum likelihood")
    integration = "expectation propagation" if fitted.is_propagated else _INTEGRATIONS[fitted.integration]
    return criterion + f" with {integration}" * (not fitted.model.is_exact)


def under_penalty(fitted: Fitted) -> list[Hashable]:
    return [*fitted.penalised_traits, *["the shared effects"] * fitted.penalised.shared_separated]


def _heading(fitted: Fitted, health: pd.DataFrame) -> Iterator[str]:
    model, design = fitted.model, fitted.model.design
    aic, bic = information_criteria(fitted.llf, model.n_params, design.nobs)
    kinds = traits_by_family(design)

    yield f"{'Mixed families' if len(kinds) > 1 else 'Family ' + next(iter(kinds))}, fitted by {fitted_by(fitted)}"
    for kind, traits in kinds.items() if len(kinds) > 1 else ():
        yield wrapped(f"{kind}: {listing(traits)}", "  ", "    ")
    yield formula_line(fitted)
    for coding in describe_categories(design.source.responses, design.source.memories):
        yield wrapped(coding, "  ", "    ")
    size = f"{counted(design.nobs, 'observation')} of {counted(len(design.traits), 'trait')}"
    yield f"  {size}; {counted(model.n_params, 'parameter')}"
    yield f"  Log-likelihood {fitted.llf:.3f}   AIC {aic:.1f}   BIC {bic:.1f}"
    if fitted.penalised.count:
        yield wrapped(f"A weak penalty is on {listing(under_penalty(fitted))}: see Health, below.", "  ", "    ")
    if (health["status"] == FAIL).any():
        yield "  FAIL: see Health, below, before you use these numbers."


def _coefficients(fitted: Fitted, intervals: Intervals) -> Iterator[str]:
    table = intervals.table(fixed.coefficients(fitted.model), p_values=True)
    if len(table):
        table["p"] = [f"{p:.3f}" if not p < 0.001 else "<0.001" for p in table["p"]]
        labels = ["trait", "term"] if len(fitted.model.design.traits) > 1 else ["term"]
        labels = ["part"] * (len(fitted.model.design.parts.present()) > 1) + labels
        yield "Fixed effects, with 95% Wald intervals"
        yield from table_lines(
            table.drop(columns=["part", "trait", "term"]).replace("nan", "-"), table[labels], "coefficients()"
        )


def _level(fitted: Fitted, level: Level) -> Iterator[str]:
    design = fitted.model.design
    if not level.tiers:
        yield "Residual" + f" ({level.name})" * (level.name != RESIDUAL) + ", averaged over the scale model"
    elif level.name == RESIDUAL:
        yield "Residual"
    else:
        kinds = " + ".join(
            f"latent, d = {tier.mode.rank}" if tier.design.rank else tier.design.mode for tier in level.tiers
        )
        of = f" of {level.grouping.written}" * (level.grouping.written != level.name)
        yield f"Tier {level.name}: {counted(level.grouping.n_levels, 'level')}{of}" + (
            f"; {kinds}" if len(level.labels) > 1 else ""
        )
    held = [trait for trait, holder in zip(design.traits, design.residual_holder, strict=True) if holder == level.name]
    if level.name == META and held:
        yield "  It is known, and stands for the residual. This is the mean sampling variance."
    elif held and level.name != RESIDUAL:
        yield "  It includes the residual variance" + (
            "." if len(held) == len(design.traits) else f" of {listing(held)}."
        )
    for tier in level.tiers:
        if tier.design.informed:
            yield wrapped(
                f"The scores follow {listing(design.lv)}: see axis_coefficients('{level.name}').", "  ", "    "
            )
        if tier.design.quadratic:
            yield "  The responses are humped: see optima() and tolerances()."
        if not (tier.design.per_trait or tier.design.grouping.of_traits or level.name == META) and tier.z.shape[1] == 1:
            yield f"  Shared by all traits (a row effect): {listing(tier.design.terms)}."
            yield "  For a separate effect on each trait, use indep() or dep()."
    sigma = level.sigma(fitted.theta)
    table = pd.DataFrame({"variance": np.diag(sigma), "SD": np.sqrt(np.diag(sigma))})
    labels = pd.DataFrame({"": level.labels})
    correlated = np.count_nonzero(np.tril(sigma, -1))
    if correlated and len(sigma) <= _MOST_CORRELATED:
        labels = pd.DataFrame({"": [f"{k + 1} {label}" for k, label in enumerate(level.labels)]})
        link_variances = covariance.get_link_variances(fitted.model, level, shares.Variances(fitted), None)(
            fitted.parameters
        )
        if link_variances.any():
            yield "  The correlations are on the latent scale, and include the link's variance."
        for k, column in enumerate(to_correlation(sigma + np.diag(link_variances)).T[:-1]):
            cells = ["" if row <= k else "-" if np.isnan(r) else f"{r:.2f}" for row, r in enumerate(column)]
            table[f"{'cor ' * (k == 0)}{k + 1}"] = cells
    shown = [level.name != RESIDUAL or label in held for label in level.labels] if level.tiers else np.diag(sigma) > 0
    yield from table_lines(table[shown], labels[shown], f"sigma('{level.name}')")
    if correlated and len(sigma) > _MOST_CORRELATED:
        yield f"  For the correlations, see correlations('{level.name}')."


def _family_parameters(fitted: Fitted, intervals: Intervals) -> Iterator[str]:
    if any(family.parameters for family in fitted.model.design.families):
        table = intervals.table(fixed.family_parameters(fitted.model), "auto", patience=_PATIENCE)
        yield f"The families' own parameters, with {_kinds(table)}"
        yield from table_lines(table[_SHOWN], table[["trait", "parameter"]], "family_parameters()")


def _sources(fitted: Fitted, levels: Sequence[Level], intervals: Intervals) -> Iterator[str]:
    model = fitted.model
    if any(tier.source_parameter for tier in model.tiers):
        table = intervals.table(related.source_parameters(model), "auto", patience=_PATIENCE)
        yield f"The sources' own parameters, with {_kinds(table)}"
        yield from table_lines(table[_SHOWN], table[["level", "parameter"]], "source_parameters()")
    for level in levels:
        if level.tiers and level.grouping.kind in _SHARES and not level.grouping.of_traits:
            title, whole = _SHARES[level.grouping.kind]
            quantity = related.heritability(model, level, [shares.Variances(fitted)], "latent", True)
            table = intervals.table(quantity, "auto", patience=_PATIENCE)
            title += f" of {level.name}" * (level.name != level.grouping.kind)
            yield f"{title}{_on_scale(fitted)}, with {_kinds(table)}"
            yield from table_lines(table[_SHOWN], table[["trait"]], whole, "{:.4f}")


def _on_scale(fitted: Fitted) -> str:
    return "" if fitted.model.design.measured.all() else " on the latent scale"


def _repeatability(fitted: Fitted, levels: Sequence[Level], intervals: Intervals) -> Iterator[str]:
    for name in fitted.model.design.repeated:
        level = whole_grouping(fitted.model, {level.name: level for level in levels}, name)
        quantity = shares.repeatability(fitted.model, level, [shares.Variances(fitted)], "latent", True)
        table = intervals.table(quantity, "auto", patience=_PATIENCE)
        yield f"Repeatability of {level.name}{_on_scale(fitted)}, with {_kinds(table)}"
        if "part" in table:
            yield "  Where zeros are modelled apart, it is that of the count or positive part."
        yield from table_lines(table[_SHOWN], table[["trait"]], "repeatability()", "{:.4f}")


def _kinds(table: pd.DataFrame) -> str:
    profiled = table.iloc[:, 0][table["method"] != "wald"].unique()
    return "95% Wald intervals" + f" (profile for {listing(list(profiled), 4)})" * bool(len(profiled))
