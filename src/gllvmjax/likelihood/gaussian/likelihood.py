"""The exact Gaussian likelihood, with the fixed effects profiled out by generalised least squares.

The solver reduces the data to a log-determinant and a Gram matrix. The likelihood is a small function
of those, and JAX carries its gradient back through the solver to the factors of each Σ.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from gllvmjax.arrays import Floats
from gllvmjax.compilation.programs import on_device
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.likelihood.gaussian.choose import choose_solver, full_rows
from gllvmjax.likelihood.gaussian.deviance import HalfDeviance
from gllvmjax.model.axes import Moments, axis_strengths
from gllvmjax.model.gaussian import GaussianModel
from gllvmjax.model.tiers import Tier

UNBOUNDED = 0.1  # see gain_from_floor


class GaussianLikelihood:
    def __init__(self, model: GaussianModel, limit_gb: float) -> None:
        self.model = model
        design, fixed = model.design, model.fixed
        # The solver sees least-squares residuals, so that a large mean costs no precision.
        self._shift, residual = fixed.least_squares(design.y - design.offset)
        solver, compression, self.work = choose_solver(
            full_rows(model, fixed.x, residual), model.tiers, model.floor, limit_gb, compress=True
        )
        assert compression is not None
        self.solver = solver.description
        self._compression, self._prepare, self._entries = compression, solver.prepare, solver.entries
        self._data = on_device({"arrays": solver.arrays, "y": solver.prepare(compression.rows.y)})
        self._half_deviance = HalfDeviance(
            solver, {"entries": self._entries.weight}, self._data, fixed.spread, model.reml
        )
        self._constant = _constant(model)

    @property
    def seconds(self) -> float:
        """Roughly, for an evaluation."""
        return 4e-9 * self.work

    def with_response(self, y: Floats) -> "GaussianLikelihood":
        """The likelihood of another response on the same design. Nothing is compiled."""
        other = copy(self)
        other.model = replace(self.model, design=self.model.design.with_response(y))
        other._shift, residual = self.model.fixed.least_squares(y - self.model.design.offset)
        compressed = self._compression.apply(residual * self.model.root_weight)[1]
        other._data = self._data | {"y": on_device(self._prepare(compressed))}
        return other

    def axis_strengths(self, at: Evaluation, tier: Tier) -> Floats:
        """Of the tier's principal axes, as multiples of the most that noise alone would show."""
        factor, noise = tier.standardised_factor(at.theta), tier.moments.noise
        fitted = Moments(factor @ factor.T + noise, noise, tier.moments.n_levels)
        return axis_strengths(fitted, tier.mode.rank, tier.mode.unique)

    def gain_from_floor(self, at: Evaluation) -> float:
        """How much the log-likelihood depends on the variance floor. Where it does, it has no maximum."""
        raised = copy(self)
        arrays = self._data["arrays"]._replace(floor=on_device(2 * self.model.floor))
        raised._data = self._data | {"arrays": arrays}
        return raised(at.theta).value - at.value

    def __call__(self, theta: Floats, beta: Floats | None = None) -> Evaluation:
        """With `beta`, the value and gradient are at those fixed effects. The result still holds the best ones."""
        held = None if beta is None else beta - self._shift
        try:
            profile, gradients = self._half_deviance({"entries": self._entries(theta)}, self._data, held)
        except np.linalg.LinAlgError:  # a wild trial step, which the optimiser takes back
            size = len(self._shift)
            return Evaluation(theta, np.inf, np.full(len(theta), np.nan), np.full(size, np.nan), np.eye(size))
        gradient = self._entries.pull_back(gradients["entries"], len(theta))
        slope = 0.0 if held is None else profile.information @ (held - profile.beta)
        return Evaluation(
            theta, profile.value + self._constant, gradient, self._shift + profile.beta, profile.information, slope
        )

    def traced(self, at: Evaluation) -> tuple[Callable[[Array, Array, Any], Array], Any]:
        """The negative log-likelihood, up to a constant, as a function of θ, β and the data; and those data."""

        def value(theta: Array, beta: Array, data: Any) -> Array:
            return self._half_deviance.traced({"entries": self._entries(theta)}, data, beta - self._shift)

        return value, self._data


def _constant(model: GaussianModel) -> float:
    design, fixed = model.design, model.fixed
    constant = design.nobs * np.log(2 * np.pi) / 2
    if design.weights is not None:
        constant -= np.sum(design.observed * np.log(model.root_weight))
    if model.reml:  # as in lme4, whose criterion depends on the units of the user's columns
        constant -= fixed.size * np.log(2 * np.pi) / 2 + np.linalg.slogdet(fixed.to_user)[1]
    return float(constant)
