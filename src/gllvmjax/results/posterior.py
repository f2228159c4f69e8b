"""The result of `Fit.sample`."""

from collections.abc import Callable, Hashable
from functools import cached_property
from itertools import combinations, compress, permutations
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Floats
from gllvmjax.fitting.fitted import Fitted, Parameters
from gllvmjax.health.check import Check
from gllvmjax.intervals.wald import Wald, in_chunks
from gllvmjax.model.model import coefficient_name, quoted
from gllvmjax.posterior.draws import Draws, with_verdict
from gllvmjax.posterior.savage_dickey import log_density_at_zero
from gllvmjax.posterior.target import Target
from gllvmjax.priors.density import Priors
from gllvmjax.priors.describe import describe
from gllvmjax.priors.prior import Prior
from gllvmjax.priors.resolve import resolve
from gllvmjax.progress import with_progress
from gllvmjax.quantities import covariance, fixed
from gllvmjax.quantities.quantity import Quantity
from gllvmjax.results.effects import PosteriorEffects
from gllvmjax.results.individuals import Individuals
from gllvmjax.results.summary import formula_line
from gllvmjax.results.summary_text import Summary, posterior_summary
from gllvmjax.threads import single_threaded_blas

_CONFLICT = 5.0  # of the prior's scale and the standard error together


class Posterior(Individuals):
    """Draws of a model's parameters, with the tables of a `Fit`.

    `estimate` and `se` are the posterior's mean and SD, `lower` and `upper` its equal-tailed interval, and `pd`
    the probability of the likelier sign. Matrices are posterior means.
    """

    def __init__(self, fitted: Fitted, prior: Prior, prior_only: bool, draws: Draws) -> None:
        super().__init__(fitted, PosteriorEffects(fitted, draws))
        self._prior, self._prior_only, self._draws = prior, prior_only, draws
        self._factors: dict[str, pd.DataFrame] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Posterior, (self._fitted, self._prior, self._prior_only, self._draws)

    def __repr__(self) -> str:
        return str(self.summary())

    def summary(self, conf: float = 0.95) -> Summary:
        """The coefficients, each level's SDs and correlations, and any diagnostic that did not pass, as text."""
        tables = {
            "Fixed effects": self.coefficients(conf=conf),
            "The families' own parameters": self.family_parameters(conf=conf),
        }
        for level in self.levels:
            tables |= {f"SDs of {level}": self.sds(level, conf=conf)}
            if np.count_nonzero(np.tril(self.sigma(level), -1)):
                tables |= {f"Correlations of {level}": self.correlations(level, conf=conf)}
        heading, shape = [formula_line(self._fitted)], self._draws.chains.x.shape[:2]
        return posterior_summary(heading, shape, self._prior_only, tables, conf, self.health())

    def health(self) -> pd.DataFrame:
        """The sampler's diagnostics, over the coefficients and every Σ. The first row is the verdict."""
        checks = list(self._draws.checks(np.hstack([values for _, values in self._variables.values()])))
        return with_verdict([*checks, self._conflict()])

    @property
    def bse(self) -> pd.Series:
        return self.coefficients()["se"].set_axis(self._param_names).rename(None)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        return self.coefficients(conf=1 - alpha)[["lower", "upper"]].set_axis(self._param_names)

    def priors(self) -> pd.DataFrame:
        """The prior of each coefficient and each tier, with the defaults filled in."""
        return pd.DataFrame(describe(self._priors, self._model), columns=["kind", "level", "name", "prior"])

    def bayes_factors(self, level: Hashable = None, matrix: bool = False) -> pd.DataFrame:
        """For each correlation of a `dep` tier, the Savage-Dickey ratio against its being zero.

        `log_bf10` above ln 3 = 1.1 counts for a correlation, and below −1.1 for none. With `matrix`, the correlations
        are below the diagonal, the SDs on it, and `log_bf10` above.
        """
        name = self._level(level).name
        if name not in self._factors:
            with single_threaded_blas():
                self._factors[name] = self._bayes_factors(name)
        table = self._factors[name].copy()
        if not matrix:
            return table
        found = self.sigma(name, correlation=True, link_variance=False)
        values = np.tril(found, -1) + np.diag(self.sds(name)["estimate"])
        values[np.triu_indices(len(values), 1)] = table["log_bf10"]
        return pd.DataFrame(values, found.index, found.columns)

    def to_arviz(self) -> Any:
        """Equally weighted draws. Where the likelihood is inexact, they are resampled by their importance weights."""
        return self._draws.to_arviz(self._variables)

    @cached_property
    def _variables(self) -> dict[str, tuple[list[str], Floats]]:
        wanted = {"coefficients": self._coefficients, "family_parameters": fixed.family_parameters(self._model)}
        wanted |= {
            f"sigma_{name}": covariance.covariances(level, self._sigma(level, "total", False))
            for name, level in self._levels.items()
        }
        labels = {
            name: [", ".join(map(str, row)) for row in zip(*own.labels.values(), strict=True)]
            for name, own in wanted.items()
        }
        labels["coefficients"] = list(self._param_names)
        return {name: (labels[name], self._draws.values(own)) for name, own in wanted.items() if labels[name]}

    @cached_property
    def _target(self) -> Target:
        return Target(self._fitted, self._prior, self._prior_only)

    def _bayes_factors(self, name: str) -> pd.DataFrame:
        level = self._levels[name]
        where: dict[tuple[int, int], tuple[int, int, int]] = {}
        for block, prior in enumerate(self._priors.tiers):
            tier = prior.tier
            if tier.name == name and tier.design.mode == "dep" and tier.design.n_traits == level.n_traits:
                place = level.positions(tier).argmax(axis=0)
                where |= {(place[i], place[j]): (block, i, j) for i, j in permutations(range(len(place)), 2)}
        if not where:
            raise ValueError(f"Bayes factors are for the correlations of a dep() term, and '{name}' has none.")
        rows: list[tuple[float, float, str | None]] = []
        pairs = list(combinations(range(len(level.labels)), 2))
        for pair in with_progress(pairs, "Bayes factors", self._fitted.control.progress):
            if pair not in where:  # the model fixes it at zero
                rows.append((np.nan, np.nan, None))
                continue
            block, *effects = where[pair]
            density, error, how = log_density_at_zero(self._target, self._draws, block, *effects)
            rows.append((np.log(self._priors.tiers[block].correlation_density_at_zero(*effects)) - density, error, how))
        table = self.correlations(name, link_variance=False).drop(columns=["r_hat", "ess", "method"])
        return table.join(pd.DataFrame(rows, columns=["log_bf10", "mc_se", "estimator"]))

    @cached_property
    def _priors(self) -> Priors:
        return resolve(self._prior, self._model, self._fitted.parameters.coefficients)

    def _conflict(self) -> Check:
        """A prior in the wrong units, as normal(0, 1) is for an intercept of 750, overrules the data."""
        prior, estimate = resolve(self._prior, self._model).coefficients, self._fitted.parameters.coefficients
        se = np.linalg.norm(Wald(self._fitted).root.coefficients, axis=0)
        distance = np.nan_to_num(np.abs(estimate - prior.mean) / np.hypot(prior.scale, se))
        names = [
            coefficient_name(*label, len(self.traits)) for label in compress(self._model.labels, distance > _CONFLICT)
        ]
        message = f"The fit puts {quoted(names) if names else 'no coefficient'} far outside the prior."
        action = "Check the prior's units. A bare coefficients= covers the intercepts too."
        return Check.unless(names, "prior_conflict", distance.max(initial=0), _CONFLICT, message, action)

    def _value(self, function: Callable[[Parameters], Floats]) -> Floats:
        shape = function(self._fitted.parameters).shape
        chunks, weights, total = (
            in_chunks(Quantity(function, {}), self._draws.parameters, int(np.prod(shape))),
            self._draws.weights,
            np.zeros(shape),
        )
        for values in chunks:
            total, weights = total + np.tensordot(weights[: len(values)], values, 1), weights[len(values) :]
        return total

    def _table(self, quantity: Quantity, method: str, p_values: bool = False, **options: Any) -> pd.DataFrame:
        return self._draws.table(quantity, method, **options)
