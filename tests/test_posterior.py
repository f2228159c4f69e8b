"""Priors as penalties, and posteriors and Bayes factors against known moments and brute force."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support.dense import Study, Term

import gllvmjax as gj
from gllvmjax import Prior
from gllvmjax.priors.resolve import resolve

QUICK = {"chains": 2, "warmup": 100, "progress": False}


def agrees(row, mean, sd):
    """Within four Monte Carlo errors."""
    error = 4 / np.sqrt(np.minimum(row["ess"], 3000))
    return bool(
        np.all(np.abs(row["estimate"] - mean) < error * sd) and np.all(np.abs(row["se"] / sd - 1) < 1.3 * error)
    )


def test_priors_alone_have_their_known_moments(syndromes):
    formula = "traits(boldness:aggression) ~ 1 + dep(1 | individual) + latent(1 | occasion, d = 2, unique = FALSE)"
    prior = Prior(Prior.student(12, 1, 2), {"individual": Prior.normal(0, 3)}, Prior.normal(0, 0.5), Prior.lkj(2))
    drawn = gj.fit(formula, syndromes).sample(prior, 1500, prior_only=True, **QUICK)
    assert agrees(drawn.coefficients(), 1, 2 * np.sqrt(12 / 10))
    assert agrees(drawn.sds("individual"), *np.sqrt([18 / np.pi, 9 - 18 / np.pi]))
    assert agrees(drawn.correlations("individual"), 0, 1 / np.sqrt(2 * 2 + 4 - 1))
    # Whichever trait fixes the rotation, each one's two loadings are normal.
    assert agrees(drawn.sds("occasion"), *(0.5 * np.sqrt([np.pi / 2, 2 - np.pi / 2])))


def test_the_matrix_f_prior(syndromes):
    fit = gj.fit("traits(boldness:latency_emerge) ~ 1 + dep(1 | individual)", syndromes)
    scale = np.array([[1, 0.5, 0], [0.5, 2, 0], [0, 0, 0.5]])
    prior, rng = Prior(covariance=Prior.matrix_f(5, 10, scale)), np.random.default_rng(0)
    roots = np.linalg.cholesky(stats.wishart(5, scale).rvs(50_000, rng))
    sigma = roots @ stats.invwishart(12, np.eye(3)).rvs(50_000, rng) @ roots.mT
    sd = np.sqrt(np.diagonal(sigma, axis1=1, axis2=2))
    r = (sigma / sd[:, None] / sd[:, :, None])[:, *np.triu_indices(3, 1)]
    drawn = fit.sample(prior, 1500, prior_only=True, **QUICK)
    assert agrees(drawn.sds(), sd.mean(axis=0), sd.std(axis=0))
    assert agrees(drawn.correlations(), r.mean(axis=0), r.std(axis=0))
    at_zero = resolve(prior, fit._model).tiers[0].correlation_density_at_zero(0, 1)
    assert at_zero == pytest.approx(np.mean(np.abs(r[:, 0]) < 0.05) / 0.1, rel=0.06)


@pytest.mark.parametrize("rho", [0.1, 0.55, 0.93])
def test_bayes_factors_against_a_grid(rho):
    y = np.random.default_rng(2).multivariate_normal([0, 0], [[1, rho], [rho, 1]], 25)
    fit = gj.fit("traits(a, b) ~ 1 + dep(1 | _row)", pd.DataFrame(y, columns=["a", "b"]))
    posterior = fit.sample(Prior(Prior.flat(), Prior.half_student(3, 1), correlation=Prior.lkj(2)), 1000, **QUICK)
    sd, r, squares = np.exp(np.linspace(-1.3, 1.3, 80)), np.linspace(-0.999, 0.999, 1999), 24 * np.cov(y.T)
    a, b, c = np.meshgrid(sd, sd, r, indexing="ij", sparse=True)
    joint = -24 * np.log(a * b * np.sqrt(1 - c**2)) + stats.t.logpdf(a, 3) + stats.t.logpdf(b, 3) + np.log(a * b)
    joint = joint - (squares[0, 0] / a**2 - 2 * c * squares[0, 1] / (a * b) + squares[1, 1] / b**2) / (2 * (1 - c**2))
    evidence = special.logsumexp(joint, axis=(0, 1))
    weights = np.exp(evidence - evidence[999]) * 0.75 * (1 - r**2) * 0.001
    found, mean = posterior.bayes_factors().iloc[0], np.average(r, weights=weights)
    assert found["log_bf10"] == pytest.approx(np.log(weights.sum()), abs=0.15)
    assert found["estimator"] == ("kernel" if rho < 0.2 else "slice")
    assert agrees(posterior.correlations(), mean, np.average((r - mean) ** 2, weights=weights) ** 0.5)
    assert posterior.bayes_factors(matrix=True).iloc[0, 1] == found["log_bf10"]


def test_the_weights_correct_laplaces_error():
    data = gj.simulate("y ~ 0 + (1 | id)", {"id": np.arange(300) // 3}, {"sigma": {"id": 4}}, "binomial", seed=0)
    posterior = gj.fit("y ~ 0 + (1 | id)", data, "binomial", integration="laplace").sample(draws=1000, **QUICK)
    sd, nodes, ones = np.linspace(0.5, 6, 200), np.linspace(-7, 7, 141), data.groupby("id")["y"].sum().to_numpy()
    chance = special.expit(sd[:, None] * nodes)
    by_person = stats.binom.pmf(ones[:, None, None], 3, chance) @ stats.norm.pdf(nodes)
    weights = special.softmax(np.log(by_person).sum(axis=0) + stats.t.logpdf(sd / 2.5, 3))
    mean = weights @ sd
    assert agrees(posterior.sds(), mean, np.sqrt(weights @ (sd - mean) ** 2))
    chains = posterior.to_arviz()
    assert np.sqrt(chains.posterior["sigma_id"]).mean() == pytest.approx(posterior.sds()["estimate"][0], abs=0.01)
    assert np.sqrt(posterior._variables["sigma_id"][1]).mean() < mean - 0.15  # without the weights
    assert posterior.health().set_index("component").loc["importance_weights", "value"] < 0.7


@pytest.mark.parametrize("crossed", [False, True])
def test_the_traced_likelihood_is_the_fits(crossed):
    study = Study((Term("id", "dep", slope=True), *[Term("observer", "indep")] * crossed), gaps=0.1, shared_slope=True)
    fitted = gj.fit(study.formula, study.data)._fitted
    likelihood, at = fitted.problem.likelihood, fitted.optimum.at
    function, data = likelihood.traced(at)
    moved = likelihood(at.theta + 0.1, at.beta + 0.2)
    with jax.enable_x64(True):
        traced = jax.jit(jax.value_and_grad(function))
        (here, _), (there, gradient) = traced(at.theta, at.beta, data), traced(at.theta + 0.1, at.beta + 0.2, data)
        assert there - here == pytest.approx(moved.value - at.value)
    np.testing.assert_allclose(gradient, moved.gradient, rtol=1e-6, atol=1e-8)


def test_with_much_data_the_posterior_is_the_fit_in_any_units(syndromes):
    formula = "traits(boldness:latency_emerge) ~ 1 + year + latent(1 | individual, d = 1) + dep(1 | occasion)"
    data = syndromes.eval("boldness = 1e6 + 1e-3 * boldness").assign(year=2000 + np.arange(900) % 6)
    fit = gj.fit(formula, data)
    posterior = pickle.loads(pickle.dumps(fit.sample(draws=500, seed=1, **QUICK)))
    for name in ("coefficients", "repeatability", "random_effects", "scores", "loadings"):
        options = {} if name in ("coefficients", "repeatability") else {"level": "individual"}
        drawn, fitted = (getattr(result, name)(**options) for result in (posterior, fit))
        assert (np.abs(drawn["estimate"] - fitted["estimate"]) < 0.5 * fitted["se"]).all()
        assert np.median(drawn["se"] / fitted["se"]) == pytest.approx(1.05, abs=0.15)
    np.testing.assert_allclose(posterior.sigma("occasion"), fit.sigma("occasion"), rtol=0.1)
    assert posterior.derive(lambda model: model.params.iloc[1])["estimate"].item() == pytest.approx(
        posterior.params.iloc[1]
    )
    assert "Correlations of individual" in posterior.summary()
    with pytest.raises(ValueError, match="has none"):
        posterior.bayes_factors("individual")


def test_a_dispersion_and_a_scale_model_are_sampled():
    design = {"id": np.arange(800) // 20, "x": np.random.default_rng(0).normal(size=800)}
    truth = {"coefficients": {"scale:x": 0.3}, "sigma": {"id": [[1, 0.2], [0.2, 0.2]]}, "family": {"df": 5}}
    options = {"family": "student", "scale": "~ x + (1 | p | id)"}
    fit = gj.fit("y ~ (1 | p | id)", gj.simulate("y ~ (1 | p | id)", design, truth, seed=0, **options), **options)
    posterior = fit.sample(draws=300, **QUICK)
    assert (np.abs(posterior.params - fit.params) < fit.bse).all()
    assert posterior.family_parameters().iloc[0]["lower"] < 5 < posterior.family_parameters().iloc[0]["upper"]


def test_a_normal_prior_on_a_gaussian_slope_is_ridge_regression():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 20))
    fit = gj.fit("y ~ 0 + x", {"x": x, "y": y + x}, prior=Prior(coefficients={"x": Prior.normal(0, 0.3)}))
    variance, slope = fit.sigma().iloc[0, 0], fit.params.item()
    assert slope == pytest.approx(x @ (y + x) / (x @ x + variance / 0.09), rel=1e-4)
    assert variance == pytest.approx(np.mean((y + x - slope * x) ** 2), rel=1e-3)
    assert fit.llf == pytest.approx(stats.norm.logpdf(y + x, slope * x, variance**0.5).sum())
    assert "penalised" in fit.summary()
    profile = fit.coefficients("profile").iloc[0]
    assert profile["upper"] - profile["lower"] == pytest.approx(3.92 * profile["se"], rel=0.1)


def test_a_student_prior_mends_separation():
    x = np.linspace(-1, 1, 20)
    fit = gj.fit("y ~ 0 + x", {"x": x, "y": x > 0}, "binomial", prior=Prior(Prior.student(1, 0, 2.5)))
    best = optimize.minimize_scalar(lambda b: -special.log_expit(b * np.abs(x)).sum() - stats.cauchy.logpdf(b / 2.5))
    assert fit.params.item() == pytest.approx(best.x, rel=1e-3)


def test_lkj_keeps_a_correlation_off_its_boundary():
    y = pd.DataFrame(np.random.default_rng(1).normal(size=(8, 2)) @ [[1, 1], [0, 0.3]], columns=["a", "b"])
    fit = gj.fit("traits(a, b) ~ 1 + dep(1 | _row)", y, prior=Prior(correlation=Prior.lkj(3)))
    r = y.corr().iloc[0, 1]
    best = optimize.minimize_scalar(lambda c: 8 * np.log(1 - c * r) - (4 + 2) * np.log(1 - c**2), bounds=(-0.99, 0.99))
    assert fit.sigma(correlation=True).iloc[0, 1] == pytest.approx(best.x, abs=1e-3)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda: Prior(sd=Prior.lkj(1)), "sd takes"),
        (lambda: Prior(Prior.normal(0, -1)), "above zero"),
        (lambda: Prior({"slope": Prior.normal()}), "'slope'"),
        (lambda: Prior(sd={"site": Prior.half_student()}), "'site'"),
        (lambda: Prior(loadings=Prior.normal()), "No tier"),
        (lambda: Prior(correlation=Prior.lkj(0.5)), "no mode"),
        (lambda: Prior(covariance=Prior.matrix_f(0.5, 1, 1)), "nu above 1"),
        (lambda: Prior.normal(), "gj.Prior"),
    ],
)
def test_mistaken_priors(syndromes, prior, message):
    with pytest.raises(ValueError, match=message):
        gj.fit("traits(boldness, activity) ~ 1 + dep(1 | individual)", syndromes, prior=prior())


def test_a_prior_in_the_wrong_units_is_named(syndromes):
    fit = gj.fit("boldness ~ 1", syndromes.eval("boldness = boldness + 750"))
    with pytest.warns(gj.FitWarning, match="'Intercept' far outside"):
        posterior = fit.sample(Prior(Prior.normal(0, 1)), 300, chains=1, progress=False)
    assert posterior.priors()["prior"][0] == "normal(0, 1)"
    assert posterior.coefficients()["r_hat"].notna().all()
