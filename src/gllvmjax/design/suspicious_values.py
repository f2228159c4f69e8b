"""Diagnostics for values that are valid, but look like typing errors or missing-value codes."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Flags, Floats
from gllvmjax.design.design import Note
from gllvmjax.errors import listing
from gllvmjax.families.base import Family

_MISSING_LABELS = {"", "na", "n/a", "n.a", "nan", "null", "missing", "unknown", "?", "-", "-99", "-999", "-9999"}
_LONG_CODES = [10**digits - offset for digits in range(3, 7) for offset in (1, 2, 3, 0.1)]
_LONG_CODES += [777, 888, 7777, 8888, 99.9]
_CODES = np.array([*_LONG_CODES, 77, 88, 97, 98, 99])
_CODES = np.concatenate([_CODES, -_CODES, [-9]])
_ORDINAL_CODES = np.concatenate([_CODES, [9, 8, -1, -2, -7, -8]])
_MIN_MISSING_PROPORTION = 0.05


def normalise_label(label: str) -> str:
    """Remove the differences of case, accents, spacing and outer punctuation."""
    if not label.isascii():
        label = "".join(part for part in unicodedata.normalize("NFKD", label) if not "\u0300" <= part <= "\u036f")
    if label.isalnum():
        return label.casefold()
    return " ".join(label.replace("_", " ").casefold().split()).strip(" ,;:'\"`").rstrip(". ")


def note_labels(labels: Mapping[str, Any]) -> Iterator[Note]:
    """`labels` has the values of each factor, grouping and trait column."""
    similar, missing = [], []
    for name, values in labels.items():
        spellings = defaultdict(list)
        is_numeric = pd.api.types.is_numeric_dtype(values)
        if is_numeric and len(values) and values.min() in (-99, -999, -9999):
            missing += [f"{values.min():g} in '{name}'"] * int((values.unique() < 0).sum() == 1)
        for label in () if is_numeric else values.unique().tolist():
            if isinstance(label, str):
                spellings[normalise_label(label)].append(label)
        similar += [f"{' and '.join(map(repr, group))} in '{name}'" for group in spellings.values() if len(group) > 1]
        suspects = (_MISSING_LABELS - ({"-"} if "+" in spellings else set())) & spellings.keys()
        missing += [f"{spellings[key][0]!r} in '{name}'" for key in sorted(suspects)]
    if similar:
        yield Note(
            "similar_labels",
            len(similar),
            f"These labels differ only by case, spacing or punctuation, and count as different: {listing(similar)}.",
            "If they are the same, spell them alike.",
        )
    if missing:
        yield Note(
            "missing_labels",
            len(missing),
            f"These labels look like missing values, but count as levels: {listing(missing)}.",
            "If they mean that the value is missing, leave those cells empty.",
        )


def note_missing_codes(columns: Iterable[tuple[object, Floats, bool]]) -> Iterator[Note]:
    """Each column is its name, its values and whether it is an ordinal response."""
    codes = [f"{code:g} in '{name}'" for name, *column in columns for code in _find_codes(*column)]
    if codes := list(dict.fromkeys(codes)):
        yield Note(
            "missing_codes",
            len(codes),
            f"These values look like missing-value codes, but count as numbers: {listing(codes)}.",
            "If they are codes, leave those cells empty, or name them with missing= when you read the file.",
        )


def _find_codes(values: Any, is_ordinal: Any) -> Floats:
    """Conventional codes that lie far outside the range of the other values."""
    codes = _ORDINAL_CODES if is_ordinal else _CODES
    if np.fmin.reduce(values) not in codes and np.fmax.reduce(values) not in codes:
        return codes[:0]
    is_code = np.isin(values, codes)
    others = values[~is_code & ~np.isnan(values)]
    if not len(others):
        return codes[:0]
    candidates, counts = np.unique(values[is_code], return_counts=True)
    distance = np.maximum(candidates - others.max(), others.min() - candidates)
    if is_ordinal:
        return candidates[distance >= 2]
    # A single 99 is an ordinary value of a skewed variable, unless the others are all much smaller.
    ratio = np.where((np.abs(candidates) < 100) & (counts == 1), 10, 3)
    is_only_negative = (candidates <= -9) & (others.min() >= 0) & (len(others) >= 20)
    return candidates[is_only_negative | ((distance > ratio * np.ptp(others)) & (np.ptp(others) > 0))]


def note_absent_zeros(y: Floats, observed: Flags, families: Sequence[Family]) -> Iterator[Note]:
    """Community tables often leave a cell empty, or omit its row, where a species was absent."""
    if observed.all():
        return
    has_zeros = np.array([not family.is_ordinal and np.all(family.limits(np.ones(1))[0] == 0) for family in families])
    is_missing = ~observed[:, has_zeros]
    if is_missing.sum() > _MIN_MISSING_PROPORTION * is_missing.size and np.all(y[:, has_zeros] != 0, where=~is_missing):
        yield Note(
            "absent_zeros",
            int(is_missing.sum()),
            f"No response is zero, and {is_missing.sum():,} of {is_missing.size:,} are missing and left out.",
            "If a missing count means that none was found, replace it with zero, as with data.fillna(0).",
        )
