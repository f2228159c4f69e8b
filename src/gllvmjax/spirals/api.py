"""`spiral`: from a formula and a table to a result."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from gllvmjax.control import Control, control_or_default, require_choice
from gllvmjax.families.continuous import Gaussian, Student
from gllvmjax.families.names import read_family
from gllvmjax.notifications import emit_warning
from gllvmjax.spirals.fit import SpiralFit
from gllvmjax.spirals.likelihood import FINE, Errors
from gllvmjax.spirals.model import SpiralModel
from gllvmjax.spirals.search import FittedSpiral
from gllvmjax.spirals.study import read_study
from gllvmjax.threads import single_threaded_blas

_DF = 3.0  # the paper's


def spiral(
    formula: str,
    data: Any,
    by: Hashable | Sequence[Hashable] = None,
    *,
    predictors: str | None = None,
    curve: str = "linear",
    errors: Any = "normal",
    origin: str | float = "auto",
    context: Mapping[str, Any] | None = None,
    control: Control | None = None,
) -> SpiralFit:
    """Fit learning curves in which some people, after a trial of their own, go into decline.

    Args:
        formula: "score ~ trial | person". Trials may be missing or uneven, and may be dates.
        data: A row for each person and trial: a DataFrame, or anything that turns into one. It is never modified.
        by: The column, or columns, of the groups. Each has its own learning rate and probability of a spiral.
        predictors: A one-sided formula, such as "~ belief + age", for the log-odds that a person spirals.
        curve: "linear", or "logistic" for an S-shaped curve that all people share.
        errors: "normal"; or "student", which has 3 degrees of freedom unless written as "student(df=5)".
        origin: The time of a person's start: a number, or one step before the study's "first" trial or each
            person's "own". By default it is zero, unless the times are dates, are negative or lie far from zero.
        context: Values and functions that the formulas name.
        control: Settings of the optimiser.

    Raises:
        FormulaError: For a mistake in a formula, which the message underlines.
        DataError: For data that cannot be used, naming the column and rows.
    """
    control = control_or_default(control)
    require_choice("curve", curve, ("linear", "logistic"))
    noise = _read_errors(errors)
    with single_threaded_blas():
        study = read_study(formula, data, by, predictors, origin, context or {}, control.max_memory_gb)
        model = SpiralModel(study, curve == "logistic", noise)
        model.check(control.max_memory_gb)
        for note in study.notes:
            emit_warning(note.message)
        return SpiralFit(FittedSpiral(model, control))


def _read_errors(given: Any) -> Errors:
    known = not isinstance(given, str) or given.startswith(("student", "gaussian"))
    family = Gaussian() if given == "normal" else read_family(given) if known else None
    if isinstance(family, Student):
        return Errors(float(family.df or _DF), FINE)
    if not isinstance(family, Gaussian):
        raise ValueError(f"errors must be 'normal', 'student' or, say, 'student(df=5)', not {given!r}.")
    return Errors()
