"""The dense border of crossed effects, factored and inverted in place by LAPACK.

XLA has no inverse from a Cholesky factor and allocates afresh on every call, which makes it three
times slower at this one step. So the solver hands its links over, and takes their gradients back.

Each set of links adds left'right to the border's matrix H, and left'tail to its right-hand sides B.
Only H's lower triangle is formed.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from gllvmjax.arrays import AnyArray, Codes, Floats, count_levels
from gllvmjax.likelihood.gaussian.cost import PRODUCT_DISCOUNT
from gllvmjax.linalg import solve


class LinkValues(NamedTuple):
    left: AnyArray  # links × rank
    right: AnyArray
    tail: AnyArray | None  # nodes × rank × columns


class BorderValues(NamedTuple):
    tail: AnyArray  # what the right-hand sides start from
    links: list[LinkValues]
    prior: AnyArray = None  # the entries of a precision in place of the identity


class Links:
    """Which border effects each node (a row, or a level of a stage) touches."""

    def __init__(self, node: Codes, position: Codes, size: int, component: Codes | None = None) -> None:
        """Repeated (node, position) pairs become one link; `merged` says which.

        A sparse border gives each of its effects a `component`, outside of which it has no entries.
        """
        key = node.astype(np.int64) * size + position
        n_nodes = count_levels(node)
        keys, self.merged = (
            (key, np.arange(len(key))) if (np.diff(key) > 0).all() else np.unique(key, return_inverse=True)
        )
        self.node, self.position = np.divmod(keys, size)
        degree = np.bincount(self.node)
        ends = np.append(0, np.cumsum(degree))
        self._by_node = sparse.csr_array((np.ones(len(keys)), self.position, ends), shape=(n_nodes, size))
        self._by_position = self._by_node.T
        self._dense = component is None and dense_work(n_nodes, size) < pair_work(degree)
        if not self._dense:
            # Each link with itself and with every earlier link of its node.
            n_partners = np.arange(1, len(keys) + 1) - ends[self.node]
            starts = np.append(0, np.cumsum(n_partners))
            partner = np.arange(starts[-1]) + np.repeat(ends[self.node] - starts[:-1], n_partners)
            if component is not None:
                own = component[self.position]
                kept = np.repeat(own, n_partners) == own[partner]
                partner, starts = partner[kept], np.append(0, np.cumsum(kept))[starts]
            self._partners = sparse.csr_array((np.empty(len(partner)), partner, starts), shape=(len(keys), len(keys)))
            self._partners_transposed = self._partners.T
            if component is None:
                rows, columns = self.pairs
                self.add_to(rows + size * columns, size * size)

    @property
    def pairs(self) -> tuple[Codes, Codes]:
        """The entries of H that it adds to."""
        return np.repeat(self.position, np.diff(self._partners.indptr)), self.position[self._partners.indices]

    def add_to(self, places: Codes, n_places: int) -> None:
        """Say where those are, among H's stored entries."""
        shape = (n_places, len(self.node))
        self._places = sparse.csc_array((self._partners.data, places, self._partners.indptr), shape=shape)

    def add(self, values: LinkValues, matrix: Floats, tail: Floats) -> None:
        for k, (left, right) in enumerate(zip(values.left.T, values.right.T, strict=True)):
            if values.tail is not None:
                tail += _filled(self._by_position, left) @ values.tail[:, k]
            if self._dense:
                matrix += self._as_dense(left).T @ self._as_dense(right)
            else:
                matrix.T.ravel()[:] += _filled(self._places, right[self._partners.indices]) @ left

    def traced_product(self, values: LinkValues) -> AnyArray:
        n_nodes, size = self._by_node.shape
        if self._dense:
            left, right = (
                jnp.zeros((n_nodes, size, part.shape[1])).at[self.node, self.position].set(part) for part in values[:2]
            )
            return jnp.einsum("giq,gjq->ij", left, right)
        return jnp.zeros((size, size)).at[self.pairs].add(self.traced_pairs(values))

    def traced_pairs(self, values: LinkValues) -> AnyArray:
        link = np.repeat(np.arange(len(self.node)), np.diff(self._partners.indptr))
        return jnp.sum(values.left[link] * values.right[self._partners.indices], axis=1)

    def pull_back(self, values: LinkValues, of_matrix: Floats, of_tail: Floats) -> LinkValues:
        """`of_matrix` is the gradient in H's lower triangle."""
        if self._dense:
            of_left = np.column_stack([self._at_links(self._as_dense(right) @ of_matrix.T) for right in values.right.T])
            of_right = np.column_stack([self._at_links(self._as_dense(left) @ of_matrix) for left in values.left.T])
        else:
            of_pairs = of_matrix.T.ravel()[self._places.indices]
            of_left = _filled(self._partners, of_pairs) @ values.right
            of_right = _filled(self._partners_transposed, of_pairs) @ values.left
        if values.tail is None:
            return LinkValues(of_left, of_right, None)
        of_left += np.einsum("eqc,ec->eq", values.tail.take(self.node, axis=0), of_tail.take(self.position, axis=0))
        of_columns = np.stack([_filled(self._by_node, left) @ of_tail for left in values.left.T], axis=1)
        return LinkValues(of_left, of_right, of_columns)

    def _as_dense(self, values: Floats) -> Floats:
        return _filled(self._by_node, values).toarray()

    def _at_links(self, dense: Floats) -> Floats:
        return dense[self.node, self.position]


def pair_work(degree: Codes) -> float:
    return float(np.sum(degree.astype(float) ** 2))


def dense_work(n_nodes: int, size: int) -> float:
    return n_nodes * size * (2 + size / PRODUCT_DISCOUNT)


def _filled(pattern: sparse.sparray, values: Floats) -> sparse.sparray:
    pattern.data = np.ascontiguousarray(values)  # a new sparse array would check its indices again
    return pattern


class Border:
    def __init__(self, links: Sequence[Links], size: int) -> None:
        self._links, self._size = links, size
        self.work = 0.0  # that only the plan of a sparse one shows

    def traced(self, values: BorderValues) -> tuple[AnyArray, AnyArray]:
        """log det H and B'H⁻¹B, for a sampler that traces the whole likelihood."""
        matrix, tail = jnp.eye(self._size), self._traced_tail(values)
        for links, found in zip(self._links, values.links, strict=True):
            matrix += links.traced_product(found)
        solution, log_det = solve(jnp.tril(matrix) + jnp.tril(matrix, -1).T, tail)
        return log_det, tail.T @ solution

    def eliminate(self, values: BorderValues) -> tuple[float, Floats, Callable[[Floats], BorderValues]]:
        """log det H, B'H⁻¹B, and the map from G to the gradient of ½ log det H − tr(G B'H⁻¹B)."""
        matrix, tail = np.eye(self._size, order="F"), values.tail.copy()
        for links, found in zip(self._links, values.links, strict=True):
            links.add(found, matrix, tail)
        lower, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The border is not positive definite.")
        solution = lapack.dpotrs(lower, tail, lower=True)[0]

        def pull_back(weight: Floats) -> BorderValues:
            inverse = lapack.dpotri(lower, lower=True, overwrite_c=True)[0]
            of_tail = -2 * solution @ weight
            # Twice ½H⁻¹ + X G X' off the diagonal, since the lower triangle stands for both.
            of_matrix = blas.dsyr2k(-0.5, of_tail, solution, beta=1.0, c=inverse, lower=True, overwrite_c=True)
            of_matrix.T.ravel()[:: self._size + 1] /= 2
            pairs = zip(self._links, values.links, strict=True)
            return BorderValues(of_tail, [links.pull_back(found, of_matrix, of_tail) for links, found in pairs])

        return 2 * np.log(np.diag(lower)).sum(), tail.T @ solution, pull_back

    def _traced_tail(self, values: BorderValues) -> AnyArray:
        tail = values.tail
        for links, found in zip(self._links, values.links, strict=True):
            if found.tail is not None:
                tail = tail.at[links.position].add(jnp.einsum("eq,eqc->ec", found.left, found.tail[links.node]))
        return tail
