"""The formula language: R's meaning, underlined mistakes, limits, and no way to run code."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gllvmjax as gj
from gllvmjax.design.build import build_design
from gllvmjax.formula.evaluate import Evaluator
from gllvmjax.formula.syntax import parse
from gllvmjax.formula.terms import read_formula
from gllvmjax.model.build import build_model

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": RNG.normal(size=24),
        "z": RNG.normal(size=24),
        "x": RNG.uniform(1, 3, 24),
        "f": list("abC") * 8,
        "h": ["u", "v"] * 12,
        "g": np.arange(24) // 4,
    }
)


def columns(right, data=DATA):
    return [term for _, term in build_design(read_formula(f"y ~ {right}"), data).fixed.labels]


def evaluate(text, data=DATA, **context):
    return Evaluator(data, context).variable(parse(text))


# Each answer is what terms() gives in R.
@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("a * b", "1 a b a:b"),
        ("a:b + c", "1 c a:b"),
        ("(a + b + c)^2", "1 a b c a:b a:c b:c"),
        ("a * b * c - a:b:c", "1 a b c a:b a:c b:c"),
        ("a / b / c", "1 a a:b a:b:c"),
        ("(a + b) / c", "1 a b a:b:c"),
        ("a + b %in% a", "1 a b:a"),
        ("a + a + b:a + a:b", "1 a b:a"),
        ("a - 1", "a"),
        ("-1 + a", "a"),
        ("0 + a + 1", "1 a"),
        ("0 + t + (0 + t):x", "t t:x"),
        ("x^2", "1 x"),
        ("I(x ^ 2) + I(x^2)", "1 I(x ^ 2)"),
        ("steps.pm + `soil pH` + latent", "1 steps.pm soil pH latent"),
        ("a +\n  b  # a comment", "1 a b"),
    ],
)
def test_terms_expand_as_in_r(right, expected):
    assert " ".join(term.label or "1" for term in read_formula(f"y ~ {right}").fixed) == expected


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("f", ["Intercept", "f[T.b]", "f[T.C]"]),
        ("0 + f + h", ["f[a]", "f[b]", "f[C]", "h[T.v]"]),
        ("x + h + x:h", ["Intercept", "x", "h[T.v]", "x:h[T.v]"]),
        ("h:x", ["Intercept", "h[u]:x", "h[v]:x"]),
        ("relevel(f, ref = 'C')", ["Intercept", "relevel(f, ref = 'C')[T.a]", "relevel(f, ref = 'C')[T.b]"]),
        ("poly(x, 2)", ["Intercept", "poly(x, 2)[1]", "poly(x, 2)[2]"]),
        ("I(x > 2)", ["Intercept", "I(x > 2)[T.True]"]),
    ],
)
def test_columns_are_coded_and_named(right, expected):
    assert columns(right) == expected


def test_numbered_levels_sort_as_numbers_and_categories_keep_their_order():
    data = DATA.assign(k=[2, 10, 1] * 8, c=pd.Categorical(DATA["f"], ["b", "unused", "C", "a"]))
    assert columns("0 + factor(k)", data) == ["factor(k)[1]", "factor(k)[2]", "factor(k)[10]"]
    assert columns("c", data) == ["Intercept", "c[T.C]", "c[T.a]"]


def test_functions_give_what_r_gives():
    data = pd.DataFrame({"x": [1.0, 2.0, 4.0, 8.0], "f": ["a", "b", None, "a"]})
    np.testing.assert_allclose(evaluate("scale(x)", data), [-0.8883298, -0.5653008, 0.0807573, 1.3728734], atol=1e-6)
    np.testing.assert_allclose(evaluate("scale(x, scale = FALSE)", data), data["x"] - 3.75)
    quadratic = np.linalg.qr(np.vander(data["x"], 3, increasing=True))
    np.testing.assert_allclose(
        evaluate("poly(x, 2)", data).columns, (quadratic[0] * np.sign(np.diag(quadratic[1])))[:, 1:]
    )
    np.testing.assert_allclose(evaluate("I(-x^2 + 2^-1 * x %% 3)", data), [-0.5, -3, -15.5, -63])
    np.testing.assert_allclose(evaluate("log(x, base = 2) - mean(x, na.rm = TRUE)", data), np.arange(4) - 3.75)
    np.testing.assert_allclose(evaluate("ifelse(f == 'a', x, 0)", data), [1, 0, np.nan, 8])
    np.testing.assert_allclose(evaluate("as.numeric(x %in% c(1:2, 8) & !is.na(f))", data), [1, 1, 0, 1])
    np.testing.assert_allclose(evaluate("double(x) + k", data, double=lambda x: 2 * x, k=1), [3, 5, 9, 17])


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("latent(1 | g, d = 2, unique = FALSE)", [("latent", 2, False, "g")]),
        ("latent(1 | g, d = rank, unique = T)", [("latent", 3, True, "g")]),
        ("rr(0 + trait | g, 1)", [("latent", 1, False, "g")]),
        ("(1 | a/b)", [("dep", 0, None, "a"), ("dep", 0, None, "a:b")]),
        ("(x || g)", [("indep", 0, None, "g")]),
        ("(1 | p | g)", [("dep", 0, None, "g")]),
    ],
)
def test_tiers(term, expected):
    tiers = read_formula(f"y ~ {term}", {"rank": 3}).tiers
    assert [(tier.mode, tier.rank, tier.unique, tier.grouping.label) for tier in tiers] == expected


# The offending part is between « and ».
@pytest.mark.parametrize(
    ("marked", "says"),
    [
        ("«y + x»", "one '~'"),
        ("y ~ x + «(»1 | g", "never closed"),
        ("y ~ x«)»", "closes nothing"),
        ("y ~ soil «pH»", "backticks"),
        ("y ~ x + «2019»", "backticks"),
        ("y ~ data«$»x", "no meaning"),
        ("y ~ «x + 1 | g»", "own brackets"),
        ("y ~ x + (1 | «G»)", "Did you mean 'g'"),
        ("y ~ «latnet(1 | g)»", "Did you mean 'latent'"),
        ("y ~ x:«(1 | g)»", "only be added"),
        ("y ~ latent(«g», d = 2)", "terms | grouping"),
        ("y ~ latent(1 | g, d = «1.5»)", "whole number"),
        ("y ~ latent(1 | g, d = «-1»)", "whole number"),
        ("y ~ dep(1 | g, d = «2»)", "no options"),
        ("y ~ latent(1 | g, unique = «1»)", "TRUE or FALSE"),
        ("traits(y, z) ~ «latent(1 | g, d = 3)»", "more axes"),
        ("traits(y, «y») ~ 1", "twice"),
        ("traits(y:«nope») ~ 1", "no column 'nope'"),
        ("«cbind(y, z)» ~ 1", "traits(a, b)"),
        ("y ~ (1 | g) + «(1 + x | g)»", "cannot be separated"),
        ("y ~ «poly(x, 99)»", "degree"),
        ("y ~ («0» | g)", "No terms"),
        ("y ~ «__import__('os')»", "not a function"),
        ("y ~ «np.log(x)»", "not a function"),
    ],
)
def test_mistakes_are_underlined(marked, says):
    formula, start, end = marked.replace("«", "").replace("»", ""), marked.index("«"), marked.index("»") - 1
    with pytest.raises(gj.FormulaError) as raised:
        gj.fit(formula, DATA)
    assert says in str(raised.value)
    assert str(raised.value).endswith(f"\n    {formula}\n    {' ' * start}{'^' * (end - start)}")


@pytest.mark.parametrize(
    "right",
    [
        "(" * 5000 + "x" + ")" * 5000,
        "-" * 5000 + "x",
        "I(x" + "^2" * 5000 + ")",
        "x + " * 60_000 + "x",
        "*".join(f"v{k}" for k in range(60)),
        "(" + "+".join(f"v{k}" for k in range(300)) + ")^300",
        "+".join(f"(1 | v{k})" for k in range(100)),
        "(1 | " + "/".join(f"v{k}" for k in range(1500)) + ")",
    ],
    ids=lambda right: right[:12],
)
def test_past_a_limit_is_refused_with_the_limit(right):
    with pytest.raises(gj.FormulaError, match="limit") as raised:
        read_formula(f"y ~ {right}")
    assert len(str(raised.value)) < 700


def test_long_flat_formulas_are_within_the_limits():
    names = [f"species.{k}" for k in range(1500)]
    formula = read_formula(f"traits({', '.join(names * 3)}) ~ {' + '.join(names)}")
    assert (len(formula.response.args), len(formula.fixed)) == (4500, 1501)


def accepted_or_refused_clearly(text):
    try:
        return build_model(build_design(read_formula(text), DATA), False, 8).n_params > 0
    except (gj.FormulaError, gj.DataError) as error:
        return bool(str(error))


PIECES = [*"yzxfhg012~+-*/:^|(),=`'\"!. ", "||", "%in%", "d =", "TRUE", "NULL", "NA", "_row", "trait", "1e999"]
FUNCTIONS = ["traits", "latent", "dep", "indep", "shared", "offset", "I", "c", "log", "poly", "scale", "factor"]
FUNCTIONS += ["phylo_dep", "temporal_indep", "spatial_latent", "meta_V", "constrained"]
FUNCTIONS += ["ifelse", "interaction", "relevel", "pmin", "mean", "round", "is.na", ""]
OPERATORS = [*"+-*/:^|&<", "||", "%in%", "%%", "==", "~"]
WITH_OPTIONS = ["spatial_indep(1 | {}, coords = {})", "temporal_dep(1 | {}, time = {})", "meta_V({}) + ({} | g)"]
WITH_OPTIONS += ["latent(1 | {}, lv = ~ {})", "constrained({}, lv = ~ {})", "latent(1 | {}, quadratic = {})"]
EXPRESSIONS = st.recursive(
    st.sampled_from([*"yzxfhg012", "'a'", "TRUE", "NULL", "NA", "_row", "trait", "1e999", "c()"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner),
        st.builds("{}{}".format, st.sampled_from("-!"), inner),
        st.builds("{}({})".format, st.sampled_from(FUNCTIONS), st.lists(inner, max_size=3).map(", ".join)),
        st.builds("{}({} | {})".format, st.sampled_from(["", "latent", "indep"]), inner, inner),
    ),
    max_leaves=6,
)


@settings(max_examples=500)
@given(st.text(max_size=30) | st.lists(st.sampled_from(PIECES + FUNCTIONS), max_size=12).map("".join))
def test_fuzzed_text(text):
    assert accepted_or_refused_clearly(text)
    assert accepted_or_refused_clearly(f"y ~ {text}")


@settings(max_examples=1500)
@given(st.sampled_from(["y", "traits(y, z)"]) | EXPRESSIONS, EXPRESSIONS)
def test_fuzzed_expressions(left, right):
    assert accepted_or_refused_clearly(f"{left} ~ {right}")


@settings(max_examples=600)
@given(st.sampled_from(["y", "traits(y, z)"]), st.sampled_from(WITH_OPTIONS), EXPRESSIONS, EXPRESSIONS)
def test_fuzzed_options(left, term, first, second):
    assert accepted_or_refused_clearly(f"{left} ~ {term.format(first, second)}")
