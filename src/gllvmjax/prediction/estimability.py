"""Find the cells whose prediction would depend on which redundant coefficients the fit left out."""

import numpy as np

from gllvmjax.arrays import Flags, Floats
from gllvmjax.design.design import ALL_TRAITS, Columns
from gllvmjax.design.rows import Rows
from gllvmjax.errors import counted, listing
from gllvmjax.formula.values import name_rows
from gllvmjax.model.columns import apply_columns
from gllvmjax.model.fixed import standardise_fixed
from gllvmjax.model.model import Model
from gllvmjax.notifications import emit_warning

_TOLERANCE = 1e-6  # relative to the sum of the absolute terms of a cell's predictor


def find_non_estimable(model: Model, rows: Rows) -> Flags:
    """Return rows × traits, and warn if any is true. An estimable cell is orthogonal to the design's null space."""
    is_non_estimable, design = np.zeros(rows.y.shape, dtype=bool), model.design
    if not model.redundant:
        return is_non_estimable
    for part in {part for part, *_ in model.redundant}:
        columns, values = getattr(design.parts, part), getattr(rows.parts, part)
        applies = {"zero": design.has_zero_part, "scale": design.scaled}.get(part, True)
        # A trait without this part keeps every cell, so that the least-squares problem has full rank for it too.
        null_vector, sizes = _draw_null_vector(columns, design.observed | ~np.asarray(applies))
        is_outside = np.abs(apply_columns(values, null_vector)) > _TOLERANCE * apply_columns(np.abs(values), sizes)
        is_non_estimable |= is_outside & applies
    is_requested = rows.panel.restore(is_non_estimable.astype(float)).to_numpy().reshape(len(rows.panel.index), -1) == 1
    if is_requested.any():
        terms = listing(dict.fromkeys(repr(term) for *_, term in model.redundant))
        emit_warning(
            f"The prediction is NaN for {counted(int(is_requested.sum()), 'value')} in "
            f"{name_rows(rows.panel.index, is_requested.any(axis=1))}: the data have no such combination of "
            f"covariates, so {terms} could not be estimated. Simplify the model to predict those rows."
        )
    return is_non_estimable


def _draw_null_vector(columns: Columns, observed: Flags) -> tuple[Floats, Floats]:
    """Return a random element of the null space as base columns × traits, and the scale of its rounding errors."""
    trait_count = observed.shape[1]
    is_owner = (columns.trait[:, None] == ALL_TRAITS) | (columns.trait[:, None] == np.arange(trait_count))

    def arrange_grid(coefficients: Floats) -> Floats:
        grid = np.zeros((len(columns.bases), trait_count))
        np.add.at(grid, columns.base, coefficients[:, None] * is_owner)
        return grid

    rng, norms = np.random.default_rng(0), np.sqrt(np.mean(columns.values**2, axis=(0, 1)))[columns.base]
    coefficients = rng.uniform(1, 2, len(norms)) / np.where(norms > 0, norms, 1)
    # The predictor of these coefficients, less its least-squares fit by the retained columns, is zero in the data.
    fixed = standardise_fixed(columns, rng.normal(size=observed.shape), 1.0 * observed, np.inf)
    null_vector = coefficients.copy()
    null_vector[fixed.kept] -= (
        fixed.to_user @ fixed.least_squares(apply_columns(columns.values, arrange_grid(coefficients)))[0]
    )
    return arrange_grid(null_vector), arrange_grid(coefficients + np.abs(null_vector))
