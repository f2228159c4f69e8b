"""Quadrature against brute force, the default's bias, and the measure of Laplace's error."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support.syndromes import row

import gllvmjax as gj
from gllvmjax.likelihood.laplace import quadrature
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood

NODES = np.linspace(-7, 7, 71)
WEIGHTS = stats.norm.pdf(NODES) * 0.2


def presences(terms, sigma, n, traits="a", seed=0):
    formula = f"traits({', '.join(traits)}) ~ 1 + {terms}"
    rows = np.arange(3 * n)
    design = pd.DataFrame(
        {"id": rows // 3, "site": rows // 12, "observer": np.random.default_rng(0).integers(0, 30, 3 * n)}
    )
    return formula, gj.simulate(formula, design, {"sigma": sigma}, "binomial", seed=seed)


def chance(y, eta):
    return special.expit((2 * y - 1) * eta)


def test_an_axis_with_a_diagonal():
    formula, data = presences("latent(1 | id, d = 1)", {"id": 1 + np.eye(3)}, 80, "abc")
    fit = gj.fit(formula, data, "binomial")
    loadings, unique = fit.loadings(wide=True).to_numpy()[:, 0], np.diag(fit.sigma(part="unique")) ** 0.5
    eta = fit.params.to_numpy() + NODES[:, None, None] * loadings + NODES[:, None] * unique
    y = data[list("abc")].to_numpy().reshape(-1, 3, 1, 1, 3)
    exact = np.einsum("iout,u->iot", chance(y, eta).prod(axis=1), WEIGHTS).prod(axis=2) @ WEIGHTS
    assert (fit.integration, fit.llf) == ("quadrature", pytest.approx(np.log(exact).sum(), abs=0.01))
    shuffled = gj.fit(formula.replace("a, b, c", "c, a, b"), data.sample(frac=1, random_state=0), "binomial")
    assert shuffled.llf == pytest.approx(fit.llf, abs=1e-4)


def test_nested_groupings_in_batches(monkeypatch):
    formula, data = presences("(1 | site) + (1 | id)", {"site": 1, "id": 2}, 120)
    monkeypatch.setattr(quadrature, "_AT_ONCE", 15_000)
    fit = gj.fit(formula, data, "binomial", integration="quadrature")
    site, own = (fit.sigma(level).iloc[0, 0] ** 0.5 for level in ("site", "id"))
    eta = fit.params.item() + site * NODES[:, None] + own * NODES
    exact = (chance(data["a"].to_numpy().reshape(-1, 4, 3, 1, 1), eta).prod(axis=2) @ WEIGHTS).prod(axis=1) @ WEIGHTS
    assert fit.llf == pytest.approx(np.log(exact).sum(), abs=0.01)


def test_a_diagonal_of_the_rows():
    formula = "traits(a, b, c) ~ 1 + latent(1 | _row, d = 1)"
    truth = {"coefficients": {"Intercept": -0.5}, "sigma": {"_row": 0.4 + 0.6 * np.eye(3)}}
    data = gj.simulate(formula, {"k": range(150)}, truth, "poisson", seed=0)
    fit = gj.fit(formula, data, "poisson", integration="quadrature")
    loadings, unique = fit.loadings(wide=True).to_numpy()[:, 0], np.diag(fit.sigma(part="unique")) ** 0.5
    mean = np.exp(fit.params.to_numpy() + NODES[:, None, None] * loadings + NODES[:, None] * unique)
    cells = stats.poisson.pmf(data[list("abc")].to_numpy()[:, None, None], mean)
    assert fit.llf == pytest.approx(
        np.log(np.einsum("iout,u->iot", cells, WEIGHTS).prod(axis=2) @ WEIGHTS).sum(), abs=0.02
    )


@pytest.mark.parametrize(
    ("terms", "sigma", "integration"),
    [("(1 | id)", {"id": 4}, "quadrature"), ("(1 | id) + (1 | observer)", {"id": 4, "observer": 0.5}, "corrected")],
)
def test_the_default_is_not_biased_by_few_binary_repeats(terms, sigma, integration):
    formula, data = presences(terms, sigma, 6000)
    default, laplace = (gj.fit(formula, data, "binomial", integration=name) for name in ("auto", "laplace"))
    sd, low = (fit.sigma("id").iloc[0, 0] ** 0.5 for fit in (default, laplace))
    assert (default.integration, sd) == (integration, pytest.approx(2, rel=0.05))
    assert (row(default, "laplace_error")["status"], row(laplace, "laplace_error")["status"]) == ("PASS", "WARN")
    assert row(laplace, "laplace_error")["value"] == pytest.approx(sd / low - 1, abs=0.03)


def test_gradient_of_several_corrections():
    terms = "latent(1 | id, d = 2) + latent(1 | _row, d = 1) + indep(1 | observer)"
    formula, data = presences(terms, {"id": 1 + np.eye(3), "_row": np.ones((3, 3)), "observer": 0.3}, 20, "abc")
    fitted = gj.fit(formula, data, "binomial", integration="laplace")._fitted
    columns = quadrature.Layer(1, (3, 4, 5), 3), quadrature.Layer(1, (1, 2), 3)
    rule = quadrature.Rule((quadrature.Pair(None, quadrature.Layer(0, (0,), 5)), quadrature.Pair(*columns)), False)
    likelihood, theta = LaplaceLikelihood(fitted.model, 8, rule), np.linspace(0.2, 1, len(fitted.theta))
    differences = [
        (likelihood(theta + h).value - likelihood(theta - h).value) / 2e-5 for h in 1e-5 * np.eye(len(theta))
    ]
    np.testing.assert_allclose(likelihood(theta).gradient, differences, rtol=1e-5, atol=1e-5)
    with pytest.raises(ValueError, match="Quadrature needs"):
        gj.fit(formula, data, "binomial", integration="quadrature")
