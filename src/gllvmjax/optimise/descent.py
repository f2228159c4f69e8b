"""One run of scipy's quasi-Newton optimisers, in coordinates where a unit is about a standard error."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize

from gllvmjax.arrays import Codes, Floats
from gllvmjax.likelihood.evaluation import Evaluation

Objective = Callable[[Floats], Evaluation]
TOLERANCE = 1e-4  # of the gradient: the optimum is then about this many standard errors away
_MOST_DENSE = 200


@dataclass(frozen=True)
class Metric:
    """A root P of a guess at the parameters' covariance. The optimiser moves them by P times its units."""

    diagonal: Floats  # of the parameters that are in no block
    # Stacks of positions and their roots. The position after the last parameter is a blank.
    blocks: tuple[tuple[Codes, Floats], ...] = ()
    extra: Floats | None = None  # further directions, in columns, each with a unit of its own
    covariance: Floats | None = None  # a better guess, in the units, for BFGS to start from

    @property
    def size(self) -> int:
        return len(self.diagonal) + (0 if self.extra is None else self.extra.shape[1])

    def move(self, units: Floats) -> Floats:
        if self._dense is not None:
            return self._dense @ units
        own = self._times(units[: len(self.diagonal)], "bij,bj->bi")
        return own if self.extra is None else own + self.extra @ units[len(own) :]

    def gradient(self, gradient: Floats) -> Floats:
        if self._dense is not None:
            return gradient @ self._dense
        own = self._times(gradient, "bji,bj->bi")
        return own if self.extra is None else np.append(own, gradient @ self.extra)

    def steps(self) -> Floats:
        """Each parameter's standard error."""
        variance = np.append(self.diagonal**2, 0)
        for index, roots in self.blocks:
            variance[index] = np.sum(roots**2, axis=2)
        return np.sqrt(variance[:-1] + (0 if self.extra is None else np.sum(self.extra**2, axis=1)))

    @cached_property
    def _dense(self) -> Floats | None:
        """P written out, where one product is then the quickest."""
        if not self.blocks or self.size > _MOST_DENSE:
            return None
        root = np.diag(np.append(self.diagonal, 0))
        for index, roots in self.blocks:
            root[index] = 0
            root[index[:, :, None], index[:, None]] = roots
        return root[:-1, :-1] if self.extra is None else np.hstack([root[:-1, :-1], self.extra])

    def _times(self, vector: Floats, product: str) -> Floats:
        if not self.blocks:
            return self.diagonal * vector
        result, padded = np.append(self.diagonal * vector, 0), np.append(vector, 0)
        for index, roots in self.blocks:
            result[index] = np.einsum(product, roots, padded[index])
        return result[:-1]


@dataclass(frozen=True)
class Run:
    end: Evaluation
    method: str
    exhausted: bool  # it stopped at the limit on iterations
    message: str
    iterations: int


def descend(
    objective: Objective, first: Evaluation, metric: Metric, tolerance: float, method: str, max_iter: int
) -> Run:
    origin = np.zeros(metric.size)
    recent, best = {origin.tobytes(): first}, first

    def value_and_gradient(units: Floats) -> tuple[float, Floats]:
        nonlocal best
        found = recent.get(units.tobytes()) or objective(first.theta + metric.move(units))
        recent.clear()
        if not np.isfinite(found.value + found.gradient.sum()):
            return first.value + 1e3, origin  # makes the line search step back
        recent[units.tobytes()] = found
        best = found if found.value < best.value else best
        return found.value, metric.gradient(found.gradient)

    options: dict[str, object] = {"gtol": tolerance, "maxiter": max_iter}
    if method == "L-BFGS-B":
        options |= {"ftol": 1e-15, "maxcor": 30, "maxfun": 20 * max_iter}
    elif metric.covariance is not None:
        options["hess_inv0"] = (metric.covariance + metric.covariance.T) / 2
    result = optimize.minimize(value_and_gradient, origin, jac=True, method=method, options=options)
    return Run(recent.get(result.x.tobytes(), best), method, result.status == 1, result.message, result.nit)
