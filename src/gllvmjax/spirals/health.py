"""Can a spiral fit be trusted, and is there anything to find?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from gllvmjax.errors import listing
from gllvmjax.formula.values import level_label
from gllvmjax.health.check import NO_ACTION, PASS, WARN, Check, verdict
from gllvmjax.health.table import check_hessian, check_search
from gllvmjax.intervals.wald import Wald
from gllvmjax.quantities.quantity import Quantity
from gllvmjax.spirals.evidence import LEVEL, by_chi_square
from gllvmjax.spirals.likelihood import FINER
from gllvmjax.spirals.people import log_joint
from gllvmjax.spirals.quantities import NEVER
from gllvmjax.spirals.search import DELTA_VARIANCE, FittedSpiral

_RETRY = "Try Control(n_starts=30), raise max_iter if it was reached, or use sample()."
_SAMPLE = "Use sample(), or profile intervals."
_INTEGRATION = (0.05, 0.5)  # in log-likelihood: the most that passes, and that only warns
_FEW_PEOPLE = 50
_FALLING = -3.0  # a t statistic


def health_table(fitted: FittedSpiral, curves: Quantity) -> pd.DataFrame:
    optimum, n_people = fitted.optimum, len(fitted.model.study.people)
    search = [*check_search(optimum, _RETRY, _RETRY), *_integration(fitted)]
    estimates = pd.Series(curves.function(fitted.parameters), curves.labels["parameter"])
    with np.errstate(all="ignore"):
        unknown = estimates.index[np.isnan(Wald(fitted).standard_errors(curves)) & (estimates != 0)]
    doubts, limits = [check_spirals(fitted), *_penalty(fitted), *_shape(fitted)], []
    if len(unknown) and optimum.is_confirmed:
        message = f"The data do not determine {listing(unknown)}: other values fit equally well."
        doubts.append(Check("undetermined", WARN, len(unknown), 0, message, "Do not report these. Use sample()."))
    if found := list(_limits(fitted, estimates)):
        limits.append(Check("boundary", WARN, len(found), 0, f"At a limit: {'; '.join(found)}.", _SAMPLE))
    if n_people < _FEW_PEOPLE:
        message = f"With {n_people} people, each one's probability leans on estimates that are themselves uncertain."
        limits.append(Check("few_people", WARN, n_people, _FEW_PEOPLE, message, "sample() averages over that."))
    hessian = list(check_hessian(optimum, False, "that a limit leaves without effect", _RETRY))
    verdicts = [
        verdict("point_estimates", "The point estimates", [*search, *doubts]),
        verdict("wald_inference", "Wald intervals", [*search, *hessian, *doubts, *limits]),
    ]
    return pd.DataFrame(
        [*verdicts, *search, *hessian, *doubts, *limits, *map(Check.from_note, fitted.model.study.notes)]
    )


def check_spirals(fitted: FittedSpiral) -> Check:
    found = by_chi_square(fitted)
    test = f"likelihood ratio {found.statistic:.1f} on {found.df} df, "
    test += "p < 0.001" if found.p < 0.001 else f"p = {found.p:.3f}"
    if found.p < LEVEL:
        return Check("spirals", PASS, found.p, LEVEL, f"The data show spirals ({test}).", NO_ACTION)
    return Check(
        "spirals", WARN, found.p, LEVEL, f"There is no evidence that anyone spirals ({test}).",
        "Do not interpret people's probabilities or the decline. This test is conservative: "
        "evidence('bootstrap') is sharper.",
    )  # fmt: skip


def _limits(fitted: FittedSpiral, estimates: pd.Series) -> Iterator[str]:
    study, population = fitted.model.study, fitted.population
    for sign, who in ((1, "nobody"), (-1, "everybody")):
        if len(groups := study.groups[sign * population.delta < NEVER]):
            yield f"{who} spirals" + f" in {listing(map(level_label, groups))}" * bool(study.by)
    if len(zeros := estimates.index[estimates == 0]):
        yield f"{listing(zeros)} {'is' if len(zeros) == 1 else 'are'} zero"
    angles = fitted.model.layout.split(fitted.optimum.at.theta)
    for name, angle in (("learning", angles.rise_tau), ("decline", angles.fall_tau)):
        if abs(np.cos(angle[0])) < 1e-3 and estimates.filter(like=f"{name}_rate").any():
            yield f"the {name} rates are exponential, as wide as a truncated normal can be"


def _shape(fitted: FittedSpiral) -> Iterator[Check]:
    """Data that the curve does not describe."""
    model, response = fitted.model, fitted.model.study.names[0]
    early = np.arange(model.study.y.shape[1]) < np.maximum(model.study.n_trials[:, None] / 2, 2)
    time = (model.people.time - model.people.time.mean(axis=1, where=early, keepdims=True)) * early
    slopes = np.sum(time * model.people.y, axis=1) / np.sum(time**2, axis=1)
    if (trend := float(slopes.mean() / slopes.std(ddof=1) * np.sqrt(len(slopes)))) < _FALLING:
        yield Check(
            "learning", WARN, trend, _FALLING,
            f"The model has everyone improve at first, but '{response}' falls over the first half of the trials.",
            f"If lower is better, as for errors or times, write -{response} left of the '~'.",
        )  # fmt: skip
    angles = model.layout.split(fitted.optimum.at.theta)
    if (np.abs(np.cos([angles.steepness, angles.midpoint])) < 0.01).any():
        yield Check(
            "logistic_curve", WARN, 1, 0,
            "The steepness or the midpoint is at the end of its range: these trials show only part of an S.",
            "Go by trajectories(), not by the curve's parameters, and compare the AIC of curve='linear'.",
        )  # fmt: skip


def _penalty(fitted: FittedSpiral) -> Iterator[Check]:
    if fitted.penalised:
        yield Check(
            "separation", WARN, fitted.optimum.at.penalty, 0,
            "The log-odds of a spiral have no finite maximum, as when a predictor or a group splits the people "
            f"perfectly, so they have a N(0, {DELTA_VARIANCE:g}) penalty. llf leaves it out.",
            "Use sample(), or fewer predictors.",
        )  # fmt: skip


def _integration(fitted: FittedSpiral) -> Iterator[Check]:
    model = fitted.model
    if model.errors.df is not None:
        finer = special.logsumexp(log_joint(model.errors.with_nodes(FINER), fitted.population, model.people), axis=1)
        change = abs(finer.sum() - model.study.seen.sum() * np.log(model.scale) - fitted.llf)
        message = f"A finer quadrature changes the log-likelihood by {change:.2g}."
        action = "Raise df, and look for scores that are recording errors."
        yield Check.graded("integration", change, _INTEGRATION, message, action)
