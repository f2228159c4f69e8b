"""What a fit and a posterior both say of each level of a grouping, and their figures."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import pandas as pd

from gllvmjax.arrays import Floats
from gllvmjax.fitting.fitted import Fitted, Parameters
from gllvmjax.quantities.rotation import Rotation
from gllvmjax.results.compare import compare_sigma
from gllvmjax.results.effects import EffectTables
from gllvmjax.results.figures.estimates import Plots
from gllvmjax.results.tables import Point, Tables


class Individuals(Tables):
    def __init__(self, fitted: Fitted, effects: EffectTables) -> None:
        super().__init__(fitted)
        self._effects = effects

    def scores(
        self, level: Hashable = None, rotation: str | None = "varimax", *, conf: float = 0.95, wide: bool = False
    ) -> pd.DataFrame:
        """Each level's position on the axes of `loadings`, given the data."""
        return self._effects.scores(Rotation(self._latent_level(level), self._fitted.theta, rotation), conf, wide)

    def random_effects(self, level: Hashable = None, *, conf: float = 0.95, total: bool = False) -> pd.DataFrame:
        """Each level's effects, given the data. With `total`, each has its term's coefficient added."""
        return self._effects.random_effects(self._level(level), conf, total)

    def individual_differences(self, level: Hashable = None, *, conf: float = 0.95) -> pd.DataFrame:
        """For each effect, the shares of levels whose interval lies below or above the average, and zero."""
        own, total = (self.random_effects(level, conf=conf, total=added) for added in (False, True))
        sides = {"below_average": own["upper"] < 0, "above_average": own["lower"] > 0}
        sides |= {
            "below_zero": (total["upper"] < 0) + 0 * total["upper"],
            "above_zero": (total["lower"] > 0) + 0 * total["lower"],
        }
        return own[["trait", "term"]].assign(**sides).groupby(["trait", "term"], sort=False, as_index=False).mean()

    def compare_sigma(self, truth: Any, level: Hashable = None, measure: str = "correlation") -> pd.DataFrame:
        """Fitted against true, a row for each distinct entry of the "correlation" or "covariance" matrix.

        `truth` is a covariance matrix, or a dict of them by level. A DataFrame is aligned by its labels.
        """
        if not isinstance(truth, Mapping):
            truth = {level: truth}
        elif level is not None:
            truth = {name: matrix for name, matrix in truth.items() if self._level(name) is self._level(level)}
        if not truth:
            raise ValueError(f"truth has no matrix for the level {level!r}.")
        tables = [
            compare_sigma(self.sigma(name), matrix, self._level(name).name, measure) for name, matrix in truth.items()
        ]
        return pd.concat(tables, ignore_index=True)

    @property
    def plot(self) -> Plots:
        """The figures, as in `plot.correlations()`."""
        return Plots(self)

    def _point(self) -> Tables:
        """The tables without their intervals."""
        return _Estimates(self)


class _Estimates(Point):
    def __init__(self, result: Individuals) -> None:
        super().__init__(result, result._fitted.parameters)
        self._result = result

    def _value(self, function: Callable[[Parameters], Floats]) -> Floats:
        return self._result._value(function)
