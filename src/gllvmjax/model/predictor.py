"""The fixed part of a linear predictor, where its coefficients are among the parameters.

It keeps apart the columns that every trait has for itself and those that the traits share, so that
nothing grows with the square of the number of traits.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gllvmjax.arrays import Flags, Floats, concatenate
from gllvmjax.design.design import SHARED, Columns
from gllvmjax.model.columns import apply_columns, independent_columns, orthogonalise, project_on, weighted_gram
from gllvmjax.model.linear import Linear


@dataclass(frozen=True)
class Predictor:
    """Both sets of columns are orthogonal, with mean square one."""

    own: Floats
    shared: Floats
    grid: Linear  # own columns × traits
    common: Linear  # of the shared columns
    parameters: slice
    kept: Flags  # of the user's columns
    to_user: sparse.csr_array  # from its own parameters

    def __call__(self, theta: Floats) -> Floats:
        return apply_columns(self.own, self.grid(theta)) + self.shared @ self.common(theta)

    def information(self, weight: Floats) -> Floats:
        """Each trait's on its own columns, with a one for each that it lacks."""
        free = (self.grid.weight != 0).T
        return weighted_gram(self.own, weight) * free[:, None] * free[:, :, None] + ~free[:, None] * np.eye(
            free.shape[1]
        )

    def least_squares(self, target: Floats) -> Floats:
        """Its parameters for a target that is NaN at the gaps: the traits' own columns first, then the shared."""
        seen, free = ~np.isnan(target), self.grid.weight != 0
        target = np.where(seen, target, 0.0)
        gram = self.information(seen.astype(float)) + 1e-9 * np.eye(len(free))
        grid = np.linalg.solve(gram, (project_on(self.own, target) * free).T[..., None])[..., 0].T
        left = (target - apply_columns(self.own, grid)) * seen
        common = project_on(self.shared, left).sum(axis=1) / seen.sum()
        theta = np.zeros(self.parameters.stop)
        theta[self.grid.index[free]] = grid[free] / self.grid.weight[free]
        theta[self.common.index] = common / self.common.weight
        return theta[self.parameters]


def make_predictor(columns: Columns, observed: Flags, unit: Floats, first: int) -> Predictor:
    """`unit` is each trait's unit on the link's scale, and `first` the position of the first parameter."""
    n_traits, weight = observed.shape[1], observed.astype(float)
    labelled = np.array([trait != SHARED for trait, _ in columns.labels], dtype=bool)
    complete = np.bincount(columns.base[labelled], minlength=columns.values.shape[2]) == n_traits
    bases, values = np.flatnonzero(complete), columns.values
    if values.shape[1] > 1 and (values == values[:, :1])[:, :, bases].all():  # only the shared differ between traits
        values = values[:, :1]
    if len(bases) > 1:
        basis = orthogonalise(values[:, :, bases])[1]
        bases = bases[independent_columns(basis, np.linalg.norm(basis, axis=0))]
    own, basis = orthogonalise(values[:, :, bases])
    gram = weighted_gram(own, weight)
    free, to_own = _estimable(gram, basis)

    is_shared = ~(labelled & complete[columns.base])
    shared, on_own, to_shared, shared_kept = _orthogonal_to(own, gram, columns.spelled_out(n_traits, is_shared), weight)
    n_own, n_shared = int(free.sum()), shared.shape[2]
    grid = Linear(np.where(free, first + np.cumsum(free.T).reshape(free.T.shape).T - 1, 0), free * unit)
    common = Linear(first + n_own + np.arange(n_shared), np.full(n_shared, unit.min()))

    # The user's coefficients: trait by trait for the own columns, and then the shared.
    from_grid = sparse.block_diag(
        [sparse.coo_array(block[:, which] * size) for block, which, size in zip(to_own, free.T, unit, strict=True)]
    )
    from_common = -(to_own @ on_own).reshape(free.size, n_shared) * common.weight
    blocks = [[from_grid, sparse.coo_array(from_common)], [None, sparse.coo_array(to_shared * common.weight)]]
    row = np.full(len(columns.base), -1)
    has_base = ~is_shared & np.isin(columns.base, bases)
    position, trait = np.searchsorted(bases, columns.base[has_base]), columns.trait[has_base]
    row[has_base] = np.where(free[position, trait], trait * len(bases) + position, -1)
    row[np.flatnonzero(is_shared)[shared_kept]] = free.size + np.arange(n_shared)
    to_user = sparse.block_array(blocks, format="csr")[row[row >= 0]]
    return Predictor(own, shared, grid, common, slice(first, first + n_own + n_shared), row >= 0, to_user)


def _estimable(gram: Floats, basis: Floats) -> tuple[Flags, Floats]:
    """Which columns each trait's rows determine, and each trait's map from `own` to the user's columns."""
    n_traits, size, _ = gram.shape
    free, to_user = np.ones((size, n_traits), dtype=bool), np.repeat([np.linalg.inv(basis)], n_traits, axis=0)
    strength, axes = np.linalg.eigh(gram)
    strength[strength <= 1e-12 * strength.max(axis=1, initial=0, keepdims=True)] = 0
    for t in np.flatnonzero((strength == 0).any(axis=1)):
        root = (axes[t] * np.sqrt(strength[t])).T
        free[:, t] = independent_columns(root, np.full(size, 1e3 * np.linalg.norm(root)))
        to_user[t] = 0
        to_user[t, free[:, t]] = np.linalg.pinv(root @ basis[:, free[:, t]], rcond=1e-14) @ root
    return free, to_user


def _orthogonal_to(own: Floats, gram: Floats, values: Floats, weight: Floats) -> tuple[Floats, Floats, Floats, Flags]:
    """The shared columns less what the own ones span; that part; the map to the user's; and which are kept."""
    size = np.sqrt(np.mean(values**2, axis=(0, 1)))
    on_own = np.einsum("nta,ntb->ab", own, values, optimize=True) / (len(own) * max(own.shape[1], values.shape[1]))
    left = values - own @ on_own
    left = np.where(np.abs(left) < 1e-11 * size, 0.0, left)
    # In the observed cells, the own columns of each trait may span more.
    products = weighted_gram(concatenate([own, left]), weight)
    n_own = own.shape[2]
    schur = products[:, n_own:, n_own:].sum(axis=0)
    whole = np.sqrt(np.diag(schur))
    if n_own:
        crossed = products[:, :n_own, n_own:]
        schur -= (crossed.mT @ np.linalg.pinv(gram, 1e-12, hermitian=True) @ crossed).sum(axis=0)
    strength, axes = np.linalg.eigh(schur / np.outer(*[np.where(whole > 0, whole, 1)] * 2))
    kept = independent_columns((axes * np.sqrt(np.where(strength > 1e-12, strength, 0))).T, np.full(len(whole), 1e3))
    shared, basis = orthogonalise(left[:, :, kept])
    to_user = np.linalg.inv(basis)
    return shared, on_own[:, kept] @ to_user, to_user, kept


def known_predictor(values: Floats, n_traits: int, one: int) -> Predictor:
    """The sum of these columns, where the parameter at `one` is one."""
    shape = (values.shape[2], n_traits)
    grid, none = Linear(np.full(shape, one), np.ones(shape)), Linear(np.zeros(0, dtype=int), np.zeros(0))
    return Predictor(values, values[:, :1, :0], grid, none, slice(0), np.zeros(0, dtype=bool), sparse.csr_array((0, 0)))
