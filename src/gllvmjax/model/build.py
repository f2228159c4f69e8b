"""From a design to the model that suits its families."""

from gllvmjax.design.design import Design
from gllvmjax.model.gaussian import build_gaussian_model
from gllvmjax.model.laplace import build_laplace_model
from gllvmjax.model.model import Model


def build_model(design: Design, reml: bool, limit_gb: float) -> Model:
    nonlinear = design.lv or any(tier.quadratic or tier.grouping.of_traits for tier in design.tiers)
    if design.gaussian.all() and not nonlinear:
        return build_gaussian_model(design, reml, limit_gb)
    if reml:
        raise ValueError(
            "REML is for models whose traits are all Gaussian, without scale=, lv, quadratic or "
            "wide traits as a grouping."
        )
    if design.weights is not None and design.gaussian.all():
        raise ValueError("Gaussian weights cannot be combined with lv, quadratic or wide traits as a grouping.")
    return build_laplace_model(design, limit_gb)
