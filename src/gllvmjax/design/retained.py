"""The part of the user's input that a fit retains, and that a saved fit therefore holds."""

from collections.abc import Collection, Iterator, Mapping
from copy import copy
from typing import Any

import pandas as pd

from gllvmjax.design.attributes import COLUMN_DATA, select_attribute_columns
from gllvmjax.formula.options import TIER_CALLS
from gllvmjax.formula.syntax import Call, Name, Node, names_used, parse, walk_nodes
from gllvmjax.formula.terms import Formula
from gllvmjax.frames import as_table, convert_to_pandas
from gllvmjax.sources.pedigree_table import select_pedigree_columns


def retain_columns(table: pd.DataFrame, used_names: Collection[str], formula: Formula) -> pd.DataFrame:
    """A subset of a categorical column still lists the labels of the excluded rows, so those are removed."""
    retained = table.loc[:, [str(name) in used_names for name in table.columns]]
    groupings = [node for tier in formula.tiers for node in tier.grouping.variables]
    variables = [*formula.covariates, *groupings]
    # The numbers of a response, a comparison or as.numeric() depend on every level.
    others = [node for node in variables if not (isinstance(node, Name) or _is_plain_factor(node))]
    prunable = set(names_used(variables)) - set(names_used([formula.response, *others]))
    for index, (name, dtype) in enumerate(retained.dtypes.items()):
        if isinstance(dtype, pd.CategoricalDtype) and str(name) in prunable:
            retained = retained.copy(deep=False)
            retained.isetitem(index, retained.iloc[:, index].cat.remove_unused_categories())
    return retained


def _is_plain_factor(node: Node) -> bool:
    is_factor = isinstance(node, Call) and node.function in ("factor", "as.factor", "interaction")
    return is_factor and all(isinstance(child, Name) for child in list(walk_nodes(node))[1:])


def retain_context(
    context: Mapping[str, Any], used_names: Collection[str], formula: Formula, traits: Collection[Any], index: pd.Index
) -> dict[str, Any]:
    """`used_names` are those that expressions read from `context`. Options of terms, as in d = rank, add theirs."""
    if not context:
        return {}
    sources = [tier.source for tier in formula.tiers if tier.source]
    names = {*used_names, *_get_option_names(formula), *(source.key for source in sources)}
    retained = {
        name: value if callable(value) else copy(convert_to_pandas(value, index if name in used_names else None))
        for name, value in context.items()
        if name in names
    }
    for key in {source.key for source in sources if source.option == "pedigree"} & retained.keys():
        retained[key] = select_pedigree_columns(retained[key])
    if COLUMN_DATA in context:
        attributes = select_attribute_columns(as_table(context[COLUMN_DATA]), names_used(formula.covariates), traits)
        retained |= {} if attributes is None else {COLUMN_DATA: attributes}
    return retained


def _get_option_names(formula: Formula) -> Iterator[str]:
    texts = filter(None, (formula.text, formula.scale_text))
    variables: set[Node] = {node for tier in formula.tiers if tier.source for node in tier.source.variables}
    for node in (node for text in texts for node in walk_nodes(parse(text))):
        if isinstance(node, Call) and node.function in TIER_CALLS:
            options = (*node.args[1:], *(value for _, value in node.options))
            yield from (option.name for option in options if isinstance(option, Name) and option not in variables)
