"""Find the header in the first rows of a grid, and check the body against it."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from gllvmjax.errors import DataError
from gllvmjax.files.grids import END
from gllvmjax.files.streams import HEAD_ROWS
from gllvmjax.formula.values import name_rows

_NUMBER = re.compile(r"-?[\d.,]*\d")
_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|mean|average)\s*:?")


def find_header(head: pd.DataFrame, path: Path, line: int | None, used_names: Collection[str]) -> tuple[int, list[str]]:
    """Return the body's first line and the header: the first row that fills most columns and has most `used_names`."""
    cells = head.to_numpy(dtype=object)
    if not (is_filled := (cells != "") & (cells != END)).any():
        raise DataError(f"{path} is empty: it has no header and no rows.")
    is_filled[:, 0] = is_filled.any(axis=1)  # R's row names have no name
    is_busy = is_filled[is_filled[:, 0]].mean(axis=0) >= 0.5
    is_wide = 2 * is_filled[:, is_busy].sum(axis=1) > is_busy.sum()
    rows = np.flatnonzero(is_wide)[:3]
    has_number = [any(map(_NUMBER.fullmatch, cells[k])) for k in rows]
    if has_number[1:] == [False, True] and is_filled[rows[0]].sum() < is_filled[rows[1]].sum():
        is_wide[rows[0]] = False  # a title that holds the separator
    row = np.argmax(is_wide * [1 + len(set(used_names).intersection(texts)) for texts in cells])
    if line and not ((row := head.index.get_indexer([line])[0]) >= 0 and is_filled[row, 0]):
        raise DataError(f"Line {line} of {path} is blank or past its end, so it cannot be the header.")
    fields = list(cells[row, : np.argmax(cells[row] == END)])
    if line == 0:
        return 1, [f"X{k + 1}" for k in range(len(fields))]
    numbers = list(filter(_NUMBER.fullmatch, fields))
    is_value = [not name.isdigit() or fields.count(name) > 1 for name in numbers]
    is_value += [name in cells[row + 1 :, k] for k, name in enumerate(fields) if name and name not in numbers]
    if line is None and numbers and any(is_value) and fields not in cells[row + 1 :, : len(fields)].tolist():
        raise DataError(
            f"Line {head.index[row]} of {path} has {numbers[0]!r} where a column's name should be. Add a header row, "
            f"or if this is the header, say so with header={head.index[row]} (--header)."
        )
    return [*head.index, head.index[-1] + 1][row + 1], [" ".join(name.split()) for name in fields]


def name_columns(body: pd.DataFrame, fields: list[str], path: Path, sep: str) -> pd.DataFrame:
    """Return the named columns of the rows that are neither blank nor a repetition of the header."""
    arrays = (cells.array for _, cells in body.items())
    is_filled = np.array([~array.isin(["", END]) if array.dtype == "category" else ~array.isna() for array in arrays])
    is_kept = is_filled.any(axis=0)
    if (body.dtypes == "category").all():  # a repeated header makes every column text
        is_kept &= ~np.all([body[k] == name for k, name in enumerate(fields)], axis=0)
    if not is_kept.any():
        raise DataError(f"{path} has no rows below its header.")
    body, is_filled = (body, is_filled.T) if is_kept.all() else (body[is_kept], is_filled.T[is_kept])
    if sep != "," and is_filled[:, len(fields)].all() and body[0].is_unique:  # R's write.table omits the first name
        fields = ["", *fields]
    if (is_long := is_filled[:, len(fields) :].any(axis=1)).any():
        rows = name_rows(body.index, is_long)
        raise DataError(f"{path} has more fields than its header in {rows}. Name every column, and quote separators.")
    named_count = max((k + 1 for k, name in enumerate(fields) if name), default=1)
    if (is_short := ~body.iloc[:, named_count:].eq(END).to_numpy().any(axis=1)).any():
        rows = name_rows(body.index, is_short)
        raise DataError(f"{path} has fewer fields than its header in {rows}. Complete the rows, and remove any notes.")
    *earlier, last = map(str, body.iloc[-HEAD_ROWS:, is_filled[-1].argmax()])
    if earlier and _TOTAL.fullmatch(last) and not any(map(_TOTAL.fullmatch, [earlier[0], *earlier[:-2]])):
        raise DataError(f"{path} ends in a row of totals: {last!r} in line {body.index[-1]}. Remove or rename it.")
    names = {k: name or f"X{k + 1 if k else ''}" for k, name in enumerate(fields) if name or is_filled[:, k].any()}
    unique_names = [name + "_" * (name != fields[k] and name in fields) for k, name in names.items()]
    return body[list(names)].set_axis(unique_names, axis=1)
