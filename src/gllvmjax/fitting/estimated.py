"""What intervals need of a model at its optimum, whatever its kind."""

from math import log
from typing import Protocol

import numpy as np

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.control import Control
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.optimise.problem import BaseProblem, End
from gllvmjax.optimise.search import Optimum


class HasCoefficients(Protocol):
    @property
    def reml(self) -> bool: ...

    def coefficients(self, theta: Floats, beta: Floats) -> Floats:
        """Linear in both. There may be none."""


class Estimated(Protocol):
    @property
    def model(self) -> HasCoefficients: ...

    @property
    def control(self) -> Control: ...

    @property
    def problem(self) -> BaseProblem: ...

    @property
    def optimum(self) -> Optimum: ...

    @property
    def parameters(self) -> Parameters: ...

    @property
    def seconds(self) -> float:
        """Roughly, of one evaluation. It depends on the model alone."""

    @property
    def other_optima(self) -> list[End]:
        """From which a confidence region may have further arms."""

    def tied(self, parameters: Parameters) -> Parameters:
        """Moved back onto the model's constraints, which a straight line leaves."""

    def parameters_at(self, at: Evaluation) -> Parameters: ...

    def simulate(self, rng: np.random.Generator) -> Floats: ...


def information_criteria(llf: AnyArray, n_params: AnyArray, n: int) -> tuple[AnyArray, AnyArray]:
    """AIC, and BIC for a sample of `n`."""
    return 2 * (n_params - llf), log(n) * n_params - 2 * llf
