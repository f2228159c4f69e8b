"""Predictors for repeated measurements: lags within a person, and the split into a person's mean and deviation."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.errors import DataError
from gllvmjax.formula.evaluate import unknown_column
from gllvmjax.formula.values import as_numbers, from_column, name_rows
from gllvmjax.frames import as_table

Names = Hashable | Sequence[Hashable]


def lag(data: Any, columns: Names, *, by: Names, time: Hashable, step: float = 1) -> pd.DataFrame:
    """`data` with a column `name.lag` for each: the same person's value `step` earlier, and missing if there is none.

    The rows may be in any order. For dates, `step` is in days.
    """
    table = as_table(data)
    names, people = _names(table, columns), _names(table, by)
    _names(table, time)
    if not np.isfinite(step) or not step:
        raise ValueError(f"step is how far back to look, such as 1, not {step!r}.")
    when = table[time].dt.tz_localize(None) if isinstance(table[time].dtype, pd.DatetimeTZDtype) else table[time]
    times = as_numbers(from_column(when), str(time), table.index) / step
    known = ~np.isnan(times) & table[people].notna().all(axis=1).to_numpy()
    now, before = (
        pd.MultiIndex.from_arrays([*(table[name] for name in people), np.round(times - back, 6)]) for back in (0, 1)
    )
    if (repeated := now.duplicated(keep=False) & known).any():
        raise DataError(
            f"A person has the same '{time}' twice, in {name_rows(table.index, repeated)}. In long data, add the "
            "trait's column to by=."
        )
    earlier = np.append(np.flatnonzero(known), -1)[now[known].get_indexer(before)]
    if not (known & (earlier >= 0)).any():
        raise DataError(
            f"No row has one of the same person exactly {step:g} earlier in '{time}'. Check step=, and round any "
            "times of day to dates, as with .dt.normalize()."
        )
    return table.assign(
        **{
            f"{name}.lag": table[name].iloc[earlier].set_axis(table.index).where(known & (earlier >= 0))
            for name in names
        }
    )


def within_between(data: Any, columns: Names, *, by: Names) -> pd.DataFrame:
    """`data` with two columns for each: `name.mean`, the person's mean, and `name.dev`, the deviation from it."""
    table = as_table(data)
    added: dict[str, Any] = {}
    people = [table[name].to_numpy() for name in _names(table, by)]
    for name in _names(table, columns):
        values = as_numbers(from_column(table[name]), str(name), table.index)
        mean = pd.Series(values).groupby(people).transform("mean").to_numpy()
        added |= {f"{name}.mean": mean, f"{name}.dev": values - mean}
    return table.assign(**added)


def _names(table: pd.DataFrame, given: Any) -> list[Hashable]:
    names = list(given) if isinstance(given, list | tuple | pd.Index) else [given]
    for name in names:
        if name not in table.columns:
            raise DataError(unknown_column(str(name), map(str, table.columns)))
    return names
