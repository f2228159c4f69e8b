"""Can this fit be trusted? One verdict on the point estimates, and another on Wald inference."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from gllvmjax.errors import counted
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.health.accuracy import check_integration, check_precision
from gllvmjax.health.check import FAIL, NO_ACTION, PASS, WARN, Check, verdict
from gllvmjax.health.families import check_existence, check_limits
from gllvmjax.health.misspecification import check_residual_correlation, check_shared_effects
from gllvmjax.health.tiers import check_determined, check_level
from gllvmjax.likelihood.gaussian.likelihood import UNBOUNDED
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.optimise.problem import SAME_OPTIMUM
from gllvmjax.optimise.search import GRADIENT_LIMIT, Optimum
from gllvmjax.quantities.levels import Level

_RETRY = "Try Control(start='indep'), simplify the model, or raise max_iter if it was reached."
_MORE_STARTS = "There are several optima, as when d is too high. Lower d, or try Control(n_starts=50)."


def health_table(fitted: Fitted, levels: Sequence[Level]) -> pd.DataFrame:
    optimum, levels = fitted.optimum, [level for level in levels if level.tiers]
    likelihood, limits = fitted.problem.likelihood, []
    if isinstance(likelihood, LaplaceLikelihood):
        search = [
            *check_search(optimum),
            *check_existence(fitted, likelihood),
            *check_integration(fitted, likelihood, levels),
        ]
        limits = list(check_limits(fitted, likelihood.model))
    else:
        search = [*check_search(optimum), *_bounded(likelihood.gain_from_floor(optimum.at))]
    undetermined = [check for level in levels for check in check_determined(fitted, level)] if optimum.converged else []
    hessian = list(check_hessian(optimum, bool(undetermined)))
    tiers = [check for level in levels for check in (*check_level(fitted, level), *check_precision(fitted, level))]
    misspecified = [*check_residual_correlation(fitted.model.design), *check_shared_effects(fitted.model.design)]
    notes = [Check.from_note(note) for note in fitted.model.notes]
    # An undetermined entry is named in its own row, and leaves the other estimates standing.
    doubts = [check._replace(status=WARN) for check in (*undetermined, *hessian[:1]) if check.status == FAIL]
    fragile = [
        check for check in tiers if check.component.startswith(("boundary", "collapsed", "few_levels", "source"))
    ]
    verdicts = [
        verdict(
            "point_estimates",
            "The point estimates",
            [*search, *doubts, *misspecified, *(check for check in tiers if check.component.startswith("precision"))],
        ),
        verdict("wald_inference", "Wald intervals", [*search, *hessian, *fragile]),
    ]
    return pd.DataFrame(
        [*verdicts, *search, _scaled_gradient(optimum), *hessian, *undetermined, *limits, *tiers, *misspecified, *notes]
    )


def check_search(optimum: Optimum, retry: str = _RETRY, more_starts: str = _MORE_STARTS) -> Iterator[Check]:
    steps = f"{counted(optimum.iterations, 'iteration')} of {optimum.method}"
    if optimum.success:
        yield Check("optimizer_convergence", PASS, 0, 0, f"Reached an optimum in {steps}.", NO_ACTION)
    else:
        yield Check("optimizer_convergence", FAIL, 1, 0, f"Stopped short of an optimum after {steps}.", retry)
    small = optimum.max_gradient < GRADIENT_LIMIT
    yield Check.unless(
        not small, "max_gradient", optimum.max_gradient, GRADIENT_LIMIT,
        f"The largest gradient of the log-likelihood in the standardised parameters is {optimum.max_gradient:.2g}.",
        retry, FAIL,
    )  # fmt: skip
    values = np.array(optimum.start_values)
    agreeing = int(np.sum(values < values.min() + SAME_OPTIMUM))
    lonely = agreeing == 1 < len(values)
    yield Check.unless(
        lonely, "restarts", agreeing, min(2, len(values)),
        f"{agreeing} of {counted(len(values), 'start')} reached the best optimum.",
        more_starts,
    )  # fmt: skip


def _scaled_gradient(optimum: Optimum) -> Check:
    scaled = optimum.max_gradient / (1 + abs(optimum.at.value))
    return Check(
        "scaled_gradient", PASS if scaled < GRADIENT_LIMIT else WARN, scaled, GRADIENT_LIMIT,
        "The largest gradient over 1 + |log-likelihood|. It is shown for comparison, and decides nothing.",
        "Go by max_gradient.",
    )  # fmt: skip


def _bounded(gain: float) -> Iterator[Check]:
    if gain > UNBOUNDED:
        yield Check(
            "finite_likelihood", FAIL, gain, UNBOUNDED,
            "The likelihood has no maximum: some combination of the traits has no residual variance at all.",
            "Look for duplicated rows, and for a trait that is a copy or a sum of others.",
        )  # fmt: skip


def check_hessian(
    optimum: Optimum, undetermined: bool, flat: str = "that change no covariance", retry: str = _RETRY
) -> Iterator[Check]:
    curvature = optimum.curvature
    smallest = 0.0 if undetermined else curvature.smallest
    bad = undetermined or not curvature.is_minimum
    message = f"The Hessian is positive definite, apart from directions {flat}."
    if bad:
        message = "The Hessian is singular." if curvature.is_minimum else "The Hessian is not positive definite."
    instead = "Use method='bootstrap' for intervals, or simplify the model."
    yield Check.unless(bad, "pd_hessian", smallest, curvature.resolution, message, instead, FAIL)
    if not optimum.is_confirmed:
        yield Check("sdreport", FAIL, 0, 1, "Standard errors are withheld.", instead if optimum.converged else retry)
    elif undetermined:
        yield Check("sdreport", WARN, 1, 1, "Standard errors are withheld for what the data do not determine.", instead)
    else:
        yield Check("sdreport", PASS, 1, 1, "Standard errors are available.", NO_ACTION)
