"""Sufficient statistics, in the form of a much smaller panel with the same Gaussian likelihood.

Rotating exchangeable observations leaves their density unchanged. Two rotations are used:

1. Rows that agree in every grouping and in their gaps become a few rows that carry the random
   effects, and a remainder that carries none.
2. Independent blocks with the same design, and the remainder rows of one pattern, are replaced by the
   rows of their QR factor. Those that hold no fixed effects ride along as replicates of another, and
   so share its factorisation.

Quadratic forms are unchanged; log-determinants are weighted by `count`.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from gllvmjax.arrays import Codes, Floats, combine_codes, count_levels, first_rows, indicator
from gllvmjax.likelihood.gaussian.rows import SolverRows
from gllvmjax.likelihood.groupings import patterns_of

_WORTHWHILE = 0.7  # rotate within cells only if no more than this share of the rows is left
_MOST_COLUMNS = 32


@dataclass(frozen=True)
class _Class:
    """Blocks with one design."""

    members: Codes  # blocks × their rows
    count: float
    n_with_x: int  # how many rows of the QR factor hold fixed effects
    n_factor_rows: int

    def n_kept(self, n_replicates: int) -> int:
        return max(self.n_with_x, -(-self.n_factor_rows // n_replicates))


class Compression:
    """Planned once for a design, then applied to any response."""

    def __init__(self, full: SolverRows, share_blocks: bool) -> None:
        """`share_blocks` needs a solver that takes the log-determinant block by block."""
        self._x = full.x
        pattern = patterns_of(full.observed)
        self._projections, self._spare = _plan_within_cells(full, pattern)
        pool, source = self._pool(full)
        n_carriers = len(source) - len(self._spare)
        groups = _group_blocks(pool, pattern[source], n_carriers) if share_blocks else []
        spare_counts = np.bincount(pattern) - np.bincount(pattern[source[:n_carriers]], minlength=pattern.max() + 1)
        for members in _split_by(pattern[self._spare]):
            groups.append((n_carriers + members[:, None], spare_counts[pattern[self._spare[members[0]]]]))

        x_width, n_traits = full.x[0].size, full.y.shape[1]
        self._classes = [
            _Class(
                members,
                count,
                min(len(members), members.shape[1] * x_width),
                min(len(members), members.shape[1] * (x_width + n_traits)),
            )
            for members, count in groups
        ]
        untouched = np.ones(len(source), dtype=bool)
        for group in self._classes:
            untouched[group.members] = False
        self._untouched = np.flatnonzero(untouched)
        self._n_replicates = self._choose_replicates(n_traits * sum(part.shape[2] for part in (full.x, *full.z)))
        self.rows = self._select(pool, n_carriers, full.y[:, :, 0])

    def apply(self, y: Floats) -> tuple[Floats, Floats]:
        """The compressed x and y."""
        x_width = self._x[0].size
        pool = self._rotate_within_cells(np.hstack([self._x.reshape(len(y), x_width), y]))
        untouched = np.zeros((len(self._untouched), pool.shape[1], self._n_replicates))
        untouched[:, :, 0] = pool[self._untouched]
        parts = [untouched]
        for group in self._classes:
            n_blocks, n_rows = group.members.shape
            data = pool[group.members]
            if n_rows > 1:  # x first, so that the factor's later rows hold none of it
                data = np.hstack(
                    [data[:, :, :x_width].reshape(n_blocks, -1), data[:, :, x_width:].reshape(n_blocks, -1)]
                )
            n_kept = group.n_kept(self._n_replicates)
            factor = np.zeros((n_kept * self._n_replicates, n_rows * pool.shape[1]))
            factor[: group.n_factor_rows] = np.linalg.qr(data.reshape(n_blocks, -1), mode="r")
            halves = [
                half.reshape(len(factor), n_rows, half.shape[1] // n_rows)
                for half in np.hsplit(factor, [n_rows * x_width])
            ]
            stacked = np.concatenate(halves, axis=2).reshape(self._n_replicates, n_kept * n_rows, -1)
            parts.append(np.moveaxis(stacked, 0, -1))
        joined = np.concatenate(parts)
        return joined[:, :x_width, 0].reshape(len(joined), *self._x.shape[1:]), joined[:, x_width:]

    def _rotate_within_cells(self, values: Floats) -> Floats:
        """The rows that carry random effects, then the remainder."""
        if self._projections is None:
            return values
        carriers = self._projections @ values
        remainder = values - self._projections.T @ carriers
        return np.vstack([carriers, remainder if len(self._spare) == len(values) else remainder[self._spare]])

    def _pool(self, full: SolverRows) -> tuple[SolverRows, Codes]:
        """The design after the first rotation, and an original row that each of its rows is like."""
        if self._projections is None:
            return full, np.arange(len(full.observed))
        source = np.append(self._projections.indices[self._projections.indptr[:-1]], self._spare)
        z = [self._projections @ z.reshape(len(z), -1) for z in full.z]
        pool = replace(
            full,
            observed=full.observed[source],
            z=tuple(new.reshape(len(new), *old.shape[1:]) for new, old in zip(z, full.z, strict=True)),
            levels=tuple(codes[source] for codes in full.levels),
            block=full.block[source],
        )
        return pool, source

    def _choose_replicates(self, other_columns: int) -> int:
        def work(n_replicates: int) -> int:
            n_rows = sum(group.n_kept(n_replicates) * group.members.shape[1] for group in self._classes)
            return (len(self._untouched) + n_rows) * (other_columns + n_replicates)

        most = max((group.n_factor_rows for group in self._classes), default=1)
        return min({1, *(-(-most // parts) for parts in (1, 2, 4, 8, 16))}, key=work)

    def _select(self, pool: SolverRows, n_carriers: int, y: Floats) -> SolverRows:
        """Each class keeps its first few members, to hold the rows of its factor."""
        kept = [group.members[: group.n_kept(self._n_replicates)] for group in self._classes]
        rows = np.concatenate([self._untouched, *(members.ravel() for members in kept)])
        counts = [
            np.full(members.size, group.count / len(members))
            for group, members in zip(self._classes, kept, strict=True)
        ]
        carries = rows < n_carriers
        # A remainder row has no random effects, so any level will do: it takes the first row's.
        like = np.where(carries, rows, rows[0])
        return SolverRows(
            pool.observed[rows],
            tuple(z[like] * carries[:, None, None] for z in pool.z),
            tuple(
                codes[like] if related else combine_codes(codes[like])
                for codes, related in zip(pool.levels, pool.related, strict=True)
            ),
            combine_codes(np.where(carries, pool.block[rows], count_levels(pool.block) + rows)),
            np.concatenate([np.ones(len(self._untouched)), *counts]),
            *self.apply(y),
            pool.related,
        )


def _plan_within_cells(full: SolverRows, pattern: Codes) -> tuple[sparse.csr_array | None, Codes]:
    """An orthonormal basis of each cell's random-effect columns, and the rows of cells with a remainder."""
    n_rows = len(pattern)
    cell = combine_codes(pattern, *full.levels)
    sizes = np.bincount(cell)
    columns: list[Floats] = []
    for column in (column for z in full.z for column in z.reshape(n_rows, -1).T):
        if len(columns) <= _MOST_COLUMNS and not any(np.array_equal(column, other) for other in columns):
            columns.append(column)
    if len(columns) > _MOST_COLUMNS or np.minimum(sizes, len(columns)).sum() > _WORTHWHILE * n_rows:
        return None, np.arange(0)
    basis: list[Floats] = []
    blocks, ranks = [sparse.csr_array((0, n_rows))], np.zeros(len(sizes), dtype=int)
    for column in columns:
        least = 1e-22 * np.bincount(cell, column**2)
        for earlier in basis * 2:  # the second pass removes the first's rounding error
            column = column - earlier * np.bincount(cell, earlier * column)[cell]
        squares = np.bincount(cell, column**2)
        new = squares > least
        basis.append(column * (new / np.sqrt(np.where(new, squares, 1)))[cell])
        block = indicator(cell, basis[-1]).tocsr()
        blocks.append(block if new.all() else block[new])
        ranks += new
    return sparse.vstack(blocks, format="csr"), np.flatnonzero((sizes > ranks)[cell])


def _group_blocks(pool: SolverRows, pattern: Codes, n_rows: int) -> list[tuple[Codes, float]]:
    """The classes with enough members to gain from a QR factor."""
    if not n_rows:
        return []
    block = pool.block[:n_rows]
    design = _mix(pattern[:n_rows])
    for column in (column for z in pool.z for column in z.reshape(n_rows, -1).T):
        # To 13 digits, so that rounding error does not tell equal designs apart.
        design = _mix(design + (((column + 0.0).view(np.uint64) + np.uint64(256)) >> np.uint64(9)))
    inner = [combine_codes(codes[:n_rows]) for codes in sorted(pool.levels, key=count_levels)]
    inner = [codes for codes in inner if count_levels(codes) > count_levels(block)]
    sizes = np.bincount(block)
    sizes = sizes[sizes > 0]
    order = np.lexsort([design, *inner[::-1], block]) if sizes.max() > 1 else np.argsort(block, kind="stable")
    starts = np.cumsum(sizes) - sizes
    origin = np.repeat(starts, sizes)
    design = _mix(design[order] + _mix(np.arange(n_rows) - origin))
    for codes in inner:  # where in its block each level first appears
        design = _mix(design + _mix(first_rows(codes[order])[codes[order]] - origin))
    kind = pd.factorize(np.add.reduceat(design, starts))[0]
    gains = np.bincount(kind)[kind] > sizes * pool.x[0].size + 1
    starts, sizes = starts[gains], sizes[gains]
    return [
        (order[starts[blocks, None] + np.arange(sizes[blocks[0]])], len(blocks)) for blocks in _split_by(kind[gains])
    ]


def _mix(values: Codes) -> Codes:
    return pd.util.hash_array(values.astype(np.uint64) + np.uint64(1), categorize=False)


def _split_by(codes: Codes) -> list[Codes]:
    """The positions of each code that occurs."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(codes) else []
