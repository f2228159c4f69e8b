"""Location-scale models against dense calculations, closed forms and known truth."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import multivariate_normal
from scipy import optimize, stats

import gllvmjax as gj

MEAN = "traits(a, b) ~ 1 + x + dep(1 | p | id) + dep(1 | _row)"
SCALE = "~ 1 + x + dep(1 | p | id)"
SIGMA = np.array([[1, 0.2, 0.3, 0], [0.2, 0.25, 0, 0.1], [0.3, 0, 0.8, 0.2], [0, 0.1, 0.2, 0.3]])
TRUTH = {
    "coefficients": {"x": [0.5, -0.2], "scale:Intercept": [-0.5, 0.3], "scale:x": 0.2},
    "sigma": {"id": SIGMA, "_row": [[1, -0.6], [-0.6, 1]]},
}


def design(people, days):
    return pd.DataFrame(
        {"id": np.arange(people * days) // days, "x": np.random.default_rng(0).normal(size=people * days)}
    )


@pytest.fixture(scope="module")
def diary():
    data = gj.simulate(MEAN, design(100, 20), TRUTH, scale=SCALE, seed=0)
    hidden = np.random.default_rng(1).random((len(data), 2)) < 0.1
    with_gaps = data.assign(**data[["a", "b"]].mask(hidden))
    return data, with_gaps, gj.fit(MEAN, with_gaps, scale=SCALE)


def test_against_a_dense_laplace_approximation_with_gaps(diary):
    _, data, fit = diary
    beta, gamma = fit.params.to_numpy().reshape(2, 2, 2)
    sigma, rho = fit.sigma("id").to_numpy(), fit.sigma("_row", correlation=True).iloc[0, 1]

    def loss(u, y, x):
        seen, log_sd = ~jax.numpy.isnan(y), x @ gamma.T + u[1::2]
        (a, b), r = (
            (seen * (jax.numpy.nan_to_num(y) - x @ beta.T - u[::2]) * jax.numpy.exp(-log_sd)).T,
            rho * seen.all(axis=1),
        )
        rows = (a**2 - 2 * r * a * b + b**2) / (2 * (1 - r**2)) + jax.numpy.log1p(-(r**2)) / 2
        return (
            rows.sum()
            + (seen * (log_sd + np.log(2 * np.pi) / 2)).sum()
            - multivariate_normal.logpdf(u, np.zeros(4), sigma)
        )

    total, modes = 0, []
    with jax.enable_x64(True):
        slope, curvature = jax.jit(jax.value_and_grad(loss)), jax.jit(jax.hessian(loss))
        for _, own in data.groupby("id"):
            arguments = own[["a", "b"]].to_numpy(), np.column_stack([np.ones(len(own)), own["x"]])
            found = optimize.minimize(slope, np.zeros(4), arguments, jac=True, tol=1e-8)
            total -= found.fun + np.linalg.slogdet(curvature(found.x, *arguments) / (2 * np.pi))[1] / 2
            modes.append(found.x)
    assert (fit.llf, fit.n_params) == (pytest.approx(total, abs=1e-4), 19)
    np.testing.assert_allclose(fit.random_effects("id")["estimate"], np.ravel(modes), atol=1e-5)


def test_the_truth_comes_back_and_long_form_agrees(diary):
    _, data, fit = diary
    assert (np.abs(fit.params - [0, 0.5, 0, -0.2, -0.5, 0.2, 0.3, 0.2]) < 3 * fit.bse).all()
    entries = fit.covariances("id", "wald")
    assert (np.abs(entries["estimate"] - SIGMA[np.triu_indices(4)]) < 3 * entries["se"]).all()
    long = data.reset_index().melt(["index", "id", "x"], var_name="trait")
    terms = "~ 0 + trait + trait:x + dep(0 + trait | p | id)"
    assert gj.fit(f"value {terms} + dep(0 + trait | index)", long, scale=terms).llf == pytest.approx(fit.llf)


def test_repeatability_uses_the_expected_residual_variance(diary):
    _, data, fit = diary
    sigma, x = fit.sigma("id").to_numpy(), data["x"][data["a"].notna()]
    residual = np.mean(np.exp(2 * (fit.params["scale:a:Intercept"] + fit.params["scale:a:x"] * x + sigma[1, 1])))
    assert fit.sigma("residual").iloc[0, 0] == pytest.approx(residual)
    assert fit.repeatability()["estimate"][0] == pytest.approx(sigma[0, 0] / (sigma[0, 0] + residual))
    low, high = fit.repeatability(at={"x": [-2, 2]})["estimate"][::2]
    assert low > high
    assert fit.variance_partition()["level"].tolist() == ["id", "_row"] * 2


def test_after_fitting(diary):
    whole, data, fit = diary
    residuals = fit.residuals().stack().dropna()
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    hidden, interval = data[["a", "b"]].isna(), fit.predict_interval(conf=0.9, n_draws=400)
    inside = ((interval["lower"] < whole[["a", "b"]]) & (whole[["a", "b"]] < interval["upper"])).to_numpy()
    assert inside[hidden].mean() == pytest.approx(0.9, abs=0.04)
    # The other outcome of the day tells of a missing one.
    errors = [
        np.mean((whole["a"] - found["a"])[hidden["a"]] ** 2)
        for found in (fit.predict(), fit.predict(data[["id", "x"]]))
    ]
    assert errors[0] < 0.8 * errors[1]
    again = fit.refit(fit.simulate(seed=0)[0])
    assert again.sigma("_row", correlation=True).iloc[0, 1] == pytest.approx(-0.6, abs=0.06)
    difference = fit.contrasts().iloc[1]
    assert difference["estimate"] == pytest.approx(fit.params["a:x"] - fit.params["b:x"])


def test_each_persons_effects(diary):
    fit = diary[2]
    own, total = fit.random_effects(), fit.random_effects(total=True)
    np.testing.assert_allclose((total["estimate"] - own["estimate"])[:4], fit.params.iloc[[0, 4, 2, 6]])
    assert fit.individual_differences()["above_average"][0] == np.mean(own["lower"][::4] > 0)
    axes = fit.plot.caterpillar(term="scale:Intercept").axes
    np.testing.assert_allclose(axes[1].lines[0].get_ydata(), np.sort(own["estimate"][3::4]))
    plt.close("all")


@pytest.mark.parametrize(
    ("family", "own"),
    [("gaussian", {}), ("nbinom2", {"size": 2}), ("nbinom1", {"dispersion": 2}), ("student", {"scale": 1, "df": 4})],
)
def test_a_constant_scale_is_the_plain_model(family, own):
    sigma = {"id": 0.5} | ({"residual": 1} if family == "gaussian" else {})
    data = gj.simulate(
        "y ~ (1 | id)", design(40, 6), {"coefficients": {"Intercept": 1}, "sigma": sigma, "family": own}, family, seed=0
    )
    plain, scaled = (
        gj.fit("y ~ (1 | id)", data, family, scale=scale, integration="laplace") for scale in (None, "~ 1")
    )
    first = plain.family_parameters()["estimate"][0] if own else plain.sigma("residual").iloc[0, 0] ** 0.5
    assert (scaled.llf, scaled.n_params) == (pytest.approx(plain.llf, abs=1e-4), plain.n_params)
    assert np.exp(scaled.params["scale:Intercept"]) == pytest.approx(first, rel=1e-3)
    np.testing.assert_allclose(scaled.repeatability()["upper"], plain.repeatability()["upper"], atol=1e-3)


def test_a_latent_axis_joins_means_and_dispersions_beside_a_crossed_tier():
    mean, scale = "traits(a, b, c) ~ 1 + latent(1 | p | id, d = 1) + (1 | day)", "~ 1 + latent(1 | p | id, d = 1)"
    loadings = np.array([0.6, 0.5, 0.5, -0.4, -0.5, 0.5])
    truth = {
        "coefficients": {"scale:Intercept": 1.5},
        "sigma": {"id": np.outer(loadings, loadings) + 0.1 * np.eye(6), "day": 0.1},
    }
    data = gj.simulate(mean, design(150, 12).assign(day=np.arange(1800) % 12), truth, "gamma", scale=scale, seed=0)
    fit = gj.fit(mean, data, "gamma", scale=scale)
    found = fit.loadings(wide=True)["LV1"]
    np.testing.assert_allclose(found * np.sign(found.iloc[0]), loadings, atol=0.15)
    assert found.index[:2].tolist() == ["a", "a:scale:Intercept"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("n ~ x", {"family": "poisson", "scale": "~ x"}, "poisson has none"),
        ("a ~ x", {"scale": "a ~ x"}, "one-sided"),
        ("a ~ x", {"scale": "~ x", "reml": True}, "REML"),
        ("a ~ x + (1 | p | id)", {"scale": "~ indep(1 | p | id)"}, "grouping, mode and options"),
        ("traits(a, n) ~ x", {"family": {"a": "gaussian", "n": "poisson"}, "scale": "~ indep(1 | id)"}, "every trait"),
        ("traits(a, b) ~ x + dep(x | _row)", {"scale": "~ x"}, "no slopes"),
    ],
)
def test_mistakes(diary, formula, options, message):
    with pytest.raises(ValueError, match=message):
        gj.fit(formula, diary[0].assign(n=np.arange(2000) % 3), **options)


def test_lags_respect_gaps_and_people():
    data = pd.DataFrame(
        {"id": [1, 1, 2, 1, 2], "day": [2, 1, 1, 4, 2], "y": [20, 10, 30, 40, 50]}, index=[7, 7, 8, 9, 9]
    )
    expected = [10, np.nan, np.nan, np.nan, 30]
    np.testing.assert_array_equal(gj.lag(data, "y", by="id", time="day")["y.lag"], expected)
    dated = data.assign(day=pd.Timestamp("2021-03-26") + pd.to_timedelta(data["day"].to_numpy(), "D"))
    np.testing.assert_array_equal(gj.lag(dated, ["y"], by=["id"], time="day")["y.lag"], expected)
    assert gj.lag(data, "y", by="id", time="day", step=2)["y.lag"].iloc[3] == 20
    with pytest.raises(gj.DataError, match="same 'day' twice"):
        gj.lag(data.assign(day=1), "y", by="id", time="day")
    split = gj.within_between(data.assign(y=[20, np.nan, 30, 40, 50]), "y", by="id")
    np.testing.assert_array_equal(split[["y.mean", "y.dev"]].T, [[30, 30, 40, 30, 40], [-10, np.nan, -10, 10, 10]])


def test_totals_follow_the_coding_of_a_factor(diary):
    data = diary[0].assign(phase=np.tile(["before", "after"], 1000), sex=np.repeat(["f", "m"], 1000))
    fit = gj.fit("a ~ phase + (0 + phase | id)", data)
    added = fit.random_effects(total=True)["estimate"] - fit.random_effects()["estimate"]
    np.testing.assert_allclose(added[:2], fit.params.cumsum())
    with pytest.warns(gj.FitWarning, match="no one coefficient"):
        shares = gj.fit("a ~ 0 + sex + (1 | id)", data).individual_differences().iloc[0]
    assert np.isnan(shares["above_zero"])
    assert shares["above_average"] > 0.2


def test_unequal_variances_get_a_chi_squared_test(diary):
    fits = [gj.fit("traits(a, b) ~ x + dep(1 | _row)", diary[0], scale=scale) for scale in (None, "~ x")]
    assert gj.compare(*fits).iloc[1][["df", "test"]].tolist() == [2, "chi2"]


def test_the_rank_of_a_tagged_tier_is_chosen_in_both_formulas(diary):
    terms = "~ 1 + latent(1 | p | id)"
    table = gj.select_rank(f"traits(a, b) {terms}", diary[0], d=[0, 1], scale=terms, control=gj.Control(progress=False))
    assert table.attrs["scale"] == f"~ 1 + latent(1 | p | id, d = {table['d_id'][0]})"
    assert table.sort_values("d_id")["n_params"].tolist() == [8, 12]


def test_a_person_with_two_explanations_leaves_no_spike():
    """One far day is either a steep mean or a steep scale."""
    mean, scale = "y ~ x + (x | p | id)", "~ x + (x | p | id)"
    data = gj.simulate(mean, design(40, 15), {"sigma": {"id": [1, 0.1, 0.2, 0.1]}}, scale=scale, seed=0)
    for value in (8, 12, 20):
        data.loc[0, ["x", "y"]] = 10, value
        fit = gj.fit(mean, data, scale=scale)
        assert fit.bse.notna().all()
