"""Expand R's model operators (+ - : * / ^ %in%) into a list of terms."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gllvmjax.errors import FormulaError, Span
from gllvmjax.formula.options import TIER_CALLS
from gllvmjax.formula.syntax import Bracket, Call, Chain, Literal, Name, Node, Unary
from gllvmjax.limits import MAX_INTERACTING, MAX_TERMS

_MAX_PRODUCTS = 20 * MAX_TERMS
_QUOTES = "\"'"


@dataclass(frozen=True)
class Term:
    """A product of variables. With none it is the intercept."""

    variables: tuple[Node, ...] = field(default=(), compare=False)
    shared: bool = False  # written inside shared()
    members: frozenset[Node] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "members", frozenset(self.variables))

    def __mul__(self, other: "Term") -> "Term":
        added = tuple(variable for variable in other.variables if variable not in self.members)
        if len(self.variables + added) > MAX_INTERACTING:
            raise FormulaError(f"A term is past the limit of {MAX_INTERACTING} variables.", added[-1].span)
        return Term(self.variables + added, self.shared or other.shared)

    @property
    def label(self) -> str:
        return ":".join(variable.label for variable in self.variables)


INTERCEPT = Term()


@dataclass
class Expansion:
    terms: dict[Term, None] = field(default_factory=dict)  # an ordered set
    intercept: bool | None = None  # None: not mentioned
    specials: list[Node] = field(default_factory=list)  # tiers and offsets, not expanded

    def ordered(self) -> tuple[Term, ...]:
        """R's order: the intercept unless removed, main effects, then interactions by degree."""
        intercept = [] if self.intercept is False or Term(shared=True) in self.terms else [INTERCEPT]
        return (*intercept, *sorted(self.terms, key=lambda term: len(term.variables)))


def is_bar(node: Node) -> bool:
    return isinstance(node, Chain) and node.operators[0] in ("|", "||")


def expand(node: Node) -> Expansion:
    match node:
        case Bracket(inner=inner):
            return Expansion(specials=[node]) if is_bar(inner) else expand(inner)
        case Literal(value=float(value)) if value in (0, 1):
            return Expansion(intercept=bool(value))
        case Literal():
            raise FormulaError(
                f"{node.label} is not a term. For a column of that name write `{node.label.strip(_QUOTES)}` "
                "in backticks; for arithmetic use I(...).",
                node.span,
            )
        case Name(name="."):
            raise FormulaError("'.' is not supported: name the covariates.", node.span)
        case Unary(operator="+" | "-"):
            return _join(Expansion(), node.operator, node.operand)
        case Chain() if is_bar(node):
            raise FormulaError("A random term needs its own brackets, as in x + (1 | id).", node.span)
        case Chain(operators=("+" | "-" | "*" | "/" | ":" | "^" | "%in%", *_)):
            result = expand(node.operands[0])
            for operator, operand in zip(node.operators, node.operands[1:], strict=True):
                result = _join(result, operator, operand)
                _check_size(len(result.terms), MAX_TERMS, node.span)
            return result
        case Chain(operators=("~", *_)) | Unary(operator="~"):
            raise FormulaError("A formula has one '~'.", node.span)
        case Call(function="shared"):
            return _shared(node)
        case Call(function=function) if function == "offset" or function in TIER_CALLS:
            return Expansion(specials=[node])
    return Expansion({Term((node,)): None})


def expand_plain(node: Node) -> Expansion:
    """Expand an expression that may hold only ordinary terms."""
    return _plain(expand(node))


def _plain(expansion: Expansion) -> Expansion:
    if expansion.specials:
        raise FormulaError(
            "A random term or offset can only be added with '+' at the top of the formula.", expansion.specials[0].span
        )
    return expansion


def _shared(call: Call) -> Expansion:
    if len(call.args) != 1 or call.options:
        raise FormulaError("shared() takes one argument, as in shared(x + z).", call.span)
    inner = expand(call.args[0])
    terms = [INTERCEPT, *inner.terms] if inner.intercept else list(inner.terms)
    specials: list[Node] = [Call(node.span, "shared", (node,), ()) for node in inner.specials]
    return Expansion(dict.fromkeys(term * Term(shared=True) for term in terms), specials=specials)


def _join(left: Expansion, operator: str, node: Node) -> Expansion:
    if operator == "^":
        left.terms = _power(_plain(left).terms, node)
        return left
    right = expand(node) if operator == "+" else expand_plain(node)
    if right.intercept is not None and operator in "+-*":
        left.intercept = right.intercept != (operator == "-")
    if operator == "+":
        left.terms |= right.terms
        left.specials += right.specials
    elif operator == "-":
        for term in right.terms:
            left.terms.pop(term, None)
    else:
        left.terms = _interact(_plain(left).terms, operator, right.terms, node.span)
    return left


def _interact(left: dict[Term, None], operator: str, right: dict[Term, None], span: Span) -> dict[Term, None]:
    if not left or not right:
        raise FormulaError(f"'{operator}' joins terms here. For arithmetic use I(...).", span)
    match operator:
        case ":":
            return _products(left, right, span)
        case "*":
            return left | right | _products(left, right, span)
        case "/":
            return left | _products({_product_of(left): None}, right, span)
    return _products(left, {_product_of(right): None}, span)


def _power(terms: dict[Term, None], exponent: Node) -> dict[Term, None]:
    value = exponent.value if isinstance(exponent, Literal) else None
    if not isinstance(value, float) or not value.is_integer() or value < 1:
        raise FormulaError("'^' takes a whole number of at least 1. For a power use I(x^2).", exponent.span)
    result = terms
    for _ in range(min(int(value), len(terms)) - 1):
        result, before = result | _products(result, terms, exponent.span), len(result)
        if len(result) == before:
            break
        _check_size(len(result), MAX_TERMS, exponent.span)
    return result


def _products(left: dict[Term, None], right: dict[Term, None], span: Span) -> dict[Term, None]:
    _check_size(len(left) * len(right), _MAX_PRODUCTS, span)
    products: dict[Term, None] = {}
    for first in left:
        products |= dict.fromkeys(first * second for second in right)
        _check_size(len(products), MAX_TERMS, span)
    return products


def _product_of(terms: Iterable[Term]) -> Term:
    product = INTERCEPT
    for term in terms:
        product *= term
    return product


def _check_size(size: int, limit: int, span: Span) -> None:
    if size > limit:
        raise FormulaError(f"The formula expands past the limit of {MAX_TERMS:,} terms.", span)
