"""Search from one or more starts, then polish the best run and judge it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.optimise.curvature import Curvature, measure_curvature
from gllvmjax.optimise.descent import TOLERANCE, Run
from gllvmjax.optimise.problem import SAME_OPTIMUM, BaseProblem, End

GRADIENT_LIMIT = 0.01  # converged: the largest gradient in the standardised parameters is below this
_NEWTON_STEPS = 6
_RESUMPTIONS = 3
_ROUNDING = 1e-3  # the most that rounding error moves a value, where variances are many orders apart


@dataclass(frozen=True)
class Optimum:
    """Where the search ended, and the record of how."""

    at: Evaluation
    curvature: Curvature
    method: str
    success: bool
    message: str
    iterations: int
    evaluations: int
    ends: tuple[End, ...]  # of the run from each start

    @property
    def start_values(self) -> tuple[float, ...]:
        """The negative log-likelihood reached from each start."""
        return tuple(end.value for end in self.ends)

    @property
    def other_optima(self) -> list[End]:
        """The local ones, from the best down."""
        ends = sorted(self.ends, key=lambda end: end.value)
        return [end for better, end in pairwise(ends) if end.value > better.value + SAME_OPTIMUM]

    @property
    def max_gradient(self) -> float:
        return float(np.abs(self.at.gradient).max())

    @property
    def converged(self) -> bool:
        return self.success and self.max_gradient < GRADIENT_LIMIT

    @property
    def is_confirmed(self) -> bool:
        return self.converged and self.curvature.is_minimum


def find_optimum(problem: BaseProblem) -> Optimum:
    with problem.showing_progress():
        return _finish(problem, *problem.best_of_starts())


def estimate_only(problem: BaseProblem) -> Evaluation | None:
    """The same estimate without its curvature, for refits. None if it did not converge."""
    run, ends = problem.best_of_starts()
    if not run.exhausted and np.abs(problem.steps(run.end) * run.end.gradient).max() < 100 * TOLERANCE:
        return run.end
    optimum = _finish(problem, run, ends)
    return optimum.at if optimum.success else None


def _finish(problem: BaseProblem, run: Run, ends: list[End]) -> Optimum:
    iterations = 0
    for resumptions_left in range(_RESUMPTIONS, -1, -1):
        iterations += run.iterations
        at = _snap_to_zero(problem, run.end)
        step = problem.steps(at)
        curvature = measure_curvature(problem, at, step)
        if not run.exhausted:
            at = _polish(problem, at, curvature)
        # BFGS often ends in "precision loss" at a good optimum, so the Newton steps have the last word.
        success = not run.exhausted and bool(np.abs(step * at.gradient).max() < 10 * TOLERANCE)
        if run.exhausted or (success and curvature.downhill is None) or not resumptions_left:
            break
        # Zero is a stationary point of every variance, so this may be a saddle: go down its side.
        run = problem.descend(
            at.theta + (0 if curvature.downhill is None else 0.3 * curvature.downhill), TOLERANCE / 10
        )
    return Optimum(at, curvature, run.method, success, run.message, iterations, problem.evaluations, tuple(ends))


def _snap_to_zero(problem: BaseProblem, at: Evaluation) -> Evaluation:
    """Put the variances that are nearly zero exactly there, unless the likelihood objects."""
    for threshold, allowed in ((1e-3, 1e-6), (1e-5, _ROUNDING)):
        theta = problem.snapped(at.theta, threshold)
        if (theta == at.theta).all():
            break
        snapped = problem(theta)
        # The slopes tell a small change more exactly than the values do.
        change = min(snapped.value - at.value, float((snapped.gradient + at.gradient) @ (theta - at.theta)) / 2)
        if change < allowed and snapped.value < at.value + _ROUNDING:
            return snapped
    return at


def _polish(problem: BaseProblem, at: Evaluation, curvature: Curvature) -> Evaluation:
    def in_units(gradient: Floats) -> Floats:
        return gradient @ curvature.root

    for _ in range(_NEWTON_STEPS):
        if np.abs(at.gradient).max() < GRADIENT_LIMIT / 100:
            break
        moved = problem(np.where(at.theta == 0, 0.0, at.theta - curvature.root @ in_units(at.gradient)))
        closer = np.linalg.norm(in_units(moved.gradient)) < np.linalg.norm(in_units(at.gradient))
        if not (closer and moved.value < at.value + _ROUNDING):
            break
        at = moved
    return at
