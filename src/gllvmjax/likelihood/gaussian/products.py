"""Sums of left' R⁻¹ right over the rows of each node.

R⁻¹ depends only on a row's pattern of gaps, so the rows' own cross-products are summed once, for each
node and pattern, and an evaluation never sees the rows.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray, Codes, Floats, combine_codes, count_levels, first_rows, indicator
from gllvmjax.linalg import sum_rows, take_rows

_DENSE_SLACK = 12  # a table of nodes × patterns may be this much larger than its filled part


class NodeCells(NamedTuple):
    """A cell is a node's rows of one pattern. Without this list, every node has a cell for every pattern."""

    node: AnyArray
    pattern: AnyArray


class Summer:
    """Sums cross-products by cell. Designs have the axes rows × traits × columns."""

    def __init__(self, node: Codes, pattern: Codes, left: Floats, n_nodes: int = 0) -> None:
        n_nodes, n_patterns = n_nodes or count_levels(node), count_levels(pattern)
        self._left = left
        self._cell = node if n_patterns == 1 else combine_codes(node, pattern)
        self.cells: NodeCells | None = None
        if n_nodes * n_patterns <= _DENSE_SLACK * count_levels(self._cell):
            self._cell, self._shape = node * n_patterns + pattern, (n_nodes, n_patterns)
        else:
            first = first_rows(self._cell)
            self.cells, self._shape = (
                NodeCells(node[first].astype(np.int32), pattern[first].astype(np.int32)),
                (len(first), 1),
            )

    def __call__(self, right: Floats) -> Floats:
        """Nodes (or cells) × patterns × left's traits and columns × right's."""
        n_cells = self._shape[0] * self._shape[1]
        left, flat = self._left.reshape(len(right), -1), right.reshape(len(right), -1)
        if n_cells == 1:
            sums = left.T @ flat
        else:
            sums = np.zeros((n_cells, left.shape[1], flat.shape[1]))
            for k, column in enumerate(left.T):
                sums[: self._cell.max() + 1, k] = indicator(self._cell, column) @ flat
        return sums.reshape(*self._shape, *self._left.shape[1:], *right.shape[1:])

    def pull_back(self, gradient: Floats) -> Floats:
        """From a gradient in the sums to that in `right`."""
        return np.einsum("nta,ntaub->nub", self._left, gradient[np.divmod(self._cell, self._shape[1])])


def weigh(precision: Array, cells: NodeCells | None, design: Array, response: Array, n_nodes: int) -> Array:
    """For each node, left's columns × traits against the design's columns × traits and the replicates."""
    n_traits = precision.shape[1]
    precision = precision[None] if cells is None else take_rows(precision, cells.pattern)[:, None]
    size = (len(design), design.shape[3] * n_traits)
    with_design = jnp.einsum("gstaub,gstu->gatbu", design, precision).reshape(*size, design.shape[5] * n_traits)
    with_response = jnp.einsum("gstaur,gstu->gatr", response, precision).reshape(*size, response.shape[5])
    products = jnp.concatenate([with_design, with_response], axis=2)
    return products if cells is None else sum_rows(cells.node, products, n_nodes)
