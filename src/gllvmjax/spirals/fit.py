"""The result of `gllvmjax.spiral`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Unpack

import pandas as pd

from gllvmjax.arrays import Floats
from gllvmjax.control import require_choice, require_count, shows_progress
from gllvmjax.health.check import FAIL
from gllvmjax.intervals.tables import Intervals
from gllvmjax.notifications import capture_warnings, emit_warning
from gllvmjax.posterior.draws import Draws
from gllvmjax.posterior.sampler import Settings
from gllvmjax.quantities.quantity import Quantity
from gllvmjax.replicates import ReplicateOptions, generators
from gllvmjax.results.maximum import AtMaximum
from gllvmjax.results.summary_text import Summary, health_lines
from gllvmjax.spirals.evidence import by_bootstrap, by_chi_square
from gllvmjax.spirals.health import health_table
from gllvmjax.spirals.people import People
from gllvmjax.spirals.posterior import SpiralPosterior
from gllvmjax.spirals.search import DELTA_VARIANCE, FittedSpiral
from gllvmjax.spirals.summary import estimate_lines, model_lines, people_lines
from gllvmjax.spirals.tables import SpiralTables
from gllvmjax.spirals.target import SpiralTarget
from gllvmjax.threads import single_threaded_blas

_PATIENCE: dict[str, Any] = {"patience": 2}  # seconds, roughly, for the profiles of a table in the summary


class SpiralFit(SpiralTables, AtMaximum):
    """A spiral model at its maximum likelihood. People and groups are in order of appearance.

    `method` is "wald", "profile", "bootstrap" or "auto", with the options of a `Fit`'s intervals. The tables of
    people take the estimates as known; those of `sample()` do not.
    """

    _fitted: FittedSpiral

    def __init__(self, fitted: FittedSpiral) -> None:
        super().__init__(fitted.model, fitted.model.population, fitted.parameters)
        self._fitted, self._intervals = fitted, Intervals(fitted)

    def summary(self) -> Summary:
        """The groups, the curves, who spirals, and any health check that did not pass, as text."""
        with capture_warnings():  # the health section says it
            sections = [
                self._heading(),
                estimate_lines("Groups" if self._study.by else "Everyone", self.groups(**_PATIENCE), "groups()"),
                estimate_lines("Curves", self.parameters(**_PATIENCE), "parameters()"),
                people_lines(self.units()),
                health_lines(self._health),
            ]
            if self._possible.any() and not self._study.predictors.empty:
                sections.insert(
                    2, estimate_lines("Log-odds of a spiral", self.coefficients(**_PATIENCE), "coefficients()")
                )
            return Summary("\n\n".join(map("\n".join, sections)))

    @property
    def nobs(self) -> int:
        """The number of scores."""
        return int(self._study.seen.sum())

    @property
    def n_params(self) -> int:
        return self._model.layout.size

    def evidence(self, method: str = "chi2", n_boot: int = 200, **options: Unpack[ReplicateOptions]) -> pd.Series:
        """The likelihood-ratio test of whether anyone spirals: by "chi2", which is conservative, or "bootstrap"."""
        require_choice("method", method, ("chi2", "bootstrap"))
        require_count("n_boot", n_boot, least=2)
        if method == "chi2":
            return pd.Series(by_chi_square(self._fitted)._asdict())
        shown = shows_progress(self._fitted.control, options.get("progress"))
        return pd.Series(
            by_bootstrap(self._fitted, n_boot, options.get("seed", 0), options.get("n_jobs"), shown)._asdict()
        )

    def simulate(self, n: int = 1, seed: int | None = None) -> list[pd.Series]:
        """`n` new responses, of new people. Each has the data's index and gaps."""
        require_count("n", n)
        model = self._model
        return [
            self._study.as_response(model.centre + model.scale * self._fitted.simulate(rng))
            for rng in generators(n, seed)
        ]

    def sample(
        self,
        *,
        draws: int = 500,
        seed: int = 0,
        delta_variance: float = DELTA_VARIANCE,
        chains: int = 4,
        warmup: int = 150,
        acceptance: float = 0.9,
        prior_only: bool = False,
        progress: bool | None = None,
    ) -> SpiralPosterior:
        """The posterior under the paper's priors, by NUTS with each person's cut and curve integrated out.

        Args:
            draws: For each chain, after its `warmup`.
            delta_variance: The prior variance of each group's log-odds of a spiral.
            acceptance: The rate that the step size is tuned to. Raise it if transitions diverge.
            prior_only: Leave out the likelihood, to see what the prior implies.
        """
        settings = Settings(draws, chains, warmup, acceptance, seed)
        shown = shows_progress(self._fitted.control, progress)
        with single_threaded_blas():
            target = SpiralTarget(self._model, delta_variance, prior_only)
            found = Draws.of(target, settings, shown)
        posterior = SpiralPosterior(self._fitted, target.priors, prior_only, found)
        if (verdict := posterior.health().iloc[0])["status"] == FAIL:
            emit_warning(f"{verdict['message']} See health().")
        return posterior

    @cached_property
    def _health(self) -> pd.DataFrame:
        return health_table(self._fitted, self._curves)

    def _heading(self) -> Iterator[str]:
        yield f"Spirals, fitted by {'penalised ' * self._fitted.penalised}maximum likelihood"
        yield from model_lines(self._fitted)
        yield f"  Log-likelihood {self.llf:.3f}   AIC {self.aic:.1f}   BIC {self.bic:.1f}"
        if (self._health["status"] == FAIL).any():
            yield "  FAIL: see Health, below, before you use these numbers."

    @cached_property
    def _people(self) -> People:
        return People(self._model, [self._fitted.population], self._fitted.control.progress)

    def _value(self, quantity: Quantity) -> Floats:
        return quantity.function(self._estimate)

    def _table(self, quantity: Quantity, method: str, p_values: bool = False, **options: Any) -> pd.DataFrame:
        return self._intervals.table(quantity, method, p_values=p_values, **options)
