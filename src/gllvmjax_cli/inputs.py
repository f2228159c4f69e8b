"""From the options to the arguments of a fit."""

import re
from argparse import Namespace
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from gllvmjax.design.response import Default, read_response
from gllvmjax.errors import DataError, listing
from gllvmjax.files.context import read_context
from gllvmjax.files.tables import read
from gllvmjax.formula.evaluate import Evaluator
from gllvmjax.formula.syntax import Name, names_used, parse
from gllvmjax.formula.terms import Formula, read_formula

_READ_OPTIONS = ("sheet", "header", "sep", "decimal", "date_format", "encoding", "missing")
_COLUMNS = ("trait", "unit", "unit_obs", "weights")


def read_data(options: Namespace, wanted: Collection[str], labels: Collection[str]) -> pd.DataFrame:
    given = {name: getattr(options, name) for name in _READ_OPTIONS}
    return read(options.file, labels=labels, columns={*wanted, *labels}, line_numbers=True, **given)


def names_of(*texts: str | None) -> set[str]:
    return set(names_used(parse(text) for text in texts if text is not None))


def context_files(options: Namespace) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for entry in getattr(options, "context", ()):
        name, _, path = entry.partition("=")
        if not (name and path) or name in paths:
            raise ValueError(f"--context takes NAME=FILE once for each name, as in ped=pedigree.csv, not {entry!r}.")
        paths[name] = Path(path).expanduser()
    return paths


def spiral_arguments(options: Namespace) -> dict[str, Any]:
    names = ("by", "predictors", "curve", "errors", "origin")
    given = {name: own for name in names if (own := getattr(options, name)) is not None}
    _, bar, person = options.formula.rpartition("|")
    wanted = names_of(options.formula, options.predictors) | set(options.by or ())
    labels = {person.strip(" `"), *(options.by or ())} - names_of(options.predictors) if bar else set()
    return {"formula": options.formula, "data": read_data(options, wanted, labels), **given}


def fit_arguments(options: Namespace) -> dict[str, Any]:
    wanted, paths = names_of(options.formula, options.scale, options.zero), context_files(options)
    formula = read_formula(options.formula, dict.fromkeys(paths), options.zero, options.scale)
    roles = {tier.source.key: tier.source.option for tier in formula.tiers if tier.source}
    roles |= {tier.pins.name: "loadings" for tier in formula.tiers if tier.pins}
    if unused := [repr(name) for name in paths if name not in {*wanted, *roles}]:
        raise ValueError(f"--context names {listing(unused)}, but the formula does not.")
    context = {
        name: read_context(path, roles.get(name), options.decimal, options.encoding) for name, path in paths.items()
    }
    columns = {name: column for name in _COLUMNS if (column := getattr(options, name)) is not None}
    # A column that is only a grouping stays text, so that 1.1 and 1.10 stay apart.
    labels = {node.name for tier in formula.tiers for node in tier.grouping.variables if isinstance(node, Name)}
    labels |= {columns[role] for role in ("unit", "unit_obs") if role in columns}
    labels |= {options.trait} - {None}
    labels -= set(names_used((*formula.covariates, *formula.offsets, formula.response)))
    data = read_data(options, wanted | set(columns.values()), labels)
    given = {name: own for name in ("scale", "zero", "reml", "integration") if (own := getattr(options, name))}
    if options.column_data:
        given["column_data"] = read(options.column_data, decimal=options.decimal, encoding=options.encoding)
    family = _family(options.family, formula, data, context, options.trait)
    return {"formula": options.formula, "data": data, "family": family, "context": context, **columns, **given}


def _family(entries: Sequence[str], formula: Formula, data: pd.DataFrame, context: Any, trait: str | None) -> Any:
    """One family, or each trait's. Those that are not named have the one without a name, or else are Gaussian."""
    pairs = [re.fullmatch(r"(?s)(?:(.*?)\s*=\s*)??([\w.]+(?:\(.*\))?)\s*|(.*)", entry) for entry in entries]
    named = {pair[1]: pair[2] or pair[3] for pair in pairs if pair}
    if len(named) < len(entries):
        raise ValueError("--family is given twice for the same traits. Name each, as in --family eggs=poisson.")
    others = named.pop(None, "gaussian")
    if not named:
        return others
    evaluator, names = Evaluator(data.rename(columns=str), context), {str(name): name for name in data}
    # The binomial family takes every form of response, and only the traits' names are wanted here.
    traits = read_response(formula, evaluator, trait or Default.FROM_FORMULA, "binomial", names).traits
    if unknown := [repr(name) for name in named if name not in map(str, traits)]:
        raise DataError(f"--family names {listing(unknown)}, but the traits are {listing(map(repr, traits))}.")
    return {own: named.get(str(own), others) for own in traits}
