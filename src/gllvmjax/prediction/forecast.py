"""Predictions and their intervals, from a normal distribution for each cell's predictor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from gllvmjax.arrays import AnyArray, Codes, Flags, Floats, normal_nodes
from gllvmjax.design.design import Parts
from gllvmjax.design.rows import Rows
from gllvmjax.errors import DataError, listing
from gllvmjax.families.base import Cells, Family
from gllvmjax.fitting.fitted import Fitted, Parameters
from gllvmjax.likelihood.laplace.cells import Conditioned, condition_cells
from gllvmjax.model.model import Model, unique_of_rows
from gllvmjax.model.tiers import Tier
from gllvmjax.prediction.estimability import find_non_estimable
from gllvmjax.progress import with_progress

_NODES = 64
_HUMP_NODES = 4000
_STEP = 1e-3  # standard errors
_FEWEST_DIRECTIONS = 64
_WORK_FOR_DIRECTIONS = 3e7  # directions × cells
_DRAWN_AT_ONCE = 2_000_000


class Forecast(NamedTuple):
    """Rows × traits."""

    parts: Parts
    spread: Floats  # three: the mean's variance, the scale's, and their covariance
    unseen: Floats  # the part of the mean's that comes from new levels, and which a prediction averages over
    related: AnyArray = 0.0  # likewise, where a new level is related to known ones. An interval includes this part.

    def shifted(self, shift: AnyArray) -> "Forecast":
        return self._replace(parts=self.parts._replace(mean=self.parts.mean + shift))


@dataclass(frozen=True)
class Prediction:
    fitted: Fitted
    rows: Rows
    effects: str
    is_own: bool  # the rows are the training data's
    _modes: dict[int, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        relations = {
            tier.name: (tier, relation) for tier, relation in zip(self._model.tiers, self.rows.relations, strict=True)
        }
        for tier, relation in relations.values():
            if relation and tier.source_parameter and relation is not tier.design.grouping.relation:
                relation.relater.check_new_keys(relation.keys, tier.of_source(self.fitted.theta)[0])

    def label_cells(self, cells: Floats) -> pd.Series | pd.DataFrame:
        """In the shape of the response, with NaN where the fixed effects are not estimable."""
        return self.rows.panel.restore(np.where(self._is_non_estimable, np.nan, cells))

    @cached_property
    def _is_non_estimable(self) -> Flags:
        return find_non_estimable(self._model, self.rows)

    def estimate(self, scale: str) -> AnyArray:
        parameters = self.fitted.parameters
        predictor = self._predictor(parameters)
        moved = ((weight, predictor.shifted(shift)) for weight, shift in self._over_new_humps(parameters.theta))
        return sum(
            weight * (own.parts.mean if scale == "link" else self._expected(parameters, own)) for weight, own in moved
        )

    def mean_interval(self, scale: str, width: float, root: Parameters) -> list[Floats]:
        """The estimate and its limits. Errors of the parameters count as the shift of the predictor that they equal."""
        self._require_known_humps()
        best = self.fitted.parameters
        predictor = self._predictor(best)

        def value(parameters: Parameters, predictor: Forecast, shift: AnyArray = 0.0) -> Floats:
            moved = predictor.shifted(shift)
            return moved.parts.mean if scale == "link" else self._expected(parameters, moved)

        estimate = value(best, predictor)
        step = _STEP * np.where(self._model.design.measured, 1e3, 0.1)
        slope = np.maximum((value(best, predictor, step) - estimate) / step, 1e-300)
        variance = self._of_parameters(
            lambda other: (value(other, self._predictor(other, with_spread=False)) - estimate) / slope, root
        )
        half = width * np.sqrt(variance + predictor.spread[0] - predictor.unseen)
        return [estimate, *(value(best, predictor._replace(related=0.0), sign * half) for sign in (-1, 1))]

    def observation_interval(self, conf: float, root: Parameters, n_draws: int, seed: int) -> list[Floats]:
        """In closed form where the response is normal, and otherwise by simulation."""
        self._require_known_humps()
        best, rng = self.fitted.parameters, np.random.default_rng(seed)
        predictor = self._predictor(best)
        spread, centre = predictor.spread.copy(), predictor.parts.mean
        spread[0] += self._of_parameters(
            lambda other: self._predictor(other, with_spread=False).parts.mean - centre, root
        )
        tails, limits = np.array([1 - conf, 1 + conf]) / 2, np.empty((2, *centre.shape))
        for family, t, cells in self._model.family_cells(best.theta, predictor.parts, self.rows.size):
            if (
                noise := normal_noise(family, cells, spread[..., t], (self.rows.weights + 0 * centre)[:, t])
            ) is not None:
                limits[:, :, t] = cells.eta + special.ndtri(tails)[:, None, None] * np.sqrt(spread[0][:, t] + noise)
            else:
                self._require_trials(t, cells)
                limits[:, :, t] = _drawn_limits(
                    family, cells, spread[..., t], tails, n_draws, rng, self.fitted.control.progress
                )
        return [self._expected(best, predictor), *limits]

    @property
    def _model(self) -> Model:
        return self.fitted.model

    def _require_trials(self, traits: Codes, cells: Cells) -> None:
        unknown = np.isnan(cells.size)
        if unknown.all(axis=0).any() and not self.is_own:
            names = listing(f"'{self._model.design.traits[t]}'" for t in traits[unknown.all(axis=0)])
            raise DataError(f"An interval for a new value of {names} needs its number of trials. Pass trials=.")

    def _expected(self, parameters: Parameters, predictor: Forecast) -> Floats:
        expected = predictor.parts.mean.copy()
        for family, traits, cells in self._model.family_cells(parameters.theta, predictor.parts, self.rows.size):
            if family.link != "identity":
                sd = np.sqrt((predictor.unseen + predictor.related)[:, traits])
                nodes = zip(*normal_nodes(_NODES if sd.any() else 1), strict=True)
                expected[:, traits] = sum(
                    weight * family.moments(cells._replace(eta=cells.eta + sd * node))[0] for node, weight in nodes
                )
        return expected

    def _of_parameters(self, change: Callable[[Parameters], Floats], root: Parameters) -> Floats:
        """The delta method's variance. In a large model, random combinations stand for the directions."""
        most = max(int(_WORK_FOR_DIRECTIONS / (self.rows.y.size + self._model.design.nobs)), _FEWEST_DIRECTIONS)
        if len(root.theta) > most:
            mixing = np.random.default_rng(0).choice([-1, 1], (most, len(root.theta))) / np.sqrt(most)
            root = Parameters(*(mixing @ part for part in root))
        moved = with_progress(
            list(zip(*self.fitted.parameters.moved(root, _STEP), strict=True)),
            "Intervals",
            self.fitted.control.progress,
        )
        return sum(((change(Parameters(*other)) / _STEP) ** 2 for other in moved), np.zeros(self.rows.y.shape))

    def _predictor(self, parameters: Parameters, with_spread: bool = True) -> Forecast:
        """Without `with_spread`, the spread may lack what the expected value does not depend on."""
        model, rows = self._model, self.rows
        parts = model.parts_without_effects(*parameters, rows)
        (unseen, residual), newly_related = np.zeros((2, 3, *rows.y.shape)), np.zeros((len(rows.y), 1), dtype=bool)
        for tier, values, is_new, relation in zip(model.tiers, rows.values, self._is_new, rows.relations, strict=True):
            spread = prior_spread(model, tier, parameters.theta, values, rows.weights)
            unseen += spread * is_new * (not (relation or tier.design.quadratic))
            newly_related |= is_new & bool(relation)
            residual += spread * (np.array(model.design.residual_holder) == tier.name)
        if self.effects == "zero":
            return Forecast(parts, residual, residual[0])
        if not (newly_related.any() or any(rows.observed.any() or not is_new.all() for is_new in self._is_new)):
            return self._given_their_row(parameters, Forecast(parts, unseen, unseen[0]))
        with_spread = bool(with_spread or rows.observed.any() or newly_related.any())
        found = self._conditioned(parameters, rows, with_spread, self._modes)
        repeated = self._seen_in_training & model.design.gaussian
        for k, tier in enumerate(model.tiers):
            # Such a tier is the residual itself. It tells of a row's missing cells, but would just repeat the others.
            if tier.in_residual and tier.design.mode == "dep" and repeated.any():
                fresh = tier.design.grouping.n_levels + np.arange(len(rows.y))
                codes = (*rows.codes[:k], fresh, *rows.codes[k + 1 :])
                apart = self._conditioned(parameters, replace(rows, codes=codes), with_spread, {})
                found, unseen = Conditioned(*np.where(repeated, apart, found)), unseen + repeated * residual
        spread = np.array([found.variance, found.scale_variance, found.covariance])
        averaged = np.minimum(unseen[0], found.variance) if with_spread else unseen[0]
        # Given some responses, a new level's effects are skewed, so their mean is not their mode.
        mean = found.mean + rows.observed.any() * found.skew * averaged / np.maximum(found.variance, 1e-300)
        parts = parts._replace(mean=mean, scale=found.scale)
        related = newly_related * (found.variance - averaged)
        return self._given_their_row(parameters, Forecast(parts, spread, averaged, related))

    def _conditioned(self, parameters: Parameters, rows: Rows, with_spread: bool, modes: dict[int, Any]) -> Conditioned:
        model, training, limit_gb = self._model, self._training, self.fitted.control.max_memory_gb
        found = condition_cells(model, *parameters, [training, rows], limit_gb, with_spread=with_spread, modes=modes)
        new = Conditioned(*(part[len(training.y) :] for part in found))
        # A Ψ of the rows: a cell shares the own effect of the training data's cell.
        unique = (unique_of_rows(model.tiers, rows.y.shape[1])(parameters.theta) * ~model.design.gaussian) ** 2
        slope, weight = (
            np.where(self._seen_in_training & (unique > 0), part[rows.twins], 0) for part in (found.slope, found.weight)
        )
        left = 1 / (1 + unique * weight)
        variance = np.maximum(left**2 * (new.variance - unique) + left * unique, 0)
        return new._replace(mean=new.mean - unique * slope, variance=variance)

    def _given_their_row(self, parameters: Parameters, predictor: Forecast) -> Forecast:
        """Correlated residuals tell of a row's missing cells."""
        if (correlation := self._model.residual_correlation(parameters.theta)) is None:
            return predictor
        (mean, zero, scale), rows = predictor.parts, self.rows
        seen = rows.observed | self._seen_in_training
        standard = seen * (np.where(rows.observed, rows.y, self._model.design.y[rows.twins]) - mean) * np.exp(-scale)
        both, crossed = seen[:, :, None] & seen[:, None], seen[:, :, None] * correlation * ~seen[:, None]
        slopes = np.linalg.solve(np.where(both, correlation, np.eye(len(correlation))), crossed)
        mean = mean + np.exp(scale) * np.sum(slopes * standard[:, :, None], axis=1)
        return predictor._replace(parts=Parts(mean, zero, scale + np.log1p(-np.sum(slopes * crossed, axis=1)) / 2))

    @cached_property
    def _is_new(self) -> list[Flags]:
        """For each tier, a column of the rows whose level is."""
        groupings = (tier.design.grouping for tier in self._model.tiers)
        return [
            np.zeros((1, 1), dtype=bool) if own.of_traits else codes[:, None] >= own.n_levels
            for own, codes in zip(groupings, self.rows.codes, strict=True)
        ]

    @cached_property
    def _new_humps(self) -> dict[Tier, Flags]:
        """The quadratic tiers that have new levels of which nothing is known, with their rows."""
        unknown = ~self.rows.observed.any(axis=1, keepdims=True) & (self.effects != "zero")
        by_tier = zip(self._model.tiers, self._is_new, strict=True)
        return {
            tier: is_new & unknown for tier, is_new in by_tier if tier.design.quadratic and (is_new & unknown).any()
        }

    def _over_new_humps(self, theta: Floats) -> Iterator[tuple[float, AnyArray]]:
        """A quadratic predictor is not normal. So these are quadrature's weights and shifts, over the new scores."""
        ordination, ranks = self._model.ordination, [tier.mode.rank for tier in self._new_humps]
        if not (ordination and ranks):
            yield 1.0, 0.0
            return
        x, grid = (
            ordination.covariates(self.rows.parts.mean),
            normal_nodes(min(int(_HUMP_NODES ** (1 / sum(ranks))), 150)),
        )
        for point in product(zip(*grid, strict=True), repeat=sum(ranks)):
            nodes, weights = np.transpose(point)
            scores = {
                tier: rows * own
                for (tier, rows), own in zip(self._new_humps.items(), np.split(nodes, np.cumsum(ranks)), strict=False)
            }
            linear = sum(own @ tier.loadings(theta)[0, 0].T for tier, own in scores.items())
            yield weights.prod(), linear - ordination.bend(theta, x, scores) + ordination.bend(theta, x)

    def _require_known_humps(self) -> None:
        if self._new_humps:
            raise ValueError(
                "On quadratic axes, an interval needs the level's scores. Predict known levels, pass some responses "
                "with given=, use effects='zero', or take the quantiles of simulate()."
            )

    @cached_property
    def _seen_in_training(self) -> Flags:
        return self._training.observed[self.rows.twins] & (self.rows.twins >= 0)[:, None]

    @cached_property
    def _training(self) -> Rows:
        """Responses that are given take the place of the same rows' in the training data."""
        training = self._model.rows
        if not self.rows.observed.any():
            return training
        kept = ~np.isin(training.twins, self.rows.twins)
        return replace(training, observed=training.observed & kept[:, None])


def prior_spread(model: Model, tier: Tier, theta: Floats, values: Floats, weights: Floats) -> Floats:
    """The tier's part of `Forecast.spread`, without a Gaussian trait's own noise."""
    z, gaussian, covariance = tier.standardise(values), model.design.gaussian, tier.by_terms(theta)
    mean, scale, spread = tier.z_of("mean", z), tier.z_of("scale", z), np.zeros((3, len(z), len(gaussian)))
    for k, (left, right) in enumerate(
        [(mean, mean), (scale, scale), (mean, scale)][: 3 if tier.design.n_scale_terms else 1]
    ):
        spread[k] = np.einsum("nta,abt,ntb->nt", left, covariance, right)
    if tier.in_residual:
        spread[0] = np.maximum(spread[0] - tier.user_unique(theta)[0] * gaussian, 0) / (
            weights if gaussian.all() else 1
        )
    return spread


def normal_noise(family: Family, cells: Cells, spread: Floats, weights: Floats) -> Floats | None:
    """The variance of the family's own noise, if the response is then normal."""
    if family.is_gaussian:
        return (cells.phi[0] ** 2 + cells.size) / weights
    return np.exp(2 * cells.scale) if family.is_scaled_gaussian and not spread[1].any() else None


def at_nodes(cells: Cells, spread: Floats, of_mean: AnyArray, of_scale: AnyArray) -> Cells:
    """With the mean and the scale moved by these standard normal values."""
    sd = np.sqrt(spread[0])
    if not spread[1].any():
        return cells._replace(eta=cells.eta + sd * of_mean)
    along = spread[2] / np.where(sd > 0, sd, 1)
    scale = cells.scale + along * of_mean + np.sqrt(np.maximum(spread[1] - along**2, 0)) * of_scale
    return cells._replace(eta=cells.eta + sd * of_mean, scale=scale)


def _drawn_limits(
    family: Family, cells: Cells, spread: Floats, tails: Floats, n_draws: int, rng: np.random.Generator, progress: bool
) -> Floats:
    """The draws of each predictor are its evenly spaced quantiles."""
    nodes = special.ndtri((np.arange(n_draws) + 0.5) / n_draws)[:, None]
    row, trait = np.indices(cells.eta.shape).reshape(2, -1)
    limits, length = np.empty((2, len(row))), max(_DRAWN_AT_ONCE // n_draws, 1)
    for start in with_progress(range(0, len(row), length), "New values", progress):
        n, t = row[start : start + length], trait[start : start + length]
        size = cells.size[n, t]
        own = Cells(cells.eta[n, t], cells.phi[:, t], np.nan_to_num(size, nan=1), cells.zero[n, t], cells.scale[n, t])
        draws = family.draw(at_nodes(own, spread[:, n, t], nodes, rng.permutation(nodes)), rng)
        limits[:, start : start + length] = np.quantile(draws, tails, axis=0, method="inverted_cdf") / size
    return limits.reshape(2, *cells.eta.shape)
