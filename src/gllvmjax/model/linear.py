"""Arrays whose every entry is a multiple of one parameter.

Each factor of a covariance matrix is such an array. Solvers rearrange them once, in NumPy, so that
the compiled likelihood holds no code for modes, scales or bookkeeping.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gllvmjax import arrays
from gllvmjax.arrays import AnyArray, Codes, Floats


@dataclass(frozen=True)
class Linear:
    index: Codes
    weight: Floats  # zero where the entry is fixed at zero

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape

    def __call__(self, theta: AnyArray) -> AnyArray:
        """The entries, for one parameter vector or a stack of them."""
        return theta[..., self.index] * self.weight

    def pull_back(self, gradient: Floats, n_parameters: int) -> AnyArray:
        """The gradient in the parameters, from that in the entries."""
        return np.bincount(self.index.ravel(), (gradient * self.weight).ravel(), n_parameters)

    def rearranged(self, move: Callable[[AnyArray], AnyArray]) -> "Linear":
        return Linear(move(self.index), move(self.weight))

    def reshape(self, *shape: int) -> "Linear":
        return self.rearranged(lambda array: array.reshape(shape))

    def times(self, factor: Floats) -> "Linear":
        weight = self.weight * factor
        return Linear(np.broadcast_to(self.index, weight.shape), weight)

    def at(self, levels: Codes) -> "Linear":
        """The first axis runs over a grouping's levels, or has length one where they all agree."""
        return self if self.shape[0] == 1 else self.rearranged(lambda array: array[levels])


def concatenate(parts: Sequence[Linear], axis: int = -1) -> Linear:
    return _joined(partial(arrays.concatenate, axis=axis), parts)


def block_diagonal(parts: Sequence[Linear]) -> Linear:
    return _joined(arrays.block_diagonal, parts)


def _joined(join: Callable[[list[AnyArray]], AnyArray], parts: Sequence[Linear]) -> Linear:
    return Linear(join([part.index for part in parts]), join([part.weight for part in parts]))
