"""Open delimited text, or a worksheet, as a seekable stream of delimited text."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date, time
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import webencodings

from gllvmjax.errors import DataError, listing

MAX_FILE_MB = 500
MAX_CELLS = 100_000_000
HEAD_ROWS = 60  # which determine the separator, and hold the header
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")  # calamine reports merged cells of the first three only
ENCODING_REMEDY = "Save it as 'CSV UTF-8', or name its encoding with encoding= (--encoding), such as cp1252 or utf-16."


@contextmanager
def open_text(path: Path, encoding: str, sheet: str | None, names: Collection[str], decimal: str) -> Iterator[TextIO]:
    """A byte-order mark overrides `encoding`. Without `sheet`, the header that has most of `names` selects it."""
    if webencodings.lookup(encoding) is None:
        raise DataError(f"There is no encoding {encoding!r}. Try utf-8, cp1252, cp1250 or utf-16.")
    try:
        with path.open("rb") as opened:
            file = opened if opened.seekable() else io.BytesIO(opened.read(MAX_FILE_MB * 10**6 + 1))
            if file.seek(0, io.SEEK_END) > MAX_FILE_MB * 10**6:
                raise DataError(f"{path} is past the limit of {MAX_FILE_MB} MB. Save it as Parquet.")
            file.seek(0)
            if path.suffix.lower() in WORKBOOKS:
                yield _convert_sheet(file, path, sheet, set(names), decimal)
                return
            codec = webencodings.iter_decode([file.read(3)], encoding)[1].codec_info.name
            file.seek(0)
            yield io.TextIOWrapper(file, codec)
    except UnicodeError as error:
        line = path.read_bytes().decode(codec, "replace").partition("\ufffd")[0].count("\n") + 1
        raise DataError(f"Line {line} of {path} is not {encoding} text. {ENCODING_REMEDY}") from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error


def require_cell_count(cell_count: int, path: Path) -> None:
    if cell_count > MAX_CELLS:
        raise DataError(f"{path} has {cell_count:,} cells or more, and the limit is {MAX_CELLS:,}. Save it as Parquet.")


def _convert_sheet(file: BinaryIO, path: Path, name: str | None, names: set[str], decimal: str) -> TextIO:
    import python_calamine as calamine

    def format_cell(value: Any) -> str:
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", decimal)
        return value.isoformat() if isinstance(value, date | time) else " ".join(str(value).splitlines())

    has_merges = path.suffix.lower() in WORKBOOKS[:3]
    try:
        book = calamine.CalamineWorkbook.from_filelike(file)
        if name is not None and name not in book.sheet_names:
            raise DataError(f"{path} has no sheet {name!r}. It has {listing(map(repr, book.sheet_names))}.")
        visible = [info.name for info in book.sheets_metadata if info.visible == calamine.SheetVisibleEnum.Visible]
        sheets = [book.get_sheet_by_name(key, load_merged_cells=has_merges) for key in ([name] if name else visible)]
    except calamine.CalamineError as error:
        raise DataError(f"{path} is damaged, too large, locked, or not a spreadsheet: {error}") from error
    require_cell_count(max((sheet.height * sheet.width for sheet in sheets), default=0), path)
    heads = {sheet: sheet.to_python(nrows=HEAD_ROWS) for sheet in sheets if sheet.height}
    matches = {sheet: max(len(names & {str(cell).strip() for cell in row}) for row in heads[sheet]) for sheet in heads}
    best = [sheet for sheet, count in matches.items() if count == max(matches.values())]
    if len(best) > 1:
        raise DataError(f"{path} has the sheets {listing(repr(sheet.name) for sheet in best)}. Pass sheet= (--sheet).")
    stream = io.StringIO()
    for sheet in best:
        (top, left), rows = sheet.start or (0, 0), [list(map(format_cell, row)) for row in sheet.to_python()]
        for (first, column), (last, _) in (sheet.merged_cell_ranges or ()) if has_merges else ():
            if first >= top and 0 <= column - left < sheet.width:  # a cell merged down several rows counts for each
                for row in rows[first - top + 1 : last - top + 1]:
                    row[column - left] = rows[first - top][column - left]
        csv.writer(stream, lineterminator="\n").writerows([*[[]] * top, *rows])
    return stream
