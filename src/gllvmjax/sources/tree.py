"""Brownian motion on a tree of height one. With the inner nodes, its precision has one link for each branch."""

import numpy as np
import pandas as pd
from scipy import sparse

from gllvmjax.arrays import Codes, Floats
from gllvmjax.errors import DataError, listing
from gllvmjax.sources.newick import read_newick
from gllvmjax.sources.relation import NUGGET, Graph, Relater, find_labels


class Tree(Relater):
    def __init__(self, text: str, levels: pd.Series | None) -> None:
        """The root and the height are those of the tree pruned to `levels`, or with None of the whole tree."""
        self._parent, length, names = read_newick(text)
        self._tips = np.setdiff1d(np.arange(len(names)), self._parent)
        self._labels = pd.Index([names[k] for k in self._tips], dtype=object)
        if not self._labels.is_unique:
            repeated = self._labels[self._labels.duplicated()].unique()
            raise DataError(f"The tree has more than one tip named {listing(list(map(repr, repeated)))}.")
        length[0] = 0  # all tips share a branch below the root, so it says nothing
        if len(odd := np.flatnonzero(~(np.isfinite(length) & (length >= 0)))):
            where = listing([repr(names[k]) if names[k] else "an inner node" for k in odd], 4)
            raise DataError(f"Every branch of the tree needs a length of zero or more, unlike those above {where}.")
        depth = length.copy()
        for k, parent in enumerate(self._parent.tolist()[1:], 1):
            depth[k] += depth[parent]
        tips = self._tips if levels is None else self._tips[find_labels(levels, self._labels, "The tree")]
        root = 0 if levels is None else self._move_root(tips, length, depth)
        if not 0 < (height := depth[tips].max() - depth[root]) < np.inf:
            raise DataError("The tree has no height. Its branches need lengths.")
        self._length = length / height

    def _move_root(self, tips: Codes, length: Floats, depth: Floats) -> int:
        """Return the last common ancestor of `tips`, and change `length` so that the process starts there.

        Any other tip, which can only be predicted, keeps its distance from that ancestor.
        """
        # The nodes are in preorder, so the first ancestor of the last tip that precedes the first tip covers them all.
        path = [int(tips.max())]
        while path[-1]:
            path.append(int(self._parent[path[-1]]))
        root = next((node for node in path[1:] if node <= tips.min()), 0)
        stem = path[path.index(root) :]
        is_side_branch = np.isin(self._parent, stem[1:])
        length[is_side_branch] += depth[root] - depth[self._parent[is_side_branch]]
        length[stem] = 0
        return root

    def relate(self, keys: pd.DataFrame) -> Graph:
        """A node at the end of a branch of no length is its parent. The root is zero, and so is no node."""
        tips, parent = self._tips[find_labels(keys["label"], self._labels, "The tree")], self._parent.tolist()
        needed = np.isin(np.arange(len(parent)), tips).tolist()
        for k in range(len(parent) - 1, 0, -1):
            needed[parent[k]] |= needed[k]
        node, is_tip = [-1] * len(parent), set(tips.tolist())
        own: list[int] = []
        for k in np.flatnonzero(needed)[1:].tolist():
            node[k] = node[parent[k]]
            if self._length[k] > NUGGET / 10 or (node[k] < 0 and k in is_tip):
                node[k] = len(own)
                own.append(k)
        above = np.array(node)[self._parent[own]]
        links = np.ones((above >= 0).sum()), (np.flatnonzero(above >= 0), above[above >= 0])
        return Graph.of_descent(np.array(node)[tips], sparse.csr_array(links, (len(own),) * 2), self._length[own])
