"""Data that trip optimisers: scales, boundaries, too many axes, local optima."""

import copy
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.dense import Dense, Study, Term
from support.syndromes import LONG, TRAITS, WIDE, row, to_long

import gllvmjax as gj


def factor_data(seed, n, loadings):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(n, loadings.shape[1])) @ loadings.T + rng.normal(size=(n, len(loadings)))
    return pd.DataFrame(y).add_prefix("t")


def factor_formula(data, rank):
    return f"traits({', '.join(data)}) ~ latent(1 | _row, d = {rank})"


def grouped(seed, n_groups=40, size=6):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(n_groups), size)
    data = pd.DataFrame(
        {"g": group, "x": np.tile(np.linspace(-1, 1, size), n_groups), "e": rng.normal(size=len(group))}
    )
    return data, rng.normal(size=n_groups)[group]


def test_order_labels_and_seed_do_not_matter(gaps):
    fit = gj.fit(WIDE, gaps)
    shuffled = (
        to_long(gaps)
        .sample(frac=1, random_state=1)
        .assign(individual=lambda d: "id" + (999 - d["individual"]).astype(str))
    )
    other = gj.fit(LONG, shuffled, control=gj.Control(seed=7))
    assert other.traits != TRAITS
    assert other.llf == pytest.approx(fit.llf, abs=1e-6)
    for level in fit.levels:
        pd.testing.assert_frame_equal(other.sigma(level).loc[TRAITS, TRAITS], fit.sigma(level), atol=1e-5)
    pd.testing.assert_frame_equal(
        other.loadings("unit", wide=True).loc[TRAITS], fit.loadings("unit", wide=True), atol=1e-4
    )


@pytest.mark.parametrize("seed", range(4))
def test_with_local_optima_the_default_finds_the_best_in_any_order(seed):
    data = factor_data(seed, 200, np.linspace(0.4, 1, 10)[:, None])
    fit = gj.fit(factor_formula(data, 2), data)
    reordered = data.iloc[::-1, np.random.default_rng(seed).permutation(10)]
    other = gj.fit(factor_formula(reordered, 2), reordered, control=gj.Control(seed=seed))
    assert other.llf == pytest.approx(fit.llf, abs=0.01)
    pd.testing.assert_frame_equal(other.sigma().loc[data.columns, data.columns], fit.sigma(), atol=1e-3)
    thorough = gj.fit(factor_formula(data, 2), data, control=gj.Control(n_starts=40))
    assert len(thorough.optimum.start_values) == 40
    assert fit.llf > thorough.llf - 0.01


@pytest.mark.parametrize("reml", [False, True])
def test_shifted_and_scaled_responses_give_the_equivalent_fit(gaps, reml):
    fit = gj.fit(WIDE, gaps, reml=reml)
    moved = gj.fit(WIDE, gaps.assign(boldness=gaps["boldness"] + 1e6, activity=gaps["activity"] * 1e-4), reml=reml)
    assert moved.converged
    assert moved.llf == pytest.approx(fit.llf - (gaps["activity"].count() - reml) * np.log(1e-4), abs=1e-4)
    np.testing.assert_allclose(moved.bse, fit.bse * [1, 1, 1, 1, 1e-4, 1], rtol=1e-4)
    pd.testing.assert_frame_equal(moved.repeatability(), fit.repeatability(), atol=1e-5)


@pytest.mark.parametrize("origin", [2020, 1.7e9])
def test_calendar_time_as_a_covariate_and_a_slope(origin):
    data = Study((Term("id", "dep", slope=True),), 2, n_units=30).data
    data["x"] *= 1 if origin < 1e4 else 1e4
    formula = "traits(t0, t1) ~ x + dep(1 + x | id)"
    fit, dated = gj.fit(formula, data), gj.fit(formula, data.assign(x=data["x"] + origin))
    assert dated.converged
    assert dated.llf == pytest.approx(fit.llf, abs=1e-5)
    np.testing.assert_allclose(dated.bse[["t0:x", "t1:x"]], fit.bse[["t0:x", "t1:x"]], rtol=1e-3)
    pd.testing.assert_frame_equal(dated.repeatability(), fit.repeatability(), atol=1e-4)


def test_a_tiny_residual_variance_is_estimated_not_floored():
    data, effect = grouped(0)
    data["y"] = effect + 1e-5 * data["e"] + 2 * data["x"]
    fit = gj.fit("y ~ x + (1 | g)", data, reml=True)
    within = gj.fit("y ~ x + factor(g)", data, reml=True)
    assert fit.converged
    assert fit.sigma("residual").iloc[0, 0] == pytest.approx(within.sigma().iloc[0, 0], rel=1e-3)


def test_rank_five_on_pure_noise():
    data = factor_data(0, 200, np.zeros((50, 0)))
    fit = gj.fit(factor_formula(data, 5), data)
    assert fit.converged
    assert "LV1, LV2, LV3, LV4, LV5" in row(fit, "empty_axes__row")["message"]
    assert np.isfinite(fit.bse).all()
    assert np.isfinite(fit.correlations()["se"]).all()


def test_rank_two_on_data_of_rank_one():
    data = factor_data(1, 300, np.ones((8, 1)))
    fit = gj.fit(factor_formula(data, 2), data)
    empty = row(fit, "empty_axes__row")
    assert (empty["status"], empty["value"]) == ("WARN", 1)
    assert "LV2" in empty["message"]
    assert "d = 1" in empty["action"]
    assert np.isfinite(fit.correlations()["se"]).all()


def test_more_parameters_than_sigma_has_entries(syndromes):
    formula = "traits(boldness:aggression) ~ {} + dep(1 | occasion)"
    fit, full = (
        gj.fit(formula.format(term), syndromes) for term in ("latent(1 | individual, d = 3)", "dep(1 | individual)")
    )
    assert fit.converged
    assert fit.n_params == full.n_params
    pd.testing.assert_frame_equal(fit.sigma("individual"), full.sigma("individual"), atol=1e-4)
    pd.testing.assert_frame_equal(fit.repeatability(), full.repeatability(), atol=1e-4)
    assert "largest rank that can be identified is 1" in row(fit, "identified_rank_individual")["message"]
    assert "FAIL" not in str(fit)
    for refused in (lambda: fit.sigma("individual", "shared"), fit.communality, fit.loadings):
        with pytest.raises(ValueError, match="not identified"):
            refused()


@pytest.mark.parametrize(("term", "named"), [("(x || g)", "no variance for x"), ("(x | g)", "correlation of -1 or 1")])
def test_no_slope_variance_is_a_named_boundary(term, named):
    data, effect = grouped(1)
    slopes = (data["e"] * data["x"]).groupby(data["g"]).transform("sum") / (data["x"] ** 2).groupby(
        data["g"]
    ).transform("sum")
    data["y"] = effect + data["e"] - 0.8 * slopes * data["x"]
    fit = gj.fit(f"y ~ x + {term}", data)
    assert fit.converged
    assert named in row(fit, "boundary_g")["message"]
    assert (row(fit, "point_estimates")["status"], row(fit, "pd_hessian")["status"]) == ("PASS", "PASS")
    assert (fit.bse > 0).all()
    assert fit.correlations(method="wald")["lower"].isna().all()


def test_zero_repeatability_has_a_bootstrap_interval_but_no_wald_one():
    data, _ = grouped(2)
    data["y"] = data["e"] - 0.5 * data.groupby("g")["e"].transform("mean")
    fit = gj.fit("y ~ (1 | g)", data)
    wald, bootstrap = (
        fit.repeatability(method="wald"),
        fit.repeatability(method="bootstrap", n_boot=100, progress=False),
    )
    assert wald["estimate"].item() == 0
    assert np.isnan(wald["upper"].item())
    assert bootstrap["lower"].item() < 1e-6
    assert 0.02 < bootstrap["upper"].item() < 0.2


@pytest.mark.parametrize("n_traits", [5, 60])
def test_a_unique_variance_at_zero(n_traits):
    data = factor_data(3, 150, np.ones((n_traits, 1)))
    data["t0"] = data.iloc[:, 1:].mean(axis=1) + 0.05 * data["t0"]
    data = data.mask(np.random.default_rng(0).random(data.shape) < 0.002)
    fit = gj.fit(factor_formula(data, 1), data)
    assert fit.converged
    assert fit.sigma(part="unique").iloc[0, 0] == 0
    assert "no unique variance for t0" in row(fit, "boundary__row")["message"]
    assert np.isfinite(fit.bse).all()


def test_a_trait_measured_once_keeps_its_residual_in_the_unit_tier():
    study = Study((Term("id", "dep"),), 2, long=True, n_units=40)
    data = study.data
    data.loc[(data["trait"] == "t1") & data.duplicated(["id", "trait"]), "value"] = np.nan
    fit = gj.fit(study.formula, data)
    assert fit.converged
    assert fit.n_params == 4 + 3 + 1
    assert fit.llf == pytest.approx(Dense(study, {level: fit.sigma(level) for level in fit.levels}).llf, abs=1e-4)
    assert fit.repeatability()["estimate"].isna().tolist() == [False, True]
    assert np.isfinite(fit.correlations()["se"]).all()


def test_a_grouping_that_differs_between_the_traits_of_an_occasion():
    study = Study((Term("id", "indep"), Term("observer", "bar"), Term("occasion", "dep")), 3, long=True)
    study.data["observer"] = np.random.default_rng(0).permutation(study.data["observer"])
    fit = gj.fit(study.formula, study.data)
    assert fit.converged
    assert fit.levels == ["id", "observer", "occasion"]
    assert fit.llf == pytest.approx(Dense(study, {level: fit.sigma(level) for level in fit.levels}).llf, abs=1e-4)


def test_an_unfinished_search_fails_in_print_and_withholds_wald(gaps):
    with pytest.warns(gj.FitWarning, match="did not converge"):
        fit = gj.fit(WIDE, gaps, control=gj.Control(max_iter=2))
    assert not fit.converged
    assert row(fit, "scaled_gradient")["status"] == "PASS"  # and overrides nothing
    assert all(f"FAIL {name}" in str(fit) for name in ("optimizer_convergence", "max_gradient"))
    with pytest.warns(gj.FitWarning, match="withheld"):
        assert fit.repeatability()["se"].isna().all()


def test_a_bad_hessian_blocks_wald_but_not_the_estimates(fit):
    fitted = copy.copy(fit._fitted)
    curvature = replace(fitted.optimum.curvature, downhill=np.ones(len(fitted.theta)), smallest=-0.1)
    fitted.optimum = replace(fitted.optimum, curvature=curvature)
    bad = gj.Fit(fitted)
    assert bad.converged
    assert [row(bad, name)["status"] for name in ("point_estimates", "wald_inference", "pd_hessian")] == [
        "WARN",
        "FAIL",
        "FAIL",
    ]
    assert "FAIL pd_hessian" in str(bad)
    with pytest.warns(gj.FitWarning, match="withheld"):
        table = bad.repeatability()
    assert table["estimate"].equals(fit.repeatability()["estimate"])
    assert table["lower"].isna().all()
    assert bad.repeatability(method="bootstrap", n_boot=5, progress=False)["lower"].notna().all()


def test_traits_never_seen_together_have_no_covariance(syndromes):
    syndromes.loc[::2, "boldness"] = np.nan
    syndromes.loc[1::2, "activity"] = np.nan
    fit = gj.fit("traits(boldness, activity, aggression) ~ dep(1 | individual) + dep(1 | _row)", syndromes)
    assert "covariance of boldness and activity:" in row(fit, "undetermined__row")["message"]
    assert fit.correlations("_row")["se"].isna().tolist() == [True, False, False]
    assert np.isfinite(fit.repeatability()["se"]).all()


def test_a_trait_that_is_the_sum_of_others_fails(syndromes):
    data = syndromes.assign(total=syndromes["boldness"] + syndromes["activity"])
    with warnings.catch_warnings(action="ignore", category=gj.FitWarning):
        fit = gj.fit("traits(boldness, activity, total) ~ dep(1 | individual) + dep(1 | _row)", data)
    assert row(fit, "point_estimates")["status"] == "FAIL"
    assert "FAIL finite_likelihood" in str(fit)


def test_a_sound_fit_passes_everything(fit):
    health = fit.health()
    assert list(health) == ["component", "status", "value", "threshold", "message", "action"]
    assert set(health["status"]) == {"PASS"}
    assert {"sdreport", "rotation_convention_individual", "boundary_occasion"} <= set(health["component"])
    assert health["action"].str.len().min() > 0


@pytest.mark.parametrize("term", ["(level | g)", "(year || g)"])
def test_slopes_that_hardly_vary_within_levels(term):
    data, effect = grouped(3)
    data = data.assign(level=data["g"] % 7, year=2015 + 3 * data["x"], y=effect + data["e"])
    fit = gj.fit(f"y ~ level + year + {term}", data)
    assert fit.converged
    assert "FAIL" not in str(fit)
    assert np.isfinite(fit.bse).all()


def test_a_residual_variance_for_each_sex():
    data, effect = grouped(4)
    data = data.assign(
        sex=np.resize(["F", "M"], len(data)), y=lambda d: effect + d["e"] * np.where(d["sex"] == "F", 1, 3)
    )
    fit = gj.fit("y ~ (1 | g) + indep(0 + sex | _row)", data)
    assert (fit.converged, fit.levels, fit.n_params) == (True, ["g", "_row"], 4)
    np.testing.assert_allclose(np.diag(fit.sigma("_row")), [1, 9], rtol=0.3)


@pytest.mark.parametrize("term", ["dep", "indep"])
def test_several_starts_without_a_latent_tier(syndromes, term):
    fit = gj.fit(f"traits(boldness, activity) ~ {term}(1 | individual)", syndromes, control=gj.Control(n_starts=3))
    assert row(fit, "restarts")["value"] == 3
