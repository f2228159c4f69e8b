"""What a Fit gives, against closed forms, statsmodels and known truth."""

import pickle

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.multivariate.factor import Factor
from statsmodels.multivariate.factor_rotation import rotate_factors
from support.dense import Dense, Study, Term
from support.syndromes import LONG, TRAITS, TRUTH, WIDE, to_long

import gllvmjax as gj
from gllvmjax.compilation import programs as compiled

INTERVAL = ["estimate", "se", "lower", "upper", "method"]


@pytest.mark.parametrize("reml", [False, True])
def test_agrees_with_mixedlm(reml):
    data = Study((Term("id", "bar", slope=True),), 1, n_units=40).data
    fit = gj.fit("t0 ~ x + observer + (x | id)", data, reml=reml)
    peer = smf.mixedlm("t0 ~ x + observer", data, groups="id", re_formula="~x").fit(reml=reml, method="bfgs", gtol=1e-8)
    assert fit.llf == pytest.approx(peer.llf, abs=1e-5)
    pd.testing.assert_series_equal(fit.params, peer.fe_params[fit.params.index], atol=1e-4)
    np.testing.assert_allclose(fit.sigma(), peer.cov_re, rtol=1e-3)
    if not reml:
        np.testing.assert_allclose(fit.bse, peer.bse_fe[fit.params.index], rtol=1e-3)
    # With a slope, the tier's variance is z'Σz averaged over the data.
    z = np.column_stack([np.ones(len(data)), data["x"]])
    between = np.mean(np.sum(z @ peer.cov_re.to_numpy() * z, axis=1))
    assert fit.repeatability()["estimate"].item() == pytest.approx(between / (between + peer.scale), abs=1e-4)


def test_without_tiers_it_is_weighted_least_squares():
    data = Study((), 1).data
    fit, peer = (gj.fit("t0 ~ x * site", data, weights="w"), smf.wls("t0 ~ x * site", data, weights=data["w"]).fit())
    assert fit.llf == pytest.approx(peer.llf)
    assert fit.aic == pytest.approx(peer.aic + 2)
    assert fit.bic == pytest.approx(peer.bic + np.log(len(data)))
    restricted, names = (gj.fit("t0 ~ x * site", data, weights=data["w"].to_numpy(), reml=True), fit.params.index)
    pd.testing.assert_frame_equal(restricted.cov_params(), peer.cov_params().loc[names, names], rtol=1e-4)
    np.testing.assert_allclose(
        restricted.conf_int(0.1)["upper"], peer.params[names] + 1.644854 * peer.bse[names], rtol=1e-4
    )


def test_no_fixed_effects(syndromes):
    fit = gj.fit("boldness ~ 0 + (1 | individual)", syndromes, reml=True)
    means = syndromes.groupby("individual")["boldness"].mean()
    within = syndromes.groupby("individual")["boldness"].var().mean()
    assert fit.sigma().iloc[0, 0] == pytest.approx(np.mean(means**2) - within / 6, rel=1e-4)
    assert fit.coefficients().empty
    assert "Repeatability" in str(fit)


def test_factor_analysis_and_varimax_agree_with_statsmodels(syndromes):
    fit = gj.fit("traits(boldness:restlessness) ~ latent(1 | _row, d = 2)", syndromes)
    peer = Factor(syndromes[TRAITS], 2, method="ml").fit(opt={"gtol": 1e-9})
    np.testing.assert_allclose(fit.communality()["estimate"], peer.communality, atol=1e-4)
    length = np.linalg.norm(peer.loadings, axis=1, keepdims=True)
    expected = rotate_factors(peer.loadings / length, "varimax")[0] * length
    expected = expected[:, np.argsort(-np.sum(expected**2, axis=0))]
    np.testing.assert_allclose(np.abs(fit.loadings(standardized=True, wide=True)), np.abs(expected), atol=1e-3)


def test_the_parts_of_sigma_add_up(fit):
    total, shared, unique = (fit.sigma("unit", part) for part in ("total", "shared", "unique"))
    pd.testing.assert_frame_equal(total, shared + unique)
    assert list(total.index) == list(total.columns) == TRAITS
    for rotation in ("varimax", "principal"):
        loadings = fit.loadings("individual", rotation, wide=True)
        np.testing.assert_allclose(loadings @ loadings.T, shared, atol=1e-12)
    np.testing.assert_allclose(fit.communality("individual")["estimate"], np.diag(shared) / np.diag(total))
    correlations, matrix = fit.correlations("individual"), fit.sigma("individual", correlation=True)
    assert list(correlations) == ["trait_i", "trait_j", *INTERVAL]
    assert correlations["estimate"].tolist() == [
        matrix.loc[i, j] for i, j in correlations[["trait_i", "trait_j"]].to_numpy()
    ]
    shares = fit.variance_partition().pivot(index="trait", columns="level", values="estimate").loc[TRAITS]
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(shares["individual"], fit.repeatability()["estimate"])


def test_varimax_finds_the_two_syndromes(fit):
    loadings = fit.loadings("individual", wide=True)
    assert loadings.abs().idxmax(axis=1).tolist() in (["LV1"] * 3 + ["LV2"] * 3, ["LV2"] * 3 + ["LV1"] * 3)
    standardised = fit.loadings("individual", standardized=True, wide=True)
    assert (standardised.max() > -standardised.min()).all()


def test_wald_interval_of_a_plain_correlation_is_fishers(syndromes):
    table = gj.fit("traits(boldness, activity) ~ dep(1 | _row)", syndromes).correlations(method="wald", conf=0.9)
    z = np.arctanh(syndromes["boldness"].corr(syndromes["activity"]))
    np.testing.assert_allclose(
        table[["lower", "upper"]].iloc[0], np.tanh(z + np.array([-1, 1]) * 1.644854 / 30), atol=1e-5
    )


def test_levels_are_found_by_role_or_refused_with_the_choices(fit, syndromes):
    for role, name in [("unit", "individual"), ("unit_obs", "occasion"), ("residual", "occasion")]:
        pd.testing.assert_frame_equal(fit.sigma(role), fit.sigma(name))
    for level in (None, "animal"):
        with pytest.raises(ValueError, match="'individual', 'occasion'"):
            fit.sigma(level)
    data = syndromes.assign(observer=np.arange(900) % 7)
    with pytest.raises(ValueError, match="'individual', 'observer'"):
        gj.fit("boldness ~ (1 | individual) + (1 | observer)", data).repeatability()
    declared = gj.fit("boldness ~ (1 | individual) + (1 | observer)", data, unit="individual")
    pd.testing.assert_frame_equal(declared.repeatability(), declared.repeatability("individual"))


def test_no_method_stands_in_for_another(fit):
    with pytest.raises(ValueError, match="'wald', 'profile', 'bootstrap'"):
        fit.repeatability(method="jackknife")
    with pytest.raises(ValueError, match="conf"):
        fit.repeatability(conf=95)


def test_bootstrap_agrees_with_wald_where_data_are_plentiful(fit):
    for extract in (fit.repeatability, fit.coefficients, lambda **options: fit.loadings("individual", **options)):
        wald, bootstrap = extract(), extract(method="bootstrap", n_boot=300, seed=1, progress=False)
        np.testing.assert_array_equal(bootstrap["estimate"], wald["estimate"])
        np.testing.assert_allclose(bootstrap["se"], wald["se"], rtol=0.2)
        assert (np.abs(bootstrap[["lower", "upper"]] - wald[["lower", "upper"]]).max(axis=1) < 0.7 * wald["se"]).all()
        assert bootstrap.attrs["n_failed"] == 0


@pytest.mark.usefixtures("terminal")
def test_bootstrap_is_seeded_shows_progress_and_compiles_nothing(gaps, capsys):
    first, second = gj.fit(WIDE, gaps), gj.fit(WIDE, gaps, control=gj.Control(progress=False))
    compilations = compiled._kept.cache_info().misses
    table = first.repeatability(method="bootstrap", n_boot=10, seed=4)
    assert "10/10" in capsys.readouterr().err
    pd.testing.assert_frame_equal(table, second.repeatability(method="bootstrap", n_boot=10, seed=4))
    assert not table.equals(second.repeatability(method="bootstrap", n_boot=10, seed=5))
    assert not capsys.readouterr().err
    assert compiled._kept.cache_info().misses == compilations


def test_a_bootstrap_refit_is_the_fit_of_the_simulated_response(gaps):
    fit = gj.fit(WIDE, gaps)
    refits = [gj.fit(WIDE, gaps.assign(**new)).repeatability()["estimate"] for new in fit.simulate(3, seed=2)]
    table = fit.repeatability(method="bootstrap", n_boot=3, seed=2, progress=False)
    np.testing.assert_allclose(table["se"], np.std(refits, axis=0, ddof=1), atol=1e-4)


def test_simulations_have_the_fitted_mean_and_covariance():
    terms = (Term("id", "latent", slope=True), Term("observer", "bar"), Term("occasion", "dep"))
    study = Study(terms, 3, gaps=0.1, long=True, weighted=True, n_units=6)
    fit = gj.fit(study.formula, study.data, **study.arguments)
    dense = Dense(study, {level: fit.sigma(level) for level in fit.levels})
    draws = np.array([draw.dropna() for draw in fit.simulate(3000, seed=0)]) - dense.cells["o"].to_numpy()
    white = np.linalg.solve(np.linalg.cholesky(dense.V), (draws - dense.X @ dense.beta).T)
    assert np.abs(white @ white.T / 3000 - np.eye(len(white))).max() < 0.11


def test_simulations_are_shaped_like_the_response(gaps):
    wide = gaps.set_axis(gaps.index[::-1])
    (table,) = gj.fit(WIDE, wide).simulate(seed=0)
    pd.testing.assert_frame_equal(table.isna(), wide[TRAITS].isna())
    long = to_long(gaps).sample(frac=1, random_state=0)
    (series,) = gj.fit(LONG, long).simulate(seed=0)
    pd.testing.assert_series_equal(series.isna(), long["value"].isna())


def test_compare_sigma_aligns_by_label(fit):
    truth = pd.DataFrame(TRUTH["individual"], TRAITS, TRAITS).iloc[::-1, ::-1]
    table = fit.compare_sigma(truth, "individual")
    assert len(table) == 15
    assert table["truth"][0] == pytest.approx(0.55 * 0.45 / np.sqrt(0.4025 * 0.305))
    np.testing.assert_allclose(table["error"], fit.correlations("individual")["estimate"] - table["truth"])
    assert len(fit.compare_sigma(TRUTH, measure="covariance")) == 42
    with pytest.raises(ValueError, match="6 x 6"):
        fit.compare_sigma(np.eye(5), "individual")


def test_the_comparison_plot_has_a_panel_a_tier(fit):
    table = fit.compare_sigma(TRUTH)
    figure = gj.plot.sigma_comparison(table.replace({"occasion": r"$\frac$"}))
    figure.canvas.draw()
    assert [ax.get_title() for ax in figure.axes] == ["individual", r"$\frac$"]
    np.testing.assert_array_equal(figure.axes[0].collections[0].get_offsets(), table[["truth", "estimate"]][:15])
    own, ax = plt.subplots()
    assert fit.plot.sigma_comparison(TRUTH["occasion"], "occasion", ax=ax) is own
    plt.close("all")


def test_the_summary_says_what_was_fitted(fit, syndromes):
    assert all(text in str(fit) for text in ("-5750.598", "identity link", "0.5020", "includes the residual", "PASS"))
    assert "Shared by all traits" in str(gj.fit("traits(boldness, activity) ~ (1 | individual)", syndromes))


def test_jax_keeps_its_settings_and_the_data_stay_as_they_were(syndromes):
    before = syndromes.copy()
    gj.fit(WIDE, syndromes).scores("individual")
    assert jax.numpy.ones(1).dtype == np.float32
    pd.testing.assert_frame_equal(syndromes, before)


def test_compiler_options_that_xla_does_not_know_are_dropped(monkeypatch):
    monkeypatch.setattr(compiled, "_OPTIONS", {"xla_no_such_option": True, "xla_backend_optimization_level": 1})
    assert compiled._known_options.__wrapped__() == {"xla_backend_optimization_level": 1}


@pytest.mark.parametrize("kind", ["dict", "polars", "pyarrow", "nullable"])
def test_other_kinds_of_table(gaps, kind):
    convert = {
        "dict": lambda: gaps.to_dict("list"),
        "polars": lambda: pytest.importorskip("polars").from_pandas(gaps),
        "pyarrow": lambda: pytest.importorskip("pyarrow").table(gaps),
        "nullable": gaps.convert_dtypes,
    }
    assert gj.fit(WIDE, convert[kind]()).llf == pytest.approx(-4030.7165, abs=1e-3)


def test_a_grouping_named_unit_is_not_taken_for_the_unit(fit, syndromes):
    renamed = gj.fit(WIDE.replace("occasion", "unit"), syndromes.rename(columns={"occasion": "unit"}))
    pd.testing.assert_frame_equal(renamed.repeatability(), fit.repeatability())


def test_a_fit_survives_pickling(fit):
    copy = pickle.loads(pickle.dumps(fit))
    assert str(copy) == str(fit)
    pd.testing.assert_frame_equal(copy.scores("unit"), fit.scores("unit"))


@pytest.mark.parametrize("progress", [True, False])
@pytest.mark.usefixtures("terminal")
def test_a_long_search_shows_its_progress(syndromes, monkeypatch, capsys, progress):
    monkeypatch.setattr("gllvmjax.optimise.problem.QUIET_SECONDS", 0)
    gj.fit("boldness ~ (1 | individual)", syndromes, control=gj.Control(progress=progress))
    assert ("Fitting" in capsys.readouterr().err) == progress
