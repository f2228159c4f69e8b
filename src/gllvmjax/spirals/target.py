"""The log posterior of a spiral model, as the sampler takes it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from gllvmjax.arrays import Floats
from gllvmjax.compilation.programs import compiled, on_device
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.posterior.target import Objective, as_objective
from gllvmjax.spirals.likelihood import COARSE, Errors, log_likelihood, over_people, size_of
from gllvmjax.spirals.model import Layout, SpiralModel
from gllvmjax.spirals.people import log_joint
from gllvmjax.spirals.priors import Priors, from_free


@dataclass(frozen=True)
class _LogPosterior:
    layout: Layout
    errors: Errors
    prior_only: bool

    def __call__(self, x: Array, data: Any) -> Array:
        priors, typical, people = data
        log_prior = priors.log_density(self.layout, typical, x)
        if self.prior_only:
            return log_prior
        own = partial(log_likelihood, self.errors, from_free(self.layout, typical, x, jnp))
        return log_prior + over_people(own, people, size_of(self.errors, people)).sum()


class SpiralTarget:
    """Under Student errors it has a coarse quadrature, and weights correct that to the fit's."""

    reusable = True

    def __init__(self, model: SpiralModel, delta_variance: float, prior_only: bool) -> None:
        self.priors, self._model, self._prior_only = Priors.of(model, delta_variance), model, prior_only
        self._errors = model.errors.with_nodes(COARSE)
        self.log_posterior = _LogPosterior(model.layout, self._errors, prior_only)
        self.data = on_device((self.priors, model.typical, model.people))
        self.start = model.layout.join(0, 0, 1, -0.5, 1, -0.5, 0.4, -0.5, 0, 0, 0)
        self.rough_errors = np.full(len(self.start), len(model.people.y) ** -0.5)

    @property
    def is_exact(self) -> bool:
        return self._prior_only or self._errors.df is None

    def objective(self) -> Objective:
        program = compiled(_value_and_gradient, self.log_posterior, self.start, self.data)
        return as_objective(lambda x: program(x, self.data))

    def parameters(self, x: Floats) -> tuple[Parameters, Floats]:
        return Parameters(x, x[..., :0]), x[..., :0]

    def log_weight(self, theta: Floats) -> float:
        model = self._model
        fine, coarse = (
            special.logsumexp(log_joint(errors, from_free(model.layout, model.typical, theta), model.people), axis=1)
            for errors in (model.errors, self._errors)
        )
        return float(np.sum(fine - coarse))


def _value_and_gradient(log_posterior: _LogPosterior, x: Array, data: Any) -> tuple[Array, Array]:
    return jax.value_and_grad(log_posterior)(x, data)
