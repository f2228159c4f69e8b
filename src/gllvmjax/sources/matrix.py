"""Relations that are given as a matrix: a kernel, a relationship matrix or its inverse, or sampling covariances."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from gllvmjax.arrays import AnyArray, Codes, Floats
from gllvmjax.errors import DataError
from gllvmjax.limits import require_memory
from gllvmjax.sources.parameters import Signal
from gllvmjax.sources.relation import NUGGET, Graph, Relater, as_text, find_labels
from gllvmjax.sparse.cholesky import SparseCholesky

_ROUNDING = 1e-4  # of the largest eigenvalue: what a file's few digits can put below zero
_SIGNAL = Signal(0.0, 1.0)


class Matrix(Relater):
    """Its levels need not all be in the data."""

    def __init__(self, given: Any, name: str, levels: pd.Index, has_unit: bool, limit_gb: float) -> None:
        """Unless it `has_unit`, a diagonal of one is its standard, as for an outbred founder."""
        self.name, self._has_unit, self._limit_gb, self._n_levels = name, has_unit, limit_gb, len(levels)
        labels, self._matrix = _square(given, name)
        self._labels = _implied_labels(levels, self._matrix.shape[0], name) if labels is None else labels
        self._scaled_rows: Codes | slice = slice(None)  # whose mean variance is the unit

    def prune_to_levels(self, levels: pd.Series, is_tree: bool) -> None:
        """Make the variance independent of the rows without data. A tree loses the branch that all levels share."""
        self._scaled_rows = index = find_labels(levels, self._labels, self.name)
        if not is_tree or len(index) == len(self._labels):
            return
        # In a tree's matrix, these are the covariances with the levels' last common ancestor.
        with_root = self._matrix[:, index].min(axis=1).toarray().ravel()
        if (stem := with_root[index].min()) > 0 and np.allclose(with_root[index], stem):
            self._matrix = sparse.csr_array(self._matrix.toarray() - with_root - with_root[:, None] + stem)

    def relate(self, keys: pd.DataFrame) -> Graph:
        wanted = find_labels(keys["label"], self._labels, self.name)
        unit = float(self._matrix.diagonal()[self._scaled_rows].mean()) if self._has_unit else 1.0
        return replace(_inverted(self._matrix[wanted][:, wanted] / unit, self.name, self._limit_gb), unit=unit)


class Inverse(Matrix):
    """The matrix is the precision, as packages for animal models write it."""

    def relate(self, keys: pd.DataFrame) -> Graph:
        node, lower = find_labels(keys["label"], self._labels, self.name), sparse.tril(self._matrix, format="coo")
        cholesky = SparseCholesky(lower.row, lower.col, lower.shape[0], self._limit_gb)
        factor, unit = cholesky.factor(lower.data), 1.0
        if np.isnan(factor[-1]):
            raise DataError(f"{self.name} is not positive definite, so it is not the inverse of a covariance matrix.")
        if self._has_unit:  # of the fit's own levels, since the others may be a tree's inner nodes
            covariance = sparse.coo_array((cholesky.inverse(factor), lower.coords))
            unit = float(covariance.diagonal()[node[: self._n_levels]].mean())
        return Graph.of_matrix(node, unit * self._matrix, factor[-1] + lower.shape[0] * np.log(unit), unit)


class Sampling(Relater):
    """The known covariances of the table's rows, as multiples of their mean variance."""

    def __init__(self, covariance: Any, limit_gb: float) -> None:
        self._matrix, self._limit_gb = _square(covariance, "V")[1], limit_gb
        self.mean_variance = float(self._matrix.diagonal().mean())

    def relate(self, keys: pd.DataFrame) -> Graph:
        return _inverted(self._matrix / self.mean_variance, "V", self._limit_gb)


class _Blend(NamedTuple):
    axes: AnyArray  # of the correlations, over the SDs
    strengths: AnyArray
    log_variances: AnyArray  # their sum

    def __call__(self, parameter: AnyArray) -> tuple[AnyArray, AnyArray]:
        strengths = 1 + _SIGNAL.natural(parameter) * (self.strengths - 1)
        precision = (self.axes / strengths) @ self.axes.T
        return precision[jnp.tril_indices(len(precision))], -jnp.log(strengths).sum() - self.log_variances


@dataclass(frozen=True)
class Blended(Relater):
    """Another source, as a dense matrix whose entries off the diagonal are multiplied by rho."""

    inner: Relater
    rho: float | None  # None: it is estimated
    limit_gb: float

    @property
    def related_share(self) -> float | None:
        return self.rho

    @property
    def unblended(self) -> Relater:
        return self.inner

    def relate(self, keys: pd.DataFrame) -> Graph:
        size, graph = len(keys), self.inner.relate(keys)
        what, advice = f"rho for {size:,} levels", "Add a term without a source on the same grouping instead."
        require_memory(10.0 * size * graph.n_nodes, self.limit_gb, what, advice)
        covariance = graph.covariance() / graph.unit
        variances = np.diag(covariance)
        if self.rho is not None:
            blended = sparse.csr_array(self.rho * covariance + (1 - self.rho) * np.diag(variances))
            return replace(_inverted(blended, "The source", self.limit_gb), unit=graph.unit)
        strengths, axes = np.linalg.eigh(covariance / np.sqrt(np.outer(variances, variances)))
        blend = _Blend(axes / np.sqrt(variances)[:, None], np.maximum(strengths, NUGGET), np.log(variances).sum())
        return Graph(np.arange(size), *np.tril_indices(size), blend, Signal(0.0, np.sqrt(size)), graph.unit)


def _square(given: Any, name: str) -> tuple[pd.Index | None, sparse.csr_array]:
    """Its labels, if it has any, and the matrix."""
    labels = None
    if isinstance(given, pd.DataFrame):
        if given.shape[1] == len(given) + 1:
            given = given.set_index(given.columns[0])
        rows, columns = (None if axis.equals(pd.RangeIndex(len(axis))) else as_text(axis) for axis in given.axes)
        labels = columns if rows is None else rows
        if labels is not None and not labels.is_unique:
            raise DataError(f"{name} has the label {labels[labels.duplicated()][0]!r} twice.")
        if rows is not None and columns is not None and set(rows) == set(columns):
            given = given.iloc[:, columns.get_indexer(rows)]
    try:
        matrix = sparse.csr_array(given if sparse.issparse(given) else np.asarray(given, dtype=float), dtype=float)
    except (ValueError, TypeError) as error:
        raise DataError(f"{name} must be a matrix of numbers: {error}") from error
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise DataError(f"{name} must be a square matrix, but its shape is {matrix.shape}.")
    if not (np.isfinite(matrix.data).all() and (matrix.diagonal() > 0).all()):
        raise DataError(
            f"{name} must be finite, and above zero on its diagonal. A matrix of distances is no covariance."
        )
    if abs(matrix - matrix.T).max() > 1e-6 * matrix.diagonal().max():
        raise DataError(f"{name} is not symmetric. Check that its rows and columns are in the same order.")
    return labels, (matrix + matrix.T) / 2


def _implied_labels(levels: pd.Index, size: int, name: str) -> pd.Index:
    """Without labels a matrix serves only where the levels are its row numbers."""
    text = as_text(levels)
    numbered = [labels for first in (0, 1) if text.isin(labels := as_text(range(first, first + size))).all()]
    if len(numbered) == 1:
        return numbered[0]
    raise DataError(
        f"{name} has no labels, so its rows cannot be matched to the levels. Pass it as "
        "pandas.DataFrame(matrix, index=labels, columns=labels), or in a file with the labels in its first row."
    )


def _inverted(covariance: sparse.csr_array, name: str, limit_gb: float) -> Graph:
    """Block by block. An eigenvalue of the correlations that is under the nugget is raised to it."""
    block = csgraph.connected_components(covariance, directed=False)[1]
    sizes, order, sd = np.bincount(block), np.argsort(block, kind="stable"), np.sqrt(covariance.diagonal())
    require_memory(20.0 * np.sum(sizes.astype(float) ** 2), limit_gb, f"The inverse of {name}", "Use fewer levels.")
    log_det, parts = -2 * np.log(sd).sum(), []
    for size in np.unique(sizes):
        members = order[sizes[block[order]] == size].reshape(-1, size)
        rows, columns = (index.ravel() for index in np.broadcast_arrays(members[:, :, None], members[:, None]))
        scale: Floats = sd[rows] * sd[columns]
        strengths, axes = np.linalg.eigh((covariance[rows, columns] / scale).reshape(-1, size, size))
        if (strengths[:, 0] < -_ROUNDING * strengths[:, -1]).any():
            raise DataError(f"{name} is not a covariance matrix: it has the negative eigenvalue {strengths.min():.3g}.")
        strengths = np.maximum(strengths, NUGGET)
        log_det -= np.log(strengths).sum()
        parts.append((((axes / strengths[:, None]) @ axes.mT).ravel() / scale, rows, columns))
    values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return Graph.of_matrix(np.arange(len(sd)), sparse.coo_array((values, (rows, columns))), log_det)
