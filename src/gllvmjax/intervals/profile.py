"""Profile-likelihood intervals, for any quantity.

The interval is the quantity's range over the region where the log-likelihood is within χ²/2 of its maximum.
So each limit is one constrained optimisation, and a boundary is nothing special.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from scipy import optimize, special

from gllvmjax.arrays import Codes, Floats
from gllvmjax.control import shows_progress
from gllvmjax.fitting.estimated import Estimated
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.limits import MAX_DECOMPOSED
from gllvmjax.progress import with_progress
from gllvmjax.quantities.quantity import Quantity

_LONGEST = 4.0  # of a coordinate, in rough standard errors of any one parameter
_NUDGE = 0.1  # zero is stationary, so no search starts exactly there
_STEP = 1e-6
_TOLERANCE = 1e-4  # in log-likelihood
_SLACK = 2e-3  # a point this far outside the region still counts
_ENDLESS = 2000.0  # standard errors
_ITERATIONS = 120


@dataclass(frozen=True)
class Limits:
    lower: Floats
    upper: Floats
    unsettled: int  # limits whose search did not converge, and which may be too narrow
    gain: float  # the most that any point seen was above the fit's log-likelihood


def profile_seconds(fitted: Estimated, n_rows: int, size: int) -> float:
    """Roughly the time for this many of a quantity's `size` rows. It depends on the model alone."""
    n = len(fitted.parameters.theta)
    by_step = fitted.seconds + 3e-9 * n**3 + 2e-8 * n * size
    return 30 * n_rows * by_step if n <= MAX_DECOMPOSED else np.inf


class Profile:
    """In coordinates where the deviance is about the squared length."""

    def __init__(self, fitted: Estimated, quantity: Quantity, progress: bool | None = None) -> None:
        if len(fitted.parameters.theta) > MAX_DECOMPOSED:
            raise ValueError(
                f"Profiles are for at most {MAX_DECOMPOSED:,} parameters, and this model has "
                f"{len(fitted.parameters.theta):,}. Use method='wald' or 'bootstrap'."
            )
        self._fitted, self._quantity, self._centre = fitted, quantity, fitted.parameters
        self._estimate, self._shown = quantity.function(self._centre), shows_progress(fitted.control, progress)
        at, curvature = fitted.optimum.at, fitted.optimum.curvature
        root = curvature.root / np.maximum(
            np.abs(curvature.root.T / fitted.problem.steps(at)).max(axis=1) / _LONGEST, 1
        )
        self._theta = np.hstack([root, curvature.flat]).T
        self._beta = self._theta @ curvature.beta_slope.T
        self._profiles_beta = not (len(at.beta) and quantity.uses_coefficients)
        if not self._profiles_beta:
            self._theta = np.vstack([self._theta, np.zeros((len(at.beta), len(at.theta)))])
            self._beta = np.vstack([self._beta, at.beta_root])
        self._directions = Parameters(self._theta, fitted.model.coefficients(self._theta, self._beta))
        self._origin = _NUDGE * np.random.default_rng(0).choice([-1, 1], len(self._theta)) / len(self._theta) ** 0.25
        self._steps = _STEP * np.eye(len(self._theta) + 1, len(self._theta), -1)
        self._unit = np.where((self._estimate > 0) & np.isfinite(self._estimate), self._estimate, 1)
        self._positive = (quantity.scale.lowest == 0) & np.isinf(quantity.scale.highest)
        self._drop = _remembering(self._drop_at)
        self._gain, self._first_slopes = 0.0, self._slopes(self._origin)
        self._poles: set[int] = set()  # rows that are ratios, whose denominator can be zero

    def limits(self, rows: Codes, height: float) -> Limits:
        """Where the log-likelihood is `height` below its maximum."""
        slopes = self._first_slopes
        is_free, scale = np.zeros(len(self._estimate), dtype=bool), self._quantity.scale
        for theta in self._optima_within(height):
            is_free |= self._quantity.is_free(theta)
        varying = [
            row
            for row in rows[~is_free[rows]]
            if np.abs(slopes[:, row]).max() > 1e-8 * abs(self._values(self._origin)[row])
        ]
        ends = {
            (row, sign): self._search(row, sign, height, self._onto_edge(sign * slopes[:, row], height))
            for row, sign in with_progress(list(product(varying, (-1, 1))), "Profiles", self._shown)
        }
        self._share_points(ends, height)
        limits = np.array([np.where(is_free, edge, np.nan) for edge in (scale.lowest, scale.highest)])
        for (row, sign), (x, _) in ends.items():
            limits[int(sign > 0), row] = self._limit(row, sign, x, height)
        return Limits(limits[0], limits[1], sum(not settled for _, settled in ends.values()), self._gain)

    def p_values(self) -> Floats:
        """Of the likelihood-ratio test that each row is zero."""
        slopes, found = self._first_slopes, []
        for row, (estimate, slope) in enumerate(zip(self._estimate, slopes.T, strict=True)):
            size = np.linalg.norm(slope)
            at_zero = {
                "type": "eq",
                "fun": lambda x, row=row, size=size: self._values(x)[row] / size,
                "jac": lambda x, row=row, size=size: self._slopes(x)[:, row] / size,
            }
            start = self._origin - slope * estimate / size**2
            result = _solve(self._drop, start, at_zero)
            found.append(special.chdtrc(1, 2 * max(result.fun, 0)) if result.success else np.nan)
        return np.array(found)

    def _optima_within(self, height: float) -> list[Floats]:
        return [theta for value, theta in self._fitted.other_optima if value < self._fitted.optimum.at.value + height]

    def _share_points(self, ends: dict[tuple[int, int], tuple[Floats, bool]], height: float) -> None:
        """The region may have several arms. Go on from any other optimum or limit that lies further out."""
        inverse = np.linalg.pinv(self._theta)
        optima = [(theta - self._centre.theta) @ inverse for theta in self._optima_within(height)]
        here = self._values(0 * self._origin)
        for start in (x for x in optima if self._drop(x)[0] < height):
            room = np.sqrt(1 - self._drop(start)[0] / height)
            for (row, sign), (x, _) in ends.items():
                reach, there = sign * (self._values(np.array([x, start]))[:, row] - here[row])
                if not there + room * reach < 1.02 * reach:
                    other = self._search(row, sign, height, start + self._origin)
                    if sign * self._values(other[0])[row] > sign * self._values(x)[row]:
                        ends[row, sign] = other
        if ends:
            points = [x for x, _ in ends.values()]
            values = np.nan_to_num(self._values(np.array(points)))
            spread = np.ptp(values, axis=0)
            for own, (row, sign) in enumerate(ends):
                best = np.argmax(sign * values[:, row])
                if sign * (values[best, row] - values[own, row]) > 1e-3 * spread[row]:
                    ends[row, sign] = self._search(row, sign, height, points[best])

    def _onto_edge(self, direction: Floats, height: float) -> Floats:
        move = direction * np.sqrt(2 * height) / np.linalg.norm(direction)
        for _ in range(5):
            ratio = self._drop(self._origin + move)[0] / height
            if 0.6 < ratio < 1.6:
                break
            move = move * np.clip(max(ratio, 1e-9) ** -0.4, 0.3, 1.5)
        return self._origin + move

    def _search(self, row: int, sign: int, height: float, start: Floats) -> tuple[Floats, bool]:
        """The furthest point, and whether the search converged."""
        best = [0 * start]
        furthest = [np.nan_to_num(sign * self._values(best[0])[row], nan=-np.inf)]
        at_centre, unbounded = furthest[0], np.isinf(self._quantity.scale.lowest + 0 * self._unit)[row]

        def objective(x: Floats, size: float) -> tuple[float, Floats]:
            values = sign * self._values(x + self._steps)[:, row]
            if not np.isfinite(values).all():
                return 1e6, 0 * x
            value = values[0]
            if unbounded and value < at_centre and self._has_pole(row, best[0], x, height):
                self._poles.add(row)
                raise StopIteration
            if value > furthest[0] and self._drop(x)[0] < height + _SLACK:
                best[0], furthest[0] = x.copy(), value
                if unbounded and value - at_centre > _ENDLESS**2 * np.linalg.norm(self._first_slopes[:, row]):
                    self._poles.add(row)
                if np.abs(x).max() > _ENDLESS or row in self._poles:
                    raise StopIteration
            return -value / size, (value - values[1:]) / (_STEP * size)

        inside = {"type": "ineq", "fun": lambda x: height - self._drop(x)[0], "jac": lambda x: -self._drop(x)[1]}
        for _ in range(3):
            change = np.nan_to_num(abs(self._values(start)[row] - self._values(self._origin)[row])) / (2 * height)
            size = max(np.linalg.norm(np.nan_to_num(self._slopes(start)[:, row])) / np.sqrt(2 * height), change, 1e-300)
            try:
                result = _solve(lambda x, size=size: objective(x, size), start, inside)  # type: ignore[misc]
            except StopIteration:
                return best[0], True
            if result.success and -result.fun > furthest[0] / size - 10 * _SLACK:
                return (result.x if -result.fun > furthest[0] / size - 2 * _SLACK else best[0]), True
            start = best[0] + self._origin / 10 if best[0].any() else start / 2
        return best[0], False

    def _has_pole(self, row: int, start: Floats, end: Floats, height: float) -> bool:
        """Zoom in on the largest jump between two points. Only across a pole does it grow."""
        jumps = []
        for _ in range(4):
            points = np.linspace(start, end, 17)
            change = np.nan_to_num(np.abs(np.diff(self._values(points)[:, row])))
            jumps.append(change.max())
            start, end = points[change.argmax() :][:2]
            if jumps[-1] < jumps[0] / 2:
                return False
        return bool(jumps[-1] > 10 * jumps[0] and self._drop(start)[0] < height)

    def _limit(self, row: int, sign: int, x: Floats, height: float) -> float:
        scale, value = self._quantity.scale, self._quantity.function(self._parameters(x))[row]
        edge = np.broadcast_to(scale.highest if sign > 0 else scale.lowest, self._estimate.shape)[row]
        squashed_edge = self._squashed(np.full_like(self._estimate, edge))[row]
        near = abs(self._values(x)[row] - squashed_edge) < (1e-3 if self._drop(x)[0] < height - 0.01 else 1e-7)
        return edge if near or row in self._poles or np.abs(x).max() > _ENDLESS else value

    def _parameters(self, x: Floats) -> Parameters:
        moved = (centre + x @ move for centre, move in zip(self._centre, self._directions, strict=True))
        return self._fitted.tied(Parameters(*moved))

    def _values(self, x: Floats) -> Floats:
        return self._squashed(self._quantity.function(self._parameters(x)))

    def _squashed(self, values: Floats) -> Floats:
        """A positive quantity may reach zero or infinity within the region."""
        if not np.any(self._positive):
            return values
        return np.where(self._positive, 1 - self._unit / (values + self._unit), values)

    def _slopes(self, x: Floats) -> Floats:
        values = self._values(x + self._steps)
        return (values[1:] - values[0]) / _STEP

    def _drop_at(self, x: Floats) -> tuple[float, Floats]:
        """How far the log-likelihood is below its maximum, and the gradient of that."""
        best, problem = self._fitted.optimum.at, self._fitted.problem
        theta = best.theta + x @ self._theta
        if self._profiles_beta:
            at = problem.evaluate_from(best, theta)
            gradient = self._theta @ at.gradient
        else:
            beta = best.beta + x @ self._beta
            at = problem.evaluate_from(best, theta, beta)
            gradient = self._theta @ at.gradient + self._beta @ at.beta_gradient
        if not np.isfinite(at.value + gradient.sum()):
            return 1e3 + float(x @ x), 2 * x
        self._gain = max(self._gain, best.value - at.value)
        return at.value - best.value, gradient


def _remembering(function: Callable[[Floats], tuple[float, Floats]]) -> Callable[[Floats], tuple[float, Floats]]:
    cached = lru_cache(maxsize=64)(lambda key: function(np.frombuffer(key)))
    return lambda x: cached(x.tobytes())


def _solve(
    objective: Callable[[Floats], tuple[float, Floats]], start: Floats, constraint: object
) -> optimize.OptimizeResult:
    options = {"ftol": _TOLERANCE, "maxiter": _ITERATIONS}
    return optimize.minimize(objective, start, jac=True, method="SLSQP", constraints=constraint, options=options)
