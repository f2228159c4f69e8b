"""The tables that a spiral fit and its posterior share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd

from gllvmjax.arrays import Codes, Floats
from gllvmjax.errors import listing
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.intervals.tables import IntervalOptions, normal_width
from gllvmjax.quantities.quantity import Quantity, derived
from gllvmjax.spirals.model import SpiralModel
from gllvmjax.spirals.people import People
from gllvmjax.spirals.plots import SpiralPlots
from gllvmjax.spirals.population import Population
from gllvmjax.spirals.quantities import NEVER, Quantities


class PopulationTables(ABC):
    """`estimate` is one set of the parameters that `unpack` reads."""

    def __init__(self, model: SpiralModel, unpack: Callable[[Floats], Population], estimate: Parameters) -> None:
        self._model, self._study, self._estimate = model, model.study, estimate
        self._quantities = Quantities(model, unpack)
        self._possible = unpack(estimate.theta).delta > NEVER  # in each group
        self._curves = self._quantities.curves(with_decline=self._possible.any())

    @abstractmethod
    def _value(self, quantity: Quantity) -> Floats: ...

    @abstractmethod
    def _table(self, quantity: Quantity, method: str, p_values: bool = False, **options: Any) -> pd.DataFrame: ...

    @property
    def formula(self) -> str:
        return self._study.formula

    @property
    def params(self) -> pd.Series:
        """The estimates of `parameters()`, each group's `p_spiral`, and `coefficients()`."""
        parts = self._curves, self._quantities.p_spiral(), self._quantities.coefficients()
        names = [
            *self._curves.labels["parameter"],
            *self._quantities.of_each_group("p_spiral"),
            *self._study.predictors,
        ]
        return pd.Series(np.concatenate(list(map(self._value, parts))), names)

    @property
    def paper_params(self) -> pd.Series:
        """The μ and τ of a, b and d before truncation, each group's δ, and σ."""
        quantity = self._quantities.as_in_paper()
        return pd.Series(self._value(quantity), quantity.labels["parameter"])

    def parameters(self, method: str = "auto", **options: Unpack[IntervalOptions]) -> pd.DataFrame:
        """The mean and SD of people's starts, learning rates and rates of decline, and the errors' scale."""
        return self._table(self._curves, method, **options)

    def groups(self, method: str = "auto", **options: Unpack[IntervalOptions]) -> pd.DataFrame:
        """A row a group: the probability of a spiral, at the predictors' means, and the mean learning rate."""
        table = pd.DataFrame({"group": self._study.groups, "n": np.bincount(self._study.group)})
        wanted = {"p_spiral": self._quantities.p_spiral(), "learning_rate": self._quantities.learning_rate()}
        parts = {name: self._table(quantity, method, **options) for name, quantity in wanted.items()}
        for name, part in parts.items():
            table[name] = part["estimate"]
            table = table.join(part.filter(["lower", "upper"]).add_prefix(f"{name}_"))
            table.attrs.update(part.attrs)
        if "method" in part:
            table["method"] = [
                ", ".join(dict.fromkeys(used)) for used in zip(*(p["method"] for p in parts.values()), strict=True)
            ]
        return table

    def contrasts(self, method: str = "auto", **options: Unpack[IntervalOptions]) -> pd.DataFrame:
        """For each pair of groups, the `p_spiral` and the `learning_rate` of `group_i` less that of `group_j`."""
        return self._table(self._quantities.contrasts(), method, p_values=True, **options)

    def coefficients(self, method: str = "auto", **options: Unpack[IntervalOptions]) -> pd.DataFrame:
        """The change in the log-odds of a spiral for one unit of each predictor."""
        if self._study.predictors.empty:
            raise ValueError("The model has no predictors= of a spiral. See groups() and parameters().")
        return self._table(self._quantities.coefficients(), method, p_values=True, **options)

    def derive(
        self,
        function: Callable[["SpiralPoint"], Any],
        method: str = "auto",
        transform: str = "identity",
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """Any function of the parameters, with its interval.

        Args:
            function: It receives the model at some parameters, with `params`, `paper_params` and the tables of
                groups but no intervals. It returns a number, or a list, dict or Series of them.
            transform: "identity", "log", "logit" or "fisher_z": where a Wald interval is symmetric.
        """
        quantity = derived(lambda parameters: function(SpiralPoint(self, parameters)), self._estimate, transform, ())
        return self._table(quantity, method, **options)


class SpiralPoint(PopulationTables):
    """The model at one value of its parameters."""

    def __init__(self, tables: PopulationTables, parameters: Parameters) -> None:
        vars(self).update(vars(tables), _estimate=parameters)

    def _value(self, quantity: Quantity) -> Floats:
        return quantity.function(self._estimate)

    def _table(self, quantity: Quantity, method: str, p_values: bool = False, **options: Any) -> pd.DataFrame:
        return pd.DataFrame({**quantity.labels, "estimate": self._value(quantity)})


class SpiralTables(PopulationTables):
    """Adds the tables of people."""

    @cached_property
    @abstractmethod
    def _people(self) -> People: ...

    @property
    def plot(self) -> SpiralPlots:
        return SpiralPlots(self, self._study.names)

    def units(self) -> pd.DataFrame:
        """A row a person: the probability of a spiral and, given one, the median of the last trial before it."""
        study, (joint, given) = self._study, self._people.cuts
        median = np.argmax(np.cumsum(given, axis=1) >= 0.5, axis=1)
        cut, possible = study.written_times[study.record[np.arange(len(median)), median]], self._possible[study.group]
        return self._labels(np.arange(len(median))).assign(
            n_trials=study.n_trials,
            p_spiral=np.minimum(joint[:, 1:].sum(axis=1), 1) * possible,
            cut=cut.where(possible),
        )

    def cutpoints(self, units: Hashable | Sequence[Hashable] = None) -> pd.DataFrame:
        """A row for each person and possible cut. A person's last row, at their last trial, is no spiral."""
        study, (joint, given), chosen = self._study, self._people.cuts, self._find(units)
        row, trial = np.nonzero(
            study.seen[chosen] & (np.arange(study.seen.shape[1]) != study.n_trials[chosen, None] - 2)
        )
        who = chosen[row]
        spiral, possible = trial < study.n_trials[who] - 1, self._possible[study.group[who]]
        return self._labels(who).assign(
            cut=study.written_times[study.record[who, trial]],
            spiral=spiral,
            probability=joint[who, (trial + 1) * spiral] * (possible | ~spiral),
            given_spiral=np.where(spiral & possible, given[who, trial * spiral], np.nan),
        )

    def trajectories(self, units: Hashable | Sequence[Hashable] = None, conf: float = 0.95) -> pd.DataFrame:
        """A row for each person and trial: the score, and their curve averaged over whether and when they spiral.

        The band is for that curve, not for a new score.
        """
        normal_width(conf)
        chosen = self._find(units)
        estimate, lower, upper = self._people.curves(chosen, conf)[:, self._study.seen[chosen]]
        return self.observed(units).assign(estimate=estimate, lower=lower, upper=upper)

    def observed(self, units: Hashable | Sequence[Hashable] = None) -> pd.DataFrame:
        """The rows that were fitted, person by person and in order of time."""
        study, chosen = self._study, self._find(units)
        row, trial = np.nonzero(study.seen[chosen])
        who = chosen[row]
        return self._labels(who).assign(time=study.written_times[study.record[who, trial]], score=study.y[who, trial])

    def _labels(self, who: Codes) -> pd.DataFrame:
        return pd.DataFrame({"unit": self._study.people[who], "group": self._study.groups[self._study.group[who]]})

    def _find(self, units: Any) -> Codes:
        people = self._study.people
        if units is None:
            return np.arange(len(people))
        wanted = list(units) if pd.api.types.is_list_like(units) else [units]
        found = people.get_indexer(wanted)
        if not wanted or (found < 0).any():
            unknown = listing([repr(unit) for unit, k in zip(wanted, found, strict=True) if k < 0]) or "chosen"
            raise ValueError(f"There is no {self._study.names[2]} {unknown}. They are {listing(map(repr, people))}.")
        return found
