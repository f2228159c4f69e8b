"""One row of the health table."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gllvmjax.design.design import Note
from gllvmjax.errors import listing

PASS, WARN, FAIL = "PASS", "WARN", "FAIL"
NO_ACTION = "None needed."
N_VERDICTS = 2  # the first rows of a fit's health table


class Check(NamedTuple):
    component: str
    status: str
    value: float
    threshold: float
    message: str
    action: str

    @classmethod
    def unless(
        cls, bad: object, component: str, value: Any, threshold: float, message: str, action: str, status: str = WARN
    ) -> "Check":
        """It passes, and needs no action, unless `bad`."""
        return cls(component, status if bad else PASS, value, threshold, message, action if bad else NO_ACTION)

    @classmethod
    def graded(cls, component: str, value: Any, limits: tuple[float, float], message: str, action: str) -> "Check":
        """The limits are the worst value that passes, and the worst that only warns."""
        passes, warns = np.sign(limits[1] - limits[0]) * np.subtract(limits, value) >= 0
        return cls.unless(not passes, component, float(value), limits[0], message, action, WARN if warns else FAIL)

    @classmethod
    def from_note(cls, note: Note) -> "Check":
        return cls(note.component, WARN, note.value, 0, note.message, note.action)


def worst_of(statuses: Iterable[str]) -> str:
    return max(statuses, key=[PASS, WARN, FAIL].index)


def findings(checks: pd.DataFrame) -> pd.DataFrame:
    """The rows that did not pass, failures first."""
    return checks[checks["status"] != PASS].sort_values("status", kind="stable")


def verdict(component: str, subject: str, checks: Sequence[Check]) -> Check:
    for status, finding in ((FAIL, "cannot be trusted"), (WARN, "need care")):
        causes = [check.component for check in checks if check.status == status]
        if causes:
            return Check(component, status, len(causes), 0, f"{subject} {finding}.", f"See {listing(causes)}.")
    return Check(component, PASS, 0, 0, f"{subject} pass every check.", NO_ACTION)
