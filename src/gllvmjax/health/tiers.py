"""Health checks on each covariance tier."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from gllvmjax.arrays import Flags, Floats
from gllvmjax.errors import counted, listing
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.health.check import FAIL, NO_ACTION, PASS, WARN, Check
from gllvmjax.health.sources import check_source
from gllvmjax.model.modes import Latent
from gllvmjax.model.tiers import Tier, free_rotations
from gllvmjax.quantities.levels import Level

_SINGULAR = 1e-6  # the smallest eigenvalue of a standardised Σ that is not zero
FEWEST_LEVELS = 5


def check_level(fitted: Fitted, level: Level) -> Iterator[Check]:
    yield _boundary(level, fitted.theta)
    n_levels = level.grouping.n_levels
    fewest = max(FEWEST_LEVELS, *(tier.mode.rank + 1 for tier in level.tiers))
    if n_levels < fewest:
        yield Check(
            f"few_levels_{level.name}", WARN, n_levels, fewest,
            f"'{level.name}' has only {n_levels} levels, so its covariance is poorly known.",
            "Consider it as a fixed effect, or give it a simpler covariance.",
        )  # fmt: skip
    yield from check_source(level.tiers[0], fitted.theta)
    for tier in level.tiers:
        if isinstance(tier.mode, Latent) and tier.mode.rank:
            if tier.mode.unique:
                yield _collapsed(level, tier, fitted.theta)
            if tier.design.pins is not None or tier.design.quadratic:
                yield _settled(level, tier)
                continue
            yield _rank(fitted, level, tier, tier.mode)
            yield _empty_axes(fitted, level, tier, tier.mode)
            yield Check(
                f"rotation_convention_{level.name}", PASS, tier.mode.rank, np.nan,
                f"The loadings are determined only up to {'sign' if tier.mode.rank == 1 else 'rotation'}. "
                "Covariances, correlations, communalities and repeatabilities do not depend on it.",
                "Compare fits by their covariances, and say which rotation you used when you report loadings or "
                "scores.",
            )  # fmt: skip


def check_determined(fitted: Fitted, level: Level) -> Iterator[Check]:
    """Fails where the likelihood is flat along a direction that changes the level's Σ."""
    if not fitted.optimum.curvature.flat.size:
        return
    moved = np.zeros((len(level.labels),) * 2, dtype=bool)
    for tier in level.tiers:
        factor = tier.standardised_factor(fitted.theta)
        own = np.zeros((tier.mode.size,) * 2, dtype=bool)
        for direction in fitted.optimum.curvature.flat.T:
            change = factor @ tier.standardised_factor(direction).T
            own |= _is_real_change(change + change.T, tier)
        position = level.positions(tier)
        moved |= position @ own @ position.T > 0
    if moved.any():
        entries = [
            f"the variance of {level.labels[i]}"
            if i == j
            else f"the covariance of {level.labels[i]} and {level.labels[j]}"
            for i, j in zip(*np.nonzero(np.triu(moved)), strict=True)
        ]
        yield Check(
            f"undetermined_{level.name}", FAIL, len(entries), 0,
            f"At '{level.name}' the data do not determine {listing(entries, 4)}: other values fit equally well.",
            "Do not report these entries. Simplify the tier, or check that its traits are ever measured "
            "together and its slopes vary within levels.",
        )  # fmt: skip


def _is_real_change(change: Floats, tier: Tier) -> Flags:
    """A direction has about one standard error's length, and 1/√n is the size of one."""
    return np.abs(change) > 0.02 / np.sqrt(tier.moments.n_levels)


def _boundary(level: Level, theta: Floats) -> Check:
    found = []
    for tier in level.tiers:
        position = level.positions(tier)
        names = [level.labels[k] for k in position.argmax(axis=0)] if tier.design.per_trait else list(tier.design.terms)
        loadings, unique = tier.standardised(theta)
        free = tier.unique.weight.ravel() != 0
        absent = ~loadings.any(axis=1) & (unique == 0) & (free | bool(tier.mode.rank))
        if absent.any():
            found.append(f"no variance for {listing(list(compress(names, absent)))}")
        explained = free & (unique == 0) & ~absent
        if explained.any():
            found.append(f"no unique variance for {listing(list(compress(names, explained)))}")
        rank = int(np.sum(np.linalg.svd(loadings, compute_uv=False) ** 2 > _SINGULAR)) if loadings.size else 0
        if tier.design.mode == "dep" and rank < (~absent).sum():
            found.append(
                "a correlation of -1 or 1"
                if (~absent).sum() == 2
                else f"a singular covariance matrix, of rank {rank} in {len(absent)}"
            )
    if not found:
        return Check(
            f"boundary_{level.name}", PASS, 0, 0, "No variance is at zero and no correlation at -1 or 1.", NO_ACTION
        )
    return Check(
        f"boundary_{level.name}", WARN, len(found), 0,
        f"The estimate at '{level.name}' is on a boundary: {'; '.join(found)}.",
        "This is a valid optimum. What lies on the boundary has no Wald interval: use method='profile', "
        "or simplify the tier.",
    )  # fmt: skip


def _collapsed(level: Level, tier: Tier, theta: Floats) -> Check:
    at_zero = (tier.unique.weight != 0).ravel() & (tier.standardised(theta)[1] == 0)
    names = [level.labels[k] for k in level.positions(tier).argmax(axis=0)[at_zero]]
    if not names:
        return Check(f"collapsed_psi_{level.name}", PASS, 0, 0, "Every unique variance is above zero.", NO_ACTION)
    return Check(
        f"collapsed_psi_{level.name}", WARN, len(names), 0,
        f"At '{level.name}', the unique variance is zero for {listing(names)}.",
        "The total covariance is identified. If many are zero, lower d or use unique = FALSE.",
    )  # fmt: skip


def _rank(fitted: Fitted, level: Level, tier: Tier, mode: Latent) -> Check:
    status, action = PASS, NO_ACTION
    message = f"The largest rank that can be identified is {mode.identified_rank}."
    flat = fitted.optimum.curvature.flat.T
    unique = tier.standardised(fitted.theta)[1]
    if tier.has_too_many_axes:
        status = WARN
        message = (
            f"With d = {mode.rank}, '{level.name}' has {mode.free_parameters()} parameters for a covariance matrix of "
            f"{mode.size * (mode.size + 1) // 2} entries. The total covariance is identified, but not its split "
            "into shared "
            f"and unique. {message}"
        )
        action = f"Use d = {mode.identified_rank} or less, or dep() for the total alone."
    elif any(_is_real_change(2 * unique * tier.standardised(direction)[1], tier).any() for direction in flat):
        status = WARN
        message = f"An axis of '{level.name}' rests on too few traits to be told from their unique variances."
        action = "Report the total covariance, and lower d before you read loadings or communalities."
    return Check(f"identified_rank_{level.name}", status, mode.rank, mode.identified_rank, message, action)


def _settled(level: Level, tier: Tier) -> Check:
    n_turns = 0 if tier.design.pins is None else free_rotations(tier.design.pins)
    if not n_turns:
        message = "The pins or the humps settle the axes, so they are reported as fitted."
        return Check(f"rotation_convention_{level.name}", PASS, 0, 0, message, NO_ACTION)
    return Check(
        f"rotation_convention_{level.name}", WARN, n_turns, 0,
        f"The pins leave {counted(n_turns, 'rotation')} of the axes free. The covariance is identified, but not "
        "the free loadings.",
        "Pin more loadings at zero.",
    )  # fmt: skip


def _empty_axes(fitted: Fitted, level: Level, tier: Tier, mode: Latent) -> Check:
    supported = int(np.max(np.flatnonzero(fitted.axis_strengths(tier) > 1), initial=-1)) + 1
    if supported == mode.rank:
        return Check(f"empty_axes_{level.name}", PASS, 0, 0, "Every axis holds more than noise would.", NO_ACTION)
    empty = [f"LV{k + 1}" for k in range(supported, mode.rank)]
    return Check(
        f"empty_axes_{level.name}", WARN, len(empty), 0,
        f"'{level.name}' has {counted(len(empty), 'empty axis', 'empty axes')}, holding no more than noise "
        f"would: {listing(empty)} of the principal axes.",
        f"Refit with d = {supported} and compare the BIC. Do not interpret the empty axes.",
    )  # fmt: skip
