"""Predictions against a dense normal distribution and closed forms, new data, residuals and refits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from scipy import stats
from support.dense import Dense, Study, Term, studies
from support.families import SPELLINGS, draw
from support.syndromes import LONG, TRAITS, WIDE, to_long

import gllvmjax as gj
from gllvmjax.likelihood.laplace import cells

pytestmark = pytest.mark.filterwarnings("ignore::gllvmjax.FitWarning")


@settings(max_examples=10)
@given(studies())
def test_residuals_are_each_cell_given_the_others(study):
    fit = gj.fit(study.formula, study.data, **study.arguments, control=gj.Control(n_starts=1))
    dense = Dense(study, {level: fit.sigma(level) for level in fit.levels})
    precision = np.linalg.inv(dense.V)
    expected = precision @ (dense.y - dense.X @ dense.beta) / np.sqrt(np.diag(precision))
    found = fit.residuals().to_numpy().ravel(order="F")
    np.testing.assert_allclose(found[~np.isnan(found)], expected, atol=5e-3)


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("within", ["dep", "latent"])
def test_missing_cells_and_their_intervals(long, within, monkeypatch):
    terms = (Term("id", "dep", slope=True), Term("occasion", within)) + (Term("observer", "bar"),) * long
    study = Study(terms, long=long, weighted=True, n_units=25)
    monkeypatch.setattr(cells, "_AT_ONCE", 20_000)
    hidden = np.random.default_rng(0).random(len(study.cells)) < 0.2
    data, response = study.data.copy(), ["value"] if long else study.traits
    data[response] = data[response].mask(hidden.reshape(len(data), -1, order="F"))
    fit = gj.fit(study.formula, data, weights="w", reml=True)
    dense = Dense(study, {level: fit.sigma(level) for level in fit.levels})
    precision, x = np.linalg.inv(dense.V[~hidden][:, ~hidden]), dense.X[~hidden]
    covariance = np.linalg.inv(x.T @ precision @ x)
    beta, gain = covariance @ x.T @ precision @ dense.y[~hidden], dense.V[hidden][:, ~hidden] @ precision
    mean = dense.X[hidden] @ beta + gain @ (dense.y[~hidden] - x @ beta) + study.cells["o"][hidden]
    moved = dense.X[hidden] - gain @ x
    sd = np.sqrt(
        np.diag(dense.V[hidden][:, hidden] - gain @ dense.V[~hidden][:, hidden] + moved @ covariance @ moved.T)
    )
    interval = fit.predict_interval()
    found, upper = (table.to_numpy().ravel(order="F")[hidden] for table in (fit.predict(), interval["upper"]))
    np.testing.assert_allclose(found, mean, atol=1e-3)
    # The rest of the width is the uncertainty of the variances.
    assert np.all((upper - found) / 1.95996 / sd > 0.999)
    assert np.median((upper - found) / 1.95996 / sd) < 1.06


def test_some_traits_given_the_others(fit, syndromes):
    new = pd.DataFrame({"individual": ["new"], "boldness": [2.0], "activity": [-1.0]}, index=["row"])
    sigma, known = fit.sigma("individual") + fit.sigma("occasion"), ["boldness", "activity"]
    mean = fit.params.set_axis(TRAITS)
    expected = mean + sigma[known] @ np.linalg.solve(sigma.loc[known, known], new[known].iloc[0] - mean[known])
    found = fit.predict(new, given=known).loc["row"]
    np.testing.assert_allclose(found.drop(known), expected.drop(known), atol=1e-5)
    np.testing.assert_allclose(fit.predict(new).loc["row"], mean)
    long = to_long(new.reindex(columns=["individual", *TRAITS]).assign(occasion="new"))
    np.testing.assert_allclose(gj.fit(LONG, to_long(syndromes)).predict(long, given=True), found, atol=1e-4)
    # On the training data, the other traits' own values do not leak in.
    without = fit.predict(
        syndromes.assign(individual=syndromes["individual"].astype(str) + "x").drop(columns="occasion"), given=known
    )
    np.testing.assert_allclose(fit.predict(given=known), without, atol=1e-6)


def test_new_rows_use_the_training_transformations_and_labels(syndromes):
    rng = np.random.default_rng(0)
    data = syndromes.assign(x=rng.normal(5, 2, 900), kind=rng.choice(list("abc"), 900), k=rng.integers(1, 3, 900))
    terms = "poly(x, 2) + scale(x^3) + I(2 * x) + relevel(kind, 'b') + factor(k, labels = c('lo', 'hi'))"
    fit = gj.fit(f"traits(boldness, activity) ~ {terms} + indep(scale(x) | individual)", data)
    everything = fit.predict()
    for rows in ([7], [800, 3, 41]):
        new = data.loc[rows, ["x", "kind", "k", "individual"]]
        new["kind"] = pd.Categorical(new["kind"], list("cba"))
        pd.testing.assert_frame_equal(fit.predict(new), everything.loc[rows], atol=1e-8)
    with pytest.raises(gj.DataError, match=r"'z' in rows 800, 3, 41.*'b', 'a', 'c'"):
        fit.predict(new.assign(kind="z"))
    with pytest.raises(gj.DataError, match="do not say their 'individual'"):
        fit.predict(new.drop(columns="individual"))
    assert fit.predict(new.assign(x=[1, np.nan, 2]))["boldness"].isna().tolist() == [False, True, False]
    known, unknown = (fit.predict_interval(rows) for rows in (new, new.assign(individual="new")))
    assert ((unknown["upper"] - unknown["lower"]) > (known["upper"] - known["lower"])).all(axis=None)


@pytest.fixture(scope="module")
def counts():
    formula = "traits(a, b, c) ~ 1 + x + offset(log(effort)) + dep(1 | id) + indep(1 | _row)"
    rng = np.random.default_rng(0)
    design = pd.DataFrame({"id": np.arange(600) // 5, "x": rng.normal(size=600), "effort": rng.uniform(1, 3, 600)})
    truth = {"coefficients": {"Intercept": [0, 1, 2], "x": 0.3}, "sigma": {"id": 0.2 + 0.2 * np.eye(3), "_row": 0.1}}
    data = gj.simulate(formula, design, truth, "poisson", seed=0)
    return data, gj.fit(formula, data, "poisson")


def test_counts_in_closed_form(counts):
    data, fit = counts
    fixed = (
        np.log(data[["effort"]].to_numpy())
        + np.column_stack([np.ones(600), data["x"]]) @ fit.params.to_numpy().reshape(3, 2).T
    )
    own, of_rows = (fit.random_effects(level)["estimate"].to_numpy().reshape(-1, 3) for level in ("id", "_row"))
    between, within = (np.diag(fit.sigma(level)) for level in ("id", "_row"))
    new = data[["id", "x", "effort"]]
    for found, eta in [
        (fit.predict(), fixed + own[data["id"]] + of_rows),
        (fit.predict(data), fixed + own[data["id"]] + of_rows),
        (fit.predict(new), fixed + own[data["id"]] + within / 2),
        (fit.predict(new.eval("effort = 2 * effort")) / 2, fixed + own[data["id"]] + within / 2),
        (fit.predict(new, effects="marginal"), fixed + (between + within) / 2),
        (fit.predict(new.eval("id = id + 1000")), fixed + (between + within) / 2),
        (fit.predict(effects="zero"), fixed),
    ]:
        np.testing.assert_allclose(found, np.exp(eta), rtol=1e-5)


def test_intervals_hold_new_counts(counts):
    data, fit = counts
    interval = fit.predict_interval(effects="marginal", conf=0.8)
    inside = [(interval["lower"] <= y) & (y <= interval["upper"]) for y in fit.simulate(20, seed=0)]
    assert 0.8 < np.mean(inside, axis=(0, 1))[2] < 0.84
    mean = fit.predict_interval(data.head(1).assign(x=0, effort=1), "link", "zero", kind="mean").iloc[0]
    np.testing.assert_allclose([mean["lower"], mean["upper"]], fit.conf_int().iloc[::2].T, atol=1e-6)


def test_an_offset_from_outside_the_table(root):
    survey = pd.read_csv(root / "fixtures" / "community.csv", index_col="site")
    y, x = survey.filter(like="sp").iloc[:, :5], survey[["moisture"]]
    offset = np.random.default_rng(0).normal(0, 0.2, y.shape)
    fit = gj.gllvm(y, x, family="poisson", num_lv=1, offset=offset)
    np.testing.assert_allclose(fit.predict(x, offset=offset + np.log(2)), 2 * fit.predict())
    with pytest.raises(gj.DataError, match="pass offset="):
        fit.predict(x)
    assert fit.refit(y).llf == pytest.approx(fit.llf)


@pytest.mark.parametrize("spelling", [name for name in SPELLINGS if "(" not in name])
def test_every_family_after_fitting(spelling):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(600) // 6, "x": rng.normal(size=600), "n": 7})
    data["y"] = draw(spelling, (0.4 + 0.3 * data["x"] + rng.normal(0, 0.5, 100)[data["id"]]).to_numpy()[:, None], rng)
    trials = 7 if "binomial" in spelling else 1
    fit = gj.fit(f"{'cbind(y, n - y)' if trials > 1 else 'y'} ~ x + (1 | id)", data, spelling, integration="laplace")
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.01
    interval = fit.predict_interval(data[["id", "x", "n"]], conf=0.9, n_draws=400, trials=7)
    assert (data["y"] / trials).between(interval["lower"], interval["upper"]).mean() > 0.87
    simulated = np.mean(fit.simulate(60, seed=0)) / trials
    assert fit.predict(effects="marginal").mean() == pytest.approx(
        simulated, rel=0.15 if "lognormal" in spelling else 0.04, abs=0.03
    )
    assert fit.refit(data["y"]).llf == pytest.approx(fit.llf)
    assert not fit.repeatability(scale="response", method="wald")["upper"].item() > 1


def test_refit_is_a_fit_of_the_new_response(gaps):
    fit = pickle.loads(pickle.dumps(gj.fit(WIDE, gaps)))
    new = 1000 * fit.simulate(seed=0)[0].fillna(0.1)
    expected = gj.fit(WIDE, gaps.assign(**new)).llf
    for response in (new, new.to_numpy(), new.iloc[::-1, ::-1]):
        assert fit.refit(response).llf == pytest.approx(expected)
    with pytest.raises(gj.DataError, match="shape"):
        fit.refit(new.to_numpy()[:5])


def test_a_share_of_trials_stays_a_share():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(100) // 4, "n": rng.integers(3, 9, 100)})
    data["y"] = rng.binomial(data["n"], 0.4) / data["n"]
    fit = gj.fit("y ~ (1 | id)", data, "binomial", weights="n")
    (new,) = fit.simulate(seed=0)
    assert fit.refit(new).llf == pytest.approx(gj.fit("y ~ (1 | id)", data.assign(y=new), "binomial", weights="n").llf)
    with pytest.raises(gj.DataError, match="trials="):
        fit.predict_interval({"id": [0]})


def test_training_rows_are_recognised_in_any_selection(syndromes):
    fit = gj.fit("traits(boldness:activity) ~ 1 + dep(1 | individual) + latent(1 | _row, d = 1)", syndromes)
    pd.testing.assert_frame_equal(fit.predict(syndromes.iloc[:9:-1]), fit.predict().iloc[:9:-1], atol=1e-6)
    pd.testing.assert_frame_equal(
        fit.predict(syndromes[["individual", "boldness"]], given="boldness"), fit.predict(given="boldness")
    )


def test_labels_dates_trials_and_weights_of_new_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=60).repeat(3), "n": 4, "w": rng.uniform(1, 2, 180)})
    data["z"] = rng.normal(0, 2.5, 60).repeat(3) + rng.logistic(size=180)
    data["y"] = pd.Categorical.from_codes((data["z"] > 0).astype(int), ["no", "yes"])
    fit = gj.fit("y ~ (1 | day)", data, "binomial")
    assert fit.predict({"day": ["2020-01-01"]}).item() == pytest.approx(fit.predict()[0])
    assert fit.refit(data["y"]).llf == pytest.approx(fit.llf, abs=1e-4)
    new = pd.DataFrame({"day": "new", "y": ["no"] * 3})
    nodes = np.linspace(-6, 6, 201)
    chance = stats.logistic.cdf(fit.params.item() + fit.sigma().iloc[0, 0] ** 0.5 * nodes)
    exact = np.average(chance, weights=stats.norm.pdf(nodes) * (1 - chance) ** 3)
    assert fit.predict(new, given=True)[0] == pytest.approx(exact, abs=0.02)
    with pytest.raises(gj.DataError, match="'No'"):
        fit.predict(new.assign(y="No"), given=True)

    counted = gj.fit("cbind(s, n - s) ~ 1", data.assign(s=rng.binomial(4, 0.5, 180)), "binomial")
    assert counted.predict_interval({"n": [1000]})["lower"].item() > 0.35
    weighted = gj.fit("z ~ 1", data, weights=data["w"].to_numpy())
    pd.testing.assert_frame_equal(weighted.predict_interval(data.head(2)), weighted.predict_interval().head(2))
    with pytest.raises(gj.DataError, match="weights="):
        weighted.predict_interval({"n": [1]})
