"""A fitted Σ against a known one."""

from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Floats
from gllvmjax.control import require_choice
from gllvmjax.errors import listing
from gllvmjax.quantities.levels import to_correlation


def aligned_matrix(given: Any, labels: pd.Index, level: str) -> Floats:
    """A DataFrame by its labels, and anything else by position."""
    if isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex):
        if isinstance(given.index, pd.RangeIndex) and len(given) == given.shape[1]:
            given = given.set_axis(given.columns)
        if absent := [label for label in labels if label not in given.index or label not in given.columns]:
            raise ValueError(f"The true covariance of '{level}' has no row or column for {listing(absent)}.")
        given = given.loc[labels, labels]
    matrix = np.atleast_2d(np.asarray(given, dtype=float))
    if matrix.shape != (len(labels),) * 2 or not np.allclose(matrix, matrix.T):
        raise ValueError(
            f"The true covariance of '{level}' must be a symmetric {len(labels)} x {len(labels)} matrix, for "
            f"{listing(labels)}."
        )
    return matrix


def compare_sigma(fitted: pd.DataFrame, truth: Any, level: str, measure: str) -> pd.DataFrame:
    require_choice("measure", measure, ("correlation", "covariance"))
    labels = fitted.index
    estimate, truth = fitted.to_numpy(), aligned_matrix(truth, labels, level)
    if measure == "correlation":
        estimate, truth = to_correlation(estimate), to_correlation(truth)
    first, second = entries = np.triu_indices(len(labels), int(measure == "correlation"))
    error = (estimate - truth)[entries]
    return pd.DataFrame(
        {
            "level": level,
            "trait_i": labels[first],
            "trait_j": labels[second],
            "estimate": estimate[entries],
            "truth": truth[entries],
            "error": error,
            "abs_error": np.abs(error),
            "measure": measure,
        }
    )
