"""Repeatability and the partition of variance: on the link's scale, and on the response's."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from numpy.polynomial.polynomial import polyval
from scipy import special

from gllvmjax.arrays import AnyArray, Floats, count_levels, normal_nodes, sum_by
from gllvmjax.control import require_choice
from gllvmjax.design.design import RESIDUAL, Parts
from gllvmjax.design.rows import Rows
from gllvmjax.families.base import Cells
from gllvmjax.fitting.fitted import Fitted, Parameters
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.model.columns import weighted_gram
from gllvmjax.model.model import Model
from gllvmjax.model.noise import link_variance
from gllvmjax.model.tiers import Tier
from gllvmjax.quantities.levels import Level
from gllvmjax.quantities.quantity import LOGIT, Quantity

_MOST_STRATA = 64
_AT_ONCE = 4e6


@dataclass(frozen=True)
class Strata:
    """Each trait's cells, as groups of much the same fixed part. Arrays begin with the axes strata × traits."""

    weight: Floats
    parts: Parts  # the mean of each base column
    offset: Floats
    size: Floats
    squares: dict[Tier, Floats]  # the mean of zz'

    @classmethod
    def of(cls, model: Model, rows: Rows, coefficients: Floats) -> "Strata":
        """Distinct rows if those are few, and otherwise runs in order of the predictor."""
        shape, counted = rows.observed.shape, rows.observed
        eta = model.fixed_parts(coefficients, rows).mean
        z = [tier.z_of("mean", tier.standardise(values)) for tier, values in zip(model.tiers, rows.values, strict=True)]
        columns = [
            *rows.parts.present().values(),
            *z,
            *(np.broadcast_to(part, (shape[0], part.shape[1]))[..., None] for part in (rows.offset, rows.size)),
        ]
        key = sum(
            part.reshape(shape[0], -1) @ np.sqrt(np.arange(2.0, part[0].size + 2) + k) for k, part in enumerate(columns)
        )
        stratum = np.unique(key, return_inverse=True)[1][:, None] * np.ones(shape[1], dtype=int)
        if count_levels(stratum) > _MOST_STRATA:
            spread = sum((np.sum(part**2, axis=2) for part in z), np.zeros(shape))
            rank = np.argsort(np.lexsort([spread, eta, ~counted], axis=0), axis=0)
            # Narrower in the tails, which weigh most on a log scale.
            quantile = np.minimum((rank + 0.5) / np.maximum(counted.sum(axis=0), 1), 1 - 1e-9)
            stratum = (_MOST_STRATA * np.arccos(1 - 2 * quantile) / np.pi).astype(int)
        cell = (stratum * shape[1] + np.arange(shape[1])).ravel()
        n_strata = count_levels(stratum.ravel())

        def total(values: AnyArray) -> Floats:
            flat = (np.nan_to_num(values) * counted.reshape(*shape, *[1] * (np.ndim(values) - 2))).reshape(
                len(cell), -1
            )
            sums = np.zeros((n_strata * shape[1], flat.shape[1]))
            sums[: cell.max() + 1] = sum_by(cell, flat) if flat.size else 0
            return sums.reshape(n_strata, shape[1], *np.shape(values)[2:])

        count = total(np.ones(shape))

        def mean(values: AnyArray) -> Floats:
            return (total(values).T / np.maximum(count, 1).T).T

        size = 1 / np.where(count > 0, mean(1 / np.nan_to_num(rows.size, nan=1)), 1)
        squares = {tier: mean(part[..., None] * part[..., None, :]) for tier, part in zip(model.tiers, z, strict=True)}
        return cls(count / np.maximum(count.sum(axis=0), 1), rows.parts.map(mean), mean(rows.offset), size, squares)


class Variances:
    """Of each trait, averaged over these rows' observed cells. By default those are the training data."""

    def __init__(self, fitted: Fitted, rows: Rows | None = None) -> None:
        self._fitted, self._model, self._is_own = fitted, fitted.model, rows is None
        self._rows = rows or fitted.model.rows

    def of_tiers(self, tiers: Sequence[Tier], theta: Floats) -> Floats:
        axes = self._model.ordination
        humps = sum(
            np.sum(own**2, axis=-1) for tier in tiers for own in (axes.hump_loadings(tier, theta) if axes else ())
        )
        if self._is_own:
            return sum((tier.variance(theta) for tier in tiers), humps + np.zeros(len(self._model.design.traits)))
        return humps + np.sum(self._by_stratum(tiers, theta) * self._strata.weight, axis=-2)

    def of_fixed(self, coefficients: Floats) -> Floats:
        self._require_straight()
        grid = self._model.grids(coefficients).mean
        return np.einsum("...at,tab,...bt->...t", grid, self._column_covariance, grid)

    def of_link(self, parameters: Parameters) -> Floats:
        """Each family's own noise. A Gaussian trait's is in the tiers."""
        mean = np.ones((*parameters.theta.shape[:-1], len(self._model.design.traits)))
        mean = self._mean_ratio * self._marginal_mean(parameters) if self.uses_mean else mean
        return link_variance(self._model, parameters.theta, mean, self._rows)

    def response_share(self, level: Level, parameters: Parameters, adjusted: bool, linear: bool) -> Floats:
        """The variance of the level's conditional mean of y, or of its `linear` part, over that of y."""
        self._require_straight()
        n_nodes = self._n_nodes
        if parameters.theta.ndim > 1 and len(parameters.theta) > (
            most := max(int(_AT_ONCE / (self._strata.weight.size * n_nodes)), 1)
        ):
            starts = range(0, len(parameters.theta), most)
            parts = (Parameters(*(part[start : start + most] for part in parameters)) for start in starts)
            return np.concatenate([self.response_share(level, part, adjusted, linear) for part in parts])
        others = [tier for tier in self._model.tiers if tier not in level.tiers]
        eta, zero, scale = self._fixed_parts(parameters.coefficients)
        own, rest = (self._by_stratum(tiers, parameters.theta) for tiers in (level.tiers, others))
        (nodes, weights), variance = normal_nodes(n_nodes), own + rest
        correlation = own / np.maximum(variance, 1e-300)
        # Mehler's formula: the level explains the kth Hermite term's variance times the correlation to the kth.
        orders = np.arange(1, 2 if linear else n_nodes)
        hermite = (hermevander(nodes, orders[-1])[:, 1:] / np.sqrt(special.factorial(orders))).T * weights
        phi, share = np.moveaxis(self._model.phi(parameters.theta), -2, 0)[..., None, :], np.empty(eta[..., 0, :].shape)
        for family, t in self._model.groups:
            spread = np.multiply.outer(nodes, np.sqrt(variance[..., t]))
            # A shift of the response changes no variance, but would cost digits.
            centre = eta[..., :1, t] * (family.link == "identity")
            mean, noise = family.moments(
                Cells(eta[..., t] - centre + spread, phi[..., t], self._strata.size[:, t], zero[..., t], scale[..., t])
            )
            overall = np.tensordot(weights, mean, 1)
            terms = np.tensordot(hermite, mean - overall, 1) ** 2
            between = correlation[..., t] * polyval(correlation[..., t], terms, tensor=False)
            total = np.tensordot(weights, noise + (mean - overall) ** 2, 1)
            weight = self._strata.weight[:, t]
            if not adjusted:
                total = total + (overall - np.sum(weight * overall, axis=-2, keepdims=True)) ** 2
            share[..., t] = np.sum(weight * between, axis=-2) / np.sum(weight * total, axis=-2)
        return share

    @property
    def uses_mean(self) -> bool:
        return any(family.noise_follows_mean for family, _ in self._model.groups)

    def _require_straight(self) -> None:
        if self._model.ordination and self._model.ordination.bent:
            raise ValueError("With quadratic axes, shares of variance are on the latent scale, with adjusted=True.")

    @cached_property
    def _strata(self) -> Strata:
        return Strata.of(self._model, self._rows, self._fitted.parameters.coefficients)

    @cached_property
    def _n_nodes(self) -> int:
        curved = ~self._model.design.measured
        widest = np.sqrt(self._by_stratum(self._model.tiers, self._fitted.theta)[:, curved].max(initial=0))
        return int(np.clip(12 + 28 * widest, 12, 160))

    @cached_property
    def _column_covariance(self) -> Floats:
        values, share = self._rows.parts.mean, self._rows.observed / np.maximum(self._rows.observed.sum(axis=0), 1)
        centred = values - values.mean(axis=0)
        mean = np.einsum("nt,nta->ta", share, centred)
        return weighted_gram(centred, share) - mean[:, :, None] * mean[:, None]

    @cached_property
    def _mean_ratio(self) -> Floats:
        """m is the average fitted value in the training data. It moves with the model's marginal mean."""
        if not self._is_own:
            return Variances(self._fitted)._mean_ratio
        likelihood, parameters = self._fitted.problem.likelihood, self._fitted.parameters
        assert isinstance(likelihood, LaplaceLikelihood)
        eta, ratio = likelihood.by_cell(self._fitted.optimum.at, "eta"), np.ones(len(self._model.design.traits))
        marginal = self._marginal_mean(parameters)
        for family, t in self._model.groups:
            if family.link == "log":
                ratio[t] = np.mean(np.exp(eta[:, t]), axis=0, where=self._rows.observed[:, t]) / marginal[t]
        return ratio

    def _marginal_mean(self, parameters: Parameters) -> Floats:
        """Of the inverse link: so of the count or positive part, where there is a zero part."""
        eta, variance = (
            self._fixed_parts(parameters.coefficients)[0],
            self._by_stratum(self._model.tiers, parameters.theta),
        )
        mean, (nodes, weights) = np.ones_like(eta), normal_nodes(24)
        for family, t in self._model.groups:
            if family.link == "log":
                mean[..., t] = np.exp(np.minimum(eta[..., t] + variance[..., t] / 2, 600))
            elif family.noise_follows_mean:
                spread = np.multiply.outer(nodes, np.sqrt(variance[..., t]))
                mean[..., t] = np.tensordot(weights, family.inverse_link(eta[..., t] + spread), 1)
        return np.sum(mean * self._strata.weight, axis=-2)

    def _fixed_parts(self, coefficients: Floats) -> Parts:
        mean, *others = self._strata.parts.map(partial(np.einsum, "sta,...at->...st"), self._model.grids(coefficients))
        return Parts(mean + self._strata.offset, *(0 * mean if part is None else part for part in others))

    def _by_stratum(self, tiers: Sequence[Tier], theta: Floats) -> Floats:
        nothing = np.zeros((*theta.shape[:-1], *self._strata.weight.shape))
        parts = (np.einsum("stab,...abt->...st", self._strata.squares[tier], tier.by_terms(theta)) for tier in tiers)
        return np.maximum(sum(parts, nothing), 0)


def level_share(
    model: Model, level: Level, scale: str, adjusted: bool, linear: bool = False
) -> Callable[[Variances, Parameters], Floats]:
    require_choice("scale", scale, ("latent", "response"))
    require_choice("adjusted", adjusted, (True, False))
    curved = scale == "response" and not model.design.measured.all()
    if not level.tiers or level.is_constrained:
        raise ValueError(f"'{level.name}' has no random effects. Name a grouping that is measured repeatedly.")
    if curved and any(tier.design.n_scale_terms for tier in model.tiers):
        raise ValueError("With random terms in scale=, only Gaussian and Student traits have a response-scale share.")

    def share(variances: Variances, parameters: Parameters) -> Floats:
        if curved:
            return variances.response_share(level, parameters, adjusted, linear)
        total = variances.of_tiers(model.tiers, parameters.theta) + variances.of_link(parameters)
        total = total if adjusted else total + variances.of_fixed(parameters.coefficients)
        return variances.of_tiers(level.tiers, parameters.theta) / total

    return share


def repeatability(model: Model, level: Level, over: Sequence[Variances], scale: str, adjusted: bool) -> Quantity:
    """A row for each trait in each set of rows.

    Where a unit's tier holds the residual too, the trait was measured once and has no repeatability.
    """
    design = model.design
    is_unit = level.name == design.unit or (level.name != RESIDUAL and len(design.groupings) == 1)
    measured_once = is_unit & (np.array(design.residual_holder) == level.name)
    if measured_once.all():
        raise ValueError(f"Repeatability needs repeated measurements, but each '{level.name}' has one of each trait.")
    defined, share = np.where(measured_once, np.nan, 1.0), level_share(model, level, scale, adjusted)

    labels: dict[str, Sequence[Hashable]] = {"trait": design.traits * len(over)}
    if len({grouping.written for grouping in design.groupings.values()}) > 1:
        labels["level"] = [level.name] * len(labels["trait"])
    if scale == "latent" and any(family.part for family in design.families):
        labels["part"] = [family.part or "whole" for family in design.families] * len(over)
    return Quantity(
        lambda parameters: np.concatenate([defined * share(variances, parameters) for variances in over], axis=-1),
        labels,
        LOGIT,
        uses_coefficients=not adjusted,
    )


def variance_partition(model: Model, levels: Sequence[Level], variances: Variances, adjusted: bool) -> Quantity:
    traits, has_link = model.design.traits, not model.design.gaussian.all()
    all_normal = all(family.is_scaled_gaussian for family in model.design.families)
    link, levels = (
        levels[-1].name if all_normal else "link",
        [level for level in levels if level.tiers and not level.is_constrained],
    )

    def shares(parameters: Parameters) -> AnyArray:
        parts = [variances.of_tiers(level.tiers, parameters.theta) for level in levels]
        parts += [variances.of_link(parameters)] if has_link else []
        parts += [] if adjusted else [variances.of_fixed(parameters.coefficients)]
        stacked = np.stack(parts, axis=-1)
        return (stacked / stacked.sum(-1, keepdims=True)).reshape(*stacked.shape[:-2], -1)

    names = [level.name for level in levels] + [link] * has_link + ["fixed"] * (not adjusted)
    labels: dict[str, Sequence[Hashable]] = {
        "trait": [trait for trait in traits for _ in names],
        "level": names * len(traits),
    }
    return Quantity(shares, labels, LOGIT, uses_coefficients=not adjusted)
