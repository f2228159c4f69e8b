"""`fit` and `screen`: from a formula and a table to a result."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from gllvmjax.control import Control, control_or_default, require_choice, require_known_options
from gllvmjax.design.attributes import with_column_data
from gllvmjax.design.build import build_design
from gllvmjax.design.response import Default
from gllvmjax.fitting.integration import INTEGRATIONS, fit_model
from gllvmjax.formula.terms import read_formula
from gllvmjax.health.screen import screen_table
from gllvmjax.limits import DEFAULT_MEMORY_GB
from gllvmjax.model.build import build_model
from gllvmjax.model.model import Model
from gllvmjax.notifications import emit_warning
from gllvmjax.priors.prior import Prior
from gllvmjax.results.fit import Fit
from gllvmjax.threads import single_threaded_blas


def fit(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    *,
    trait: Hashable = Default.FROM_FORMULA,
    unit: Hashable = None,
    unit_obs: Hashable = None,
    scale: str | None = None,
    zero: str | None = None,
    reml: bool = False,
    weights: Any = None,
    integration: str = "auto",
    prior: Any = "auto",
    context: Mapping[str, Any] | None = None,
    column_data: Any = None,
    control: Control | None = None,
) -> Fit:
    """Fit a latent-variable mixed model.

    Args:
        formula: In R's syntax, such as "traits(a, b, c) ~ 1 + x + latent(1 | id, d = 1)".
        data: A DataFrame, or anything that turns into one. It is never modified.
        family: A name, a call in a string such as "student(df=5)", a family object, or a dict of those by trait.
        trait: In long form, the column that labels the traits. By default the column `trait` if the
            formula uses it. None means one response.
        unit: The column of individuals. By default it is inferred from the nesting.
        unit_obs: The column of their occasions, which is then nested in `unit`.
        scale: A one-sided formula, with random terms too, for the log residual SD, or the log of a dispersion.
        zero: A one-sided formula for the logit of the zero part. By default, a constant for each trait.
        reml: Restricted rather than plain maximum likelihood, for Gaussian traits.
        weights: A column's name or a vector. As in lme4, they divide a Gaussian residual variance, are the
            trials of a binomial share, and otherwise multiply the log-likelihood.
        integration: "laplace"; "quadrature"; "corrected", which is quadrature over as many effects as it can
            reach; or "auto", which corrects where that changes the answer. Gaussian models are exact under each.
        prior: "auto" adds a weak penalty for traits whose estimate does not exist or runs away. None never does.
            A `Prior` is the penalty instead.
        context: Values and functions that the formula names, such as a pedigree, a tree or a matrix.
        column_data: A table with a row for each trait, whose columns the formula may use.
        control: Settings of the optimiser.

    Raises:
        FormulaError: For a mistake in the formula, which the message underlines.
        DataError: For data that cannot be used, naming the column and rows.
    """
    design: dict[str, Any] = {
        "context": context,
        "trait": trait,
        "unit": unit,
        "unit_obs": unit_obs,
        "weights": weights,
        "column_data": column_data,
    }
    with single_threaded_blas():
        settings = prepare(
            formula,
            data,
            family,
            scale=scale,
            zero=zero,
            reml=reml,
            integration=integration,
            prior=prior,
            control=control,
            **design,
        )
        return Fit(fit_model(*settings))


def prepare(
    formula: str,
    data: Any,
    family: Any,
    *,
    scale: str | None = None,
    zero: str | None = None,
    reml: bool = False,
    integration: str = "auto",
    prior: Any = "auto",
    control: Control | None = None,
    **design_options: Any,
) -> tuple[Model, Control, Any, str]:
    """Check `fit`'s arguments, and give the model with how to fit it."""
    control = control_or_default(control)
    require_choice("integration", integration, INTEGRATIONS)
    if not isinstance(prior, Prior) and prior not in ("auto", None):
        raise ValueError(f"prior must be 'auto', None or a gj.Prior(...), not {prior!r}.")
    require_choice("reml", reml, (False, True))
    model = _build_model(
        formula, data, family, bool(reml), control.max_memory_gb, scale=scale, zero=zero, **design_options
    )
    for note in model.notes:
        emit_warning(note.message)
    return model, control, prior, integration


def screen(formula: str, data: Any, family: Any = "gaussian", **options: Any) -> pd.DataFrame:
    """Check the data before fitting: replication, gaps, constant, rare or duplicate traits, and separation.

    It takes `fit`'s trait, unit, unit_obs, scale, zero, weights and context, and gives a table like `Fit.health()`.
    """
    require_known_options(options, ("trait", "unit", "unit_obs", "scale", "zero", "weights", "context", "column_data"))
    return screen_table(_build_model(formula, data, family, False, DEFAULT_MEMORY_GB, **options))


def _build_model(
    formula: str,
    data: Any,
    family: Any,
    reml: bool,
    limit_gb: float,
    scale: str | None = None,
    zero: str | None = None,
    column_data: Any = None,
    **options: Any,
) -> Model:
    options["context"] = with_column_data(options.get("context"), column_data)
    parsed = read_formula(formula, options["context"], zero, scale)
    design = build_design(parsed, data, family=family, limit_gb=limit_gb, **options)
    return build_model(design, reml, limit_gb)
