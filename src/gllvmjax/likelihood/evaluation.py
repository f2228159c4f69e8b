"""What either likelihood gives at one point."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from gllvmjax.arrays import Floats


@dataclass(frozen=True)
class Evaluation:
    theta: Floats
    value: float  # the negative log-likelihood, plus any penalty
    gradient: Floats
    beta: Floats = field(default_factory=lambda: np.zeros(0))  # fixed effects that are profiled out
    beta_information: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    beta_gradient: Floats | float = 0.0  # where those are held elsewhere
    penalty: float = 0.0
    modes: Any = None  # of the random effects, under Laplace's approximation

    @property
    def beta_root(self) -> Floats:
        """Rows whose outer products sum to the covariance of beta, given theta."""
        return np.linalg.inv(np.linalg.cholesky(self.beta_information))

    def __getstate__(self) -> dict[str, Any]:
        """JAX would unpickle its arrays in single precision."""
        return vars(self) | {"modes": jax.tree.map(np.asarray, self.modes)}


@dataclass(frozen=True)
class Conditional:
    """A tier's effects, given the data."""

    scores: Floats  # levels × axes
    score_covariance: Floats  # levels × axes × axes
    effects: Floats  # levels × terms × traits, in the user's units
    effect_variance: Floats
