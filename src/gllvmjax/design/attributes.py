"""Covariates of the traits themselves, such as each species' body size. They come from `column_data`."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from pandas.api.types import is_integer_dtype, is_numeric_dtype

from gllvmjax.control import require_context
from gllvmjax.errors import DataError
from gllvmjax.formula.syntax import Node, names_used
from gllvmjax.sources.relation import as_text, find_labels

COLUMN_DATA = ".column_data"  # its name in the context


def with_column_data(context: Mapping[str, Any] | None, column_data: Any) -> Mapping[str, Any]:
    require_context(context)
    return {**(context or {}), **({} if column_data is None else {COLUMN_DATA: column_data})}


def attribute_nodes(nodes: Sequence[Node], attributes: pd.DataFrame, columns: pd.Index) -> list[Node]:
    """The variables that are read from the attributes, and not from the data's columns."""
    own = set(map(str, attributes.columns))
    found = [node for node in nodes if own.intersection(names_used([node]))]
    for node in found:
        if used := [name for name in names_used([node]) if name in columns]:
            raise DataError(
                f"'{node.label}' reads column_data, and '{used[0]}' is a column of the data. Give the two tables "
                "different names, and join their variables with ':'."
            )
    return found


def by_trait(attributes: pd.DataFrame, traits: Sequence[Hashable]) -> pd.DataFrame:
    """A row for each trait: by the index, by a column that holds the traits' names, or else by position."""
    if (name_column := _find_name_column(attributes, traits)) is not None:
        attributes = attributes.set_index(name_column)
    elif attributes.index.equals(pd.RangeIndex(len(attributes))):
        if len(attributes) != len(traits):
            raise DataError(
                f"The traits' attributes have {len(attributes)} rows, and no names for the {len(traits)} traits. "
                "Add a column with the name of each trait."
            )
        return attributes.set_axis(pd.Index(traits))
    if not (labels := as_text(attributes.index)).is_unique:
        raise DataError(f"The traits' attributes have two rows for '{labels[labels.duplicated()][0]}'. Keep one.")
    index = find_labels(pd.Series(as_text(traits)), labels, "The table of the traits' attributes")
    return attributes.iloc[index].set_axis(pd.Index(traits))


def select_attribute_columns(
    attributes: pd.DataFrame, used_names: Collection[str], traits: Collection[Hashable]
) -> pd.DataFrame | None:
    """Return the columns that the formula reads, with the one that names the traits; or None if it reads none."""
    is_used = attributes.columns.astype(str).isin(used_names)
    if not is_used.any():
        return None
    return attributes.loc[:, is_used | attributes.columns.isin([_find_name_column(attributes, traits)])].copy()


def _find_name_column(attributes: pd.DataFrame, traits: Collection[Hashable]) -> Hashable | None:
    """Text that matches any trait is meant as names, so a misspelled one is an error and not a match by position."""

    def simplify(labels: Iterable[object]) -> pd.Index:
        return as_text(labels).str.casefold().str.replace(r"[\s_.]", "", regex=True)

    if not is_integer_dtype(attributes.index) or (
        as_text(traits).isin(as_text(attributes.index)).all()
        and not attributes.index.equals(pd.RangeIndex(len(attributes)))
    ):
        return None
    names, scores = simplify(traits), {}
    for name, column in attributes.items():
        proportion = names.isin(simplify(column)).mean()
        if proportion > 0.5 * is_numeric_dtype(column) and (column.is_unique or not is_numeric_dtype(column)):
            scores[name] = proportion
    return max(scores, key=scores.__getitem__, default=None)
