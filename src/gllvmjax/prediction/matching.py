"""Match the columns, labels and rows of new data to those of the training data."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype, is_timedelta64_dtype

from gllvmjax.arrays import Codes, combine_codes
from gllvmjax.design.suspicious_values import normalise_label
from gllvmjax.errors import DataError, listing
from gllvmjax.formula.comparisons import format_labels
from gllvmjax.formula.dates import parse_iso_dates
from gllvmjax.formula.factors import recode_factor
from gllvmjax.formula.values import infer_dtype, level_label, mask_empty_text
from gllvmjax.notifications import emit_warning


def match_dtypes(table: pd.DataFrame, training: pd.DataFrame, responses: Collection[str]) -> pd.DataFrame:
    """Give dates the time zone of the training data, and factors their levels, whichever rows `table` has."""
    converted = {}
    for name in training.columns.intersection(table.columns) if table.columns.is_unique else ():
        old, new = infer_dtype(training[name]), table[name]
        is_number = is_numeric_dtype(new) and not is_bool_dtype(new) and name not in responses
        if is_number and old.dtype.kind == "O" and not _holds_numbers(pd.Index(old)):
            converted[name] = new = _spell_numbers(name, pd.Index(old).dropna().unique(), new)
        if is_datetime64_any_dtype(old):
            converted[name] = _match_dates(name, old, infer_dtype(new))
        elif is_timedelta64_dtype(old) and is_numeric_dtype(new) and new.notna().any():
            raise DataError(f"The fit's '{name}' holds durations, so the new one needs them too: pandas.to_timedelta.")
        elif is_numeric_dtype(old) and new.dtype.kind in "mM":
            raise DataError(f"The new '{name}' holds dates or durations, but the fit's holds numbers. Convert it.")
        elif is_bool_dtype(old) and is_number and new.dropna().isin([0, 1]).all():
            converted[name] = new.astype("boolean")
        elif isinstance(old.dtype, pd.CategoricalDtype):
            factor = recode_factor(mask_empty_text(new), old.cat.categories, old.cat.ordered)
            # The numbers of simulate() stand for the levels of a response, and are not labels.
            if not (name in responses and len(factor.categories) > len(old.cat.categories)):
                converted[name] = factor
    return table.assign(**converted) if converted else table


def _spell_numbers(name: str, levels: pd.Index, numbers: pd.Series) -> pd.Series:
    """Return the training label, such as "007", that each number stands for, or else the number as text."""
    index = find_levels(pd.Index(numbers), levels, name)
    return pd.Series(np.where(index < 0, format_labels(numbers), format_labels(levels)[index]), numbers.index)


def _match_dates(name: str, old: pd.Series, new: pd.Series) -> pd.Series:
    """A date counts its days from 1970, so a plain number would be read as a date too."""
    if is_numeric_dtype(new) and new.notna().any():
        raise DataError(f"The fit's '{name}' holds dates, so the new one needs dates such as 2024-05-31.")
    dates = new if is_datetime64_any_dtype(new) else parse_iso_dates(new.astype(object))
    if (dates.isna() & new.notna()).any():
        return new  # other text may be the label of a new level
    if old.dt.tz is None or dates.dt.tz is not None:
        return dates.dt.tz_convert(old.dt.tz) if old.dt.tz else dates.dt.tz_localize(None)
    return dates.dt.tz_localize(old.dt.tz, np.zeros(len(dates), dtype=bool), "shift_forward")


def number_labels(old: pd.Index, new: pd.Index, name: str) -> Codes:
    """Number the labels of `old` and then of `new`. They match as they print, and text matches an equal number."""
    old_labels, new_labels = format_labels(old), format_labels(new)
    known = dict.fromkeys(old_labels)
    if unknown := [label for label in dict.fromkeys(new_labels) if label is not None and label not in known]:
        is_numeric = any(_holds_numbers(labels) for labels in (old, new))
        spellings: dict[str, list[str]] = {}
        for label in filter(None, known):
            spellings.setdefault(_get_canonical_label(label), []).append(label)
        similar = {label: spellings[key] for label in unknown if (key := _get_canonical_label(label)) in spellings}
        pairs = listing(f"{label!r} and {' or '.join(map(repr, known))}" for label, known in similar.items())
        if is_numeric and any(len(known) > 1 for known in similar.values()):
            raise DataError(f"The new '{name}' is numeric, which confuses the labels {pairs}. Pass it as text.")
        if is_numeric:
            new_labels = np.array([similar.get(label, [label])[0] for label in new_labels], dtype=object)
        elif similar:
            emit_warning(f"In '{name}', these new and fitted labels are similar, but count as different: {pairs}.")
    return pd.factorize(np.concatenate([old_labels, new_labels]), use_na_sentinel=False)[0]


def find_levels(labels: pd.Index, levels: pd.Index, name: str) -> Codes:
    """Return the index of each label in `levels`, or -1."""
    codes = number_labels(levels, labels, name)[len(levels) :]
    return np.where((codes < len(levels)) & ~labels.isna(), codes, -1)


def _holds_numbers(labels: pd.Index) -> bool:
    dtype = labels.categories.dtype if isinstance(labels, pd.CategoricalIndex) else labels.dtype
    return is_numeric_dtype(dtype) or is_bool_dtype(dtype)


def _get_canonical_label(label: str) -> str:
    if label[:1].isalpha():
        return normalise_label(label)
    try:
        return str(int(label)) if label.strip().isdecimal() else level_label(float(label))
    except ValueError:
        return normalise_label(label)


def find_training_rows(table: pd.DataFrame, training: pd.DataFrame, responses: Collection[str]) -> Codes:
    """Return the training row that has each new row's index and values, some responses included, or else -1."""
    if not (table.columns.is_unique and training.index.nlevels == table.index.nlevels):
        return np.full(len(table), -1)
    shared = [name for name in training if name in table]
    is_response = np.isin(shared, list(responses))
    if not is_response.any():
        return np.full(len(table), -1)
    new, old = (frame[shared].to_numpy(dtype=object) for frame in (table, training))
    is_missing = pd.isna(new)
    new, old = np.where(is_missing, None, new), np.where(pd.isna(old), None, old)
    if training.index.is_unique:
        index = training.index.get_indexer(table.index)
    else:  # the values tell the rows of one label apart: all of them, or else those other than the responses
        stacked = np.vstack([old, new]).T
        codes = [
            pd.factorize(values, use_na_sentinel=False)[0] for values in (training.index.append(table.index), *stacked)
        ]
        index = np.full(len(table), -1)
        for is_key in (~is_response, np.ones_like(is_response)):
            keys = combine_codes(*(key for key, keep in zip(codes, [True, *is_key], strict=True) if keep))
            first = pd.Series(np.arange(len(old)), keys[: len(old)]).groupby(level=0).first()
            index = first.reindex(keys[len(old) :]).fillna(pd.Series(index, keys[len(old) :])).to_numpy(int)
    is_equal = new == old[index]
    is_identified = (is_equal & ~is_missing)[:, is_response].any(axis=1) | is_equal[:, is_response].all(axis=1)
    return np.where((is_equal | (is_missing & is_response)).all(axis=1) & is_identified, index, -1)
