"""The profile likelihood of some rows of a table."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gllvmjax.control import require_choice
from gllvmjax.intervals.profile import Profile
from gllvmjax.intervals.tables import normal_width
from gllvmjax.quantities.quantity import Quantity
from gllvmjax.results.figures.choices import MOST_TRAITS, chosen
from gllvmjax.results.tables import Point
from gllvmjax.threads import single_threaded_blas

if TYPE_CHECKING:
    from gllvmjax.results.fit import Fit

LABELS = {
    "repeatability": "Repeatability",
    "correlations": "Correlation",
    "covariances": "Covariance",
    "sds": "SD",
    "coefficients": "Coefficient",
    "communality": "Communality",
    "family_parameters": "Value",
    "variance_partition": "Share of the variance",
}
_STEPS = np.array([0.3, 0.65, 1, 1.3])  # of the interval's half-width


class _Asked(Point):
    """Keeps the quantity behind the table that it is asked for."""

    def _table(self, quantity: Quantity, method: str, p_values: bool = False, **options: Any) -> pd.DataFrame:
        self.quantity = quantity
        return pd.DataFrame(quantity.labels)


def profile_curves(
    fit: "Fit", table: str, traits: Any, conf: float, arguments: Mapping[str, Any]
) -> dict[str, pd.DataFrame]:
    require_choice("table", table, tuple(LABELS))
    if not fit.optimum.is_confirmed:
        raise ValueError("The fit is not at a confirmed maximum, so it has no profiles. See health().")
    asked = _Asked(fit, fit._fitted.parameters)
    labels, quantity = getattr(asked, table)(**arguments), asked.quantity
    of_traits = labels.filter(like="trait")
    rows = np.flatnonzero(of_traits.isin(chosen(traits, of_traits.to_numpy().ravel(), "trait")).all(axis=1))
    rows = rows[:MOST_TRAITS] if traits is None else rows
    telling = labels.loc[:, labels.nunique() > 1] if len(labels) > 1 else of_traits
    z, scale = normal_width(conf) * _STEPS, quantity.scale
    with single_threaded_blas(), np.errstate(all="ignore"):
        profile, estimate = Profile(fit._fitted, quantity), quantity.function(fit._fitted.parameters)
        limits = [profile.limits(rows, own**2 / 2) for own in z]
        values = np.array([*(own.lower for own in limits[::-1]), estimate, *(own.upper for own in limits)])
        z = np.concatenate([-z[::-1], [0], z])
        se = fit._intervals.standard_errors(quantity) / scale.slope(estimate)
        wald = scale.inverse(scale.forward(estimate) + z[:, None] * se)
    return {
        ", ".join(map(str, telling.iloc[row])): pd.DataFrame({"z": z, "profile": values[:, row], "wald": wald[:, row]})
        for row in rows
    }
