"""Health checks on how far off the estimates may be: by the approximation's error, and by chance."""

from collections.abc import Iterator, Sequence

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.design.design import SCALE
from gllvmjax.fitting.fitted import Fitted, Parameters
from gllvmjax.health.check import NO_ACTION, PASS, Check
from gllvmjax.intervals.wald import Wald
from gllvmjax.likelihood.laplace.importance import ImportanceSampler
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.model.laplace import link_scale
from gllvmjax.model.model import VARIANCE_FLOOR
from gllvmjax.quantities.levels import Level, levels_of
from gllvmjax.quantities.quantity import Quantity

_BIAS = 0.05  # of an SD
_STEP = 0.05  # standard errors
_IMPRECISE = 0.55  # of Σ's size
_MOST_ENTRIES = 2e7  # × parameters


def check_integration(fitted: Fitted, likelihood: LaplaceLikelihood, levels: Sequence[Level]) -> Iterator[Check]:
    """How the exact likelihood would change each level's SD, to first order."""
    if fitted.is_nearly_exact:
        bias, how = 0.0, "by quadrature" if fitted.rule else "exactly"
        if fitted.is_propagated:
            bias, how = np.nan, "by expectation propagation, whose error is not estimated"
        yield Check("laplace_error", PASS, bias, _BIAS, f"The random effects were integrated out {how}.", NO_ACTION)
        return
    if not fitted.optimum.is_confirmed:
        return
    sampled = ImportanceSampler(likelihood)

    def error(theta: Floats) -> Floats:
        at = fitted.problem.evaluate_from(fitted.optimum.at, theta)
        return at.value - at.penalty - sampled(at) if at.modes else np.full(3, np.nan)

    here, root, found = error(fitted.theta), Wald(fitted).root.theta, []

    for level in levels:
        size = _total_variance(fitted, level, fitted.theta)
        slope = (_total_variance(fitted, level, fitted.theta + 1e-5 * root) - size) / 1e-5
        if (se := np.linalg.norm(slope)) > 0 and size > se:
            change = (error(fitted.theta + _STEP * slope @ root / se) - here) / _STEP * se / size / 2
            found.append((abs(change[0]), abs(change[1] - change[2]) / 2, change[0], level.name))
    bias, noise, shift, name = max(found, default=(0.0, 0.0, 0.0, None))
    message = f"By importance sampling, the exact log-likelihood is about {here[0]:+.2f} from this one"
    message += f", and would change the SDs of '{name}' by about {shift:+.1%}." if name else "."
    biased = bias > max(_BIAS, 2 * noise)
    action = "Allow for it in what you report, or fit fewer traits or tiers at once, within the reach of quadrature."
    if fitted.model.design.scale is not None:
        action = "Use sample(), whose importance weights correct it."
    elif fitted.integration == "laplace":
        action = f"Try integration='corrected'. Or else {action[0].lower()}{action[1:]}"
    yield Check.unless(biased, "laplace_error", bias, _BIAS, message, action)


def _total_variance(fitted: Fitted, level: Level, theta: Floats) -> Floats:
    """Of the traits whose likelihood is approximate, each on the logit's scale or in units of its own SD."""
    model = fitted.model
    total = level.variance(theta) @ (~model.design.gaussian * VARIANCE_FLOOR / (link_scale(model) ** 2 * model.floor))
    return total + sum(
        np.einsum("...aat,a->...", tier.by_terms(theta), tier.design.in_scale * 1.0) for tier in level.tiers
    )


def check_precision(fitted: Fitted, level: Level) -> Iterator[Check]:
    """The standard error of the whole Σ, as a share of its size."""
    size = len(level.labels)
    if not fitted.optimum.is_confirmed or size**2 * len(fitted.theta) > _MOST_ENTRIES:
        return
    total = sum(other.variance(fitted.theta) for other in levels_of(fitted.model).values())
    # Measured traits count by their own spread, and terms by theirs.
    spread = np.where(fitted.model.design.measured, total + fitted.model.floor, 1.0)
    terms = {
        term: np.mean(tier.design.values[:, :, k] ** 2)
        for tier in level.tiers
        for k, term in enumerate(tier.design.terms)
    }
    spread = np.where([term.startswith(SCALE) for term in level.terms], 1, spread[: level.n_traits, None])
    unit = np.sqrt([terms[term] for term in level.terms] / spread).ravel()

    def entries(parameters: Parameters) -> Floats:
        return (level.sigma(parameters.theta) * np.outer(unit, unit)).reshape(*parameters.theta.shape[:-1], -1)

    wald = Wald(fitted)
    error, norm = (
        np.linalg.norm(wald.spread(Quantity(entries, {}), wald.root, size**2)),
        np.linalg.norm(entries(fitted.parameters)),
    )
    share = float(error / norm) if norm > 0 else 0.0
    yield Check.unless(
        share > _IMPRECISE, f"precision_{level.name}", share, _IMPRECISE,
        f"The standard error of the covariance at '{level.name}' is {share:.0%} of its size.",
        "The covariance may be off by several times. Simplify the tier, or gather more data.",
    )  # fmt: skip
