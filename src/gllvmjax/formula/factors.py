"""The functions of a formula that build or convert factors. Each stores its levels, which new rows then reuse."""

from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.ambiguity import refuse_ambiguous
from gllvmjax.arrays import Floats
from gllvmjax.formula.comparisons import format_labels
from gllvmjax.formula.values import Value, as_factor, level_label

# What a function learnt from the training data, and reuses on any other.
Memory = dict[str, Any]


def recode_factor(value: Value, levels: pd.Index, is_ordered: bool = False) -> pd.Categorical:
    """Code `value` by `levels`, which match as they print. Other values become further levels, after those."""
    factor = as_factor(value)
    index = pd.Index(format_labels(levels)).get_indexer(format_labels(factor.categories))
    is_new = (index < 0) & np.isin(np.arange(len(index)), factor.codes)
    index[is_new] = len(levels) + np.arange(is_new.sum())
    categories = levels.append(factor.categories[is_new]) if is_new.any() else levels
    return pd.Categorical.from_codes(np.append(index, -1)[factor.codes], categories, is_ordered)


def make_factor(
    memory: Memory, x: Value, levels: Value = None, labels: Value = None, ordered: bool | None = None
) -> pd.Categorical:
    factor = as_factor(x)
    known: pd.Index
    if levels is None:
        known = memory.setdefault("levels", factor.remove_unused_categories().categories)
    else:
        known = pd.Index(np.atleast_1d(levels).tolist())
    factor = recode_factor(factor, known, factor.ordered if ordered is None else bool(ordered))
    if levels is not None:
        factor = factor.set_categories(factor.categories[: len(known)])
    if labels is None:
        return factor
    if len(labels := np.atleast_1d(labels).tolist()) != len(known):
        raise ValueError(f"there are {len(labels)} labels for {len(known)} levels")
    codes, names = pd.factorize(np.array([*labels, *factor.categories[len(known) :]], dtype=object))
    return pd.Categorical.from_codes(np.append(codes, -1)[factor.codes], list(names), factor.ordered)


def make_ordered_factor(memory: Memory, x: Value, levels: Value = None, labels: Value = None) -> pd.Categorical:
    return make_factor(memory, x, levels, labels, ordered=True)


def relevel_factor(memory: Memory, x: Value, ref: str | float) -> pd.Categorical:
    if "levels" not in memory:
        levels = as_factor(x).categories
        names = [level_label(level) for level in levels]
        if level_label(ref) in names:
            first = names.index(level_label(ref))
        elif not isinstance(ref, str) and ref in range(1, len(names) + 1):
            first = int(ref) - 1
        else:
            raise ValueError(f"{level_label(ref)!r} is not one of its levels")
        memory["levels"] = levels.delete(first).insert(0, levels[first])
    return recode_factor(x, memory["levels"])


def cross_factors(*parts: Value) -> pd.Categorical:
    factors = [as_factor(part) for part in parts]
    codes = np.column_stack([factor.codes for factor in factors])
    is_complete = (codes >= 0).all(axis=1)
    # R varies the first factor fastest.
    combinations, inverse = np.unique(codes[is_complete, ::-1], axis=0, return_inverse=True)
    labels = [
        ".".join(level_label(factor.categories[code]) for factor, code in zip(factors, row[::-1], strict=True))
        for row in combinations
    ]
    combined = np.full(len(codes), -1)
    combined[is_complete] = inverse.ravel()
    return pd.Categorical.from_codes(combined, labels)


def get_level_numbers(memory: Memory, x: Value) -> Floats:
    """R's unclass: 1 for the first level, 2 for the second, and so on."""
    levels: pd.Index = memory.setdefault("levels", as_factor(x).categories)
    codes = recode_factor(x, levels).codes
    return np.where((codes < 0) | (codes >= len(levels)), np.nan, codes + 1.0)


def convert_factor_to_numbers(memory: Memory, factor: pd.Categorical, label: str) -> Value:
    """The argument of as.numeric. R takes the level numbers, which is rarely meant where the labels are numbers."""
    if "has_numeric_labels" not in memory:
        numbers = pd.to_numeric(format_labels(factor.categories), errors="coerce")
        memory["has_numeric_labels"] = not np.isnan(numbers).all()
        if memory["has_numeric_labels"] and not np.array_equal(numbers, np.arange(1, len(numbers) + 1)):
            refuse_ambiguous(
                f"'{label}' is a factor whose labels are numbers, and R converts a factor to 1, 2, 3, ... instead. "
                f"Write as.numeric(as.character({label})) for the labels, or unclass({label}) for the level numbers."
            )
    return factor if memory["has_numeric_labels"] else get_level_numbers(memory, factor)
