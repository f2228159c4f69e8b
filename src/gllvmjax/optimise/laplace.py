"""The search for a Laplace model: preconditioned runs, restarts from random scores, and the automatic penalty."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.control import Control
from gllvmjax.errors import DataError
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.likelihood.laplace.hessian import structured_hessian
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.model.starts import Starts, other_source_starts
from gllvmjax.model.ties import turned_to_pins
from gllvmjax.optimise.descent import TOLERANCE, Metric, Run, descend
from gllvmjax.optimise.metric import guess_metric
from gllvmjax.optimise.penalty import Penalty, Trouble, can_run_away, find_trouble
from gllvmjax.optimise.problem import NEAR_ZERO, ROUGH, SAME_OPTIMUM, End, Problem
from gllvmjax.optimise.stated import StatedPenalty
from gllvmjax.optimise.tied import evaluate_tied

_ROUNDS = (10, 15, 25, 40, 60)  # iterations between fresh guesses at the metric; the last repeats
_MOST_STARTS = 40
_QUICK = 2e4  # the work of an evaluation
_RESCUES = 12  # starts, while none has reached an optimum
_SOUND = 0.2  # the steepest slope at the end of a run that has
_AGREEING = 4  # starts that must reach the best optimum
_WORK_FOR_RESTARTS = 4.5e4  # starts × cells
_MOST_DIFFERENCED = 150  # parameters, where the Hessian has a structure to use instead


class LaplaceProblem(Problem):
    most_for_bfgs = 40

    def __init__(
        self,
        likelihood: LaplaceLikelihood,
        control: Control,
        stated: StatedPenalty | None,
        may_penalise: bool,
        near: Floats | None = None,
    ) -> None:
        """With `near`, the only start is those parameters."""
        super().__init__(likelihood.model, control, stated)
        self.likelihood, self._may_penalise, self._near = likelihood, may_penalise, near
        self._starts = Starts(likelihood.model, likelihood.y)
        self.penalty = Penalty.on(Trouble.none(len(likelihood.model.unit)), likelihood.model, self._starts.plain)
        self.failed_solves = 0
        self._last_metric: tuple[Evaluation, Penalty, Metric] | None = None

    def evaluate(self, theta: Floats) -> Evaluation:
        return evaluate_tied(self.model.ties, self._penalised, theta)

    def _penalised(self, theta: Floats) -> Evaluation:
        at = self.stated.added_to(self.likelihood, theta) if self.stated else self.likelihood(theta)
        self.failed_solves += at.modes is None
        return self.penalty.added_to(at)

    def evaluate_from(self, at: Evaluation, theta: Floats, beta: Floats | None = None) -> Evaluation:
        self.likelihood.start_from(at)
        return self.evaluate(theta)

    def steps(self, at: Evaluation) -> Floats:
        self.likelihood.start_from(at)
        return self._metric(at).steps()

    def _metric(self, at: Evaluation) -> Metric:
        """A run's end is judged by the same one that found no way on from there."""
        if self._last_metric is None or self._last_metric[0] is not at or self._last_metric[1] is not self.penalty:
            self._last_metric = at, self.penalty, guess_metric(self.likelihood, at, self.penalty.ridge)
        return self._last_metric[2]

    def hessian(self, at: Evaluation) -> Floats | None:
        plan = self.likelihood.plan
        by_row = plan.arrangement.independent_rows and plan.arrangement.rows_are_leaves
        has_structure = by_row and plan.model.members == 1 and not self.likelihood.rule
        if len(at.theta) <= _MOST_DIFFERENCED or self.stated or not has_structure or plan.entries.bends:
            return None
        hessian = structured_hessian(self.likelihood, at)
        hessian[np.diag_indices_from(hessian)] += self.penalty.ridge
        return (
            ties.hessian(at.theta, self._penalised(at.theta).gradient, hessian)
            if (ties := self.model.ties)
            else hessian
        )

    def for_response(self, y: Floats, near: Floats | None, control: Control) -> Problem:
        return LaplaceProblem(self.likelihood.with_response(y), control, self.stated, self._may_penalise, near)

    def descend(self, start: Floats, tolerance: float, watch: bool = False, known: Sequence[End] = ()) -> Run:
        """With `watch`, it stops as soon as another trait needs the penalty. It also stops at a `known` optimum."""
        at, method, iterations = self._evaluate_start(start), self.method(len(start)), 0
        for number in range(self.control.max_iter):
            length = min(_ROUNDS[min(number, len(_ROUNDS) - 1)], self.control.max_iter - iterations)
            run = descend(self, at, self._metric(at), tolerance, method, length)
            iterations += run.iterations
            if self.model.design.constrained:  # its gradient was for scores of another variance
                run = replace(run, end=self(run.end.theta))
            stuck, at = run.end.value > at.value - 1e-9 or _is_among(run, known), run.end
            self.likelihood.start_from(at)
            if stuck or iterations >= self.control.max_iter or (watch and self._more_trouble(at)):
                break
        return replace(run, iterations=iterations, exhausted=iterations >= self.control.max_iter)

    def best_of_starts(self) -> tuple[Run, list[End]]:
        best, ends, first_runaway = self._search(self._first_start())
        if first_runaway is None:
            return best, ends
        # Which trait runs away first is an accident of the start. So that the fit is not, find the optimum
        # with every trait penalised, and from there keep the penalty on those that run away without it.
        none = Trouble.none(len(first_runaway.runaway))
        self._penalise(replace(none, runaway=can_run_away(self.model)))
        self.likelihood.start_from(None)
        best, ends, _ = self._search(self._first_start())
        self._penalise(none)
        final = self._settle(best.end.theta, stop_at_runaway=False)
        if not self.penalty.trouble.runaway.any():
            self._penalise(self.penalty.trouble | replace(none, runaway=first_runaway.runaway))
            final = self._settle(final.end.theta, stop_at_runaway=False)
        while (firmer := self.penalty.tightened(self.likelihood.model, final.end.theta)) is not None:
            self.penalty = firmer
            final = self.descend(final.end.theta, TOLERANCE)
        return final, [End(value - best.end.value + final.end.value, theta) for value, theta in ends]

    def _search(self, first: Floats) -> tuple[Run, list[End], Trouble | None]:
        """The best run and every run's end, unless the best so far runs away: then its trouble too."""
        best = self._settle(first)
        ends = [End(self._value(best), best.end.theta)]
        rng = np.random.default_rng(self.control.seed if self.control.n_starts else 0)
        through = [] if self.control.n_starts else self._starts.rival_traits()
        quick = self.likelihood.work < _QUICK
        moved = [] if self._near is not None else other_source_starts(self.model, first, best.end.theta, quick)
        for number in range(1, max(self._n_starts(), _RESCUES)):
            if self._may_penalise and (trouble := self._more_trouble(best.end)):
                return best, ends, trouble
            lowest = min(end.value for end in ends)
            agreeing = sum(end.value < lowest + SAME_OPTIMUM for end in ends)
            enough = number >= self._n_starts() or (agreeing >= _AGREEING and not through and not self.control.n_starts)
            if best.exhausted or (enough and not moved and (np.isfinite(lowest) or self.control.n_starts)):
                break
            self.likelihood.start_from(None)
            if moved:
                start = moved.pop()
            elif through and np.isfinite(lowest) and (number % 3 or agreeing >= _AGREEING):
                start = self._starts.through(*through.pop(0), best.end.theta)
            else:
                start = self._starts.another(rng)
            run = self.descend(start, ROUGH, self._may_penalise, ends)
            if _is_among(run, ends):
                ends.append(End(run.end.value, run.end.theta))
                continue
            if self._value(run) < lowest - SAME_OPTIMUM / 10:
                penalised = self.penalty.trouble.count
                run = self._settle(run.end.theta)
                if self.penalty.trouble.count > penalised:  # the earlier runs had another objective
                    ends, lowest = [], np.inf
                best = run if self._value(run) < lowest else best
            ends.append(End(self._value(run), run.end.theta))
        self.likelihood.start_from(best.end)
        return best, ends, self._more_trouble(best.end) if self._may_penalise else None

    def _value(self, run: Run) -> float:
        """A run that ends on a slope never wins, unless it was stopped for running away.

        Where a density is not log-concave, the approximation has spikes at which H is nearly singular.
        """
        if np.abs(self.steps(run.end) * run.end.gradient).max() < _SOUND or run.exhausted:
            return run.end.value
        return run.end.value if self._may_penalise and self._more_trouble(run.end) else np.inf

    def _n_starts(self) -> int:
        has_axes = self.model.ordination or any(tier.design.rank for tier in self.model.tiers)
        if self._near is not None or not (self.control.n_starts or has_axes):
            return 1
        return self.control.n_starts or int(np.clip(_WORK_FOR_RESTARTS / self.likelihood.work, 1, _MOST_STARTS))

    def _first_start(self) -> Floats:
        if self._near is not None:
            return np.where(self.model.nearly_zero(self._near, NEAR_ZERO), NEAR_ZERO, self._near)
        first = self._starts.first
        if self.control.start != "indep":
            return first
        # Zero loadings are stationary, so a run from there fits the model without them.
        loadings = np.zeros(len(first), dtype=bool)
        for tier in self.model.tiers:
            loadings[tier.loadings.index] = tier.design.mode == "latent"
        independent = self.descend(np.where(loadings, 0, first), ROUGH, watch=self._may_penalise).end.theta
        return np.where(
            loadings, first / 2, np.where(self.model.nearly_zero(independent, NEAR_ZERO), NEAR_ZERO, independent)
        )

    def _settle(self, start: Floats, stop_at_runaway: bool = True) -> Run:
        """Descend, and bring each trait that needs it under the penalty."""
        iterations = 0
        while True:
            run = self.descend(start, TOLERANCE, watch=self._may_penalise)
            iterations, start = iterations + run.iterations, run.end.theta
            trouble = self._more_trouble(run.end) if self._may_penalise else None
            if trouble and stop_at_runaway:
                trouble = replace(trouble, runaway=self.penalty.trouble.runaway)
            if trouble is None or trouble.count == self.penalty.trouble.count:
                return replace(run, iterations=iterations)
            self._penalise(trouble)

    def _penalise(self, trouble: Trouble) -> None:
        self.penalty = Penalty.on(trouble, self.likelihood.model, self._starts.plain)

    def _more_trouble(self, at: Evaluation) -> Trouble | None:
        trouble = find_trouble(self.likelihood, at) | self.penalty.trouble
        return trouble if trouble.count > self.penalty.trouble.count else None

    def _evaluate_start(self, start: Floats) -> Evaluation:
        """If the effects have no mode there, try again from zero with ever smaller variances."""
        theta = turned_to_pins(self.model.tiers, start)
        for _ in range(8):
            at = self(theta)
            if np.isfinite(at.value):
                return at
            self.likelihood.start_from(None)
            theta[: self.likelihood.model.mean.parameters.start] /= 3
        raise DataError(
            "The likelihood is not finite at any start. Check the offsets, and the response for extreme values."
        )


def _is_among(run: Run, ends: Sequence[End]) -> bool:
    """It is close to one of these optima, and not so far below as to count as better."""
    return any(-0.1 <= (run.end.value - end.value) / SAME_OPTIMUM < 0.4 for end in ends)
