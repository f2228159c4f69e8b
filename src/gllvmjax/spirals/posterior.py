"""The result of `SpiralFit.sample`."""

from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Floats
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.posterior.draws import Draws, with_verdict
from gllvmjax.quantities.quantity import Quantity
from gllvmjax.results.summary_text import Summary, posterior_summary
from gllvmjax.spirals.people import People
from gllvmjax.spirals.priors import Priors, from_free
from gllvmjax.spirals.search import FittedSpiral
from gllvmjax.spirals.sensitivity import exceedance
from gllvmjax.spirals.summary import model_lines, people_lines
from gllvmjax.spirals.tables import SpiralTables

_MOST_POPULATIONS = 1000  # draws that the tables of people average over
_MOST_JOINTS = 2e7  # those draws × people × cuts
_VARIANCES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 4, 6, 10, 15, 20)


class SpiralPosterior(SpiralTables):
    """Draws of a spiral model's parameters, with the tables of its fit.

    Estimates are posterior means, and intervals are equal-tailed. The tables of people average over the draws.
    """

    def __init__(self, fitted: FittedSpiral, priors: Priors, prior_only: bool, draws: Draws) -> None:
        self._unpack = partial(from_free, fitted.model.layout, fitted.model.typical)
        super().__init__(fitted.model, self._unpack, Parameters(draws.chains.mode, np.zeros(0)))
        self._fitted, self._priors, self._prior_only, self._draws = fitted, priors, prior_only, draws

    def __reduce__(self) -> tuple[Any, ...]:
        return SpiralPosterior, (self._fitted, self._priors, self._prior_only, self._draws)

    def __repr__(self) -> str:
        return str(self.summary())

    def summary(self, conf: float = 0.95) -> Summary:
        """The groups and their differences, the curves, and any diagnostic that did not pass, as text."""
        wanted = {"Probability of a spiral": self._quantities.p_spiral()}
        if self._model.layout.n_groups > 1:
            wanted["Differences between groups"] = self._quantities.contrasts()
        wanted |= {"Log-odds of a spiral": self._quantities.coefficients(), "Curves": self._curves}
        tables = {name: self._draws.table(own, "auto", conf) for name, own in wanted.items()}
        heading = [*model_lines(self._fitted)]
        if not self._prior_only:
            heading += ["", *people_lines(self.units())]
        return posterior_summary(heading, self._draws.chains.x.shape[:2], self._prior_only, tables, conf, self.health())

    def health(self) -> pd.DataFrame:
        """The sampler's diagnostics. The first row is the verdict."""
        checks = self._draws.checks(
            self._draws.parameters.theta, "the sampler's coarser quadrature", "Raise draws, or df."
        )
        return with_verdict(list(checks))

    def priors(self) -> pd.DataFrame:
        """In the user's units. A normal has its mean and SD, and an inverse gamma its shape and scale."""
        return pd.DataFrame(self._priors.describe(self._model), columns=["name", "prior"])

    def contrasts(self, method: str = "auto", **options: Any) -> pd.DataFrame:
        """For each pair of groups, the differences, and the `probability` that `group_i` has the higher value."""
        table = super().contrasts(method, **options).rename(columns={"pd": "probability"})
        return table.assign(probability=self._draws.weights @ (self._draws.values(self._quantities.contrasts()) > 0))

    def sensitivity(self, variances: Any = _VARIANCES) -> pd.DataFrame:
        """The `probability` that `group_i` spirals more than `group_j`, for each prior variance of δ.

        The draws are reweighted. Where their `efficiency` is under about 0.1, sample again with that variance.
        """
        self._quantities.contrasts()  # refuses one group
        variances = np.ravel(variances).astype(float)
        if not (len(variances) and (variances > 0).all() and np.isfinite(variances).all()):
            raise ValueError("variances are positive numbers, such as [0.01, 4, 20].")
        sampled, groups = self._model.layout.split(self._priors.width).delta[0] ** 2, self._study.groups
        found = exceedance(self._model, self._people, sampled, variances)
        rows = [
            (groups[i], groups[j], variance, probability[i, j], efficiency)
            for variance, (probability, efficiency) in zip(variances, found, strict=True)
            for i, j in combinations(range(len(groups)), 2)
        ]
        table = pd.DataFrame(rows, columns=["group_i", "group_j", "variance", "probability", "efficiency"])
        table.attrs["sampled"] = float(sampled)
        return table

    def to_arviz(self) -> Any:
        """Equally weighted draws. Under Student errors, they are resampled by their importance weights."""
        wanted = {
            "parameters": self._curves,
            "p_spiral": self._quantities.p_spiral(),
            "coefficients": self._quantities.coefficients(),
            "paper_params": self._quantities.as_in_paper(),
        }
        labels = {name: list(map(str, *own.labels.values())) for name, own in wanted.items()}
        return self._draws.to_arviz(
            {name: (labels[name], self._draws.values(own)) for name, own in wanted.items() if labels[name]}
        )

    @cached_property
    def _people(self) -> People:
        if self._prior_only:
            raise ValueError("These draws are from the prior alone, and say nothing of any person or of the data.")
        n = int(np.clip(_MOST_JOINTS / self._study.y.size, 50, _MOST_POPULATIONS))
        chosen = self._draws.resampled(min(n, len(self._draws.weights)))
        return People(
            self._model, list(map(self._unpack, self._draws.parameters.theta[chosen])), self._fitted.control.progress
        )

    def _value(self, quantity: Quantity) -> Floats:
        return self._draws.weights @ self._draws.values(quantity)

    def _table(self, quantity: Quantity, method: str, p_values: bool = False, **options: Any) -> pd.DataFrame:
        return self._draws.table(quantity, method, **options)
