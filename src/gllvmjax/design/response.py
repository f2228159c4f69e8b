"""Read the left of the formula: wide traits, a long response with its trait column, or one response."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.ambiguity import refuse_ambiguous
from gllvmjax.arrays import Codes, Flags, Floats
from gllvmjax.design.categories import encode_categories
from gllvmjax.design.design import Note
from gllvmjax.errors import DataError, FormulaError, listing
from gllvmjax.families.base import Family
from gllvmjax.families.names import families_of
from gllvmjax.formula.algebra import Term
from gllvmjax.formula.evaluate import Evaluator, unknown_column
from gllvmjax.formula.syntax import Call, Chain, Literal, Name, Node, Unary, names_used, unbracket
from gllvmjax.formula.terms import Formula
from gllvmjax.formula.values import as_factor, as_numbers, from_column, is_text, mask_empty_text, name_rows

TRAIT = "trait"
_FACTOR_CALLS = ("factor", "as.factor")


class Default(Enum):
    """The default of `trait=`, which differs from None."""

    FROM_FORMULA = "the column 'trait', if the formula uses it"


@dataclass(frozen=True)
class Response:
    values: Floats  # records × traits in wide form, else records × 1
    traits: tuple[Hashable, ...]
    name: Hashable | None  # None in wide form
    families: tuple[Family, ...]
    trials: Floats | None  # like `values`, which then holds shares of them. NaN where there are none.
    trait: Codes | None = None  # long form: the trait of each record
    trait_names: tuple[str, ...] = ()  # what the formula may call the traits
    fitted: Flags | None = None  # wide form: which of the formula's traits remain
    nodes: tuple[Node, ...] = ()  # of each column of `values`
    has_order: bool = True  # whether the user stated the order of the traits, or it is their order of appearance

    @property
    def reference_trait(self) -> int:
        """The index of the trait that contrasts leave out: as in R, the first level of the sorted labels."""
        if self.has_order:
            return 0
        return int(np.argmin(as_factor(from_column(pd.Series(self.traits))).codes))

    def is_trait(self, node: Node) -> bool:
        if isinstance(node, Call) and node.function in _FACTOR_CALLS and len(node.args) == 1:
            node = node.args[0]
        return isinstance(node, Name) and node.name in self.trait_names

    def are_the_levels(self, grouping: Term) -> bool:
        """Whether each trait is a level of its own in every row. Long Gaussian data are faster as plain levels."""
        plain = self.trait is not None and all(family.is_gaussian for family in self.families)
        return len(grouping.variables) == 1 and self.is_trait(grouping.variables[0]) and not plain

    def take(self, rows: Codes | slice) -> "Response":
        trials = None if self.trials is None else self.trials[rows]
        return replace(
            self, values=self.values[rows], trials=trials, trait=None if self.trait is None else self.trait[rows]
        )

    def with_values(self, given: pd.Series | pd.DataFrame) -> "Response":
        """Where there are trials, `given` counts the successes."""
        values = given.reindex(columns=list(self.traits)) if self.name is None else given.to_frame()
        values = values.to_numpy(dtype=float)
        return replace(
            self, values=values if self.trials is None else values / np.where(np.isnan(self.trials), 1, self.trials)
        )

    def fitted_columns(self, by_trait: Floats) -> Floats:
        return by_trait if self.fitted is None or by_trait.shape[1] == 1 else by_trait[:, self.fitted]

    def without_constant_traits(self, keep: Flags) -> tuple["Response", Flags, list[Note]]:
        """Drop the traits that have nothing to fit, and the rows that had only those."""
        if self.trait is None:
            values = self.values if keep.all() else self.values[keep]
            varies = np.fmax.reduce(values) > np.fmin.reduce(values)
        else:
            by_trait = pd.Series(self.values[keep, 0]).groupby(self.trait[keep])
            varies = (by_trait.max() > by_trait.min()).reindex(range(len(self.traits)), fill_value=False).to_numpy()
        if varies.all():
            return self, keep, []
        names = listing(f"'{trait}'" for trait, ok in zip(self.traits, varies, strict=True) if not ok)
        if not varies.any():
            raise DataError(
                f"There is nothing to fit: constant or empty in the usable rows: {names}. If an empty cell means "
                "zero or absent, fill it in."
            )
        traits = tuple(trait for trait, ok in zip(self.traits, varies, strict=True) if ok)
        rest = replace(self, traits=traits, families=tuple(compress(self.families, varies)))
        if self.trait is None:
            trials = None if self.trials is None else self.trials[:, varies]
            rest = replace(
                rest,
                values=self.values[:, varies],
                trials=trials,
                fitted=varies,
                nodes=tuple(compress(self.nodes, varies)),
            )
            keep = keep & ~np.isnan(rest.values).all(axis=1)
        else:
            rest = replace(rest, trait=(np.cumsum(varies) - 1)[self.trait])
            keep = keep & varies[self.trait]
        note = Note(
            "dropped_traits",
            int((~varies).sum()),
            f"Left out for being constant or empty: {names}. The other traits are fitted.",
            "Check these traits in the data, or take them out of the model.",
        )
        return rest, keep, [note]


def read_response(
    formula: Formula, evaluator: Evaluator, trait: Hashable, family: Any, originals: Mapping[str, Hashable]
) -> Response:
    """`originals` maps each column's name as text to its label in the user's table."""
    node, columns = formula.response, evaluator.table.columns
    if formula.wide:
        if trait not in (None, Default.FROM_FORMULA):
            raise FormulaError("traits(...) is for wide data, and trait= for long data. Use one.", node.span)
        nodes = _wide_traits(node, evaluator)
        traits = tuple(originals.get(_label(each), _label(each)) for each in nodes)
        families = families_of(family, traits)
        values, trials = _stack(
            [read_values(each, evaluator, [own]) for each, own in zip(nodes, families, strict=True)]
        )
        return Response(
            values, traits, None, families, trials, trait_names=() if TRAIT in columns else (TRAIT,), nodes=tuple(nodes)
        )

    name = originals.get(_label(node), _label(node))
    if trait is Default.FROM_FORMULA:
        trait = _infer_trait_column(formula, evaluator)
    traits, codes, has_order = (name,), None, True
    aliases: tuple[str, ...] = ()
    if trait is not None:
        if str(trait) not in columns:
            raise DataError(f"trait={trait!r}: {unknown_column(str(trait), columns)}")
        labels = evaluator.column(Name(node.span, str(trait)))
        codes, levels = pd.factorize(
            mask_empty_text(labels), sort=(has_order := isinstance(labels.dtype, pd.CategoricalDtype))
        )
        traits, aliases = tuple(levels), (str(trait),) if TRAIT in columns else (str(trait), TRAIT)
    families = families_of(family, traits)
    values, trials = _stack([read_values(node, evaluator, families)])
    return Response(values, traits, name, families, trials, codes, aliases, nodes=(node,), has_order=has_order)


def _infer_trait_column(formula: Formula, evaluator: Evaluator) -> str | None:
    """The column `trait` labels the traits if the formula uses it, unless it is a numeric covariate."""
    nodes = [node for node in formula.covariates if TRAIT in names_used([node])]
    if not nodes or TRAIT not in evaluator.table.columns:
        return None
    name = Name(nodes[0].span, TRAIT)
    values = evaluator.variable(name)
    if not isinstance(values, np.ndarray):
        return TRAIT
    if name not in nodes:
        return TRAIT if any(isinstance(node, Call) and node.function in _FACTOR_CALLS for node in nodes) else None
    if (values % 1 > 0).any():
        return None
    has_trait_means = Term((name,)) in formula.fixed and Term() not in formula.fixed  # 0 + trait
    if not has_trait_means and not any(
        name in term.members for tier in formula.tiers if tier.keyword for term in tier.terms
    ):
        refuse_ambiguous(
            f"The column '{TRAIT}' holds numbers, so it may be a covariate or may number the traits of long data. "
            f"For a covariate, pass trait=None or rename it. For traits, pass trait='{TRAIT}' (--trait {TRAIT})."
        )
    return TRAIT


def _is_cbind(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "cbind"


def _label(node: Node) -> str:
    return node.args[0].label if isinstance(node, Call) and _is_cbind(node) and node.args else node.label


def _stack(columns: Sequence[tuple[Floats, Floats | None]]) -> tuple[Floats, Floats | None]:
    values = np.column_stack([values for values, _ in columns])
    if all(trials is None for _, trials in columns):
        return values, None
    return values, np.column_stack(
        [np.full(len(values), np.nan) if trials is None else trials for _, trials in columns]
    )


def read_values(node: Node, evaluator: Evaluator, families: Sequence[Family]) -> tuple[Floats, Floats | None]:
    """The response, or with cbind() its share of the trials, and the trials."""
    if isinstance(node, Call) and _is_cbind(node):
        if len(node.args) != 2 or not all(family.has_trials for family in families):
            raise FormulaError(
                "cbind(successes, failures) is for the binomial families. For several traits write traits(a, b).",
                node.span,
            )
        successes, failures = (_read_numbers(part, evaluator.variable(part), evaluator) for part in node.args)
        if (negative := (successes < 0) | (failures < 0)).any():
            raise DataError(f"{node.label} has a negative count in {name_rows(evaluator.table.index, negative)}.")
        trials = successes + failures
        return successes / np.where(trials > 0, trials, np.nan), trials
    value = evaluator.variable(node)
    if is_text(value):
        numbers = encode_categories(node, value, families, evaluator.memories.setdefault(node, {}))
        value = value if numbers is None else numbers
    return _read_numbers(node, value, evaluator), None


def _read_numbers(node: Node, value: Any, evaluator: Evaluator) -> Floats:
    values = as_numbers(value, node.label, evaluator.table.index)
    impossible = ~np.isfinite(values)
    if impossible.any():
        impossible &= np.isinf(values) | ~evaluator.missing_input(node)
    if impossible.any():
        raise DataError(
            f"'{node.label}' is infinite or undefined in {name_rows(evaluator.table.index, impossible)}. "
            "A response is a finite number, or empty if it is missing."
        )
    return values


def _wide_traits(call: Node, evaluator: Evaluator) -> list[Node]:
    assert isinstance(call, Call)
    if call.options:
        raise FormulaError("traits() takes columns, as in traits(a, b) or traits(a:c).", call.span)
    chosen: dict[Node, None] = {}
    for argument in call.args:
        if isinstance(argument, Unary) and argument.operator == "-" and chosen:
            for node in _select(argument.operand, evaluator):
                if node not in chosen:
                    raise FormulaError("This is not among the traits before it. To negate, use I(-x).", node.span)
                del chosen[node]
            continue
        for node in _select(argument, evaluator):
            if node in chosen:
                raise FormulaError(f"The trait '{node.label}' is listed twice.", argument.span)
            chosen[node] = None
    if not chosen:
        raise FormulaError("traits() needs at least one column.", call.span)
    return list(chosen)


def _select(node: Node, evaluator: Evaluator) -> Iterator[Node]:
    match unbracket(node):
        case Chain(operators=(":",), operands=(Name() as first, Name() as last)):
            evaluator.require_column(first)
            evaluator.require_column(last)
            columns = list(evaluator.table.columns)
            start, end = columns.index(first.name), columns.index(last.name)
            run = columns[start : end + 1] if start <= end else columns[end : start + 1][::-1]
            evaluator.referenced.update(run)
            yield from (Name(node.span, name) for name in run)
        case Call(function="c", args=parts):
            for part in parts:
                yield from _select(part, evaluator)
        case Literal(value=str(name)):
            yield Name(node.span, name)
        case Literal() | Chain(operators=(":", *_)):
            raise FormulaError("Traits are named. Put a name that is a number in `backticks`.", node.span)
        case other:
            yield other
