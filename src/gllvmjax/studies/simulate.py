"""Data from stated truth."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from gllvmjax.arrays import Floats
from gllvmjax.design.attributes import with_column_data
from gllvmjax.design.build import build_design
from gllvmjax.design.design import SCALE
from gllvmjax.design.response import Response
from gllvmjax.errors import DataError, FormulaError, listing
from gllvmjax.families.base import Cells, Family
from gllvmjax.families.names import families_of
from gllvmjax.formula.syntax import Call, Chain, Name, Node
from gllvmjax.formula.terms import Formula, read_formula
from gllvmjax.frames import as_table
from gllvmjax.limits import DEFAULT_MEMORY_GB
from gllvmjax.model.build import build_model
from gllvmjax.model.model import Model, coefficient_name, draw_responses
from gllvmjax.quantities.levels import Level, find_level, levels_of, to_correlation
from gllvmjax.quantities.quantity import SCALES
from gllvmjax.replicates import generators
from gllvmjax.results.compare import aligned_matrix
from gllvmjax.results.fit import Fit

_KEYS = ("coefficients", "sigma", "family", "sources")


def simulate(
    formula: str,
    design: Any,
    parameters: Mapping[str, Any] | Fit,
    family: Any = None,
    *,
    seed: int | None = None,
    scale: str | None = None,
    zero: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """`design` with a simulated response, ready for `fit` with the same formula.

    Args:
        design: The covariates and groupings, a row for each observation to be.
        parameters: A `Fit`, for its estimates, families, scale and zero part. Or a dict of
            "coefficients": by term or by name in `Fit.params`. Those left out are zero.
            "sigma": for every level, a covariance matrix, or the variances of uncorrelated effects.
            "family": by name in `Fit.family_parameters()`, such as "size" or "cutpoint 2".
            "sources": by level, a range or a rho, as in `Fit.source_parameters()`.
            Each value but a matrix is one number, or one for each trait.
        options: `fit`'s trait, unit, unit_obs, weights, context and column_data.
    """
    truth = _estimates(parameters) if isinstance(parameters, Fit) else parameters
    if isinstance(parameters, Fit):
        fitted, written = parameters.families, parameters._model.design.source.formula
        if family is not None and list(map(repr, families_of(family, list(fitted)))) != list(
            map(repr, fitted.values())
        ):
            raise ValueError("With a fit as the parameters, the families are that fit's. Leave out family=.")
        options["context"] = {**parameters._model.design.source.context, **(options.get("context") or {})}
        family, scale, zero = fitted, scale or written.scale_text, zero or written.zero_text
    if not isinstance(truth, Mapping) or not set(truth) <= set(_KEYS):
        raise ValueError(f"parameters is a Fit, or a dict with the keys {listing(map(repr, _KEYS))}.")
    if not all(isinstance(part, Mapping | pd.Series) for part in truth.values()):
        raise ValueError('Each of the parameters is a dict, as in {"sigma": {"id": 1}, "coefficients": {"x": 0.5}}.')
    options["context"] = with_column_data(options.get("context"), options.pop("column_data", None))
    table, parsed = as_table(design), read_formula(formula, options["context"], zero, scale)
    absent = pd.Index(_response_names(parsed)).difference(list(map(str, table.columns)), sort=False)
    table = pd.concat([table, pd.DataFrame(0.0, table.index, absent)], axis=1)
    own = truth.get("family", {})
    built = build_design(
        parsed,
        table,
        family=family or "gaussian",
        in_place_of_response=lambda response: _stand_in(response, own, options),
        **options,
    )
    model = build_model(built, False, DEFAULT_MEMORY_GB)
    response = pd.DataFrame(built.as_response(_draw(model, truth, generators(1, seed)[0])))
    return table.assign(**{str(name): values.to_numpy() for name, values in response.items()})


def _estimates(fit: Fit) -> dict[str, Any]:
    own = fit.family_parameters("wald").groupby("parameter")
    return {
        "coefficients": fit.params,
        "sigma": {level: fit.sigma(level) for level in fit.levels},
        "sources": fit.source_parameters("wald").set_index("level")["estimate"],
        "family": {name: dict(zip(rows["trait"], rows["estimate"], strict=True)) for name, rows in own},
    }


def _response_names(formula: Formula) -> list[str]:
    def name(node: Node) -> str:
        counted = node.args[0] if isinstance(node, Call) and node.function == "cbind" and node.args else node
        if not isinstance(counted, Name):
            raise FormulaError(
                "To be simulated, a response is a name, or cbind(successes, trials - successes).", node.span
            )
        return counted.name

    response = formula.response
    traits = response.args if isinstance(response, Call) and formula.wide else [response]
    # A range such as a:c can only be of columns that the design has.
    return [name(node) for node in traits if not (isinstance(node, Chain) and node.operators == (":",))]


def _stand_in(response: Response, own: Mapping[str, Any], options: Mapping[str, Any]) -> Response:
    """Possible values that vary, so that the design can be laid out as for a fit."""
    values, rng = np.empty(response.values.shape), np.random.default_rng(0)
    for t, (trait, family) in enumerate(zip(response.traits, response.families, strict=True)):
        cells = (slice(None), t) if response.trait is None else (response.trait == t, 0)
        n = len(values[cells])
        if family.is_ordinal:
            cutpoints = [name for name in own if name.startswith("cutpoint") and _is_for(own[name], trait)]
            values[cells] = np.resize(getattr(family, "categories", ()) or 1 + np.arange(len(cutpoints) + 2), n)
        elif family.has_trials:
            values[cells] = np.arange(n) % 2
        else:
            values[cells] = rng.uniform(0.1, 0.9, n) if family.continuous else 1 + np.arange(n) % 2
    if options.get("weights") is not None and any(family.has_trials for family in response.families):
        raise ValueError("To simulate trials, write the response as cbind(successes, trials - successes).")
    return replace(response, values=values)


def _is_for(value: Any, trait: Hashable) -> bool:
    return trait in value if isinstance(value, Mapping | pd.Series) else True


def _draw(model: Model, truth: Mapping[str, Any], rng: np.random.Generator) -> Floats:
    design, levels = model.design, levels_of(model)
    rows, levels = model.rows, {name: level for name, level in levels.items() if not level.is_constrained}
    if model.ordination and model.ordination.bent:
        raise ValueError("To simulate quadratic responses, use the fit's own simulate().")
    (eta, zero, scale), correlation = model.fixed_parts(_coefficients(model, truth.get("coefficients", {})), rows), None
    sigmas = {tier.name: tier.design.known_variance for tier in model.tiers if tier.design.known_variance}
    sigmas |= {
        find_level(model, levels_of(model), name).name: matrix for name, matrix in truth.get("sigma", {}).items()
    }
    if absent := [
        repr(name) for name, level in levels.items() if name not in sigmas and (level.tiers or model.coupling)
    ]:
        raise ValueError(f"parameters['sigma'] has no entry for {listing(absent)}.")
    for name, level in levels.items():
        if level.tiers:
            of_mean, of_scale = _effects(level, _covariance(level, sigmas[name]), truth.get("sources", {}), rng)
            in_residual = design.gaussian.all() and all(tier.in_residual for tier in level.tiers)
            eta, scale = eta + of_mean / (np.sqrt(rows.weights) if in_residual else 1), scale + of_scale
        elif model.coupling:  # the scale gives its SDs
            correlation = to_correlation(_covariance(level, sigmas[name]))
    own = truth.get("family", {})
    known = dict.fromkeys(parameter.name for family in design.families for parameter in family.parameters)
    if unknown := [repr(name) for name in own if name not in known]:
        raise ValueError(
            f"The families have no {listing(unknown)}. They have {listing(map(repr, known)) or 'no parameters'}."
        )
    size, groups = np.broadcast_to(design.size, eta.shape), []
    for family, t in model.groups:
        phi = np.column_stack([_phi(family, own, design.traits, k) for k in t])
        groups.append((family, t, Cells(eta[:, t], phi, size[:, t], zero[:, t], scale[:, t])))
    return draw_responses(groups, correlation, rng)


def _of_trait(value: Any, traits: tuple[Hashable, ...], t: int, name: str) -> float:
    if isinstance(value, Mapping | pd.Series):
        if traits[t] not in value:
            raise ValueError(f"'{name}' has no value for '{traits[t]}'.")
        return float(value[traits[t]])
    if np.shape(value) not in ((), (len(traits),)):
        raise ValueError(f"'{name}' is one number, or one for each of the {len(traits)} traits.")
    return float(np.broadcast_to(value, len(traits))[t])


def _coefficients(model: Model, given: Any) -> Floats:
    traits = model.design.traits
    values, unused = np.zeros(len(model.labels)), dict.fromkeys(given.keys())
    for k, (part, trait, term) in enumerate(model.labels):
        for name in (coefficient_name(part, trait, term, n_traits) for n_traits in (1, len(traits))):
            if name in given:
                values[k] = (
                    _of_trait(given[name], traits, traits.index(trait), name) if trait in traits else given[name]
                )
                unused.pop(name, None)
    if unused:
        terms = dict.fromkeys(repr(coefficient_name(*label, 1)) for label in model.labels)
        raise ValueError(
            f"The model has no coefficient {listing(map(repr, unused))}. Its terms are {listing(terms, 20)}."
        )
    if not np.isfinite(values).all():
        raise ValueError("The coefficients must be finite.")
    return values


def _covariance(level: Level, given: Any) -> Floats:
    size = len(level.labels)
    if isinstance(given, Mapping | pd.Series) or np.ndim(given) < 2:
        given = np.diag([_of_trait(given, tuple(level.labels), k, level.name) for k in range(size)])
    sigma = aligned_matrix(given, pd.Index(level.labels), level.name)
    variances = np.linalg.eigvalsh(sigma)
    if variances[0] < -1e-8 * variances[-1]:
        raise DataError(f"The matrix for '{level.name}' is not a covariance matrix: it has a negative eigenvalue.")
    return sigma


def _source_parameter(level: Level, given: Mapping[str, Any]) -> float:
    if (parameter := level.tiers[0].source_parameter) is None:
        return 0.0
    if level.name not in given:
        raise ValueError(f"parameters['sources'] needs the {parameter.name} of '{level.name}'.")
    scale, value = SCALES[parameter.link], float(given[level.name])
    if not scale.lowest <= value <= scale.highest:
        raise ValueError(f"The {parameter.name} of '{level.name}' cannot be {value:g}.")
    with np.errstate(divide="ignore"):
        return float(parameter.from_link(np.clip(scale.forward(np.array(value)), -60, 60)))


def _effects(level: Level, sigma: Floats, sources: Mapping[str, Any], rng: np.random.Generator) -> list[Floats]:
    """New effects for every level of the grouping, as their contributions to the mean and to the scale."""
    size, (variances, axes) = len(sigma), np.linalg.eigh(sigma)
    noise = level.grouping.draw(_source_parameter(level, sources), rng, (size,)) * np.sqrt(level.tiers[0].source_unit)
    effects = noise @ (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
    by_row = level.grouping.at_rows(effects.reshape(len(effects), level.n_traits, -1).mT).mT
    values = {term: tier.design.values[:, :, k] for tier in level.tiers for k, term in enumerate(tier.design.terms)}
    # The residual's tier is for the Gaussian traits alone.
    applies = np.any(
        [tier.design.has_unique | np.full(level.n_traits, tier.mode.rank > 0) for tier in level.tiers], axis=0
    )
    return [
        applies
        * sum(
            values[term] * by_row[:, :, k] for k, term in enumerate(level.terms) if term.startswith(SCALE) == in_scale
        )
        for in_scale in (False, True)
    ]


def _phi(family: Family, given: Mapping[str, Any], traits: tuple[Hashable, ...], t: int) -> Floats:
    """Each of the family's parameters is monotone in its own slot, given the slots before it."""
    phi = np.zeros(max(len(family.parameters), 1))
    for slot, parameter in enumerate(family.parameters):
        if parameter.name not in given:
            raise ValueError(f"parameters['family'] needs the '{parameter.name}' of '{traits[t]}'.")
        wanted = _of_trait(given[parameter.name], traits, t, parameter.name)

        def gap(value: float, slot: int = slot, wanted: float = wanted) -> float:
            phi[slot] = value
            return float(family.parameters[slot].natural(phi) - wanted)

        lowest = 0.0 if parameter.limit else -60.0
        if gap(lowest) * gap(60.0) < 0:
            gap(optimize.brentq(gap, lowest, 60.0))
        elif parameter.limit and wanted >= 0 and abs(gap(0.0)) <= max(abs(gap(60.0)), 1e-9):
            phi[slot] = 0
        else:
            raise ValueError(f"The '{parameter.name}' of '{traits[t]}' cannot be {wanted:g}.")
    return phi
