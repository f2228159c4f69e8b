"""The functions that a formula may call, with R's names, arguments and meanings."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gllvmjax.arrays import Floats
from gllvmjax.formula.comparisons import format_labels
from gllvmjax.formula.dates import count_days, require_iso_dates
from gllvmjax.formula.factors import (
    Memory,
    cross_factors,
    get_level_numbers,
    make_factor,
    make_ordered_factor,
    relevel_factor,
)
from gllvmjax.formula.values import Basis, Value, is_missing, logical
from gllvmjax.limits import MAX_POLY_DEGREE


def _log(x: Floats, base: float = np.e) -> Floats:
    return np.log(x) / np.log(base)


def _round(x: Floats, digits: float = 0) -> Floats:
    return np.round(x, int(digits))


def _scale(memory: Memory, x: Floats, center: bool | float = True, scale: bool | float = True) -> Floats:
    if not memory:
        known = x[np.isfinite(x)]
        memory["center"] = known.mean() if center is True else float(center)
        spread = np.sqrt(np.sum((known - memory["center"]) ** 2) / max(len(known) - 1, 1))
        memory["scale"] = (spread if scale is True else float(scale)) or 1.0
    return (x - memory["center"]) / memory["scale"]


def _poly(memory: Memory, x: Floats, degree: float = 1, raw: bool = False) -> Basis:
    """Orthonormal polynomials, by their three-term recurrence."""
    if degree not in range(1, MAX_POLY_DEGREE + 1):
        raise ValueError(f"the degree is a whole number from 1 to {MAX_POLY_DEGREE}")
    if raw:
        return Basis(x[:, None] ** np.arange(1, degree + 1))
    known = np.isfinite(x)
    if not memory:
        if len(np.unique(x[known])) <= degree:
            raise ValueError("the degree must be less than the number of distinct values")
        memory.update(mean=x[known].mean(), norms=[np.sqrt(known.sum())], centres=[])
    x, norms, centres = x - memory["mean"], memory["norms"], memory["centres"]
    columns = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for k in range(int(degree)):
        if len(centres) == k:
            centres.append(np.sum((x * columns[-1] ** 2)[known]))
        column = (x - centres[k]) * columns[-1] - norms[k] * columns[-2]
        if len(norms) == k + 1:
            norms.append(np.linalg.norm(column[known]))
        columns.append(column / norms[k + 1])
    return Basis(np.column_stack(columns[2:]))


def _make_statistic(function: Callable[[Floats], Any], is_variadic: bool = False) -> Callable[..., float]:
    def compute_statistic(memory: Memory, x: Floats, *others: Floats, na_rm: bool = True) -> float:
        if others and not is_variadic:
            raise ValueError("this function takes one column")
        if "value" not in memory:
            values = np.concatenate([np.ravel(part) for part in (x, *others)], dtype=float)
            memory["value"] = float(function(values[np.isfinite(values)]))
        return memory["value"]

    return compute_statistic


def _make_parallel_extreme(propagating: np.ufunc, skipping: np.ufunc) -> Callable[..., Floats]:
    return lambda *values, na_rm=False: reduce(skipping if na_rm else propagating, values)


def _ifelse(test: Floats, yes: Value, no: Value) -> pd.Series:
    selected = np.where(test != 0, np.asarray(yes, dtype=object), np.asarray(no, dtype=object))
    result = pd.Series(np.where(np.isnan(test), np.nan, selected), dtype=object)
    types = set(map(type, result.dropna()))
    if str in types:  # as in R, text makes every value text, and a number makes TRUE 1
        return pd.Series(format_labels(result))
    return result if types <= {bool, np.bool_} else result.astype(float)


def _parse_date(x: Value) -> Value:
    if np.asarray(x).dtype.kind == "f":
        return np.floor(x)
    dates = require_iso_dates(pd.Series(format_labels(x)))
    days = np.floor(count_days(dates.dt.tz_localize(None)))
    return days if np.ndim(x) else float(days[0])


def _identity(x: Value) -> Value:
    return x


def _is_na(x: Value) -> pd.Categorical:
    return logical(is_missing(x).astype(float))


def _convert_to_text(x: Value) -> pd.Series:
    return pd.Series(format_labels(x))


def _concatenate(*parts: Value) -> Value:
    joined = [item for part in parts for item in np.atleast_1d(part).tolist()]
    return np.array(joined, dtype=object if any(isinstance(item, str) for item in joined) else float)


def _elementwise(function: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    return lambda x: function(x)  # hides the ufunc's `out` argument


_SAME_IN_NUMPY: tuple[str, ...] = ("log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sign", "floor")
_SAME_IN_NUMPY += ("sin", "cos", "tan", "asin", "acos", "atan", "tanh", "atanh", "asinh")
# These receive their first argument as numbers.
NUMERIC: dict[str, Callable[..., Value]] = {
    **{name: _elementwise(getattr(np, name)) for name in _SAME_IN_NUMPY},
    "ceiling": _elementwise(np.ceil),
    "qlogis": _elementwise(special.logit),
    "plogis": _elementwise(special.expit),
    "as.numeric": _elementwise(np.asarray),
    "as.integer": _elementwise(np.trunc),
    "log": _log,
    "round": _round,
    "pmin": _make_parallel_extreme(np.minimum, np.fmin),
    "pmax": _make_parallel_extreme(np.maximum, np.fmax),
    "ifelse": _ifelse,
}
# These too, after a memory of their own.
STATEFUL: dict[str, Callable[..., Value]] = {
    "scale": _scale,
    "poly": _poly,
    "mean": _make_statistic(np.mean),
    "median": _make_statistic(np.median),
    "sd": _make_statistic(lambda x: np.std(x, ddof=1)),
    "min": _make_statistic(np.min, is_variadic=True),
    "max": _make_statistic(np.max, is_variadic=True),
}
# These receive a memory, and their first argument unchanged.
FACTORS: dict[str, Callable[..., Value]] = {
    "factor": make_factor,
    "as.factor": make_factor,
    "ordered": make_ordered_factor,
    "relevel": relevel_factor,
    "unclass": get_level_numbers,
}
GENERAL: dict[str, Callable[..., Value]] = {
    "I": _identity,
    "interaction": cross_factors,
    "is.na": _is_na,
    "as.character": _convert_to_text,
    "as.Date": _parse_date,
    "c": _concatenate,
}
ALL: dict[str, Callable[..., Value]] = {**NUMERIC, **STATEFUL, **FACTORS, **GENERAL}
