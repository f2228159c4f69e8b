"""What is reported of a population, in the user's units."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy import special

from gllvmjax.arrays import Floats
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.formula.values import level_label
from gllvmjax.quantities.quantity import LOG, LOGIT, Quantity, log_where
from gllvmjax.spirals.model import NARROWEST, SpiralModel
from gllvmjax.spirals.population import Population, positive_moments

NEVER = -60.0  # log-odds: the probability is at its limit of zero
_NO_RATE = -999.0  # μ/τ at its limit, where the rate is zero


class Quantities:
    """`unpack` reads a fit's parameters, or a sampler's. Each `shaped_by` makes the profile the default interval."""

    def __init__(self, model: SpiralModel, unpack: Callable[[Floats], Population]) -> None:
        self._model, self._unpack, self._groups = model, unpack, list(model.study.groups)
        self._per_time = model.scale / model.duration

    def p_spiral(self) -> Quantity:
        return Quantity(self._p_spiral, {"group": self._groups}, LOGIT, shaped_by=())

    def learning_rate(self) -> Quantity:
        return Quantity(self._learning_rate, {"group": self._groups}, LOG, shaped_by=())

    def contrasts(self) -> Quantity:
        if len(self._groups) < 2:
            raise ValueError("There is one group, so nothing to compare. Give the groups as by=.")
        i, j = np.transpose(list(combinations(range(len(self._groups)), 2)))

        def differences(parameters: Parameters) -> Floats:
            both = self._p_spiral(parameters), self._learning_rate(parameters)
            return np.concatenate([values[..., i] - values[..., j] for values in both], axis=-1)

        labels = {
            "quantity": ["p_spiral"] * len(i) + ["learning_rate"] * len(i),
            "group_i": [self._groups[k] for k in i] * 2,
            "group_j": [self._groups[k] for k in j] * 2,
        }
        return Quantity(differences, labels, shaped_by=())

    def coefficients(self) -> Quantity:
        return Quantity(
            lambda parameters: self._unpack(parameters.theta).slopes / self._model.predictor_scales,
            {"term": list(self._model.study.predictors.columns)},
            shaped_by=(),
        )

    def curves(self, with_decline: bool) -> Quantity:
        """The means and SDs of people's curves. Unlike μ and τ, they stay finite at every limit."""

        def parts(parameters: Parameters) -> dict[str, Floats]:
            model, own = self._model, self._unpack(parameters.theta)
            rise, fall = self._moments(own.rise_mu, own.rise_tau), self._moments(own.fall_mu, own.fall_tau)
            return {
                "start": model.centre + model.scale * own.start_mu,
                "start_sd": model.scale * own.start_tau * (own.start_tau > 1e-40),
                "learning_rate[]": rise[0],
                "learning_rate_sd[]": rise[1],
                **({"decline_rate": fall[0], "decline_rate_sd": fall[1]} if with_decline else {}),
                **self._shared(own),
            }

        names = self._names(parts)
        positive = ~np.isin(names, ["start", "midpoint"])
        return Quantity(lambda parameters: _joined(parts(parameters)), {"parameter": names}, log_where(positive))

    def as_in_paper(self) -> Quantity:
        def parts(parameters: Parameters) -> dict[str, Floats]:
            model, own = self._model, self._unpack(parameters.theta)
            return {
                "mu_a": model.centre + model.scale * own.start_mu,
                "tau_a": model.scale * own.start_tau,
                "mu_b[]": self._per_time * own.rise_mu,
                "tau_b": self._per_time * own.rise_tau,
                "mu_d": -self._per_time * own.fall_mu,
                "tau_d": self._per_time * own.fall_tau,
                "delta[]": own.delta,
                **self._shared(own),
            }

        return Quantity(lambda parameters: _joined(parts(parameters)), {"parameter": self._names(parts)})

    def of_each_group(self, name: str) -> list[str]:
        return [f"{name}[{level_label(group)}]" if self._model.study.by else name for group in self._groups]

    def _names(self, parts: Callable[[Parameters], dict[str, Floats]]) -> list[str]:
        keys = parts(Parameters(np.ones(self._model.layout.size), np.zeros(0)))
        return [name for key in keys for name in (self.of_each_group(key[:-2]) if key.endswith("[]") else [key])]

    def _shared(self, own: Population) -> dict[str, Floats]:
        model = self._model
        bend = {"steepness": own.steepness / model.duration, "midpoint": own.midpoint * model.duration}
        return {"sigma": model.scale * own.sigma, **(bend if model.logistic else {})}

    def _p_spiral(self, parameters: Parameters) -> Floats:
        log_odds = self._unpack(parameters.theta).delta
        return special.expit(log_odds) * (log_odds > NEVER)

    def _learning_rate(self, parameters: Parameters) -> Floats:
        own = self._unpack(parameters.theta)
        return self._moments(own.rise_mu, own.rise_tau)[0]

    def _moments(self, mu: Floats, tau: Floats) -> tuple[Floats, Floats]:
        """What the likelihood keeps just off a limit is reported at it."""
        mean, sd = positive_moments(mu, tau)
        unit = self._per_time * ((mu > _NO_RATE * tau) & (mean > 1e-8 * self._model.typical.rise))
        return unit * mean, unit * sd * (sd > 1.01 * NARROWEST * mean.mean(axis=-1, keepdims=True))


def _joined(parts: dict[str, Floats]) -> Floats:
    return np.concatenate(list(parts.values()), axis=-1)
