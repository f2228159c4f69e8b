"""Tables of each level's scores and random effects."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from gllvmjax.arrays import Flags, Floats, sum_by
from gllvmjax.design.design import RESIDUAL, SHARED
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.intervals.tables import normal_width
from gllvmjax.likelihood.evaluation import Conditional
from gllvmjax.model.model import Model
from gllvmjax.model.tiers import Tier
from gllvmjax.notifications import emit_warning
from gllvmjax.posterior.draws import Draws, summarise
from gllvmjax.progress import with_progress
from gllvmjax.quantities.levels import Level
from gllvmjax.quantities.rotation import Rotation
from gllvmjax.threads import single_threaded_blas

_DRAWS = 200  # of the parameters
_EACH = 10  # draws of the effects, for each of those
# The mean and variance of levels × effects, from a tier's conditional distribution, θ and the coefficients.
_EffectMoments = Callable[[Conditional, Floats, Floats], tuple[Floats, Floats]]


class EffectTables:
    """With the estimates taken as known."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._conditionals: dict[Tier, Conditional] = {}

    def scores(self, rotation: Rotation, conf: float, wide: bool) -> pd.DataFrame:
        def moments(found: Conditional, theta: Floats, coefficients: Floats) -> tuple[Floats, Floats]:
            matrix = rotation.matrix if theta is self._fitted.theta else rotation.matrix_at(theta)
            return (found.scores + _mean_scores(self._fitted.model, rotation.tier, theta)) @ matrix, np.maximum(
                np.einsum("ia,lij,ja->la", matrix, found.score_covariance, matrix), 0
            )

        labels, columns = rotation.tier.design.grouping.labels, self._summarise(rotation.tier, moments, conf)
        if wide:
            return pd.DataFrame(
                columns["estimate"].reshape(len(labels), -1), labels.rename(rotation.tier.name), rotation.axes
            )
        return _tidy(labels, {"axis": rotation.axes}, columns)

    def random_effects(self, level: Level, conf: float, total: bool) -> pd.DataFrame:
        if level.name == RESIDUAL or not level.tiers:
            raise ValueError("The residual has no random effects. Name a grouping.")
        if level.is_constrained or any(tier.design.quadratic for tier in level.tiers):
            raise ValueError(
                f"The effects of '{level.name}' are not a sum of random terms. See scores() and predict()."
            )
        tables = []
        for tier in level.tiers:
            terms, traits = list(tier.design.terms), level.traits if tier.design.per_trait else (SHARED,)
            effects: dict[str, Sequence[Hashable]] = {
                "trait": [trait for trait in traits for _ in terms],
                "term": terms * len(traits),
            }
            added = _fixed_share(self._fitted.model, tier) if total else None
            tables.append(_tidy(level.grouping.labels, effects, self._summarise(tier, partial(_effects, added), conf)))
        return pd.concat(tables, ignore_index=True)

    def _summarise(self, tier: Tier, moments: _EffectMoments, conf: float) -> dict[str, Floats]:
        if tier not in self._conditionals:
            with single_threaded_blas():
                self._conditionals[tier] = self._fitted.condition(tier)
        mean, variance = map(np.ravel, moments(self._conditionals[tier], *self._fitted.parameters))
        half = normal_width(conf) * np.sqrt(variance)
        return {"estimate": mean, "se": np.sqrt(variance), "lower": mean - half, "upper": mean + half}


class PosteriorEffects(EffectTables):
    """Drawn given draws of the parameters: outside the Gaussian case, from Laplace's normal distribution."""

    def __init__(self, fitted: Fitted, draws: Draws) -> None:
        super().__init__(fitted)
        self._draws, self._chosen = draws, draws.resampled(_DRAWS)
        self._given_draws: dict[Tier, list[Conditional]] = {}

    def _summarise(self, tier: Tier, moments: _EffectMoments, conf: float) -> dict[str, Floats]:
        (theta, coefficients), beta = (
            (part[self._chosen] for part in self._draws.parameters),
            self._draws.beta[self._chosen],
        )
        if tier not in self._given_draws:
            with single_threaded_blas():
                self._given_draws[tier] = [
                    self._fitted.condition(tier, *at)
                    for at in with_progress(
                        list(zip(theta, beta, strict=True)), "Effects", self._fitted.control.progress
                    )
                ]
        mean, variance = (
            np.array(list(map(moments, self._given_draws[tier], theta, coefficients)))
            .reshape(_DRAWS, 2, -1)
            .swapaxes(0, 1)
        )
        noise = np.random.default_rng(0).standard_normal((_EACH // 2, *mean.shape)) * np.sqrt(variance)
        values = np.concatenate([mean + noise, mean - noise]).reshape(_EACH * _DRAWS, -1)
        return summarise(values, np.full(len(values), 1 / len(values)), conf)


def _mean_scores(model: Model, tier: Tier, theta: Floats) -> Floats | float:
    """What the covariates give each level, averaged over its rows."""
    if not (model.ordination and (axes := model.ordination.of(tier))):
        return 0.0
    codes = tier.design.grouping.codes
    return sum_by(codes, model.ordination.x @ axes.slopes(theta)) / np.bincount(codes)[:, None]


def _fixed_share(model: Model, tier: Tier) -> Floats:
    """Effects × coefficients: the fixed columns that are combinations of the tier's, as those combinations."""
    (row, trait), design = np.nonzero(model.design.observed), tier.design
    found = np.zeros((design.n_traits, len(design.terms), len(model.labels)))
    for part, terms in (("mean", ~design.in_scale), ("scale", design.in_scale)):
        if not terms.any():
            continue
        columns = model.columns_at_cells(part)
        for t in range(design.n_traits):
            cells = np.flatnonzero(trait == t) if design.per_trait else np.arange(len(row))
            own = np.unique(columns[cells].indices)
            x, z = (
                columns[cells][:, own].toarray(),
                design.values[row[cells], trait[cells] % design.values.shape[1]][:, terms],
            )
            share, spanned = _spanned(z, x)
            # A term that only other columns make up has no one coefficient, as an intercept beside 0 + sex.
            lacking = _spanned(x, z)[1] & ~_spanned(x[:, spanned], z)[1]
            found[t][np.ix_(terms, own)] = np.where(lacking[:, None], np.nan, share * spanned)
    if np.isnan(found).any():
        message = f"Some totals of '{tier.name}' are missing, because no one coefficient goes with their term."
        emit_warning(message)
    return found.reshape(design.n_effects, len(model.labels))


def _spanned(basis: Floats, columns: Floats) -> tuple[Floats, Flags]:
    """The columns' regressions on the basis, and which are exact."""
    size = np.maximum(np.linalg.norm(basis, axis=0), 1e-300)
    slopes = np.linalg.lstsq(basis / size, columns)[0] / size[:, None]
    return slopes, np.linalg.norm(columns - basis @ slopes, axis=0) <= 1e-8 * np.linalg.norm(columns, axis=0)


def _effects(added: Floats | None, found: Conditional, theta: Floats, coefficients: Floats) -> tuple[Floats, Floats]:
    mean, variance = (part.mT.reshape(len(part), -1) for part in (found.effects, found.effect_variance))
    return mean if added is None else mean + added @ coefficients, variance


def _tidy(levels: pd.Index, effects: Mapping[str, Sequence[Hashable]], columns: Mapping[str, Floats]) -> pd.DataFrame:
    n_effects = len(columns["estimate"]) // len(levels)
    which = np.tile(np.arange(n_effects), len(levels))
    labels = {"level": levels.repeat(n_effects), **{name: pd.Index(values)[which] for name, values in effects.items()}}
    return pd.DataFrame({**labels, **columns})
