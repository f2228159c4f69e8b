"""The Cholesky factor of a sparse matrix, with solves and the inverse on the matrix's own entries.

The factor is one flat array. Each group of variables has a panel in it: its rows of the upper triangle, over its own
columns and those it is linked to. Groups of one round and shape are a batch, which is handled as one stack. The
variables that no round takes are the root, a dense block at the end.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from gllvmjax.arrays import Codes, Floats, indicator
from gllvmjax.limits import require_memory
from gllvmjax.sparse.ordering import Round, elimination_rounds

_AT_ONCE = 500_000  # numbers in a batch's updates, which then stay in the cache
_LARGEST_SWEPT = 6


@dataclass
class _Batch:
    """Variables go by their place in the order. The one after the last is a blank, which fills up short lists."""

    first: int  # of the groups' own variables, which follow one another
    width: int  # of a group
    linked: Codes  # groups × variables
    start: int  # of the panels
    updated: Codes  # groups × the places of the upper triangle among the linked

    @cached_property
    def own(self) -> slice:
        return slice(self.first, self.first + len(self.linked) * self.width)

    @cached_property
    def spread(self) -> tuple[Codes, sparse.csr_array]:
        """The distinct linked variables, and the sum over each one's links."""
        distinct, codes = np.unique(self.linked.ravel(), return_inverse=True)
        return distinct, indicator(codes).tocsr()

    def panels(self, factor: Floats) -> tuple[Floats, Floats]:
        """Once factored, the inverse of the pivot's lower root, and the pivot's inverse times the links."""
        n_groups, degree = self.linked.shape
        whole = factor[self.start :][: n_groups * self.width * (self.width + degree)].reshape(n_groups, self.width, -1)
        return whole[:, :, : self.width], whole[:, :, self.width :]


class SparseCholesky:
    """Planned once for the entries (rows, columns) of one triangle, which are distinct and include the diagonal."""

    def __init__(self, rows: Codes, columns: Codes, size: int, limit_gb: float = np.inf) -> None:
        self.rows, self.columns, self.size = rows, columns, size
        rounds, updates = [], 0.0
        for found in elimination_rounds(rows, columns, size):
            rounds.append(found)
            updates += np.sum(np.diff(found.linked.indptr).astype(float) ** 2) / 2
            _require_room(updates, limit_gb)
        self._order, self._batches = _arrange(rounds, size)
        self._first_of_root = self._batches[-1].own.stop if self._batches else 0
        self.root_size = size - self._first_of_root
        _require_room(updates / 2 + 3.0 * self.root_size**2, limit_gb)
        self._index_panels()
        for batch in self._batches:
            first, second = _triangle(batch.linked.shape[1])
            batch.updated = self._locate(batch.linked[:, first], batch.linked[:, second])
        place = np.argsort(self._order)
        self._entries = self._locate(np.minimum(place[rows], place[columns]), np.maximum(place[rows], place[columns]))
        self.work = 4.0 * updates + self.root_size**3 / 150 + 1e4 * len(self._batches)

    def factor(self, values: Floats) -> Floats:
        """Its last number is the log-determinant, which is NaN unless the matrix is positive definite."""
        factor = np.zeros(self.factor_size)
        factor[self._entries], log_det = values, 0.0
        with np.errstate(all="ignore"):
            for batch in self._batches:
                pivot, links = batch.panels(factor)
                pivot[:] = _inverse_root(pivot)
                half = pivot @ links
                links[:] = pivot.mT @ half
                first, second = _triangle(links.shape[2])
                update = (half.mT @ half).reshape(len(half), -1).take(first * links.shape[2] + second, axis=1)
                np.subtract.at(factor, batch.updated.ravel(), update.ravel())
                log_det -= 2 * np.log(pivot.diagonal(axis1=1, axis2=2)).sum()
            root = self._root(factor)
            failed = root.size and lapack.dpotrf(root, lower=True, overwrite_a=True, clean=False)[1]
            factor[-1] = np.nan if failed else log_det + 2 * np.log(root.diagonal()).sum()
        return factor

    def solve(self, factor: Floats, right: Floats) -> Floats:
        x = self._ordered(right)
        with np.errstate(all="ignore"):
            for batch in self._batches:
                (root, coupling), own = batch.panels(factor), x[batch.own].reshape(-1, batch.width, x.shape[1])
                if coupling.size:
                    x[batch.spread[0]] -= batch.spread[1] @ (coupling.mT @ own).reshape(-1, x.shape[1])
                own[:] = root @ own
        self._solve_root(factor, x, transposed=False)
        return self._substitute_back(factor, x).reshape(right.shape)

    def colour(self, factor: Floats, noise: Floats) -> Floats:
        """From standard normal noise, a draw whose covariance is the inverse."""
        return self._substitute_back(factor, self._ordered(noise)).reshape(noise.shape)

    def inverse(self, factor: Floats) -> Floats:
        """At the matrix's own entries, by Takahashi's recursion."""
        inverse = np.zeros(self.factor_size)
        if self.root_size:
            self._root(inverse)[:] = self._root(factor)
            lapack.dpotri(self._root(inverse), lower=True, overwrite_c=True)
        with np.errstate(all="ignore"):
            for batch in reversed(self._batches):
                (root, coupling), (own, links) = batch.panels(factor), batch.panels(inverse)
                among = inverse.take(batch.updated).take(_square(links.shape[2]), axis=1)
                links[:] = -coupling @ among
                own[:] = root.mT @ root - links @ coupling.mT
        return inverse[self._entries]

    def _ordered(self, right: Floats) -> Floats:
        columns = right.reshape(self.size, -1)
        return np.vstack([columns[self._order], np.zeros_like(columns[:1])])

    def _solve_root(self, factor: Floats, x: Floats, transposed: bool) -> None:
        if self.root_size and x.size:
            own = slice(self._first_of_root, self.size)
            x[own] = lapack.dtrtrs(self._root(factor), x[own], lower=True, trans=int(transposed))[0]

    def _substitute_back(self, factor: Floats, x: Floats) -> Floats:
        self._solve_root(factor, x, transposed=True)
        with np.errstate(all="ignore"):
            for batch in reversed(self._batches):
                (root, coupling), own = batch.panels(factor), x[batch.own].reshape(-1, batch.width, x.shape[1])
                own[:] = root.mT @ own - coupling @ x[batch.linked]
        solution = np.empty_like(x[:-1])
        solution[self._order] = x[:-1]
        return solution

    def _root(self, factor: Floats) -> Floats:
        """As LAPACK's lower triangle."""
        return factor[self._start_of_root : -2].reshape(self.root_size, self.root_size).T

    def _index_panels(self) -> None:
        """Where each variable's row starts, and a sorted key for each column of each panel."""
        keys, starts, groups, offsets = [], [], [], []
        start = n_groups = n_keys = 0
        root = _Batch(self._first_of_root, self.root_size, np.zeros((1, 0), dtype=int), 0, np.zeros(0, dtype=int))
        for batch in (*self._batches, root):
            own = np.arange(batch.own.start, batch.own.stop).reshape(len(batch.linked), batch.width)
            columns, group = np.hstack([own, batch.linked]), n_groups + np.arange(len(own))
            keys.append((group[:, None] * (self.size + 1) + columns).ravel())
            starts.append(start + np.arange(own.size) * columns.shape[1])
            groups.append(np.repeat(group, batch.width))
            offsets.append(np.repeat(n_keys + np.arange(len(own)) * columns.shape[1], batch.width))
            batch.start = start
            start, n_groups, n_keys = start + own.size * columns.shape[1], n_groups + len(own), n_keys + columns.size
        self._start_of_root, self.factor_size = root.start, start + 2  # then the blank's place, and the log-determinant
        self._keys = np.concatenate(keys)
        self._key_of_row = np.append(np.concatenate(groups), 0) * (self.size + 1)
        self._start_of_row = np.append(np.concatenate(starts) - np.concatenate(offsets), 0)

    def _locate(self, row: Codes, column: Codes) -> Codes:
        """The places of entries of the upper triangle."""
        key = len(self._keys) - self.size + column  # the root's keys are the last, and have no gaps
        sparse_rows = row < self._first_of_root
        key[sparse_rows] = self._keys.searchsorted(self._key_of_row[row[sparse_rows]] + column[sparse_rows])
        places = np.where(column < self.size, self._start_of_row[row] + key, self.factor_size - 2)
        return places.astype(np.int32 if self.factor_size < 2**31 else np.int64)


def _require_room(numbers: float, limit_gb: float) -> None:
    advice = "Use fewer related levels, or fewer effects for each: latent() with a small d has the fewest."
    require_memory(numbers, limit_gb, "Factoring the related effects", advice)


def _arrange(rounds: list[Round], size: int) -> tuple[Codes, list[_Batch]]:
    """The order of the variables, and the batches."""
    pieces = [piece for found in rounds for piece in _alike(found, size)]
    taken = np.concatenate([np.zeros(0, dtype=int), *(own.ravel() for own, _ in pieces)])
    order = np.append(taken, np.setdiff1d(np.arange(size), taken))
    place, firsts = np.append(np.argsort(order), size), np.cumsum([0, *(own.size for own, _ in pieces)])
    return order, [
        _Batch(int(first), own.shape[1], np.sort(place[linked], axis=1), 0, np.zeros(0, dtype=int))
        for first, (own, linked) in zip(firsts, pieces, strict=False)
    ]


def _alike(found: Round, size: int) -> Iterator[tuple[Codes, Codes]]:
    """The round's groups, in stacks of one width and much the same degree."""
    width, degree = np.diff(found.own.indptr), np.diff(found.linked.indptr)
    # Few groups are not worth telling apart by degree.
    coarse = np.sum(degree.astype(float) ** 2) < 2e4
    kind = width * 1000 + (0 if coarse else np.ceil(6 * np.log1p(degree)).astype(int))
    for key in np.unique(kind):
        alike = np.flatnonzero(kind == key)
        most = degree[alike].max()
        for groups in np.array_split(alike, min(-(-len(alike) * max(int(most), 1) ** 2 // _AT_ONCE), len(alike))):
            linked = np.full((len(groups), degree[groups].max()), size)
            linked[np.arange(linked.shape[1]) < degree[groups, None]] = found.linked[groups].indices
            yield found.own[groups].indices.reshape(len(groups), -1), linked


def _triangle(size: int) -> tuple[Codes, Codes]:
    first, second = np.nonzero(~np.tri(size, k=-1, dtype=bool))
    return first, second


def _square(size: int) -> Codes:
    """For each entry of a symmetric matrix, its place in `_triangle`."""
    index = np.arange(size)
    first = np.minimum.outer(index, index)
    return (index * (2 * size - index - 1) // 2)[first] + np.maximum.outer(index, index)


def _inverse_root(pivots: Floats) -> Floats:
    """Of a stack whose upper triangles are filled. It is NaN where one is not positive definite."""
    size = pivots.shape[1]
    if size > _LARGEST_SWEPT:
        found = [lapack.dpotrf(pivot.T, lower=True) for pivot in pivots]
        return np.array([lower * np.nan if failed else lapack.dtrtri(lower, lower=True)[0] for lower, failed in found])
    # LAPACK would take the matrices one by one. This clears a column of all of them at once.
    swept = np.concatenate([pivots, np.broadcast_to(np.eye(size), pivots.shape)], axis=2).transpose(1, 2, 0).copy()
    for k in range(size):
        swept[k] /= np.sqrt(swept[k, k])
        swept[k + 1 :] -= swept[k, k + 1 : size, None] * swept[k]
    return swept[:, size:].transpose(2, 0, 1)
