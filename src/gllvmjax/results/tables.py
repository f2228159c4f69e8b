"""What can be read from a model's parameters. A fit adds intervals; `derive` hands users the bare values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from gllvmjax.arrays import Floats
from gllvmjax.control import require_choice
from gllvmjax.errors import DataError, listing
from gllvmjax.fitting.fitted import Fitted, Parameters
from gllvmjax.formula.syntax import names_used
from gllvmjax.intervals.tables import IntervalOptions
from gllvmjax.model.model import coefficient_name
from gllvmjax.prediction.new_rows import NewData
from gllvmjax.quantities import covariance, fixed, ordination, related, shares
from gllvmjax.quantities.levels import Level, find_level, levels_of, source_level, to_correlation, whole_grouping
from gllvmjax.quantities.quantity import Quantity, derived
from gllvmjax.quantities.rotation import Rotation, has_axes, is_informed


class Tables(ABC):
    def __init__(self, fitted: Fitted) -> None:
        self._fitted, self._model = fitted, fitted.model
        self._levels, self._variances = levels_of(fitted.model), shares.Variances(fitted)
        self._coefficients = fixed.coefficients(fitted.model)
        self._param_names = pd.Index(
            [
                coefficient_name(str(part), trait, str(term), len(self.traits))
                for part, trait, term in zip(*self._coefficients.labels.values(), strict=True)
            ]
        )

    @abstractmethod
    def _value(self, function: Callable[[Parameters], Floats]) -> Floats: ...

    @abstractmethod
    def _table(self, quantity: Quantity, method: str, p_values: bool = False, **options: Any) -> pd.DataFrame: ...

    @property
    def formula(self) -> str:
        return self._model.design.formula

    @property
    def traits(self) -> list[Hashable]:
        return list(self._model.design.traits)

    @property
    def levels(self) -> list[str]:
        """The names that `level` takes."""
        return list(self._levels)

    @property
    def params(self) -> pd.Series:
        """The fixed effects, labelled "trait:term" where there are several traits."""
        return pd.Series(self._value(self._coefficients.function), index=self._param_names)

    def coefficients(self, method: str = "auto", **options: Unpack[IntervalOptions]) -> pd.DataFrame:
        """The fixed effects, trait by trait. A coefficient that the traits share has the trait "(shared)"."""
        return self._table(self._coefficients, method, p_values=True, **options)

    def contrasts(self, method: str = "auto", **options: Unpack[IntervalOptions]) -> pd.DataFrame:
        """For each term, the coefficient of `trait_i` less that of `trait_j`."""
        return self._table(fixed.contrasts(self._model), method, p_values=True, **options)

    def family_parameters(self, method: str = "auto", **options: Unpack[IntervalOptions]) -> pd.DataFrame:
        """Each trait's dispersion, shape or cutpoints. A Gaussian trait's variance is in `sigma`."""
        return self._table(fixed.family_parameters(self._model), method, **options)

    def sigma(
        self, level: Hashable = None, part: str = "total", correlation: bool = False, link_variance: bool | None = None
    ) -> pd.DataFrame:
        """A level's covariance matrix: in "total", its "shared" part ΛΛ', or its "unique" part Ψ.

        `link_variance` adds each family's own noise on the link's scale to its trait's intercept. By default only
        correlations include it, for Bernoulli and ordinal traits that have one observation for each level.
        """
        found = self._level(level)
        matrix = self._sigma(found, part, link_variance if correlation else bool(link_variance))
        values = self._value(
            lambda parameters: to_correlation(matrix(parameters)) if correlation else matrix(parameters)
        )
        return pd.DataFrame(values, index=found.labels, columns=found.labels)

    def sds(self, level: Hashable = None, method: str = "auto", **options: Unpack[IntervalOptions]) -> pd.DataFrame:
        """The SD of each of the level's effects. Wald intervals are symmetric in the logarithm."""
        return self._table(covariance.sds(self._level(level)), method, **options)

    def covariances(
        self, level: Hashable = None, method: str = "auto", part: str = "total", **options: Unpack[IntervalOptions]
    ) -> pd.DataFrame:
        """A row for each distinct entry of `sigma`. Wald intervals of variances are symmetric in the logarithm."""
        found = self._level(level)
        return self._table(covariance.covariances(found, self._sigma(found, part, False)), method, **options)

    def correlations(
        self,
        level: Hashable = None,
        method: str = "auto",
        *,
        link_variance: bool | None = None,
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """A row for each pair of the level's effects. Wald intervals are symmetric in Fisher's z.

        `link_variance` is as in `sigma`.
        """
        found = self._level(level)
        return self._table(
            covariance.correlations(found, self._sigma(found, "total", link_variance)), method, **options
        )

    def communality(
        self,
        level: Hashable = None,
        method: str = "auto",
        *,
        link_variance: bool | None = None,
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """The share of each trait's variance at this level that the axes hold. `link_variance` is as in `sigma`."""
        latent_level = self._latent_level(level)
        quantity = covariance.communality(latent_level, self._get_link_variances(latent_level, link_variance))
        return self._table(quantity, method, **options)

    def repeatability(
        self,
        level: Hashable = None,
        method: str = "auto",
        scale: str = "latent",
        adjusted: bool = True,
        *,
        at: Mapping[Hashable, Any] | pd.DataFrame | None = None,
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """The unit's (or another level's) share of each trait's variance. Wald works on the logit.

        Args:
            scale: "latent" is the link's scale. On the "response" scale it is the variance of the level's
                conditional mean of y, over that of y.
            adjusted: If False, the variance of the fixed part joins the total.
            at: Values of covariates, such as {"age": [1, 2, 3]}, each giving a row for every trait. Other
                covariates, and by default all, are averaged over the data.
        """
        found = whole_grouping(self._model, self._levels, self._model.design.unit or "unit" if level is None else level)
        return self._table(
            self._evaluate_at(at, lambda over: shares.repeatability(self._model, found, over, scale, adjusted)),
            method,
            **options,
        )

    def heritability(
        self,
        level: Hashable = None,
        method: str = "auto",
        scale: str = "latent",
        adjusted: bool = True,
        *,
        at: Mapping[Hashable, Any] | pd.DataFrame | None = None,
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """The animal tier's share of each trait's variance, with the arguments of `repeatability`."""
        found = source_level(self._model, self._levels, level, "animal")
        return self._table(
            self._evaluate_at(at, lambda over: related.heritability(self._model, found, over, scale, adjusted)),
            method,
            **options,
        )

    def phylogenetic_signal(
        self,
        level: Hashable = None,
        method: str = "auto",
        *,
        among_species: bool = False,
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """The tree's share of each trait's latent variance, which for one value a species is Pagel's λ.

        With `among_species`, the variance within species is left out of the total.
        """
        found = source_level(self._model, self._levels, level, "phylo")
        if found.grouping.of_traits:
            raise ValueError("The tree relates the traits themselves, so the signal is rho, in source_parameters().")
        if among_species:
            return self._table(related.signal_among_levels(self._model, found, self._variances), method, **options)
        return self.heritability(found.name, method, **options)

    def source_parameters(self, method: str = "auto", **options: Unpack[IntervalOptions]) -> pd.DataFrame:
        """Each source's own: the `range` in space or continuous time, an AR(1)'s `rho`, or an estimated `rho`."""
        return self._table(related.source_parameters(self._model), method, **options)

    def variance_partition(
        self, method: str = "auto", adjusted: bool = True, **options: Unpack[IntervalOptions]
    ) -> pd.DataFrame:
        """Every level's share of each trait's variance on the link's scale. Unless `adjusted`, the fixed part's too."""
        quantity = shares.variance_partition(self._model, list(self._levels.values()), self._variances, adjusted)
        return self._table(quantity, method, **options)

    def loadings(
        self,
        level: Hashable = None,
        rotation: str | None = "varimax",
        method: str = "auto",
        *,
        standardized: bool = False,
        link_variance: bool | None = None,
        wide: bool = False,
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """A row for each trait and axis, or with `wide` the traits × axes matrix of estimates.

        `rotation` is "varimax" or "principal". `standardized` divides by each trait's SD at this level, with
        `link_variance` as in `correlations`.
        """
        latent_level = self._latent_level(level)
        link_variances = self._get_link_variances(latent_level, link_variance) if standardized else None
        turned = Rotation(latent_level, self._fitted.theta, rotation)
        return self._by_axis(turned.loadings(link_variances), method, wide, options)

    def axis_coefficients(
        self,
        level: Hashable = None,
        rotation: str | None = "varimax",
        method: str = "auto",
        *,
        wide: bool = False,
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """How each covariate in `lv` moves the scores, per unit of it, on the axes of `loadings`."""
        turned = Rotation(self._latent_level(level, is_informed), self._fitted.theta, rotation)
        return self._by_axis(ordination.axis_coefficients(self._model, turned), method, wide, options)

    def optima(
        self, level: Hashable = None, method: str = "auto", *, wide: bool = False, **options: Unpack[IntervalOptions]
    ) -> pd.DataFrame:
        """The score at which each trait peaks, on each quadratic axis. It is infinite for a straight response."""
        turned = Rotation(self._latent_level(level), self._fitted.theta, None)
        return self._by_axis(ordination.optima(self._model, turned), method, wide, options)

    def tolerances(
        self, level: Hashable = None, method: str = "auto", *, wide: bool = False, **options: Unpack[IntervalOptions]
    ) -> pd.DataFrame:
        """The width of each trait's hump: under a log link, the SD of its bell-shaped curve."""
        turned = Rotation(self._latent_level(level), self._fitted.theta, None)
        return self._by_axis(ordination.tolerances(self._model, turned), method, wide, options)

    def derive(
        self,
        function: Callable[["Point"], Any],
        method: str = "auto",
        transform: str = "identity",
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """Any function of the parameters, with its interval.

        Args:
            function: It receives the model at some parameters, with `params`, `sigma()` and the other tables
                but no intervals. It returns a number, or a list, dict or Series of them.
            transform: "identity", "log", "logit" or "fisher_z": where a Wald interval is symmetric.
        """
        quantity = derived(lambda at: function(Point(self, at)), self._fitted.parameters, transform, self._model.tiers)
        return self._table(quantity, method, **options)

    def _sigma(self, level: Level, part: str, link_variance: bool | None) -> Callable[[Parameters], Floats]:
        require_choice("part", part, ("total", "shared", "unique"))
        if part != "total":
            level.require_split()
        if link_variance is False or part == "shared":
            return lambda parameters: level.sigma(parameters.theta, part)
        link_variances, is_diagonal = (
            self._get_link_variances(level, link_variance),
            np.eye(len(level.labels), dtype=bool),
        )
        return lambda parameters: (
            level.sigma(parameters.theta, part) + np.where(is_diagonal, link_variances(parameters)[..., None], 0)
        )

    def _get_link_variances(self, level: Level, link_variance: bool | None) -> covariance.EffectVariances:
        return covariance.get_link_variances(self._model, level, self._variances, link_variance)

    def _evaluate_at(self, at: Any, build_quantity: Callable[[list[shares.Variances]], Quantity]) -> Quantity:
        """Return a share of variance with a row for each trait at each of the covariate values `at`."""
        if at is None:
            return build_quantity([self._variances])
        points = self._points(at)
        quantity = build_quantity(list(map(self._variances_at, points.to_dict("records"))))
        reserved = {*quantity.labels, "estimate", "se", "lower", "upper", "method", "p"}
        labels = {
            f"at_{name}" if name in reserved else str(name): values.repeat(len(self.traits)).tolist()
            for name, values in points.items()
        }
        return replace(quantity, labels={**quantity.labels, **labels})

    def _points(self, at: Any) -> pd.DataFrame:
        """A dict gives every combination of its values, and a table its rows."""
        if isinstance(at, Mapping) and at:
            at = pd.MultiIndex.from_product([np.atleast_1d(values) for values in at.values()], names=list(at)).to_frame(
                index=False
            )
        if not isinstance(at, pd.DataFrame) or at.empty or at.isna().any(axis=None):
            raise ValueError('at gives values of covariates, as in at={"age": [1, 2, 3]}.')
        source = self._model.design.source
        covariates = names_used((*source.levels, *source.formula.offsets))
        if unknown := [repr(name) for name in at if str(name) not in covariates]:
            known = listing(map(repr, covariates)) or "none"
            raise DataError(f"at names {listing(unknown)}, but the model's covariates are {known}.")
        return at

    def _variances_at(self, point: Mapping[Hashable, Any]) -> shares.Variances:
        design, tiers = self._model.design, [tier.design for tier in self._model.tiers]
        table = design.source.table.rename(columns=str).assign(**{str(name): value for name, value in point.items()})
        nothing = np.zeros(len(design.traits), dtype=bool)
        rows = NewData(design, table, design.source.context, aligned=True).rows(
            tiers, known_levels=False, given=nothing
        )
        counted = rows.panel.arrange_like(design.as_response(design.y))
        return shares.Variances(self._fitted, replace(rows, observed=~np.isnan(counted)))

    def _level(self, name: Hashable) -> Level:
        return find_level(self._model, self._levels, name)

    def _by_axis(self, quantity: Quantity, method: str, wide: bool, options: IntervalOptions) -> pd.DataFrame:
        if not wide:
            return self._table(quantity, method, **options)
        rows, axes = (list(dict.fromkeys(labels)) for labels in quantity.labels.values())
        with np.errstate(divide="ignore"):
            return pd.DataFrame(self._value(quantity.function).reshape(len(rows), -1), index=rows, columns=axes)

    def _latent_level(self, name: Hashable, suits: Callable[[Level], bool] = has_axes) -> Level:
        level = find_level(self._model, self._levels, name, suits)
        level.require_split()
        return level


class Point(Tables):
    """The model at one value of its parameters."""

    def __init__(self, tables: Tables, parameters: Parameters) -> None:
        vars(self).update(vars(tables), _parameters=parameters)

    _parameters: Parameters

    def _value(self, function: Callable[[Parameters], Floats]) -> Floats:
        return function(self._parameters)

    def _table(self, quantity: Quantity, method: str, p_values: bool = False, **options: Any) -> pd.DataFrame:
        return pd.DataFrame({**quantity.labels, "estimate": self._value(quantity.function)})
