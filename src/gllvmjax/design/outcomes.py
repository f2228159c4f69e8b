"""Check each response against its family, and lay the responses out with their trials and weights."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gllvmjax.arrays import Flags, Floats
from gllvmjax.design.panel import Panel
from gllvmjax.design.response import Response
from gllvmjax.errors import DataError, listing
from gllvmjax.families.base import Family
from gllvmjax.formula.values import name_rows
from gllvmjax.limits import MAX_CATEGORIES


class Outcomes(NamedTuple):
    y: Floats
    observed: Flags
    size: Floats
    shares: Flags
    weights: Floats | None
    families: tuple[Family, ...]


def refuse_impossible(response: Response, weights: Floats | None, keep: Flags, index: pd.Index) -> None:
    for t, (trait, family) in enumerate(zip(response.traits, response.families, strict=True)):
        if family.is_gaussian:
            continue
        column = t if response.trait is None else 0
        rows = keep & ~np.isnan(response.values[:, column]) & (response.trait is None or response.trait == t)
        trials = None if response.trials is None else response.trials[rows, column]
        y, size, _ = with_trials(
            family, response.values[rows, column], trials, None if weights is None else weights[rows, 0]
        )
        impossible = ~family.is_possible(y, size)
        if impossible.any():
            rows[rows] = impossible
            found = listing([f"{value:g}" for value in pd.unique(y[impossible])], most=4)
            raise DataError(
                f"'{trait}' has {found} in {name_rows(index, rows)}. The {family.name} family needs {family.expects}."
            )
        if family.is_ordinal and len(np.unique(y)) > MAX_CATEGORIES:
            raise DataError(
                f"'{trait}' has {len(np.unique(y))} categories, and the limit is {MAX_CATEGORIES}. Merge some."
            )


def arrange_outcomes(response: Response, weights: Floats | None, panel: Panel) -> Outcomes:
    y = panel.arrange_response(response.values)
    observed = ~np.isnan(y)
    y = np.where(observed, y, 0.0)
    weights = None if weights is None else panel.arrange_cells(weights)
    kinds = {family.is_gaussian for family in response.families}
    shares = np.zeros(y.shape[1], dtype=bool)
    if kinds == {True}:
        return Outcomes(y, observed, np.ones((1, y.shape[1])), shares, weights, response.families)
    if weights is not None and True in kinds:
        raise DataError(
            "weights divide a Gaussian variance but multiply other log-likelihoods, so they cannot serve a mix."
        )
    trials = None if response.trials is None else panel.arrange_response(response.trials)
    size = np.ones((1, y.shape[1]) if trials is None and weights is None else y.shape)
    weights = None if weights is None else weights * np.ones_like(y)
    families = []
    for t, (family, seen) in enumerate(zip(response.families, observed.T, strict=True)):
        given = (None if values is None else values[seen, t] for values in (trials, weights))
        y[seen, t], own_size, shares[t] = with_trials(family, y[seen, t], *given)
        if len(size) > 1:
            size[seen, t] = own_size
        if weights is not None and shares[t]:
            weights[:, t] = 1
        families.append(family.fitted_to(y[seen, t], own_size))
    return Outcomes(
        y, observed, size, shares, None if weights is None or (weights == 1).all() else weights, tuple(families)
    )


def with_trials(
    family: Family, values: Floats, trials: Floats | None, weights: Floats | None
) -> tuple[Floats, Floats, bool]:
    """The response, its trials, and whether those were the weights, as they are in R for a share."""
    if family.has_trials and trials is not None and not np.isnan(trials).all():
        return np.round(values * trials, 8), trials, False
    if family.has_trials and weights is not None and (not family.is_binomial or (values % 1).any()):
        return count_successes(values, weights), weights, True
    return values, np.ones_like(values), False


def count_successes(shares: Floats, trials: Floats) -> Floats:
    """A share that was saved to three decimals is still a whole number of successes."""
    successes = shares * trials
    return np.where(np.abs(successes - np.round(successes)) < 1e-3 * trials, np.round(successes), successes)
