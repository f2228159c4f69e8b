"""The search for a Gaussian model.

One start is enough unless a tier's last axis has rivals. Then that tier is started again, with the
others at their best so far, until many tries in a row bring nothing better. The tries follow one fixed
stream of numbers, dealt to the traits in an order that the data set: the same data give the same fit.
"""

from collections.abc import Sequence
from functools import partial
from itertools import cycle

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.control import Control
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.likelihood.gaussian.likelihood import GaussianLikelihood
from gllvmjax.model.axes import Factors, Moments, factor_analyse, last_axis_has_rivals, replace_an_axis
from gllvmjax.model.starts import other_source_starts
from gllvmjax.model.tiers import Tier
from gllvmjax.model.ties import turned_to_pins
from gllvmjax.optimise.descent import TOLERANCE, Metric, Run, descend
from gllvmjax.optimise.problem import NEAR_ZERO, ROUGH, SAME_OPTIMUM, End, Problem
from gllvmjax.optimise.stated import StatedPenalty
from gllvmjax.optimise.tied import evaluate_tied

_PATIENCE = 14  # tries without gain, for each doubtful tier
_MOST_STARTS = 80
_QUICK = 3e6  # the work of an evaluation
_WORK_FOR_RESTARTS = 3e7  # starts × the work of one evaluation: some seconds in all


class GaussianProblem(Problem):
    most_for_bfgs = 120

    def __init__(
        self,
        likelihood: GaussianLikelihood,
        control: Control,
        stated: StatedPenalty | None,
        moments: Sequence[Moments] | None = None,
    ) -> None:
        super().__init__(likelihood.model, control, stated)
        self.likelihood = likelihood
        self._tiers = list(zip(self.model.tiers, moments or [tier.moments for tier in self.model.tiers], strict=True))

    def evaluate(self, theta: Floats) -> Evaluation:
        return self.evaluate_from(None, theta)

    def evaluate_from(self, at: Evaluation | None, theta: Floats, beta: Floats | None = None) -> Evaluation:
        objective = partial(self.stated.added_to, self.likelihood) if self.stated else self.likelihood
        return evaluate_tied(self.model.ties, partial(objective, beta=beta), theta)

    def steps(self, at: Evaluation) -> Floats:
        return self.likelihood.model.steps(at.theta)

    def for_response(self, y: Floats, near: Floats | None, control: Control) -> Problem:
        return GaussianProblem(
            self.likelihood.with_response(y), control, self.stated, self.likelihood.model.moments_of(y)
        )

    def descend(self, start: Floats, tolerance: float, free: Floats | None = None) -> Run:
        """Parameters where `free` is zero stay fixed."""
        model, method = self.likelihood.model, self.method(len(start))
        start = turned_to_pins(model.tiers, start)
        step = model.steps(start)
        if free is None and method == "BFGS":
            metric = Metric(step, covariance=model.covariance(start) / np.outer(step, step))
        else:
            metric = Metric(step if free is None else step * free)
        return descend(self, self(start), metric, tolerance, method, self.control.max_iter)

    def best_of_starts(self) -> tuple[Run, list[End]]:
        best = self.descend(self._first_start(), TOLERANCE)
        ends, n_starts = [End(best.end.value, best.end.theta)], self.control.n_starts
        for start in other_source_starts(self.model, self._first, best.end.theta, self.likelihood.work < _QUICK):
            best = self._improve(best, start, ends) or best
        latent = [(tier, found) for tier, found in self._tiers if tier.design.rank]
        if n_starts:
            restarted, most, patience = latent or self._tiers, n_starts, n_starts
        else:
            restarted = [
                (tier, found)
                for tier, found in latent
                if tier.design.pins is not None or last_axis_has_rivals(found, tier.mode.rank, tier.mode.unique)
            ]
            most = int(np.clip(_WORK_FOR_RESTARTS / self.likelihood.work, 3, _MOST_STARTS))
            patience = _PATIENCE * len(restarted)
        rng, last_gain = np.random.default_rng(self.control.seed if n_starts else 0), 0
        for number, (tier, found) in zip(range(1, most), cycle(restarted)):
            if number > last_gain + patience or best.exhausted:
                break
            start = np.concatenate([_off_boundary(other, best.end.theta) for other in self.model.tiers])
            start[tier.parameters] = tier.pack(*_another_start(tier, found, best.end.theta, rng))
            if better := self._improve(best, start, ends):
                best, last_gain = better, number
        return best, ends

    def _improve(self, best: Run, start: Floats, ends: list[End]) -> Run | None:
        """The finished run from this start, if it beats the best. Its end joins `ends` either way."""
        run, better = self.descend(start, ROUGH), None
        if run.end.value < best.end.value - SAME_OPTIMUM / 10:
            better = run = self.descend(run.end.theta, TOLERANCE)
        ends.append(End(run.end.value, run.end.theta))
        return better

    @property
    def _first(self) -> Floats:
        return np.concatenate([tier.pack(*tier.mode.start(found)) for tier, found in self._tiers])

    def _first_start(self) -> Floats:
        first = self._first
        if self.control.start != "indep":
            return first
        variances = np.concatenate([_variances(tier) for tier in self.model.tiers])
        independent = self.descend(first * variances, ROUGH, variances).end.theta
        return np.where(variances, np.maximum(np.abs(independent), NEAR_ZERO), first / 2)


def _variances(tier: Tier) -> Floats:
    """One for each of the tier's parameters that a model without covariances has."""
    size, rank = tier.mode.size, tier.mode.rank
    return tier.pack(np.eye(size, rank) * (tier.design.mode == "dep"), np.ones(size))


def _off_boundary(tier: Tier, theta: Floats) -> Floats:
    loadings, unique = tier.standardised(theta)
    packed = tier.pack(loadings, np.maximum(np.abs(unique), NEAR_ZERO))
    packed[-1] += tier.of_source(theta)[0]
    return packed


def _another_start(tier: Tier, moments: Moments, theta: Floats, rng: np.random.Generator) -> Factors:
    size, rank = tier.mode.size, tier.design.rank
    draws = rng.random(size)[np.argsort(np.argsort(np.sum(moments.total**2, axis=1)))]
    if not rank:
        loadings, unique = tier.mode.start(moments)
        return loadings * np.exp(rng.uniform(-1, 1)), unique * (draws + 0.2)
    if rng.random() < 0.5:
        return replace_an_axis(moments, tier.standardised(theta), draws, rng.random(3))
    return factor_analyse(
        moments, rank, tier.mode.unique, sweeps=2, share=np.exp(-3 * draws), skip=int(rng.integers(2))
    )
