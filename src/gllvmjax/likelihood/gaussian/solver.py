"""What every solver provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.likelihood.gaussian.border import Border, BorderValues
from gllvmjax.model.linear import Linear, concatenate


class Reduced(NamedTuple):
    """V is the covariance of the observations, apart from the tiers in the border.

    X is the grid of base columns × traits, and y has a column for each replicate. Only the first
    replicate goes with X, so X'V⁻¹y for the others may be left out.
    """

    log_det: AnyArray  # of V
    products: AnyArray  # X'V⁻¹[X y]
    squares: AnyArray  # the trace of y'V⁻¹y
    border: BorderValues | None = None


@dataclass(frozen=True)
class Solver:
    description: str
    reduce: Callable[[Sequence[Array], Any, Any], Reduced]  # (factors, arrays, response)
    factors: tuple[Linear, ...]
    arrays: Any
    prepare: Callable[[Floats], Any]  # rows × traits × replicates to the response that `reduce` takes
    pull_back: Callable[[Any, Floats], Floats]  # a gradient in that response, and y, to the gradient in y
    border: Border | None = None

    @property
    def entries(self) -> Linear:
        return concatenate([factor.reshape(-1) for factor in self.factors])


def no_factor(*shape: int) -> Linear:
    return Linear(np.zeros(shape, dtype=int), np.zeros(shape))
