"""A model at its optimum."""

from collections.abc import Hashable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.control import Control
from gllvmjax.likelihood.evaluation import Conditional, Evaluation
from gllvmjax.likelihood.gaussian import conditional
from gllvmjax.likelihood.gaussian.likelihood import UNBOUNDED, GaussianLikelihood
from gllvmjax.likelihood.laplace import conditional as laplace_conditional
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.likelihood.laplace.quadrature import Rule
from gllvmjax.model.gaussian import GaussianModel
from gllvmjax.model.laplace import LaplaceModel
from gllvmjax.model.model import Model
from gllvmjax.model.tiers import Tier
from gllvmjax.optimise.descent import TOLERANCE
from gllvmjax.optimise.gaussian import GaussianProblem
from gllvmjax.optimise.laplace import LaplaceProblem
from gllvmjax.optimise.penalty import Penalty, Trouble, find_trouble
from gllvmjax.optimise.problem import NEAR_ZERO, End
from gllvmjax.optimise.search import Optimum, find_optimum
from gllvmjax.optimise.stated import StatedPenalty
from gllvmjax.optimise.tied import along_ties
from gllvmjax.priors.prior import Prior


class Parameters(NamedTuple):
    """One set of parameters, or a stack of them along the leading axes."""

    theta: AnyArray
    coefficients: AnyArray  # in the user's units, without the redundant ones

    def moved(self, directions: "Parameters", length: float) -> "Parameters":
        return Parameters(*(value + length * move for value, move in zip(self, directions, strict=True)))


@dataclass
class Fitted:
    model: Model
    control: Control
    prior: Prior | str | None  # or "auto"
    rule: Rule | None = None  # of quadrature
    near: Floats | None = None  # the only start of a search that continues another
    optimum: Optimum = field(init=False)
    penalty: Penalty | None = field(init=False, default=None)
    failed_solves: int = field(init=False, default=0)

    def __post_init__(self) -> None:
        self._search()

    def _search(self) -> None:
        self.optimum = along_ties(self.model.ties, find_optimum(problem := self.problem))
        if isinstance(problem, LaplaceProblem):
            self.penalty, self.failed_solves = problem.penalty, problem.failed_solves

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code cannot be pickled. A copy compiles again when it needs to."""
        return {name: value for name, value in vars(self).items() if name != "problem"}

    def under(self, rule: Rule | None) -> "Fitted":
        """The same model under another integration, from this optimum unless that has run away."""
        return Fitted(self.model, self.control, self.prior, rule, self.theta if self.is_sound else None)

    def for_response(self, y: Floats) -> "Fitted":
        """The whole search again, on the same design. Nothing is compiled."""
        other, problem = copy(self), self.problem.for_response(y, None, self.control)
        vars(other).update(model=problem.model, problem=problem)
        other._search()
        return other

    def simulate(self, rng: np.random.Generator) -> Floats:
        return self.model.simulate(self.theta, self.optimum.at.beta, rng)

    @cached_property
    def problem(self) -> GaussianProblem | LaplaceProblem:
        model, limit_gb = self.model, self.control.max_memory_gb
        stated = StatedPenalty(self.prior, model) if isinstance(self.prior, Prior) else None
        if isinstance(model, GaussianModel):
            return GaussianProblem(GaussianLikelihood(model, limit_gb), self.control, stated)
        assert isinstance(model, LaplaceModel)
        problem = LaplaceProblem(
            LaplaceLikelihood(model, limit_gb, self.rule), self.control, stated, self.may_penalise, self.near
        )
        problem.penalty = self.penalty or problem.penalty
        return problem

    @property
    def seconds(self) -> float:
        return self.problem.likelihood.seconds

    @property
    def may_penalise(self) -> bool:
        """Automatically, where an estimate does not exist."""
        return self.prior == "auto"

    @property
    def is_penalised(self) -> bool:
        return bool(self.penalised.count) or isinstance(self.prior, Prior)

    @property
    def integration(self) -> str:
        return "laplace" if self.rule is None else "quadrature" if self.rule.exact else "corrected"

    @property
    def is_propagated(self) -> bool:
        return bool(self.rule and self.rule.propagates)

    @property
    def is_nearly_exact(self) -> bool:
        """Whether the likelihood needs no check or correction by sampling."""
        return self.model.is_exact or self.integration == "quadrature" or self.is_propagated

    @property
    def is_sound(self) -> bool:
        """It converged, to an estimate that exists."""
        likelihood, at = self.problem.likelihood, self.optimum.at
        if isinstance(likelihood, LaplaceLikelihood):
            return self.optimum.converged and (self.prior is not None or not find_trouble(likelihood, at).count)
        return self.optimum.converged and likelihood.gain_from_floor(at) <= UNBOUNDED

    @property
    def penalised(self) -> Trouble:
        return self.penalty.trouble if self.penalty else Trouble.none(len(self.model.design.traits))

    @property
    def theta(self) -> Floats:
        return self.optimum.at.theta

    @property
    def llf(self) -> float:
        return float(self.optimum.at.penalty - self.optimum.at.value)

    @property
    def penalised_traits(self) -> list[Hashable]:
        return list(compress(self.model.design.traits, self.penalised.traits))

    @property
    def parameters(self) -> Parameters:
        return self.parameters_at(self.optimum.at)

    def parameters_at(self, at: Evaluation) -> Parameters:
        return Parameters(at.theta, self.model.coefficients(at.theta, at.beta))

    def tied(self, parameters: Parameters) -> Parameters:
        if (ties := self.model.ties) is None or ties.product is None:  # the others are linear
            return parameters
        theta = ties(parameters.theta)
        return Parameters(theta, self.model.coefficients(theta, self.optimum.at.beta))

    @cached_property
    def other_optima(self) -> list[End]:
        """Those that the search met, and the best fit without each tier whose source has a parameter."""
        found = self.optimum.other_optima
        for tier in (tier for tier in self.model.tiers if tier.source_parameter):
            start = np.where(self.model.nearly_zero(self.theta, NEAR_ZERO), 3 * NEAR_ZERO, self.theta)
            start[tier.parameters], start[tier.of_source.index] = 0.0, tier.of_source(self.theta)
            end = self.problem.descend(start, TOLERANCE).end
            found.append(End(end.value, end.theta))
        return found

    def axis_strengths(self, tier: Tier) -> Floats:
        return self.problem.likelihood.axis_strengths(self.optimum.at, tier)

    def condition(self, tier: Tier, theta: Floats | None = None, beta: Floats | None = None) -> Conditional:
        """By default at the estimates."""
        likelihood, at = self.problem.likelihood, self.optimum.at
        if theta is not None and beta is not None:
            at = replace(self.problem.evaluate_from(at, theta), beta=beta)
        if isinstance(likelihood, LaplaceLikelihood):
            return laplace_conditional.condition(likelihood, at, tier)
        if tier.design.grouping.relation:
            return laplace_conditional.condition_gaussian(
                self.model, *self.parameters_at(at), tier, self.control.max_memory_gb
            )
        return conditional.condition(likelihood.model, at, tier, self.control.max_memory_gb)
