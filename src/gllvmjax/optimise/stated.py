"""A `Prior` as a penalty: the estimate is then the mode of the likelihood times the prior's density."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.model.model import Model
from gllvmjax.priors.density import Factor
from gllvmjax.priors.prior import Prior
from gllvmjax.priors.resolve import resolve

_ITERATIONS = 500


class StatedPenalty:
    def __init__(self, prior: Prior, model: Model) -> None:
        self._model, self._priors = model, resolve(prior, model)
        for own in self._priors.tiers:
            if own.lkj < 1 or (own.matrix_f and own.matrix_f.nu < own.tier.mode.size + 1):
                raise ValueError(
                    f"The prior's density is infinite where the covariance of '{own.tier.name}' is singular, so "
                    "it has no mode. "
                    f"A penalty needs an LKJ shape of at least 1, or a nu of at least {own.tier.mode.size + 1}."
                )
        self._slopes: tuple[Floats, ...] = ()
        self._compiled = jax.jit(jax.value_and_grad(self._penalty, argnums=(0, 1)))

    def added_to(self, likelihood: Callable[..., Evaluation], theta: Floats, beta: Floats | None = None) -> Evaluation:
        """Fixed effects that are profiled out are at their penalised best, unless `beta` holds them."""
        at = likelihood(theta) if beta is None else likelihood(theta, beta)
        if not np.isfinite(at.value):
            return at
        of_theta, of_beta = self._slopes = self._slopes or self._slopes_of_coefficients(at)
        if len(at.beta):
            best, information = self._best_beta(at, of_beta)
            at = at if beta is not None else likelihood(theta, best)
            at, beta = replace(at, beta=best, beta_information=information), best if beta is None else beta
        with jax.enable_x64(True):
            found = self._compiled(theta, self._model.coefficients(theta, at.beta if beta is None else beta))
        penalty, (gradient, slope) = jax.tree.map(np.asarray, found)
        return replace(
            at,
            value=at.value + float(penalty),
            gradient=at.gradient + gradient + of_theta @ slope,
            beta_gradient=at.beta_gradient + of_beta @ slope,
            penalty=at.penalty + float(penalty),
        )

    def _penalty(self, theta: AnyArray, coefficients: AnyArray) -> AnyArray:
        factors = [Factor.of(own.tier, theta) for own in self._priors.tiers]
        priors = self._priors
        return -priors.coefficients.log_density(coefficients) - priors.of_tiers(factors) - priors.of_sources(theta)

    def _slopes_of_coefficients(self, at: Evaluation) -> tuple[Floats, ...]:
        """In θ, and in β."""
        n = len(at.theta)
        return tuple(np.split(self._model.coefficients(*np.hsplit(np.eye(n + len(at.beta)), [n])), [n]))

    def _best_beta(self, at: Evaluation, to_user: Floats) -> tuple[Floats, Floats]:
        """By reweighted least squares, which takes one step for normal priors."""
        prior, beta = self._priors.coefficients, at.beta
        for _ in range(_ITERATIONS):
            weighted = to_user * prior.precision(beta @ to_user)
            information = at.beta_information + weighted @ to_user.T
            step = np.linalg.solve(
                information, at.beta_information @ (at.beta - beta) + weighted @ (prior.mean - beta @ to_user)
            )
            beta = beta + step
            if step @ information @ step < 1e-22:
                break
        return beta, information
