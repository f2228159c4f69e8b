"""Read one covariance term: a bar, or a call such as latent(1 | id, d = 2)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gllvmjax.errors import FormulaError, Span
from gllvmjax.formula.algebra import INTERCEPT, Term, expand_plain, is_bar
from gllvmjax.formula.options import TIER_CALLS, constant, count, flag, given_options
from gllvmjax.formula.sources import SourceTerm, read_source
from gllvmjax.formula.syntax import Bracket, Call, Chain, Literal, Name, Node, Unary, unbracket

ROW = "_row"


@dataclass(frozen=True)
class TierTerm:
    """One covariance term, on one grouping."""

    mode: str  # "latent", "indep" or "dep"
    terms: tuple[Term, ...]
    grouping: Term
    span: Span
    keyword: bool  # whether it spans the traits; otherwise they share it, as with lme4's plain bar
    rank: int = 0
    unique: bool | None = None  # None: left to the default
    uncorrelated: bool = False  # written with ||
    tag: Node | None = None
    scale_terms: tuple[Term, ...] = ()  # from scale=; `terms` are the mean's
    source: SourceTerm | None = None
    common: bool = False  # the traits have one unique variance
    pins: Name | None = None  # of a matrix of loadings in the context
    lv: tuple[Term, ...] = ()  # that the scores are regressed on
    constrained: bool = False  # and the scores are that regression alone
    quadratic: str | None = None  # the tolerances are by "trait" or by "axis"


def read_tier(node: Node, context: Mapping[str, object], tags: set[Node]) -> Iterator[TierTerm]:
    if isinstance(node, Bracket):
        yield from _from_bar(node.inner, node.span, tags, False, mode="dep")
        return
    assert isinstance(node, Call)
    if node.function == "shared":
        yield from (replace(tier, keyword=False) for tier in read_tier(node.args[0], context, tags))
        return
    if node.function == "offset":
        raise FormulaError("An offset applies to every trait. Write it outside shared().", node.span)
    (mode, defaults, kind), given = TIER_CALLS[node.function], given_options(node)
    source = read_source(kind, node, given, context) if kind else None
    if kind == "meta":
        rows = Term((Name(node.span, ROW),))
        yield TierTerm(mode, (INTERCEPT,), rows, node.span, False, source=source)
        return
    options = {"mode": mode, "source": source, **_read_options(node, given, defaults, context)}
    first = unbracket(node.args[0]) if node.args else node
    if (source or options["constrained"]) and first is not node and not is_bar(first):  # the grouping alone
        first = Chain(first.span, (Literal(first.span, 1.0), first), ("|",))
    if not is_bar(first):
        raise FormulaError(f"Expected {node.function}(terms | grouping), as in (1 | id).", first.span)
    yield from _from_bar(first, node.span, tags, True, **options)


def _from_bar(bar: Node, span: Span, tags: set[Node], called: bool, mode: str, **options: Any) -> Iterator[TierTerm]:
    assert isinstance(bar, Chain)
    left, *tag, right = bar.operands
    if len(tag) > 1 or (tag and ("||" in bar.operators or not isinstance(tag[0], Name | Literal))):
        raise FormulaError("Expected (terms | grouping) or (terms | tag | grouping).", bar.span)
    if tag and tag[0] in tags:
        raise FormulaError("This tag is used twice. Write its terms left of one bar.", tag[0].span)
    tags.update(tag)

    terms = expand_plain(left).ordered()
    if not terms:
        raise FormulaError("No terms are left of this bar.", left.span)
    groupings = expand_plain(right)
    if groupings.intercept is not None or not groupings.terms:
        raise FormulaError("A grouping is a column, a:b, a/b or _row.", right.span)
    if any(term.shared for term in (*terms, *groupings.terms)):
        raise FormulaError("shared() goes around a whole term. A plain (x | g) is already shared.", bar.span)
    if len(groupings.terms) > 1 and (options.get("source") or options.get("lv")):
        raise FormulaError("This term takes one grouping: a column, or a:b.", right.span)

    keyword, uncorrelated = called or bool(tag), bar.operators == ("||",)
    mode = "indep" if uncorrelated and not keyword else mode
    source = options.get("source")
    for grouping in groupings.terms:
        if source and source.kind == "temporal":  # a level is a series at a time
            grouping *= Term(source.variables)
            if any(variable.label == ROW for variable in grouping.variables):
                raise FormulaError("Group by the series, as in (1 | id), or for one series by its time.", right.span)
        yield TierTerm(
            mode, terms, grouping, span, keyword, uncorrelated=uncorrelated, tag=tag[0] if tag else None, **options
        )


def _read_options(
    call: Call, given: Mapping[str, Node], defaults: Mapping[str, object], context: Mapping[str, object]
) -> dict[str, Any]:
    """As TierTerm's fields."""
    options: dict[str, Any] = {"rank": defaults.get("d", 0), "constrained": call.function == "constrained"}
    if "d" in given:
        options["rank"] = count(given["d"], context, 0, "d, the number of latent axes, is a whole number: 0, 1, 2, ...")
    for name in ("unique", "common"):
        if name in given or name in defaults:
            options[name] = flag(name, given[name], context) if name in given else defaults[name]
    if options.get("common") and options.get("unique") is False:
        raise FormulaError(
            "common = TRUE ties the unique variances, and this term has none. Add unique = TRUE.", call.span
        )
    if pins := given.get("loadings"):
        if not isinstance(pins, Name) or pins.name not in context:
            raise FormulaError("loadings names a matrix in context=, with NaN for each that is free.", pins.span)
        options["pins"] = pins
    if lv := given.get("lv"):
        options["lv"] = tuple(expand_plain(lv.operand).terms) if isinstance(lv, Unary) and lv.operator == "~" else ()
    if (lv or options["constrained"]) and not options.get("lv"):
        raise FormulaError("lv gives the covariates of the axes, as in lv = ~ x + z.", (lv or call).span)
    if quadratic := given.get("quadratic"):
        shapes = {True: "trait", "LV": "axis", False: None}
        if not isinstance(value := constant(quadratic, context), bool | str) or value not in shapes:
            raise FormulaError(
                "quadratic is TRUE, FALSE, or 'LV' for tolerances that the traits share.", quadratic.span
            )
        options["quadratic"] = shapes[value]
        if value and options.setdefault("unique", False):
            raise FormulaError("A quadratic term has no unique variances. Leave out unique.", call.span)
    if not options["rank"]:
        options |= {"lv": (), "quadratic": None, "pins": None}
    return options
