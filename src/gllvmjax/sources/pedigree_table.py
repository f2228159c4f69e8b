"""Find the individuals and their parents in a pedigree table, as herd books and other packages write it."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_numeric_dtype

from gllvmjax.ambiguity import refuse_ambiguous
from gllvmjax.arrays import Codes
from gllvmjax.errors import DataError, listing
from gllvmjax.frames import MAX_EXACT_INTEGER, convert_to_pandas
from gllvmjax.sources.relation import as_text

COLUMNS = ["id", "sire", "dam"]
_ROLE_NAMES = {
    "id": r"(?:animal|individual|indiv|ind|offspring|progeny|subject)(?:id)?|i?id",
    "sire": r"(?:id)?(?:sire|father|dad|paternal|fa|pat|parent1|par1|vater)(?:id)?",
    "dam": r"(?:id)?(?:dam|mother|mum|mom|maternal|mo|mat|parent2|par2|mutter)(?:id)?",
}
_ROW_NUMBER_NAMES = r"|x|unnamed0|index|1"
_OTHER_NAMES = r"sex|gender|year|birthyear|yob|cohort|born|dob|birthdate|generation|gen"
UNKNOWN_PARENT = re.compile(
    r"(?i)0*|-\d+|[-.*?–—]+|#?n[/.]?a\.?|<na>|nan|null|none|nil|missing|unk(?:nown)?\.?|not known"
)
_REMEDY = "Name the three columns id, sire and dam."


def select_pedigree_columns(pedigree: Any) -> pd.DataFrame:
    """Return the columns `COLUMNS`: by their names where those are conventional, and otherwise the first three."""
    table = convert_to_pandas(pedigree)
    table = pd.DataFrame(table if is_list_like(table) else [])
    if list(table.columns) == COLUMNS and not table.empty:
        return table
    if table.index.name is not None and table.index.name not in table.columns:
        has_id = any(re.fullmatch(_ROLE_NAMES["id"], _simplify_name(name)) for name in table.columns)
        table = table if has_id else table.reset_index()
    if table.shape[1] < 3 or table.empty:
        raise DataError("A pedigree is a table with three columns: the individual and its two parents.")
    names = [_simplify_name(name) for name in table.columns]
    matches = {
        role: [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]
        for role, pattern in _ROLE_NAMES.items()
    }
    has_row_numbers = len(names) > 3 and isinstance(table.columns[0], str) and re.fullmatch(_ROW_NUMBER_NAMES, names[0])
    candidates = list(range(int(bool(has_row_numbers)), len(names)))
    if len(matches["sire"]) == len(matches["dam"]) == 1:
        parents = sorted([*matches["sire"], *matches["dam"]])
        others = [*matches["id"], *(index for index in candidates if index not in parents)]
        # Of several candidates, the individuals' column is the one that lists the most parents.
        parent_labels = as_text(table.iloc[:, parents].to_numpy().ravel()).difference(["", "0"])
        indices = [max(others, key=lambda index: _rank_id_column(table.iloc[:, index], parent_labels)), *parents]
    else:
        indices = candidates[:3]
        _check_positional_columns(
            table.iloc[:, indices], is_doubtful=len(candidates) > 3 or len(matches["sire"] + matches["dam"]) == 1
        )
    return table.iloc[:, indices].set_axis(COLUMNS, axis=1)


def _simplify_name(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name)).casefold()


def _rank_id_column(column: pd.Series, parent_labels: pd.Index) -> tuple[bool, int]:
    labels = as_text(column)
    return labels.nunique() > 0.9 * len(labels), int(parent_labels.isin(labels).sum())


def _check_positional_columns(table: pd.DataFrame, is_doubtful: bool) -> None:
    ids, *parents = (as_text(column) for _, column in table.items())
    header = [str(name) for name in table.columns if isinstance(name, str)]
    if repeated := [name for name in header if any(name in labels for labels in (ids, *parents))]:
        refuse_ambiguous(
            f"The pedigree's header has {repeated[0]!r}, which is also an individual, so its first row may have been "
            "read as the header. Add the header row id,sire,dam."
        )
    for name, labels in zip(table.columns[1:], parents, strict=True):
        known = pd.Index([label for label in labels.unique() if not UNKNOWN_PARENT.fullmatch(label)], dtype=object)
        is_sex = len(known) > 0 and known.str.casefold().isin(["m", "f", "male", "female", "u"]).all()
        is_named = any(re.fullmatch(pattern, _simplify_name(name)) for pattern in _ROLE_NAMES.values())
        is_unlisted = len(known) > 0 and not known.isin(ids).any()
        if re.fullmatch(_OTHER_NAMES, _simplify_name(name)) or (
            is_unlisted and (is_sex or (is_doubtful and not is_named))
        ):
            refuse_ambiguous(
                f"The pedigree's column {name!r} would be read as a parent, but does not look like one: it holds "
                f"{listing(map(repr, known), 3)}. {_REMEDY}"
            )


def read_pedigree(pedigree: Any) -> tuple[pd.Index, Codes]:
    """Return every label, followed by the parents that have no row; and the indices of the parents, or -1."""
    table = select_pedigree_columns(pedigree)
    if (table.select_dtypes("floating").abs() >= MAX_EXACT_INTEGER).any(axis=None):
        refuse_ambiguous(
            "The pedigree holds ids of over 15 digits as floating-point numbers, so distinct ids may have merged. "
            "Read its columns as text, or with gj.read."
        )
    text = pd.DataFrame({k: as_text(table.iloc[:, k]) for k in range(3)})
    _check_numeric_parents(table, text[0])
    text = text[(text != "").any(axis=1)]
    if (is_unnamed := text[0] == "").any():
        raise DataError(
            f"The pedigree has parents but no individual in rows {listing(table.index[text.index[is_unnamed]])}. "
            "Fill in their ids, or remove those rows."
        )
    unlisted = pd.Index(text[[1, 2]].to_numpy().ravel()).difference(text[0])
    unknown = [label for label in unlisted if UNKNOWN_PARENT.fullmatch(label)]
    text[[1, 2]] = text[[1, 2]].mask(text[[1, 2]].isin(unknown), "")
    text = text.drop_duplicates()
    if (is_repeated := text[0].duplicated()).any():
        raise DataError(
            f"The pedigree gives {listing(list(map(repr, text[0][is_repeated])))} different parents in two rows. "
            "Keep one row for each individual."
        )
    founders = unlisted.difference(unknown)
    _check_founders(founders, text)
    labels = pd.Index([*text[0], *founders], dtype=object)
    parents = np.column_stack([labels.get_indexer(text[k]) for k in (1, 2)])
    return labels, np.vstack([parents, np.full((len(founders), 2), -1)])


def _check_numeric_parents(table: pd.DataFrame, ids: pd.Series) -> None:
    """If the ids are text such as 1.1 and 1.10, a parent that was read as a number could be either."""
    if is_numeric_dtype(table["id"]):
        return
    numbers = pd.to_numeric(ids.drop_duplicates(), errors="coerce").dropna()
    for name, parents in table.select_dtypes("number").items():
        if len(spellings := ids[numbers.index[numbers.duplicated(keep=False) & numbers.isin(parents)]]):
            refuse_ambiguous(
                f"The pedigree has the ids {listing(map(repr, spellings))}, which are equal as numbers, and its {name} "
                "column holds numbers. Read all three columns as text, as with gj.read(path, labels=[...])."
            )


def _check_founders(founders: pd.Index, text: pd.DataFrame) -> None:
    """A parent without a row may be a code for an unknown one, or a misspelling of one that has a row."""
    if founders.empty:
        return
    remedy = "If it means unknown, write 0 or leave the cell empty. If it is an individual, give it a row."
    if len(suspects := founders.intersection(text[1][text[1] == text[2]])):
        raise DataError(
            f"In the pedigree, {listing(list(map(repr, suspects)))} is both parents of someone, and has no row of its "
            f"own. {remedy}"
        )
    numbers = pd.to_numeric(pd.Series([*founders, *text[0]], dtype=object), errors="coerce")
    for label, number in zip(founders, numbers, strict=False):
        is_code = re.fullmatch(
            r"9{2,}[89]?|(?i:x+|u|n\.?d\.?|wild|founder|base|no(?:t|ne)?[ _].*|.*unknown.*|un(?:recorded|assigned))",
            label,
        )
        if is_code and not (numbers - number).abs().between(1, 10).any():
            refuse_ambiguous(f"In the pedigree, the parent {label!r} has no row, and looks like a code. {remedy}")
    if numbers.isna().sum() == 1 and np.isnan(numbers[: len(founders)]).any():
        label = founders[np.argmax(np.isnan(numbers[: len(founders)]))]
        refuse_ambiguous(f"In the pedigree, the parent {label!r} has no row, and every other id is a number. {remedy}")
    listed = {_simplify_label(label): label for label in text[0]}
    for label in founders:
        if similar := listed.get(_simplify_label(label)):
            refuse_ambiguous(
                f"In the pedigree, the parent {label!r} has no row, but {similar!r} has one. If they are one "
                "individual, spell them alike. Otherwise give each a row."
            )


def _simplify_label(label: str) -> str:
    text = "".join(unicodedata.normalize("NFKC", label).casefold().split())
    return f"{float(text):.0f}" if re.fullmatch(r"[\d.]+e\+\d\d", text) and text.count(".") < 2 else text.lstrip("0")
