"""What is saved of a fit, and how it is built again.

The sections `inputs` and `estimates` are in the user's terms, and mean the same in every release. `search` is in
the optimiser's own coordinates. It only saves time: if it does not give the estimates back, the model is fitted again.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from gllvmjax.ambiguity import accept_ambiguous_input
from gllvmjax.arrays import Floats
from gllvmjax.control import Control
from gllvmjax.design.build import build_design
from gllvmjax.design.design import Design
from gllvmjax.design.response import Default
from gllvmjax.errors import DataError, listing
from gllvmjax.families.base import Family
from gllvmjax.families.names import FAMILIES
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.fitting.integration import fit_model
from gllvmjax.formula.terms import read_formula
from gllvmjax.limits import MAX_DECOMPOSED
from gllvmjax.model.build import build_model
from gllvmjax.model.model import Model
from gllvmjax.notifications import emit_warning
from gllvmjax.optimise.curvature import measure_curvature
from gllvmjax.optimise.problem import SAME_OPTIMUM
from gllvmjax.optimise.search import Optimum
from gllvmjax.optimise.tied import along_ties
from gllvmjax.quantities import fixed
from gllvmjax.quantities.levels import levels_of
from gllvmjax.storage.archive import DAMAGE_OF_ENTRIES, open_archive, write_archive
from gllvmjax.storage.migrations import restate_version_1
from gllvmjax.storage.schema import (
    CONTROL,
    DESIGN_OPTIONS,
    OPTIMUM,
    RECORDS,
    SEARCH_STATE,
    get_arguments,
    read_attributes,
)

_SAME = 1e-6  # relative


def save_fit(fitted: Fitted, path: str | PathLike[str]) -> None:
    optimum = fitted.optimum
    search = read_attributes(optimum, OPTIMUM) | read_attributes(fitted, SEARCH_STATE) | {"theta": fitted.theta}
    search |= {"curvature": None} if len(fitted.theta) > MAX_DECOMPOSED else {}  # too large; it is measured again
    write_archive(path, {"inputs": _inputs(fitted), "estimates": _estimates(fitted), "search": search}, RECORDS)


def load_fit(path: str | PathLike[str], functions: Mapping[str, Any], limit_gb: float) -> Fitted:
    with open_archive(path, RECORDS, limit_gb) as archive:
        inputs, estimates = archive.section("inputs"), archive.section("estimates")
        if lacking := [name for name in inputs["functions"] if not callable(functions.get(name))]:
            raise DataError(
                f"The formula calls {listing(lacking)}, and a file holds no code. "
                f"Pass it again: gj.load(path, context={{{lacking[0]!r}: ...}})."
            )
        inputs["context"] |= {name: functions[name] for name in inputs["functions"]}
        control = Control(**get_arguments(inputs["control"], CONTROL), max_memory_gb=limit_gb)
        prior, integration, llf = inputs["prior"], inputs["integration"], float(estimates["llf"])
        try:
            search = archive.section("search")
        except DAMAGE_OF_ENTRIES:
            search = {}  # it is recorded in another release's terms
        for model in _build_candidates(inputs, archive.version, limit_gb):
            # Version 1 averaged the residual variance under random slopes in scale= by another definition.
            ignored = [name for name, level in levels_of(model).items() if archive.version == 1 and not level.tiers]
            expected = {key: value for key, value in estimates.items() if key.partition(" of ")[2] not in ignored}
            with suppress(*DAMAGE_OF_ENTRIES):
                fitted = _at_saved_optimum(model, control, prior, dict(search))
                if _agree(_estimates(fitted), expected):
                    return fitted
    fitted = fit_model(model, control, prior, integration)
    outcome = "That gave the same log-likelihood."
    if not abs(fitted.llf - llf) < SAME_OPTIMUM:
        outcome = f"The results differ: the log-likelihood was {llf:.3f}, and is now {fitted.llf:.3f}."
    cause = f"The optimum that gllvmjax {archive.written_by} saved does not give its estimates back here"
    emit_warning(f"{cause}, so the model was fitted again. {outcome}")
    return fitted


def _build_candidates(inputs: Mapping[str, Any], version: int, limit_gb: float) -> Iterator[Model]:
    """Yield the model of `inputs` as they are written and then, for version 1, as that version read them."""

    def build(restate: Callable[[Mapping[str, Any]], Mapping[str, Any]]) -> Model:
        with accept_ambiguous_input():
            return build_model(_design(restate(inputs), limit_gb), inputs["reml"], limit_gb)

    if version > 1:
        yield build(dict)
        return
    with suppress(ValueError):
        yield build(dict)
    yield build(restate_version_1)


def _inputs(fitted: Fitted) -> dict[str, Any]:
    design, control = fitted.model.design, fitted.control
    source = design.source
    options = {name: source.options[argument] for name, argument in DESIGN_OPTIONS.items()}
    options = {name: value for name, value in options.items() if value is not Default.FROM_FORMULA}
    return {
        "formula": source.formula.text,
        "scale": source.formula.scale_text,
        "zero": source.formula.zero_text,
        "data": source.build_table(),
        "response": None if source.has_own_response else design.as_response(design.y),
        "context": {name: value for name, value in source.context.items() if not callable(value)},
        "functions": [name for name, value in source.context.items() if callable(value)],
        "options": options | {"family": _family_text(options["family"])},
        "reml": fitted.model.reml,
        "prior": fitted.prior,
        "integration": fitted.integration,
        "control": read_attributes(control, CONTROL),
    }


def _family_text(family: Any) -> Any:
    if isinstance(family, Mapping):
        return {trait: _family_text(own) for trait, own in family.items()}
    if isinstance(family, str):
        return family
    if (type(family) if isinstance(family, Family) else family) not in FAMILIES.values():
        raise ValueError(
            f"The family '{family.name}' is a class of your own, and a saved fit holds no code. Use pickle."
        )
    return repr(family) if isinstance(family, Family) else family.name


def _design(inputs: Mapping[str, Any], limit_gb: float) -> Design:
    formula = read_formula(inputs["formula"], inputs["context"], inputs["zero"], inputs["scale"])
    given = inputs["response"]
    return build_design(
        formula,
        inputs["data"],
        context=inputs["context"],
        limit_gb=limit_gb,
        in_place_of_response=None if given is None else lambda response: response.with_values(given),
        **get_arguments(inputs["options"], DESIGN_OPTIONS),
    )


def _estimates(fitted: Fitted) -> dict[str, Any]:
    """Each Σ is given as its variances and its rows' sums, since that of a thousand species would fill the file."""
    model, theta = fitted.model, fitted.theta
    found: dict[str, Any] = {"llf": fitted.llf}
    for name in ("coefficients", "family_parameters"):
        with np.errstate(all="ignore"):
            found[name] = getattr(fixed, name)(model).function(fitted.parameters)
    for name, level in levels_of(model).items():
        loadings, unique = level.factors(theta)
        found[f"variances of {name}"] = np.sum(loadings**2, axis=1) + unique
        found[f"summed covariances of {name}"] = loadings @ loadings.sum(axis=0) + unique
    return found


def _agree(found: Mapping[str, Floats], saved: Mapping[str, Floats]) -> bool:
    def close(name: str) -> bool:
        size = np.abs(np.ravel(saved[name]))
        least = _SAME * size[np.isfinite(size)].max(initial=0) if name != "llf" else SAME_OPTIMUM / 10
        return np.allclose(found[name], saved[name], 0, least, equal_nan=True)

    return all(map(close, saved))


def _at_saved_optimum(model: Model, control: Control, prior: Any, search: dict[str, Any]) -> Fitted:
    fitted = Fitted.__new__(Fitted)  # its constructor would search
    vars(fitted).update({attribute: search.pop(name) for name, attribute in SEARCH_STATE.items()})
    vars(fitted).update(model=model, control=control, prior=prior)
    theta, problem = search.pop("theta"), fitted.problem
    at = problem.evaluate(theta)
    if not (np.isfinite(at.value) and len(at.gradient) == len(theta)):
        raise ValueError("The parameters are not this model's.")
    fitted.optimum = Optimum(at, **get_arguments(search, OPTIMUM))
    if search["curvature"] is None:
        curvature = measure_curvature(problem, at, problem.steps(at))
        fitted.optimum = along_ties(model.ties, replace(fitted.optimum, curvature=curvature))
    return fitted
