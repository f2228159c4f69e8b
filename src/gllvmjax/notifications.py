"""Emit `FitWarning`s, or capture them in the current thread.

`warnings.catch_warnings` replaces the filters of the whole process, and overlapping uses restore them in the wrong
order. A context variable affects only its own thread.
"""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gllvmjax.context_variables import override_variable
from gllvmjax.errors import FitWarning

_captured_messages: ContextVar[list[str] | None] = ContextVar("captured_messages", default=None)


def emit_warning(message: str) -> None:
    """Attribute the warning to the first caller outside this package."""
    if (messages := _captured_messages.get()) is not None:
        messages.append(message)
        return
    frame, stack_level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("gllvmjax", "functools"):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, FitWarning, stacklevel=stack_level)


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Append the messages of `emit_warning` to the yielded list instead of emitting them."""
    messages: list[str] = []
    with override_variable(_captured_messages, messages):
        yield messages
