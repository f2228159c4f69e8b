"""Choose the number of latent axes, at one tier or several."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from itertools import groupby, product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.api import fit, prepare
from gllvmjax.arrays import Flags, Floats
from gllvmjax.control import Control, require_choice, require_count
from gllvmjax.design.design import Grouping
from gllvmjax.errors import DataError, FormulaError, listing
from gllvmjax.fitting.estimated import information_criteria
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.fitting.integration import under_one_integration
from gllvmjax.formula.options import given_options
from gllvmjax.formula.syntax import Call, Chain, parse, unbracket
from gllvmjax.formula.terms import read_formula, right_side
from gllvmjax.formula.tiers import TierTerm
from gllvmjax.model.gaussian import GaussianModel
from gllvmjax.model.model import Model
from gllvmjax.notifications import capture_warnings, emit_warning
from gllvmjax.optimise.problem import SAME_OPTIMUM
from gllvmjax.progress import with_progress
from gllvmjax.replicates import attempt, generators
from gllvmjax.studies.compare import criteria
from gllvmjax.threads import single_threaded_blas

_MOST_CANDIDATES = 200
_HIGHEST_BY_DEFAULT = 3
_MORE_STARTS = 20


def select_rank(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    *,
    d: Mapping[str, Iterable[int]] | Iterable[int] | None = None,
    criterion: str = "bic",
    folds: int = 5,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Fit every combination of ranks under one integration, and rank them. The first row is the choice.

    Args:
        formula: With a latent() term for each tier. The d written there stands for tiers that `d` leaves out.
        d: The ranks to try, by grouping. One list serves for every latent() term. By default 0 to 3,
            and then higher ranks for as long as the highest is the best.
        criterion: "bic", as in `Fit.bic`; "bic_units", which counts the units instead; "aic"; "aicc"; or "cv", minus
            twice the log-likelihood of units that are held out in `folds` folds, dealt by `seed`.
        options: Those of `fit`.

    Returns:
        A row a candidate, with its `formula`. `delta` is how far its criterion is behind the best, and `weight`
        is proportional to exp(−delta/2). `attrs` holds the `choice`, its `formula` and `scale`, and its `margin`
        over the next. A candidate that failed comes last, and is never chosen.
    """
    require_choice("criterion", criterion, ("bic", "bic_units", "aic", "aicc", "cv"))
    require_count("folds", folds, least=2)
    if unknown := sorted(options.keys() - signature(fit).parameters.keys()):
        raise TypeError(f"select_rank takes the options of fit, and {listing(unknown)} is not one.")
    terms, scale = _latent_terms(formula, options), options.pop("scale", None)
    if not terms:
        raise FormulaError("There is no rank to choose: the formula has no latent() term.")

    def scale_with(ranks: Mapping[str, int]) -> str | None:
        """A tagged term follows the one that it joins."""
        if scale is None:
            return None
        whole = f"y ~ {right_side(scale).span.text}"
        return _with_ranks(whole, [term for term in _latent_terms(whole, options) if term.tag], ranks).removeprefix(
            "y "
        )

    def prepared(ranks: Mapping[str, int]) -> tuple[Model, Control, Any, str]:
        return prepare(_with_ranks(formula, terms, ranks), data, family, scale=scale_with(ranks), **options)

    with single_threaded_blas():
        pilot, control, prior, integration = prepared({_name(term): 1 for term in terms})
        if pilot.reml and criterion == "cv":
            raise ValueError("Cross-validation needs reml=False.")
        grid, units = _build_grid(d, pilot, terms), _units(pilot, terms)
        held_out = _folds(units, pilot, folds, seed) if criterion == "cv" else []
        tried: list[dict[str, int]] = []
        fits: list[Fitted] = []
        while added := [ranks for ranks in _list_candidates(grid) if ranks not in tried]:
            tried += added
            with capture_warnings():  # each would repeat the notes
                models = [prepared(ranks)[0] for ranks in added]
            fits += [Fitted(model, control, prior) for model in with_progress(models, "Ranks", control.progress)]
            fits = _without_local_optima(under_one_integration(fits, integration), tried)
            table = pd.DataFrame(tried).add_prefix("d_").join(criteria(fits))
            bic_units = information_criteria(table["llf"], table["n_params"], units.n_levels)[1]
            table.insert(table.columns.get_loc("bic") + 1, "bic_units", bic_units)
            if criterion == "cv":
                scores = np.array(
                    [_cross_validate(fitted, held_out) for fitted in with_progress(fits, "Folds", control.progress)]
                )
                table["cv"], table["converged"] = (
                    scores.sum(axis=1),
                    table["converged"] & np.isfinite(scores).all(axis=1),
                )
            if d is None and table["converged"].any():
                grid = _extend_grid(grid, tried[table[criterion].where(table["converged"]).idxmin()], pilot)
    formulas = [_with_ranks(formula, terms, ranks) for ranks in tried]
    if not table["converged"].any():
        raise RuntimeError("No candidate converged. Fit one, and see its health().")
    value = table[criterion].where(table["converged"])
    table["delta"], best = value - value.min(), value.idxmin()
    if criterion == "cv":
        table["delta_se"] = np.std(scores - scores[best], axis=1, ddof=1) * np.sqrt(folds)
    table["weight"] = np.exp(-table["delta"] / 2) / np.exp(-table["delta"] / 2).sum()
    table = table.assign(chosen=table.index == best, formula=formulas).sort_values(
        "delta", kind="stable", ignore_index=True
    )
    table.attrs.update(
        choice=tried[best],
        formula=formulas[best],
        scale=scale_with(tried[best]),
        margin=float(table["delta"].iloc[1]) if len(table) > 1 else np.nan,
        criterion=criterion,
        n_units=units.n_levels,
    )
    return table


def _latent_terms(formula: str, options: Mapping[str, Any]) -> list[TierTerm]:
    return [tier for tier in read_formula(formula, options.get("context")).tiers if tier.mode == "latent"]


def _name(term: TierTerm) -> str:
    return term.source.name if term.source else "constrained" if term.constrained else term.grouping.label


def _get_max_ranks(model: Model) -> dict[str, int]:
    tiers = (*model.tiers_with_loadings, *model.covariance_tiers)
    max_ranks = {tier.name: max(tier.mode.identified_rank, 1) for tier in tiers if tier.design.rank}
    if constrained := model.design.constrained:
        name = constrained.grouping.name
        max_ranks[name] = min(max_ranks[name], len(model.design.lv))
    return max_ranks


def _extend_grid(grid: dict[str, list[int]], best: Mapping[str, int], model: Model) -> dict[str, list[int]]:
    """Add the next rank wherever the best is the highest so far."""
    max_ranks = _get_max_ranks(model)
    extended = {
        name: ranks + [ranks[-1] + 1] * (best[name] == ranks[-1] < max_ranks[name]) for name, ranks in grid.items()
    }
    if prod(map(len, extended.values())) <= _MOST_CANDIDATES:
        return extended
    emit_warning(f"The best ranks, {best}, are the highest that were tried. Pass d= to try higher ones.")
    return grid


def _list_candidates(grid: Mapping[str, Sequence[int]]) -> list[dict[str, int]]:
    return [dict(zip(grid, map(int, ranks), strict=True)) for ranks in product(*grid.values())]


def _build_grid(d: Any, model: Model, terms: Sequence[TierTerm]) -> dict[str, list[int]]:
    names = [_name(term) for term in terms]
    if d is None:
        d = {name: range(min(_get_max_ranks(model)[name], _HIGHEST_BY_DEFAULT) + 1) for name in names}
    grid = {}
    for key, ranks in d.items() if isinstance(d, Mapping) else product(names, [np.atleast_1d(d).tolist()]):
        name = key if key in names else model.design.roles.get(key)
        if name is None or names.count(name) != 1:
            raise ValueError(
                f"d names {key!r}, which needs exactly one latent() term. They are on {listing(map(repr, names))}."
            )
        grid[name] = list(dict.fromkeys(ranks if np.iterable(ranks) else [ranks]))
        for rank in grid[name] or [None]:
            require_count("Each rank in d", rank, least=0)
    if not grid or np.prod([len(ranks) for ranks in grid.values()], dtype=float) > _MOST_CANDIDATES:
        raise ValueError(f"d must give between 1 and {_MOST_CANDIDATES} combinations of ranks.")
    return grid


def _with_ranks(formula: str, terms: Sequence[TierTerm], ranks: Mapping[str, int]) -> str:
    """A call on a/b becomes one for each grouping."""
    calls = [(span, list(own)) for span, own in groupby(terms, lambda term: term.span)]
    for span, own in sorted(calls, key=lambda call: -call[0].start):
        call = parse(span.text)
        assert isinstance(call, Call)
        bar = unbracket(call.args[0])
        others = "".join(f", {name} = {node.span.text}" for name, node in given_options(call).items() if name != "d")
        firsts = [bar.span.text]
        if len(own) > 1 and isinstance(bar, Chain):
            left = span.text[bar.span.start : bar.operands[-1].span.start]
            firsts = [left + ":".join(variable.span.text for variable in term.grouping.variables) for term in own]
        parts = [
            f"{call.function}({first}, d = {ranks.get(_name(term), term.rank)}{others})"
            for first, term in zip(firsts, own, strict=True)
        ]
        formula = formula[: span.start] + " + ".join(parts) + formula[span.end :]
    return formula


def _without_local_optima(fits: list[Fitted], tried: Sequence[Mapping[str, int]]) -> list[Fitted]:
    """More axes never fit worse. Where they seem to, search further."""
    for k, (fitted, ranks) in enumerate(zip(fits, tried, strict=True)):
        below = [
            other.llf
            for other, lower in zip(fits, tried, strict=True)
            if other.is_sound and all(lower[name] <= ranks[name] for name in ranks)
        ]
        if not fitted.is_penalised and fitted.llf < max(below, default=-np.inf) - SAME_OPTIMUM:
            again = Fitted(fitted.model, replace(fitted.control, n_starts=_MORE_STARTS), fitted.prior, fitted.rule)
            fits[k] = again if again.is_sound and again.llf > fitted.llf else fitted
    return fits


def _units(model: Model, terms: Sequence[TierTerm]) -> Grouping:
    """The declared unit, or else the coarsest grouping with a latent() term."""
    groupings, declared = model.design.groupings, str(model.design.source.options["unit"])
    groupings |= {
        tier.grouping.name: tier.grouping for tier in (model.design.coupling, model.design.constrained) if tier
    }
    names = [declared] if declared in groupings else [_name(term) for term in terms]
    return min((groupings[name] for name in names), key=lambda grouping: grouping.n_levels)


def _folds(units: Grouping, model: Model, folds: int, seed: int) -> list[pd.Series | pd.DataFrame]:
    """Dealt by label, so that the order of the rows does not matter. Each is one where a cell is held out."""
    if units.n_levels < folds:
        raise DataError(f"'{units.name}' has {units.n_levels} levels, too few for {folds} folds.")
    place = np.argsort(np.argsort(units.labels.astype(str)))
    fold = generators(1, seed)[0].permutation(units.n_levels)[place][units.codes] % folds
    return [model.design.panel.restore((fold == k)[:, None] * np.ones(model.design.y.shape)) for k in range(folds)]


def _cross_validate(fitted: Fitted, folds: Sequence[pd.Series | pd.DataFrame]) -> Floats:
    design = fitted.model.design
    masks = (design.observed & (design.panel.arrange_like(held_out) != 1) for held_out in folds)
    return np.array([attempt(partial(_held_out_deviance, fitted, mask)) for mask in masks], dtype=float)


def _held_out_deviance(fitted: Fitted, training: Flags) -> float | None:
    """Given the training cells: the deviance of all cells, less theirs, both at the training estimates."""
    model = fitted.model.on_cells(training)
    if not training.any(axis=0).all() or not all(map(np.array_equal, model.kept, fitted.model.kept)):
        raise ValueError("Without one fold, some coefficient has no data. Use more folds, or criterion='bic'.")
    part = Fitted(model, fitted.control, fitted.prior, fitted.rule, fitted.theta if fitted.rule else None)
    if not part.optimum.converged:
        return None
    beta = None
    if isinstance(fitted.model, GaussianModel):
        beta = np.linalg.solve(fitted.model.fixed.to_user, part.parameters.coefficients)
    whole = fitted.problem.evaluate_from(fitted.optimum.at, part.theta, beta)
    return 2 * (whole.value - whole.penalty + part.llf)
