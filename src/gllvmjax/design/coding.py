"""Code terms as columns. patsy decides which factors need contrasts; it is handed no user text."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np
import pandas as pd
import patsy

from gllvmjax.arrays import Floats
from gllvmjax.design.design import ALL_TRAITS, INTERCEPT, SHARED, Base, Columns
from gllvmjax.design.panel import Panel
from gllvmjax.design.records import Records, column_node
from gllvmjax.errors import FormulaError
from gllvmjax.formula.algebra import Term
from gllvmjax.formula.syntax import Node
from gllvmjax.formula.values import level_label
from gllvmjax.limits import MAX_INTERACTING_FACTORS, require_memory

# The trait factor, under a name that no formula can spell.
_TRAIT = column_node("`trait`")
# A block of columns: its variables, each with whether its first level is left out.
_Block = tuple[tuple[Node, bool], ...]
_Values = Mapping[Node, Floats | pd.Categorical]


def mentions_trait(terms: Sequence[Term], records: Records) -> bool:
    return any(records.response.is_trait(variable) for term in terms for variable in term.variables)


def code_terms(
    terms: Sequence[Term], per_trait: bool, records: Records, panel: Panel, limit_gb: float, has_intercept: bool = False
) -> Columns:
    """With `per_trait`, each term outside shared() is crossed with the traits. `has_intercept`: one is elsewhere."""
    n_traits, written = len(panel.traits), [_variables(term, per_trait, records) for term in terms]
    spanned = _spanned_by_trait_intercepts(written, records) + [()] * has_intercept
    blocks = _blocks(written, [term for term in spanned if set(term) not in map(set, written)], records)
    _check_size(blocks, records, n_traits, limit_gb)
    reference_trait = records.response.reference_trait
    bases: dict[Base, int] = {}
    base_of: list[int] = []
    trait_of: list[int] = []
    labels: list[tuple[Hashable, str]] = []
    for block in blocks:
        contrasted = dict(block).get(_TRAIT)
        traits = [trait for trait in range(n_traits) if not (contrasted and trait == reference_trait)]
        others = [(variable, reduced) for variable, reduced in block if variable != _TRAIT]
        choices = [range(reduced, _width(variable, records)) for variable, reduced in others]
        for choice in product(*choices[::-1]):  # the first variable varies fastest, as in R
            base = tuple((variable, k) for (variable, _), k in zip(others, choice[::-1], strict=True))
            parts = [_label(variable, k, dict(others)[variable], records) for variable, k in base]
            for trait in [ALL_TRAITS] if contrasted is None else traits:
                base_of.append(bases.setdefault(base, len(bases)))
                trait_of.append(0 if n_traits == 1 else trait)
                if contrasted:
                    contrast = f"{records.response.trait_names[0]}[T.{panel.traits[trait]}]"
                    labels.append((SHARED, ":".join([contrast, *parts])))
                else:
                    owner = SHARED if trait_of[-1] == ALL_TRAITS else panel.traits[trait_of[-1]]
                    labels.append((owner, ":".join(parts) or INTERCEPT))
    values = base_values(list(bases), records.covariates, records.source.attributes, panel)
    return Columns(values, tuple(bases), np.array(base_of, dtype=int), np.array(trait_of, dtype=int), tuple(labels))


def base_values(bases: Sequence[Base], covariates: _Values, attributes: _Values, panel: Panel) -> Floats:
    """`covariates` are by record, and `attributes` by trait."""
    by_record, by_trait = (np.ones((len(bases), len(axis))) for axis in (panel.records, panel.traits))
    for column, base in enumerate(bases):
        for variable, k in base:
            values, found = (
                (by_trait, attributes[variable]) if variable in attributes else (by_record, covariates[variable])
            )
            values[column] *= found.codes == k if isinstance(found, pd.Categorical) else found[:, k]
    arranged = panel.arrange(by_record.T)
    return arranged if (by_trait == 1).all() else arranged * by_trait.T


def _variables(term: Term, per_trait: bool, records: Records) -> tuple[Node, ...]:
    variables = [_TRAIT if records.response.is_trait(variable) else variable for variable in term.variables]
    if per_trait and not term.shared and not term.members & records.source.attributes.keys():
        variables.insert(0, _TRAIT)
    factors = [variable for variable in term.variables if _is_factor(variable, records)]
    if len(factors) > MAX_INTERACTING_FACTORS:
        raise FormulaError(
            f"The term {term.label} is past the limit of {MAX_INTERACTING_FACTORS} factors in one interaction.",
            factors[-1].span,
        )
    return tuple(dict.fromkeys(variables))


def _is_factor(variable: Node, records: Records) -> bool:
    return not isinstance(records.covariates.get(variable), np.ndarray)


def _spanned_by_trait_intercepts(terms: list[tuple[Node, ...]], records: Records) -> list[tuple[Node, ...]]:
    """Those hold whatever the traits' own attributes could add."""
    own = (tuple(variable for variable in term if variable in records.source.attributes) for term in terms)
    return list({frozenset(term): term for term in own if term}.values()) if (_TRAIT,) in terms else []


def _blocks(terms: list[tuple[Node, ...]], spanned: list[tuple[Node, ...]], records: Records) -> list[_Block]:
    """`spanned` terms count in the choice of contrasts, but get no columns."""
    terms = [*terms, *spanned]
    variables = list(dict.fromkeys(variable for term in terms for variable in term))
    number = {variable: k for k, variable in enumerate(variables)}
    shapes = tuple(tuple(number[variable] for variable in term) for term in terms)
    coded = _choose_contrasts(shapes, len(spanned), tuple(_is_factor(variable, records) for variable in variables))
    return [tuple((variables[k], reduced) for k, reduced in block) for block in coded]


@lru_cache(maxsize=256)
def _choose_contrasts(
    terms: tuple[tuple[int, ...], ...], n_left_out: int, is_factor: tuple[bool, ...]
) -> list[tuple[tuple[int, bool], ...]]:
    """Ask patsy about stand-in variables: every factor has two levels, so one column means a contrast."""
    stand_ins = {f"v{k}": ["a", "b"] if factor else [0.0, 1.0] for k, factor in enumerate(is_factor)}
    lookups = [patsy.LookupFactor(name) for name in stand_ins]
    asked = list(dict.fromkeys(patsy.Term([lookups[k] for k in term]) for term in terms))
    (info,) = patsy.design_matrix_builders([asked], lambda: iter([stand_ins]), patsy.EvalEnvironment([]))
    return [
        tuple(
            (
                int(factor.name()[1:]),
                factor in block.contrast_matrices and block.contrast_matrices[factor].matrix.shape[1] == 1,
            )
            for factor in block.factors
        )
        for term in asked[: len(asked) - n_left_out]
        for block in info.term_codings[term]
    ]


def _width(variable: Node, records: Records) -> int:
    values = records.covariates[variable]
    return len(values.categories) if isinstance(values, pd.Categorical) else values.shape[1]


def _label(variable: Node, k: int, reduced: bool, records: Records) -> str:
    values = records.covariates[variable]
    if isinstance(values, pd.Categorical):
        return f"{variable.label}[{'T.' * reduced}{level_label(values.categories[k])}]"
    return variable.label if values.shape[1] == 1 else f"{variable.label}[{k + 1}]"


def _check_size(blocks: list[_Block], records: Records, n_traits: int, limit_gb: float) -> None:
    widths = {
        others: prod(_width(variable, records) - reduced for variable, reduced in others)
        for others in (tuple(part for part in block if part[0] != _TRAIT) for block in blocks)
    }
    n_bases = sum(widths.values())
    if n_bases:
        widest = ":".join(variable.label for variable, _ in max(widths, key=widths.__getitem__)) or INTERCEPT
        require_memory(
            4.0 * len(records.positions) * n_bases * (n_traits if records.source.attributes else 1)
            + 6.0 * n_bases**2 * n_traits,
            limit_gb,
            f"A design of {n_bases:,} columns for each of {n_traits:,} traits",
            f"Its largest term is {widest}. A factor with many levels is better as a grouping, (1 | g).",
        )
