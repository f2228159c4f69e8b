"""Read what relates a term's levels: the options of animal_, phylo_, kernel_, spatial_, temporal_ and meta_V."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gllvmjax.ambiguity import refuse_ambiguous
from gllvmjax.errors import FormulaError, listing
from gllvmjax.formula.options import OF_SOURCES, constant, count, flag, number
from gllvmjax.formula.syntax import Call, Chain, Literal, Name, Node, unbracket

_USUAL_NAMES = {"pedigree": ("pedigree", "ped"), "tree": ("tree",), "K": ("K",), "V": ("V",)}
_NOT_OBJECTS = ("rho", "prune", "name")
_LONGITUDE, _LATITUDE = (
    re.compile(rf"(?i)(?:.*[\W_]|decimal)?(?:{names})(?:[\W_]?(?:dd|deg|degrees|wgs84))?")
    for names in ("lon|long|lng|longitude", "lat|latitude")
)


@dataclass(frozen=True)
class SourceTerm:
    kind: str
    name: str  # of its level
    option: str = ""  # that gives its object
    key: str = ""  # of that object in the context
    variables: tuple[Node, ...] = ()  # coordinates, a time or sampling variances
    rho: float | None = 1.0  # None: it is estimated
    nu: float = 1.0
    neighbours: int | None = None
    knots: int | None = None
    structure: str = "ar1"
    prune: bool = True  # the variance is that of the levels with data
    lonlat: bool = False  # the coordinates are longitude and latitude, in degrees


def read_source(kind: str, call: Call, given: Mapping[str, Node], context: Mapping[str, object]) -> SourceTerm:
    name = constant(given["name"], context) if "name" in given else kind
    if not isinstance(name, str) or not name:
        raise FormulaError("name is text in quotes, by which the results know this term.", given["name"].span)
    if kind == "spatial":
        return _spatial(name, call, given, context)
    if kind == "temporal":
        return _temporal(name, call, given, context)
    if kind == "meta" and (variances := given.get("V")) and variances.label not in context:
        return SourceTerm(kind, name, variables=(variances,))
    rho: float | None = 1.0
    if node := given.get("rho"):
        estimated = isinstance(node, Literal) and node.value is None
        rho = None if estimated else number(node, context, 0, 1, "rho is from 0 to 1, or NULL to estimate it.")
    prune = flag("prune", given["prune"], context) if "prune" in given else True
    return SourceTerm(kind, name, *_object(kind, call, given, context), rho=rho, prune=prune)


def _object(kind: str, call: Call, given: Mapping[str, Node], context: Mapping[str, object]) -> tuple[str, str]:
    """The option, and its name in the context. With none, the usual option under its usual name."""
    named = [name for name in OF_SOURCES[kind] if name in given and name not in _NOT_OBJECTS]
    option, *others = named or OF_SOURCES[kind][:1]
    if not named:
        return option, next((name for name in _USUAL_NAMES[option] if name in context), option)
    if others:
        raise FormulaError(f"Give only one of {listing([option, *others])}.", call.span)
    if not isinstance(node := given[option], Name):
        raise FormulaError(f"{option} names an object in context=, as in {option} = my_{option}.", node.span)
    return option, node.name


def _spatial(name: str, call: Call, given: Mapping[str, Node], context: Mapping[str, object]) -> SourceTerm:
    if (coords := given.get("coords")) is None:
        raise FormulaError("A spatial term needs its coordinates, as in coords = c(x, y).", call.span)
    variables = coords.args if isinstance(coords, Call) and coords.function in ("c", "cbind") else (coords,)
    if not 1 <= len(variables) <= 3:
        raise FormulaError("coords has one, two or three columns.", coords.span)
    sizes = {
        option: count(given[option], context, 1, f"{option} is a whole number above zero.")
        for option in ("neighbours", "knots")
        if option in given
    }
    variables = tuple(
        Name(n.span, n.value) if isinstance(n, Literal) and isinstance(n.value, str) else n for n in variables
    )
    longitude, latitude = ([n for n in variables if regex.fullmatch(n.label)] for regex in (_LONGITUDE, _LATITUDE))
    lonlat = "lonlat" in given and flag("lonlat", given["lonlat"], context)
    if lonlat and len(variables) != 2:
        raise FormulaError("With lonlat = TRUE, coords has two columns: longitude and latitude.", coords.span)
    if longitude and latitude and "lonlat" not in given:
        refuse_ambiguous(
            f"'{longitude[0].label}' and '{latitude[0].label}' look like longitude and latitude, whose degrees differ "
            "in length. Add lonlat = TRUE to measure distances on the Earth, in kilometres, or lonlat = FALSE if the "
            "coordinates are planar."
        )
    return SourceTerm(
        "spatial",
        name,
        variables=variables[::-1] if lonlat and variables[0] in latitude else variables,
        lonlat=lonlat,
        nu=number(given["nu"], context, 0.2, 10, "nu, the smoothness, is from 0.2 to 10.") if "nu" in given else 1.0,
        neighbours=sizes.get("neighbours"),
        knots=sizes.get("knots"),
    )


def _temporal(name: str, call: Call, given: Mapping[str, Node], context: Mapping[str, object]) -> SourceTerm:
    structure = constant(given["structure"], context) if "structure" in given else "ar1"
    if not isinstance(structure, str) or structure.lower() not in ("ar1", "ou"):
        raise FormulaError("structure is 'ar1' or 'ou', in quotes.", given["structure"].span)
    time = given.get("time") or unbracket(call.args[0] if call.args else call)
    if "time" not in given and (time is call or isinstance(time, Chain)):
        raise FormulaError("A temporal term needs its times, as in (1 | id, time = day).", call.span)
    return SourceTerm("temporal", name, variables=(time,), structure=structure.lower())
