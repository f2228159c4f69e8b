"""Convert the user's tables to pandas, and match labelled values to their rows and columns."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.errors import DataError, listing

MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this one


def as_table(data: Any) -> pd.DataFrame:
    if isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
        raise DataError(f"data is a table, not a file name. Read it first: gj.read({str(data)!r}).")
    data = convert_to_pandas(data)
    if not isinstance(data, pd.DataFrame):
        try:
            data = pd.DataFrame(data)
        except (ValueError, TypeError) as error:
            raise DataError(
                f"The data are a {type(data).__name__} that cannot be converted to a table ({error}). "
                "Pass a DataFrame, or a dict of columns of equal length."
            ) from error
    if data.empty:
        raise DataError(f"The data have {len(data):,} rows and {data.shape[1]:,} columns. Check any filter on them.")
    return data


def convert_to_pandas(value: Any, index: pd.Index | None = None) -> Any:
    """Convert a Polars, Arrow or Arrow-backed pandas table to NumPy-backed pandas. Return anything else unchanged.

    A table that has no row labels gets `index` if the lengths agree, so that it is later matched by position.
    """
    if isinstance(value, pd.DataFrame):
        arrow_indices = [index for index, dtype in enumerate(value.dtypes) if isinstance(dtype, pd.ArrowDtype)]
        value = value.copy(deep=False) if arrow_indices else value
        for index in arrow_indices:
            value.isetitem(index, convert_to_pandas(value.iloc[:, index]))
        return value
    if isinstance(value, pd.Series):
        if not isinstance(value.dtype, pd.ArrowDtype):
            return value
        return pd.Series(convert_to_pandas(value.array.__arrow_array__()), value.index, name=value.name)
    if value is None or callable(value) or isinstance(value, np.ndarray | str | float | int | list | tuple | dict):
        return value
    import narwhals  # deferred: pandas input does not need it

    native = narwhals.from_native(value, allow_series=True, pass_through=True)
    if isinstance(native, narwhals.Series):
        return _convert_column(native)
    native = native.collect() if isinstance(native, narwhals.LazyFrame) else native
    if isinstance(native, narwhals.DataFrame):
        table = pd.DataFrame({column.name: _convert_column(column) for column in native.iter_columns()})
        return table.set_axis(index) if index is not None and len(index) == len(table) else table
    return value


def _convert_column(column: Any) -> Any:
    """Return a narwhals Series as an array, without pyarrow, which is optional for Polars."""
    import narwhals

    dtype = column.dtype
    if isinstance(dtype, narwhals.Enum):
        return pd.Categorical(column.to_list(), dtype.categories, ordered=True)
    if isinstance(dtype, narwhals.Categorical) and column.implementation.is_pyarrow():
        return column.to_native().to_pandas().array  # an Arrow dictionary stores the order of an R factor's levels
    if isinstance(dtype, narwhals.Datetime) and dtype.time_zone:
        instants = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.DatetimeIndex(instants, tz="UTC").tz_convert(dtype.time_zone).array
    if isinstance(dtype, narwhals.Date):
        return column.cast(narwhals.Datetime("us")).to_numpy()
    if dtype.is_nested() or isinstance(dtype, narwhals.Int128 | narwhals.UInt128 | narwhals.Unknown):
        return np.fromiter(column.to_list(), dtype=object)
    if (
        dtype.is_integer()
        and 0 < column.null_count() < len(column)
        and max(column.max(), -column.min()) >= MAX_EXACT_INTEGER
    ):
        return pd.array(column.to_list(), "UInt64" if dtype.is_unsigned_integer() else "Int64")
    return column.to_numpy()


def align_rows(values: Any, index: pd.Index, name: str) -> Any:
    """Match a Series or DataFrame to the rows of `index` by label. Without labels, the match is by position."""
    values = convert_to_pandas(values, index)
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(index):
        return values
    if values.index.is_unique and values.index.nlevels == index.nlevels and index.isin(values.index).all():
        return values.loc[index]
    if values.index.equals(pd.RangeIndex(len(values))):
        return values.set_axis(index) if len(values) == len(index) else values
    raise DataError(
        f"The index of {name} does not match the data's: it begins with {listing(values.index[:3])}, and the data's "
        f"with {listing(index[:3])}. Give both the same index, or pass an array to match by position."
    )


def align_columns(values: Any, traits: Sequence[Hashable], name: str) -> Any:
    """Match the columns of a DataFrame to `traits` by name, unless no column has the name of a trait."""
    if not isinstance(values, pd.DataFrame):
        return values
    values, names = values.rename(columns=str), [str(trait) for trait in traits]
    absent = [repr(trait) for trait in names if trait not in values.columns]
    if len(absent) == len(names):
        return values
    if absent:
        raise DataError(f"{name} has no column for {listing(absent)}. Give it a column for each trait.")
    return values[names]
