"""Refusals of input that is valid, but has more than one plausible meaning.

A model that is rebuilt from the input of an existing fit skips them. A refusal that a later release adds therefore
never prevents a saved fit from opening.
"""

from contextlib import AbstractContextManager
from contextvars import ContextVar

from gllvmjax.context_variables import override_variable
from gllvmjax.errors import DataError

_is_accepted = ContextVar("is_accepted", default=False)


def refuse_ambiguous(message: str) -> None:
    """Raise `DataError`, except inside `accept_ambiguous_input`, where the caller uses the literal meaning."""
    if not _is_accepted.get():
        raise DataError(message)


def accept_ambiguous_input() -> AbstractContextManager[None]:
    return override_variable(_is_accepted, True)
