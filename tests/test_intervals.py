"""Profile intervals against closed forms, `derive`, and what happens on boundaries."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from support.syndromes import WIDE

import gllvmjax as gj

CUT = stats.chi2.ppf(0.95, 1)


def one_way(sd, seed=0, groups=15, repeats=4):
    rng = np.random.default_rng(seed)
    y = rng.normal(0, sd, (groups, 1)) + rng.normal(size=(groups, repeats))
    return y, pd.DataFrame({"y": y.ravel(), "id": np.arange(y.size) // repeats})


def repeatability_limits(y):
    """In a balanced one-way design, the total variance and the mean profile out in closed form."""
    n, k = y.shape
    between, within = k * np.var(y.mean(axis=1)) * n, np.var(y, axis=1).sum() * k

    def deviance(r):
        return n * k * np.log(between / (1 + (k - 1) * r) + within / (1 - r)) + n * np.log(
            (1 + (k - 1) * r) * (1 - r) ** (k - 1)
        )

    best = optimize.minimize_scalar(deviance, bounds=(0, 1), options={"xatol": 1e-10})

    def gap(r):
        return deviance(r) - best.fun - CUT

    return [0 if gap(0) < 0 else optimize.brentq(gap, 0, best.x), optimize.brentq(gap, best.x, 0.9999)]


@pytest.mark.parametrize(("sd", "seed"), [(1.0, 0), (0.4, 1), (0.0, 3), (0.0, 4), (30, 0)])
def test_profile_of_repeatability(sd, seed):
    y, data = one_way(sd, seed)
    table = gj.fit("y ~ (1 | id)", data).repeatability(method="profile")
    np.testing.assert_allclose(table[["lower", "upper"]].iloc[0], repeatability_limits(y), atol=2e-4)


def test_on_a_boundary_the_default_is_the_profile_and_says_so():
    y, data = one_way(0, 3)
    fit = gj.fit("y ~ (1 | id)", data)
    wald, default = fit.repeatability(method="wald").iloc[0], fit.repeatability().iloc[0]
    assert (wald["estimate"], wald["method"], default["method"], default["lower"]) == (0, "wald", "profile", 0)
    assert np.isnan(wald["upper"])
    assert default["upper"] == pytest.approx(repeatability_limits(y)[1], abs=2e-4)
    assert fit.covariances("id")["lower"].item() == 0


@pytest.mark.parametrize("reml", [False, True])
def test_profile_of_a_regression_slope(reml):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(12, 2)), columns=["y", "x"])
    ols = sm.OLS(data["y"], sm.add_constant(data["x"])).fit()
    n = 10 if reml else 12
    half = ols.bse["x"] * np.sqrt(10 * np.expm1(CUT / n))
    found = gj.fit("y ~ x", data, reml=reml).coefficients("profile").iloc[1]
    np.testing.assert_allclose([found["lower"], found["upper"]], ols.params["x"] + np.array([-half, half]), atol=1e-4)
    assert found["p"] == pytest.approx(stats.chi2.sf(n * np.log1p(ols.tvalues["x"] ** 2 / 10), 1), abs=1e-3)


def test_profile_of_a_poisson_mean_and_of_a_dispersion_at_its_limit():
    y = np.array([2, 3, 2, 1, 3, 2, 4, 2, 3, 2])
    found = gj.fit("y ~ 1", {"y": y}, "poisson").coefficients("profile").iloc[0]
    for limit in found[["lower", "upper"]]:
        drop = stats.poisson.logpmf(y, y.mean()).sum() - stats.poisson.logpmf(y, np.exp(limit)).sum()
        assert 2 * drop == pytest.approx(CUT, abs=2e-3)
    size = gj.fit("y ~ 1", {"y": y}, "nbinom2").family_parameters().iloc[0]
    assert (size["estimate"], size["upper"], size["method"]) == (np.inf, np.inf, "profile")
    at_limit = stats.nbinom.logpmf(y, size["lower"], size["lower"] / (size["lower"] + y.mean())).sum()
    assert 2 * (stats.poisson.logpmf(y, y.mean()).sum() - at_limit) == pytest.approx(CUT, abs=5e-3)


def test_profile_of_a_correlation():
    y = np.random.default_rng(1).multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 25)
    found = gj.fit("traits(a, b) ~ 1 + dep(1 | _row)", pd.DataFrame(y, columns=["a", "b"])).correlations().iloc[0]
    half, z = np.arccosh(np.exp(CUT / 50)), np.arctanh(np.corrcoef(y.T)[0, 1])
    np.testing.assert_allclose([found["lower"], found["upper"]], np.tanh([z - half, z + half]), atol=1e-4)
    assert found["method"] == "profile"


def test_a_weak_axis_widens_the_default_only(syndromes, fit):
    small = gj.fit(WIDE, syndromes[syndromes.groupby("individual").cumcount() < 3].head(120))
    default, profile = small.correlations("occasion"), small.correlations("occasion", "profile")
    assert (set(default["method"]), set(profile["method"])) == ({"widened profile"}, {"profile"})
    assert (default["lower"] < profile["lower"]).all()
    assert (default["upper"] > profile["upper"]).all()
    assert set(fit.correlations("individual")["method"]) == {"profile"}


@pytest.mark.parametrize("method", ["wald", "profile", "bootstrap"])
def test_derive_is_the_same_engine(fit, method):
    def share(point):
        between, within = (point.sigma(level).loc["activity", "activity"] for level in ("individual", "occasion"))
        return {"activity": between / (between + within)}

    options = {"method": method, "n_boot": 20, "progress": False}
    derived, built_in = fit.derive(share, transform="logit", **options), fit.repeatability(**options).iloc[[4]]
    columns = ["estimate", "se", "lower", "upper"]
    np.testing.assert_allclose(derived[columns], built_in[columns], atol=1e-4)
    assert derived[["name", "method"]].iloc[0].tolist() == ["activity", method]


def test_derive_a_contrast_and_refuse_mistakes(fit):
    found = fit.derive(lambda point: point.params.iloc[0] - point.params.iloc[1], "wald")
    contrast = np.array([1, -1, 0, 0, 0, 0])
    assert found["se"].item() == pytest.approx(np.sqrt(contrast @ fit.cov_params() @ contrast))
    with pytest.raises(ValueError, match="returns a table"):
        fit.derive(lambda point: point.sigma("individual"))
    with pytest.raises(ValueError, match="from 0 to 1"):
        fit.derive(lambda point: point.params, transform="logit")


@pytest.mark.parametrize("method", ["auto", "wald", "profile", "bootstrap"])
def test_perfectly_consistent_binary_data(method):
    data = pd.DataFrame({"id": np.arange(120) // 4}).eval("y = id % 2")
    found = gj.fit("y ~ (1 | id)", data, "binomial").repeatability(method=method, n_boot=20, progress=False).iloc[0]
    assert 0 <= found["lower"] < found["upper"] <= 1
    assert 0.8 < found["estimate"] <= 1


def test_the_default_can_reach_zero_from_near_it():
    table = gj.fit("y ~ (1 | id)", one_way(0.4, 3)[1]).repeatability().iloc[0]
    assert (table["estimate"] > 0, table["lower"], table["method"]) == (True, 0, "profile")


def test_a_ratio_whose_denominator_can_be_zero():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    noise = rng.normal(size=40)
    fit = gj.fit("y ~ x", {"x": x, "y": x + noise - noise.mean() - x.mean() + 0.1})
    found = fit.derive(
        lambda model: [model.params["x"] / model.params["Intercept"], model.params["Intercept"] / model.params["x"]]
    )
    assert found[["lower", "upper"]].iloc[0].tolist() == [-np.inf, np.inf]
    assert -0.5 < found["lower"][1] < 0 < found["upper"][1] < 0.7
