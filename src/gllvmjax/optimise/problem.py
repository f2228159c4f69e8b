"""What the search needs of a likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations
from time import monotonic
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.control import Control
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.model.model import Model
from gllvmjax.optimise.descent import Run
from gllvmjax.optimise.stated import StatedPenalty
from gllvmjax.progress import QUIET_SECONDS, create_progress_bar

SAME_OPTIMUM = 0.01  # in log-likelihood
ROUGH = 1e-2  # the tolerance of a restart, until it proves to be the best
NEAR_ZERO = 0.1  # a start is no nearer than this to a stationary zero


class End(NamedTuple):
    value: float
    theta: Floats


class BaseProblem(ABC):
    most_for_bfgs: ClassVar[int]  # parameters: scipy's update is cubic in their number

    def __init__(self, control: Control) -> None:
        self.control, self.evaluations = control, 0
        self._shown_after = np.inf
        self._bar: Any = None

    def __call__(self, theta: Floats) -> Evaluation:
        self.evaluations += 1
        at = self.evaluate(theta)
        if monotonic() > self._shown_after:
            if self._bar is None:
                self._bar = create_progress_bar(
                    "Fitting", True, unit=" evaluations", initial=self.evaluations - 1, leave=False
                )
            self._bar.set_postfix_str(f"log-likelihood {-at.value:.2f}", refresh=False)
            self._bar.update()
        return at

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        """Once the search has taken a few seconds."""
        self._shown_after = monotonic() + QUIET_SECONDS if self.control.progress else np.inf
        try:
            yield
        finally:
            if self._bar is not None:
                self._bar.close()
            self._shown_after, self._bar = np.inf, None

    def method(self, n_parameters: int) -> str:
        chosen = self.control.optimizer
        return chosen if chosen != "auto" else "BFGS" if n_parameters <= self.most_for_bfgs else "L-BFGS-B"

    @abstractmethod
    def evaluate(self, theta: Floats) -> Evaluation: ...

    @abstractmethod
    def evaluate_from(self, at: Evaluation, theta: Floats, beta: Floats | None = None) -> Evaluation:
        """Whatever was evaluated since `at` has no bearing on it. `beta` holds the profiled effects fixed."""

    @abstractmethod
    def steps(self, at: Evaluation) -> Floats:
        """About one standard error of each parameter."""

    @abstractmethod
    def descend(self, start: Floats, tolerance: float) -> Run: ...

    @abstractmethod
    def best_of_starts(self) -> tuple[Run, list[End]]:
        """The best run, and where each start ended."""

    @abstractmethod
    def for_response(self, y: Floats, near: Floats | None, control: Control) -> "BaseProblem":
        """The problem of another response, which may have been simulated from the parameters `near`."""

    @abstractmethod
    def snapped(self, theta: Floats, threshold: float) -> Floats:
        """With whatever is nearly at a limit exactly there."""

    def rotations(self, theta: Floats) -> Iterator[Floats]:
        """Directions that are known to be flat."""
        return iter(())

    def hessian(self, at: Evaluation) -> Floats | None:
        """Where there is a faster way than differencing the gradient."""
        return None


class Problem(BaseProblem):
    """That of a model with tiers."""

    def __init__(self, model: Model, control: Control, stated: StatedPenalty | None) -> None:
        super().__init__(control)
        self.model, self.stated = model, stated

    @abstractmethod
    def for_response(self, y: Floats, near: Floats | None, control: Control) -> "Problem": ...

    def snapped(self, theta: Floats, threshold: float) -> Floats:
        return self.model.snapped(theta, threshold)

    def rotations(self, theta: Floats) -> Iterator[Floats]:
        for tier in self.model.tiers:
            for i, j in combinations(range(tier.design.rank), 2):
                first, second = tier.loadings.index[..., i], tier.loadings.index[..., j]
                turn = np.zeros(len(theta))
                turn[first], turn[second] = theta[second], -theta[first]
                yield turn
