"""The delta method, by differencing a quantity along a root of the estimates' covariance."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.fitting.estimated import Estimated
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.quantities.quantity import Quantity

_STEP = 1e-4  # standard errors
_ON_BOUNDARY = 1e-7
_FLAT_SHARE = 0.02  # moving this much of an SE along a flat direction makes a quantity unidentified
_CHUNK = 2_000_000  # numbers computed at once


class Wald:
    def __init__(self, fitted: Estimated) -> None:
        self._fitted = fitted

    def standard_errors(self, quantity: Quantity) -> Floats:
        """Missing on a boundary, and for what the data do not determine."""
        estimate = quantity.function(self._fitted.parameters)
        se, drift = (self.spread(quantity, directions, len(estimate)) for directions in (self.root, self._flat))
        # A positive quantity has units, so only zero is its boundary.
        least = np.where(np.isinf(quantity.scale.highest), 0, _ON_BOUNDARY)
        undefined = (drift > _FLAT_SHARE * se + 1e-9 * np.abs(estimate)) | ~(quantity.scale.slope(estimate) > least)
        return np.where(undefined | np.isinf(estimate), np.nan, se)

    def spread(self, quantity: Quantity, directions: Parameters, size: int) -> Floats:
        return np.sqrt(
            sum((np.sum(part**2, axis=0) for part in self._slopes(quantity, directions, size)), np.zeros(size))
        )

    def slopes(self, quantity: Quantity, size: int) -> Floats:
        """Their cross-products are the quantity's covariance."""
        return np.concatenate([np.zeros((0, size)), *self._slopes(quantity, self.root, size)])

    @cached_property
    def root(self) -> Parameters:
        """Rows whose outer products sum to the covariance of the estimates."""
        optimum = self._fitted.optimum
        through_theta = self._along(optimum.curvature.root)
        if not len(optimum.at.beta):
            return through_theta
        theta = np.zeros((len(optimum.at.beta), len(optimum.at.theta)))
        given_theta = self._fitted.model.coefficients(theta, optimum.at.beta_root)
        return Parameters(np.vstack([through_theta.theta, theta]), np.vstack([through_theta.coefficients, given_theta]))

    @cached_property
    def _flat(self) -> Parameters:
        return self._along(self._fitted.optimum.curvature.flat)

    def _along(self, directions: Floats) -> Parameters:
        # Under REML the coefficients' covariance is that given θ, as in lme4.
        model = self._fitted.model
        beta = self._fitted.optimum.curvature.beta_slope @ directions * (not model.reml)
        return Parameters(directions.T, model.coefficients(directions.T, beta.T))

    def _slopes(self, quantity: Quantity, directions: Parameters, size: int) -> Iterator[Floats]:
        ahead, behind = (
            in_chunks(quantity, self._fitted.parameters.moved(directions, step), size) for step in (_STEP, -_STEP)
        )
        return ((first - second) / (2 * _STEP) for first, second in zip(ahead, behind, strict=True))


def in_chunks(quantity: Quantity, stack: Parameters, size: int) -> Iterator[Floats]:
    length = max(_CHUNK // (size + stack.theta.shape[1]), 1)
    for start in range(0, len(stack.theta), length):
        yield quantity.function(Parameters(*(part[start : start + length] for part in stack)))
