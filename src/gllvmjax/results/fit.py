"""The result of `gllvmjax.fit`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd

from gllvmjax.arrays import Floats
from gllvmjax.atomic import open_atomically, require_writable
from gllvmjax.control import (
    require_choice,
    require_context,
    require_count,
    require_known_options,
    require_memory_limit,
    shows_progress,
)
from gllvmjax.families.base import Family
from gllvmjax.families.scaled import without_scale
from gllvmjax.fitting.fitted import Fitted, Parameters
from gllvmjax.fitting.refit import refit
from gllvmjax.health.check import FAIL, WARN
from gllvmjax.health.table import health_table
from gllvmjax.intervals.tables import IntervalOptions, Intervals, normal_width
from gllvmjax.limits import DEFAULT_MEMORY_GB
from gllvmjax.notifications import emit_warning
from gllvmjax.posterior.draws import Draws
from gllvmjax.posterior.sampler import Settings
from gllvmjax.posterior.target import Target
from gllvmjax.prediction.forecast import Prediction
from gllvmjax.prediction.new_rows import NewData, trait_flags
from gllvmjax.prediction.residuals import quantile_residuals
from gllvmjax.priors.prior import Prior
from gllvmjax.quantities.quantity import Quantity
from gllvmjax.replicates import generators
from gllvmjax.results.effects import EffectTables
from gllvmjax.results.figures.fit import FitPlots
from gllvmjax.results.individuals import Individuals
from gllvmjax.results.maximum import AtMaximum
from gllvmjax.results.posterior import Posterior
from gllvmjax.results.report.page import notebook_view, report_page
from gllvmjax.results.summary import summarise
from gllvmjax.results.summary_text import Summary
from gllvmjax.storage.fits import load_fit, save_fit
from gllvmjax.threads import single_threaded_blas


class NewDataOptions(TypedDict, total=False):
    given: bool | Hashable | Sequence[Hashable]  # the traits whose values in `newdata` to condition on; True for all
    offset: Any  # in place of the formula's: a number, one for each row, or rows × traits
    trials: Any  # likewise, for the binomial families
    weights: Any  # likewise
    context: Mapping[str, Any]  # new values of names that the formula took from `context`


class Fit(Individuals, AtMaximum):
    """A fitted model. Tables are DataFrames in the user's units and order of traits.

    `level` is a grouping as the formula writes it, "unit", "unit_obs" or "residual". It may be left out
    where only one makes sense. `method` is "wald", "profile", "bootstrap" or "auto", and each row of a table
    says which it got. The options are `conf=0.95`, `n_boot=1000`, `seed=0`, `n_jobs=` and `progress=`.
    """

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted, EffectTables(fitted))
        self._intervals = Intervals(fitted)

    def _repr_html_(self) -> str:
        return notebook_view(self)

    def summary(self) -> Summary:
        """The estimates, each covariance tier, and any health check that did not pass, as text."""
        return summarise(self._fitted, list(self._levels.values()), self._intervals, self._health)

    @property
    def plot(self) -> FitPlots:
        """The figures, as in `fit.plot.ordination()`."""
        return FitPlots(self)

    def report(
        self,
        path: str | PathLike[str],
        title: str = "gllvmjax report",
        method: str = "auto",
        **options: Unpack[IntervalOptions],
    ) -> None:
        """Write one self-contained HTML file: whether to trust the fit, tables, figures and a methods paragraph."""
        require_writable(Path(path).expanduser())
        page = report_page(self, title, method, **options).encode("utf-8", "replace")
        with open_atomically(path) as file:
            file.write(page)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file for `gllvmjax.load`. It holds the columns of the data that the formula uses, and no code."""
        with single_threaded_blas():
            save_fit(self._fitted, path)

    @property
    def families(self) -> dict[Hashable, Family]:
        return dict(zip(self.traits, map(without_scale, self._model.design.families), strict=True))

    @property
    def penalized(self) -> list[Hashable]:
        """The traits that `prior="auto"` gave a weak penalty. `health()` says why."""
        return self._fitted.penalised_traits

    @property
    def reml(self) -> bool:
        return self._model.reml

    @property
    def nobs(self) -> int:
        """The number of observed cells."""
        return self._model.design.nobs

    @property
    def n_params(self) -> int:
        """The number of free parameters, less rotations."""
        return self._model.n_params

    @property
    def integration(self) -> str:
        """How the random effects were integrated out. For Gaussian traits Laplace's method is exact."""
        return self._fitted.integration

    @property
    def solver(self) -> str:
        """The linear algebra that the structure of the tiers selected."""
        return self._fitted.problem.likelihood.solver

    @property
    def bse(self) -> pd.Series:
        return pd.Series(self._intervals.standard_errors(self._coefficients), index=self._param_names)

    def cov_params(self) -> pd.DataFrame:
        covariance = self._intervals.covariance(self._coefficients)
        return pd.DataFrame(covariance, index=self._param_names, columns=self._param_names)

    def conf_int(self, alpha: float = 0.05, method: str = "wald", **options: Unpack[IntervalOptions]) -> pd.DataFrame:
        options.setdefault("conf", 1 - alpha)
        return self.coefficients(method, **options)[["lower", "upper"]].set_axis(self._param_names)

    def predict(
        self,
        newdata: Any = None,
        scale: str = "response",
        effects: str = "conditional",
        **options: Unpack[NewDataOptions],
    ) -> pd.Series | pd.DataFrame:
        """The expected response, in its shape and on the input's index. With trials, the chance of a success.

        Args:
            newdata: Covariates and groupings. By default the training data, with its missing cells filled in.
            scale: "response", or "link" for the linear predictor.
            effects: "conditional" uses the known levels' effects and averages over new ones, "marginal"
                averages over all, and "zero" sets them to zero.
            options: `given=` names the traits whose values in `newdata` to condition on. `offset=`, `trials=`,
                `weights=` and `context=` supply what `newdata` does not hold.
        """
        require_choice("scale", scale, ("response", "link"))
        prediction = self._prediction(newdata, effects, **options)
        with single_threaded_blas():
            return prediction.label_cells(prediction.estimate(scale))

    def predict_interval(
        self,
        newdata: Any = None,
        scale: str = "response",
        effects: str = "conditional",
        *,
        kind: str = "observation",
        conf: float = 0.95,
        n_draws: int = 2000,
        seed: int = 0,
        **options: Unpack[NewDataOptions],
    ) -> pd.DataFrame:
        """`predict` with limits. Its "estimate", "lower" and "upper" each have the shape of the response.

        `kind` is "observation" for a new value, or "mean" for the prediction itself. Outside the Gaussian
        family, the limits of a new value are from `n_draws` simulated ones.
        """
        require_choice("scale", scale, ("response", "link"))
        require_choice("kind", kind, ("observation", "mean"))
        require_count("n_draws", n_draws, least=100)
        width, prediction = (
            normal_width(conf),
            self._prediction(newdata, effects, with_noise=kind == "observation", **options),
        )
        if (kind, scale) == ("observation", "link") and not self._model.design.gaussian.all():
            raise ValueError("An observation has no value on the link's scale. Use kind='mean'.")
        if not self.optimum.is_confirmed:
            message = "The fit is not at a confirmed maximum, so these intervals may be far off. See health()."
            emit_warning(message)
        root = self._intervals.wald.root
        with single_threaded_blas():
            if kind == "mean":
                panels = prediction.mean_interval(scale, width, root)
            else:
                panels = prediction.observation_interval(conf, root, n_draws, seed)
        return pd.concat(map(prediction.label_cells, panels), axis=1, keys=["estimate", "lower", "upper"])

    def residuals(self, effects: str = "conditional", seed: int = 0) -> pd.Series | pd.DataFrame:
        """Randomised quantile residuals, which are standard normal if the model holds.

        Each cell is set against its distribution given all other cells, or with "marginal" given none.
        """
        require_choice("effects", effects, ("conditional", "marginal"))
        design = self._model.design
        with single_threaded_blas():
            scores = quantile_residuals(self._fitted, effects, generators(1, seed)[0])
        return design.panel.restore(np.where(design.observed, scores, np.nan))

    def simulate(self, n: int = 1, seed: int | None = None) -> list[pd.Series | pd.DataFrame]:
        """`n` new responses, with new effects at every tier. Each has the response's shape, index and gaps."""
        require_count("n", n)
        return [self._model.design.as_response(self._fitted.simulate(rng)) for rng in generators(n, seed)]

    def refit(self, new_response: Any) -> "Fit":
        """The same model, under the same integration, for a response shaped like those of `simulate`."""
        with single_threaded_blas():
            return Fit(refit(self._fitted, new_response))

    def sample(
        self,
        prior: Prior | None = None,
        draws: int = 500,
        seed: int = 0,
        *,
        chains: int = 4,
        warmup: int = 150,
        acceptance: float = 0.8,
        prior_only: bool = False,
        progress: bool | None = None,
    ) -> Posterior:
        """The posterior, by NUTS on the likelihood with the random effects integrated out.

        Args:
            prior: By default the fit's own. What it leaves out gets a weak prior that follows the data's scale.
            draws: For each chain, after its `warmup`.
            acceptance: The rate that the step size is tuned to. Raise it if transitions diverge.
            prior_only: Leave out the likelihood, to see what the prior implies.
        """
        settings = Settings(draws, chains, warmup, acceptance, seed)
        fitted, shown = self._fitted, shows_progress(self._fitted.control, progress)
        prior = prior or (fitted.prior if isinstance(fitted.prior, Prior) else Prior())
        if not isinstance(prior, Prior):
            raise ValueError("prior is a gj.Prior, as in gj.Prior(coefficients=gj.Prior.normal(0, 1)).")
        with single_threaded_blas():
            target = Target(fitted, prior, prior_only)
            found = Draws.of(target, settings, shown)
        posterior = Posterior(fitted, prior, prior_only, found)
        vars(posterior)["_target"] = target
        health = posterior.health().set_index("component")
        for name, status in (("posterior", FAIL), ("prior_conflict", WARN)):
            if health["status"][name] == status:
                emit_warning(f"{health['message'][name]} See health().")
        return posterior

    @cached_property
    def _health(self) -> pd.DataFrame:
        return health_table(self._fitted, list(self._levels.values()))

    def _value(self, function: Callable[[Parameters], Floats]) -> Floats:
        return function(self._fitted.parameters)

    def _table(self, quantity: Quantity, method: str, p_values: bool = False, **options: Any) -> pd.DataFrame:
        require_known_options(options.keys() - {"patience"}, IntervalOptions.__annotations__)
        return self._intervals.table(quantity, method, p_values=p_values, **options)

    def _prediction(
        self, newdata: Any, effects: str, given: Any = False, context: Any = None, **supplied: Any
    ) -> Prediction:
        require_choice("effects", effects, ("conditional", "marginal", "zero"))
        require_known_options(supplied.keys() - {"with_noise"}, NewDataOptions.__annotations__)
        require_context(context)
        design, tiers = self._model.design, [tier.design for tier in self._model.tiers]
        flags, table = trait_flags(design, given), NewData(design, newdata, context)
        if flags.any() and effects == "zero":
            raise ValueError("With effects='zero' the traits are independent, so given= would change nothing.")
        rows = table.rows(tiers, known_levels=effects == "conditional", given=flags, **supplied)
        return Prediction(self._fitted, rows, effects, table.is_own)


def load(
    path: str | PathLike[str], context: Mapping[str, Any] | None = None, max_memory_gb: float = DEFAULT_MEMORY_GB
) -> Fit:
    """Open what `Fit.save` wrote. It can do all that the fit could.

    Args:
        context: Any functions of your own that the formula calls, which no file can hold.
        max_memory_gb: A file or a model that would need more is refused.

    Raises:
        DataError: If the file is damaged, too large, or in a later version of the format.
    """
    require_memory_limit(max_memory_gb)
    with single_threaded_blas():
        return Fit(load_fit(path, context or {}, max_memory_gb))
