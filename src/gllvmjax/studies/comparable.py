"""Whether two fits describe the same data, so that their likelihoods can be compared."""

import numpy as np
import pandas as pd

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.design.design import Design
from gllvmjax.formula.syntax import names_used
from gllvmjax.model.fixed import standardise_fixed
from gllvmjax.model.model import Model


def why_incomparable(first: Model, second: Model) -> str | None:
    a, b = first.design, second.design
    if a.nobs != b.nobs:
        return f"they use {a.nobs:,} and {b.nobs:,} observations. Drop the rows that either one lacks from both"
    if not np.allclose(_sorted_cells(a, a.y), _sorted_cells(b, b.y), rtol=1e-12, atol=0):
        return "their responses differ. A transformed response changes the likelihood's units; use a family instead"
    same_form = a.as_response(a.y).shape == b.as_response(b.y).shape
    if same_form and set(a.traits) != set(b.traits) and not same_cells(a, b):
        return "they describe different responses"
    if reason := _find_row_mismatch(a, b):
        return reason
    if not np.array_equal(_sorted_cells(a, a.size), _sorted_cells(b, b.size)):
        return "their numbers of trials differ"
    if _sorted_cells(a, _has_density(a)).sum() != _sorted_cells(b, _has_density(b)).sum():
        return "one gives a density where the other gives a probability"
    multiplied = [
        design.weights if design.weights is not None and not design.gaussian.all() else 1.0 for design in (a, b)
    ]
    if not np.allclose(_sorted_cells(a, multiplied[0]), _sorted_cells(b, multiplied[1])):
        return "their weights differ"
    if first.reml != second.reml:
        return "only one is by REML"
    if first.reml and not (len(first.labels) == len(second.labels) and _have_same_restricted_likelihood(first, second)):
        return "under REML, their fixed effects differ. Refit with reml=False"
    return None


def by_observation(design: Design, values: AnyArray) -> Floats:
    """At each observation, in the order of the user's table."""
    found = design.panel.restore(np.where(design.observed, values, np.nan)).to_numpy().ravel()
    return found[~np.isnan(found)]


def same_cells(a: Design, b: Design) -> bool:
    first, second = (design.as_response(design.y).to_numpy() for design in (a, b))
    return np.array_equal(first, second, equal_nan=True)


def _sorted_cells(design: Design, values: Floats | float) -> Floats:
    return np.sort(np.broadcast_to(values, design.y.shape)[design.observed])


def _has_density(design: Design) -> Floats:
    above_zero = [family.is_semicontinuous for family in design.families]
    return np.where(above_zero, design.y > 0, [family.continuous for family in design.families]).astype(float)


def _find_row_mismatch(a: Design, b: Design) -> str | None:
    """Where two fits share one table's rows, the same values in other rows are different observations."""
    first, second = (pd.DataFrame(design.as_response(design.y)) for design in (a, b))
    if first.shape != second.shape or not (first.index.is_unique and second.index.is_unique):
        return None
    if not first.index.isin(second.index).all():
        return None
    tables = [design.source.table.rename(columns=str).loc[first.index] for design in (a, b)]
    responses = names_used(a.source.responses)
    is_equal = {name: tables[0][name].equals(tables[1][name]) for name in tables[0] if name in tables[1]}
    if all(is_equal.get(name) for name in responses):
        is_same = first.notna().any(axis=1).equals(second.loc[first.index].notna().any(axis=1))
        return None if is_same else "they use different rows of the data. Drop the rows that either one lacks from both"
    covariates = [is_equal[name] for name in is_equal if name not in responses]
    if covariates and all(covariates) and all(name in is_equal for name in responses):
        is_same = np.array_equal(first, second.loc[first.index], equal_nan=True)
        return None if is_same else "their responses differ in rows with the same index and covariates"
    return None


def _have_same_restricted_likelihood(first: Model, second: Model) -> bool:
    """It depends on the span of the fixed columns and on log det X'X. Neither depends on the order of the rows."""

    def get_invariants(model: Model) -> tuple[Floats, float]:
        design = model.design
        fixed = standardise_fixed(design.fixed, design.y, 1.0 * design.observed, np.inf)
        columns = model.columns_at_cells("mean")
        residuals = fixed.least_squares(design.y)[1][design.observed]
        return np.sort(residuals), np.linalg.slogdet((columns.T @ columns).toarray())[1]

    (residuals, log_determinant), (other_residuals, other_log_determinant) = map(get_invariants, (first, second))
    has_same_span = np.allclose(residuals, other_residuals, rtol=0, atol=1e-7 * np.abs(residuals).max())
    return bool(has_same_span and abs(log_determinant - other_log_determinant) < 1e-3)
