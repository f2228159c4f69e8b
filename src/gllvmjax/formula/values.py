"""What an expression evaluates to: numbers, or a factor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from gllvmjax.arrays import Flags, Floats
from gllvmjax.errors import DataError, listing
from gllvmjax.formula.collation import get_collation_key
from gllvmjax.formula.dates import count_days

# Numbers are float arrays, with NaN for missing; factors are Categoricals; text is a Series.
Value = Any


@dataclass(frozen=True)
class Basis:
    """Several numeric columns from one expression, such as poly(x, 2)."""

    columns: Floats


def infer_dtype(column: pd.Series) -> pd.Series:
    """Give a column of Python objects the dtype of its values."""
    if not types.is_object_dtype(column):
        return column
    kind = types.infer_dtype(column)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return pd.to_numeric(column)
    if kind in ("date", "datetime"):
        return pd.to_datetime(column, utc=len({getattr(value, "tzinfo", None) for value in column.dropna()}) > 1)
    return column.astype("boolean") if kind == "boolean" else column.infer_objects()


def from_column(column: pd.Series) -> Value:
    column = infer_dtype(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    if types.is_bool_dtype(column):
        return logical(column.to_numpy(dtype=float, na_value=np.nan))
    if types.is_datetime64_any_dtype(column):
        return count_days(column)
    if types.is_timedelta64_dtype(column):
        column = column / pd.Timedelta(days=1)
    if types.is_numeric_dtype(column) and not types.is_complex_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    return mask_empty_text(column)


def mask_empty_text(labels: Any) -> Any:
    """Return a Series or Index in which the label "" is missing."""
    return labels.where(~labels.isin([""]))


def logical(values: Floats) -> pd.Categorical:
    """TRUE and FALSE: a factor as a term, and 1 and 0 in arithmetic, as in R."""
    codes = np.atleast_1d(np.where(np.isnan(values), -1, values != 0))
    return pd.Categorical.from_codes(codes, [False, True])


def is_text(value: Value) -> bool:
    return isinstance(value, pd.Series | pd.Categorical) and not is_logical(value)


def is_logical(value: Value) -> bool:
    return isinstance(value, pd.Categorical) and value.categories.inferred_type == "boolean"


def is_missing(value: Value) -> Flags:
    return np.isnan(value.columns).any(axis=1) if isinstance(value, Basis) else np.asarray(pd.isna(value))


def decode_logical(value: pd.Categorical) -> Floats:
    """Return 1 for TRUE, 0 for FALSE and NaN for a missing value."""
    return np.append(value.categories.to_numpy(dtype=float), np.nan)[value.codes]


def as_numbers(value: Value, label: str, index: pd.Index) -> Floats:
    """Numbers, or an error that names the rows that hold something else."""
    if isinstance(value, Basis):
        raise DataError(f"'{label}' has several columns, but one number a row is needed here.")
    if is_logical(value):
        return decode_logical(value)
    if not is_text(value):
        return np.asarray(value, dtype=float)
    text = pd.Series(np.asarray(value, dtype=object))
    numbers = pd.to_numeric(text.astype(str), errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    stray = np.isnan(numbers) & text.notna().to_numpy()
    if stray.any():
        raise DataError(f"'{label}' must hold numbers, but {describe_stray_text(text, stray, index)}")
    return numbers


def as_factor(value: Value) -> pd.Categorical:
    """A factor with R's order of levels: a Categorical's own, else sorted as R sorts."""
    if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
        return pd.Categorical(value)
    codes, levels = pd.factorize(value)
    factor = pd.Categorical.from_codes(codes, pd.Index(levels))
    order = get_collation_key if is_text(value) else None
    return factor.reorder_categories(sorted(levels, key=order))


def describe_stray_text(text: pd.Series, stray: Flags, index: pd.Index) -> str:
    words = text[stray].astype(str)
    has_points = text[~stray].astype(str).str.contains(".", regex=False).any()
    commas = not has_points and words.str.fullmatch(r"\s*-?\d*,\d+\s*").mean() > 0.5
    advice = (
        "These look like decimal commas: read the file with decimal=',' (--decimal , on the command line)."
        if commas
        else "Correct these cells, or leave them empty if they are missing."
    )
    shown = listing([repr(word) for word in words.unique()], most=4)
    return f"it has {shown} in {name_rows(index, stray)}. {advice}"


def name_rows(index: pd.Index, which: Flags) -> str:
    """Rows by the labels of the data's index."""
    labels = index[which]
    return f"{index.name if index.name == 'line' else 'row'}{'s' * (len(labels) != 1)} {listing(labels)}"


def level_label(level: object) -> str:
    if isinstance(level, float) and level.is_integer():
        return str(int(level))
    if isinstance(level, pd.Timestamp) and level == level.normalize():
        return str(level.date())
    return str(level)
