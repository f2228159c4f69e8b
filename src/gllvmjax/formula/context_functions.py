"""Call a function from `context`, so that its value in a new row does not depend on the other new rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.errors import DataError
from gllvmjax.formula.factors import Memory
from gllvmjax.formula.values import Value


def call_context_function(
    function: Callable[..., Any], args: list[Value], options: dict[str, Value], memory: Memory, label: str
) -> Any:
    """A summary, such as a mean, keeps its training value. A transformation must act on each row separately."""

    def call(values: list[Value]) -> Any:
        return function(*values[: len(args)], **dict(zip(options, values[len(args) :], strict=True)))

    values = [*args, *options.values()]
    if "arguments" not in memory:
        memory["arguments"] = [value.copy() if hasattr(value, "copy") else value for value in values]
        return call(values)
    training_values = memory["arguments"]
    expected = call([value.copy() if hasattr(value, "copy") else value for value in training_values])
    is_column = [np.shape(value)[:1] == np.shape(expected)[:1] != () for value in training_values]
    if not any(is_column) or all(map(_is_equal, values, training_values)):
        return expected if any(map(np.ndim, training_values)) else call(values)
    stacked = call(
        [
            _stack_rows(old, new) if is_stacked else new
            for old, new, is_stacked in zip(training_values, values, is_column, strict=True)
        ]
    )
    result = call(values)
    if not _is_equal(stacked, np.concatenate([np.asarray(expected), np.asarray(result)])):
        raise DataError(
            f"The value of {label} in a row depends on the other rows, so it cannot be computed for new data. "
            "Compute it as a column before the fit, or use scale() or poly(), which store their training values."
        )
    return result


def _stack_rows(old: Value, new: Value) -> Value:
    stacked = np.concatenate([np.asarray(old), np.asarray(new)])
    if isinstance(new, pd.Categorical):
        return pd.Categorical(stacked, old.categories.union(new.categories, sort=False), new.ordered)
    return pd.Series(stacked) if isinstance(new, pd.Series) else stacked


def _is_equal(first: Any, second: Any) -> bool:
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape:
        return False
    if first.dtype.kind in "biuf" and second.dtype.kind in "biuf":
        return bool(np.allclose(first, second, rtol=1e-10, atol=0, equal_nan=True))
    return pd.Series(first.ravel(), dtype=object).equals(pd.Series(second.ravel(), dtype=object))
