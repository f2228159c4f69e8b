"""The precision of the border's effects before the data: for each tier, its source's times the identity."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.sparse import csgraph

from gllvmjax.arrays import AnyArray, Codes, Flags
from gllvmjax.model.linear import Linear, concatenate
from gllvmjax.model.tiers import Tier
from gllvmjax.sources.relation import Graph, Known, Precision


class BorderPrior(NamedTuple):
    """A tier's effects are in order of its nodes, and within a node of its factors."""

    precisions: tuple[Any, ...]  # of each tier's nodes
    rows: AnyArray  # of the entries in the lower triangle
    columns: AnyArray

    @classmethod
    def of(cls, tiers: Sequence[Tier], n_nodes: Sequence[int], ranks: Sequence[int]) -> "BorderPrior":
        precisions, entries, start = [], [], 0
        for tier, size, rank in zip(tiers, n_nodes, ranks, strict=True):
            relation, each = tier.design.grouping.relation, np.arange(size)
            graph = relation.graph if relation else Graph(each, each, each, Known(np.ones(size), np.zeros(())))
            nodes = np.array([graph.rows, graph.columns], dtype=np.int64)
            entries.append((start + nodes[:, :, None] * rank + np.arange(rank)).reshape(2, -1))
            precisions.append(graph.precision)
            start += size * rank
        rows, columns = np.hstack(entries).astype(np.int32)
        return cls(tuple(precisions), rows, columns)

    def at(self, parameters: Array, ranks: Sequence[int]) -> "PriorValues":
        found = [_linearised(precision, parameters[k]) for k, precision in enumerate(self.precisions)]
        return PriorValues(
            jnp.concatenate([jnp.repeat(values, rank) for (values, _), rank in zip(found, ranks, strict=True)]),
            sum(rank * log_det for (_, log_det), rank in zip(found, ranks, strict=True)),
        )


class PriorValues(NamedTuple):
    entries: AnyArray
    log_det: AnyArray


def _linearised(precision: Precision, parameter: Array) -> tuple[Array, Array]:
    """There is one parameter, so its derivative is carried forward. That is less to compile and to keep."""
    if isinstance(precision, Known):
        return precision(parameter)
    held = jax.lax.stop_gradient(parameter)
    (values, log_det), (of_values, of_log_det) = jax.jvp(precision, (held,), (jnp.ones_like(held),))
    return values + of_values * (parameter - held), log_det + of_log_det * (parameter - held)


def source_parameters(tiers: Sequence[Tier]) -> Linear:
    return concatenate([tier.of_source for tier in tiers])


def symmetric_times(rows: AnyArray, columns: AnyArray, entries: Array, right: Array) -> Array:
    """For a matrix that is given by one triangle."""
    entries = jnp.where(rows == columns, entries / 2, entries).reshape(-1, *[1] * (right.ndim - 1))
    return jnp.zeros_like(right).at[rows].add(entries * right[columns]).at[columns].add(entries * right[rows])


def linked_factors(loads: Flags) -> Codes:
    """From traits × factors, where a factor acts: a label for each, alike for those that any chain of traits joins."""
    return csgraph.connected_components(sparse.csr_array(loads.T.astype(float) @ loads), directed=False)[1]
