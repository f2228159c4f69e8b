"""Starts for a Laplace model, from least squares on the response as its link sees it."""

import numpy as np
from scipy import special

from gllvmjax.arrays import Floats
from gllvmjax.families.scaled import Scaled
from gllvmjax.model.axes import Moments
from gllvmjax.model.laplace import LaplaceModel, working_response
from gllvmjax.model.model import Model
from gllvmjax.model.predictor import Predictor
from gllvmjax.model.tiers import Tier

_LEAST_VARIANCE = 0.04
_FEW_TO_AN_AXIS = 7
_FIRST_HUMP = 0.4


class Starts:
    def __init__(self, model: LaplaceModel, y: Floats) -> None:
        self._model = model
        working, shift = working_response(model.design, y)
        self.first = np.zeros(model.n_theta)
        self.first[model.mean.parameters] = model.mean.least_squares(working)
        seen = ~np.isnan(working)
        residual = np.where(seen, working - model.mean(self.first), 0.0)
        # The model without covariates: the centre of a penalty.
        self.plain = np.zeros(model.n_theta)
        self.plain[model.mean.parameters] = model.mean.least_squares(
            np.where(seen, np.nanmean(working, axis=0) + shift, np.nan)
        )
        self.first[model.mean.parameters] += model.mean.least_squares(np.where(seen, shift, np.nan))
        if model.zero is not None:
            share = np.sum((y == 0) & model.design.observed, axis=0) / model.design.observed.sum(axis=0)
            share = np.clip(
                share * np.where([family.is_zero_inflated for family in model.design.families], 0.5, 1), 0.03, 0.97
            )
            self.first[model.zero.parameters] = model.zero.least_squares(
                np.where(model.design.observed, np.log(share / (1 - share)), np.nan)
            )
            self.plain[model.zero.parameters] = self.first[model.zero.parameters]

        self._effects: dict[Tier, Floats] = {}
        # What the covariates in lv explain, of which the axes then take what they can.
        self._explained = (
            (model.mean(self.first) - model.free_mean(self.first)) * seen if model.design.lv else 0 * residual
        )
        residual = residual + self._explained
        if model.axes and (axes := model.axes.constrained):
            strength, directions = _principal_axes(self._explained / model.unit, axes.tier.mode.rank)
            self.first[axes.tier.loadings.index] = directions * np.sqrt(np.maximum(strength, _LEAST_VARIANCE))
            residual = residual - self._explained / model.unit @ directions @ directions.T * model.unit * seen
        for tier in sorted(model.tiers, key=lambda tier: (tier.design.grouping.n_levels, tier.design.per_trait)):
            residual = self._start_tier(tier, residual, seen)
        self._start_axes(self.first)
        self._start_humps(y, working + shift, seen)
        variance = np.maximum(np.sum(residual**2, axis=0) / seen.sum(axis=0), 1e-4 * model.unit**2)
        for family, traits in model.groups:
            for index, value in zip(model.phi.index[:, traits], family.start(variance[traits]), strict=False):
                self.first[index] = value
        if model.scale is not None:
            self._start_scale(model.scale, residual, variance, seen)

    def another(self, rng: np.random.Generator) -> Floats:
        """With loadings from random scores, dealt to the levels in an order that the data set."""
        theta = self.first.copy()
        for tier, effects in self._effects.items():
            loadings, unique = tier.standardised(theta)
            if tier.design.rank:
                order = np.argsort(np.argsort(np.sum(effects**2, axis=1) + np.sum((effects @ loadings) ** 2, axis=1)))
                scores = rng.standard_normal((len(effects), tier.mode.rank))[order]
                found = effects.T @ scores
                loadings = found * (0.5 * np.linalg.norm(loadings) / max(np.linalg.norm(found), 1e-12))
            else:
                loadings, unique = (part * np.exp(rng.uniform(-1, 1)) for part in (loadings, unique))
            theta[tier.parameters] = tier.pack(loadings, unique)
        self._start_axes(theta, rng)
        return theta

    def rival_traits(self) -> list[tuple[Tier, int]]:
        """With few traits to an axis, any one whose own noise an axis could take over makes a local optimum."""
        model = self._model
        has_noise = np.array([bool(family.parameters) and not family.is_ordinal for family in model.design.families])
        found = []
        for tier, effects in self._effects.items():
            if tier.design.per_trait and tier.mode.size <= _FEW_TO_AN_AXIS * tier.design.rank:
                own = (tier.unique.weight != 0) | (
                    (has_noise | model.design.gaussian) & tier.design.grouping.unreplicated
                )
                found += [(tier, int(k)) for k in np.argsort(-np.var(effects, axis=0)) if own.ravel()[k]]
        return found

    def through(self, tier: Tier, effect: int, best: Floats) -> Floats:
        """The best fit so far, with its least supported axis replaced by one that runs through this effect."""
        model, theta = self._model, np.where(self._model.nearly_zero(best, 0.3), self.first, best)
        loadings, unique = tier.standardised(theta)
        # Each trait counts alike, so that an axis which rests on one trait is the one to go.
        directions = loadings / np.sqrt(np.sum(loadings**2, axis=1, keepdims=True) + 0.1)
        loadings = loadings @ np.linalg.svd(directions, full_matrices=False)[2].T
        loadings[:, -1] *= 0.1
        loadings[effect, -1], unique[effect] = max(np.std(self._effects[tier][:, effect]), 0.7), 0.1
        theta[tier.parameters] = tier.pack(loadings, unique)
        t = effect % len(model.unit)
        if tier.design.grouping.unreplicated[t]:
            for parameter, index in zip(model.design.families[t].parameters[:1], model.phi.index[:, t], strict=False):
                theta[index] = 0.15 if parameter.limit else theta[index]
        return theta

    def _start_axes(self, theta: Floats, rng: np.random.Generator | None = None) -> None:
        """The scores' slopes that go with these loadings, or with `rng` the constrained loadings of random slopes."""
        if (ordination := self._model.axes) is None:
            return
        left = ordination.x.T @ self._explained / self._model.unit / len(ordination.x)
        for axes in reversed(ordination.informed):
            loadings = axes.tier.standardised(theta)[0]
            slopes = left @ np.linalg.pinv(loadings).T
            if not axes.is_random:
                slopes = np.linalg.qr(slopes + (1e-6 if rng is None else rng.standard_normal(slopes.shape)))[0]
                theta[axes.tier.loadings.index] = loadings = left.T @ slopes
            theta[axes.slopes.index], left = slopes, left - slopes @ loadings.T
        for _, roots in ordination.bent:
            theta[roots.index] = _FIRST_HUMP

    def _start_humps(self, y: Floats, working: Floats, seen: Floats) -> None:
        """Principal axes bend a long gradient into a horseshoe, and correspondence analysis keeps its order."""
        model = self._model
        for axes, roots in model.axes.bent if model.axes else ():
            tier, grouping = axes.tier, axes.tier.design.grouping
            if tier.design.informed or grouping.n_levels <= 2 * tier.mode.rank + 1:
                continue
            amounts = grouping.sums(np.where(seen, y - np.where(seen, y, np.inf).min(axis=0), 0))
            scores = grouping.at_rows(_correspondence_scores(np.sqrt(amounts), tier.mode.rank)[..., None])[..., 0]
            columns = np.column_stack([scores, -(scores**2), np.ones(len(scores))])
            left = np.where(seen, working - model.mean(self.first), 0) / model.unit
            loadings, bends, _ = np.split(np.linalg.lstsq(columns, left)[0], tier.mode.rank * np.array([1, 2]))
            self.first[tier.parameters] = tier.pack(loadings.T, tier.standardised(self.first)[1])
            self.first[roots.index] = np.sqrt(np.maximum(bends, _LEAST_VARIANCE))[:, : roots.index.shape[1]]
            peaks = np.mean(scores**2, axis=0) @ roots(self.first) ** 2
            self.first[model.mean.parameters] += model.mean.least_squares(np.where(seen, peaks, np.nan))

    def _start_scale(self, scale: Predictor, residual: Floats, variance: Floats, seen: Floats) -> None:
        model, target = self._model, np.full(residual.shape, np.nan)
        for family, traits in model.groups:
            if isinstance(family, Scaled):
                target[:, traits] = family.scale_start(variance[traits])
        self.first[scale.parameters] = self.plain[scale.parameters] = scale.least_squares(
            np.where(seen, target, np.nan)
        )
        if tier := model.coupling:
            standard = residual / np.sqrt(variance)
            moments = 0.8 * standard.T @ standard / np.sqrt(np.outer(*[seen.sum(axis=0)] * 2)) + 0.2 * np.eye(
                len(variance)
            )
            self.first[tier.parameters] = tier.pack(*tier.mode.start(Moments(moments, 0 * moments, len(residual))))

    def _start_tier(self, tier: Tier, residual: Floats, seen: Floats) -> Floats:
        """Set the tier's parameters from its levels' mean residuals, and return what those leave."""
        grouping, rank = tier.design.grouping, tier.design.rank
        z = tier.z_of("mean").mT  # the scale's effects start small
        score, count = grouping.sums(z * residual[:, None]), grouping.sums(z**2 * seen[:, None])
        if not tier.design.per_trait:
            score, count = score.sum(axis=2, keepdims=True), count.sum(axis=2, keepdims=True)
        effects = (score / np.maximum(count, 1)).reshape(len(score), -1) / tier.scale
        self._effects[tier] = effects
        variance = np.mean(effects**2, axis=0)
        if tier.design.mode == "dep":
            strength, axes = np.linalg.eigh(effects.T @ effects / len(effects))
            loadings = (axes * np.sqrt(np.maximum(0.7 * strength, _LEAST_VARIANCE))) @ axes.T
        else:
            strength, axes = _principal_axes(effects, rank)
            loadings = axes * np.sqrt(np.maximum(strength, _LEAST_VARIANCE))
        unique = np.maximum(0.5 * (variance - np.sum(loadings**2, axis=1)), _LEAST_VARIANCE)
        self.first[tier.parameters] = tier.pack(loadings, np.sqrt(unique))
        if grouping.unreplicated.all() and tier.design.per_trait:
            effects = effects @ axes @ axes.T if rank else effects / 3
        fitted = np.sum(z * grouping.at_rows((effects * tier.scale).reshape(score.shape)), axis=1)
        return (residual - fitted) * seen


def other_source_starts(model: Model, first: Floats, best: Floats, is_quick: bool) -> list[Floats]:
    """From the wrong range or autocorrelation, a tier vanishes or passes for noise. A quick model tries one anyway."""
    starts = []
    for tier in model.tiers:
        if parameter := tier.source_parameter:
            found, size = tier.of_source(best)[0], np.abs(tier.standardised_factor(best)).max()
            in_doubt = size < 0.2 or abs(found) > 4 or parameter.is_nearly_independent(found)
            for value in parameter.other_starts[: None if in_doubt else int(is_quick)]:
                starts.append(first.copy())
                starts[-1][tier.parameters] *= 0.3 if in_doubt else 1
                starts[-1][tier.of_source.index] = value
    return starts


def _correspondence_scores(amounts: Floats, rank: int) -> Floats:
    """As normal scores of their ranks, since the analysis crowds the ends of a gradient."""
    amounts = amounts + 1e-3 * amounts.mean() + 1e-12
    by_row, by_column = np.sqrt(amounts.sum(axis=1, keepdims=True)), np.sqrt(amounts.sum(axis=0))
    scores = np.linalg.svd(amounts / by_row / by_column, full_matrices=False)[0] / by_row
    order = np.argsort(np.argsort(np.roll(scores, -1, axis=1)[:, :rank], axis=0), axis=0)
    return special.ndtri((order + 0.5) / len(order))


def _principal_axes(effects: Floats, rank: int) -> tuple[Floats, Floats]:
    n_levels, size = effects.shape
    if rank and rank <= n_levels < size:
        _, values, axes = np.linalg.svd(effects, full_matrices=False)
        return values[:rank] ** 2 / n_levels, axes[:rank].T
    strength, axes = np.linalg.eigh(effects.T @ effects / n_levels) if rank else (np.zeros(0), np.zeros((size, 0)))
    return strength[::-1][:rank], axes[:, ::-1][:, :rank]
