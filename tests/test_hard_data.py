"""Data of an awkward shape: each gets the right fit, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
from support.syndromes import LONG, TRAITS, WIDE, row, to_long

import gllvmjax as gj

LLF = -5750.598162


@pytest.fixture
def numbered(syndromes):
    return syndromes.assign(occasion=np.tile(np.arange(1, 7), 150))


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("label", ["{}", "visit {}"])
def test_numbered_occasions_are_never_guessed(numbered, long, label):
    numbered["occasion"] = numbered["occasion"].map(label.format)
    formula, data = (LONG, to_long(numbered)) if long else (WIDE, numbered)
    with pytest.raises(gj.DataError, match=r'individual:occasion.*unit_obs="_row"'):
        gj.fit(formula, data.sample(frac=0.4, random_state=0))
    for declared in ({"unit_obs": "occasion"}, {"unit": "individual", "unit_obs": "occasion"}):
        assert gj.fit(formula, data, **declared).llf == pytest.approx(LLF)
    assert gj.fit(formula.replace("| occasion", "| individual:occasion"), data).llf == pytest.approx(LLF)


def test_numbered_occasions_can_be_crossed(numbered):
    formula = "traits(boldness, activity) ~ dep(1 | individual) + indep(1 | occasion)"
    assert "occasion: 6 levels" in str(gj.fit(formula, numbered, unit_obs="_row"))
    assert "occasion: 6 levels" in str(gj.fit(formula + " + dep(1 | _row)", numbered))
    assert "occasion: 6 levels" in str(gj.fit(formula, numbered.assign(occasion=numbered["occasion"] + 2010)))


def test_a_repeated_cell(syndromes):
    data = to_long(syndromes)
    data.loc[9000] = data.loc[7].to_dict() | {"value": 0.3}
    with pytest.raises(gj.DataError, match="rows 7, 9000"):
        gj.fit(LONG, data, unit="individual", unit_obs="occasion")
    with pytest.warns(gj.FitWarning, match="2_2"):
        fit = gj.fit(LONG, data)
    assert (fit.nobs, fit.converged) == (5401, True)
    assert "rows 7, 9000" in row(fit, "replicates")["message"]


def test_one_occasion_each_cannot_separate_between_from_within(syndromes):
    once = syndromes.iloc[::6]
    with pytest.raises(gj.DataError, match="between and within 'individual' cannot be separated"):
        gj.fit(WIDE, once)
    with pytest.raises(ValueError, match="needs repeated measurements"):
        gj.fit("boldness ~ (1 | individual)", once).repeatability()


def test_a_value_copied_down_an_individuals_rows(syndromes):
    data = syndromes.assign(mass=syndromes.groupby("individual")["activity"].transform("first"))
    with pytest.raises(gj.DataError, match="'mass' never varies within a level of 'individual'"):
        gj.fit("traits(boldness, mass) ~ dep(1 | individual)", data)


def test_rows_without_a_covariate_or_grouping_are_dropped_and_named(syndromes):
    data = syndromes.assign(x=np.arange(900.0) % 5).set_axis([f"r{k}" for k in range(900)])
    data.loc["r3", "x"] = np.nan
    data.loc["r10", "individual"] = np.nan
    with pytest.warns(gj.FitWarning, match="'x', 'individual': rows r3, r10"):
        fit = gj.fit(WIDE + " + x", data)
    assert fit.llf == pytest.approx(gj.fit(WIDE + " + x", data.dropna()).llf)
    assert "r3, r10" in str(fit)
    (simulated,) = fit.simulate()
    assert simulated.index.equals(data.index)
    assert list(simulated.index[simulated.isna().any(axis=1)]) == ["r3", "r10"]


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("value", [0.0, 3.5, np.nan])
def test_a_constant_trait_is_named_and_the_others_fitted(syndromes, long, value):
    syndromes.insert(4, "flat", value)
    with pytest.warns(gj.FitWarning, match="'flat'"):
        fit = gj.fit(LONG, to_long(syndromes, ["flat", *TRAITS])) if long else gj.fit(WIDE, syndromes)
    assert fit.traits == TRAITS
    assert fit.llf == pytest.approx(LLF)


def test_rows_of_zeros_are_kept(syndromes):
    syndromes.loc[:20, TRAITS] = 0
    assert gj.fit(WIDE, syndromes).nobs == 5400


@pytest.mark.parametrize("reml", [False, True])
def test_a_redundant_covariate_is_named_and_left_out_everywhere(syndromes, reml):
    data = syndromes.assign(x=np.arange(900) % 7, twice=lambda d: 2 * d["x"] + 1, z=np.arange(900) % 11)
    with pytest.warns(gj.FitWarning, match="redundant: 'twice'"):
        fit = gj.fit(WIDE + " + x + twice + z", data, reml=reml)
    plain = gj.fit(WIDE + " + x + z", data, reml=reml)
    assert (fit.llf, fit.n_params) == (pytest.approx(plain.llf), plain.n_params)
    tables = (each.coefficients("bootstrap", n_boot=3, progress=False) for each in (fit, plain))
    pd.testing.assert_frame_equal(*tables, atol=1e-4)


def test_a_level_that_one_trait_was_never_measured_in(syndromes):
    data = syndromes.assign(habitat=np.tile(["dry", "wet", "wood"], 300))
    data.loc[data["habitat"] == "wet", "activity"] = np.nan
    with pytest.warns(gj.FitWarning, match=r"'habitat\[T.wet\]' for 'activity'"):
        fit = gj.fit("traits(boldness, activity) ~ habitat + dep(1 | individual)", data)
    assert len(fit.params) == 5


def test_unusual_names_come_back_unchanged(syndromes):
    names = ["latent", "class", "Gram+", "soil pH", 2019, "größe"]
    data = syndromes.set_axis(["my id", "dep", *names], axis=1)
    tiers = " ~ latent(1 | `my id`, d = 2) + latent(1 | dep)"
    for left in ("traits(latent, class, `Gram+`, `soil pH`, `2019`, größe)", "traits(latent:größe)"):
        fit = gj.fit(left + tiers, data)
        assert list(fit.sigma("my id")) == fit.repeatability()["trait"].tolist() == names
        assert fit.llf == pytest.approx(LLF)
    fit = gj.fit("größe ~ latent + class + `Gram+` + `soil pH` + `2019`", data)
    assert list(fit.params.index) == ["Intercept", *map(str, names[:5])]


def test_the_trait_column_can_be_named_or_switched_off(syndromes):
    long = to_long(syndromes)
    renamed = gj.fit(LONG.replace("trait", "assay"), long.rename(columns={"trait": "assay"}), trait="assay")
    assert renamed.llf == pytest.approx(LLF)
    one = gj.fit("value ~ trait + (1 | individual)", long, trait=None)
    assert (one.traits, one.n_params) == (["value"], 8)


@pytest.mark.parametrize(
    ("column", "value", "says"),
    [
        ("boldness", "n.d.", r"'boldness' must hold numbers.*'n.d.' in row 5\b"),
        ("boldness", "1,5", "Correct these cells"),
        ("boldness", np.inf, r"'boldness' is infinite or undefined in row 5\b"),
        ("x", -np.inf, r"'x' is infinite or undefined in row 5\b"),
        ("x", "?", r"'x' looks numeric.*'\?' in row 5\b"),
        ("mass", -1, r"'log\(mass\)' is infinite or undefined in row 5\b"),
        ("w", -1, r"'w' is negative or infinite in row 5\b"),
    ],
)
def test_impossible_values_are_named_by_column_and_row(syndromes, column, value, says):
    data = syndromes.assign(x=syndromes["activity"], mass=np.exp(syndromes["aggression"]), w=1.0).astype(
        {column: object}
    )
    data.loc[5, column] = value
    with pytest.raises(gj.DataError, match=says):
        gj.fit("boldness ~ x + log(mass) + (1 | individual)", data, weights="w")


@pytest.mark.parametrize(
    ("formula", "arguments", "says"),
    [
        ("boldness ~ (1 | one)", {}, "only one level"),
        ("boldness ~ (one | individual)", {}, "'one' of 'individual' is constant"),
        ("one ~ (1 | individual)", {}, "nothing to fit"),
        ("traits(boldness, activity) ~ activity", {}, "fit 'activity' exactly"),
        ("boldness ~ (1 | individual)", {"unit": "id"}, "no column 'id'"),
        ("boldness ~ (1 | individual)", {"weights": [1, 2]}, "each of the 900 rows"),
    ],
)
def test_models_that_the_data_cannot_carry(syndromes, formula, arguments, says):
    with pytest.raises(gj.DataError, match=says):
        gj.fit(formula, syndromes.assign(one=1), **arguments)


@pytest.mark.parametrize("formula", ["traits(t0:t2) ~ factor(a)", "t0 ~ (1 | a) + (1 | b)"])
def test_a_model_too_large_for_memory_is_refused_with_the_estimate(formula):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200_000, 3))).add_prefix("t")
    data[["a", "b"]] = rng.integers(0, 50_000, (200_000, 2))
    with pytest.raises(gj.DataError, match=r"about [\d,.]+ GB of memory, and the limit is 8 GB"):
        gj.fit(formula, data)


def test_an_unstructured_sigma_of_a_thousand_traits_is_refused():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 1000))).add_prefix("t")
    with pytest.raises(gj.DataError, match="latent"):
        gj.fit("traits(t0:t999) ~ dep(1 | _row)", data)
