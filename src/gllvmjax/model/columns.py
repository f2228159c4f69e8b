"""Operations on designs of the shape rows × traits × columns, where the traits may share one."""

import numpy as np
from scipy import linalg

from gllvmjax.arrays import Flags, Floats

_RANK_TOLERANCE = 1e-10


def orthogonalise(values: Floats) -> tuple[Floats, Floats]:
    """Columns of mean square one that span the given ones, and the basis with values = columns @ basis."""
    flat = values.reshape(values.shape[0] * values.shape[1], values.shape[2])
    if flat.shape[1] < 2:
        size = np.sqrt(np.mean(flat**2, axis=0))
        return values / np.where(size > 0, size, 1), np.diag(size)
    columns, basis = linalg.qr(flat, mode="economic", check_finite=False)
    size = np.sqrt(len(flat))
    return (columns * size).reshape(*values.shape[:2], -1), basis / size


def apply_columns(x: Floats, grid: Floats) -> Floats:
    return x[:, 0] @ grid if x.shape[1] == 1 else np.einsum("nta,at->nt", x, grid)


def project_on(x: Floats, y: Floats) -> Floats:
    return x[:, 0].T @ y if x.shape[1] == 1 else np.einsum("nta,nt->at", x, y)


def independent_columns(root: Floats, size: Floats) -> Flags:
    """As in R, a column is redundant if the columns before it span it."""
    smallest = _RANK_TOLERANCE * size
    if len(root) >= root.shape[1] and (np.abs(np.diag(np.linalg.qr(root, mode="r"))) > smallest).all():
        return np.ones(root.shape[1], dtype=bool)
    kept = np.zeros(root.shape[1], dtype=bool)
    found = np.empty((min(root.shape), len(root)))
    for j, column in enumerate(root.T):
        earlier = found[: kept.sum()]
        for _ in range(2):  # the second pass removes the first's rounding error
            column = column - (earlier @ column) @ earlier
        if np.linalg.norm(column) > smallest[j]:
            found[kept.sum()] = column / np.linalg.norm(column)
            kept[j] = True
    return kept


def weighted_gram(columns: Floats, weight: Floats) -> Floats:
    """For each trait, the cross-products of rows × traits × columns under its rows × traits weights."""
    (n_rows, n_traits), size = weight.shape, columns.shape[2]
    if columns.shape[1] == 1 and (weight == weight[:, :1]).all():
        return np.repeat([(columns[:, 0].T * weight[:, 0]) @ columns[:, 0]], n_traits, axis=0)
    if columns.shape[1] == 1 and size < n_traits:
        return (weight.T @ (columns.mT * columns).reshape(n_rows, -1)).reshape(n_traits, size, size)
    by_trait = np.broadcast_to(columns, (n_rows, n_traits, size))
    return np.array([(by_trait[:, t].T * weight[:, t]) @ by_trait[:, t] for t in range(n_traits)])
