"""Array types, and the operations on integer codes that several stages use."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, special

Floats = NDArray[np.floating[Any]]
Codes = NDArray[np.integer[Any]]
Flags = Any  # arrays of booleans, whose reductions NumPy types as possibly scalar
AnyArray = Any  # NumPy's or JAX's: for code that runs both directly and under tracing


def count_levels(codes: Codes) -> int:
    return int(codes.max()) + 1 if len(codes) else 0


def combine_codes(first: Codes, *others: Codes) -> Codes:
    """Number the distinct combinations 0, 1, ... in order of appearance."""
    combined = first.astype(np.int64)
    for codes in others:
        width = count_levels(codes)
        if count_levels(combined) * width >= 2**62:
            combined = pd.factorize(combined)[0]
        combined = combined * width + codes
    return pd.factorize(combined)[0]


def first_rows(codes: Codes) -> Codes:
    """The first position of each level."""
    first = np.zeros(count_levels(codes), dtype=np.intp)
    first[codes[::-1]] = np.arange(len(codes) - 1, -1, -1)
    return first


def is_nested(inner: Codes, outer: Codes) -> bool:
    """Whether each level of `inner` lies within one level of `outer`."""
    return bool((outer[first_rows(inner)][inner] == outer).all())


def rank_within(codes: Codes) -> Codes:
    """For each position, how many earlier ones have the same code."""
    order = np.argsort(codes, kind="stable")
    sizes = np.bincount(codes)
    rank = np.empty(len(codes), dtype=np.intp)
    rank[order] = np.arange(len(codes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return rank


def indicator(codes: Codes, values: Floats | None = None) -> sparse.csc_array:
    """The sparse levels × rows matrix with `values` (by default ones) at each row's level."""
    n_rows = len(codes)
    entries = np.ones(n_rows) if values is None else values
    return sparse.csc_array((entries, codes, np.arange(n_rows + 1)), shape=(count_levels(codes), n_rows))


def sum_by(codes: Codes, values: Floats) -> Floats:
    """Sum the rows of `values` within each level."""
    sums = indicator(codes) @ values.reshape(len(values), -1)
    return sums.reshape(len(sums), *values.shape[1:])


def block_diagonal(stacks: Sequence[AnyArray]) -> AnyArray:
    """Stacks of matrices, placed along the diagonal. A stack of one broadcasts."""
    corners = np.cumsum([(0, 0), *(stack.shape[1:] for stack in stacks)], axis=0)
    joined = np.zeros((max(map(len, stacks)), *corners[-1]), dtype=stacks[0].dtype)
    for stack, (top, left), (bottom, right) in zip(stacks, corners, corners[1:], strict=False):
        joined[:, top:bottom, left:right] = stack
    return joined


def concatenate(arrays: Sequence[AnyArray], axis: int = -1) -> AnyArray:
    """Join along one axis, broadcasting the others."""
    moved = [array.swapaxes(axis, -1) for array in arrays]
    common = np.broadcast_shapes(*(array.shape[:-1] for array in moved))
    joined = np.concatenate([np.broadcast_to(array, (*common, array.shape[-1])) for array in moved], axis=-1)
    return joined.swapaxes(axis, -1)


@cache
def normal_nodes(n_nodes: int) -> tuple[Floats, Floats]:
    """Gauss-Hermite nodes for a standard normal, and weights that sum to one."""
    nodes, weights = special.roots_hermitenorm(n_nodes)
    return nodes, weights / weights.sum()


def average_observed(values: Floats) -> Floats:
    """The mean of each column without its NaN entries. Unlike `np.nanmean`, it gives NaN without a warning."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / np.sum(~np.isnan(values), axis=0)
