"""Restate the inputs of a fit in version 1 of the format, so that they specify the same model today.

Version 2 has the same layout. It differs in what some formulas, labels and pedigrees mean.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from gllvmjax.formula.algebra import expand, is_bar
from gllvmjax.formula.options import TIER_CALLS, given_options
from gllvmjax.formula.syntax import Bracket, Call, Node, names_used, parse, walk_nodes
from gllvmjax.formula.terms import Formula, read_formula, right_side
from gllvmjax.formula.values import as_factor, from_column, mask_empty_text
from gllvmjax.sources.pedigree_table import COLUMNS, UNKNOWN_PARENT
from gllvmjax.sources.relation import as_text

_UNKNOWN_IN_VERSION_1 = ("", "0", "-1", "NA", "N/A", "nan", "NaN", ".", "*", "?")
_SPANNING_CALLS = {"diag": "indep", "us": "dep", "rr": "latent"}


def restate_version_1(inputs: Mapping[str, Any]) -> dict[str, Any]:
    formula = read_formula(inputs["formula"], inputs["context"], inputs["zero"], inputs["scale"])
    options, data = dict(inputs["options"]), inputs["data"].copy()
    if not formula.wide and "trait" in names_used(formula.covariates) and "trait" in data:
        options.setdefault("trait", "trait")  # whatever it holds
    for name, column in inputs["data"].items():
        if str(name) == str(options.get("trait")):
            data[name] = _order_by_appearance(column)
        elif str(name) in names_used(formula.covariates):
            data[name] = _order_by_code_point(column)
    # Under weights, a plain bar with one level for each row took the place of the residual, as dep() still does.
    has_one_trait = not formula.wide and options.get("trait") is None
    converts_bars = options["weights"] is not None and options["family"] == "gaussian"
    scale = inputs["scale"]
    if scale is not None:
        scale = _rewrite_terms(scale, False, False)
        scale += " + offset(0)" * (not (terms := expand(right_side(scale))).ordered() and not terms.specials)
    return {
        **inputs,
        "formula": _rewrite_terms(formula.text, converts_bars, has_one_trait),
        "scale": scale,
        "data": data,
        "options": options,
        "context": dict(_restate_context(inputs["context"], formula)),
    }


def _order_by_appearance(column: pd.Series) -> Any:
    """The first trait to appear was the reference level."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return pd.Categorical(column, mask_empty_text(column).dropna().unique())


def _order_by_code_point(column: pd.Series) -> Any:
    if not isinstance(text := from_column(column), pd.Series):
        return column
    levels = list(as_factor(text).categories)
    previous = sorted(levels, key=lambda level: (str(level).casefold(), str(level).swapcase()))
    return column if previous == levels else pd.Categorical(text, previous)


def _rewrite_terms(text: str, converts_bars: bool, has_one_trait: bool) -> str:
    def rewrite_term(node: Node) -> str | None:
        if isinstance(node, Bracket) and is_bar(node.inner) and converts_bars and "||" not in node.span.text:
            return f"dep{node.span.text}" if has_one_trait or "trait" in names_used([node]) else None
        if not (isinstance(node, Call) and node.function in TIER_CALLS):
            return None
        function, options = node.function, given_options(node)
        added = {"prune": "FALSE"} if TIER_CALLS[function].source in ("phylo", "kernel") else {}
        added |= {"d": "2", "unique": "FALSE"} if function == "rr" else {}
        if not added and function not in _SPANNING_CALLS:
            return None
        added |= {name: value.span.text for name, value in options.items()}
        arguments = [node.args[0].span.text, *(f"{name} = {value}" for name, value in added.items())]
        return f"{_SPANNING_CALLS.get(function, function)}({', '.join(arguments)})"

    rewritten, end = "", 0
    for node in walk_nodes(parse(text)):
        if node.span.start >= end and (term := rewrite_term(node)):
            rewritten, end = rewritten + text[end : node.span.start] + term, node.span.end
    return rewritten + text[end:]


def _restate_context(context: Mapping[str, Any], formula: Formula) -> Iterator[tuple[str, Any]]:
    pedigrees = {tier.source.key for tier in formula.tiers if tier.source and tier.source.option == "pedigree"}
    variables = names_used([formula.response, *formula.covariates, *formula.offsets])
    variables += names_used(node for tier in formula.tiers for node in tier.grouping.variables)
    for name, value in context.items():
        if name in pedigrees:
            yield name, _restate_pedigree(pd.DataFrame(value))
        elif name in variables and isinstance(value, pd.Series | pd.DataFrame):  # matched by position
            yield name, value.to_numpy() if value.ndim == 2 else value.array
        else:
            yield name, value


def _restate_pedigree(table: pd.DataFrame) -> pd.DataFrame:
    """The first three columns were the pedigree, and a parent such as "unknown" was an individual."""
    table = table.iloc[:, :3].set_axis(COLUMNS, axis=1)
    unlisted = as_text(table.iloc[:, 1:].to_numpy().ravel()).difference(as_text(table["id"]))
    founders = [label for label in unlisted if UNKNOWN_PARENT.fullmatch(label) and label not in _UNKNOWN_IN_VERSION_1]
    return pd.concat([table.astype(object), pd.DataFrame({"id": founders})], ignore_index=True) if founders else table
