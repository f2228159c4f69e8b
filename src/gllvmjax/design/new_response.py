"""Read other values of a response as the design read its own."""

from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Floats
from gllvmjax.design.categories import has_categories, look_up_categories
from gllvmjax.design.design import Design
from gllvmjax.errors import DataError, listing
from gllvmjax.formula.values import as_numbers, from_column, is_text
from gllvmjax.frames import align_rows, convert_to_pandas


def aligned_response(design: Design, given: Any) -> pd.Series | pd.DataFrame:
    """By label where it has labels, and otherwise by position."""
    given = convert_to_pandas(given, design.panel.index)
    index, name = design.panel.index, design.panel.response_name
    columns = list(design.traits) if name is None else [name]
    if isinstance(given, pd.DataFrame) and (absent := [repr(column) for column in columns if column not in given]):
        raise DataError(f"The new response has no column {listing(absent)}.")
    if isinstance(given, pd.Series | pd.DataFrame):
        table = given[columns] if isinstance(given, pd.DataFrame) else given.to_frame()
        table = align_rows(table, index, "the new response")
    else:
        table = pd.DataFrame(np.atleast_1d(given))
    if table.shape != (len(index), len(columns)):
        raise DataError(f"The new response needs the shape {(len(index), len(columns))}, not {table.shape}.")
    values = np.column_stack(
        [as_response_numbers(design, str(column), table.iloc[:, k].set_axis(index)) for k, column in enumerate(columns)]
    )
    if np.isinf(values).any():
        raise DataError("The new response has infinite values.")
    numbers = pd.DataFrame(values, index, columns)
    return numbers if name is None else numbers[name]


def as_response_numbers(design: Design, name: str, column: pd.Series) -> Floats:
    """The labels of a response that was a factor become its numbers. Numbers are unchanged."""
    source, value = design.source, from_column(column)
    memory = next((source.memories.get(node, {}) for node in source.responses if node.label == name), {})
    if has_categories(memory) and is_text(value):
        return look_up_categories(name, value, memory)
    return as_numbers(value, name, column.index)
