"""Comparisons and logical operators, with R's coercions and its three-valued logic."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Floats
from gllvmjax.formula.collation import get_collation_key
from gllvmjax.formula.values import Value, decode_logical, is_logical, is_missing, level_label, logical

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def compare_values(symbol: str, left: Value, right: Value) -> pd.Categorical:
    """An ordered factor compares by its levels, text by collation, and text with a number as a number."""
    sides = _encode_pair(left, right) if symbol in ("==", "!=") else _rank_pair(left, right)
    return logical(np.where(is_missing(left) | is_missing(right), np.nan, COMPARISONS[symbol](*sides)))


def match_values(values: Value, table: Value) -> pd.Categorical:
    """R's %in%, which is never missing."""
    return logical(pd.Series(np.atleast_1d((keys := _encode_pair(values, table))[0])).isin(keys[1]).to_numpy(float))


def combine_logicals(symbol: str, left: Floats, right: Floats) -> pd.Categorical:
    """FALSE & NA is FALSE, and TRUE | NA is TRUE."""
    decisive = float(symbol == "|")
    left, right = np.abs(np.sign(left)), np.abs(np.sign(right))
    return logical(np.where((left == decisive) | (right == decisive), decisive, left + 0 * right))


def format_labels(value: Value) -> np.ndarray:
    """R's as.character: an object array of text, with None where a value is missing."""
    codes, levels = pd.factorize(value if np.ndim(value) else np.array([value], dtype=object))
    labels = [level if isinstance(level, str) else _format_label(level) for level in pd.Index(levels).tolist()]
    return np.array([*labels, None], dtype=object)[codes]


def _format_label(level: object) -> str:
    return str(level).upper() if isinstance(level, bool | np.bool_) else level_label(level)


def _is_numeric(value: Value) -> bool:
    return is_logical(value) or (not isinstance(value, pd.Categorical) and np.asarray(value).dtype.kind in "biuf")


def _convert_numbers(value: Value) -> Floats:
    if is_logical(value):
        return decode_logical(value)
    return np.atleast_1d(np.asarray(value, dtype=float))


def _encode_pair(left: Value, right: Value) -> list[Any]:
    if _is_numeric(left) and _is_numeric(right):
        return [_convert_numbers(left), _convert_numbers(right)]
    return [format_labels(left), format_labels(right)]


def _rank_pair(left: Value, right: Value) -> list[Floats]:
    if _is_numeric(left) and _is_numeric(right):
        return _encode_pair(left, right)
    sides = [format_labels(left), format_labels(right)]
    labels = pd.Series(np.concatenate(sides)).dropna().unique()
    factors = [side for side in (left, right) if isinstance(side, pd.Categorical) and not is_logical(side)]
    if factors and factors[0].ordered:
        order = list(format_labels(factors[0].categories))
        if unknown := [label for label in labels if label not in order]:
            raise ValueError(f"{unknown[0]!r} is not one of the ordered levels {', '.join(map(repr, order))}")
    elif _is_numeric(left) or _is_numeric(right):
        if len(words := labels[np.isnan(pd.to_numeric(labels, errors="coerce"))]):
            raise ValueError(f"{words[0]!r} is compared with numbers, but is not a number")
        return [pd.to_numeric(pd.Series(side)).to_numpy(float) for side in sides]
    elif factors:
        raise ValueError("a factor without an order has no greater or smaller level. Write ordered(x, levels = c(...))")
    else:
        order = sorted(labels, key=get_collation_key)
    return [pd.Index(order).get_indexer(side).astype(float) for side in sides]
