"""Health checks for fits by Laplace's approximation."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
from scipy import special

from gllvmjax.arrays import Flags
from gllvmjax.errors import counted, listing
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.health.check import FAIL, NO_ACTION, PASS, WARN, Check
from gllvmjax.health.screening import describe_separation, describe_shared_separation, duplicate_traits, is_separated
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.model.laplace import LaplaceModel
from gllvmjax.model.model import quoted
from gllvmjax.optimise.penalty import RUNAWAY_SD, can_run_away, find_trouble, latent_sd

_NO_ZERO_PART = 1e-4


def check_existence(fitted: Fitted, likelihood: LaplaceLikelihood) -> Iterator[Check]:
    """Whether the mode and the estimates exist. Without the penalty, a runaway is a failure."""
    design, at = fitted.model.design, fitted.optimum.at
    solved = not np.isnan(fitted.optimum.curvature.smallest)
    yield Check.unless(
        not solved, "inner_solve", fitted.failed_solves, np.nan,
        f"The random effects' mode was {'found at' if solved else 'lost next to'} the estimates. "
        f"It was not found at {counted(fitted.failed_solves, 'trial point')} on the way.",
        "Lower d, or look for extreme values of the response.", FAIL,
    )  # fmt: skip
    trouble = fitted.penalised if fitted.may_penalise else find_trouble(likelihood, at)
    status = FAIL if fitted.prior is None else WARN
    remedy = (
        "A weak penalty keeps these estimates finite, so their size owes something to it."
        if fitted.prior is not None
        else "Refit with prior='auto', which penalises these traits weakly."
    )
    suspects = np.flatnonzero(trouble.separated | trouble.runaway).tolist()
    causes = [describe_separation(design, t) for t in suspects if not trouble.runaway[t] or is_separated(design, t)]
    causes += [
        f"the zero part of '{name}' is all or nothing in some rows" for name in _names(fitted, trouble.zero_separated)
    ]
    causes += [describe_shared_separation(design)] if trouble.shared_separated else []
    if causes:
        yield Check(
            "separation",
            status,
            len(causes),
            0,
            f"Maximum likelihood has no finite estimate: {listing(causes)}.",
            remedy,
        )
    else:
        yield Check("separation", PASS, 0, 0, "No trait is predicted perfectly by its covariates.", NO_ACTION)
    if runaway := _names(fitted, trouble.runaway):
        twins = "".join(
            f" {quoted(group)} are identical." for group in duplicate_traits(design) if set(group) & set(runaway)
        )
        message = f"Under maximum likelihood the loadings, or the latent SD, of {quoted(runaway)} run away.{twins}"
        yield Check("runaway_loadings", status, len(runaway), RUNAWAY_SD, message, remedy)
    elif large := _names(fitted, can_run_away(fitted.model) & (latent_sd(likelihood.model, at.theta) > RUNAWAY_SD)):
        message = (
            f"The latent SD of {quoted(large)} is finite but above {RUNAWAY_SD:g}, as for a species seen at few sites."
        )
        yield Check(
            "runaway_loadings", WARN, len(large), RUNAWAY_SD, message, "Do not interpret their loadings or intercepts."
        )
    else:
        yield Check("runaway_loadings", PASS, 0, RUNAWAY_SD, "No trait's latent SD is past its limit.", NO_ACTION)


def check_limits(fitted: Fitted, model: LaplaceModel) -> Iterator[Check]:
    phi, limits = model.phi(fitted.theta), []
    for family, traits in model.groups:
        for parameter, values in zip(family.parameters, phi, strict=False):
            if parameter.limit and (names := [model.design.traits[t] for t in traits[values[traits] == 0]]):
                limits.append((len(names), f"the {parameter.limit} limit for {quoted(names)}"))
        for text, is_degenerate in family.find_degenerate_traits(phi[:, traits], model.unit[traits]).items():
            if names := [model.design.traits[t] for t in traits[is_degenerate]]:
                limits.append((len(names), f"{text} for {quoted(names)}"))
    if model.zero is not None:
        has_zeros = model.design.has_zero_part
        if names := _names(fitted, has_zeros & (special.expit(model.zero(fitted.theta)).min(axis=0) < _NO_ZERO_PART)):
            limits.append((len(names), f"no zero part, in some or all rows, for {quoted(names)}"))
    if limits:
        yield Check(
            "dispersion_limit", WARN, sum(count for count, _ in limits), 0,
            f"The fit is at {'; '.join(text for _, text in limits)}.",
            "This is a valid optimum, and the other estimates and their intervals stand."
            if fitted.optimum.converged
            else "Try a simpler family for these traits.",
        )  # fmt: skip
    else:
        yield Check("dispersion_limit", PASS, 0, 0, "No family is at a limit.", NO_ACTION)


def _names(fitted: Fitted, which: Flags) -> list[object]:
    return list(compress(fitted.model.design.traits, which))
