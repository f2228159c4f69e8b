"""A prediction depends on its own row alone, and is NaN where the data do not determine it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support.grouped import simulate_groups

import gllvmjax as gj


@pytest.fixture
def data():
    return simulate_groups()


@pytest.fixture(scope="module")
def transformed():
    data = simulate_groups()
    data["time"] = pd.date_range("2020-03-01", periods=120, freq="12h", tz="UTC").tz_convert("Europe/London")
    data["level"] = pd.Categorical(np.resize(["low", "mid", "high"], 120), ["low", "mid", "high"], ordered=True)
    formula = "y ~ time + I(x - centre(x)):z + cube(z) + I(level > 'low') + as.numeric(level):x + (1 | g)"
    return data, gj.fit(formula, data, context={"centre": np.median, "cube": lambda z: z**3})


@settings(max_examples=15)
@given(st.lists(st.integers(0, 119), min_size=1, max_size=4))
def test_any_subset_of_rows_gets_its_training_predictions(transformed, indices):
    data, fit = transformed
    subset = data.iloc[indices].assign(level=lambda rows: rows["level"].astype(str))
    subset["time"] = subset["time"].dt.tz_convert("Asia/Tokyo")
    np.testing.assert_allclose(fit.predict(subset), fit.predict().iloc[indices], atol=1e-8)


@pytest.mark.parametrize("function", [stats.zscore, stats.rankdata, np.cumsum, lambda x: x / x.max()])
def test_a_function_of_the_whole_column_is_refused_on_new_rows(data, function):
    fit = gj.fit("y ~ f(x)", data, context={"f": function})
    assert fit.predict(data).equals(fit.predict())
    with pytest.raises(gj.DataError, match=r"f\(x\) in a row depends on the other rows"):
        fit.predict(data.iloc[5:9])


@pytest.mark.filterwarnings("ignore:Left out because")
@pytest.mark.parametrize("levels", [["p", "q"], ["q", "p"]])
def test_a_cell_without_data_is_nan_under_any_reference_level(data, levels):
    data = data.assign(a=pd.Categorical(["p", "q"] * 60, levels), b=["u", "u", "v", "v"] * 30, double=2 * data["x"])
    fit = gj.fit("y ~ a * b + x + double", data.query("a != 'q' or b != 'v'"))
    new = pd.DataFrame({"a": ["p", "q", "p"], "b": ["v", "v", "v"], "x": 1e3, "double": [2e3, 2e3, 0]})
    for predict in (fit.predict, lambda rows: fit.predict_interval(rows)["upper"]):
        with pytest.warns(gj.FitWarning, match="NaN for 2 values in rows 1, 2"):
            assert predict(new).isna().tolist() == [False, True, True]


def test_a_row_level_covariance_alone_predicts_the_regression(data):
    fit = gj.fit("traits(y, z) ~ x + dep(1 | _row)", data)
    np.testing.assert_allclose(
        fit.predict()["y"], np.polyval(np.polyfit(data["x"], data["y"], 1), data["x"]), atol=1e-4
    )


def test_rows_with_a_repeated_index_keep_their_own_effects(data):
    data = data.assign(y=np.random.default_rng(0).poisson(np.exp(1 + data["y"] / 2))).set_axis(data.index % 7)
    fit = gj.fit("y ~ x + (1 | _row)", data, "poisson", integration="laplace")
    np.testing.assert_allclose(fit.predict(data.tail(20)), fit.predict().tail(20), rtol=1e-6)


def test_new_ids_match_padded_labels_and_similar_ones_are_named(data):
    data["id"] = data["g"].map("{:03}".format)
    fit = gj.fit("y ~ (1 | id)", data)
    np.testing.assert_allclose(fit.predict(data.head(9).astype({"id": int})), fit.predict().head(9))
    with pytest.warns(gj.FitWarning, match="'1' and '001'"):
        fit.predict(pd.DataFrame({"id": ["1"]}))


def test_one_given_label_keeps_its_training_coding(data):
    data = data.assign(fate=np.where(data["y"] > 0, "yes", "no"), success=1 * (data["y"] > 0))
    families = ["binomial", "gaussian"]
    predictions = [
        gj.fit(
            f"traits({response}, x) ~ dep(1 | g)",
            data,
            dict(zip([response, "x"], families, strict=True)),
            integration="laplace",
        ).predict(pd.DataFrame({"g": ["new"], "fate": ["yes"], "success": [1]}), given=response)["x"]
        for response in ("factor(fate)", "success")
    ]
    np.testing.assert_allclose(*predictions, atol=1e-6)


def test_a_given_share_of_one_counts_all_its_trials(data):
    rng = np.random.default_rng(0)
    data = data.assign(n=10, k=rng.binomial(10, 1 / (1 + np.exp(-data["y"]))))
    new = pd.DataFrame({"g": ["new"], "n": 10, "k": 10, "share": 1.0})
    shares = gj.fit(
        "share ~ (1 | g)", data.assign(share=data["k"] / 10), "binomial", weights="n", integration="laplace"
    )
    counts = gj.fit("cbind(k, n - k) ~ (1 | g)", data, "binomial", integration="laplace")
    np.testing.assert_allclose(shares.predict(new, given=True), counts.predict(new, given=True), atol=1e-5)


def test_coordinates_in_other_units_are_named(data):
    fit = gj.fit("y ~ spatial_indep(1 | _row, coords = c(x, z))", data)
    with pytest.warns(gj.FitWarning, match="units"):
        fit.predict(1000 * data[["x", "z"]].head(3))


def test_new_columns_take_the_training_type_or_are_refused(data):
    data = data.assign(s=(data["g"] % 3).map("{:02}".format), b=data["z"] > 0)
    formula = "y ~ x + b + I(s == '01') + I(g %in% some) + (1 | factor(s))"
    fit = gj.fit(formula, data, context={"some": pd.Series([1, 2, 3], list("abc"))})
    new = data.iloc[3:6]
    np.testing.assert_allclose(fit.predict(new.astype({"s": int, "b": int})), fit.predict()[3:6])
    with pytest.raises(gj.DataError, match="holds dates or durations"):
        fit.predict(new.assign(x=pd.Timestamp("2020")))
