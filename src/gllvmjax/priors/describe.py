"""A model's priors in words."""

from collections.abc import Iterator

import numpy as np

from gllvmjax.design.design import INTERCEPT
from gllvmjax.model.model import Model, coefficient_name
from gllvmjax.priors.density import Priors, Students


def describe(priors: Priors, model: Model) -> Iterator[tuple[str, str | None, str | None, str]]:
    """The kind of parameter, its level, its name and its prior."""
    traits = model.design.traits
    for label, text in zip(model.labels, _each(priors.coefficients), strict=True):
        yield "coefficient", None, coefficient_name(*label, len(traits)), text
    for own in priors.tiers:
        tier, design = own.tier, own.tier.design
        names = [
            term if design.n_traits == 1 else str(trait) if term == INTERCEPT else f"{trait}:{term}"
            for term in design.terms
            for trait in traits[: design.n_traits]
        ]
        if own.matrix_f:
            yield "covariance", tier.name, None, f"matrix_f({own.matrix_f.nu:g}, {own.matrix_f.delta:g}, scale)"
            continue
        has_sd = (tier.variance_of == np.arange(len(names))) | (design.mode == "dep" and tier is not model.coupling)
        for k in tier.by_trait_position.argsort():
            yield from [("sd", tier.name, names[k], _each(own.sd)[k] + " above zero")] * bool(has_sd[k])
            yield from [("loadings", tier.name, names[k], _each(own.loadings)[k])] * bool(design.rank)
        if design.mode == "dep" and len(names) > 1:
            yield "correlation", tier.name, None, f"lkj({own.lkj:g})"
    for tier, parameter, prior in priors.sources:
        yield parameter.name, tier.name, None, f"{_each(prior)[0]} on the {parameter.link} scale"


def _each(priors: Students) -> list[str]:
    return [
        "flat"
        if np.isinf(scale)
        else f"normal({mean:.4g}, {scale:.4g})"
        if np.isinf(df)
        else f"student({df:g}, {mean:.4g}, {scale:.4g})"
        for df, mean, scale in zip(*priors, strict=True)
    ]
