"""Informed and quadratic axes, the fourth corner, random species slopes, and confirmatory models."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support.related import random_tree

import gllvmjax as gj
from gllvmjax.optimise import curvature

ONE_START = {"control": gj.Control(n_starts=1, progress=False), "integration": "laplace"}


def sites(n, rng):
    return pd.DataFrame(rng.normal(size=(n, 3)) @ [[1, 0.4, 0], [0, 1, 0], [0, 0, 20]] + [0, 5, 100], columns=[*"pqr"])


def species(values):
    return pd.DataFrame(values).add_prefix("sp")


def within_errors(table, truth, most=3.5):
    assert table["se"].notna().all()
    assert (np.abs(table["estimate"] - np.ravel(truth)) < most * table["se"]).all()


def test_constrained_axes_are_reduced_rank_regression():
    rng = np.random.default_rng(0)
    x = sites(80, rng)
    y = species((x / x.std()).to_numpy() @ rng.normal(size=(3, 6)) + rng.normal(size=(80, 6)))
    data = pd.concat([y, x], axis=1)
    fit = gj.fit(
        "traits(sp0:sp5) ~ 1 + constrained(_row, d = 2, lv = ~ p + q + r) + indep(1 | _row, common = TRUE)", data
    )
    centred, columns = (y - y.mean()).to_numpy(), (x - x.mean()).to_numpy()
    left, strengths, right = np.linalg.svd(columns @ np.linalg.lstsq(columns, centred)[0], full_matrices=False)
    fitted = left[:, :2] * strengths[:2] @ right[:2]
    assert fit.llf == pytest.approx(stats.norm.logpdf(centred, fitted, np.std(centred - fitted)).sum(), abs=1e-3)
    assert fit.n_params == 6 + 2 * (3 + 6 - 2) + 1
    scores, loadings = fit.scores("constrained", wide=True), fit.loadings("constrained", wide=True)
    np.testing.assert_allclose(scores @ loadings.T, fitted, atol=1e-3)
    np.testing.assert_allclose(columns @ fit.axis_coefficients(wide=True), scores, atol=1e-6)
    np.testing.assert_allclose(fit.predict(x.iloc[:5]), fitted[:5] + y.mean().to_numpy(), atol=1e-3)
    assert fit.health()["status"].iloc[:2].tolist() == ["PASS", "PASS"]

    # A product of parameters has its profile where the best fit with that product has lost 1.92.
    row = fit.derive(lambda at: at.params["sp0:p"], method="profile").iloc[0]

    def deviance(free):
        slopes, loadings = free[:6].reshape(3, 2) / x.std().to_numpy()[:, None], free[6:].reshape(2, 6).copy()
        loadings[0, 0] = (row["upper"] - slopes[0, 1] * loadings[1, 0]) / slopes[0, 0]
        return -stats.norm.logpdf(left := centred - columns @ slopes @ loadings, 0, np.std(left)).sum()

    start = np.append(fit.axis_coefficients(wide=True).mul(x.std(), axis=0), loadings.T)
    assert fit.llf + optimize.minimize(deviance, start).fun == pytest.approx(1.92, abs=0.02)


def test_concurrent_axes_recover_the_truth():
    rng = np.random.default_rng(1)
    x, loadings, slopes = sites(200, rng), np.linspace(0.8, -0.4, 32), np.array([0.8, -0.5, 0.0])
    # The errors of scores are given the axis, whose origin and unit are those of this sample's noise.
    scores = (x - x.mean()).to_numpy() @ slopes + stats.zscore(rng.normal(size=200))
    y = species(rng.poisson(np.exp(0.5 + np.outer(scores, loadings))))
    fit = gj.gllvm(y, x, family="poisson", num_lv_c=1, **ONE_START)
    assert (fit.converged, fit.n_params) == (True, 32 + 32 + 3)
    within_errors(fit.axis_coefficients(), slopes)
    within_errors(fit.loadings(), loadings)
    found = fit.scores()
    assert np.std((found["estimate"] - scores) / found["se"]) == pytest.approx(1, abs=0.15)
    # Here the Hessian comes from its structure, through the ties.
    problem, at = fit._fitted.problem, fit.optimum.at
    step = problem.steps(at)
    differenced = curvature._differences(problem, at, step, 1e-5)[0]
    np.testing.assert_allclose(problem.hessian(at) * np.outer(step, step), differenced, atol=2e-3)


def test_the_fourth_corner_is_the_long_model_with_species_as_a_grouping():
    rng = np.random.default_rng(2)
    x, traits = sites(50, rng)[["p"]], pd.DataFrame({"size": rng.normal(size=14), "diet": [*"ab"] * 7})
    slopes = 0.3 + 0.5 * traits["size"].to_numpy() + 0.3 * rng.normal(size=14)
    y = species(rng.poisson(np.exp(1 + x.to_numpy() * slopes + 0.4 * rng.normal(size=(50, 1)))))
    named = traits.assign(species=y.columns).iloc[::-1].reset_index(drop=True)
    fit = gj.gllvm(y, x, named, family="poisson", num_lv=0, random_x="~ p", row_eff="random", **ONE_START)
    long = y.join(x).reset_index().melt(["index", "p"], var_name="species").merge(named)
    formula = "value ~ 0 + species + p + p:size + p:diet + (0 + p | species) + (1 | index)"
    other = gj.fit(formula, long, "poisson", **ONE_START)
    assert (fit.llf, fit.n_params) == pytest.approx((other.llf, other.n_params), abs=1e-3)
    within_errors(fit.coefficients().query("trait == '(shared)'"), [0.3, 0.5, 0])
    ours, theirs = (
        own.set_index("level").loc[y.columns] for own in (fit.random_effects("trait"), other.random_effects("species"))
    )
    np.testing.assert_allclose(ours[["estimate", "se"]], theirs[["estimate", "se"]], atol=1e-3)
    new = fit.predict(pd.DataFrame({"p": [1.0]}), effects="marginal").iloc[0]
    expected = other.predict(named.assign(p=1.0, index=-1)).set_axis(named["species"])
    np.testing.assert_allclose(new, expected[y.columns], rtol=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("random_x", ["~ p + h", "~ 0 + p + h"])
def test_a_factor_in_the_fourth_corner_has_contrasts_with_its_first_level(random_x):
    rng = np.random.default_rng(5)
    x, traits = sites(30, rng)[["p"]].assign(h=[*"abc"] * 10), pd.DataFrame({"w": rng.normal(size=8)})
    fit = gj.gllvm(species(rng.normal(size=(30, 8))), x, traits, family="gaussian", num_lv=0, random_x=random_x)
    slopes = ["p", "h[T.b]", "h[T.c]"]
    shared = fit.coefficients().query("trait == '(shared)'")
    assert list(shared["term"]) == [*slopes, *(f"{slope}:w" for slope in slopes)]
    assert list(fit.sigma("trait").index) == slopes


def test_a_tree_across_the_species_has_the_dense_likelihood_and_its_signal():
    rng = np.random.default_rng(3)
    x, names = sites(25, rng)[["p"]], pd.Index([f"sp{k}" for k in range(60)])
    newick, shared = random_tree(names, rng)
    slopes = rng.multivariate_normal(np.full(60, 0.5), 0.7 * shared + 0.3 * np.eye(60), method="cholesky")
    y = species(x.to_numpy() * slopes + rng.normal(size=(25, 60)))
    options = {"num_lv": 0, "beta0com": True, "disp_formula": True, "formula": "~ (0 + p | 1)"}
    fit = gj.gllvm(y, x, family="gaussian", col_mat=newick, **options)
    within_errors(fit.source_parameters("wald"), 0.7, most=2)
    rho, (mean, slope, log_sd) = fit.source_parameters("wald")["estimate"][0], fit.params
    between = fit.sigma("phylo").iloc[0, 0] * (rho * shared + (1 - rho) * np.eye(60))
    covariance = np.kron(x @ x.T, between) + np.exp(2 * log_sd) * np.eye(y.size)
    root = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
    assert fit.llf == pytest.approx(
        stats.multivariate_normal.logpdf((y - mean - slope * x.to_numpy()).to_numpy().ravel(), cov=root), abs=1e-3
    )
    assert fit.n_params == 5


@pytest.mark.parametrize("kind", ["num_lv", "num_lv_c", "num_rr"])
def test_quadratic_axes_recover_optima_and_tolerances(kind):
    rng = np.random.default_rng(4)
    x, optima, tolerances = sites(150, rng)[["p"]], np.linspace(-1.2, 1.5, 12), np.tile([0.9, 1.3], 6)
    standard, noise = ((x["p"] - x["p"].mean()) / x["p"].std(ddof=0)).to_numpy(), rng.normal(size=150)
    scores = {"num_lv": noise, "num_lv_c": 0.7 * standard + noise, "num_rr": standard}[kind]
    y = species(rng.poisson(np.exp(2.5 - ((scores[:, None] - optima) / tolerances) ** 2 / 2)))
    fit = gj.gllvm(y, None if kind == "num_lv" else x, family="poisson", quadratic=True, **{kind: 1})
    assert fit.converged
    assert fit.n_params == 36 + (kind == "num_lv_c")
    sign = np.sign(np.corrcoef(fit.scores(wide=True)["LV1"], scores)[0, 1])
    within_errors(fit.optima(), sign * optima)
    within_errors(fit.tolerances(), tolerances)
    assert stats.kstest(fit.residuals().to_numpy().ravel(), "norm").pvalue > 0.001
    if kind == "num_lv":  # against a grid over each site's score
        grid, widths = np.linspace(-6, 6, 2001)[:, None], fit.tolerances(wide=True)["LV1"].to_numpy()
        rates = np.exp(
            fit.params.to_numpy() + grid * fit.loadings(wide=True)["LV1"].to_numpy() - (grid / widths) ** 2 / 2
        )
        weights = special.softmax(-(grid[:, 0] ** 2) / 2)
        exact = special.logsumexp(
            stats.poisson.logpmf(y.to_numpy()[:, None], rates).sum(axis=2), b=weights, axis=1
        ).sum()
        assert fit.llf == pytest.approx(exact, abs=0.5)
        np.testing.assert_allclose(fit.predict(effects="marginal").iloc[0], weights @ rates, rtol=1e-4)
        np.testing.assert_allclose(pd.concat(fit.simulate(40, seed=0)).mean(), weights @ rates, rtol=0.05)


def test_species_share_their_dispersions():
    rng = np.random.default_rng(5)
    size, groups = np.repeat([0.5, 4.0], 4), [*"aaaabbbb"]
    y = species(rng.negative_binomial(size, size / (size + np.arange(3, 11)), (150, 8)))
    fit = gj.gllvm(y, family="negative.binomial", num_lv=0, disp_formula=groups)
    assert fit.n_params == 10
    within_errors(fit.coefficients().query("part == 'scale'"), np.log([0.5, 4]))


@pytest.fixture(scope="module")
def items():
    rng = np.random.default_rng(6)
    loadings = np.array([[1, 0.8, -0.7, 0, 0, 0.4], [0, 0, 0, 0.9, 0.7, -0.6]])
    return species(rng.normal(size=(300, 2)) @ loadings + 0.6 * rng.normal(size=(300, 6))) * [1, 1, 1, 1, 1, 3]


def test_a_common_unique_variance_is_probabilistic_pca(items):
    fit = gj.fit("traits(sp0:sp5) ~ 1 + latent(1 | _row, d = 2, common = TRUE)", items)
    strengths = np.linalg.eigvalsh(np.cov(items.T, ddof=0))
    np.testing.assert_allclose(
        np.linalg.eigvalsh(fit.sigma()), [*[strengths[:4].mean()] * 4, *strengths[4:]], rtol=1e-4
    )
    assert fit.n_params == 6 + 11 + 1
    assert fit.sds(method="wald")["se"].notna().all()


def test_pinned_loadings_are_confirmatory_factor_analysis(items):
    free = np.nan
    pins = pd.DataFrame([[-1, free, free, 0, 0, free], [0, 0, 0, free, free, free]], columns=items.columns).T
    fit = gj.fit("traits(sp0:sp5) ~ 1 + latent(1 | _row, d = 2, loadings = M)", items, context={"M": pins.iloc[::-1]})

    def deviance(values):
        loadings = pins.to_numpy().copy()
        loadings[np.isnan(loadings)] = values[6:]
        return -stats.multivariate_normal.logpdf(
            items, items.mean(), loadings @ loadings.T + np.diag(values[:6] ** 2)
        ).sum()

    best = optimize.minimize(deviance, [*[0.6] * 6, -0.8, 0.7, 0.9, 0.7, -1.2, -1.8])
    assert (fit.llf, fit.n_params) == pytest.approx((-best.fun, 6 + 6 + 6), abs=1e-3)
    table = fit.loadings()
    is_free = pins.isna().to_numpy().ravel()
    np.testing.assert_allclose(table["estimate"][~is_free], pins.to_numpy().ravel()[~is_free], atol=1e-12)
    np.testing.assert_allclose(table["estimate"][is_free].abs(), np.abs(best.x[6:]), atol=1e-3)
    assert (table["se"][is_free] > 0.02).all()
    assert fit.health()["status"].iloc[:2].tolist() == ["PASS", "PASS"]
    assert gj.compare(fit, gj.fit("traits(sp0:sp5) ~ 1 + latent(1 | _row, d = 2)", items), n_boot=0)["df"].iloc[1] == 5
    posterior = fit.sample(draws=250, chains=2, progress=False).loadings()
    np.testing.assert_allclose(posterior[["estimate", "se"]], table[["estimate", "se"]], atol=0.03)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("p + latent(1 | _row, lv = ~ p + q)", "not in both"),
        ("constrained(_row, d = 2, lv = ~ p)", "at least that many"),
        ("constrained(_row, d = 1)", "lv gives the covariates"),
        ("latent(1 + p | _row, lv = ~ q)", "intercepts"),
        ("latent(1 | _row, d = 2, loadings = M)", "a column for each of the 2 axes"),
        ("latent(1 | _row, loadings = absent)", "names a matrix"),
        ("latent(1 | _row, unique = FALSE, common = TRUE)", "has none"),
        ("latent(1 | _row, quadratic = 2)", "quadratic is TRUE"),
        ("p:size", "missing for sp2"),
    ],
)
def test_mistakes_are_named(items, terms, message):
    data, traits = items.join(sites(300, np.random.default_rng(0))), pd.DataFrame({"size": [1, 2, None, 4, 5, 6]})
    with pytest.raises(ValueError, match=message):
        gj.fit(f"traits(sp0:sp5) ~ 1 + {terms}", data, context={"M": np.ones((6, 1))}, column_data=traits)
