"""Counts, presences and mixed traits as users meet them: gllvm(), the penalty, screening and hard data."""

import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from statsmodels.tools.numdiff import approx_hess
from support.families import draw
from support.syndromes import row

import gllvmjax as gj
from gllvmjax.optimise import curvature, laplace

ORDINATION = "traits(s0:s7) ~ {} + latent(1 | _row, d = 2, unique = FALSE)"


def sites(family, seed=0, n=60, mean=0.5):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"soil pH": rng.normal(size=n), "habitat": np.resize(["dry", "wet", "wood"], n)})
    eta = mean + 0.3 * x[["soil pH"]].to_numpy() + rng.normal(size=(n, 2)) @ rng.normal(0, 0.8, (2, 8))
    y = rng.binomial(1, expit(eta)) if family == "binary" else draw(family, eta, rng)
    return pd.DataFrame(y).add_prefix("s"), x


@pytest.mark.parametrize(
    ("family", "zero", "peer"),
    [
        ("poisson", None, lambda y, x: sm.Poisson(y, x)),
        ("nbinom2", None, lambda y, x: sm.NegativeBinomial(y, x)),
        ("zi_poisson", "~ x", lambda y, x: sm.ZeroInflatedPoisson(y, x, exog_infl=x)),
    ],
)
def test_without_tiers_it_is_a_glm(family, zero, peer):
    y, x = sites(family, n=300)
    data = pd.DataFrame({"y": y["s0"], "x": x["soil pH"] + 2020})
    fit = gj.fit("y ~ x", data, family, zero=zero)
    expected = peer(data["y"], sm.add_constant(data[["x"]] - 2020)).fit(disp=0, maxiter=500, method="bfgs", gtol=1e-7)
    assert fit.llf == pytest.approx(expected.llf, abs=1e-6)
    assert fit.n_params == len(expected.params)
    se = expected.bse
    if zero:  # statsmodels' own Hessian of a zero-inflated model leaves out the cross terms
        se[:] = np.diag(np.linalg.inv(-approx_hess(expected.params, expected.model.loglike))) ** 0.5
    for ours, theirs in [("x", "x"), *[("zero:x", "inflate_x")] * bool(zero)]:
        assert (fit.params[ours], fit.bse[ours]) == pytest.approx((expected.params[theirs], se[theirs]), rel=1e-3)
    assert "log link" in str(fit)


@pytest.mark.parametrize(("family", "truth"), [("student", 1 / np.sinh(0.6) ** 2), ("tweedie", 1 + expit(0.6))])
def test_df_and_power_are_estimated(family, truth):
    rng, g = np.random.default_rng(0), np.arange(3000) // 30
    y = draw(family, 1 + rng.normal(0, 0.7, (100, 1))[g], rng)
    found = gj.fit("y ~ (1 | g)", {"y": y[:, 0], "g": g}, family).family_parameters(conf=0.99).iloc[1]
    assert found["lower"] < truth < found["upper"] < 1.5 * truth


def test_gllvm_is_the_same_model_as_fit():
    y, x = sites("nbinom2")
    y.iloc[::7, 2] = np.nan
    effort = np.log(np.arange(60) % 3 + 1)
    fit = gj.gllvm(y, x, family="negative.binomial", row_eff="random", offset=effort)
    terms = "`soil pH` + habitat + (1 | _row) + offset(o)"
    same = gj.fit(ORDINATION.format(terms), y.join(x).assign(o=effort), "nbinom2")
    assert (fit.llf, fit.n_params, fit.nobs) == (pytest.approx(same.llf, abs=1e-4), 8 * 4 + 1 + 15 + 8, y.count().sum())
    pd.testing.assert_frame_equal(fit.coefficients(), same.coefficients(), atol=1e-3)
    assert fit.scores(wide=True).index.equals(y.index)


def test_fixed_row_effects_and_a_formula_for_them():
    y, x = sites("poisson", n=20, mean=1.5)
    fit = gj.gllvm(y, family="poisson", num_lv=0, row_eff="fixed")
    independence = np.outer(y.sum(axis=1), y.sum()) / y.sum().sum()
    assert fit.llf == pytest.approx(sm.families.Poisson().loglike(y.to_numpy().ravel(), independence.ravel()))
    assert fit.n_params == 8 + 19
    fit = gj.gllvm(y, family="poisson", num_lv=0, row_eff="~ `soil pH` + (1 | habitat)", study_design=x)
    assert (fit.levels, fit.params.index[0], fit.n_params) == (["habitat"], "soil pH", 10)


def test_three_ways_to_give_trials():
    y, _ = sites("binomial")
    fit = gj.gllvm(y, family="binomial()", trials=7, num_lv=1)
    long = (
        y.assign(site=range(60)).melt("site", var_name="trait").assign(n=7, share=lambda d: (d["value"] / 7).round(3))
    )
    right = " ~ 0 + trait + latent(0 + trait | site, unique = FALSE)"
    assert gj.fit("cbind(value, n - value)" + right, long, "binomial").llf == pytest.approx(fit.llf)
    assert gj.fit("share" + right, long, gj.binomial(), weights="n").llf == pytest.approx(fit.llf)


def test_a_bare_binomial_is_probit_in_gllvm_only():
    y, _ = sites("binary")
    assert "probit link" in str(gj.gllvm(y.to_numpy(), family="binomial", num_lv=0))
    assert "logit link" in str(gj.fit("s0 ~ 1", y, "binomial"))


def test_covariates_are_aligned_by_label():
    y, x = (table.set_axis([f"plot {k}" for k in range(60)]) for table in sites("poisson"))
    assert gj.gllvm(y, x.iloc[::-1], family="poisson", num_lv=0).llf == pytest.approx(
        gj.gllvm(y, x, family="poisson", num_lv=0).llf
    )
    with pytest.raises(gj.DataError, match="index of X does not match"):
        gj.gllvm(y, x.iloc[1:], family="poisson")


def test_order_and_seed_do_not_matter():
    y, _ = sites("nbinom2", seed=3)
    fit = gj.gllvm(y, family="nbinom2")
    other = gj.gllvm(y.iloc[::-1, [3, 0, 7, 1, 6, 2, 5, 4]], family="nbinom2", control=gj.Control(seed=9))
    assert other.llf == pytest.approx(fit.llf, abs=1e-5)
    pd.testing.assert_frame_equal(other.sigma().loc[y.columns, y.columns], fit.sigma(), atol=1e-3)
    for control in (gj.Control(n_starts=20), gj.Control(start="indep", optimizer="BFGS")):
        assert gj.gllvm(y, family="nbinom2", control=control).llf < fit.llf + 0.01


def test_standard_errors_by_structure_are_those_by_differences(monkeypatch):
    y, x = sites("nbinom2")
    fit = gj.gllvm(y, x, family="nbinom2")
    monkeypatch.setattr(laplace, "_MOST_DIFFERENCED", 0)
    monkeypatch.setattr(curvature, "MAX_DECOMPOSED", 0)
    structured = gj.gllvm(y, x, family="nbinom2")
    for table in ("coefficients", "correlations", "loadings"):
        np.testing.assert_allclose(getattr(structured, table)()["se"], getattr(fit, table)()["se"], rtol=2e-3)


def test_a_species_absent_from_a_habitat():
    y, x = sites("poisson")
    y.loc[x["habitat"] == "dry", "s2"] = 0
    data, formula = y.join(x), ORDINATION.format("habitat")
    named = "'s2' is absent where habitat is dry"
    assert named in gj.screen(formula, data, "poisson").set_index("component").loc["separation", "message"]
    fit = gj.fit(formula, data, "poisson")
    assert (fit.converged, fit.penalized) == (True, ["s2"])
    assert named in row(fit, "separation")["message"]
    assert "weak penalty is on s2" in str(fit)
    assert max(fit.params.abs().max(), fit.bse.max()) < 15
    plain = gj.fit(formula, data, "poisson", prior=None)
    assert plain.llf > fit.llf > plain.llf - 2
    assert "FAIL separation" in str(plain)


def test_two_identical_binary_columns():
    y, _ = sites("binary")
    y["s5"] = y["s1"]
    fit = gj.gllvm(y, family="binomial()")
    assert fit.converged
    assert "'s1', 's5' are identical" in row(fit, "runaway_loadings")["message"]
    assert np.linalg.norm(fit.loadings(wide=True), axis=1).max() < 8
    assert np.isfinite(fit.bse).all()


def test_with_plenty_of_data_the_default_is_plain_maximum_likelihood():
    y, _ = sites("binary", n=1000)
    fit = gj.gllvm(y, family="binomial()")
    assert (fit.penalized, fit.llf) == ([], pytest.approx(gj.gllvm(y, family="binomial()", prior=None).llf))


def test_an_underdispersed_column_is_at_the_poisson_limit():
    y, _ = sites("nbinom2")
    y["s4"] = np.random.default_rng(0).binomial(4, 0.6, 60)
    fit = gj.gllvm(y, family="nbinom2")
    assert re.search("Poisson limit for .*'s4'", row(fit, "dispersion_limit")["message"])
    assert fit.family_parameters()["estimate"][4] == np.inf
    mixed = gj.gllvm(y, family=["nbinom2"] * 4 + ["poisson"] + ["nbinom2"] * 3)
    assert fit.llf == pytest.approx(mixed.llf, abs=1e-6)
    np.testing.assert_allclose(fit.bse, mixed.bse, rtol=1e-3)


def test_singletons_empty_species_and_empty_sites():
    y, _ = sites("nbinom2", mean=-1.5)
    y["never"], y["once"], y["many at once"] = 0, np.eye(60)[3], 40 * np.eye(60)[9]
    y.iloc[20:30] = 0
    with pytest.warns(gj.FitWarning, match="'never'"):
        fit = gj.gllvm(y, family="nbinom2")
    assert (fit.converged, fit.nobs) == (True, 600)
    assert fit.llf < 0
    table = gj.screen("traits(s0:`many at once`) ~ 1", y, "nbinom2").set_index("component")
    assert "'once', 'many at once'" in table.loc["rare_traits", "message"]
    assert table.loc["dropped_traits", "status"] == "WARN"


@pytest.mark.parametrize(
    ("family", "value", "says"),
    [
        ("poisson", -1, "whole number"),
        ("nbinom2", 0.5, "tweedie"),
        ("binomial", 0.25, "cbind"),
        ("gamma", 0, "hurdle_gamma"),
        ("beta", 1, "between"),
        ("truncated_poisson", 0, "at least one"),
    ],
)
def test_an_impossible_value_is_named_with_what_would_serve(family, value, says):
    y = np.array({"binomial": [0, 1, 1, 0], "beta": [0.1, 0.2, 0.5, 0.9]}.get(family, [1, 2, 3, 4]), dtype=float)
    y[2] = value
    with pytest.raises(gj.DataError, match=f"'y' has {value} in row 2.*{says}"):
        gj.fit("y ~ 1", {"y": y}, family)


@pytest.fixture(scope="module")
def animals():
    rng, animal = np.random.default_rng(1), np.arange(1200) // 8
    eta = rng.normal(size=(150, 1))[animal] * [0.8, 0.6, 1, 1] + rng.normal(0, 0.4, (150, 4))[animal]
    grade = pd.Categorical.from_codes(
        draw("ordinal", eta[:, [3]] + 2, rng)[:, 0].astype(int) - 1, ["low", "mid", "high", "top"]
    )
    mass = 1e4 + 50 * (eta[:, 0] + rng.normal(size=1200))
    data = pd.DataFrame(
        {
            "id": animal,
            "mass": mass,
            "eggs": rng.poisson(np.exp(1 + eta[:, 1])),
            "bold": rng.random(1200) < expit(eta[:, 2]),
            "grade": grade,
        }
    )
    return data, {"mass": "gaussian", "eggs": "poisson", "bold": "binomial", "grade": "ordinal"}


def test_mixed_traits_recover_their_repeatabilities(animals):
    fit = gj.fit("traits(mass:grade) ~ latent(1 | id)", *animals)
    eggs_noise, logit_noise = np.log1p(1 / animals[0]["eggs"].mean()), np.pi**2 / 3
    between = np.array([0.8, 0.6, 1, 1]) ** 2 + 0.16
    table = fit.repeatability()
    assert (
        np.abs(table["estimate"] - between / (between + np.array([1, eggs_noise, logit_noise, logit_noise])))
        < 3 * table["se"]
    ).all()
    noise = np.diag(fit.sigma("id", link_variance=True) - fit.sigma("id"))
    np.testing.assert_allclose(noise, [0, eggs_noise, logit_noise, logit_noise], rtol=0.02)
    assert "bold" in str(fit).split("logit link")[1]

    copy = pickle.loads(pickle.dumps(fit))
    with warnings.catch_warnings(action="error"):
        bootstrap = copy.repeatability(method="bootstrap", n_boot=30, progress=False)
    np.testing.assert_allclose(bootstrap["se"], table["se"], rtol=0.5)
    pd.testing.assert_frame_equal(copy.scores(), fit.scores())


def test_psi_is_dropped_only_where_it_cannot_be_seen(animals):
    fit = gj.fit("traits(mass:grade) ~ latent(1 | _row)", *animals)
    assert (np.diag(fit.sigma(part="unique")) > 0).tolist() == [True, True, False, False]
    assert fit.n_params == 4 + 4 + 2 + 2


def test_what_mixed_families_cannot_have(animals):
    with pytest.raises(gj.FormulaError, match="different scales"):
        gj.fit("traits(mass:grade) ~ (1 | id)", *animals)
    with pytest.raises(ValueError, match="REML"):
        gj.fit("traits(mass:grade) ~ 1", *animals, reml=True)
    with pytest.raises(gj.DataError, match="no entry for 'eggs'"):
        gj.fit("traits(mass, eggs) ~ 1", animals[0], {"mass": "gaussian"})


def test_a_penalised_fit_does_not_depend_on_the_order():
    y, _ = sites("binary", n=30)
    fit, other = (gj.gllvm(table, family="binomial") for table in (y, y.iloc[::-1, ::-1]))
    assert sorted(fit.penalized) == sorted(other.penalized) != []
    assert other.llf == pytest.approx(fit.llf, abs=1e-4)


def test_an_empty_site_with_fixed_row_effects():
    y, _ = sites("poisson", n=20, mean=1.5)
    y.iloc[4] = 0
    fit = gj.gllvm(y, family="poisson", num_lv=1, row_eff="fixed")
    assert fit.converged
    assert "every trait is absent where factor(site) is 4." in row(fit, "separation")["message"]
    assert np.isfinite(fit.bse).all()


def test_a_habitat_with_only_zeros_in_a_hurdle():
    y, x = sites("hurdle_gamma", n=150)
    fit = gj.fit("y ~ habitat", x.assign(y=y["s0"].where(x["habitat"] != "wet", 0)), "hurdle_gamma", zero="~ habitat")
    assert "absent where habitat is wet" in row(fit, "separation")["message"]
    assert max(fit.params.abs().max(), fit.bse.max(skipna=False)) < 15


def test_without_extra_zeros_a_zero_inflated_fit_is_the_plain_one():
    y, _ = sites("poisson", mean=1.5)
    y = y.clip(lower=1)
    fit, plain = (gj.gllvm(y, family=family) for family in ("ZIP", "poisson"))
    assert "no zero part" in row(fit, "dispersion_limit")["message"]
    assert "FAIL" not in str(fit)
    np.testing.assert_allclose(fit.bse[plain.bse.index], plain.bse, rtol=1e-3)


def test_a_shifted_and_scaled_trait_among_other_families(animals):
    data, family = animals
    for kind in ("gaussian", "student"):
        fits = [
            gj.fit("traits(mass, eggs) ~ dep(1 | id)", table, family | {"mass": kind})
            for table in (data, data.assign(mass=1e-4 * data["mass"]), data.assign(mass=data["mass"] / 50 + 1e6))
        ]
        for fit in fits[1:]:
            assert fit.converged
            pd.testing.assert_frame_equal(fit.repeatability(), fits[0].repeatability(), atol=1e-3)
