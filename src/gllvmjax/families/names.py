"""From what users pass as `family` to a family for each trait."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from gllvmjax.errors import DataError, FormulaError, listing
from gllvmjax.families import categories, continuous, counts, tweedie, zeros
from gllvmjax.families.base import Family
from gllvmjax.formula.syntax import Call, Literal, Name, parse

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        *(continuous.Gaussian, continuous.Student, continuous.Lognormal, continuous.Gamma, continuous.Beta),
        *(tweedie.Tweedie, counts.Poisson, counts.NegativeBinomial1, counts.NegativeBinomial2),
        *(categories.Binomial, categories.BetaBinomial, categories.Ordinal),
        *(zeros.ZeroInflatedPoisson, zeros.ZeroInflatedNegativeBinomial2),
        *(zeros.TruncatedPoisson, zeros.TruncatedNegativeBinomial2, zeros.HurdleGamma, zeros.HurdleLognormal),
    )
}


def read_family(given: Any) -> Family:
    """A family, its class, its name, or a call in a string, such as "student(df = 5)"."""
    if isinstance(given, type) and issubclass(given, Family):
        return given()
    if isinstance(given, Family):
        return given
    if not isinstance(given, str):
        raise ValueError(f"A family is a name such as 'poisson', or an object such as gj.poisson(), not {given!r}.")
    node = parse(given)
    name = node.function if isinstance(node, Call) else node.label
    if name not in FAMILIES:
        close = get_close_matches(name.lower(), FAMILIES, n=1)
        hint = f"Did you mean '{close[0]}'? " if close else ""
        raise FormulaError(f"There is no family '{name}'. {hint}The families are {listing(FAMILIES, 30)}.", node.span)
    allowed = [field.name for field in fields(FAMILIES[name]) if field.repr]
    arguments = [*(("link", arg) for arg in node.args), *node.options] if isinstance(node, Call) else []
    options: dict[str, Any] = {}
    for option, value in arguments:
        options[option] = value.value if isinstance(value, Literal) else value.label
        wanted = str if option == "link" else float
        if option not in allowed or not isinstance(value, Literal | Name) or not isinstance(options[option], wanted):
            raise FormulaError(f"{name}() takes {listing(allowed)}.", value.span)
    return FAMILIES[name](**options)


def families_of(given: Any, traits: Sequence[Hashable]) -> tuple[Family, ...]:
    if not isinstance(given, Mapping):
        return (read_family(given),) * len(traits)
    by_name = {str(trait): family for trait, family in given.items()}
    if absent := [f"'{trait}'" for trait in traits if str(trait) not in by_name]:
        raise DataError(f"family has no entry for {listing(absent)}. It needs one for every trait.")
    return tuple(read_family(by_name[str(trait)]) for trait in traits)
