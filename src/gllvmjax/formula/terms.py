"""Read a model formula: its response, fixed terms, offsets and covariance tiers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gllvmjax.errors import FormulaError
from gllvmjax.formula.algebra import Term, expand
from gllvmjax.formula.options import GLMMTMB_CALLS
from gllvmjax.formula.syntax import Call, Chain, Literal, Node, Unary, parse, unbracket
from gllvmjax.formula.tiers import TierTerm, read_tier
from gllvmjax.limits import MAX_TIERS


@dataclass(frozen=True)
class Formula:
    text: str
    response: Node
    fixed: tuple[Term, ...]
    offsets: tuple[Call, ...]
    tiers: tuple[TierTerm, ...]
    zero: tuple[Term, ...] | None = None  # the terms of the zero part, if they are given
    scale: tuple[Term, ...] | None = None  # likewise, the scale's fixed terms
    zero_text: str | None = None
    scale_text: str | None = None
    has_residual: bool = True  # False under scale="~ 0"

    @property
    def whole_text(self) -> str:
        others = (("scale", self.scale_text), ("zero", self.zero_text))
        return "; ".join([self.text, *(f"{name} {text}" for name, text in others if text)])

    @property
    def wide(self) -> bool:
        return _is_wide(self.response)

    @property
    def covariates(self) -> list[Node]:
        """The variables of the terms, and those that the sources read, each once."""
        of_sources = [node for tier in self.tiers if tier.source for node in tier.source.variables]
        return list(dict.fromkeys([*self.term_variables, *of_sources]))

    @property
    def term_variables(self) -> list[Node]:
        terms = [*self.fixed, *(self.zero or ()), *(self.scale or ())]
        terms += [term for tier in self.tiers for term in (*tier.terms, *tier.scale_terms, *tier.lv)]
        return [variable for term in terms for variable in term.variables]


def read_formula(
    text: str, context: Mapping[str, object] | None = None, zero: str | None = None, scale: str | None = None
) -> Formula:
    """`context` supplies options given by name, as in `d = rank`."""
    tree = parse(text)
    if not isinstance(tree, Chain) or tree.operators != ("~",):
        raise FormulaError("A formula has a response, one '~' and terms, as in y ~ x + (1 | id).", tree.span)
    response, right = tree.operands
    expansion = expand(right)
    offsets: list[Call] = []
    tiers: list[TierTerm] = []
    tags: set[Node] = set()
    for special in expansion.specials:
        if isinstance(special, Call) and special.function == "offset":
            offsets.append(special)
        else:
            tiers += _read_tier(special, response, context or {}, tags)
        _check_count(tiers)
    of_zero, of_scale = (None if part is None else expand(right_side(part)) for part in (zero, scale))
    if of_zero and of_zero.specials:
        raise FormulaError("The zero part takes only fixed terms.", of_zero.specials[0].span)
    if of_scale:
        tiers = _with_scale_tiers(tiers, of_scale.specials, response, context or {})
    has_residual = not of_scale or bool(of_scale.ordered() or of_scale.specials)
    return Formula(
        text,
        unbracket(response),
        expansion.ordered(),
        tuple(dict.fromkeys(offsets)),
        tuple(tiers),
        None if of_zero is None else of_zero.ordered(),
        of_scale.ordered() if of_scale and has_residual else None,
        zero,
        scale,
        has_residual,
    )


def right_side(text: str, expected: str = "Expected a one-sided formula, such as ~ 1 + x.") -> Node:
    tree = parse(text)
    if not isinstance(tree, Unary) or tree.operator != "~":
        raise FormulaError(expected, tree.span)
    return tree.operand


def _is_wide(response: Node) -> bool:
    return isinstance(call := unbracket(response), Call) and call.function == "traits"


def _read_tier(node: Node, response: Node, context: Mapping[str, object], tags: set[Node]) -> list[TierTerm]:
    is_shared = isinstance(node, Call) and node.function in GLMMTMB_CALLS and not _is_wide(response)
    return [replace(tier, keyword=False) if is_shared else tier for tier in read_tier(node, context, tags)]


def _check_count(tiers: Sequence[TierTerm]) -> None:
    if len(tiers) > MAX_TIERS:
        raise FormulaError(f"The formula is past the limit of {MAX_TIERS} random terms.", tiers[-1].span)


def _with_scale_tiers(
    tiers: list[TierTerm], specials: Sequence[Node], response: Node, context: Mapping[str, object]
) -> list[TierTerm]:
    """One with the tag of a tier of the mean joins it."""
    tags: set[Node] = set()
    of_mean = len(tiers)
    for special in specials:
        if isinstance(special, Call) and special.function == "offset":
            if special.args != (Literal(special.span, 0.0),):
                raise FormulaError("scale= takes no offset but 0. Give the variable a coefficient.", special.span)
            continue
        for tier in _read_tier(special, response, context, tags):
            tagged = [k for k, other in enumerate(tiers[:of_mean]) if tier.tag and other.tag == tier.tag]
            alike = [k for k in tagged if _form(tiers[k]) == _form(tier)]
            if tagged and not alike:
                raise FormulaError(
                    f"A term with this tag needs the grouping, mode and options of {tiers[tagged[0]].span.text}.",
                    tier.span,
                )
            if alike:
                tiers[alike[0]] = replace(tiers[alike[0]], scale_terms=tier.terms)
            else:
                tiers.append(replace(tier, terms=(), scale_terms=tier.terms))
        _check_count(tiers)
    return tiers


def _form(tier: TierTerm) -> tuple[object, ...]:
    return tier.grouping, tier.mode, tier.rank, tier.unique, tier.source
