"""What a level's Σ gives."""

from collections.abc import Callable

import numpy as np

from gllvmjax.arrays import AnyArray, Flags, Floats
from gllvmjax.control import require_choice
from gllvmjax.design.design import INTERCEPT
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.model.model import Model
from gllvmjax.quantities.levels import Level, to_correlation
from gllvmjax.quantities.quantity import FISHER_Z, LOG, LOGIT, Quantity, log_where
from gllvmjax.quantities.shares import Variances

EffectVariances = Callable[[Parameters], Floats]


def sds(level: Level) -> Quantity:
    def sd(parameters: Parameters) -> Floats:
        loadings, unique = level.factors(parameters.theta)
        return np.sqrt(np.sum(loadings**2, axis=-1) + unique)

    return Quantity(sd, {"trait": level.labels}, LOG)


def covariances(level: Level, sigma: Callable[[Parameters], Floats]) -> Quantity:
    first, second = np.triu_indices(len(level.labels))
    labels = {"trait_i": [level.labels[k] for k in first], "trait_j": [level.labels[k] for k in second]}
    return Quantity(
        lambda parameters: sigma(parameters)[..., first, second],
        labels,
        log_where(first == second),
        shaped_by=level.tiers,
    )


def correlations(level: Level, sigma: Callable[[Parameters], Floats]) -> Quantity:
    first, second = np.triu_indices(len(level.labels), 1)
    labels = {"trait_i": [level.labels[k] for k in first], "trait_j": [level.labels[k] for k in second]}
    return Quantity(
        lambda parameters: to_correlation(sigma(parameters))[..., first, second],
        labels,
        FISHER_Z,
        shaped_by=level.tiers,
    )


def communality(level: Level, link_variances: EffectVariances) -> Quantity:
    level.require_split()

    def shared_share(parameters: Parameters) -> AnyArray:
        loadings, unique = level.factors(parameters.theta)
        shared = (loadings**2).sum(-1)
        return shared / (shared + unique + link_variances(parameters))

    return Quantity(shared_share, {"trait": level.labels}, LOGIT, shaped_by=level.tiers)


def find_threshold_traits(model: Model, level: Level) -> Flags:
    """The Bernoulli and ordinal traits with one observation for each of the level's independent groups.

    Their link variance is the unique variance of that level, so by default it belongs to its correlations.
    """
    design = model.design
    if not level.tiers or level.is_constrained or not has_trait_intercepts(level) or level.grouping.of_traits:
        return np.zeros(len(design.traits), dtype=bool)
    is_binary = np.all((design.size == 1) | ~design.observed, axis=0)
    is_threshold = [
        family.is_ordinal or (family.is_binomial and binary)
        for family, binary in zip(design.families, is_binary, strict=True)
    ]
    return np.array(is_threshold) & level.grouping.unreplicated & (level.grouping.relation is None)


def has_trait_intercepts(level: Level) -> bool:
    return level.n_traits == len(level.traits) and INTERCEPT in level.terms


def get_link_variances(model: Model, level: Level, variances: Variances, link_variance: bool | None) -> EffectVariances:
    """Return what the link variance adds to each of the level's effects: for every trait, none, or by default some."""
    require_choice("link_variance", link_variance, (None, True, False))
    if link_variance and not has_trait_intercepts(level):
        raise ValueError(f"link_variance needs an intercept for each trait, which '{level.name}' lacks.")
    traits = find_threshold_traits(model, level) if link_variance is None else np.full(len(level.traits), link_variance)
    if not traits.any():
        return lambda parameters: np.zeros(len(level.labels))
    is_added = np.outer(traits, np.equal(level.terms, INTERCEPT)).ravel()
    return lambda parameters: np.where(is_added, np.repeat(variances.of_link(parameters), len(level.terms), -1), 0)
