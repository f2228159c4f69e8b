"""The terms of `fit`'s formula that gllvm's arguments stand for."""

from collections.abc import Hashable, Iterable, Iterator, Sequence, Set

from gllvmjax.errors import DataError, FormulaError
from gllvmjax.formula.algebra import Expansion, Term, expand, expand_plain, is_bar
from gllvmjax.formula.options import TIER_CALLS
from gllvmjax.formula.syntax import Bracket, Call, Chain, Literal, Node, names_used, parse
from gllvmjax.formula.terms import right_side

COL_MAT = "col_mat"  # its name in the context
_EXPECTED = 'Expected a one-sided formula, such as "~ x". row_eff may also be "fixed" or "random".'


def quoted(name: Hashable) -> str:
    text = str(name)
    if "`" in text:
        raise DataError(f"The column {text!r} has a backtick in its name. Rename it.")
    reserved = ("TRUE", "FALSE", "True", "False", "NA", "NULL", ".")
    return text if text.replace(".", "_").isidentifier() and text not in reserved else f"`{text}`"


def sum_of(columns: Iterable[Hashable]) -> str:
    return " + ".join(map(quoted, columns))


def terms_of(text: str) -> Node:
    """gllvm allows a response on the left, and ignores it."""
    tree = parse(text)
    return tree.operands[1] if isinstance(tree, Chain) and tree.operators == ("~",) else right_side(text, _EXPECTED)


def covariate_terms(
    formula: str, random_x: str | None, attributes: Set[str] | None, beta0com: bool, relation: str | None
) -> list[str]:
    """With the species' `attributes`, none has a fixed slope of its own. `relation` is col_mat's option."""
    right, shared = terms_of(formula), attributes is not None
    bars, rest = _split_off_species_bars(right)
    if attributes and not beta0com:  # the species' intercepts hold their main effects
        rest.terms = {
            term: own for term, own in rest.terms.items() if not attributes >= set(names_used(term.variables))
        }
    if random_x:
        bars.append((tuple(term for term in expand_plain(terms_of(random_x)).ordered() if term.variables), True))
    if relation and not bars:
        raise ValueError('col_mat relates the species\' random slopes. Give them some, as in formula="~ (0 + x | 1)".')
    if not (bars or shared or beta0com):
        return [right.label]
    random = [term for terms, _ in bars for term in terms if term.variables]
    if not shared and (twice := [term for term in random if term in rest.terms]):
        raise FormulaError("A species' slope is fixed or random, and this is both.", twice[0].variables[0].span)
    found = ["shared(1)" if beta0com else "1"]
    common = " + ".join(map(_text, dict.fromkeys([*(rest.terms if shared else ()), *random])))
    found += [f"shared({common})"] * bool(common)
    found += [] if shared else map(_text, rest.terms)
    found += [node.label for node in rest.specials]
    for terms, correlated in bars:
        # Beside fixed intercepts, random ones would have nothing left.
        left = " + ".join(
            ["1" if beta0com and Term() in terms else "0", *(_text(term) for term in terms if term.variables)]
        )
        mode = "dep" if correlated else "indep"
        found.append(
            f"phylo_{mode}({left} | trait, {relation} = {COL_MAT}, rho = NULL)"
            if relation
            else f"{mode}({left} | trait)"
        )
    return found


def axis_terms(site: str, ranks: Sequence[int], lv: str, quadratic: bool | str) -> Iterator[str]:
    """The ranks are of plain, concurrent and constrained axes."""
    bent = f", quadratic = {'TRUE' if quadratic is True else repr(quadratic)}" if quadratic else ""
    calls = (
        ("latent", ", unique = FALSE"),
        ("latent", f", unique = FALSE, lv = ~ {lv}"),
        ("constrained", f", lv = ~ {lv}"),
    )
    for rank, (name, options) in zip(ranks, calls, strict=True):
        if rank:
            yield f"{name}(1 | {site}, d = {rank}{options}{bent})"


def row_terms(row_eff: str | bool | None, site: str) -> list[str]:
    if not row_eff:
        return []
    if row_eff == "random":
        return [f"(1 | {site})"]
    if row_eff in ("fixed", True):
        if site != "site":
            raise DataError("Fixed row effects need the name 'site', which a column already has. Rename it.")
        return ["shared(factor(site))"]
    expansion = expand(terms_of(str(row_eff)))
    specials = (
        f"shared({node.label})" if isinstance(node, Call) and node.function in TIER_CALLS else node.label
        for node in expansion.specials
    )
    return [*(f"shared({_text(term)})" for term in expansion.terms), *specials]


def _text(term: Term) -> str:
    return ":".join(variable.span.text for variable in term.variables)


def _split_off_species_bars(right: Node) -> tuple[list[tuple[tuple[Term, ...], bool]], Expansion]:
    """The terms of each (x | 1), with whether they are correlated; and the rest of the formula."""
    rest, bars = expand(right), []
    written: list[tuple[Node, bool]] = [(node.inner, True) for node in rest.specials if isinstance(node, Bracket)]
    for term in list(rest.terms):
        if (
            isinstance(call := term.variables[0] if term.variables else None, Call)
            and call.function == "nocorr"
            and call.args
        ):
            written.append((call.args[0], False))
            del rest.terms[term]
    for bar, correlated in written:
        if isinstance(bar, Chain) and is_bar(bar) and isinstance(bar.operands[-1], Literal):
            bars.append((expand_plain(bar.operands[0]).ordered(), correlated and bar.operators == ("|",)))
            rest.specials = [node for node in rest.specials if not (isinstance(node, Bracket) and node.inner is bar)]
        elif not correlated:
            raise FormulaError("Expected nocorr(terms | 1).", bar.span)
    return bars, rest
