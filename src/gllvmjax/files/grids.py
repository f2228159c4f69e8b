"""Split a stream into a grid of cells with pandas. The grid's index is the line numbers."""

import io
import re
import unicodedata
import warnings
from collections import Counter, deque
from collections.abc import Set
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from gllvmjax.errors import DataError
from gllvmjax.files.streams import ENCODING_REMEDY, HEAD_ROWS, require_cell_count
from gllvmjax.threads import GLOBAL_STATE_LOCK

END = "\x01"  # an extra field at the end of each line, without which pandas would pad a short line silently
_INVISIBLE = str.maketrans("", "", "\ufeff\u200b\u200e\u200f\x1a")


class GridReader(io.TextIOBase):
    """The stream that pandas reads: the file's lines, each with the field `END`."""

    def __init__(self, stream: TextIO, path: Path, sep: str | None) -> None:
        self._stream, self._path, self.has_leading_zeros, self._line_count = stream, path, False, 0
        stream.seek(0)
        head = "".join(islice(filter(str.strip, stream), 2 * HEAD_ROWS)).lstrip("\ufeff")
        lines = re.sub(r'(?<![^\n,;\t| ])"(?:[^"]++|"")*+"', "_", head).split("\n")  # without the quoted cells
        self.sep = "\t" if sep in ("tab", r"\t") else sep or _find_separator([line.strip(" ") for line in lines])
        if len(self.sep) != 1 or self.sep in '"\r\n' or not self.sep.isascii():
            raise DataError(f"The separator is one character, such as ';', or 'tab', not {self.sep!r}.")
        self.width = 3 + max(len(line.split()) if self.sep == " " else line.count(self.sep) for line in lines)

    def read(self, size: int | None = -1) -> str:
        text = self._stream.read(2**18) + self._stream.readline()
        if "\0" in text:
            self._stream.seek(0)
            number = next(number for number, line in enumerate(self._stream, 1) if "\0" in line)
            raise DataError(f"Line {number} of {self._path} has a NUL character. Remove it. Or: {ENCODING_REMEDY}")
        codes = np.frombuffer(f"\n{text}".encode(), np.uint8)
        is_field_start = (codes[:-2] <= ord(",")) | (codes[:-2] == ord(self.sep))
        self.has_leading_zeros |= bool((is_field_start & (codes[1:-1] == ord("0")) & (codes[2:] - ord("0") < 10)).any())
        marked = (text + "\n" * (text[-1:] not in "\n")).replace("\n", f"{self.sep}{END}\n")
        self._line_count += (len(marked) - len(text)) // 2
        require_cell_count(self._line_count * (self.width - 2), self._path)
        return marked

    def read_grid(self, first_line: int, row_count: int, inferred: Set[int], **options: Any) -> pd.DataFrame:
        """pandas infers the type of the columns `inferred`, with its `options`. Text becomes categorical."""
        self._stream.seek(0)
        deque(islice(self._stream, first_line - 1), maxlen=0)
        columns, sep, self._line_count = range(self.width), self.sep, 0
        options |= {"sep": sep, "names": columns, "index_col": False, "nrows": row_count, "keep_default_na": False}
        dtypes = dict.fromkeys(set(columns) - inferred, object)
        try:
            with GLOBAL_STATE_LOCK, warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                grid = pd.read_csv(self, dtype=dtypes, skipinitialspace=True, **options)
        except pd.errors.ParserError as error:
            is_quote, offset = "inside string" in str(error), int([0, *re.findall(r" (\d+)(?:,|$)", str(error))][-1])
            cause = "a quote that is never closed" if is_quote else "more fields than its header"
            raise DataError(f"{self._path} has {cause} near line {first_line - 1 + offset + is_quote}.") from error
        cells = {k: values.array for k, values in grid.items()}
        line_counts, has_whole_rows = np.ones(len(grid), dtype=int), np.zeros(len(grid), dtype=bool)
        for k in (k for k in columns if k not in inferred or infer_dtype(cells[k]) == "string"):
            codes, levels = cells[k].factorize()
            texts = [*levels.tolist(), ""]  # a missing cell has the code -1
            if END + "\n" in (joined := "".join(texts)):
                texts = [text.replace(f"{sep}{END}\n", "\n") for text in texts]
                counts = [(cell.count("\n"), cell.count(sep), cell.count(sep, cell.rfind("\n"))) for cell in texts]
                (ends, total, last), per_row = np.array(counts)[codes].T, grid.eq(END).to_numpy().argmax(axis=1) - 1
                line_counts += ends
                has_whole_rows |= (ends * total > 0) & (total == ends * per_row) & (last == k)
            if not joined.isascii() or "\x1a" in joined:
                texts = [unicodedata.normalize("NFC", text).translate(_INVISIBLE) for text in texts]
            index, levels = pd.factorize(np.array(list(map(str.strip, texts)), dtype=object))
            cells[k] = pd.Categorical.from_codes(index[codes], pd.Index(levels, dtype=object), validate=False)
        lines = pd.Index(np.cumsum(line_counts) - line_counts + first_line, name="line")
        if has_whole_rows.any():  # which a pair of stray quotes, such as ditto marks, has enclosed in one cell
            raise DataError(f"{self._path} has a stray quote on line {lines[has_whole_rows][0]}. Remove it.")
        return pd.DataFrame(cells, lines, copy=False)


def _find_separator(lines: list[str]) -> str:
    """The one that gives the most lines the same number of fields. On a tie, a comma is a decimal mark."""

    def count_agreeing(pattern: str) -> int:
        counts = Counter(len(re.findall(pattern, line)) for line in lines if line)
        return max((total for count, total in counts.items() if count and total >= counts[0]), default=0)

    sep = max("\t;|,", key=lambda sep: count_agreeing(re.escape(sep)))
    return sep if count_agreeing(re.escape(sep)) else " " if count_agreeing(" +") else ","
