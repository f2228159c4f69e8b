"""The log posterior in free coordinates, and a normal approximation that whitens them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import jax
import numpy as np
from jax import Array
from scipy import optimize

from gllvmjax.arrays import AnyArray, Codes, Floats
from gllvmjax.compilation.programs import compiled
from gllvmjax.fitting.fitted import Fitted, Parameters
from gllvmjax.likelihood.laplace.importance import ImportanceSampler
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.limits import MAX_DECOMPOSED
from gllvmjax.posterior.coordinates import Coordinates, Point
from gllvmjax.priors.prior import Prior
from gllvmjax.priors.resolve import resolve

Objective = Callable[[Floats], tuple[float, Floats]]
_STEP = 3e-3
_WORK = 3e5  # cells × pairs of draws, for a weight
_PAIRS = (24, 128)


class Density(Protocol):
    """What the sampler needs of a posterior, in free coordinates x."""

    data: Any
    start: Floats
    rough_errors: Floats
    reusable: bool  # `log_posterior` compares by structure, so other data may use its compiled code

    @property
    def is_exact(self) -> bool: ...

    @property
    def log_posterior(self) -> Callable[[Array, Any], Array]:
        """Traceable, of x and the data."""

    def objective(self) -> Objective:
        """Minus the log-density, and its gradient."""

    def parameters(self, x: Floats) -> tuple[Parameters, Floats]:
        """For a stack of coordinates, with the effects that a fit profiles out."""

    def log_weight(self, theta: Floats) -> float:
        """The exact log-likelihood, less the one that was sampled."""


def as_objective(value_and_gradient: Callable[[Floats], Any]) -> Objective:
    """From a log-density, which need not be finite."""

    def evaluate(x: Floats) -> tuple[float, Floats]:
        value, gradient = map(np.asarray, value_and_gradient(x))
        return (-float(value), -gradient) if np.isfinite(value + gradient.sum()) else (np.inf, 0 * x)

    return evaluate


class Target:
    reusable = False

    def __init__(self, fitted: Fitted, prior: Prior, prior_only: bool) -> None:
        if len(fitted.theta) > MAX_DECOMPOSED:
            raise ValueError(
                f"Sampling is for at most {MAX_DECOMPOSED:,} parameters, and this model has {len(fitted.theta):,}."
            )
        priors = resolve(prior, fitted.model, fitted.parameters.coefficients)
        scales = [priors.coefficients.scale, *(part.scale for own in priors.tiers for part in (own.sd, own.loadings))]
        if prior_only and np.isinf(np.concatenate(scales)).any():
            raise ValueError("A flat prior cannot be sampled alone.")
        self._unpacking: dict[tuple[int, ...], Any] = {}
        self.fitted, self.priors, self.prior_only = fitted, priors, prior_only
        self.coordinates = Coordinates(fitted, priors)
        self.start, self.rough_errors = self.coordinates.start, self.coordinates.rough_errors
        self._likelihood, self.data = fitted.problem.likelihood.traced(fitted.optimum.at)
        example = (self.coordinates.start, self.coordinates.orders, self.data)
        self._value_and_gradient = compiled(_value_and_gradient, self, *example, keep=False)

    def log_density(self, x: Array, orders: Sequence[AnyArray], data: Any) -> Array:
        point = self.coordinates.unpack(x, orders)
        return point.log_prior if self.prior_only else point.log_prior - self._likelihood(point.theta, point.beta, data)

    def log_posterior(self, x: Array, data: Any) -> Array:
        return self.log_density(x, self.coordinates.orders, data)

    def objective(self, orders: Sequence[Codes] | None = None) -> Objective:
        """Minus the log-density, and its gradient."""
        return as_objective(lambda x: self._value_and_gradient(x, tuple(orders or self.coordinates.orders), self.data))

    def parameters(self, x: Floats) -> tuple[Parameters, Floats]:
        theta, beta, _ = self.points(x)
        return Parameters(theta, self.fitted.model.coefficients(theta, beta)), beta

    def points(self, x: Floats, orders: Sequence[Codes] | None = None) -> Point:
        """For a stack of coordinates."""
        arguments = (x, tuple(orders or self.coordinates.orders))
        if x.shape not in self._unpacking:
            self._unpacking[x.shape] = compiled(_unpack, self.coordinates, *arguments, keep=False)
        return jax.tree.map(np.asarray, self._unpacking[x.shape](*arguments))

    @property
    def is_exact(self) -> bool:
        return self.prior_only or self.fitted.is_nearly_exact

    def log_weight(self, theta: Floats) -> float:
        """The exact log-likelihood, by importance sampling, less the one that was sampled."""
        likelihood = self.fitted.problem.likelihood
        if self.is_exact or not isinstance(likelihood, LaplaceLikelihood):
            return 0.0
        likelihood.start_from(self.fitted.optimum.at)
        at = likelihood(theta)
        return float(at.value - self._sampler(at)[0]) if at.modes else -np.inf

    @cached_property
    def _sampler(self) -> ImportanceSampler:
        likelihood = self.fitted.problem.likelihood
        assert isinstance(likelihood, LaplaceLikelihood)
        return ImportanceSampler(likelihood, int(np.clip(_WORK / likelihood.y.size, *_PAIRS)))


def _value_and_gradient(target: Target, x: Array, orders: Sequence[Array], data: Any) -> tuple[Array, Array]:
    return jax.value_and_grad(target.log_density)(x, orders, data)


def _unpack(coordinates: Coordinates, x: Array, orders: Sequence[Array]) -> Point:
    return jax.lax.map(lambda row: coordinates.unpack(row, orders), x)


def find_mode(objective: Objective, start: Floats, root: Floats) -> Floats:
    """Along the columns of `root`, which are about a standard deviation long."""

    def whitened(units: Floats) -> tuple[float, Floats]:
        value, gradient = objective(start + root @ units)
        return min(value, 1e300), gradient @ root

    found = optimize.minimize(
        whitened,
        np.zeros(root.shape[1]),
        jac=True,
        method="L-BFGS-B",
        options={"gtol": 0.02, "ftol": 1e-13, "maxcor": 40},
    )
    return start + root @ found.x


def whitening(objective: Objective, x: Floats, root: Floats) -> Floats:
    """A better root of the covariance within the span of `root`, from the Hessian at x. It stays near `root`."""
    base = objective(x)[1]
    hessian = np.array([(objective(x + _STEP * column)[1] - base) @ root for column in root.T]) / _STEP
    strength, axes = np.linalg.eigh((hessian + hessian.T).reshape(root.shape[1], root.shape[1]) / 2)
    return root @ (axes / np.sqrt(np.maximum(np.abs(strength), 1e-4))) @ axes.T
