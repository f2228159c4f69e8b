"""Moment estimates of each tier's covariance. They set the parameters' scales and their starts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gllvmjax.arrays import Floats, is_nested, sum_by
from gllvmjax.design.design import TierDesign
from gllvmjax.design.identify import same_levels
from gllvmjax.model.axes import Moments

_RIDGE = 1e-8
_LEAST_SHARE = 1e-14  # of a trait's variance that is left for the residual


@dataclass(frozen=True)
class _LevelFit:
    """Least squares within each level of one tier."""

    effects: Floats  # levels × terms × traits
    noise: Floats  # their variances, for residuals of variance one
    fitted: Floats
    df: Floats  # used, for each trait


def estimate_moments(
    tiers: Sequence[TierDesign], designs: Sequence[Floats], residual: Floats, weight: Floats
) -> tuple[list[Moments], Moments]:
    """Peel the tiers off the residuals, coarsest first. Returns their moments, and those of what is left."""
    observed = weight > 0
    pairs = (
        observed.T.astype(float) @ observed.astype(float) if not observed.all() else np.full((1, 1), float(len(weight)))
    )
    n_obs = np.broadcast_to(np.diag(pairs), weight.shape[1])
    root = np.sqrt(weight)

    def covariance(residual: Floats, df: Floats) -> Floats:
        weighted = residual * root
        return weighted.T @ weighted / np.maximum(pairs, 1) * np.sqrt(np.outer(n_obs / df, n_obs / df))

    df = n_obs
    left = covariance(residual, df)
    least = np.diag(_LEAST_SHARE * np.diag(left))
    found: dict[int, Moments] = {}
    peeled: list[tuple[TierDesign, Floats]] = []
    for k in sorted(range(len(tiers)), key=lambda k: (tiers[k].grouping.n_levels, tiers[k].per_trait)):
        tier = tiers[k]
        if tier.is_row_level:
            continue
        if twins := [j for j in found if _are_twins(tiers[j], tier)]:
            found[k] = found[twins[0]]  # as for an animal's genes and its environment
            continue
        fit = _fit_levels(tier, designs[k], residual, weight if tier.per_trait else weight / np.diag(left))
        gone = max((used for outer, used in peeled if _contains(outer, tier)), key=np.sum, default=0 * fit.df)
        new_df = np.maximum(fit.df - gone, 0.1 * fit.df)
        # Where the levels use up a trait's observations, call half of its variance noise.
        saturated = (df - new_df < 0.05 * df) | (fit.df > 0.95 * n_obs)
        residual = np.where(saturated, residual * np.sqrt(0.5), residual - fit.fitted) * observed
        df = np.where(saturated, df, df - new_df)
        before, left = left, covariance(residual, df) + least
        noise = left if tier.per_trait else np.mean(np.diag(left) / np.diag(before)).reshape(1, 1)
        found[k] = _level_moments(
            fit, noise, new_df.sum() / fit.df.sum(), np.diag(before) if tier.per_trait else np.diag(before).mean()
        )
        peeled.append((tier, fit.df))
    rows = Moments(left, np.zeros_like(left), float(df.mean()))
    # A row-level tier without a diagonal has the residual as its noise.
    beside = Moments(left, np.diag(np.diag(left)) / 2, rows.n_levels)
    return [found.get(k, rows if tier.has_diagonal else beside) for k, tier in enumerate(tiers)], rows


def _contains(outer: TierDesign, inner: TierDesign) -> bool:
    return set(outer.terms) <= set(inner.terms) and is_nested(inner.grouping.codes, outer.grouping.codes)


def _are_twins(first: TierDesign, second: TierDesign) -> bool:
    """Only a source tells them apart."""
    alike = (first.terms, first.per_trait) == (second.terms, second.per_trait)
    return alike and not (first.is_plain and second.is_plain) and same_levels(first.grouping, second.grouping)


def _fit_levels(tier: TierDesign, z: Floats, residual: Floats, weight: Floats) -> _LevelFit:
    codes, n_terms, n_traits = tier.grouping.codes, z.shape[2], residual.shape[1]
    weighted = z * weight[:, :, None]
    gram = np.stack([sum_by(codes, weighted * z[:, :, [a]]) for a in range(n_terms)], axis=-1)
    score = sum_by(codes, weighted * residual[:, :, None])
    if not tier.per_trait:
        gram, score = gram.sum(axis=1, keepdims=True), score.sum(axis=1, keepdims=True)
    ridge = _RIDGE * np.einsum("ltaa->t", gram)[:, None, None] / len(gram) + 1e-300
    gram = gram + ridge * np.eye(n_terms)
    inverse = 1 / gram if n_terms == 1 else np.linalg.inv(gram)
    effects = np.einsum("ltab,ltb->lta", inverse, score)
    noise = np.einsum("ltaa->lta", inverse)
    df = np.einsum("lta->t", 1 - ridge[:, :, 0] * noise) / (1 if tier.per_trait else n_traits)
    fitted = np.einsum("nta,nta->nt", z, effects[codes]) + np.zeros(n_traits)
    return _LevelFit(effects.mT, noise.mT, fitted, df + np.zeros(n_traits))


def _level_moments(fit: _LevelFit, residual: Floats, free_share: float, available: Floats) -> Moments:
    """`free_share` is how much of the levels' variation the coarser tiers have not already taken.

    `available` is the variance of each trait that they left.
    """
    n_levels, n_terms, _ = fit.effects.shape
    noise = fit.noise.reshape(n_levels, -1)
    # Levels with little data count for little, and those with none for nothing.
    trust = 1 / (noise + 1 / np.mean(1 / noise, axis=0))
    effects = fit.effects.reshape(n_levels, -1) * trust
    total = effects.T @ effects / (trust.T @ trust) / free_share
    spread = np.sqrt(np.sum(trust**2 * noise, axis=0) / np.sum(trust**2, axis=0))
    noise = np.kron(np.eye(n_terms), residual) * np.outer(spread, spread)
    total += np.diag(np.maximum(np.diag(noise) - np.diag(total), 0))
    # Where the terms hardly vary within levels the estimates are wild, and say nothing but this bound.
    bound = 4 * np.resize(available, len(total))
    wild = np.diag(total) > bound
    tame = np.outer(~wild, ~wild)
    total, noise = total * tame + np.diag(wild * bound / 4), noise * tame + np.diag(wild * bound / 5)
    return Moments(total, noise, max(n_levels * free_share, 1.0))
