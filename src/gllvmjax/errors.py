"""The exceptions and warnings that users see, and the wording they share."""

from collections.abc import Iterable, Sized
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from typing import Any

_CONTEXT = 60  # characters of a long formula shown on each side of a mistake


@dataclass(frozen=True)
class Span:
    """A stretch of a formula's text."""

    source: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    def through(self, other: "Span") -> "Span":
        return Span(self.source, self.start, other.end)

    def underlined(self) -> str:
        end = min(self.end, self.start + 2 * _CONTEXT)
        first, last = max(self.start - _CONTEXT, 0), end + _CONTEXT
        lead = "..." if first else ""
        shown = printable(self.source[first:last])
        trail = "..." if last < len(self.source) else ""
        carets = " " * (len(lead) + self.start - first) + "^" * max(end - self.start, 1)
        return f"    {lead}{shown}{trail}\n    {carets}"


class FormulaError(ValueError):
    """A mistake in a formula. The message underlines the offending part."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message if span is None else f"{message}\n{span.underlined()}")
        self.span = span


class DataError(ValueError):
    """Data that the model cannot use. The message names the column and rows."""


class FitWarning(UserWarning):
    """Something was left out of a fit, or a result is not available."""


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, from the extra '{extra}'. In a clone of gllvmjax, run: pip install \".[{extra}]\""
        ) from error


def printable(label: object) -> str:
    """On one line, with a space for each character that has no shape."""
    return "".join(character if character.isprintable() else " " for character in str(label))


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    items = items if isinstance(items, Sized) else list(items)
    shown = ", ".join(str(item) for item in islice(items, most))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
