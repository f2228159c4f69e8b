"""The text of a printed spiral fit or posterior."""

from collections.abc import Iterator

import pandas as pd

from gllvmjax.errors import counted, listing
from gllvmjax.formula.values import level_label
from gllvmjax.results.summary_text import table_lines, wrapped
from gllvmjax.spirals.health import check_spirals
from gllvmjax.spirals.search import FittedSpiral

_LIKELY, _UNLIKELY = 0.8, 0.2


def model_lines(fitted: FittedSpiral) -> Iterator[str]:
    model, study = fitted.model, fitted.model.study
    extras = [f"by {study.by}"] * bool(study.by) + [f"predictors {listing(study.predictors.columns)}"] * bool(
        model.layout.n_predictors
    )
    yield wrapped("; ".join([" ".join(study.formula.split()), *extras]), "  ", "    ")
    errors = "normal" if model.errors.df is None else f"Student t({model.errors.df:g})"
    size = f"{counted(int(study.seen.sum()), 'score')} of {counted(len(study.people), 'person', 'people')}"
    curve = "logistic" if model.logistic else "linear"
    yield f"  {size}; {curve} curve; {errors} errors; {counted(model.layout.size, 'parameter')}"
    if study.origin:
        yield wrapped(f"Time counts from {study.origin}.", "  ", "    ")
    yield wrapped(check_spirals(fitted).message, "  ", "    ")


def estimate_lines(title: str, table: pd.DataFrame, whole: str) -> Iterator[str]:
    """Of a table whose labels come before its numbers."""
    numbers = [
        name
        for name in table
        if name in ("n", "estimate", "se", "p") or name.endswith(("lower", "upper", "spiral", "rate"))
    ]
    values = table[numbers].rename(
        columns=lambda name: name.split("_")[-1] if name.endswith(("lower", "upper")) else name
    )
    if "p" in values:
        values["p"] = ["<0.001" if p < 0.001 else f"{p:.3f}".replace("nan", "-") for p in values["p"]]
    methods = table["method"].unique() if "method" in table else [table.attrs["method"]]
    kinds = dict.fromkeys(kind.replace("wald", "Wald") for used in methods for kind in used.split(", "))
    yield f"{title}, with 95% {' or '.join(kinds)} intervals"
    yield from table_lines(values, table.iloc[:, : table.columns.get_loc(numbers[0])], whole)


def _time_label(time: object) -> str:
    return f"{time:.6g}" if isinstance(time, float) else level_label(time)


def people_lines(units: pd.DataFrame) -> Iterator[str]:
    likely = units[units["p_spiral"] > _LIKELY].sort_values("p_spiral", ascending=False, kind="stable")
    n_unlikely = int((units["p_spiral"] < _UNLIKELY).sum())
    yield (
        f"People: {len(likely):,} probably spiral (p > {_LIKELY}), {n_unlikely:,} probably do not (p < {_UNLIKELY}), "
        f"and {len(units) - len(likely) - n_unlikely:,} are unclear. See units()."
    )
    if len(likely):
        named = [f"{level_label(row.unit)} (after {_time_label(row.cut)})" for row in likely.itertuples()]
        yield wrapped(f"The likeliest: {listing(named)}.", "  ", "    ")
