"""Match what a `Prior` names to a model's parameters, and fill in the defaults that follow the data's scale."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.design.design import RESIDUAL
from gllvmjax.design.rows import Rows
from gllvmjax.errors import listing
from gllvmjax.families.links import LINKS
from gllvmjax.model.model import Model, coefficient_name
from gllvmjax.model.tiers import Tier
from gllvmjax.priors.density import Priors, Students, TierPrior
from gllvmjax.priors.prior import MatrixF, Prior, Student
from gllvmjax.sources.parameters import SourceParameter

WIDTH = 2.5  # of a default, in a trait's SDs, or in units of a log or logit scale
DF = 3.0


def resolve(prior: Prior, model: Model, estimates: Floats | None = None) -> Priors:
    """Given the coefficients' `estimates`, what is not stated gets a default. Otherwise it is flat."""
    tiers = model.covariance_tiers
    unit = _units(model) * (np.inf if estimates is None else 1)
    for name in ("sd", "loadings", "correlation", "covariance", "range", "rho"):
        given, applies = getattr(prior, name), [tier for tier in tiers if _applies(name, tier, model)]
        known = {key for tier in applies for key in _names(tier, model)}
        if unknown := [repr(key) for key in given if key not in known] if isinstance(given, Mapping) else []:
            hint = " Under scale=, the residual SD's is coefficients={'scale': ...}." * (model.design.scale is not None)
            able = listing(sorted({repr(tier.name) for tier in applies})) or "no level"
            raise ValueError(f"The prior on {name} names {listing(unknown)}, but only {able} can take one.{hint}")
        if given is not None and not applies:
            raise ValueError(f"No tier of this model can take a prior on {name}.")
    return Priors(
        _of_coefficients(prior.coefficients, model, unit, estimates),
        [_of_tier(prior, tier, model, unit) for tier in tiers],
        list(_of_sources(prior, model, with_defaults=estimates is not None)),
    )


def _of_sources(prior: Prior, model: Model, with_defaults: bool) -> Iterator[tuple[Tier, SourceParameter, Students]]:
    for tier in {tier.name: tier for tier in model.tiers}.values():
        if parameter := tier.source_parameter:
            stated = _stated(getattr(prior, parameter.name), _names(tier, model))
            if np.isfinite(stated.scale) if stated else with_defaults:
                yield tier, parameter, _students([stated], *parameter.prior)


def _units(model: Model) -> Floats:
    design = model.design
    spread = np.nanstd(np.where(design.observed, design.y - design.offset, np.nan), axis=0)
    return np.where(design.measured, spread, 1.0)


def _names(tier: Tier, model: Model) -> list[Hashable]:
    is_residual = tier.name in model.design.residual_holder or bool(model.coupling and model.coupling.name == tier.name)
    return [
        tier.name,
        *(role for role, name in model.design.roles.items() if name == tier.name),
        *[RESIDUAL] * is_residual,
    ]


def _applies(name: str, tier: Tier, model: Model) -> bool:
    is_dep, has_sd = tier.design.mode == "dep", tier is not model.coupling
    return {
        "sd": has_sd and (is_dep or bool(len(tier.distinct_variances))),
        "loadings": has_sd and bool(tier.design.rank),
        "correlation": is_dep and tier.mode.size > 1,
        "covariance": has_sd and is_dep,
        **({tier.source_parameter.name: True} if tier.source_parameter else {}),
    }.get(name, False)


def _stated(given: Any, keys: Sequence[Hashable]) -> Any:
    return next((given[key] for key in keys if key in given), None) if isinstance(given, Mapping) else given


def _students(stated: Sequence[Student | None], df: float, mean: AnyArray, scale: AnyArray) -> Students:
    defaults = np.broadcast_arrays(df, mean, scale, np.zeros(len(stated)))[:3]
    rows = [
        default if one is None else (one.df, one.mean, one.scale)
        for one, default in zip(stated, zip(*defaults, strict=True), strict=True)
    ]
    return Students(*np.reshape(rows, (-1, 3)).T)


def _of_coefficients(given: Any, model: Model, unit: Floats, estimates: Floats | None) -> Students:
    n_traits = len(unit)
    keys = [[coefficient_name(*label, n_traits), coefficient_name(*label, 1), label[0]] for label in model.labels]
    if (
        unknown := [repr(key) for key in given if not any(key in own for own in keys)]
        if isinstance(given, Mapping)
        else []
    ):
        terms = listing(dict.fromkeys(repr(own[1]) for own in keys), 20)
        raise ValueError(f"The prior names {listing(unknown)}, but the model's terms are {terms}.")
    mean, scale = (0.0, np.inf) if estimates is None else _coefficient_defaults(model, unit, estimates)
    return _students([_stated(given, own) for own in keys], DF, mean, scale)


def _coefficient_defaults(model: Model, unit: Floats, estimates: Floats) -> tuple[Floats, Floats]:
    """Centred on the model without covariates. The width is the standard error that one observation would give."""
    design, size = model.design, len(estimates)
    rows, trait = Rows.of(design, []), np.nonzero(design.observed)[1]
    fitted, gram, score = (
        model.fixed_parts(estimates, replace(rows, offset=0 * rows.offset)),
        np.zeros((size, size)),
        np.zeros(size),
    )
    for name in design.parts.present():
        level = np.mean(getattr(fitted, name), axis=0, where=design.observed)
        is_share = [name == "zero" or (name == "mean" and family.link in LINKS) for family in design.families]
        weight = 1 / (design.observed.sum(axis=0) * (unit if name == "mean" else 1) ** 2)[trait]
        columns = model.columns_at_cells(name)
        gram += (columns.T @ columns.multiply(weight[:, None])).toarray()
        score += columns.T @ (weight * np.where(is_share, np.clip(level, -3, 3), level)[trait])
    norm = np.sqrt(np.diag(gram))
    covariance = np.linalg.inv(gram / np.outer(norm, norm)) / np.outer(norm, norm)
    return covariance @ score, WIDTH * np.sqrt(np.diag(covariance))


def _of_tier(prior: Prior, tier: Tier, model: Model, unit: Floats) -> TierPrior:
    def stated(name: str) -> Any:
        return _stated(getattr(prior, name), _names(tier, model)) if _applies(name, tier, model) else None

    size, of_traits = tier.mode.size, unit if tier.design.per_trait else unit.min(keepdims=True)
    unitless = tier.design.in_scale[:, None] | (tier is model.coupling)
    scale = (
        np.where(unitless & np.isfinite(of_traits), 1, of_traits)
        * np.linalg.norm(np.linalg.inv(tier.basis), axis=1)[:, None]
    )
    lkj = stated("correlation")
    return TierPrior(
        tier,
        _students([stated("sd")] * size, DF, 0.0, WIDTH * scale.ravel()),
        _students([stated("loadings")] * size, DF, 0.0, scale.ravel()),
        lkj.shape if lkj else 1.0,
        _matrix_f(stated("covariance"), tier),
    )


def _matrix_f(prior: MatrixF | None, tier: Tier) -> MatrixF | None:
    if prior is None:
        return None
    size, scale = tier.mode.size, np.asarray(prior.scale, dtype=float)
    scale = scale * np.eye(size) if scale.ndim == 0 else scale
    if scale.shape != (size, size) or not np.allclose(scale, scale.T) or not np.linalg.eigvalsh(scale)[0] > 0:
        raise ValueError(
            f"The matrix-F scale for '{tier.name}' is a positive number, or a {size} x {size} covariance matrix."
        )
    if not prior.nu > size - 1:
        raise ValueError(f"'{tier.name}' has {size} effects, so its matrix-F prior needs nu above {size - 1}.")
    return replace(prior, scale=scale[np.ix_(tier.by_trait_position, tier.by_trait_position)])
