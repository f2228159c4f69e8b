"""What every source provides: the precision of a graph of nodes, some of which are the levels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from gllvmjax.arrays import AnyArray, Codes, Floats
from gllvmjax.compilation.programs import call
from gllvmjax.errors import DataError, listing
from gllvmjax.formula.values import level_label
from gllvmjax.sources.parameters import Range, SourceParameter
from gllvmjax.sparse.cholesky import SparseCholesky

# The least variance that a node has of its own, as a share of a level's. A precision divides by it.
NUGGET = 1e-6


class Precision(Protocol):
    """A tuple of arrays, so that compiled code takes it as an argument."""

    def __call__(self, parameter: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The entries and the log-determinant, as a traceable function."""


class Known(NamedTuple):
    """A precision with no parameter."""

    values: AnyArray
    log_det: AnyArray

    def __call__(self, parameter: AnyArray) -> tuple[AnyArray, AnyArray]:
        return self.values, self.log_det


@dataclass(frozen=True, eq=False)
class Graph:
    node: Codes  # of each level
    rows: Codes  # the precision's distinct entries in its lower triangle
    columns: Codes
    precision: Any  # a Precision
    parameter: SourceParameter | None = None
    unit: float = 1.0  # the levels' covariance is this times the inverse of the precision

    @classmethod
    def of_matrix(cls, node: Codes, precision: Any, log_det: float, unit: float = 1.0) -> "Graph":
        lower = sparse.tril(precision, format="coo")
        return cls(node, lower.row, lower.col, Known(lower.data, np.array(log_det)), unit=unit)

    @classmethod
    def of_descent(cls, node: Codes, inherited: sparse.csr_array, variance: Floats) -> "Graph":
        """Each node is what it inherits of others, plus a part of its own with this variance."""
        variance = np.maximum(variance, NUGGET / 10)
        root = sparse.diags_array(variance**-0.5) @ (sparse.eye_array(len(variance)) - inherited)
        return cls.of_matrix(node, root.T @ root, -np.log(variance).sum())

    @cached_property
    def n_nodes(self) -> int:
        return int(self.rows.max()) + 1

    def draw(self, parameter: float, rng: np.random.Generator, n: int) -> Floats:
        """Levels × n independent draws, without the unit."""
        noise = rng.standard_normal((self.n_nodes, n))
        return self._cholesky.colour(_factor(self, float(parameter)), noise)[self.node]

    def n_independent(self, parameter: float) -> float:
        """Roughly how many unrelated levels would say as much of their mean."""
        if isinstance(self.parameter, Range):
            return min(self.parameter.n_independent(parameter), len(self.node))
        if self.parameter:
            return len(self.node) / 5
        return float(np.clip(self.precision.values @ np.where(self.rows == self.columns, 1, 2), 1, len(self.node)))

    def covariance(self) -> Floats:
        """Of the levels, where there is no parameter."""
        picks = np.arange(self.n_nodes)[:, None] == self.node
        return self.unit * self._cholesky.solve(_factor(self, 0.0), picks.astype(float))[self.node]

    @cached_property
    def _cholesky(self) -> SparseCholesky:
        return SparseCholesky(self.rows, self.columns, self.n_nodes)


@lru_cache(maxsize=4)  # a bootstrap draws at one parameter many times
def _factor(graph: Graph, parameter: float) -> Floats:
    precision = graph.precision
    return graph._cholesky.factor(
        call(_entries, None, precision, np.array(parameter)) if graph.parameter else precision.values
    )


def _entries(_: None, precision: Precision, parameter: AnyArray) -> AnyArray:
    return precision(parameter)[0]


class Relater(ABC):
    """Keys are levels × columns: a label, coordinates, or a series and a time."""

    @abstractmethod
    def relate(self, keys: pd.DataFrame) -> Graph:
        """The keys begin with those of the fit, and any others are to be predicted."""

    @property
    def related_share(self) -> float | None:
        """Its rho, or None where that is estimated."""
        return 1.0

    @property
    def unblended(self) -> "Relater":
        """The same source with a rho of one."""
        return self

    def check_new_keys(self, keys: pd.DataFrame, parameter: float) -> None:  # noqa: B027
        """Raise or warn if the model, at its fitted `parameter`, cannot predict some of these keys."""

    def updated(self, given: Any) -> "Relater":
        """For a later version of its object."""
        raise DataError(
            "Another tree or matrix would change the scale of the covariance. Fit with the one that has all the levels."
        )


@dataclass(frozen=True, eq=False)
class Relation:
    kind: str  # "animal", "phylo", "kernel", "spatial", "temporal" or "meta"
    relater: Relater
    keys: pd.DataFrame
    name: str = ""  # of its object in the context
    graph: Graph = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "graph", self.relater.relate(self.keys))

    @cached_property
    def unblended(self) -> Graph:
        """With a rho of one."""
        return self.graph if (inner := self.relater.unblended) is self.relater else inner.relate(self.keys)

    def extended(self, keys: pd.DataFrame, context: Mapping[str, Any]) -> tuple["Relation", Codes]:
        """With any new levels among these after its own, and the level of each. `context` may hold a later object."""
        joined = pd.concat([self.keys, keys], ignore_index=True)
        level = joined.groupby(list(joined.columns), sort=False).ngroup().to_numpy()
        first, n_own = np.unique(level, return_index=True)[1], len(self.keys)
        new = first[first >= n_own]
        if not len(new):
            return self, first[level[n_own:]]
        number = np.where(first < n_own, first, n_own + np.searchsorted(new, first))
        relater = self.relater.updated(context[self.name]) if self.name in context else self.relater
        return Relation(self.kind, relater, joined.iloc[np.r_[:n_own, new]]), number[level[n_own:]]


def as_text(labels: Iterable[object]) -> pd.Index:
    """Labels are compared as they print, so that 7, 7.0, "7" and "7.0" are one. A missing one is empty."""
    codes, distinct = pd.factorize(np.asarray(labels, dtype=object))
    texts = (level_label(label).strip() for label in distinct)
    texts = (text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text for text in texts)
    return pd.Index(np.array([*texts, ""], dtype=object)[codes])


def find_labels(wanted: pd.Series, known: pd.Index, where: str) -> Codes:
    """R and Newick write a space in a name as an underscore, so either matches."""
    position = known.get_indexer(wanted)
    if (position < 0).any() and (spelled := known.str.replace(" ", "_")).is_unique:
        position = np.where(position < 0, spelled.get_indexer(wanted.str.replace(" ", "_")), position)
    if (position < 0).any():
        raise DataError(
            f"{where} lacks {listing(list(map(repr, wanted[position < 0])))}. Add what is missing, correct the "
            f"spelling, or drop those rows. Its labels begin with {listing(list(map(repr, known[:3])))}."
        )
    return position


def distinct_entries(rows: Codes, columns: Codes) -> tuple[Codes, Codes, Codes]:
    """Those of the lower triangle of a symmetric matrix, and which of them each given one is."""
    size = int(max(rows.max(), columns.max())) + 1
    keys = np.maximum(rows, columns).astype(np.int64) * size + np.minimum(rows, columns)
    distinct, which = np.unique(keys, return_inverse=True)
    return distinct // size, distinct % size, which
