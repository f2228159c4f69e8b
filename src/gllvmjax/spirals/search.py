"""The search for the maximum. A mixture's likelihood has several, so there are several starts."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import Floats
from gllvmjax.compilation.programs import compiled
from gllvmjax.control import Control
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.optimise.descent import TOLERANCE, Metric, Run, descend
from gllvmjax.optimise.problem import ROUGH, SAME_OPTIMUM, BaseProblem, End
from gllvmjax.optimise.search import Optimum, find_optimum
from gllvmjax.spirals.likelihood import Errors, Person, log_likelihood, over_people, size_of
from gllvmjax.spirals.model import Layout, SpiralModel, Typical, unpack
from gllvmjax.spirals.population import Population

DELTA_VARIANCE = 4.0  # the paper's prior, which is about uniform on the probabilities
_RUNAWAY = 9.0  # log-odds
_STARTS = ((0.4, 1.0, 0.45), (0.1, 1.5, 0.2), (0.7, 0.3, 0.9))  # the share in spirals, their fall, and its spread
_MOST_STARTS = 10
_TIE = 1e-4  # spirals that gain less than this are none
_LEAST_INFORMATION = 4.0  # so that no step is longer than a half


class SpiralProblem(BaseProblem):
    most_for_bfgs = 120

    def __init__(self, model: SpiralModel, people: Person, control: Control, near: Floats | None = None) -> None:
        """`near` is one more start."""
        super().__init__(control)
        self.model, self._people, self._near, self.penalised = model, people, near, False
        self._program = compiled(
            _scores, (model.layout, model.errors), np.zeros(model.layout.size), model.typical, people
        )
        self._log_odds = model.layout.join(0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0)
        self._last: tuple[bytes, Floats, Floats] | None = None

    def evaluate(self, theta: Floats) -> Evaluation:
        values, scores = self._by_person(theta)
        value = self.model.study.seen.sum() * np.log(self.model.scale) - values.sum()
        pull = self.penalised * self._log_odds * theta / DELTA_VARIANCE
        penalty = float(pull @ theta / 2)
        return Evaluation(theta, float(value) + penalty, pull - scores.sum(axis=0), penalty=penalty)

    def evaluate_from(self, at: Evaluation, theta: Floats, beta: Floats | None = None) -> Evaluation:
        return self.evaluate(theta)

    def steps(self, at: Evaluation) -> Floats:
        return np.diag(self._information(at.theta)) ** -0.5

    def snapped(self, theta: Floats, threshold: float) -> Floats:
        return self.model.snapped(theta, threshold)

    def for_response(self, y: Floats, near: Floats | None, control: Control) -> "SpiralProblem":
        return SpiralProblem(self.model, self._people._replace(y=y), control, near)

    def descend(self, start: Floats, tolerance: float) -> Run:
        at, method = self(start), self.method(len(start))
        step = self.steps(at)
        guess = np.linalg.inv(self._information(start) * np.outer(step, step) + 0.2 * np.eye(len(step)))
        return descend(self, at, Metric(step, covariance=guess), tolerance, method, self.control.max_iter)

    def best_of_starts(self) -> tuple[Run, list[End]]:
        best, ends = self._search()
        if not self.penalised and (none := self.without_spirals).value < best.end.value + _TIE:
            best = replace(self.descend(none.theta, TOLERANCE), iterations=best.iterations)
            return best, [End(best.end.value, best.end.theta), *ends]
        theta = self.model.layout.split(best.end.theta)
        log_odds = theta.delta[self._people.group] + self._people.predictors @ theta.slopes
        if self.model.layout.n_predictors and not self.penalised and self._has_run_away(best.end, log_odds):
            self.penalised = True
            return self._search()
        return best, ends

    @cached_property
    def without_spirals(self) -> Evaluation:
        """The maximum if nobody spirals."""
        never = -70.0 if self.model.layout.n_predictors else 0.0
        start = np.where(self._log_odds, self.model.layout.join(*[0] * 7, never, 0, 0, 0), self.model.start(0, 1))
        barred = np.where(np.arange(self._people.log_cut_prior.shape[1]), -np.inf, 0 * self._people.y[:, :1])
        problem = SpiralProblem(self.model, self._people._replace(log_cut_prior=barred), self.control)
        return problem.descend(start, TOLERANCE).end

    def _has_run_away(self, at: Evaluation, log_odds: Floats) -> bool:
        """Under separation, the likelihood is no lower further out."""
        if np.abs(log_odds).max() < _RUNAWAY:
            return False
        slope = self._by_person(at.theta)[1][:, self._log_odds > 0]
        return bool(np.linalg.eigvalsh(slope.T @ slope)[0] < 1 / _RUNAWAY**2)

    def _search(self) -> tuple[Run, list[End]]:
        """By default it stops once two starts have reached the best optimum."""
        runs: list[Run] = []
        for start in islice(self._starts(), self.control.n_starts or _MOST_STARTS):
            runs.append(self.descend(start, ROUGH / 10))
            values = np.array([run.end.value for run in runs])
            agreed = np.sum(values < np.nanmin(values) + SAME_OPTIMUM) > 1
            if agreed and len(runs) >= len(_STARTS) and not self.control.n_starts:
                break
        first = runs.pop(int(np.nanargmin(values)))
        best = first if first.exhausted else self.descend(first.end.theta, TOLERANCE / 100)
        best = replace(best, iterations=first.iterations + best.iterations * (best is not first))
        return best, [End(run.end.value, run.end.theta) for run in (best, *runs)]

    def _starts(self) -> Iterator[Floats]:
        rng = np.random.default_rng(self.control.seed if self.control.n_starts else 0)
        if self._near is not None:  # off any limit, which is stationary
            yield self._near + 0.05 * rng.choice([-1, 1], len(self._near))
        yield from (self.model.start(*start) for start in _STARTS)
        while True:
            share, fall, angle, *bend = rng.uniform([0.03, -2, 0.1, -0.4, -0.4], [0.9, 1, 1.3, 0.4, 0.4])
            yield self.model.start(share, np.exp(fall), angle, (bend[0], bend[1]))

    def _information(self, theta: Floats) -> Floats:
        """The outer product of people's scores."""
        scores = np.nan_to_num(self._by_person(theta)[1])
        return scores.T @ scores + _LEAST_INFORMATION * np.eye(len(theta))

    def _by_person(self, theta: Floats) -> tuple[Floats, Floats]:
        if self._last is None or self._last[0] != theta.tobytes():
            values, scores = self._program(theta, self.model.typical, self._people)
            self._last = theta.tobytes(), np.asarray(values), np.asarray(scores)
        return self._last[1:]


def _scores(structure: tuple[Layout, Errors], theta: Array, typical: Typical, people: Person) -> tuple[Array, Array]:
    layout, errors = structure

    def own(theta: Array, person: Person) -> Array:
        return log_likelihood(errors, unpack(layout, typical, theta, jnp), person)

    return over_people(lambda person: jax.value_and_grad(own)(theta, person), people, size_of(errors, people))


@dataclass
class FittedSpiral:
    """A spiral model at its optimum."""

    model: SpiralModel
    control: Control
    optimum: Optimum = field(init=False)
    penalised: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        self.optimum = find_optimum(self.problem)
        self.penalised = self.problem.penalised

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "problem"}

    @cached_property
    def problem(self) -> SpiralProblem:
        problem = SpiralProblem(self.model, self.model.people, self.control)
        problem.penalised = self.penalised
        return problem

    @property
    def llf(self) -> float:
        return self.optimum.at.penalty - self.optimum.at.value

    @cached_property
    def without_spirals(self) -> Evaluation:
        return self.problem.without_spirals

    @property
    def seconds(self) -> float:
        people = self.model.people
        return 3e-4 + len(people.y) * (1e-5 + 2e-8 * size_of(self.model.errors, people))

    @property
    def parameters(self) -> Parameters:
        return self.parameters_at(self.optimum.at)

    @property
    def other_optima(self) -> list[End]:
        return self.optimum.other_optima

    def tied(self, parameters: Parameters) -> Parameters:
        return parameters

    def parameters_at(self, at: Evaluation) -> Parameters:
        return Parameters(at.theta, at.theta[:0])

    def simulate(self, rng: np.random.Generator) -> Floats:
        return self.model.simulate(self.population, rng)

    @property
    def population(self) -> Population:
        return self.model.population(self.optimum.at.theta)
