"""The fixed effects in well-conditioned coordinates, without redundant columns."""

from dataclasses import dataclass

import numpy as np

from gllvmjax.arrays import Flags, Floats
from gllvmjax.design.design import ALL_TRAITS, Columns
from gllvmjax.limits import require_memory
from gllvmjax.model.columns import apply_columns, independent_columns, orthogonalise, project_on, weighted_gram


@dataclass(frozen=True)
class Fixed:
    """The mean of trait t is x @ grid[:, t], and the flattened base columns × traits grid is spread @ beta."""

    x: Floats  # orthogonal base columns, with mean square one
    spread: Floats | None  # None: every trait has every column, and beta is the grid
    kept: Flags  # of the user's columns
    to_user: Floats  # beta to the user's coefficients
    information: Floats  # of beta in least squares
    trait_weight: Floats  # each trait's weight in least squares
    cell_weight: Floats  # zero where not observed

    @property
    def size(self) -> int:
        return len(self.to_user)

    def mean(self, beta: Floats) -> Floats:
        grid = beta if self.spread is None else self.spread @ beta
        return apply_columns(self.x, grid.reshape(self.x.shape[2], self.cell_weight.shape[1]))

    def least_squares(self, y: Floats) -> tuple[Floats, Floats]:
        """The coefficients and the residuals, which are zero where not observed."""
        score = (project_on(self.x, self.cell_weight * y) * self.trait_weight).ravel()
        beta = np.linalg.solve(self.information, score if self.spread is None else score @ self.spread)
        return beta, np.where(self.cell_weight > 0, y - self.mean(beta), 0.0)


def standardise_fixed(columns: Columns, y: Floats, cell_weight: Floats, limit_gb: float) -> Fixed:
    n_traits, n_bases = y.shape[1], columns.values.shape[2]
    what = f"A design of {n_bases:,} columns for each of {n_traits:,} traits"
    require_memory(6.0 * (n_bases * n_traits) ** 2, limit_gb, what, "Use fewer covariates or traits.")
    x, basis = orthogonalise(columns.values)
    n_grid = x.shape[2] * n_traits
    gram = weighted_gram(x, cell_weight)
    own_traits = (columns.trait == ALL_TRAITS) | (columns.trait == np.arange(n_traits)[:, None])
    spread = basis[:, None, columns.base] * own_traits  # base columns × traits × the user's columns

    strength, axes = np.linalg.eigh(gram)
    strength[strength < 1e-12 * strength.max(axis=1, initial=0, keepdims=True)] = 0
    # A small matrix with the same inner products as the observed rows of the long design.
    root = (axes * np.sqrt(strength)[:, None]).mT @ spread.transpose(1, 0, 2)
    # Judged against the column's size in all rows: in a trait's own rows it may be rounding error alone.
    size = np.sqrt(np.einsum("taa->t", gram) @ np.sum(spread**2, axis=0))
    kept = independent_columns(root.reshape(n_grid, len(columns.base)), size)
    spread, root = spread[:, :, kept].reshape(n_grid, kept.sum()), root[:, :, kept]

    if kept.sum() == n_grid:
        information = np.einsum("tab,tu->atbu", gram, np.eye(n_traits)).reshape(n_grid, n_grid)
        return Fixed(x, None, kept, np.linalg.inv(spread), information, np.ones(n_traits), cell_weight)
    # Traits that share a coefficient count by their own spread, not by their units.
    grid = np.einsum("tab,bt->at", np.linalg.pinv(gram, hermitian=True), project_on(x, cell_weight * y))
    variance = np.average((y - apply_columns(x, grid)) ** 2, axis=0, weights=cell_weight)
    variance = np.maximum(variance, 1e-20 * np.average(y**2, axis=0, weights=cell_weight))
    upper = np.linalg.qr((root / np.sqrt(variance)[:, None, None]).reshape(n_grid, kept.sum()), mode="r")
    to_user = np.linalg.inv(upper)
    return Fixed(x, spread @ to_user, kept, to_user, np.eye(len(upper)), 1 / variance, cell_weight)
