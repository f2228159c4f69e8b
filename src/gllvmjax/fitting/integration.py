"""Fit by Laplace's approximation, and finish by quadrature where that is asked for or matters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gllvmjax.control import Control
from gllvmjax.families.links import LINKS
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.likelihood.laplace.plan import Plan
from gllvmjax.likelihood.laplace.propagation import SWEEPS
from gllvmjax.likelihood.laplace.quadrature import Rule
from gllvmjax.likelihood.laplace.rules import MOST_NODES, PROPAGATION, can_propagate, choose_rule
from gllvmjax.model.laplace import LaplaceModel, link_scale
from gllvmjax.model.model import Model
from gllvmjax.notifications import emit_warning

INTEGRATIONS = ("auto", "laplace", "quadrature", "corrected")
_WORTH_A_LOOK = 0.15  # of the predictors' variance, averaged by leverage
_COUNTS_DISCOUNT = 0.35  # for counts and amounts, the error's leading terms nearly cancel
_NEGLIGIBLE = 0.1  # standard errors
_AFFORDABLE = 4e8  # cells × nodes × evaluations: about ten seconds
_AFFORDABLE_SWEEPS = 4e8  # work × sweeps × evaluations: about two minutes


def fit_model(model: Model, control: Control, prior: Any, integration: str) -> Fitted:
    fitted = _integrated(model, control, prior, integration)
    if not fitted.optimum.converged:
        emit_warning("The fit did not converge. See health().")
    return fitted


def _integrated(model: Model, control: Control, prior: Any, integration: str) -> Fitted:
    if integration == "quadrature":
        require_quadrature(model, control)
    laplace = Fitted(model, control, prior)
    if integration == "laplace" or (integration == "auto" and not _may_be_biased(laplace)):
        return laplace
    rule = best_rule(laplace, integration == "quadrature")
    if rule is None or (integration == "auto" and not _changes_the_answer(laplace, rule)):
        return laplace
    finished = laplace.under(rule)
    return laplace if integration == "auto" and laplace.optimum.converged > finished.optimum.converged else finished


def under_one_integration(fits: Sequence[Fitted], integration: str) -> list[Fitted]:
    """With "auto", quadrature if any fit needs it and all can afford it, and otherwise Laplace's approximation."""
    approximate = [fitted for fitted in fits if not fitted.model.is_exact]
    if integration == "auto":
        needed = any(fitted.rule or _may_be_biased(fitted) for fitted in approximate)
        rules = (fitted.rule or best_rule(fitted, False) for fitted in approximate)
        integration = "quadrature" if needed and all(rule and rule.exact for rule in rules) else "laplace"

    def refitted(fitted: Fitted) -> Fitted:
        if fitted.model.is_exact or fitted.integration == integration:
            return fitted
        if integration == "quadrature":
            require_quadrature(fitted.model, fitted.control)
        return fitted.under(None if integration == "laplace" else best_rule(fitted, integration == "quadrature"))

    return list(map(refitted, fits))


def common_integration(fits: Sequence[Fitted]) -> str:
    """Of fits under one. Where nothing is approximated, any name would do."""
    return max((fitted.integration for fitted in fits), key=["laplace", "quadrature", "corrected"].index)


def require_quadrature(model: Model, control: Control) -> None:
    if isinstance(model, LaplaceModel) and not model.is_exact:
        rule = choose_rule(Plan(model, control.max_memory_gb), np.zeros(model.n_theta))
        if not (rule and rule.exact):
            raise ValueError(
                f"Quadrature needs independent blocks of at most {max(MOST_NODES)} dimensions, and this model's "
                "groupings are crossed, related, deeply nested, quadratic, have more effects or enter the scale. "
                "Use integration='auto'."
            )


def best_rule(fitted: Fitted, at_any_cost: bool) -> Rule | None:
    """The most complete one that is affordable."""
    likelihood = fitted.problem.likelihood
    if not isinstance(likelihood, LaplaceLikelihood) or fitted.model.is_exact:
        return None
    n_parameters = len(fitted.theta)
    if can_propagate(likelihood.plan) and likelihood.plan.work * SWEEPS * (n_parameters + 20) < _AFFORDABLE_SWEEPS:
        return PROPAGATION
    affordable = max(_AFFORDABLE / (likelihood.y.size * (n_parameters + 30)), MOST_NODES[1] * (n_parameters < 100))
    return choose_rule(likelihood.plan, fitted.theta, np.inf if at_any_cost else affordable)


def _may_be_biased(laplace: Fitted) -> bool:
    """A screen that compiles nothing. Laplace's error grows with the predictors' variance given the data."""
    likelihood, modes = laplace.problem.likelihood, laplace.optimum.at.modes
    if not isinstance(likelihood, LaplaceLikelihood) or laplace.rule or not modes or likelihood.model.members > 1:
        return False
    leverage, variance = np.sum([np.asarray(mode.leverage) for mode in modes], axis=0)[:, likelihood.plan.back]
    variance, families = variance / link_scale(laplace.model) ** 2, laplace.model.design.families
    shares = np.array([family.link in LINKS and not family.continuous for family in families])
    others = ~shares & ~laplace.model.design.measured & [not family.is_normal_on_link for family in families]
    return any(
        factor * variance[which].sum() > _WORTH_A_LOOK * (leverage[which].sum() + 1e-9)
        for factor, which in ((1, shares), (_COUNTS_DISCOUNT, others))
    )


def _changes_the_answer(laplace: Fitted, rule: Rule) -> bool:
    assert isinstance(laplace.model, LaplaceModel)
    optimum = laplace.optimum
    if laplace.is_penalised or not optimum.is_confirmed:
        return True
    gradient = LaplaceLikelihood(laplace.model, laplace.control.max_memory_gb, rule)(laplace.theta).gradient
    return not np.linalg.norm(gradient @ optimum.curvature.root) < _NEGLIGIBLE
