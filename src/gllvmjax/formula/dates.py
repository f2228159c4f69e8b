"""Dates and times: their spellings as text, and their values as numbers of days."""

import re
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Floats

_DAY, _MONTH, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"(?:1[5-9]|2[01])\d\d"
_MONTH_NAME = (
    r"(?:jan(?:uary?)?|feb(?:ruary?)?|m[aä]r(?:ch|z)?|apr(?:il)?|ma[yi]|jun[ei]?|jul[yi]?|aug(?:ust)?"
    r"|sep(?:t|tember)?|o[ck]t(?:ober)?|nov(?:ember)?|de[cz](?:ember)?)\.?"
)
_CLOCK = r"\d\d?:[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_TIME = rf"(?:[T ]+{_CLOCK})?"
# The spellings with a four-digit year, which a reader may convert.
ISO_DATE = re.compile(rf"(?i){_YEAR}[-/.]\d\d?[-/.]\d\d?{_TIME}(?: ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?")
NAMED_DATE = re.compile(rf"(?i)(?:{_DAY}\.?[- ]?{_MONTH_NAME}|{_MONTH_NAME} {_DAY},?)[- ]?{_YEAR}{_TIME}")
NUMERIC_DATE = re.compile(rf"(?i){_DAY}[-/.]{_DAY}[-/.]{_YEAR}{_TIME}")
_OTHER_SPELLINGS = (
    rf"(?:{_DAY}[-/.]{_DAY}[-/.]\d\d|\d\d[-/]{_MONTH}[-/]{_DAY}){_TIME}",
    rf"(?:[a-z]+, )?(?:{_DAY}(?:st|nd|rd|th|\.)?[- ]?{_MONTH_NAME}|{_MONTH_NAME} {_DAY},)"
    rf"(?:[-, ]*\d\d(?:\d\d)?)?{_TIME}",
    rf"{_MONTH_NAME}[- ]\d\d(?:\d\d)?|{_YEAR}[-/](?:0[1-9]|1[0-2])|{_MONTH}/{_YEAR}|[0-3]\d/[0-3]\d",
    rf"(?:-?\d+ days?,? \+?)?{_CLOCK}|\d+ days",
)
ANY_DATE_OR_TIME = re.compile(
    "|".join([*(pattern.pattern[4:] for pattern in (ISO_DATE, NAMED_DATE, NUMERIC_DATE)), *_OTHER_SPELLINGS]), re.I
)


def count_days(times: pd.Series, reference: pd.Series | None = None) -> Floats:
    """Return the days since 1970, in the time zone of the column `reference`, which is `times` by default.

    Where `reference` holds only midnights the days are calendar days, so that a change of clocks leaves them whole.
    """
    reference = times if reference is None else reference
    zone: Any = reference.dt.tz
    if zone is not None:
        is_naive = times.dt.tz is None
        times = times.dt.tz_localize(zone, np.zeros(len(times), bool), "shift_forward") if is_naive else times
        times = times.dt.tz_convert(zone)
    if zone is None or reference.dropna().dt.normalize().equals(reference.dropna()):
        times, zone = times.dt.tz_localize(None), None
    return ((times - pd.Timestamp("1970-01-01", tz=zone)) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)


def parse_iso_dates(text: pd.Series) -> pd.Series:
    """Text that is not an ISO 8601 date gives NaT. Several UTC offsets are converted to UTC."""
    offsets = set(re.findall(r"(?m):\d\d(?:\.\d+)? ?(Z|UTC|[-+][\d:]+|)$", "\n".join(map(str, text.dropna()))))
    return pd.to_datetime(text, format="ISO8601", errors="coerce", utc=len(offsets) > 1)


def require_iso_dates(text: pd.Series) -> pd.Series:
    """Return the dates of `parse_iso_dates`, or raise `ValueError` for the first text that is not a date."""
    dates = parse_iso_dates(text)
    if (is_invalid := dates.isna() & text.notna()).any():
        raise ValueError(f"{text[is_invalid].iloc[0]!r} is not a date such as '2020-02-13'")
    return dates


def parse_unambiguous_dates(text: pd.Series) -> pd.Series:
    """Return dates if every text has a four-digit year and the column has one valid reading, and otherwise `text`."""
    readings = []
    if all(map(ISO_DATE.fullmatch, text)):
        readings = [parse_iso_dates(text)]
    elif all(map(NAMED_DATE.fullmatch, text)):
        readings = [pd.to_datetime(text, format="mixed", errors="coerce")]
    elif all(map(NUMERIC_DATE.fullmatch, text)):
        orders = (r"\3-\2-\1", r"\3-\1-\2")
        readings = [parse_iso_dates(text.str.replace(r"^(\d+)\D(\d+)\D(\d+)", order, regex=True)) for order in orders]
    valid = [dates for dates in readings if dates.notna().all()]
    return valid[0] if valid and valid[0].equals(valid[-1]) else text
