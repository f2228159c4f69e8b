"""Parse the part of R's expression grammar that formulas use. Nothing here is ever executed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from gllvmjax.errors import FormulaError, Span
from gllvmjax.limits import MAX_FORMULA_LENGTH, MAX_NESTING


@dataclass(frozen=True, eq=False)
class Node:
    """Nodes compare by structure, so spacing and backticks do not matter."""

    span: Span = field(repr=False)

    @property
    def label(self) -> str:
        return " ".join(self.span.text.split())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self._structure == other._structure

    def __hash__(self) -> int:
        return hash(self._structure)

    @cached_property
    def _structure(self) -> str:
        return repr(self)


@dataclass(frozen=True, eq=False)
class Name(Node):
    name: str

    @property
    def label(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Literal(Node):
    value: float | str | bool | None


@dataclass(frozen=True, eq=False)
class Call(Node):
    function: str
    args: tuple[Node, ...]
    options: tuple[tuple[str, Node], ...]


@dataclass(frozen=True, eq=False)
class Bracket(Node):
    inner: Node


@dataclass(frozen=True, eq=False)
class Unary(Node):
    operator: str
    operand: Node


@dataclass(frozen=True, eq=False)
class Chain(Node):
    """Operands joined left to right by operators of one precedence. Long sums stay flat."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]


# R's order of precedence, loosest first.
_BINARY = {
    "~": 1,
    **dict.fromkeys(["|", "||"], 2),
    **dict.fromkeys(["&", "&&"], 3),
    **dict.fromkeys(["<", ">", "<=", ">=", "==", "!="], 5),
    **dict.fromkeys(["+", "-"], 6),
    **dict.fromkeys(["*", "/"], 7),
    **dict.fromkeys(["%in%", "%%", "%/%"], 8),
    ":": 9,
    "^": 11,
}
_UNARY = {"~": 1, "!": 4, "+": 10, "-": 10}
_CONSTANTS = {"TRUE": True, "FALSE": False, "True": True, "False": False, "NULL": None, "NA": float("nan")}
_TOKEN = re.compile(
    r"""(?P<space>\s+|\#[^\n]*)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
      | (?P<name>[\w.\u0300-\u036f]+)
      | (?P<quoted>`[^`]*`)
      | (?P<string>"[^"]*"|'[^']*')
      | (?P<symbol>%in%|%%|%/%|\|\||&&|\*\*|::|[<>=!]=|[-+*/:^~|&!<>=(),])""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str
    span: Span

    @property
    def symbol(self) -> str:
        return self.text.replace("**", "^") if self.kind == "symbol" else ""

    @property
    def content(self) -> str:
        return self.text[1:-1] if self.kind in ("quoted", "string") else self.text


def _tokens(source: str) -> Iterator[_Token]:
    position = 0
    while position < len(source):
        match = _TOKEN.match(source, position)
        if match is None:
            character = source[position]
            problem = (
                f"This {character} is never closed."
                if character in "`'\""
                else f"{character!r} has no meaning in a formula. Put an unusual column name in `backticks`."
            )
            raise FormulaError(problem, Span(source, position, position + 1))
        if match.lastgroup != "space":
            yield _Token(match.lastgroup or "", match.group(), Span(source, *match.span()))
        position = match.end()
    yield _Token("end", "", Span(source, position, position))


class _Parser:
    def __init__(self, source: str) -> None:
        self.tokens = list(_tokens(source))
        self.position = 0
        self.depth = 0

    @property
    def next(self) -> _Token:
        return self.tokens[self.position]

    def take(self) -> _Token:
        token = self.next
        self.position += token.kind != "end"
        return token

    def expression(self, looser_than: int = 0) -> Node:
        left = self.operand()
        while (precedence := _BINARY.get(self.next.symbol, 0)) > looser_than:
            operands, operators = [left], []
            while _BINARY.get(self.next.symbol) == precedence:
                operators.append(self.take().symbol)
                binds_right = operators[-1] == "^"
                operands.append(self.nested(precedence - 1) if binds_right else self.expression(precedence))
            left = Chain(left.span.through(operands[-1].span), tuple(operands), tuple(operators))
        return left

    def nested(self, looser_than: int = 0) -> Node:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise FormulaError(f"The formula is nested past the limit of {MAX_NESTING} levels.", self.next.span)
        node = self.expression(looser_than)
        self.depth -= 1
        return node

    def operand(self) -> Node:
        token = self.take()
        if token.symbol in _UNARY:
            operand = self.nested(_UNARY[token.symbol])
            return Unary(token.span.through(operand.span), token.symbol, operand)
        if token.symbol == "(":
            inner = self.nested()
            return Bracket(token.span.through(self.close(token)), inner)
        if token.kind == "number":
            return Literal(token.span, float(token.text.rstrip("L")))
        if token.kind == "string":
            return Literal(token.span, token.content)
        if token.kind not in ("name", "quoted"):
            problem = "The formula ends too soon" if token.kind == "end" else f"'{token.text}' is out of place"
            raise FormulaError(f"{problem}: expected a name, a number or '('.", token.span)
        start = token.span
        if self.next.symbol == "::":  # stats::poly is poly
            self.take()
            token = self.take()
            if token.kind != "name" or self.next.symbol != "(":
                raise FormulaError("Expected a function call after '::'.", token.span)
        if self.next.symbol == "(":
            return self.call(token.content, start)
        if token.kind == "name" and token.text in _CONSTANTS:
            return Literal(start, _CONSTANTS[token.text])
        return Name(start, token.content)

    def call(self, function: str, start: Span) -> Call:
        opening = self.take()
        args: list[Node] = []
        options: dict[str, Node] = {}
        while self.next.symbol != ")" and self.next.kind != "end":
            if self.next.kind in ("name", "quoted") and self.tokens[self.position + 1].symbol == "=":
                option, _ = self.take(), self.take()
                if option.content in options:
                    raise FormulaError(f"'{option.content}' is given twice.", option.span)
                options[option.content] = self.nested()
            else:
                args.append(self.nested())
            if self.next.symbol != ",":
                break
            self.take()
        return Call(start.through(self.close(opening)), function, tuple(args), tuple(options.items()))

    def close(self, opening: _Token) -> Span:
        if self.next.kind == "end":
            raise FormulaError("This '(' is never closed.", opening.span)
        if self.next.symbol != ")":
            raise self.unexpected()
        return self.take().span

    def unexpected(self) -> FormulaError:
        if self.next.symbol == ")":
            return FormulaError("This ')' closes nothing.", self.next.span)
        return FormulaError(
            f"Expected an operator before '{self.next.text}'. "
            "A column name with spaces or signs, or that starts with a digit, needs `backticks`.",
            self.next.span,
        )


def parse(source: str) -> Node:
    """The syntax tree of one expression."""
    if not isinstance(source, str):
        raise FormulaError(f"A formula is a string, such as 'y ~ x + (1 | id)', not a {type(source).__name__}.")
    if len(source) > MAX_FORMULA_LENGTH:
        raise FormulaError(
            f"The formula has {len(source):,} characters, and the limit is {MAX_FORMULA_LENGTH:,}. "
            "Name a run of columns as traits(first:last)."
        )
    parser = _Parser(source)
    tree = parser.expression()
    if parser.next.kind != "end":
        raise parser.unexpected()
    return tree


def unbracket(node: Node) -> Node:
    while isinstance(node, Bracket):
        node = node.inner
    return node


def walk_nodes(node: Node) -> Iterator[Node]:
    """The node, and then its descendants from left to right."""
    yield node
    match node:
        case Bracket(inner=child) | Unary(operand=child):
            yield from walk_nodes(child)
        case Chain():
            for child in node.operands:
                yield from walk_nodes(child)
        case Call():
            for child in (*node.args, *(value for _, value in node.options)):
                yield from walk_nodes(child)


def names_in(node: Node) -> Iterator[Name]:
    """Every name in the tree that is not called."""
    return (descendant for descendant in walk_nodes(node) if isinstance(descendant, Name))


def names_used(nodes: Iterable[Node]) -> list[str]:
    """Each once, in order."""
    return list(dict.fromkeys(name.name for node in nodes for name in names_in(node)))
