"""Read `score ~ trial | person` and a table into arrays of people × trials."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Codes, Flags, Floats, combine_codes, first_rows, rank_within
from gllvmjax.design.coding import code_terms
from gllvmjax.design.design import Note
from gllvmjax.design.panel import Panel
from gllvmjax.design.records import Records, column_node, read_labels, read_records
from gllvmjax.errors import DataError, FormulaError, counted, listing
from gllvmjax.formula.algebra import INTERCEPT, Term, expand_plain
from gllvmjax.formula.evaluate import Evaluator, unknown_column
from gllvmjax.formula.syntax import Chain, Name, Node, parse, unbracket
from gllvmjax.formula.terms import Formula, right_side
from gllvmjax.formula.tiers import TierTerm
from gllvmjax.formula.values import as_numbers, level_label, name_rows
from gllvmjax.frames import as_table

FEWEST_TRIALS = 3  # a cut lies at any but the last two
_FEWEST_PEOPLE = 3
_MOST_NUMBERED_GROUPS = 12
_STAGGERED = 1.5  # the study's length over that of its longest series
_ISO_DATE = r"\d{4}-\d\d-\d\d.*"
_EXPECTED = "Expected score ~ trial | person: a response, a time and whose scores they are."


@dataclass(frozen=True)
class Study:
    """People are in order of appearance, and their trials in order of time. A short series repeats its last trial."""

    formula: str
    names: tuple[str, str, str]  # of the response, the time and the person
    by: str | None
    people: pd.Index
    groups: pd.Index
    group: Codes
    predictors: pd.DataFrame  # a row a person
    panel: Panel
    record: Codes  # people × trials: the panel's record in each cell
    seen: Flags
    y: Floats
    time: Floats  # from the origin
    written_times: pd.Index  # of each record, as the user has them
    origin: str | None  # in words, unless it is zero
    notes: tuple[Note, ...]

    @property
    def n_trials(self) -> Codes:
        return self.seen.sum(axis=1)

    def as_response(self, y: Floats) -> pd.Series:
        values = np.full(len(self.panel.index), np.nan)
        values[self.panel.records[self.record[self.seen]]] = y[self.seen]
        return pd.Series(values, self.panel.index, name=self.panel.response_name)


def read_study(
    text: str, data: Any, by: Any, predictors: str | None, origin: Any, context: Mapping[str, Any], limit_gb: float
) -> Study:
    response, time, person = _read_formula(text)
    table = as_table(data).rename(columns=str)
    table, dates = _with_dates(table, time)
    grouping, terms = _read_by(by, table), _read_predictors(predictors)
    tiers = tuple(TierTerm("dep", (INTERCEPT,), term, time.span, False) for term in (person, grouping))
    formula = Formula(text, response, (Term((time,)), *terms), (), tiers)
    records = read_records(formula, table, context, {"trait": None, "family": "gaussian", "weights": None}, {}, None)
    panel = Panel(records.index, records.positions, records.response.traits, records.response.name)
    times = _read_times(records, time)
    who, people, absent = _levels(Evaluator(table, context), person, records.positions)
    group, groups, _ = _levels(Evaluator(table, context), grouping, records.positions)

    if (varies := group != group[first_rows(who)][who]).any():
        raise DataError(
            f"Each '{person.label}' is in one group, but '{grouping.label}' {_changes(records, who, people, varies)}. "
            f"If the labels start again in each group, write {grouping.label}:{person.label} right of the bar."
        )
    _refuse_repeats(records, who, people, times, time.label, person.label)
    _refuse_too_few(who, people, person.label)
    _refuse_continuous(records, grouping, len(groups), len(people))

    order = np.lexsort((times, who))
    n_trials = np.bincount(who)
    slots = np.minimum(np.arange(n_trials.max()), n_trials[:, None] - 1)
    record = order[np.flatnonzero(rank_within(who[order]) == 0)[:, None] + slots]
    written = pd.Index(times if dates is None else dates.iloc[records.positions])
    if dates is None and (times == np.round(times)).all() and np.abs(times).max() < 2**53:
        written = written.astype(int)
    zero, in_words = _find_origin(times[record], origin, written[record[:, 0]].min())
    study = Study(
        formula=text,
        names=(response.label, time.label, person.label),
        by=grouping.label or None,
        people=people,
        groups=groups,
        group=group[first_rows(who)],
        predictors=_code_predictors(terms, records, panel, who, people, limit_gb),
        panel=panel,
        record=record,
        seen=np.arange(n_trials.max()) < n_trials[:, None],
        y=records.response.values[record, 0],
        time=times[record] - zero,
        written_times=written,
        origin=in_words,
        notes=(*records.notes, *_note_absent(absent)),
    )
    _refuse_redundant(study)
    return study


def _read_formula(text: str) -> tuple[Node, Node, Term]:
    tree = parse(text)
    if not isinstance(tree, Chain) or tree.operators != ("~",):
        raise FormulaError(_EXPECTED, tree.span)
    response, bar = map(unbracket, tree.operands)
    if not isinstance(bar, Chain) or bar.operators != ("|",):
        raise FormulaError(_EXPECTED, bar.span)
    times, people = (list(expand_plain(side).terms) for side in bar.operands)
    if len(times) != 1 or len(times[0].variables) != 1:
        raise FormulaError(
            "One time goes left of the bar. Give groups as by=, and what predicts a spiral as predictors=.",
            bar.operands[0].span,
        )
    if len(people) != 1:
        raise FormulaError("The person is one column, or several joined by ':'.", bar.operands[1].span)
    if Formula(text, response, (), (), ()).wide:
        raise FormulaError("A spiral has one response, in long form: a row for each person and trial.", response.span)
    return response, times[0].variables[0], people[0]


def _read_by(by: Any, table: pd.DataFrame) -> Term:
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not all(isinstance(name, Hashable) for name in names):
        raise DataError(f"by is the name of a column of the data, not a {type(by).__name__}.")
    term = INTERCEPT
    for name in map(str, names):
        if name in table.columns:
            term *= Term((column_node(name),))
        elif not set(name) & set("(:~+*"):
            raise DataError(f"by={name!r}: {unknown_column(name, table.columns)}")
        elif "~" in name or len(terms := list(expand_plain(parse(name)).terms)) != 1:
            raise FormulaError(f"by={name!r} is not one grouping. Write a column or a:b, or use predictors='~ x + z'.")
        else:
            term *= terms[0]
    return term


def _read_predictors(text: str | None) -> tuple[Term, ...]:
    if text is None:
        return ()
    node = right_side(text) if "~" in str(text) else parse(text)
    return tuple(term for term in expand_plain(node).ordered() if term != INTERCEPT)


def _with_dates(table: pd.DataFrame, time: Node) -> tuple[pd.DataFrame, pd.Series | None]:
    """The time's column if it holds dates, which a file gives as text."""
    column = table.get(time.name) if isinstance(time, Name) else None
    if not isinstance(column, pd.Series) or pd.api.types.is_numeric_dtype(column):
        return table, None
    written = column.dropna().astype(str)
    if not (pd.api.types.is_datetime64_any_dtype(column) or written.str.fullmatch(_ISO_DATE).mean() > 0.5):
        return table, None
    try:
        dates = pd.to_datetime(column, format="ISO8601", errors="coerce")
    except ValueError:  # several time zones
        dates = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True)
    if (stray := (dates.isna() & column.notna() & (column != "")).to_numpy()).any():
        raise DataError(f"'{time.label}' holds dates, but something else in {name_rows(table.index, stray)}.")
    return table.assign(**{time.label: dates}), dates


def _read_times(records: Records, time: Node) -> Floats:
    values = records.covariates[time]
    if isinstance(values, pd.Categorical):
        return as_numbers(values, time.label, records.labels)
    if values.shape[1] > 1:
        raise FormulaError("A time has one column.", time.span)
    return values[:, 0]


def _levels(evaluator: Evaluator, term: Term, kept: Codes) -> tuple[Codes, pd.Index, pd.Index]:
    """The level of each row that is kept, their labels, and those with no such row. Any row sets the order."""
    parts = [read_labels(node, evaluator) for node in term.variables] or [pd.Index(["all"] * len(evaluator.table))]
    codes = combine_codes(*(pd.factorize(part, use_na_sentinel=False)[0] for part in parts))
    firsts = [part[first_rows(codes)] for part in parts]
    joined = (":".join(map(level_label, level)) for level in zip(*firsts, strict=True))
    labels = pd.Series(list(firsts[0] if len(parts) == 1 else joined), dtype=object)
    used, levels = np.unique(codes[kept], return_inverse=True)
    absent = ~np.any([part.isna() for part in firsts], axis=0) & ~labels.index.isin(used)
    return levels, pd.Index(list(labels[used]), tupleize_cols=False), pd.Index(labels[absent])


def _named(people: pd.Index) -> str:
    return listing([f"'{level_label(person)}'" for person in people], 5)


def _refuse_repeats(records: Records, who: Codes, people: pd.Index, times: Floats, time: str, person: str) -> None:
    if (repeated := pd.DataFrame({0: who, 1: times}).duplicated(keep=False).to_numpy()).any():
        raise DataError(
            f"The same '{time}' is repeated for {person} {_named(people[np.unique(who[repeated])])}, in "
            f"{name_rows(records.labels, repeated)}. Keep one score for each, or their mean."
        )


def _changes(records: Records, who: Codes, people: pd.Index, varies: Flags) -> str:
    return f"changes for {_named(people[np.unique(who[varies])])}, in {name_rows(records.labels, varies)}"


def _refuse_too_few(who: Codes, people: pd.Index, person: str) -> None:
    if (short := np.bincount(who) < FEWEST_TRIALS).any():
        which = "every one has" if short.all() else f"{_named(people[short])} {'has' if short.sum() == 1 else 'have'}"
        raise DataError(
            f"Too few trials: a spiral needs at least {FEWEST_TRIALS} scores of each '{person}', and {which} fewer."
            + " Leave them out." * (not short.all())
        )
    if len(people) < _FEWEST_PEOPLE:
        raise DataError(f"The model needs at least {_FEWEST_PEOPLE} levels of '{person}', not {len(people)}.")


def _refuse_continuous(records: Records, grouping: Term, n_groups: int, n_people: int) -> None:
    for node in grouping.variables:
        values = records.factors[node]
        numeric = isinstance(node, Name) and pd.api.types.is_numeric_dtype(values)
        if numeric and values.nunique() > min(_MOST_NUMBERED_GROUPS, max(n_people // 2, 2)):
            raise DataError(
                f"by='{node.label}' is numeric, with {values.nunique()} values among {n_people} people. For a "
                f"continuous predictor write predictors='~ {node.label}'; for groups, by='factor({node.label})'."
            )
    if n_groups == n_people:
        raise DataError(f"by='{grouping.label}' puts each person in a group of their own. units() has a row for each.")


def _code_predictors(
    terms: tuple[Term, ...], records: Records, panel: Panel, who: Codes, people: pd.Index, limit_gb: float
) -> pd.DataFrame:
    columns = code_terms((INTERCEPT, *terms), False, records, panel, limit_gb)
    values, names = columns.values[:, 0, columns.base[1:]], [name for _, name in columns.labels[1:]]
    own = values[first_rows(who)]
    for name, changes in zip(names, (np.abs(values - own[who]) > 1e-9 * np.ptp(values, axis=0)).T, strict=True):
        if changes.any():
            raise DataError(
                f"A predictor has one value a person, but '{name}' {_changes(records, who, people, changes)}."
            )
    return pd.DataFrame(own, columns=names)


def _refuse_redundant(study: Study) -> None:
    columns = np.eye(len(study.groups))[study.group]
    for name, values in study.predictors.items():
        columns = np.column_stack([columns, (values - values.mean()) / (np.ptp(values) or 1)])
        if np.linalg.matrix_rank(columns, tol=1e-8) < columns.shape[1]:
            raise DataError(
                f"The predictor '{name}' is constant, or follows from the groups and the predictors before it. "
                "Take it out."
            )


def _find_origin(times: Floats, origin: Any, first: Any) -> tuple[Any, str | None]:
    """The time at which a person's level is independent of their rate. Trials 1, 2, ... have it at zero."""
    step, longest = float(np.median((gaps := np.diff(times))[gaps > 0])), np.ptp(times, axis=1).max()
    has_dates = isinstance(first, pd.Timestamp)
    if isinstance(origin, Real) and np.isfinite(float(origin)) and not has_dates:
        return float(origin), f"{float(origin):g}" if origin else None
    if not isinstance(origin, str) or origin not in ("auto", "first", "own"):
        raise ValueError(f"origin is 'auto', 'first', 'own' or, unless the times are dates, a number, not {origin!r}.")
    if origin == "auto" and times.min() >= 0 and times.max() <= 2 * longest + step and not has_dates:
        return 0.0, None
    before = f"{step:.4g}{(' day' + 's' * (step != 1)) * has_dates} before"
    if origin == "own" or (origin == "auto" and np.ptp(times) > _STAGGERED * longest):
        return times[:, :1] - step, f"{before} each person's first trial"
    return times.min() - step, f"{before} the first trial, {level_label(first)}"


def _note_absent(absent: pd.Index) -> Iterator[Note]:
    if len(absent):
        message = f"Left out {counted(len(absent), 'person', 'people')} with no usable row: {_named(absent)}."
        yield Note("dropped_people", len(absent), message, "Fill in their values to use them.")
