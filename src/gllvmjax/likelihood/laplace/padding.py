"""The shapes that a model is compiled for. Small ones are rounded up, so that similar data share a program.

What is added has no weight: rows that repeat the last, levels with no rows, and copies of the last trait.
"""

from typing import NamedTuple

from gllvmjax.arrays import count_levels
from gllvmjax.likelihood.laplace.arrangement import Arrangement
from gllvmjax.model.laplace import LaplaceModel

_MOST_PADDED = 10_000  # cells. Beyond this, compiling is the lesser part of a fit
_FEW_TRAITS = 12  # so few that empty levels cost less than compiling
_CHUNK = 150_000  # cells evaluated at once, where the rows are independent


class Shapes(NamedTuple):
    rows: int  # of a chunk
    traits: int
    nodes: tuple[int, ...]  # of each stage
    is_padded: bool


def shapes_of(model: LaplaceModel, arrangement: Arrangement, used_once: bool) -> Shapes:
    """A program that is `used_once` can afford more padding, at any size."""
    (n_rows, n_traits), nodes = model.design.y.shape, list(map(count_levels, arrangement.nodes))
    n_chunks = -(-n_rows * n_traits // _CHUNK) if arrangement.independent_rows else 1
    is_small, rows = n_rows * n_traits <= _MOST_PADDED, -(-n_rows // n_chunks)
    may_pad = not arrangement.border and (arrangement.independent_rows or model.members == 1)
    if is_padded := may_pad and n_chunks == 1 and (is_small or used_once):
        rows, *nodes = map(_roomy if used_once and n_traits <= _FEW_TRAITS else _rounded, (rows, *nodes))
    if is_small and model.members == len(model.groups) == 1 and all(tier.in_residual for tier in model.tiers):
        is_padded, n_traits = True, _rounded(n_traits)
    nodes[: arrangement.rows_are_leaves] = [rows] * arrangement.rows_are_leaves
    return Shapes(rows, n_traits, tuple(nodes), is_padded or rows * n_chunks > n_rows)


def _rounded(size: int) -> int:
    """The next of 8, 12, 16, 20, 24, 32, 40, 48, 64, ..."""
    step = 2 ** max(size.bit_length() - 3, 2)
    steps = -(-size // step)
    return size if size <= 6 else step * (steps + (steps == 7))


def _roomy(size: int) -> int:
    return next((room for room in (64, 512) if size <= room), _rounded(size))
