"""`read`: a table from a file."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.control import require_choice, require_count
from gllvmjax.errors import DataError, import_extra
from gllvmjax.files.cells import MISSING, convert_columns, is_lossless
from gllvmjax.files.grids import END, GridReader
from gllvmjax.files.layout import find_header, name_columns
from gllvmjax.files.streams import HEAD_ROWS, MAX_CELLS, open_text
from gllvmjax.formula.evaluate import unknown_column
from gllvmjax.frames import convert_to_pandas

PARQUET = (".parquet", ".pq")


def read(
    path: str | PathLike[str],
    *,
    sheet: str | None = None,
    header: int | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str = "utf-8",
    missing: str | float | Collection[str | float] = (),
    labels: str | Collection[str] = (),
    columns: Collection[str] = (),
    line_numbers: bool = False,
) -> pd.DataFrame:
    """Read delimited text, a spreadsheet or Parquet. An ambiguous file raises `DataError`, with the line and remedy.

    Args:
        sheet: The worksheet's name. It is needed if several could be meant.
        header: The line with the columns' names, counting from 1, or 0 for none. By default a title is skipped.
        sep: By default whichever of tab, semicolon, bar, comma or space splits the lines alike.
        decimal: "." or ",". By default the cells tell, and a column such as 1,234 that they leave open is an error.
        date_format: For dates or times that have several readings, as in "%d/%m/%y" or "%H:%M".
        encoding: Of text without a byte-order mark, such as "cp1252".
        missing: Further spellings of a missing value. A number, such as -999, also matches -999.0.
        labels: Columns that stay text.
        columns: The names that will be used. They select the sheet and the header, and no other causes an error.
        line_numbers: Index the rows by their lines in the file, so that later messages name those.
    """
    require_choice("decimal", decimal, (None, ".", ","))
    require_count("header", header or 0, least=0)
    path = Path(path).expanduser()
    labels, columns, spellings = map(_list_texts, (labels, columns, missing))
    if path.suffix.lower() in PARQUET:
        table = _read_parquet(path)
    else:
        with open_text(path, encoding, sheet, columns, decimal or ".") as stream:
            reader = GridReader(stream, path, sep)
            line, fields = find_header(reader.read_grid(1, (header or 0) + HEAD_ROWS, set()), path, header, columns)
            mark, named = decimal or ("," if reader.sep == ";" else "."), {k for k, name in enumerate(fields) if name}
            na_values = dict.fromkeys(named, ("", END, *(MISSING if header != 0 else ())))
            is_numeric_date = (date_format or "").replace("%", "").replace(".", "").isalpha()  # such as %Y%m%d
            inferred = set(range(reader.width)) - {k for k in named if fields[k] in labels or is_numeric_date}
            # Keep the types that pandas infers where nothing is lost, and read the other columns again as text.
            for row_count in (HEAD_ROWS, MAX_CELLS, MAX_CELLS):
                body = reader.read_grid(line, row_count, inferred, decimal=mark, na_values=na_values)
                lossy = {k for k in inferred if not is_lossless(body[k].array, reader.has_leading_zeros)}
                if not lossy and len(body) < row_count:
                    break
                inferred -= lossy
        body = name_columns(body, fields, path, reader.sep)
        table = convert_columns(body, mark, decimal, date_format, spellings, labels, columns)
        table = table.dropna(thresh=int(header != 0), ignore_index=not line_numbers)  # a bare matrix keeps empty rows
    if absent := [name for name in labels if name not in table.columns and name not in columns]:
        raise DataError(f"labels={absent[0]!r}: {unknown_column(absent[0], map(str, table.columns))}")
    codes = [*spellings, *pd.to_numeric([text.replace(",", ".") for text in spellings], errors="coerce")]
    return table.mask(table.isin(codes) & (table.dtypes != "bool")) if codes else table


def _list_texts(values: Any) -> list[str]:
    return [] if values is None else list(map(str, [values] if np.isscalar(values) else values))


def _read_parquet(path: Path) -> pd.DataFrame:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    try:
        with path.open("rb") as file:
            stored = parquet.read_table(file)
    except (OSError, arrow.ArrowException) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    table = stored.to_pandas(integer_object_nulls=True) if stored.schema.pandas_metadata else convert_to_pandas(stored)
    return table.reset_index() if any(table.index.names) else table
