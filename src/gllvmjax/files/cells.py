"""Convert a column of text to numbers, logicals or dates where that has one reading, and otherwise to labels."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.errors import DataError
from gllvmjax.files.grids import END
from gllvmjax.formula.dates import parse_unambiguous_dates

# Not pandas' list, which would take a treatment "None" or a genotype "null" for a missing value.
MISSING = {"", ".", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "<NA>", "\\N"}
MISSING |= {"#N/A", "#NV", "#DIV/0!", "#VALUE!", "#NUM!", "#NULL!", "#REF!", "#NAME?"}
_MISSING_NUMBERS = {*map(str.lower, MISSING), "n.a.", "null", "nil", "missing", "-", "--", "–", "—", ".."}
_THOUSANDS = {".": ",", ",": "."}  # for each decimal mark
_NUMBER = {
    mark: re.compile(
        rf"(?a)[-+−]?((\d+|[1-9]\d{{0,2}}([{other}'’ \xa0\u202f]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+−]?\d+)?"
        r"|[-+−]?[Ii]nf"
    )
    for mark, other in _THOUSANDS.items()
}


def is_lossless(column: Any, has_leading_zeros: bool) -> bool:
    """Whether the numbers that pandas read can be neither labels, such as 007 or 1.10, nor thousands, such as 1.200."""
    if column.dtype.kind not in "if":
        return column.dtype == "category"
    values = column.to_numpy()
    fractional = np.abs(head := values[:1000])[np.isfinite(head) & (np.round(head) != head)]
    if not len(fractional):  # whole numbers, which are floats only if some are missing
        is_whole = values.dtype.kind == "i" or (np.round(values) != values).sum() == np.isnan(values).sum() > 0
        return bool(is_whole and not has_leading_zeros and not (np.abs(values) >= 1e15).any())
    proves_mark = (fractional < 1) | (fractional > 1e3) | (fractional.round(3) != fractional)
    return _is_measurement(head) and bool(proves_mark.any())


def _is_measurement(values: np.ndarray) -> bool:
    """Labels such as 1.1 and 1.10 have neither a sign nor a zero after the mark."""
    return bool((((fraction := np.modf(values)[0]) != 0) & (fraction < 0.0999)).any())


def convert_columns(
    body: pd.DataFrame,
    default_mark: str,
    decimal: str | None,
    date_format: str | None,
    missing: Collection[str],
    labels: Collection[str],
    used_names: Collection[str],
) -> pd.DataFrame:
    """Convert the text columns. pandas has read the others with `default_mark`."""
    values = [cells for _, cells in body.items()]
    columns = {k: _Column(cells, missing, labels) for k, cells in enumerate(values) if cells.dtype == "category"}
    marks = {min(column.marks) for column in columns.values() if len(column.marks) == 1}
    floats = {k: cells.to_numpy() for k, cells in enumerate(values) if cells.dtype.kind == "f"}
    whole = [k for k, numbers in floats.items() if not (np.abs(np.modf(numbers[:1000])[0]) > 0).any()]
    # With semicolons, neither mark is usual enough to be assumed.
    marks |= {default_mark} if len(whole) < len(floats) or (not marks and default_mark == ".") else set()
    for k in whole:  # if they were missing in blank rows only, they are integers
        values[k] = floats[k] if np.isnan(floats[k]).any() else floats[k].astype(int)
    for k, column in columns.items():
        converted, name = column.texts, column.cells.name
        with suppress(*[DataError] * bool(used_names and name not in used_names)):  # an unused column stays text
            converted = converted if name in labels else column.convert(decimal, marks, date_format)
        values[k] = pd.Series(converted).infer_objects().array.take(column.codes, allow_fill=True)
    return pd.DataFrame(dict(enumerate(values)), body.index, copy=False).set_axis(body.columns, axis=1)


class _Column:
    """The distinct texts of a column, without those that mean a missing value."""

    def __init__(self, cells: pd.Series, missing: Collection[str], labels: Collection[str]) -> None:
        self.cells, texts = cells, cells.cat.categories.to_numpy()
        is_kept = np.bincount(cells.cat.codes, minlength=len(texts)) > 0
        is_kept &= ~cells.cat.categories.isin([*MISSING, *missing, END])
        self.is_numeric, self.marks = False, set[str]()
        sample = () if cells.name in labels else texts[is_kept][:200]
        if any(regex.fullmatch(text) for text in sample for regex in _NUMBER.values()):
            fits = {mark: np.array(list(map(regex.fullmatch, texts)), bool) for mark, regex in _NUMBER.items()}
            is_number = fits["."] | fits[","]
            # Beside a few numbers, "None" may be a dose of zero, so there it is left for the fit to name.
            tokens = _MISSING_NUMBERS | ({"none"} if is_number.sum() > 5 else set())
            is_token = np.array([text.lower() in tokens for text in texts])
            is_kept &= ~(is_token & (is_number | is_token)[is_kept].all())
            self.is_numeric = 2 * is_number[is_kept].sum() > is_kept.sum()
            self.fits = {mark: mask[is_kept] for mark, mask in fits.items()}
            # The cells that are numbers under one decimal mark only.
            self.proofs = {mark: texts[is_kept & fits[mark] & ~fits[other]] for mark, other in _THOUSANDS.items()}
            self.marks = {mark for mark, proofs in self.proofs.items() if self.is_numeric and len(proofs)}
        self.texts = pd.Series(texts[is_kept], dtype=object)
        self.codes = np.where(is_kept, np.cumsum(is_kept) - 1, -1)[cells.cat.codes]

    def convert(self, decimal: str | None, file_marks: set[str], date_format: str | None) -> Any:
        if date_format and (dates := pd.to_datetime(self.texts, format=date_format, errors="coerce")).notna().any():
            if not self.is_numeric and dates.isna().any():
                raise DataError(f"{self._locate(self.texts[dates.isna().idxmax()])} does not match {date_format!r}.")
            if not self.is_numeric or self.texts.eq(dates.dt.strftime(date_format)).all():
                return dates
        if self.is_numeric and (decimal or len(self.marks) < 2):  # with both marks, a fit names the stray cells
            return self._parse_numbers(decimal or self._find_mark(self.marks or file_marks))
        if all(text.lower() in ("true", "false") for text in self.texts):
            return self.texts.str.lower().eq("true") if len(self.texts) else np.zeros(0)
        return parse_unambiguous_dates(self.texts)

    def _find_mark(self, marks: set[str]) -> str:
        """A cell such as 1,234 takes the decimal mark of other cells. Only a cell such as 1,234.5 proves thousands."""
        for text in self.texts[self.fits["."] & self.fits[","]]:
            for mark, other in _THOUSANDS.items():
                if mark in text and marks != {mark} and not any(mark in proof for proof in self.proofs[other]):
                    conflict = f". {self._locate(self.proofs[other][0])} has the other mark" if self.marks else ""
                    raise DataError(
                        f"{self._locate(text)} may have a decimal mark or a separator of thousands{conflict}. Correct "
                        f"the file, or name its decimal mark: decimal='{mark}' (--decimal {mark}) or decimal='{other}'."
                    )
        return max(marks, default=".")

    def _parse_numbers(self, mark: str) -> Any:
        """The result is text if any cell is not a number, or if conversion would merge distinct labels."""
        table = str.maketrans("−" + mark, "-.", _THOUSANDS[mark] + "'’ \xa0\u202f")
        plain = self.texts.str.translate(table).where(self.fits[mark], self.texts).tolist()
        is_whole = all(text.lstrip("+-").isdigit() for text in plain)
        if not self.fits[mark].all() or (is_whole and max(map(len, plain)) > 15):
            return plain
        numbers = np.array(list(map(int if is_whole else float, plain)))
        if (count := len(set(numbers))) == len(plain) or _is_measurement(numbers):
            return numbers
        return plain if len({re.sub(r"^\+|\.0*$", "", text) for text in plain}) > count else numbers

    def _locate(self, text: str) -> str:
        return f"In '{self.cells.name}', {text!r} on line {(self.cells == text).idxmax()}"
