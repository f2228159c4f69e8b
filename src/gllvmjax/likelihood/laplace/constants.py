"""The part of the log-density that the predictors have no part in. It is computed once for each distinct response."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from gllvmjax.arrays import AnyArray, Floats, combine_codes, first_rows
from gllvmjax.compilation.programs import compiled, on_device
from gllvmjax.families.base import Family
from gllvmjax.likelihood.laplace.density import Data, Structure
from gllvmjax.likelihood.laplace.effects import Effects
from gllvmjax.likelihood.laplace.plan import Plan
from gllvmjax.model.laplace import LaplaceModel

_FEW_CELLS = 1024  # so few that one batch holds the constants of any response


class Constants:
    def __init__(self, plan: Plan, y: Floats, sizes: Sequence[int] = ()) -> None:
        """`sizes` are those of another response's batches, so that nothing new is compiled."""
        self._phi, self.families = plan.entries.phi, tuple(family for family, _ in plan.model.groups)
        distinct = list(_distinct_responses(plan.model, y))
        lengths, shapes = [len(columns[0]) for columns in distinct], plan.shapes
        are_few = y.size <= _FEW_CELLS and shapes.rows >= len(y)
        # For a few cells, a call of their own would cost more than its work.
        self.ride_along = are_few and bool(self._phi.weight.any())
        self.sizes = sizes or [
            shapes.rows * shapes.traits if are_few else 2 ** max((n - 1).bit_length(), 8) for n in lengths
        ]
        n_batches = max(-(-n // size) for n, size in zip(lengths, self.sizes, strict=True))
        padded = []
        for (*cells, total), size in zip(distinct, self.sizes, strict=True):
            spare = (0, n_batches * size - len(total))
            columns = (*(np.pad(part, spare, "edge") for part in cells), np.pad(total, spare))
            padded.append(tuple(column.reshape(n_batches, size) for column in columns))
        self.batches = on_device([jax.tree.map(itemgetter(k), tuple(padded)) for k in range(n_batches)])
        self._last: Floats | None = None

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        """Minus their sum, and its gradient."""
        if self._last is None or self._phi.weight.any():  # or else they never change
            phi = self._phi(theta)
            self._last = reduce(np.add, (np.asarray(self.program(phi, batch)) for batch in self.batches))
        return self._last[0], self._phi.pull_back(self._last[1:].reshape(self._phi.shape), len(theta))

    @cached_property
    def program(self) -> Callable[..., Array]:
        return compiled(constants, self.families, self._phi.weight, self.batches[0])


def constants(families: tuple[Family, ...], phi: Array, distinct: tuple[tuple[Array, ...], ...]) -> Array:
    """Minus their sum, followed by its gradient in phi."""

    def total(phi: Array) -> AnyArray:
        parts = zip(families, distinct, strict=True)
        return -sum(
            jnp.sum(count * family.constant(y, size, phi[:, trait])) for family, (trait, y, size, count) in parts
        )

    value, gradient = jax.value_and_grad(total)(phi)
    return jnp.append(value, gradient)


def with_constants(setting: tuple[Any, Any, Structure], flat: Array, start: Effects, both: tuple[Data, Any]) -> Any:
    """An objective such as `approximate`, and `constants`, in one call."""
    (function, own, structure), (data, distinct) = setting, both
    packed, mode = function(own, flat, start, data)
    phi, pull_back = jax.vjp(lambda flat: structure.unpack(flat, data.layout).phi, flat)
    rest = constants(tuple(family for family, _ in structure.families), phi, distinct)
    return packed + jnp.append(rest[0], pull_back(rest[1:].reshape(phi.shape))[0]), mode


def _distinct_responses(model: LaplaceModel, y: Floats) -> Iterator[tuple[AnyArray, ...]]:
    """For each family: the trait, response, size and total weight of each distinct cell."""
    design, size, start = model.design, np.broadcast_to(model.size, y.shape), 0
    for _, traits in model.groups:
        columns = []
        for position, t in enumerate(traits, start):
            seen = design.observed[:, t]
            values, sizes = y[seen, t], size[seen, t]
            codes = pd.factorize(values)[0]
            codes = combine_codes(codes, pd.factorize(sizes)[0]) if len(model.size) > 1 else codes
            first = first_rows(codes)
            total = np.bincount(codes, None if design.weights is None else design.weights[seen, t])
            columns.append((np.full(len(first), position), values[first], sizes[first], total.astype(float)))
        yield tuple(np.concatenate(parts) for parts in zip(*columns, strict=True))
        start += len(traits)
