"""Every source and mode, against dense covariance matrices that are built by the textbook formulas."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support.related import OPTIONS, TRAITS, DenseFit, random_pedigree, random_tree, relationships, term, world

import gllvmjax as gj
from gllvmjax.likelihood.laplace import arrangement

LEFT = "traits(a, b, c) ~ 1 + x + "
PLAIN = {"integration": "laplace", "prior": None, "control": gj.Control(n_starts=1, progress=False)}
LEVEL = {"ar1": "temporal", "ou": "temporal"}


def fit_and_dense(terms, sources, counts=False, new=None):
    data = world().measure(*sources, counts=counts)
    fit = gj.fit(LEFT + terms, data, "poisson" if counts else "gaussian", context=world().context, **PLAIN)
    return fit, DenseFit(world(), fit, data, {LEVEL.get(source, source): source for source in sources}, new), data


def assert_predictions_agree(fit, dense, data, new):
    mean, variance = dense.given_data([level for level in fit.levels if level != "residual"])
    is_new = dense.cells.index >= len(data)
    link = fit.predict(new, "link").to_numpy().T.ravel()
    np.testing.assert_allclose(link, (dense.mean + mean)[is_new], atol=2e-3)
    if fit.families["a"].name == "poisson":
        expected = np.exp(dense.mean + mean + variance / 2)[is_new]
        np.testing.assert_allclose(fit.predict(new).to_numpy().T.ravel(), expected, rtol=5e-3)


def assert_effects_agree(fit, dense, level):
    mean, variance = dense.given_data([level])
    cells = dense.cells.assign(mean=mean, sd=np.sqrt(variance))
    both = fit.random_effects(level).merge(cells, left_on=["level", "trait"], right_on=["id", "trait"])
    assert len(both) > 100
    np.testing.assert_allclose(both[["estimate", "se"]], both[["mean", "sd"]], atol=3e-3)


@pytest.mark.parametrize("mode", ["indep", "dep", "latent"])
@pytest.mark.parametrize("source", OPTIONS)
def test_every_source_and_mode_has_the_dense_likelihood(source, mode):
    fit, dense, _ = fit_and_dense(term(source, mode), [source])
    assert fit.converged
    assert fit.llf == pytest.approx(dense.llf, abs=2e-3)
    assert fit.n_params == 6 + 3 + (6 if mode == "dep" else 3) + (source in ("spatial", "ar1", "ou"))


@pytest.mark.parametrize(
    ("source", "mode", "sparse"),
    [("animal", "dep", True), ("kernel", "latent", False), ("spatial", "indep", True), ("ar1", "latent", False)],
)
def test_counts_have_the_dense_laplace_fit_and_predict_new_levels(source, mode, sparse, monkeypatch):
    monkeypatch.setattr(arrangement, "_MOST_DENSE", 0 if sparse else 1000)
    new = world().rows[world().is_new]
    fit, dense, data = fit_and_dense(term(source, mode) + " + (1 | observer)", [source], counts=True, new=new)
    assert fit.converged
    assert ("sparse" in fit.solver) == sparse
    assert fit.llf == pytest.approx(dense.llf, abs=2e-3)
    assert_predictions_agree(fit, dense, data, new)
    if source != "ar1":
        assert_effects_agree(fit, dense, source)


def test_sources_work_together_with_slopes_and_plain_tiers():
    terms = [term("phylo", "latent", more=", unique = TRUE"), term("animal", "indep", "1 + x"), term("ou", "indep")]
    new = world().rows[world().is_new]
    fit, dense, data = fit_and_dense(" + ".join([*terms, "indep(1 | id)"]), ["phylo", "animal", "ou", "id"], new=new)
    assert fit.levels == ["phylo", "animal", "temporal", "id", "residual"]
    assert fit.converged
    assert fit.llf == pytest.approx(dense.llf, abs=2e-3)
    assert_predictions_agree(fit, dense, data, new)
    assert_effects_agree(fit, dense, "phylo")

    shares = fit.variance_partition("wald").pivot(index="trait", columns="level", values="estimate")
    np.testing.assert_allclose(fit.heritability(method="wald")["estimate"], shares["animal"])
    np.testing.assert_allclose(fit.phylogenetic_signal(method="wald")["estimate"], shares["phylo"])
    lasting = shares[["phylo", "animal", "id"]].sum(axis=1)
    np.testing.assert_allclose(fit.repeatability(method="wald")["estimate"], lasting)
    among = fit.phylogenetic_signal(method="wald", among_species=True)["estimate"]
    np.testing.assert_allclose(among, shares["phylo"] / lasting)


@pytest.fixture(scope="module")
def animals():
    rng = np.random.default_rng(3)
    pedigree = random_pedigree(300, rng)
    a = relationships(pedigree)
    y = np.linalg.cholesky(a) @ rng.normal(size=300) + rng.normal(size=300)
    data = pd.DataFrame({"id": pedigree["who"], "y": y})
    return gj.fit("y ~ 1 + animal_indep(id, pedigree = ped)", data, context={"ped": pedigree}), data, pedigree, a


def heritability_profile(a, y, shares):
    """The log-likelihood at each, with the mean and the total variance at their best."""
    strengths, axes = np.linalg.eigh(a)
    y, x, variance = axes.T @ y, axes.sum(axis=0), 1 + np.outer(shares, strengths - 1)
    mean = np.sum(x * y / variance, axis=1) / np.sum(x**2 / variance, axis=1)
    total = np.mean((y - np.outer(mean, x)) ** 2 / variance, axis=1)
    return -(len(y) * (np.log(2 * np.pi * total) + 1) + np.log(variance).sum(axis=1)) / 2


def test_heritability_has_all_three_intervals(animals):
    fit, data, _, a = animals
    wald, profile, boot = (
        fit.heritability(method=method, n_boot=100, progress=False).iloc[0]
        for method in ("wald", "profile", "bootstrap")
    )
    heights = heritability_profile(a, data["y"], profile[["estimate", "lower", "upper"]].to_numpy(dtype=float))
    np.testing.assert_allclose(fit.llf - heights, [0, 1.92, 1.92], atol=0.01)
    assert wald["lower"] < 0.5 < wald["upper"]
    assert boot["se"] == pytest.approx(wald["se"], rel=0.25)
    assert "Heritability" in fit.summary()
    with pytest.raises(ValueError, match="heritability"):
        fit.repeatability()


def test_a_matrix_its_inverse_and_rho_agree_with_the_pedigree(animals):
    fit, data, pedigree, a = animals
    inverse, shuffled = pd.DataFrame(np.linalg.inv(a), a.index, a.index), a.sample(frac=1, random_state=0)
    context = {"A": shuffled, "Ainv": inverse, "ped": pedigree, "half": (a + np.diag(np.diag(a))) / 2}
    by_matrix, by_inverse, blended, by_hand = (
        gj.fit(f"y ~ 1 + animal_indep(1 | id, {option})", data, context=context)
        for option in ("A = A", "Ainv = Ainv", "pedigree = ped, rho = 0.5", "A = half")
    )
    np.testing.assert_allclose([by_matrix.llf, by_inverse.llf], fit.llf, atol=1e-4)
    assert blended.llf == pytest.approx(by_hand.llf, abs=1e-4)
    for other in (by_matrix, by_inverse):
        np.testing.assert_allclose(other.heritability()["estimate"], fit.heritability()["estimate"], atol=1e-4)


def test_one_model_has_one_signal_however_it_is_written():
    data, tall = (
        world().measure("phylo", "id"),
        6 * random_tree(world().context["ped"]["who"], np.random.default_rng(0))[1],
    )
    data["a"] += data["id"].map(pd.Series(np.linalg.cholesky(tall) @ np.sin(np.arange(50) ** 2) / 2, tall.index))
    tall = tall.loc[(seen := data["id"].unique()), seen]
    context = {"K": tall, "inverse": pd.DataFrame(np.linalg.inv(tall), tall.index, tall.index)}
    by_rho, by_tiers, by_inverse, tree_only, no_tree = (
        gj.fit(f"a ~ 1 + {terms}", data, context=context)
        for terms in (
            "phylo_indep(id, vcv = K, rho = NULL)",
            "phylo_indep(id, vcv = K) + (1 | id)",
            "phylo_indep(id, Ainv = inverse) + (1 | id)",
            "phylo_indep(id, vcv = K)",
            "(1 | id)",
        )
    )
    for among in (False, True):
        first, *others = (
            fit.phylogenetic_signal(method="wald", among_species=among)[["estimate", "se"]].iloc[0]
            for fit in (by_tiers, by_rho, by_inverse)
        )
        assert 0.1 < first["estimate"] < 0.95
        np.testing.assert_allclose(others, [first] * 2, atol=2e-3)
    for smaller in (tree_only, no_tree):
        assert gj.compare(smaller, by_rho, n_boot=2, progress=False)["df"].iloc[1] == 1


def test_a_longer_pedigree_predicts_a_later_offspring(animals):
    fit, data, pedigree, _ = animals
    parents = data["id"].iloc[[5, 9]].tolist()
    longer = pd.concat([pedigree, pd.DataFrame([["calf", *parents]], columns=pedigree.columns)])
    found = fit.predict(pd.DataFrame({"id": ["calf", *parents]}), context={"ped": longer})
    assert found[0] == pytest.approx(found[1:].mean())


def test_days_may_be_dates_in_a_zone_that_changes_its_clocks():
    data, formula = world().measure("ar1"), "a ~ 1 + temporal_indep(1 | series, time = day)"
    dated = data.assign(day=(pd.Timestamp("2020-03-22") + pd.to_timedelta(data["day"], "D")).dt.tz_localize("CET"))
    plain, fit = gj.fit(formula, data), gj.fit(formula, dated)
    assert fit.llf == pytest.approx(plain.llf, abs=1e-5)
    np.testing.assert_allclose(fit.predict(dated.head()), plain.predict(data.head()), atol=1e-4)
    with pytest.raises(gj.DataError, match="date"):
        fit.predict(data.head())


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_white_noise_allows_any_autocorrelation(seed):
    rows = pd.DataFrame({"id": np.repeat(np.arange(30), 12), "day": np.tile(np.arange(12), 30)})
    data = rows.assign(y=np.random.default_rng(seed).normal(size=360))
    fit = gj.fit("y ~ 1 + temporal_indep(1 | id, time = day)", data)
    assert fit.llf - gj.fit("y ~ 1", data).llf < 1.92
    assert fit.source_parameters()[["lower", "upper"]].iloc[0].tolist() == [-1, 1]
    assert fit.sds("temporal", method="profile")["lower"][0] == 0


def test_a_related_fit_is_compared_refitted_and_pickled(animals):
    fit, data, *_ = animals
    test = gj.compare(gj.fit("y ~ 1", data), fit, n_boot=19, progress=False).iloc[1]
    assert (test["test"], test["p"]) == ("bootstrap", 0.05)
    assert fit.refit(data["y"] * 2).sigma("animal").iloc[0, 0] == pytest.approx(
        4 * fit.sigma("animal").iloc[0, 0], rel=1e-3
    )
    assert pickle.loads(pickle.dumps(fit)).predict().to_numpy() == pytest.approx(fit.predict().to_numpy())
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.05


def test_simulation_has_the_stated_covariance():
    rows, truth = world().rows.drop_duplicates("id"), {"sigma": {"temporal": 2.0, "residual": 1e-9}}
    formula, one_series = (
        "y ~ 0 + temporal_indep(1 | series, time = day)",
        pd.DataFrame({"series": 1, "day": range(6000)}),
    )
    y = gj.simulate(formula, one_series, truth | {"sources": {"temporal": -0.6}}, seed=1)["y"]
    assert (y.var(), y.autocorr(), y.autocorr(2)) == pytest.approx((2, -0.6, 0.36), abs=0.1)
    fit = gj.fit(formula, one_series.assign(y=y).iloc[:500])
    assert fit.source_parameters()["estimate"][0] == pytest.approx(-0.6, abs=0.1)

    names = [f"y{k}" for k in range(800)]
    formula = f"traits({', '.join(names)}) ~ 0 + kernel_indep(1 | id, K = K)"
    draws = gj.simulate(formula, rows, {"sigma": {"kernel": 1, "residual": 1e-9}}, context=world().context, seed=1)
    np.testing.assert_allclose(np.cov(draws[names]) / 7, world().covariance("kernel", rows) / 7, atol=0.25)


def test_the_posterior_of_an_autocorrelation_matches_a_grid():
    data = world().measure("ar1", gaps=0).drop_duplicates("id")
    tight = gj.Prior.normal(0, 1e-3)
    prior = gj.Prior(coefficients=tight, sd=gj.Prior.normal(0.7, 1e-3), rho=gj.Prior.normal(0.2, 0.6))
    fit = gj.fit("a ~ 1 + " + term("ar1", "indep"), data.assign(a=data["a"] - 1))
    posterior = fit.sample(prior, draws=400, chains=2, progress=False)
    z = np.linspace(-2, 3, 200)
    covariances = (0.49 * (world().covariance("ar1", data, np.tanh(own)) + np.eye(len(data))) for own in z)
    log_density = [stats.multivariate_normal.logpdf(data["a"] - 1, cov=own) for own in covariances]
    weights = special.softmax(log_density + stats.norm.logpdf(z, 0.2, 0.6))
    mean = weights @ np.tanh(z)
    found = posterior.source_parameters().iloc[0]
    assert (found["estimate"], found["se"]) == pytest.approx(
        (mean, np.sqrt(weights @ (np.tanh(z) - mean) ** 2)), abs=0.03
    )
    assert "normal(0.2, 0.6) on the fisher_z scale" in set(posterior.priors()["prior"])


def test_known_sampling_variances_give_the_random_effects_meta_analysis():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"study": range(40), "vi": rng.uniform(0.02, 0.4, 40)})
    data["yi"] = rng.normal(0.3, np.sqrt(0.2 + data["vi"]))
    data.loc[3, "yi"] = np.nan
    by_column = gj.fit("yi ~ 1 + (1 | study) + meta_V(V = vi)", data)
    by_matrix = gj.fit("yi ~ 1 + (1 | study) + meta_V(V = V)", data, context={"V": np.diag(data["vi"])})
    used, between = data.dropna(), np.linspace(0.01, 1, 5000)[:, None]
    weights = 1 / (between + used["vi"].to_numpy())
    mean = weights @ used["yi"] / weights.sum(axis=1)
    heights = stats.norm.logpdf(used["yi"], mean[:, None], weights**-0.5).sum(axis=1)
    best = heights.argmax()
    for fit in (by_column, by_matrix):
        assert (fit.llf, fit.params.iloc[0], fit.n_params) == pytest.approx((heights[best], mean[best], 2), abs=1e-3)
    shrunk = mean[best] + between[best] * weights[best] * (used["yi"] - mean[best])
    np.testing.assert_allclose(by_column.predict()[used.index], shrunk, atol=1e-3)
    with pytest.raises(gj.DataError, match="reordered"):
        gj.fit(by_matrix.formula, data[::-1], context={"V": pd.DataFrame(np.diag(data["vi"]))})


def test_a_column_called_animal_does_not_hide_the_source():
    data = world().measure("animal", "id").rename(columns={"id": "animal"})
    fit = gj.fit("a ~ animal_indep(1 | animal) + (1 | animal)", data, context=world().context)
    assert fit.levels == ["animal", "animal (unrelated)", "residual"]
    total = sum(fit.sigma(level).iloc[0, 0] for level in fit.levels)
    assert fit.repeatability(method="wald")["estimate"][0] == pytest.approx(
        1 - fit.sigma("residual").iloc[0, 0] / total
    )


def test_the_rank_of_a_related_tier_is_chosen():
    rng = np.random.default_rng(0)
    labels = pd.Index([f"s{k}" for k in range(80)])
    newick, shared = random_tree(labels, rng)
    y = np.linalg.cholesky(shared) @ rng.normal(size=(80, 1)) * [1, 0.8, -0.7] + 0.3 * rng.normal(size=(80, 3))
    data = pd.DataFrame(y, columns=TRAITS).assign(species=labels)
    table = gj.select_rank(
        "traits(a:c) ~ 1 + phylo_latent(species, d = 2)", data, d=[0, 1, 2], context={"tree": newick}
    )
    assert table.attrs["choice"] == {"phylo": 1}


def test_binary_relatives_have_the_likelihood_of_a_normal_orthant():
    """Families of two parents and an offspring are independent, so their probabilities can be integrated."""
    rng, n = np.random.default_rng(0), 200
    ids = np.arange(1, 3 * n + 1).reshape(n, 3)
    pedigree, a = pd.DataFrame(ids[:, ::-1]), np.array([[1, 0, 0.5], [0, 1, 0.5], [0.5, 0.5, 1]])
    y = rng.multivariate_normal(np.full(3, 0.4), 1.5 * a + np.eye(3), n, method="cholesky") > 0
    data = pd.DataFrame({"id": ids.ravel(), "y": y.ravel().astype(int)})
    patterns, counts = np.unique(2 * y - 1, axis=0, return_counts=True)

    def exact(intercept, variance):
        nodes, weights = np.polynomial.hermite_e.hermegauss(40)
        dam, sire = np.sqrt(variance) * np.array(np.meshgrid(nodes, nodes))
        offspring = (intercept + (dam + sire) / 2) / np.sqrt(1 + variance / 2)
        each = stats.norm.cdf(patterns[:, :, None, None] * np.array([intercept + dam, intercept + sire, offspring]))
        return counts @ np.log(each.prod(axis=1) @ weights @ weights / (2 * np.pi))

    default, laplace = (
        gj.fit("y ~ animal_indep(id)", data, "binomial(link='probit')", context={"ped": pedigree}, integration=how)
        for how in ("auto", "laplace")
    )
    variance, intercept = default.sigma("animal").iloc[0, 0], default.params.iloc[0]
    assert "expectation propagation" in default.summary()
    assert default.llf == pytest.approx(exact(intercept, variance), abs=0.3)
    neighbours = [exact(intercept * np.sqrt((1 + k * variance) / (1 + variance)), k * variance) for k in (0.7, 1.4)]
    assert max(neighbours) < exact(intercept, variance)
    assert laplace.sigma("animal").iloc[0, 0] < variance / 2
    assert default.heritability(scale="response", method="wald")["estimate"][0] == pytest.approx(
        stats.norm.pdf(z := intercept / np.sqrt(1 + variance)) ** 2
        * variance
        / (1 + variance)
        / (special.ndtr(z) * special.ndtr(-z)),
        abs=1e-3,
    )
