"""Tables of any quantity, with Wald, profile-likelihood or bootstrap intervals."""

import numpy as np
import pandas as pd
from scipy import special

from gllvmjax.arrays import Flags, Floats
from gllvmjax.control import require_choice, require_count, shows_progress
from gllvmjax.errors import counted
from gllvmjax.fitting.estimated import Estimated
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.intervals.bootstrap import Replicates, bootstrap
from gllvmjax.intervals.profile import Profile, profile_seconds
from gllvmjax.intervals.wald import Wald, in_chunks
from gllvmjax.notifications import emit_warning
from gllvmjax.optimise.problem import SAME_OPTIMUM
from gllvmjax.quantities.quantity import Quantity
from gllvmjax.replicates import ReplicateOptions
from gllvmjax.threads import single_threaded_blas

METHODS = ("auto", "wald", "profile", "bootstrap")
_WEAK_TO_STRONG = (1.15, 1.35)  # multiples of what noise alone would show
_PATIENCE = 60  # seconds, roughly, that "auto" may spend on profiles


class IntervalOptions(ReplicateOptions, total=False):
    conf: float  # the confidence level, 0.95 by default
    n_boot: int  # refits in a bootstrap, 1,000 by default


class Intervals:
    def __init__(self, fitted: Estimated) -> None:
        self._fitted, self.wald = fitted, Wald(fitted)
        self._replicates: dict[tuple[int, int], Replicates] = {}

    def table(
        self,
        quantity: Quantity,
        method: str = "wald",
        *,
        conf: float = 0.95,
        n_boot: int = 1000,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
        p_values: bool = False,
        patience: float = _PATIENCE,
    ) -> pd.DataFrame:
        require_choice("method", method, METHODS)
        normal_width(conf)
        with np.errstate(all="ignore"):  # a boundary has no Wald interval, and a search may stray
            estimate = quantity.function(self._fitted.parameters)
            table = pd.DataFrame({**quantity.labels, "estimate": estimate})
            if method == "bootstrap":
                replicates = self._bootstrap(n_boot, seed, n_jobs, progress)
                table = table.assign(**_percentiles(quantity, replicates, len(table), conf), method=method)
                table.attrs.update(n_boot=n_boot, n_failed=replicates.n_failed, seed=seed)
            else:
                table = table.assign(**self._wald(quantity, estimate, conf), method="wald")
                if (
                    rows := self._profiled_rows(quantity, method, _near_an_edge(quantity, table, conf), patience)
                ).any():
                    df = self._degrees_of_freedom(quantity) if method == "auto" else 1.0
                    table.loc[rows, "method"] = "profile" if df == 1 else "widened profile"
                    self._profile(
                        quantity, table, rows, special.chdtri(df, 1 - conf) / 2, p_values and rows.all(), progress
                    )
        used = table["method"].unique()
        table.attrs.update(method=used[0] if len(used) == 1 else method, conf=conf)
        return table.drop(columns="method" if p_values and len(used) <= 1 else [] if p_values else "p")

    def standard_errors(self, quantity: Quantity) -> Floats:
        if self._fitted.optimum.is_confirmed:
            return self.wald.standard_errors(quantity)
        message = (
            "Wald and profile intervals are withheld, because the fit is not at a confirmed maximum. See health()."
        )
        emit_warning(message)
        return np.full_like(quantity.function(self._fitted.parameters), np.nan)

    def covariance(self, quantity: Quantity) -> Floats:
        known = self.standard_errors(quantity) * 0 + 1
        slopes = self.wald.slopes(quantity, len(known))
        return slopes.T @ slopes * known * known[:, None]

    def _wald(self, quantity: Quantity, estimate: Floats, conf: float) -> dict[str, Floats]:
        se, scale = self.standard_errors(quantity), quantity.scale
        centre, half = scale.forward(estimate), normal_width(conf) * se / scale.slope(estimate)
        p = 2 * special.ndtr(-np.abs(estimate / se))
        return {"se": se, "lower": scale.inverse(centre - half), "upper": scale.inverse(centre + half), "p": p}

    def _profiled_rows(self, quantity: Quantity, method: str, lack_wald: Flags, patience: float) -> Flags:
        """By default, those for which Wald does not serve, unless that would take minutes."""
        everything = np.ones_like(lack_wald)
        if method != "auto" or not self._fitted.optimum.is_confirmed:
            return everything & (method == "profile")
        for rows in (lack_wald if quantity.shaped_by is None else everything, lack_wald):
            if not rows.any() or profile_seconds(self._fitted, rows.sum(), len(rows)) < patience:
                return rows
        return ~everything

    def _degrees_of_freedom(self, quantity: Quantity) -> float:
        """A weak axis can point anywhere, and follows the noise. That spends up to half a degree of freedom more."""
        if not isinstance(self._fitted, Fitted):  # only mixed models have axes
            return 1.0
        tiers = [tier for tier in quantity.shaped_by or () if tier.design.rank and not tier.is_saturated]
        weakest = min((self._fitted.axis_strengths(tier).min() for tier in tiers), default=np.inf)
        return float(np.interp(weakest, _WEAK_TO_STRONG, (1.5, 1.0)))

    def _profile(
        self, quantity: Quantity, table: pd.DataFrame, rows: Flags, height: float, p_values: bool, progress: bool | None
    ) -> None:
        if not self._fitted.optimum.is_confirmed:
            return
        with single_threaded_blas():
            profile = Profile(self._fitted, quantity, progress)
            limits = profile.limits(np.flatnonzero(rows), height)
            table.loc[rows, "lower"], table.loc[rows, "upper"] = limits.lower[rows], limits.upper[rows]
            if p_values:
                table["p"] = profile.p_values()
        if limits.gain > 10 * SAME_OPTIMUM:
            message = (
                f"Profiling found a log-likelihood {limits.gain:.2f} above the fit's. Refit with Control(n_starts=50)."
            )
            emit_warning(message)
        if limits.unsettled:
            message = f"{counted(limits.unsettled, 'profile limit')} did not converge, and may be too narrow."
            emit_warning(message)

    def _bootstrap(self, n_boot: int, seed: int, n_jobs: int | None, progress: bool | None) -> Replicates:
        """Refits are kept, so that every quantity with the same n_boot and seed uses the same ones."""
        require_count("n_boot", n_boot, least=2)
        require_count("seed", seed, least=0)
        if (n_boot, seed) not in self._replicates:
            shown = shows_progress(self._fitted.control, progress)
            self._replicates[n_boot, seed] = bootstrap(self._fitted, n_boot, seed, n_jobs, shown)
        return self._replicates[n_boot, seed]


def normal_width(conf: float) -> float:
    """The half-width of a normal interval, in standard errors."""
    if not 0 < conf < 1:
        raise ValueError(f"conf is between 0 and 1, such as 0.95, not {conf!r}.")
    return float(special.ndtri((1 + conf) / 2))


def _near_an_edge(quantity: Quantity, table: pd.DataFrame, conf: float) -> Flags:
    """A Wald interval on the logit or the log can never reach the edge, though the data may allow it."""
    if np.isinf(quantity.scale.lowest).all():
        return np.zeros(len(table), dtype=bool)
    half, estimate = normal_width(conf) * table["se"].to_numpy(), table["estimate"].to_numpy()
    return ~((estimate - half > quantity.scale.lowest) & (estimate + half < quantity.scale.highest))


def _percentiles(quantity: Quantity, replicates: Replicates, size: int, conf: float) -> dict[str, Floats]:
    draws = pd.DataFrame(np.concatenate(list(in_chunks(quantity, replicates.parameters, size))))
    lower, upper = draws.quantile([(1 - conf) / 2, (1 + conf) / 2]).to_numpy()
    beyond_zero = np.minimum((draws <= 0).sum(), (draws >= 0).sum()).to_numpy()
    p = np.minimum(2 * (beyond_zero + 1) / (len(draws) + 1), 1)
    return {"se": draws.std().to_numpy(), "lower": lower, "upper": upper, "p": p}
