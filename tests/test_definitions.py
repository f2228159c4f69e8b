"""Each quantity has one definition, and only comparable fits are compared."""

import numpy as np
import pandas as pd
import pytest
from support.grouped import simulate_groups

import gllvmjax as gj


@pytest.fixture
def data():
    return simulate_groups()


def test_binary_row_level_quantities_are_tetrachoric():
    rng = np.random.default_rng(0)
    presence = pd.DataFrame(1 * (rng.normal(size=(800, 1)) + rng.normal(size=(800, 4)) > 0), columns=list("abcd"))
    fit = gj.fit("traits(a:d) ~ latent(1 | _row)", presence, "binomial(link='probit')")
    loadings = fit.loadings(wide=True)["LV1"].to_numpy()
    standardized = loadings / np.sqrt(1 + loadings**2)
    assert np.mean(standardized**2) == pytest.approx(0.5, abs=0.05)
    np.testing.assert_allclose(fit.loadings(standardized=True, wide=True)["LV1"], standardized)
    np.testing.assert_allclose(fit.communality(method="wald")["estimate"], standardized**2)
    assert fit.correlations(method="wald")["estimate"][0] == pytest.approx(standardized[0] * standardized[1])
    assert fit.sigma(correlation=True).iloc[0, 1] == pytest.approx(standardized[0] * standardized[1])
    assert f"{standardized[0] * standardized[1]:.2f}" in fit.summary()
    assert fit.sigma(correlation=True, link_variance=False).iloc[0, 1] == pytest.approx(1)
    assert fit.sigma().iloc[0, 0] == pytest.approx(loadings[0] ** 2)


def test_select_rank_extends_its_grid_and_uses_the_bic_of_the_fit():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(0, 2, (200, 4)) @ rng.normal(size=(4, 12)) + rng.normal(size=(200, 12))).add_prefix(
        "t"
    )
    ranks = gj.select_rank("traits(t0:t11) ~ latent(1 | _row)", table)
    best = gj.fit(ranks.attrs["formula"], table)
    assert (ranks.attrs["choice"], len(ranks)) == ({"_row": 4}, 6)
    assert ranks["bic"][0] == pytest.approx(best.bic) == pytest.approx(np.log(2400) * best.n_params - 2 * best.llf)
    assert ranks["bic_units"][0] == pytest.approx(np.log(200) * best.n_params - 2 * best.llf)


def test_reml_fits_are_compared_only_if_their_restricted_likelihoods_agree(data):
    data = data.assign(a=["p", "q"] * 60, b=["p", "p", "q", "q"] * 30)

    def fit_reml(fixed, random="(1 | g)"):
        return gj.fit(f"y ~ {fixed} + {random}", data, reml=True)

    for first, second in (("a", "b"), ("x", "I(2 * x)")):
        with pytest.raises(ValueError, match="under REML"):
            gj.compare(fit_reml(first), fit_reml(second))
    assert len(gj.compare(fit_reml("a + x"), fit_reml("0 + a + I(x + 5)", "(x | g)"), n_boot=0)) == 2


@pytest.mark.filterwarnings("ignore:Dropped 1 row")
def test_fits_to_different_rows_with_equal_responses_are_not_compared(data):
    data["y"] = 1 * (data["y"] > 0)
    first, second = data.index[data["y"] == 1][:2]
    data.loc[first, "x"] = data.loc[second, "z"] = np.nan
    with pytest.raises(ValueError, match="different rows"):
        gj.compare(gj.fit("y ~ x", data, "binomial"), gj.fit("y ~ z", data, "binomial"))


def test_one_extreme_covariate_does_not_dominate_the_residual_variance():
    rng, group = np.random.default_rng(0), np.repeat(range(40), 30)
    x, slopes = rng.normal(size=1200), np.append(0, rng.normal(0, 0.3, 39))
    x[0] = 12
    y = rng.normal(size=40)[group] + rng.normal(size=1200) * np.exp(slopes[group] * x)
    fit = gj.fit("y ~ (1 | g)", pd.DataFrame({"g": group, "x": x, "y": y}), scale="~ (0 + x | g)")
    assert fit.sigma("residual").iloc[0, 0] == pytest.approx(np.exp(2 * 0.3**2), rel=0.2)


def test_heritability_at_a_covariate_value_follows_the_random_regression(data):
    data["y"] += np.random.default_rng(1).normal(size=30)[data["g"]] * data["x"]
    pedigree = pd.DataFrame({"id": range(30), "sire": list("ABC") * 10, "dam": None})
    fit = gj.fit("y ~ x + animal_dep(1 + x | g)", data, context={"ped": pedigree})
    genetic = np.array([1, 2]) @ fit.sigma("animal").to_numpy() @ [1, 2]
    expected = genetic / (genetic + fit.sigma("residual").iloc[0, 0])
    assert fit.heritability(method="wald", at={"x": [0, 2]})["estimate"][1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "correlation", "ratio", "expected"),
    [
        ("dep(1 | id)", 0.7, 1, ["residual_correlation"]),
        ("dep(1 | id)", 0, 10, []),
        ("dep(1 | id) + dep(1 | _row)", 0.7, 1, []),
        ("(1 | id)", 0, 10, ["shared_effect_id"]),
        ("(1 | id)", 0, 1, []),
    ],
)
def test_health_names_covariance_that_the_model_misplaces(formula, correlation, ratio, expected):
    rng, individual = np.random.default_rng(0), np.repeat(range(80), 3)
    residuals = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 240)
    table = pd.DataFrame((rng.normal(size=(80, 2))[individual] + residuals) * [ratio, 1], columns=["a", "b"])
    components = gj.fit(f"traits(a, b) ~ {formula}", table.assign(id=individual)).health()["component"]
    assert [name for name in components if name.startswith(("residual_corr", "shared_effect"))] == expected


def test_a_permuted_response_is_not_compared_but_permuted_rows_are(data):
    fit = gj.fit("y ~ x", data)
    with pytest.raises(ValueError, match="responses differ"):
        gj.compare(fit, gj.fit("y ~ x + z", data.assign(y=data["y"].to_numpy()[::-1])))
    for rows in (data[::-1], data[::-1].reset_index(drop=True)):
        assert len(gj.compare(fit, gj.fit("y ~ x + z", rows))) == 2
