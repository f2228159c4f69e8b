"""A guess at the covariance of a Laplace model's parameters, to precondition the optimiser.

Given the random effects, each trait is a regression of its own, with a small block of Fisher
information. Those blocks overstate the curvature along the directions that the effects can absorb
(δΛ = ΛE, δβ = Λe), where it is only about the number of levels. Such directions get units of their own.
"""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np
from scipy import special

from gllvmjax.arrays import AnyArray, Codes, Floats, concatenate, sum_by
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.model.columns import weighted_gram
from gllvmjax.model.linear import Linear
from gllvmjax.model.linear import concatenate as concatenate_linear
from gllvmjax.model.ordination import Axes
from gllvmjax.model.predictor import Predictor
from gllvmjax.model.tiers import Tier
from gllvmjax.optimise.descent import Metric
from gllvmjax.sources.parameters import Range

_LEAST_INFORMATION = 0.02  # bounds the steps along a direction that the data leave free


def guess_metric(likelihood: LaplaceLikelihood, at: Evaluation, ridge: Floats) -> Metric:
    """`ridge` is the curvature that a penalty adds to each parameter."""
    model, theta, weight = likelihood.model, at.theta, likelihood.marginal_weight(at)
    information = _family_information(likelihood, at)
    for tier in model.tiers:
        information += _variance_information(tier, theta, likelihood.level_precision(weight, tier))
        if tier.source_parameter:
            information[tier.of_source.index] = tier.source_parameter.information
    for axes in model.axes.axes if model.axes else ():
        information += _axes_information(likelihood, at, axes, weight)
    if model.coupling:
        information[model.coupling.parameters] = 3 * model.coupling.moments.n_levels
    block, extra = _of_part(likelihood, at, "mean", weight, ridge)
    blocks = [block]
    extra += [
        _turning(tier, theta, model.axes.of(tier) if model.axes else None) for tier in model.tiers if _has_scores(tier)
    ]
    extra += [_stretching(tier, theta, own) for tier in model.tiers if isinstance(own := tier.source_parameter, Range)]
    if model.scale is not None:
        block, directions = _of_part(likelihood, at, "scale", likelihood.scale_weight(), ridge)
        blocks, extra = [*blocks, block], extra + directions
    if model.zero is not None:
        share = special.expit(model.zero(theta))
        weight = 0.7 * share * (1 - share) * model.design.observed
        blocks.append(_block(model.zero.grid, weighted_gram(model.zero.own, weight), ridge))
        extra.append(_shared_directions(model.zero, weight, ridge))
    diagonal = 1 / np.sqrt(information + ridge + _LEAST_INFORMATION)
    for part in model.predictors.present().values():
        diagonal[part.common.index] = 0
    return Metric(diagonal, tuple(block for block in blocks if block[0].size), np.hstack(extra))


def _of_part(
    likelihood: LaplaceLikelihood, at: Evaluation, name: str, weight: Floats, ridge: Floats
) -> tuple[tuple[Codes, Floats], list[Floats]]:
    """The mean's or the scale's blocks, and its extra directions."""
    model, theta = likelihood.model, at.theta
    part = model.free_mean if name == "mean" else getattr(model, name)
    tiers = [tier for tier in model.tiers if (tier.design.in_scale == (name == "scale")).any()]
    # The covariance that the effects add to the coefficients, where no extra direction carries it.
    own_spread = np.zeros((len(model.unit), *[part.own.shape[2]] * 2))
    shared_spread, extra = np.zeros((part.shared.shape[2],) * 2), []
    for tier in tiers:
        own, shared = (_share_of_effects(tier, tier.z_of(name), columns) for columns in (part.own, part.shared))
        extra.append(_shifting(tier, theta, own, part.grid))
        if (relation := tier.design.grouping.relation) and not tier.design.grouping.of_traits:
            # Related effects do not average out, so the traits' means are less sure.
            mean = np.einsum("nk,np->kp", tier.z_of(name).mean(axis=1), part.own.mean(axis=1))[..., None] / len(
                part.own
            )
            extra.append(
                _shifting(
                    tier, theta, mean / np.sqrt(relation.graph.n_independent(tier.of_source(theta)[0])), part.grid
                )
            )
        if tier.design.per_trait and not tier.in_residual:
            own_spread += np.einsum("kt,kpc,kqc->tpq", tier.unique(theta)[0] ** 2, own, own)
        if shared.size:
            variance = (
                tier.variance(theta)
                if name == "mean"
                else np.einsum("aat->at", tier.by_terms(theta))[tier.design.in_scale].sum(axis=0)
            )
            shared_spread += np.mean(variance) / tier.design.n_traits * np.einsum("kpc,kqc->pq", shared, shared)
    scored = [
        tier
        for tier in model.tiers_with_loadings
        if _has_scores(tier) and (tier.design.in_scale == (name == "scale")).any()
    ]
    block = _block(*_regressions(likelihood, at, name, part, scored, weight), ridge, own_spread)
    return block, [*extra, _shared_directions(part, weight, ridge, shared_spread)]


def _has_scores(tier: Tier) -> bool:
    return tier.design.per_trait and tier.design.rank > 0


def _regressions(
    likelihood: LaplaceLikelihood, at: Evaluation, name: str, part: Predictor, tiers: Sequence[Tier], weight: Floats
) -> tuple[Linear, Floats]:
    """Each trait's coefficients on its own columns and on the scores, and their information."""
    columns, coefficients, unseen = [part.own], [part.grid], [np.zeros(part.own.shape[2])]
    for tier in tiers:
        terms = tier.design.in_scale == (name == "scale")
        by_row, uncertainty = _scores(likelihood, at, tier)
        columns.append((tier.z[..., terms, None] * by_row[:, None, None]).reshape(*tier.z.shape[:2], -1))
        coefficients.append(
            tier.loadings.rearranged(itemgetter((0, terms)))
            .rearranged(np.matrix_transpose)
            .reshape(-1, tier.design.n_traits)
        )
        unseen.append(np.tile(uncertainty, terms.sum()))
        axes = likelihood.model.axes and likelihood.model.axes.of(tier)
        if axes and (roots := axes.roots) and tier.design.quadratic == "trait":
            columns.append(-2 * (by_row**2 + uncertainty)[:, None] * roots(at.theta).T)
            coefficients.append(roots)
            unseen.append(1 / np.sqrt(np.full(tier.mode.rank, len(by_row))))
    uncertain = weight.sum(axis=0)[:, None, None] * np.diag(np.concatenate(unseen))
    return concatenate_linear(coefficients, axis=0), weighted_gram(concatenate(columns), weight) + uncertain


def _scores(likelihood: LaplaceLikelihood, at: Evaluation, tier: Tier) -> tuple[Floats, Floats]:
    """At each row, and their variance given the data."""
    ordination, uncertainty = likelihood.model.axes, np.zeros(tier.mode.rank)
    by_row: AnyArray = 0.0
    if tier in likelihood.plan.arrangement.places:
        scores = likelihood.effects_of(at, tier)[:, : tier.mode.rank]
        # The scores' variance is one, and what their modes lack of it is their uncertainty.
        by_row, uncertainty = scores[tier.design.grouping.codes], np.clip(1 - np.mean(scores**2, axis=0), 0.02, 1)
    if ordination and (axes := ordination.of(tier)):
        by_row = by_row + ordination.x @ axes.slopes(at.theta)
    return by_row, uncertainty


def _axes_information(likelihood: LaplaceLikelihood, at: Evaluation, axes: Axes, weight: Floats) -> AnyArray:
    """On the scores' slopes, and on tolerances."""
    scores, size = _scores(likelihood, at, axes.tier)[0][:, :, None], len(at.theta)
    slope, information = axes.tier.loadings(at.theta)[0, 0].T + 0 * scores, np.zeros(size)
    if axes.roots:
        roots = axes.roots(at.theta)
        slope = slope - 2 * scores * roots**2
        by_root = np.einsum("nt,nkt->kt", weight, (2 * scores**2 * roots) ** 2) * axes.roots.weight**2
        information += np.bincount(axes.roots.index.ravel(), (by_root + np.sqrt(by_root + 1)).ravel(), size)
    seen = np.einsum("nt,nkt->k", weight, slope**2)
    seen = seen / (1 + axes.is_random * seen / axes.tier.design.grouping.n_levels)
    return information + np.bincount(axes.slopes.index.ravel(), (seen * axes.slopes.weight).ravel(), size)


def _family_information(likelihood: LaplaceLikelihood, at: Evaluation) -> Floats:
    model, information = likelihood.model, np.zeros(len(at.theta))
    if any(family.parameters for family, _ in model.groups):
        weight = np.abs(likelihood.by_cell(at, "weight"))
        for family, traits, cells in model.cells(at.theta, likelihood.by_cell(at, "eta")):
            for index, found in zip(
                model.phi.index[:, traits], family.information(cells, weight[:, traits]), strict=False
            ):
                information[index] = found
    return information


def _block(entries: Linear, gram: Floats, ridge: Floats, spread: Floats | None = None) -> tuple[Codes, Floats]:
    """`entries` is columns × traits. `spread` adds to the covariance of the first columns."""
    index, scale = entries.index.T, entries.weight.T
    information = gram * scale[:, None] * scale[:, :, None] + (ridge[index] + _LEAST_INFORMATION)[:, None] * np.eye(
        index.shape[1]
    )
    covariance = np.linalg.inv(information)
    if spread is not None:
        size = spread.shape[1]
        inverse = np.divide(1, scale[:, :size], out=np.zeros((len(scale), size)), where=scale[:, :size] != 0)
        covariance[:, :size, :size] += spread * inverse[:, None] * inverse[:, :, None]
    return np.where(scale != 0, index, len(ridge)), np.linalg.cholesky(covariance)


def _shared_directions(part: Predictor, weight: Floats, ridge: Floats, spread: Floats | float = 0.0) -> Floats:
    """The shared coefficients, with the changes in each trait's own that make up for them."""
    if not part.common.shape[0]:
        return np.zeros((len(ridge), 0))
    information, on_own = shared_information(part, weight)
    prior = (ridge[part.common.index] + _LEAST_INFORMATION) / part.common.weight**2
    root = np.linalg.cholesky(np.linalg.inv(information + np.diag(prior)) + spread)
    return _directions(part.common, root, len(ridge)) - _directions(
        part.grid, (on_own @ root).swapaxes(0, 1), len(ridge)
    )


def shared_information(part: Predictor, weight: Floats) -> tuple[Floats, Floats]:
    """That on the shared columns once the traits' own are fitted, and their regression on those."""
    own, shared = part.own, part.shared
    if not shared.shape[2]:
        return np.zeros((0, 0)), np.zeros((weight.shape[1], own.shape[2], 0))
    whole = weighted_gram(shared, weight.sum(axis=1, keepdims=True) if shared.shape[1] == 1 else weight).sum(axis=0)
    crossed = np.einsum("nt,nta,nts->tas", weight, own, shared, optimize=True) * (part.grid.weight != 0).T[:, :, None]
    on_own = np.linalg.solve(part.information(weight) + 1e-9 * np.eye(own.shape[2]), crossed)
    return whole - np.tensordot(crossed, on_own, axes=([0, 1], [0, 1])), on_own


def _variance_information(tier: Tier, theta: Floats, precision: Floats) -> AnyArray:
    """On the parameters that are not regression coefficients: as if each level's effect were seen with noise."""
    n, regressed = tier.design.grouping.n_levels, _has_scores(tier)
    loadings, unique = tier.loadings(theta)[0], tier.unique(theta)[0] * np.linalg.norm(tier.basis, axis=0)[:, None]
    variance = unique**2 + (0 if regressed else np.sum(loadings**2, axis=2))
    # The weights of the rows allow for their own ψ already.
    total = 1 / np.maximum(precision, 1e-8) + variance - (unique**2 if tier.in_residual else 0)
    by_effect = (2 * n * variance / total**2 + np.sqrt(n) / total) * tier.scale.reshape(total.shape) ** 2
    information: AnyArray = np.bincount(
        tier.unique.index.ravel(), (by_effect * (tier.unique.weight != 0)).ravel(), len(theta)
    )
    if not regressed:
        information = (
            information + np.bincount(tier.loadings.index.ravel(), np.repeat(by_effect, tier.mode.rank), len(theta)) / 2
        )
    return information


def _share_of_effects(tier: Tier, z: Floats, columns: Floats) -> Floats:
    """A root of the covariance that unit effects give the coefficients: terms × columns × directions."""
    n_terms, n_columns = tier.z.shape[2], columns.shape[2]
    if not n_columns:
        return np.zeros((n_terms, 0, 0))
    if tier.design.grouping.of_traits:
        n_traits = tier.design.grouping.n_levels
        by_level = (
            np.einsum("nta,ntc->tac", z, columns).reshape(-1, n_terms * n_columns)
            * np.ones((n_traits, 1))
            / (len(columns) * n_traits)
        )
    else:
        products = (z.mean(axis=1)[:, :, None] * columns.mean(axis=1)[:, None]).reshape(len(columns), -1)
        by_level = sum_by(tier.design.grouping.codes, products) / len(columns)
    strength, axes = np.linalg.eigh(by_level.T @ by_level)
    kept = strength > 1e-3 * strength[-1]
    return (axes[:, kept] * np.sqrt(strength[kept])).reshape(n_terms, n_columns, -1)


def _shifting(tier: Tier, theta: Floats, share: Floats, grid: Linear) -> Floats:
    """δβ = Λe."""
    loadings = (tier.loadings if tier.design.per_trait and tier.design.is_plain else tier.factor())(theta)[0]
    changes = np.einsum("kpc,ktj->ptcj", share, loadings * np.ones((grid.shape[1], 1)))
    return _directions(grid, changes.reshape(*grid.shape, share.shape[2] * loadings.shape[2]), len(theta))


def _turning(tier: Tier, theta: Floats, axes: Axes | None) -> Floats:
    """δΛ = ΛE, for symmetric E: the others are rotations, which change nothing."""
    loadings, rank = tier.loadings(theta), tier.mode.rank

    first, second = np.triu_indices(rank)
    mixing, each = np.zeros((rank, rank, len(first))), np.arange(len(first))
    mixing[first, second, each] = mixing[second, first, each] = 1 / np.sqrt(
        np.where(first == second, 2, 4) * tier.design.grouping.n_levels
    )
    directions = _directions(tier.loadings, np.tensordot(loadings, mixing, 1), len(theta))
    if axes:  # the scores' means shrink as the loadings grow, and the humps narrow
        directions -= _directions(axes.slopes, np.tensordot(axes.slopes(theta), mixing, 1), len(theta))
        if axes.roots:
            directions += _directions(
                axes.roots, axes.roots(theta)[..., None] * mixing.diagonal().T[:, None], len(theta)
            )
    return directions


def _stretching(tier: Tier, theta: Floats, parameter: Range) -> Floats:
    """A longer range with more variance leaves the differences between neighbours as they were."""
    direction = np.zeros((len(theta), 1))
    direction[tier.parameters, 0], direction[tier.of_source.index] = parameter.smoothness * theta[tier.parameters], 1
    return direction / np.sqrt(
        parameter.smoothness * tier.n_factors * parameter.n_independent(tier.of_source(theta)[0])
    )


def _directions(entries: Linear, changes: Floats, n_parameters: int) -> Floats:
    directions, free = np.zeros((n_parameters, changes.shape[-1])), entries.weight != 0
    directions[entries.index[free]] = changes[free] / entries.weight[free][:, None]
    return directions
