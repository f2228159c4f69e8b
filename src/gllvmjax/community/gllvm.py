"""`gllvm`: a sites × species table in. It only translates to the model that `fit` builds."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.api import fit
from gllvmjax.community.terms import COL_MAT, axis_terms, covariate_terms, quoted, row_terms, sum_of, terms_of
from gllvmjax.control import Control, require_choice, require_count
from gllvmjax.design.attributes import by_trait
from gllvmjax.errors import DataError, listing
from gllvmjax.families.names import FAMILIES
from gllvmjax.formula.values import name_rows
from gllvmjax.frames import align_columns, align_rows, as_table, convert_to_pandas
from gllvmjax.results.fit import Fit

_GLLVM_NAMES = {
    "negative.binomial": "nbinom2",
    "negative.binomial1": "nbinom1",
    "beta.binomial": "betabinomial",
    "ZIP": "zi_poisson",
    "ZINB": "zi_nbinom2",
}
_PROBIT_BY_DEFAULT = ("binomial", "ordinal", "beta", "betabinomial")


def gllvm(
    y: Any,
    X: Any = None,
    TR: Any = None,
    formula: str | None = None,
    *,
    family: Any,
    num_lv: int | None = None,
    num_lv_c: int = 0,
    num_rr: int = 0,
    lv_formula: str | None = None,
    quadratic: bool | str = False,
    random_x: str | None = None,
    col_mat: Any = None,
    beta0com: bool = False,
    disp_formula: Any = None,
    row_eff: str | bool | None = None,
    study_design: Any = None,
    offset: Any = None,
    trials: Any = None,
    link: str | None = None,
    power: float | None = None,
    scale: str | None = None,
    zero: str | None = None,
    integration: str = "auto",
    prior: Any = "auto",
    control: Control | None = None,
) -> Fit:
    """Fit an ordination. Its level is called "site", and it has no Ψ.

    Args:
        y: Sites × species. Missing cells are allowed.
        X: Site covariates. Each species has its own coefficient for every column, or for `formula`.
        TR: Species × traits, for the fourth corner. The species then share their slopes, and by default every
            covariate interacts with every trait.
        family: As in `fit`, or one of gllvm's names, or a list with one for each species. As in gllvm, a bare
            "binomial", "ordinal", "beta" or "beta.binomial" is probit; "binomial()" is logit.
        formula: In the columns of X and TR. "(0 + x | 1)" gives the species random slopes around a shared one.
        num_lv: The number of plain latent axes: 2 by default, or 0 where there are others.
        num_lv_c: Concurrent axes, whose scores are a regression on covariates, with a residual.
        num_rr: Constrained axes, whose scores are that regression alone.
        lv_formula: Those covariates. By default `formula`, or all of X.
        quadratic: Humped responses to the axes, with a tolerance for each species. "LV" has one for each axis.
        random_x: With TR, a one-sided formula of the covariates that have random slopes too.
        col_mat: Relates the species' random slopes: a Newick tree, or a labelled covariance matrix.
        beta0com: One intercept for all species.
        disp_formula: A label for each species. Those with the same one share a dispersion. True is one for all.
        row_eff: "fixed", "random", or a one-sided formula such as "~ (1 | plot)", for effects that all species share.
        study_design: Further columns that `row_eff` may name.
        offset: A value for each site, or sites × species.
        trials: For the binomial families: one number, one for each species, or sites × species.
        link: For the families that are named without one.
        power: Fixes the power of a bare "tweedie". By default it is estimated for each species.
    """
    informed = bool(num_lv_c or num_rr)
    ranks = {"num_lv": 2 * (not informed) if num_lv is None else num_lv, "num_lv_c": num_lv_c, "num_rr": num_rr}
    for name, rank in ranks.items():
        require_count(name, rank, least=0)
    require_choice("quadratic", quadratic, (False, True, "LV"))
    _refuse_clashes(X is not None, TR is not None, informed, lv_formula, random_x, row_eff)
    if power is not None and not isinstance(power, Real):
        raise ValueError(f"power is a number between 1 and 2, or None to estimate it, not {power!r}.")
    if quadratic and not any(ranks.values()):
        raise ValueError("quadratic needs some axes.")
    if formula is not None and "".join(formula.split()) == "~.":
        formula = None
    species = _named(y, "y")
    if not isinstance(y, pd.DataFrame | pd.Series):  # its rows have no labels to match
        X, study_design, offset, trials = (
            _drop_row_labels(value, species) for value in (X, study_design, offset, trials)
        )
    covariates = [
        _aligned(_named(table, name), species, name, has_labels=isinstance(table, pd.DataFrame | pd.Series))
        for name, table in (("X", X), ("study_design", study_design))
        if table is not None
    ]
    data = pd.concat([species, *covariates], axis=1)
    if clashes := [name for table in covariates for name in table if name in species]:
        raise DataError(f"{listing(map(repr, clashes))} names both a species and a covariate. Rename one.")
    data = data.loc[:, ~data.columns.duplicated() | (np.arange(data.shape[1]) < species.shape[1])]
    site = "site" if "site" not in data else "_row"
    if site == "site":
        data = data.copy().assign(
            site=species.index.to_flat_index() if species.index.is_unique else np.arange(len(data))
        )

    context: dict[str, Any] = {}
    response = f"{quoted(species.columns[0])}:{quoted(species.columns[-1])}"
    if trials is not None:
        by_cell = _by_cell(trials, species, "trials", vector_axis=1)
        context = {
            _find_unused_name(f"trials of {name}", data): totals
            for name, totals in zip(species, by_cell.T, strict=True)
        }
        pairs = zip(map(quoted, species), map(quoted, context), strict=True)
        response = ", ".join(f"cbind({name}, {total} - {name})" for name, total in pairs)
    attributes = None if TR is None else by_trait(_named(TR, "TR"), list(species))
    if informed and not lv_formula:
        formula, lv_formula = None, formula or f"~ {sum_of(covariates[0])}"
    formula = formula or _whole_formula(None if informed or X is None else covariates[0], attributes)
    if col_mat is not None:
        context[COL_MAT] = col_mat
    relation = None if col_mat is None else "tree" if isinstance(col_mat, str) else "vcv"
    of_species = None if attributes is None else set(map(str, attributes))
    terms = covariate_terms(formula, random_x, of_species, beta0com, relation) + row_terms(row_eff, site)
    if "trait" in data and any("| trait" in term for term in terms):
        raise DataError("Random species slopes need the name 'trait', which a column already has. Rename it.")
    if disp_formula is not None:
        scale, attributes = _shared_dispersions(disp_formula, scale, attributes, species)
    if offset is not None:
        context[name := _find_unused_name("offset", data)] = _by_cell(offset, species, "offset", vector_axis=0)
        terms.append(f"offset({name})")
    terms += axis_terms(site, list(ranks.values()), terms_of(lv_formula).label if lv_formula else "", quadratic)
    if isinstance(family, Sequence) and not isinstance(family, str):
        if len(family) != species.shape[1]:
            raise DataError(f"family has {len(family)} entries, but y has {species.shape[1]} species.")
        family = dict(zip(species, family, strict=True))
    if isinstance(family, Mapping):
        family = {name: _translated(own, link, power) for name, own in family.items()}
    return fit(
        f"traits({response}) ~ {' + '.join(terms)}",
        data,
        _translated(family, link, power),
        scale=scale,
        zero=zero,
        integration=integration,
        prior=prior,
        context=context,
        column_data=attributes,
        control=control,
    )


def _refuse_clashes(
    has_x: bool, has_traits: bool, informed: bool, lv_formula: str | None, random_x: str | None, row_eff: Any
) -> None:
    if not has_x and (has_traits or informed):
        raise ValueError("TR, num_lv_c and num_rr need the sites' covariates, X.")
    if informed and (has_traits or row_eff in ("fixed", True)):
        raise ValueError("num_lv_c and num_rr cannot be combined with TR, or with fixed row effects. Random ones work.")
    if lv_formula and not informed:
        raise ValueError("lv_formula is for concurrent and constrained axes. Set num_lv_c or num_rr.")
    if random_x and not has_traits:
        raise ValueError('random_x is for the fourth corner. Without TR, write formula="~ (0 + x | 1)".')


def _whole_formula(covariates: pd.DataFrame | None, attributes: pd.DataFrame | None) -> str:
    if covariates is None or covariates.columns.empty:
        return "~ 1"
    if attributes is None:
        return f"~ 1 + {sum_of(covariates)}"
    return f"~ ({sum_of(covariates)}) * ({sum_of(attributes)})"


def _shared_dispersions(
    groups: Any, scale: str | None, attributes: pd.DataFrame | None, species: pd.DataFrame
) -> tuple[str, pd.DataFrame | None]:
    """A scale formula, and the attributes that it reads."""
    if scale is not None:
        raise ValueError("disp_formula and scale both set the dispersions. Use one.")
    if groups is True:
        return "~ shared(1)", attributes
    if np.ndim(groups) != 1 and not isinstance(groups, Mapping):
        raise ValueError("disp_formula is a label for each species, or True for one dispersion.")
    if len(groups) != species.shape[1] and not isinstance(groups, Mapping | pd.Series):
        raise DataError(f"disp_formula has {len(groups)} labels, but y has {species.shape[1]} species.")
    labels = by_trait(pd.Series(groups, name="dispersion").to_frame(), list(species)).astype("category")
    return "~ 0 + dispersion", pd.concat([attributes, labels], axis=1)


def _translated(family: Any, link: str | None, power: float | None) -> Any:
    name = _GLLVM_NAMES.get(family, family) if isinstance(family, str) else None
    if name in _PROBIT_BY_DEFAULT:
        return FAMILIES[name](link or "probit")
    if name == "exponential":
        raise ValueError("There is no exponential family. Use 'gamma', which estimates the shape.")
    if link and name in FAMILIES:
        FAMILIES[name](link)  # refuses a link that the family does not have
    if name == "tweedie" and power is not None:
        return f"tweedie(power = {float(power)})"
    return name or family


def _find_unused_name(name: str, data: pd.DataFrame) -> str:
    """A column of the data would hide a value of the same name in the context."""
    return _find_unused_name(name + "_", data) if name in data.columns else name


def _named(table: Any, name: str) -> pd.DataFrame:
    if isinstance(table, np.ndarray | list):
        return as_table(table).rename(columns=lambda k: f"{name[0].lower()}{k + 1}" if isinstance(k, int) else k)
    return as_table(table)


def _drop_row_labels(value: Any, species: pd.DataFrame) -> Any:
    has_site_labels = isinstance(value, pd.DataFrame | pd.Series) and not value.index.isin(species.columns).all()
    return value.reset_index(drop=True) if has_site_labels else value


def _aligned(table: Any, species: pd.DataFrame, name: str, has_labels: bool = True) -> Any:
    """By label where both tables have labels, and otherwise by position."""
    is_unlabelled = species.index.equals(pd.RangeIndex(len(species))) and set(table.index) != set(species.index)
    if (
        has_labels
        and not is_unlabelled
        and not (table.index.equals(pd.RangeIndex(len(table))) and len(table) == len(species))
    ):
        table = align_rows(table, species.index, name)
    if len(table) != len(species):
        raise DataError(f"{name} has {len(table)} rows, but y has {len(species)}. Give each site one row in both.")
    is_permuted = has_labels and table.index.is_unique and set(table.index) == set(species.index)
    return table.loc[species.index] if is_permuted else table.set_axis(species.index)


def _by_cell(values: Any, species: pd.DataFrame, name: str, vector_axis: int) -> Any:
    """Return sites × species. Labels decide the match. A plain vector runs along `vector_axis`."""
    values = convert_to_pandas(values, species.index)
    if isinstance(values, Mapping):
        values = pd.Series(values)
    if isinstance(values, pd.Series | pd.DataFrame):
        is_default_index = values.index.equals(pd.RangeIndex(len(values)))
        if not is_default_index and values.index.isin(species.columns).all() and not values.index.equals(species.index):
            if values.ndim == 2:
                raise DataError(f"The rows of {name} are species. Transpose it, so that its rows are the sites.")
            values = align_columns(values.to_frame().T, list(species), name)
        elif values.ndim == 2:
            values = align_columns(_aligned(pd.DataFrame(values), species, name), list(species), name)
        elif not vector_axis or not is_default_index:
            values = _aligned(values, species, name).to_frame()
    try:
        array = np.asarray(values, dtype=float)
    except (ValueError, TypeError) as error:
        raise DataError(f"{name} must hold only numbers: {error}.") from error
    array = np.expand_dims(array, 1 - vector_axis) if array.ndim == 1 else array
    try:
        array = np.broadcast_to(array, species.shape)
    except ValueError:
        raise DataError(
            f"{name} has the shape {np.shape(values)}, which does not fit y's {species.shape}. Give one value for each "
            f"{('site', 'species')[vector_axis]}, or a matrix of sites by species."
        ) from None
    if (is_invalid := np.isinf(array).any(axis=1)).any():
        raise DataError(f"{name} is infinite in {name_rows(species.index, is_invalid)}. Give finite values.")
    return array
