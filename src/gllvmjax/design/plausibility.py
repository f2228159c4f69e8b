"""Refuse columns whose literal meaning is probably not the intended one: numbers or dates as text, rounded ids."""

import re

import numpy as np
import pandas as pd

from gllvmjax.ambiguity import refuse_ambiguous
from gllvmjax.errors import listing
from gllvmjax.formula.dates import ANY_DATE_OR_TIME
from gllvmjax.formula.values import describe_stray_text, name_rows
from gllvmjax.frames import MAX_EXACT_INTEGER

_NUMBER_LIKE = re.compile(r"[<>~(]?\s*[-+−]?[$€£]?(\d[\d.,' ]*|[.,]\d+)([eE][-+]?\d+)?\s*[-%$€£)]?")
_WITH_UNIT = re.compile(r"[-+−]?\d+([.,]\d+ ?| )[^\W\d]{1,4}(/\w+)?|[-+−]?[\d.,]+ ?°\w?")
_ROUNDED_ID = re.compile(r"\d([.,]\d{1,5})?E\+1[1-9]")  # how a spreadsheet saves a number of over 11 digits
_MAX_NUMBERED_LEVELS = 12
_MIN_SATURATED_ROWS = 20
_SATURATED_PROPORTION = 0.9


def check_text_covariate(factor: pd.Categorical, label: str, index: pd.Index) -> None:
    """A column of numbers, dates or times that is stored as text must not become a factor unnoticed."""
    levels = pd.Series(factor.categories.astype(str), dtype=object)
    text = pd.Series(np.asarray(factor, dtype=object))
    as_factor = f"If it is a factor, write factor({label})."

    def match_levels(pattern: re.Pattern[str]) -> np.ndarray | None:
        """The levels that match, if they are most levels or cover most rows: one word may fill many cells."""
        is_match = np.array([bool(pattern.fullmatch(level.strip())) for level in levels])
        return is_match if max(is_match[factor.codes].mean(), is_match.mean()) > 0.5 else None

    is_dilution = levels.str.fullmatch(r"1:\d+").all()
    if len(levels) > 2 and not is_dilution and (is_date := match_levels(ANY_DATE_OR_TIME)) is not None:
        cells = ~is_date[factor.codes]
        exceptions = f" It also has {listing(map(repr, levels[~is_date]), 4)} in {name_rows(index, cells)}."
        refuse_ambiguous(
            f"'{label}' holds dates or times as text, such as {levels[is_date].iloc[0]!r}, so each of its "
            f"{len(levels):,} values would get a coefficient.{exceptions * bool(cells.any())} Give every cell one "
            "format, and name that with gj.read(..., date_format='%d/%m/%y') (--date-format), or convert the column "
            f"with pandas.to_datetime or pandas.to_timedelta. {as_factor}"
        )
    elif match_levels(_NUMBER_LIKE) is not None or (
        len(levels) > _MAX_NUMBERED_LEVELS and match_levels(_WITH_UNIT) is not None
    ):
        numbers = pd.to_numeric(levels, errors="coerce")
        if numbers.isna().any():
            cause = describe_stray_text(text, numbers.isna().to_numpy()[factor.codes], index)
            is_binned = len(levels) <= _MAX_NUMBERED_LEVELS and levels.str.match(r"\s*[<>]").any()
            if is_binned and 2 * numbers.notna().sum() < len(levels):  # classes such as "<5" and ">20"
                return
        elif numbers.duplicated().any():
            spellings = " and ".join(map(repr, levels[numbers == numbers[numbers.duplicated()].iloc[0]]))
            cause = f"it has {spellings}, which are equal as numbers. If they are equal, write as.numeric({label})."
        elif len(levels) > _MAX_NUMBERED_LEVELS:
            cause = f"it is stored as text. Write as.numeric({label})."
        else:
            return
        refuse_ambiguous(f"'{label}' looks numeric, but {cause} {as_factor}")


def check_level_count(factor: pd.Categorical, label: str) -> None:
    """A factor with about one level for each row leaves nothing to estimate a variance or another effect from."""
    level_count, row_count = len(factor.categories), len(factor)
    if row_count >= _MIN_SATURATED_ROWS and level_count >= _SATURATED_PROPORTION * row_count:
        refuse_ambiguous(
            f"'{label}' has {level_count:,} levels in {row_count:,} rows, so as a fixed factor it fits each row "
            f"exactly. If it identifies the rows, remove it or write (1 | {label}). If it is a measurement, convert "
            "it to numbers."
        )


def check_identifiers(labels: pd.Index, label: str) -> None:
    """Long ids lose digits in a float column or a spreadsheet, which merges distinct levels."""
    if pd.api.types.is_float_dtype(labels):
        sizes = np.abs(labels.dropna().to_numpy(float))
        if (sizes >= MAX_EXACT_INTEGER).any() and np.isfinite(sizes).all():
            refuse_ambiguous(
                f"'{label}' holds ids such as {sizes.max():.0f} as floating-point numbers, which keep only 15 digits, "
                "so distinct ids may have merged. Read the column as text, or with gj.read."
            )
    elif not pd.api.types.is_numeric_dtype(labels):
        texts = (level for level in labels.unique().tolist() if isinstance(level, str) and "E+" in level)
        rounded = list(filter(_ROUNDED_ID.fullmatch, texts))
        if rounded:
            refuse_ambiguous(
                f"'{label}' has ids such as {rounded[0]!r}, which a spreadsheet has rounded, so distinct ids may have "
                "merged. Export the original column as text."
            )
