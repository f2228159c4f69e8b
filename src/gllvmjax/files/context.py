"""What a formula names beside its data: a tree, a matrix, a pedigree or another table."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from gllvmjax.errors import DataError
from gllvmjax.files.streams import open_text
from gllvmjax.files.tables import read
from gllvmjax.sources.pedigree_table import COLUMNS


def read_context(path: Path, role: str | None, decimal: str | None, encoding: str) -> Any:
    """Return Newick text, a bare array, or a table. `role` is the option of the formula that names the file."""
    if role == "tree":
        with open_text(path, encoding, None, (), ".") as stream:
            return stream.read()
    read_file = partial(read, path, decimal=decimal, encoding=encoding, line_numbers=True)
    if role == "pedigree":
        return read_file(labels=read_file(columns=COLUMNS).columns, columns=COLUMNS)
    header = None
    with suppress(DataError):  # as when R's header has no field for the row names
        bare = read_file(header=0)
        header = bare.index[0]
        is_numeric = bare.select_dtypes("number").shape == bare.shape
        if is_numeric and (role == "loadings" or (len(bare) == bare.shape[1] and pd.notna(bare.iloc[0, 0]))):
            return bare.to_numpy(dtype=float)
    table = read_file(header=header)
    if role is None or table.shape[1] == 1:
        return table.reset_index(drop=True)
    if len(table) == table.shape[1] == table.select_dtypes("number").shape[1]:
        return table.set_axis(table.columns)
    return read_file(header=header, labels=table.columns[0]).set_index(table.columns[0])
