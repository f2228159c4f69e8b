"""A formula means what it means in R. The expected values are R's, or follow from its documentation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.grouped import assert_same_likelihood, simulate_groups

import gllvmjax as gj
from gllvmjax.formula.collation import get_collation_key
from gllvmjax.formula.evaluate import Evaluator
from gllvmjax.formula.syntax import parse

NA = np.nan
TABLE = pd.DataFrame(
    {
        "n": [0, 2, -1, NA],
        "code": ["1", "2", "10", None],
        "word": ["apple", "Banana", "cherry", "Date"],
        "level": pd.Categorical(["low", "high", "mid", "low"], ["low", "mid", "high"], ordered=True),
        "day": pd.to_datetime(["2020-03-14", "2020-03-15", "2020-03-16", None]),
        "time": pd.date_range("2020-07-01 23:00", periods=4, freq="30min", tz="Europe/Berlin"),
    }
)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("ifelse(n, 5, 7)", [7, 5, 5, NA]),
        ("ifelse(n > 0, TRUE, 3)", [3, 1, 3, NA]),
        ("!is.na(n) & n > 0", [0, 1, 0, 0]),
        ("is.na(n) | n > 0", [0, 1, 0, 1]),
        ("n > 0 & TRUE", [0, 1, 0, NA]),
        ("code == 1", [1, 0, 0, NA]),
        ("n == '2'", [0, 1, 0, NA]),
        ("code %in% c(1, 10)", [1, 0, 1, 0]),
        ("n %in% c('2')", [0, 1, 0, 0]),
        ("code > '3'", [0, 0, 0, NA]),
        ("as.character(day) == '2020-03-15'", [0, 1, 0, NA]),
        ("word < 'c'", [1, 1, 0, 0]),
        ("level > 'low'", [0, 1, 1, 0]),
        ("level <= 'mid'", [1, 0, 1, 1]),
        ("as.numeric(level)", [1, 3, 2, 1]),
        ("unclass(factor(n))", [2, 3, 1, NA]),
        ("as.numeric(as.character(factor(n)))", [0, 2, -1, NA]),
        ("day > '2020-03-15'", [0, 0, 1, NA]),
        ("day == as.Date('2020-03-15')", [0, 1, 0, NA]),
        ("day %in% c('2020-03-14', '2020-03-16')", [1, 0, 1, 0]),
        ("time >= '2020-07-02'", [0, 0, 1, 1]),
        ("n + max(n, 9)", [9, 11, 8, NA]),
        ("pmax(n, 1, na.rm = TRUE)", [1, 2, 1, 1]),
        ("factor(code, levels = c(10, 2, 1)) == 10", [0, 0, 1, NA]),
        ("unclass(factor(word, labels = c('x', 'y', 'x', 'y')))", [1, 2, 1, 2]),
    ],
)
def test_expression_has_the_value_in_r(expression, expected):
    np.testing.assert_array_equal(Evaluator(TABLE, {}).numbers(parse(expression)), expected)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("factor(word) > 'apple'", "without an order"),
        ("level > 'huge'", "not one of the ordered levels"),
        ("day > '15/03/2020'", "not a date"),
        ("as.numeric(factor(n))", "labels are numbers"),
        ("mean(n, 0.1)", "one column"),
    ],
)
def test_expression_without_one_meaning_is_refused(expression, message):
    with pytest.raises((gj.FormulaError, gj.DataError), match=message):
        Evaluator(TABLE, {}).numbers(parse(expression))


# From sort() in R 4.4 with ICU.
SORTED_IN_R = "á à ă â å ä ã ą ā a_b a-b A1 a10 a2 ab ae æ af cote Cote coté côte côté oa øa ob oz ss ß st".split()  # noqa: SIM905


@given(st.permutations([*"_-,;:!?.([@*/&#%+<=>|~$09", *SORTED_IN_R]))
def test_levels_are_sorted_as_in_r(labels):
    assert sorted(labels, key=get_collation_key) == [*"_-,;:!?.([@*/&#%+<=>|~$09", *SORTED_IN_R]


@pytest.fixture
def data():
    return simulate_groups().assign(trait=["z", "a"] * 60)


def test_contrasts_of_the_traits_leave_out_the_first_in_sorted_order(data):
    means = data.groupby("trait")["y"].mean()
    assert gj.fit("y ~ trait", data).params.to_dict() == pytest.approx(
        {"Intercept": means["a"], "trait[T.z]": means["z"] - means["a"]}
    )


@pytest.mark.parametrize(("term", "equivalent"), [("us(1 + x | g)", "(1 + x | g)"), ("diag(1 + x | g)", "(x || g)")])
def test_glmmtmb_terms_are_shared_by_the_traits_in_long_form(data, term, equivalent):
    assert_same_likelihood(*(gj.fit(f"y ~ 0 + trait + {random}", data) for random in (term, equivalent)))


def test_shared_call_gives_all_traits_one_effect(data):
    assert_same_likelihood(
        *(gj.fit(f"traits(y, x) ~ {random}", data) for random in ("shared(indep(1 | g))", "(1 | g)"))
    )
    counts, years = np.random.default_rng(0).poisson(3, (24, 3)), pd.DataFrame({"year": np.arange(24) // 3})
    fit = gj.gllvm(counts, family="gaussian", num_lv=0, row_eff="~ indep(1 | year)", study_design=years)
    assert len(fit.random_effects("year")) == 8


def test_scale_zero_removes_the_residual_variance(data):
    data["t"] = data.index % 4
    fit = gj.fit("y ~ x + temporal_indep(1 | g, time = t)", data, scale="~ 0")
    block = fit.sigma("temporal").iloc[0, 0] * fit.source_parameters("wald")["estimate"][0] ** np.abs(
        np.subtract.outer(range(4), range(4))
    )
    residuals = (data["y"] - fit.params["Intercept"] - fit.params["x"] * data["x"]).to_numpy().reshape(-1, 4)
    assert (fit.levels, fit.n_params) == (["temporal"], 4)
    assert fit.llf == pytest.approx(stats.multivariate_normal(cov=block).logpdf(residuals).sum(), abs=1e-3)
    with pytest.raises(gj.FormulaError, match="a level for each observation"):
        gj.fit("y ~ x + (1 | g)", data, scale="~ 0")


def test_weights_separate_a_row_effect_from_the_residual(data):
    rng = np.random.default_rng(1)
    data["n"] = rng.integers(1, 30, len(data))
    data["y"] = rng.normal(0, 0.7, len(data)) + rng.normal(0, 3 / np.sqrt(data["n"]))
    fit = gj.fit("y ~ (1 | _row)", data, weights="n")
    variance = fit.sigma("_row").iloc[0, 0] + fit.sigma("residual").iloc[0, 0] / data["n"]
    assert fit.llf == pytest.approx(stats.norm(fit.params.iloc[0], np.sqrt(variance)).logpdf(data["y"]).sum(), abs=1e-3)
    assert 0.4 < fit.sds("_row")["estimate"][0] < 1


def test_the_second_occurring_level_is_the_success(data):
    data["fate"] = pd.Categorical(np.where(data["y"] > 0, "alive", "dead"), ["lost", "dead", "alive"])
    fit = gj.fit("fate ~ x", data, "binomial")
    expected = sm.Logit(1.0 * (data["y"] > 0), sm.add_constant(data["x"])).fit(disp=False)
    np.testing.assert_allclose(fit.params, expected.params, atol=1e-3)
    assert "Coding of fate: 'dead' = 0, 'alive' = 1" in fit.summary()


def test_an_ordinal_factor_needs_a_stated_order_unless_its_labels_are_numbers(data):
    data["score"] = np.digitize(data["y"], [-1, 1]) * 4 + 2
    data["answer"] = data["score"].map({2: "low", 6: "mid", 10: "high"})
    expected = gj.fit("score ~ x", data, "ordinal")
    as_text = gj.fit("score ~ x", data.assign(score=data["score"].astype(str).astype("category")), "ordinal")
    np.testing.assert_allclose(as_text.predict(), expected.predict(), atol=1e-6)
    assert_same_likelihood(gj.fit("factor(answer, levels = c('low', 'mid', 'high')) ~ x", data, "ordinal"), expected)
    for response in ("answer", "factor(answer)", "ordered(answer)"):
        with pytest.raises(gj.DataError, match="order"):
            gj.fit(f"{response} ~ x", data, "ordinal")
