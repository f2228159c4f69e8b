"""Simulation from stated truth, coverage, the comparison of fits and the choice of ranks."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from support.syndromes import LONG, TRUTH, WIDE, row, to_long

import gllvmjax as gj

QUIET = gj.Control(progress=False)


def test_simulated_truth_comes_back():
    rng, formula = np.random.default_rng(0), "traits(a, b) ~ 1 + sex + indep(x | id)"
    design = pd.DataFrame(
        {"id": np.arange(12_000) // 6, "x": rng.normal(size=12_000), "sex": rng.choice(["f", "m"], 12_000)}
    )
    family, variances = {"a": "gaussian", "b": "nbinom2"}, [1.0, 0.3, 0.5, 0.1]
    truth = {
        "coefficients": {"Intercept": [5, 1], "b:sex[T.m]": -0.5},
        "sigma": {"id": variances, "residual": 2},
        "family": {"size": 4},
    }
    data = gj.simulate(formula, design, truth, family, seed=0)
    pd.testing.assert_frame_equal(data, gj.simulate(formula, design, truth, family, seed=0))
    fit = gj.fit(formula, data, family, integration="laplace")
    np.testing.assert_allclose(fit.params, [5, 0, 1, -0.5], atol=0.07)
    np.testing.assert_allclose(np.diag(fit.sigma("id")), variances, rtol=0.15)
    np.testing.assert_allclose(
        [fit.sigma("residual").iloc[0, 0], fit.family_parameters()["estimate"].item()], [2, 4], rtol=0.1
    )
    assert list(design) == ["id", "x", "sex"]


def test_simulating_long_data():
    design = pd.MultiIndex.from_product([range(9000), list("abcdef")], names=["occasion", "trait"]).to_frame(
        index=False
    )
    data = gj.simulate(LONG, design.eval("individual = occasion // 3"), {"sigma": TRUTH}, seed=0)
    np.testing.assert_allclose(np.cov(data["value"].to_numpy().reshape(-1, 6).T), sum(TRUTH.values()), atol=0.04)


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ({"sigma": {"id": 1}}, "needs the 'size'"),
        ({"family": {"size": 1}}, "no entry for 'id'"),
        ({"sigma": {"id": -1}}, "negative eigenvalue"),
        ({"sigma": {"id": 1}, "family": {"size": -2}}, "cannot be -2"),
        ({"coefficients": {"slope": 1}}, "no coefficient 'slope'"),
        ({"beta": 1}, "keys"),
    ],
)
def test_mistakes_in_the_truth(truth, message):
    with pytest.raises(ValueError, match=message):
        gj.simulate("y ~ (1 | id)", {"id": np.arange(20) // 2}, truth, "nbinom2")


def test_coverage_against_a_known_answer():
    """The normal interval of a mean of five, with the ML variance, covers as Student's t says."""
    fit = gj.fit("y ~ 1", {"y": [1.0, 2, 4, 3, 7]})
    found = gj.coverage(fit, "coefficients", n=600, progress=False).iloc[0]
    assert found["coverage"] == pytest.approx(2 * stats.t.cdf(1.96 * np.sqrt(4 / 5), 4) - 1, abs=3 * found["mc_se"])
    assert found["coverage"] + found["too_low"] + found["too_high"] == pytest.approx(1)
    assert (found["term"], found["truth"]) == ("Intercept", pytest.approx(3.4))


def test_the_ranks_of_the_syndromes(syndromes, fit):
    table = gj.select_rank(WIDE, syndromes, d={"individual": range(1, 4), "occasion": range(2)}, control=QUIET)
    assert table.attrs["choice"] == {"individual": 2, "occasion": 1}
    assert table["bic"][0] == pytest.approx(fit.bic)
    assert table["bic_units"][0] == pytest.approx(np.log(150) * 35 - 2 * fit.llf)
    assert table.attrs["margin"] == table["bic"][1] - table["bic"][0] > 0
    assert table["chosen"].tolist() == [True] + [False] * 5
    assert gj.fit(table.attrs["formula"], syndromes).llf == pytest.approx(fit.llf)
    with pytest.raises(ValueError, match="'site'"):
        gj.select_rank(WIDE, syndromes, d={"site": [1]})


def test_cross_validation_leaves_out_units(syndromes):
    data = syndromes.head(48)[["individual", "boldness", "activity"]]
    formula = "traits(boldness, activity) ~ 1 + latent(1 | individual, d = 1)"
    table = gj.select_rank(formula, data, d=[0], criterion="cv", folds=8, control=QUIET)
    total = 0
    for individual, own in data.groupby("individual"):
        rest = gj.fit(table.attrs["formula"], data[data["individual"] != individual])
        for k, trait in enumerate(rest.traits):
            covariance = rest.sigma("individual").iloc[k, k] + rest.sigma("residual").iloc[k, k] * np.eye(6)
            total -= 2 * stats.multivariate_normal.logpdf(own[trait] - rest.params.iloc[k], cov=covariance)
    assert table["cv"].item() == pytest.approx(total, abs=0.01)


def test_binary_candidates_share_one_integration():
    formula = "traits(a, b, c, d) ~ 1 + latent(1 | id, d = 1, unique = FALSE)"
    data = gj.simulate(
        formula, {"id": np.arange(300) // 2}, {"sigma": {"id": np.full((4, 4), 2.0)}}, "binomial", seed=0
    )
    for criterion in ("bic", "cv"):
        table = gj.select_rank(formula, data, "binomial", d=range(2), criterion=criterion, folds=2, control=QUIET)
        assert (table.attrs["choice"], set(table["integration"])) == ({"id": 1}, {"quadrature"})
    fits = [gj.fit(formula, data, "binomial", integration=name) for name in ("laplace", "quadrature")]
    assert gj.compare(*fits)["llf"].tolist() == pytest.approx([fits[1].llf] * 2)


@pytest.fixture
def trial():
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"id": np.arange(120) // 4, "x": rng.normal(size=120), "z": rng.normal(size=120)})
    return data.assign(y=0.2 * data["x"] + rng.normal(0, 0.35, 30)[data["id"]] + rng.normal(size=120))


def test_tests_of_fixed_effects_and_of_a_variance(trial):
    fits = [
        gj.fit(formula, trial)
        for formula in ("y ~ 1", "y ~ x", "y ~ poly(x, 2)", "y ~ z + (1 | id)", "y ~ x + (1 | id)")
    ]
    table = gj.compare(*fits[:3], fits[4], n_boot=400, progress=False)
    lr, p, df = smf.ols("y ~ x", trial).fit().compare_lr_test(smf.ols("y ~ 1", trial).fit())
    assert table.iloc[1][["lr", "p", "df"]].tolist() == pytest.approx([lr, p, df], rel=1e-4)
    assert table[["against", "test"]].iloc[1:].to_numpy().tolist() == [
        ["model 1", "chi2"],
        ["model 2", "chi2"],
        ["model 2", "bootstrap"],
    ]
    assert table["p"].iloc[3] == pytest.approx(stats.chi2.sf(table["lr"].iloc[3], 1) / 2, abs=0.04)
    assert table["bic"].iloc[0] == pytest.approx(fits[0].bic)
    assert gj.compare(fits[1], fits[3])["p"].isna().all()


def test_which_tiers_are_nested(syndromes):
    def nested(small, large):
        fits = [gj.fit(f"traits(boldness:activity) ~ 1 + {terms}", syndromes) for terms in (small, large)]
        return gj.compare(*fits, n_boot=0)["against"].iloc[1] == "model 1"

    assert nested("indep(1 | individual)", "latent(1 | individual, d = 1)")
    assert nested("latent(1 | individual, d = 1)", "dep(1 | individual)")
    assert nested("(1 | individual)", "latent(1 | individual, d = 1)")
    assert not nested("(1 | individual)", "indep(1 | individual)")
    assert not nested("indep(1 | individual)", "latent(1 | individual, d = 2, unique = FALSE)")


def test_fits_that_cannot_be_compared(trial, syndromes, fit):
    trial["count"] = np.round(np.exp(trial["y"]))
    for first, second, message in [
        (gj.fit("y ~ x", trial), gj.fit("y ~ x", trial.head(100)), "120 and 100 observations"),
        (gj.fit("y ~ x", trial), gj.fit("exp(y) ~ x", trial), "responses differ"),
        (gj.fit("count ~ x", trial), gj.fit("count ~ x", trial, "poisson"), "density"),
        (gj.fit("y ~ x", trial), gj.fit("u ~ x", trial.assign(u=trial["y"].to_numpy()[::-1])), "different responses"),
        (*(gj.fit(f"cbind(count, {n}) ~ x", trial, "binomial") for n in ("count + 1", "count + 2")), "trials"),
        (gj.fit("y ~ x", trial), gj.fit("y ~ x", trial, reml=True), "only one"),
        (gj.fit("y ~ x", trial, reml=True), gj.fit("y ~ z", trial, reml=True), "fixed effects differ"),
    ]:
        with pytest.raises(ValueError, match=message):
            gj.compare(first, second)
    assert gj.compare(fit, gj.fit(LONG, to_long(syndromes)))["delta_aic"].max() < 1e-3


def test_a_failed_fit_never_wins(trial):
    trial["seen"] = trial["x"] > 0
    table = gj.compare(*(gj.fit(f"seen ~ {term}", trial, "binomial", prior=None) for term in ("1", "x")))
    assert table["converged"].tolist() == [True, False]
    assert table["delta_aic"].tolist() == pytest.approx([0, np.nan], nan_ok=True)


def test_health_warns_of_an_imprecise_sigma(syndromes, fit):
    small = gj.fit("traits(boldness:activity) ~ 1 + dep(1 | individual) + dep(1 | occasion)", syndromes.iloc[:60:3])
    assert (row(small, "precision_individual")["status"], row(fit, "precision_individual")["status"]) == (
        "WARN",
        "PASS",
    )
