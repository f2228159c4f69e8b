"""The draws with their importance weights: summaries of any quantity, and diagnostics."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Floats
from gllvmjax.errors import import_extra
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.health.check import NO_ACTION, PASS, Check, verdict
from gllvmjax.intervals.tables import normal_width
from gllvmjax.intervals.wald import in_chunks
from gllvmjax.posterior.sampler import DEEPEST, Chains, Settings, run_chains
from gllvmjax.posterior.target import Density
from gllvmjax.progress import with_progress
from gllvmjax.quantities.quantity import Quantity
from gllvmjax.threads import GLOBAL_STATE_LOCK

_R_HAT = (1.01, 1.1)  # the most that passes, and that only warns
_EFFECTIVE = (400, 100)
_PARETO_K = (0.5, 0.7)


@dataclass(frozen=True)
class Draws:
    chains: Chains
    parameters: Parameters  # chain after chain
    beta: Floats
    weights: Floats  # they sum to one
    pareto_k: float | None  # None where the likelihood is exact

    @classmethod
    def of(cls, target: Density, settings: Settings, progress: bool) -> "Draws":
        arviz()  # a missing extra is reported before the chains run
        chains = run_chains(target, settings, progress)
        x = chains.x.reshape(-1, chains.x.shape[2])
        parameters, beta = target.parameters(x)
        if target.is_exact:
            return cls(chains, parameters, beta, np.full(len(x), 1 / len(x)), None)
        raw = np.array([target.log_weight(row) for row in with_progress(parameters.theta, "Weights", progress)])
        with np.errstate(all="ignore"):
            smoothed, shape = arviz().psislw(raw)
        return cls(chains, parameters, beta, np.exp(smoothed), float(shape))

    @property
    def efficiency(self) -> float:
        """What the weights leave of the effective sample size."""
        return float(1 / np.sum(self.weights**2) / len(self.weights))

    def resampled(self, n: int) -> Any:
        """The positions of draws that stand for all, equally weighted."""
        return np.minimum(np.searchsorted(np.cumsum(self.weights), (np.arange(n) + 0.5) / n), len(self.weights) - 1)

    def values(self, quantity: Quantity) -> Floats:
        """Draws × rows."""
        size = len(next(iter(quantity.labels.values())))
        return np.concatenate(list(in_chunks(quantity, self.parameters, size)))

    def table(self, quantity: Quantity, method: str, conf: float = 0.95, **options: Any) -> pd.DataFrame:
        if options or method not in ("auto", "posterior"):
            raise ValueError("A posterior's intervals come from its draws. They take conf=, and no method.")
        values = self.values(quantity)
        columns = summarise(values, self.weights, conf) | self.mixing(values)
        table = pd.DataFrame({**quantity.labels, **columns}).assign(method="posterior")
        table.attrs.update(method="posterior", conf=conf)
        return table

    def to_arviz(self, variables: Mapping[str, tuple[Sequence[str], Floats]]) -> Any:
        """Each variable is its labels and its values. ArviZ weights draws equally, so they are resampled."""
        shape, index = self.chains.x.shape[:2], self.resampled(len(self.weights))
        return arviz().from_dict(
            posterior={name: values[index].reshape(*shape, -1) for name, (_, values) in variables.items()},
            sample_stats={**self.chains.statistics, "log_weight": np.full(shape, -np.log(len(index)))},
            coords={f"{name}_entry": labels for name, (labels, _) in variables.items()},
            dims={name: [f"{name}_entry"] for name in variables},
        )

    def mixing(self, values: Floats) -> dict[str, Floats]:
        """Rank-normalised R-hat and the bulk effective sample size, for draws × rows."""
        if not values.size:
            return {"r_hat": values[0], "ess": values[0]}
        with GLOBAL_STATE_LOCK, warnings.catch_warnings(action="ignore"):
            n_chains = max(len(self.chains.x), 2)  # R-hat needs two, so one is cut in half
            data = arviz().convert_to_dataset(values[len(values) % n_chains :].reshape(n_chains, -1, values.shape[1]))
            r_hat, size = arviz().rhat(data)["x"].to_numpy(), arviz().ess(data)["x"].to_numpy()
        constant = np.ptp(values, axis=0) <= 1e-9 * np.abs(values[0])
        return {"r_hat": np.where(constant, np.nan, r_hat), "ess": np.where(constant, np.nan, size * self.efficiency)}

    def checks(
        self,
        values: Floats,
        inexact: str = "Laplace's error",
        remedy: str = "Raise draws, or refit with integration='corrected'.",
    ) -> Iterator[Check]:
        mixing, statistics, more = self.mixing(values), self.chains.statistics, "Raise draws."
        r_hat, size = np.nanmax(mixing["r_hat"], initial=1), np.nanmin(mixing["ess"])
        yield Check.graded("r_hat", r_hat, _R_HAT, f"The largest R-hat is {r_hat:.3f}.", "Raise warmup and draws.")
        yield Check.graded("ess", size, _EFFECTIVE, f"The smallest effective sample size is {size:.0f}.", more)
        share, action = np.mean(statistics["diverging"]), "Raise acceptance, to 0.95 or more, or use firmer priors."
        yield Check.graded(
            "divergences", share, (0, 0.02), f"{statistics['diverging'].sum()} transitions diverged.", action
        )
        share = np.mean(statistics["n_steps"] >= 2**DEEPEST - 1)
        yield Check.graded("tree_depth", share, (0.05, 1), f"{share:.0%} of trajectories were cut short.", more)
        if self.pareto_k is None:
            yield Check("importance_weights", PASS, 0, _PARETO_K[0], "The likelihood needs no correction.", NO_ACTION)
        else:
            message = f"The weights that correct {inexact} have a Pareto k of {self.pareto_k:.2f}, "
            message += f"and keep {self.efficiency:.0%} of the draws' worth."
            yield Check.graded("importance_weights", self.pareto_k, _PARETO_K, message, remedy)


def with_verdict(checks: Sequence[Check]) -> pd.DataFrame:
    return pd.DataFrame([verdict("posterior", "The draws", checks), *checks])


def summarise(values: Floats, weights: Floats, conf: float) -> dict[str, Floats]:
    """Of draws × rows: the mean, the SD, the equal-tailed interval, and the probability of the likelier sign."""
    normal_width(conf)
    mean, tails = weights @ values, [(1 - conf) / 2, (1 + conf) / 2]
    limits = np.quantile(values, tails, axis=0, weights=weights, method="inverted_cdf") if values.size else values[:2]
    direction = np.maximum(weights @ (values > 0), weights @ (values < 0))
    return {
        "estimate": mean,
        "se": np.sqrt(weights @ (values - mean) ** 2),
        "lower": limits[0],
        "upper": limits[1],
        "pd": direction,
    }


def arviz() -> Any:
    with GLOBAL_STATE_LOCK, warnings.catch_warnings(action="ignore", category=FutureWarning):
        return import_extra("arviz", "bayes")
