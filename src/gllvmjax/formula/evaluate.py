"""Evaluate a parsed expression on a table. Only listed functions and those in `context` can be called."""

import re
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from datetime import date
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype

from gllvmjax.arrays import Flags, Floats
from gllvmjax.errors import DataError, FormulaError, listing
from gllvmjax.formula import functions
from gllvmjax.formula.comparisons import COMPARISONS, combine_logicals, compare_values, match_values
from gllvmjax.formula.context_functions import call_context_function
from gllvmjax.formula.dates import count_days, require_iso_dates
from gllvmjax.formula.factors import Memory, convert_factor_to_numbers
from gllvmjax.formula.syntax import Bracket, Call, Chain, Literal, Name, Node, Unary, names_in, unbracket
from gllvmjax.formula.values import Basis, Value, as_numbers, from_column, infer_dtype, is_missing, is_text, logical
from gllvmjax.frames import MAX_EXACT_INTEGER, align_rows, convert_to_pandas

_ARITHMETIC: dict[str, Callable[[Floats, Floats], Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_CONSTANTS = {"pi": np.pi, "T": True, "F": False}
_LONGEST_SEQUENCE = 100_000


class Evaluator:
    """Names are looked up in the table, then in `context`."""

    def __init__(
        self,
        table: pd.DataFrame,
        context: Mapping[str, Any],
        memories: Mapping[Node, Memory] | None = None,
        training: pd.DataFrame | None = None,
    ) -> None:
        """For new rows, `memories` and the `training` table are those of the fit."""
        self.table, self._training = table, table if training is None else training
        self.context = context
        self.memories = {node: copy(memory) for node, memory in (memories or {}).items()}
        self.used: set[str] = set()  # the columns that were read
        self.referenced: set[str] = set()  # columns that only select others, as in traits(a:c, -b)
        self.used_from_context: set[str] = set()

    def variable(self, node: Node) -> Value:
        """The expression's value, with one entry a row."""
        with np.errstate(all="ignore"):  # what is not finite is reported later, by row
            value = self._evaluate(node)
        shape = value.columns.shape[:1] if isinstance(value, Basis) else np.shape(value)
        if shape != (len(self.table),):
            raise FormulaError(f"This needs one value for each of the {len(self.table):,} rows.", node.span)
        return from_column(pd.Series(value)) if isinstance(value, np.ndarray) and value.dtype != float else value

    def numbers(self, node: Node) -> Floats:
        return as_numbers(self.variable(node), node.label, self.table.index)

    def missing_input(self, node: Node) -> Flags:
        """The rows where a column that the expression reads is missing."""
        missing = np.zeros(len(self.table), dtype=bool)
        for name in names_in(node):
            value = self._look_up(name)
            if np.shape(value) == missing.shape:
                missing |= is_missing(value)
        return missing

    def require_column(self, name: Name) -> None:
        if name.name not in self.table.columns:
            if name.name in self.table.index.names:
                raise FormulaError(f"'{name.name}' is in the data's index. Use data.reset_index().", name.span)
            raise FormulaError(unknown_column(name.name, self.table.columns), name.span)

    def column(self, name: Name) -> pd.Series:
        self.require_column(name)
        self.used.add(name.name)
        column = self.table[name.name]
        if isinstance(column, pd.DataFrame):
            raise DataError(f"The data have {column.shape[1]} columns named '{name.name}'. Rename all but one.")
        return column

    def get_context_value(self, name: str) -> Any:
        """A Series or DataFrame with a row for each of the table's is matched to it by index."""
        self.used_from_context.add(name)
        value = convert_to_pandas(self.context[name], self.table.index)
        if isinstance(value, pd.Series | pd.DataFrame) and len(value) == len(self.table):
            return align_rows(value, self.table.index, f"'{name}' in context")
        return value

    def _look_up(self, name: Name) -> Value:
        if name.name not in self.table.columns:
            if name.name in self.context:
                return _from_outside(self.get_context_value(name.name))
            if name.name in _CONSTANTS:
                return _CONSTANTS[name.name]
        column = infer_dtype(self.column(name))
        if is_datetime64_any_dtype(column):
            return count_days(column, self._get_reference_dates(name.name))
        return from_column(column)

    def _get_reference_dates(self, name: str) -> pd.Series | None:
        """The column whose time zone and clock times decide how the dates `name` count days."""
        column = infer_dtype(self._training[name]) if name in self._training.columns else None
        return column if column is not None and is_datetime64_any_dtype(column) else None

    def _evaluate(self, node: Node) -> Value:
        try:
            match node:
                case Name():
                    return self._look_up(node)
                case Literal():
                    return node.value
                case Bracket():
                    return self._evaluate(node.inner)
                case Unary(operator="+" | "-" | "!"):
                    x = self._as_numbers(self._evaluate(node.operand), node.operand)
                    return {"+": x, "-": -x}[node.operator] if node.operator != "!" else logical(1.0 - (x != 0) + 0 * x)
                case Chain():
                    return self._chain(node)
                case Call():
                    return self._call(node)
        except (FormulaError, DataError):
            raise
        except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError) as error:
            raise FormulaError(f"{node.label} cannot be computed: {_describe_error(error)}.", node.span) from error
        raise FormulaError("A formula has one '~'.", node.span)

    def _as_numbers(self, value: Value, node: Node) -> Floats:
        return as_numbers(value, node.label, self.table.index)

    def _chain(self, chain: Chain) -> Value:
        first = chain.operands[0]
        left = self._evaluate(first)
        for symbol, node in zip(chain.operators, chain.operands[1:], strict=True):
            right = self._evaluate_set(node) if symbol == "%in%" else self._evaluate(node)
            if symbol in _ARITHMETIC:
                left = _ARITHMETIC[symbol](self._as_numbers(left, first), self._as_numbers(right, node))
            elif symbol in ("&", "|"):
                left = combine_logicals(symbol, self._as_numbers(left, first), self._as_numbers(right, node))
            elif symbol in COMPARISONS or symbol == "%in%":
                left, right = self._match_dates(left, node), self._match_dates(right, first)
                left = match_values(left, right) if symbol == "%in%" else compare_values(symbol, left, right)
            elif symbol == ":" and np.ndim(left) == np.ndim(right) == 0 and abs(right - left) < _LONGEST_SEQUENCE:
                step = 1 if right >= left else -1
                left = np.arange(left, right + step / 2, step)
            else:
                raise FormulaError(f"'{symbol}' has no meaning inside a function.", chain.span)
        return left

    def _evaluate_set(self, node: Node) -> Value:
        """The right side of %in% has no rows, so a Series there is not matched to the table's."""
        if isinstance(node, Name) and node.name in self.context and node.name not in self.table.columns:
            self.used_from_context.add(node.name)
            values = convert_to_pandas(self.context[node.name])
            return _from_outside(sorted(values, key=str) if isinstance(values, set | frozenset) else values)
        return self._evaluate(node)

    def _match_dates(self, value: Value, other: Node) -> Value:
        """Text that is compared with a column of dates is a date, in that column's time zone."""
        other = unbracket(other)
        if np.asarray(value).dtype.kind not in "OU" or isinstance(value, pd.Categorical):
            return value
        if isinstance(other, Call) and other.function == "as.Date":
            return functions.GENERAL["as.Date"](value)
        if not isinstance(other, Name) or (column := self._get_reference_dates(other.name)) is None:
            return value
        return count_days(require_iso_dates(pd.Series(np.atleast_1d(value), dtype=object)), column)

    def _call(self, call: Call) -> Value:
        name = call.function
        supplied = self.context.get(name)
        self.used_from_context.update([name] if callable(supplied) else [])
        if not callable(supplied) and name not in functions.ALL:
            known = [*functions.ALL, "latent", "indep", "dep", "traits", "shared", "offset"]
            close = get_close_matches(name, known, n=1)
            raise FormulaError(
                f"'{name}' is not a function that can be called here."
                + (f" Did you mean '{close[0]}'?" if close and close[0] != name else "")
                + " Pass a function of your own in context=.",
                call.span,
            )
        keeps_labels = name in (*functions.FACTORS, "interaction", "as.character") and not callable(supplied)
        args = [self._evaluate_labels(arg) if keeps_labels else self._evaluate(arg) for arg in call.args]
        options = {option.replace(".", "_"): self._evaluate(node) for option, node in call.options}
        memory = self.memories.setdefault(call, {})
        if callable(supplied):
            return _from_outside(call_context_function(supplied, args, options, memory, call.label))
        if name in ("as.numeric", "as.integer") and args and isinstance(args[0], pd.Categorical) and is_text(args[0]):
            args[0] = convert_factor_to_numbers(memory, args[0], call.args[0].label)
        if name in functions.NUMERIC | functions.STATEFUL:
            numeric_count = len(args) if name in ("min", "max", "pmin", "pmax") else 1
            args[:numeric_count] = map(self._as_numbers, args[:numeric_count], call.args)
        if name in functions.STATEFUL | functions.FACTORS:
            args.insert(0, memory)
        result = functions.ALL[name](*args, **options)
        return from_column(result) if isinstance(result, pd.Series) else result

    def _evaluate_labels(self, node: Node) -> Value:
        """Dates, and integers that float64 cannot represent, keep their own values as labels."""
        value = self._evaluate(node)
        if isinstance(node, Name) and node.name in self.table.columns and isinstance(value, np.ndarray):
            column = self.column(node)
            if (np.abs(value) >= MAX_EXACT_INTEGER).any() or is_datetime64_any_dtype(infer_dtype(column)):
                return pd.Categorical(column)
        return value


def _describe_error(error: Exception) -> str:
    """Python's message for a wrong argument begins with the internal name of the function."""
    return re.sub(r"^[\w.<>]+\(\) ", "", str(error)).rstrip(".")


def _from_outside(value: Any) -> Value:
    if isinstance(value, date | np.datetime64):
        return float(count_days(pd.Series([pd.Timestamp(value)]))[0])
    if np.ndim(value) == 2:
        return Basis(np.asarray(value, dtype=float))
    return from_column(pd.Series(value)) if np.ndim(value) == 1 else value


def unknown_column(name: str, columns: Iterable[str]) -> str:
    columns = list(columns)
    alike = [column for column in columns if column.strip().casefold() == name.casefold()]
    close = alike or get_close_matches(name, columns, n=1)
    hint = f"Did you mean '{close[0]}'?" if close else f"The columns are {listing(map(repr, columns), 12)}."
    return f"The data have no column '{name}'. {hint}"
