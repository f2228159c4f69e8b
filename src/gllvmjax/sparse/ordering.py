"""Minimum degree, in rounds: each eliminates many groups of variables at once, no two of which are linked."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gllvmjax.arrays import Codes, Flags, Floats, first_rows, indicator

_SCATTER = 90.0  # an entry that is updated by its index costs as much as this many in a dense factor
_A_ROUND = 5e6  # what a round costs, however small, in the same units
_LOWEST = 0.3  # the share of the groups, by degree, that a round considers


class Round(NamedTuple):
    """Both are groups × variables."""

    own: sparse.csr_array
    linked: sparse.csr_array  # to later ones


def elimination_rounds(rows: Codes, columns: Codes, size: int) -> Iterator[Round]:
    """For a matrix with these entries in one triangle. What no round takes is cheaper as one dense block."""
    graph = sparse.coo_array((np.ones(len(rows), dtype=bool), (rows, columns)), shape=(size, size)).tocsr()
    members, rng = sparse.eye_array(size, dtype=bool, format="csr"), np.random.default_rng(0)
    graph = graph + graph.T + members
    while graph.shape[0]:
        graph, members = _merge_alike(graph, members, rng)
        own = np.diff(members.indptr).astype(float)
        degree = graph @ own - own
        gain = own * own.sum() ** 2 - _SCATTER * degree**2
        chosen = _independent(graph, (gain > 0) & (degree <= np.quantile(degree, _LOWEST)), degree, rng)
        if gain[chosen].sum() < _A_ROUND:
            return
        links = graph[chosen][:, ~chosen]
        yield Round(members[chosen], links @ members[~chosen])
        graph, members = graph[~chosen][:, ~chosen] + (links.T.tocsr() @ links), members[~chosen]


def _merge_alike(
    graph: sparse.csr_array, members: sparse.csr_array, rng: np.random.Generator
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Groups with the same neighbours are eliminated together."""
    keys = np.add.reduceat(rng.integers(2**62, size=graph.shape[0])[graph.indices], graph.indptr[:-1])
    group = pd.factorize(keys)[0]
    first = first_rows(group)
    if len(first) == len(group):
        return graph, members
    return graph[first][:, first], indicator(group).astype(bool).tocsr() @ members


def _independent(graph: sparse.csr_array, eligible: Flags, degree: Floats, rng: np.random.Generator) -> Flags:
    """As many as can be had, the lowest degrees first."""
    chosen, rank = np.zeros(len(degree), dtype=bool), degree + rng.random(len(degree))
    left = np.flatnonzero(eligible)
    graph = graph[left][:, left]
    while len(left):
        lowest = np.minimum.reduceat(rank[left][graph.indices], graph.indptr[:-1]) == rank[left]
        chosen[left[lowest]] = True
        free = ~(graph @ lowest)
        left, graph = left[free], graph[free][:, free]
    return chosen
