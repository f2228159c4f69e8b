"""Evaluate a formula's variables on the user's table, and keep the rows and traits that can be used."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Codes, Flags, Floats
from gllvmjax.control import require_context
from gllvmjax.design.attributes import COLUMN_DATA, attribute_nodes, by_trait
from gllvmjax.design.design import Note
from gllvmjax.design.outcomes import refuse_impossible
from gllvmjax.design.plausibility import check_identifiers, check_level_count, check_text_covariate
from gllvmjax.design.response import Response, read_response
from gllvmjax.design.retained import retain_columns, retain_context
from gllvmjax.design.source import Source
from gllvmjax.design.suspicious_values import note_labels, note_missing_codes
from gllvmjax.errors import DataError, FormulaError, Span, counted, listing
from gllvmjax.formula.evaluate import Evaluator, unknown_column
from gllvmjax.formula.syntax import Call, Name, Node, names_used
from gllvmjax.formula.terms import Formula
from gllvmjax.formula.tiers import ROW
from gllvmjax.formula.values import (
    Basis,
    Value,
    as_factor,
    as_numbers,
    from_column,
    is_missing,
    mask_empty_text,
    name_rows,
)
from gllvmjax.frames import align_columns, align_rows, as_table


@dataclass(frozen=True)
class Records:
    """Every array has one entry for each row that is kept."""

    index: pd.Index  # of the whole table
    positions: Codes
    response: Response
    covariates: dict[Node, Floats | pd.Categorical]  # numbers have the shape (records, columns)
    factors: dict[Node, pd.Index]  # the variables that define groupings
    offset: Floats
    weights: Floats | None
    notes: tuple[Note, ...]
    source: Source

    @property
    def labels(self) -> pd.Index:
        return self.index[self.positions]


def column_node(name: Hashable) -> Name:
    """The variable for a column that is named outside the formula."""
    return Name(Span(str(name), 0, len(str(name))), str(name))


def read_records(
    formula: Formula,
    data: Any,
    context: Mapping[str, Any],
    options: Mapping[str, Any],
    declared: Mapping[str, Hashable],
    in_place_of_response: Callable[[Response], Response] | None,
) -> Records:
    """`declared` maps the arguments unit and unit_obs to their columns."""
    require_context(context)
    trait, family, weights = (options[name] for name in ("trait", "family", "weights"))
    original = as_table(data)
    table = original.set_axis([str(column) for column in original.columns], axis=1)
    evaluator = Evaluator(table, context)
    response = read_response(formula, evaluator, trait, family, dict(zip(table.columns, original.columns, strict=True)))
    if in_place_of_response:
        response = in_place_of_response(response)
    for argument, name in declared.items():
        if name != ROW and str(name) not in table.columns:
            raise DataError(f"{argument}={name!r}: {unknown_column(str(name), table.columns)}")

    column_data = as_table(context[COLUMN_DATA]) if COLUMN_DATA in context else pd.DataFrame()
    of_traits = attribute_nodes(formula.covariates, column_data, table.columns)
    covariates = {
        node: evaluator.variable(node)
        for node in formula.covariates
        if not (response.is_trait(node) or node in of_traits)
    }
    groupings = [
        node for tier in formula.tiers if not response.are_the_levels(tier.grouping) for node in tier.grouping.variables
    ]
    groupings += map(column_node, declared.values())
    factors = {node: _read_grouping(node, evaluator, response) for node in groupings if node.label != ROW}
    response_names = response.traits if formula.wide else (response.name,)
    offsets = dict(read_offsets(formula, evaluator, response_names))
    weight = None if weights is None else read_weights(weights, evaluator)

    keep = ~np.isnan(response.values).all(axis=1)
    gaps: dict[str, Flags] = {"the trait": response.trait < 0} if response.trait is not None else {}
    for node, value in (*covariates.items(), *factors.items(), *offsets.items()):
        gaps[f"'{node.label}'"] = missing_rows(node, value, evaluator, keep)
    if weight is not None:
        gaps["a weight above zero"] = ~(weight > 0).all(axis=1)
    notes = list(_note_dropped_rows(gaps, keep, table.index))
    for missing in gaps.values():
        keep &= ~missing
    if not keep.any():
        raise DataError(" ".join(["No rows are left to fit.", *(note.message for note in notes)]))
    refuse_impossible(response, weight, keep, table.index)
    response, keep, trait_notes = response.without_constant_traits(keep)

    positions = np.flatnonzero(keep)
    rows = slice(None) if keep.all() else positions
    coded = {node: _as_covariate(node, value, rows, evaluator) for node, value in covariates.items()}
    factors = {node: values[rows] for node, values in factors.items()}
    shared_variables = {variable for term in formula.fixed if term.shared for variable in term.variables}
    for node, values in coded.items():
        # Wide data have several responses a row, and counts have a variance that needs no replicates.
        is_deliberate = not isinstance(node, Name) and (formula.wide or not response.families[0].is_gaussian)
        if isinstance(values, pd.Categorical) and not is_deliberate and node not in shared_variables:
            check_level_count(values, node.label)
    attributes, attribute_context = _read_attributes(of_traits, column_data, response.traits, context)
    source = Source(
        formula,
        retain_columns(original, evaluator.used, formula),
        tuple(original.columns[table.columns.isin(evaluator.used | evaluator.referenced)]),
        retain_context(context, evaluator.used_from_context | attribute_context, formula, response.traits, table.index),
        {**options, "weights": weights if isinstance(weights, str) or weight is None else weight[:, 0].copy()},
        evaluator.memories,
        {node: value.categories if isinstance(value, pd.Categorical) else None for node, value in coded.items()},
        response.nodes,
        response_names,
        None if response.trait is None else response.trait_names[0],
        response.fitted,
        attributes,
        in_place_of_response is None,
    )
    response = response.take(rows)
    inputs = _read_inputs([*covariates, *formula.offsets, *response.nodes], table, rows)
    return Records(
        index=table.index,
        positions=positions,
        response=response,
        covariates=coded | attributes,
        factors=factors,
        offset=response.fitted_columns(
            sum((value.columns[rows] for value in offsets.values()), np.zeros((len(positions), 1)))
        ),
        weights=None if weight is None else weight[rows],
        notes=(*notes, *trait_notes, *_note_suspicious_values(response, coded, factors, inputs)),
        source=source,
    )


def _read_attributes(
    nodes: Sequence[Node], column_data: pd.DataFrame, traits: Sequence[Hashable], context: Mapping[str, Any]
) -> tuple[dict[Node, Floats | pd.Categorical], set[str]]:
    """Return the value of each node, and the names that were read from `context`."""
    if not nodes:
        return {}, set()
    evaluator, found = Evaluator(by_trait(column_data, traits).rename(columns=str), context), {}
    for node in nodes:
        value = evaluator.variable(node)
        if (missing := missing_rows(node, value, evaluator, np.ones(len(traits), dtype=bool))).any():
            raise DataError(
                f"'{node.label}' is missing for {listing(evaluator.table.index[missing])}. Fill it in, or drop those."
            )
        found[node] = _as_covariate(node, value, slice(None), evaluator)
    return found, evaluator.used_from_context


def _note_suspicious_values(
    response: Response, covariates: Mapping[Node, Any], factors: Mapping[Node, pd.Index], inputs: Mapping[str, Floats]
) -> list[Note]:
    """`inputs` are the numeric columns that expressions read, since log(x) would hide a code in x."""
    labels = {node.label: values for node, values in factors.items()}
    labels |= {node.label: own.categories for node, own in covariates.items() if isinstance(own, pd.Categorical)}
    labels |= {} if response.trait is None else {response.trait_names[0]: pd.Index(response.traits)}
    if response.trait is None:
        trait_values = list(response.values.T)
    else:
        ends = np.cumsum(np.bincount(response.trait))[:-1]
        trait_values = np.split(response.values[np.argsort(response.trait, kind="stable"), 0], ends)
    is_ordinal = (family.is_ordinal for family in response.families)
    columns: list[tuple[object, Floats, bool]] = list(zip(response.traits, trait_values, is_ordinal, strict=True))
    columns += [
        (node.label, values[:, 0], False) for node, values in covariates.items() if isinstance(values, np.ndarray)
    ]
    columns += [(name, values, False) for name, values in inputs.items()]
    return [*note_labels(labels), *note_missing_codes(columns)]


def _read_inputs(nodes: Sequence[Node], table: pd.DataFrame, rows: Codes | slice) -> dict[str, Floats]:
    names = names_used(node for node in nodes if not isinstance(node, Name))
    columns = (table[name] for name in names if name in table.columns)
    return {
        str(column.name): from_column(column)[rows]
        for column in columns
        if column.ndim == 1 and column.dtype.kind in "iuf"
    }


def _read_grouping(node: Node, evaluator: Evaluator, response: Response) -> pd.Index:
    if response.is_trait(node) and response.trait is None:
        raise FormulaError("In wide form the traits can be a grouping only by themselves. Use long data.", node.span)
    if response.is_trait(node):
        return pd.Index(pd.Categorical.from_codes(response.trait, response.traits))
    return read_labels(node, evaluator)


def read_labels(node: Node, evaluator: Evaluator) -> pd.Index:
    value = evaluator.column(node) if isinstance(node, Name) else evaluator.variable(node)
    if isinstance(value, Basis):
        raise FormulaError("A grouping has one column.", node.span)
    labels = pd.Index(value, tupleize_cols=False)
    try:
        check_identifiers(labels, node.label)
        return labels if pd.api.types.is_numeric_dtype(labels) else mask_empty_text(labels)
    except TypeError as error:
        raise DataError(f"'{node.label}' holds lists or other containers. A grouping needs one label a row.") from error


def read_offsets(formula: Formula, evaluator: Evaluator, traits: Sequence[Hashable]) -> Iterator[tuple[Node, Basis]]:
    """`traits` has one entry for each response column."""

    def read_argument(node: Node) -> Value:
        value = evaluator.variable(node)
        if isinstance(value, Basis) and isinstance(node, Name) and len(traits) > 1:
            matrix = align_columns(evaluator.get_context_value(node.name), traits, f"The offset '{node.name}'")
            return Basis(np.asarray(matrix, dtype=float))
        return value

    for call in formula.offsets:
        values = list(map(read_argument, call.args))
        columns = [
            value.columns if isinstance(value, Basis) else as_numbers(value, node.label, evaluator.table.index)[:, None]
            for node, value in zip(call.args, values, strict=True)
        ]
        if call.options or sum(part.shape[1] for part in columns) not in (1, len(traits)):
            raise FormulaError("offset() takes one value, or in wide form one for each trait.", call.span)
        yield call, Basis(np.hstack(columns))


def read_weights(weights: Any, evaluator: Evaluator) -> Floats:
    table = evaluator.table
    label = weights if isinstance(weights, str) else "weights"
    if isinstance(weights, str):
        if weights not in table.columns:
            raise DataError(f"weights={weights!r}: {unknown_column(weights, table.columns)}")
        weights = evaluator.column(column_node(weights))
    weights = align_rows(weights, table.index, "weights")
    if np.shape(weights) != (len(table),):
        raise DataError(f"weights needs one number for each of the {len(table):,} rows.")
    values = as_numbers(from_column(pd.Series(weights)), label, table.index)
    impossible = (values < 0) | np.isinf(values)
    if impossible.any():
        raise DataError(
            f"'{label}' is negative or infinite in {name_rows(table.index, impossible)}. "
            "A weight is a finite number of at least zero."
        )
    return values[:, None]


def missing_rows(node: Node, value: Value, evaluator: Evaluator, wanted: Flags) -> Flags:
    """Rows where the variable is missing. Where it is infinite or undefined, that is an error."""
    missing = is_missing(value)
    numbers = value.columns if isinstance(value, Basis) else value
    impossible = np.zeros_like(missing)
    if isinstance(numbers, np.ndarray):
        impossible |= np.isinf(numbers).reshape(len(missing), -1).any(axis=1)
    if missing.any() and not (isinstance(node, Call) and node.function == "ifelse"):
        impossible |= missing & ~evaluator.missing_input(node)
    if (impossible & wanted).any() and isinstance(value, pd.Categorical) and isinstance(node, Call):
        raise DataError(
            f"'{node.label}' has no level for {name_rows(evaluator.table.index, impossible & wanted)}. "
            "List every value among its levels, or leave those cells empty to drop the rows."
        )
    if (impossible & wanted).any():
        raise DataError(
            f"'{node.label}' is infinite or undefined in {name_rows(evaluator.table.index, impossible & wanted)}. "
            "Give those rows a finite value, or leave the cells empty to drop them."
        )
    return missing


def _note_dropped_rows(gaps: Mapping[str, Flags], wanted: Flags, index: pd.Index) -> Iterator[Note]:
    causes = [cause for cause, missing in gaps.items() if (missing & wanted).any()]
    if causes:
        dropped = wanted & np.any([gaps[cause] for cause in causes], axis=0)
        yield Note(
            "dropped_rows",
            int(dropped.sum()),
            f"Dropped {counted(int(dropped.sum()), 'row')} for lack of {listing(causes)}: {name_rows(index, dropped)}.",
            "Fill in the values, or take those variables out of the model, to use these rows.",
        )


def _as_covariate(node: Node, value: Value, rows: Codes | slice, evaluator: Evaluator) -> Floats | pd.Categorical:
    if isinstance(value, Basis):
        return value.columns[rows]
    if isinstance(value, np.ndarray):
        return value[rows, None]
    try:
        factor = as_factor(value)[rows]
    except TypeError as error:
        raise DataError(f"'{node.label}' holds something other than numbers or labels: {error}") from error
    if not np.bincount(factor.codes, minlength=len(factor.categories)).all():
        factor = factor.remove_unused_categories()
    if isinstance(value, pd.Series) and isinstance(node, Name):
        check_text_covariate(factor, node.label, evaluator.table.index[rows])
    return factor
