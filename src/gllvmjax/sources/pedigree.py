"""A pedigree's inverse relationship matrix, with inbreeding. The matrix itself is never formed."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gllvmjax.arrays import Codes, Floats
from gllvmjax.errors import DataError
from gllvmjax.limits import MAX_GENERATIONS, require_memory
from gllvmjax.sources.pedigree_table import read_pedigree
from gllvmjax.sources.relation import Graph, Relater, find_labels

_MATINGS_AT_ONCE = 2000


class Pedigree(Relater):
    def __init__(self, table: Any, limit_gb: float) -> None:
        self._labels, self._parents = read_pedigree(table)
        self._generation, self._limit_gb = _generations(self._parents, self._labels), limit_gb

    def updated(self, given: Any) -> "Pedigree":
        return Pedigree(given, self._limit_gb)

    def relate(self, keys: pd.DataFrame) -> Graph:
        """The nodes are the levels and their ancestors, generation by generation."""
        wanted = find_labels(keys["label"], self._labels, "The pedigree")
        needed = np.zeros(len(self._labels) + 1, dtype=bool)
        found = wanted
        while len(found):
            needed[found], parents = True, np.unique(self._parents[found])
            found = parents[(parents >= 0) & ~needed[parents]]
        kept = np.flatnonzero(needed)
        kept = kept[np.argsort(self._generation[kept], kind="stable")]
        node = np.full(len(needed), -1)
        node[kept] = np.arange(len(kept))
        parents = node[self._parents[kept]]
        variance = _mendelian_variance(parents, self._generation[kept], self._limit_gb)
        return Graph.of_descent(node[wanted], _halves(parents, len(kept)), variance)


def _generations(parents: Codes, labels: pd.Index) -> Codes:
    generation, left = np.append(np.full(len(parents), -1), 0), np.arange(len(parents))
    for number in range(MAX_GENERATIONS):
        ready = (generation[parents[left]] >= 0).all(axis=1)
        if not ready.any():
            raise DataError(
                f"The pedigree has a loop: {_loop(parents, generation, labels)}. No one is their own ancestor."
            )
        generation[left[ready]], left = number, left[~ready]
        if not len(left):
            return generation[:-1]
    raise DataError(f"The pedigree is past the limit of {MAX_GENERATIONS:,} generations.")


def _loop(parents: Codes, generation: Codes, labels: pd.Index) -> str:
    """Whoever has no generation has a parent without one."""
    path: dict[int, int] = {}
    here = int(np.argmin(generation))
    while here not in path:
        path[here] = len(path)
        here = int(parents[here][np.argmin(generation[parents[here]])])
    loop = [repr(labels[k]) for k in list(path)[path[here] :]]
    return f"{loop[0]} is an offspring of " + ", and that of ".join([*loop[1:30], *["..."] * (len(loop) > 30), loop[0]])


def _halves(parents: Codes, size: int) -> sparse.csr_array:
    child, which = np.nonzero(parents >= 0)
    return sparse.csr_array((np.full(len(child), 0.5), (child, parents[child, which])), shape=(len(parents), size))


def _mendelian_variance(parents: Codes, generation: Codes, limit_gb: float) -> Floats:
    """It depends on the parents' inbreeding, which is half the relationship of their own parents.

    `shares` holds what each has of every ancestor's own part, but only for those with offspring still to come.
    """
    size = len(parents)
    variance, inbreeding, last_offspring = np.ones(size), np.zeros(size + 1), np.full(size + 1, -1)
    np.maximum.at(last_offspring, parents, generation[:, None])
    shares, held, row = sparse.csr_array((0, size)), np.zeros(0, dtype=int), np.full(size + 1, -1)
    for number, members in enumerate(np.split(np.arange(size), np.flatnonzero(np.diff(generation)) + 1)):
        variance[members] = 1 - np.sum((parents[members] >= 0) * (1 + inbreeding[parents[members]]), axis=1) / 4
        breeders = members[last_offspring[members] >= 0]
        known = breeders[(parents[breeders] >= 0).all(axis=1)]
        for some in np.array_split(known, len(known) // _MATINGS_AT_ONCE + 1):
            first, second = row[parents[some]].T
            inbreeding[some] = shares[first].multiply(shares[second]) @ variance / 2
        inherited = _halves(row[parents[breeders]], len(held))
        needs = 3.0 * (shares.nnz + np.sum(2 * inherited @ np.diff(shares.indptr)))
        require_memory(needs, limit_gb, "This pedigree's inbreeding", "Leave out its earliest generations.")
        own = sparse.csr_array((np.ones(len(breeders)), (np.arange(len(breeders)), breeders)), (len(breeders), size))
        staying = last_offspring[held] > number
        shares = sparse.vstack([shares[staying], inherited @ shares + own], format="csr")
        held = np.append(held[staying], breeders)
        row[held] = np.arange(len(held))
    return variance
