"""The calls that build a covariance tier, and the options that each takes."""

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

from gllvmjax.errors import FormulaError, listing
from gllvmjax.formula.syntax import Call, Literal, Name, Node


class TierCall(NamedTuple):
    mode: str  # "latent", "indep" or "dep"
    defaults: Mapping[str, object] = {}
    source: str | None = None


_OF_MODES = {"latent": ("d", "unique", "common", "loadings"), "indep": ("common",), "dep": ()}
_OF_ORDINATIONS = ("lv", "quadratic")
# Of each source that takes an object, the first option is the usual one.
OF_SOURCES = {
    "animal": ("pedigree", "A", "Ainv", "rho", "name"),
    "phylo": ("tree", "vcv", "A", "Ainv", "rho", "prune", "name"),
    "kernel": ("K", "rho", "prune", "name"),
    "spatial": ("coords", "lonlat", "nu", "neighbours", "knots", "name"),
    "temporal": ("time", "structure", "name"),
    "meta": ("V",),
}
# Options of gllvmTMB, and what to write here.
_IN_PLACE_OF: dict[tuple[str | None, str], str] = {
    ("spatial", "mesh"): "No mesh is needed. Name the coordinates instead: coords = c(x, y).",
    ("spatial", "rho"): "For a share that is not spatial, add a term without a source on the same grouping.",
    ("temporal", "replicate"): "Rows of one series and time share their effect, so replicate is not needed.",
}
_PREFIXED = {
    "latent": TierCall("latent", {"d": 1, "unique": False}),
    "indep": TierCall("indep"),
    "dep": TierCall("dep"),
    "unique": TierCall("indep"),
    "scalar": TierCall("indep", {"common": True}),
}
# In long form these mean what they mean in glmmTMB: they span the traits only if they name them.
GLMMTMB_CALLS = ("rr", "diag", "us")
TIER_CALLS = {
    **_PREFIXED,
    "latent": TierCall("latent", {"d": 1}),
    "constrained": TierCall("latent", {"d": 1, "unique": False}),
    "rr": TierCall("latent", {"d": 2, "unique": False}),
    "diag": TierCall("indep"),
    "us": TierCall("dep"),
    **{
        f"{source}_{name}": call._replace(source=source)
        for source in OF_SOURCES
        if source != "meta"
        for name, call in _PREFIXED.items()
    },
    "meta_V": TierCall("indep", source="meta"),
}


def given_options(call: Call) -> dict[str, Node]:
    """By name. After the bar, d and unique may go by position."""
    mode, _, source = TIER_CALLS[call.function]
    if source == "meta":
        allowed, positional, values = OF_SOURCES[source], OF_SOURCES[source], call.args
    elif call.function == "constrained":
        allowed, positional, values = ("d", *_OF_ORDINATIONS), ("d",), call.args[1:]
    else:
        others = OF_SOURCES[source] if source else _OF_ORDINATIONS * (mode == "latent")
        allowed, positional, values = _OF_MODES[mode] + others, _OF_MODES[mode][: 2 * (mode == "latent")], call.args[1:]
    takes = f"the options {listing(allowed, 12)}" if allowed else "no options"
    if len(values) > len(positional):
        raise FormulaError(f"{call.function}() takes {takes}" + ", by name." * bool(allowed), values[-1].span)
    given = dict(zip(positional, values, strict=False))
    for name, node in call.options:
        if (source, name) in _IN_PLACE_OF:
            raise FormulaError(_IN_PLACE_OF[source, name], node.span)
        if name not in allowed or name in given:
            raise FormulaError(f"Unexpected option '{name}': {call.function}() takes {takes}.", node.span)
        given[name] = node
    return given


def constant(node: Node, context: Mapping[str, object]) -> object:
    """The value of an option: a literal, R's T or F, or a name in `context`."""
    if isinstance(node, Name):
        return context.get(node.name, {"T": True, "F": False}.get(node.name))
    return node.value if isinstance(node, Literal) else None


def flag(name: str, node: Node, context: Mapping[str, object]) -> bool:
    if not isinstance(value := constant(node, context), bool):
        raise FormulaError(f"{name} is TRUE or FALSE.", node.span)
    return value


def number(node: Node, context: Mapping[str, object], lowest: float, highest: float, expected: str) -> float:
    value = constant(node, context)
    if isinstance(value, bool) or not isinstance(value, Real) or not lowest <= float(value) <= highest:
        raise FormulaError(expected, node.span)
    return float(value)


def count(node: Node, context: Mapping[str, object], lowest: int, expected: str) -> int:
    if not (value := number(node, context, lowest, float("inf"), expected)).is_integer():
        raise FormulaError(expected, node.span)
    return int(value)
