"""The numbers that the levels of a binary or ordinal response stand for."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from gllvmjax.ambiguity import refuse_ambiguous
from gllvmjax.arrays import Floats
from gllvmjax.errors import DataError, listing
from gllvmjax.families.base import Family
from gllvmjax.formula.collation import get_collation_key
from gllvmjax.formula.comparisons import format_labels
from gllvmjax.formula.factors import Memory
from gllvmjax.formula.syntax import Call, Node
from gllvmjax.formula.values import Value, as_factor, is_text

_LEVEL_VALUES = "level_values"  # in the memory of the response: a Series of numbers, indexed by label


def encode_categories(node: Node, value: Value, families: Sequence[Family], memory: Memory) -> Floats | None:
    """Return None unless the response is a factor, and its families are binomial or ordinal."""
    is_binary = any(family.is_binomial for family in families)
    if not (is_text(value) and all(family.is_binomial or family.is_ordinal for family in families)):
        return None
    if _LEVEL_VALUES not in memory:
        if not isinstance(value, pd.Categorical):
            _refuse_words(node, value, is_binary)
            return None
        values = _number_binary_levels(node, value) if is_binary else _number_ordinal_levels(node, value)
        if values is None:
            return None
        memory[_LEVEL_VALUES] = values
    return look_up_categories(node.label, value, memory)


def has_categories(memory: Memory) -> bool:
    return _LEVEL_VALUES in memory


def look_up_categories(label: str, value: Value, memory: Memory) -> Floats:
    level_values, labels = memory[_LEVEL_VALUES], format_labels(value)
    numbers = level_values.reindex(labels).to_numpy(float)
    if (is_unknown := np.isnan(numbers) & pd.notna(labels)).any():
        raise DataError(
            f"The new '{label}' has {listing(map(repr, pd.unique(labels[is_unknown])))}. "
            f"Its levels are {listing(map(repr, level_values.index))}."
        )
    return numbers


def describe_categories(nodes: Sequence[Node], memories: Mapping[Node, Memory]) -> Iterator[str]:
    """One line for each distinct coding in which the numbers are not the labels themselves."""
    responses: dict[str, list[str]] = {}
    for node in nodes:
        level_values = memories.get(node, {}).get(_LEVEL_VALUES)
        if level_values is not None and list(format_labels(level_values)) != list(level_values.index):
            coding = ", ".join(f"{label!r} = {number:g}" for label, number in level_values.items())
            responses.setdefault(coding, []).append(node.label)
    return (f"Coding of {listing(labels)}: {coding}" for coding, labels in responses.items())


def _refuse_words(node: Node, text: pd.Series, is_binary: bool) -> None:
    levels = list(format_labels(as_factor(text).categories))
    if levels and np.isnan(pd.to_numeric(levels, errors="coerce")).all():
        order = "failure and then success" if is_binary else "from lowest to highest"
        raise DataError(
            f"'{node.label}' holds the labels {listing(map(repr, levels))}, and the model needs their order. "
            f"Write the response as factor({node.label}, levels = c(...)), in the order {order}."
        )


def _number_binary_levels(node: Node, factor: pd.Categorical) -> pd.Series | None:
    """As in R, the first level is the failure, and levels that do not occur are dropped."""
    levels = factor.categories if len(factor.categories) == 2 else factor.remove_unused_categories().categories
    if len(levels) == 2:
        return pd.Series([0.0, 1.0], format_labels(levels))
    has_extra_levels = len(levels) > 2 and np.isnan(pd.to_numeric(format_labels(levels), errors="coerce")).any()
    if has_extra_levels:
        raise DataError(
            f"'{node.label}' has the levels {listing(map(repr, levels))}, and a binary response has two. "
            f"Name the success, as in I({node.label} == {format_labels(levels)[-1]!r}), or use family='ordinal'."
        )
    return None


def _number_ordinal_levels(node: Node, factor: pd.Categorical) -> pd.Series | None:
    """Labels that are increasing whole numbers are their own values. Other levels count from 0."""
    labels = list(format_labels(factor.categories))
    is_stated = (len(node.args) > 1 or "levels" in dict(node.options)) if isinstance(node, Call) else factor.ordered
    is_alphabetical = not is_stated and labels in (sorted(labels), sorted(labels, key=get_collation_key))
    numbers = pd.to_numeric(labels, errors="coerce")
    if (numbers % 1 == 0).all() and (is_alphabetical or (np.diff(numbers) > 0).all()):
        return pd.Series(numbers, labels, float)
    if is_alphabetical and not (np.diff(numbers) > 0).all():
        refuse_ambiguous(
            f"The levels of the ordinal response '{node.label}' are in alphabetical order: "
            f"{listing(map(repr, labels))}. "
            "State their order from lowest to highest, with pandas.Categorical(values, levels, ordered=True) or "
            "factor(y, levels = c(...))."
        )
    return pd.Series(np.arange(len(labels)), labels, float) if len(labels) > 1 else None
