"""Repeatability on each scale, against closed forms and simulation."""

import numpy as np
import pandas as pd
import pytest
from support.families import SPELLINGS, cells_for

import gllvmjax as gj


def study(family, sigma, terms="(1 | id)", n=150, own=None):
    rng = np.random.default_rng(0)
    design = pd.DataFrame({"id": np.arange(n * 5) // 5, "x": rng.normal(size=n * 5), "day": rng.integers(0, 12, n * 5)})
    truth = {"coefficients": {"Intercept": 0.5, "x": 0.4}, "sigma": sigma, "family": own or {}}
    data = gj.simulate(f"y ~ x + {terms}", design, truth, family, seed=1)
    return data, gj.fit(f"y ~ x + {terms}", data, family)


@pytest.mark.parametrize("spelling", [name for name in SPELLINGS if name not in ("gaussian", "student")])
def test_moments_agree_with_the_sampler(spelling):
    family, cells = cells_for(spelling)
    cells = cells._replace(phi=cells.phi - 1.2 * ("lognormal" in spelling))
    draws = family.draw(cells._replace(eta=np.full((200_000, 1), 0.4)), np.random.default_rng(0))
    draws = draws / (cells.size if family.has_trials else 1)
    np.testing.assert_allclose(np.ravel(family.moments(cells)), [draws.mean(), draws.var()], rtol=0.025)


def test_poisson_in_closed_form():
    data, fit = study("poisson", {"id": 0.4, "day": 0.2}, "(1 | id) + (1 | day)")
    own, other = (fit.sigma(level).iloc[0, 0] for level in ("id", "day"))
    fixed = fit.params["Intercept"] + fit.params["x"] * data["x"]
    mean = np.exp(fixed + (own + other) / 2)
    between, total = np.mean(mean**2) * np.expm1(own), np.mean(mean + mean**2 * np.expm1(own + other))
    link = np.log1p(1 / fit.predict().mean())
    expected = {
        ("latent", True): own / (own + other + link),
        ("latent", False): own / (own + other + link + np.var(fixed)),
        ("response", True): between / total,
        ("response", False): between / (total + np.var(mean)),
    }
    for (scale, adjusted), value in expected.items():
        found = fit.repeatability("id", scale=scale, adjusted=adjusted).iloc[0]
        assert found["estimate"] == pytest.approx(value, rel=1e-3)
        assert found["lower"] < value < found["upper"]


@pytest.mark.parametrize(
    ("family", "own"),
    [("binomial", {}), ("zi_nbinom2", {"size": 3}), ("ordinal", {"cutpoint 2": 1.5}), ("hurdle_gamma", {"shape": 3})],
)
def test_the_response_scale_is_the_correlation_of_repeats(family, own):
    _, fit = study(family, {"id": 0.8 if family in ("binomial", "ordinal") else 0.2}, own=own)
    pairs = pd.DataFrame({"id": np.arange(200_000) // 2, "x": 1.0})
    pairs.loc[:1, "x"] = 0  # or the slope would be redundant
    y = gj.simulate(fit.formula, pairs, fit, family, seed=0)["y"].to_numpy().reshape(-1, 2)
    found = fit.repeatability(scale="response", at={"x": 1.0})
    assert found["estimate"].item() == pytest.approx(np.corrcoef(y.T)[0, 1], abs=0.012)
    assert ("part" in fit.repeatability()) == ("_" in family)


def test_along_a_covariate():
    data, fit = study("gaussian", {"id": [[1, 0.3], [0.3, 0.5]], "residual": 1}, "(x | id)")
    sigma, residual = fit.sigma("id").to_numpy(), fit.sigma("residual").iloc[0, 0]
    found = fit.repeatability(at={"x": [-1, 0, 2]}, method="profile")
    variance = np.array([[1, x] @ sigma @ [1, x] for x in (-1, 0, 2)])
    np.testing.assert_allclose(found["estimate"], variance / (variance + residual))
    assert found["x"].tolist() == [-1, 0, 2]
    z = np.column_stack([np.ones(len(data)), data["x"]])
    mean = np.mean(np.sum(z @ sigma * z, axis=1))
    unadjusted = mean / (mean + residual + np.var(fit.params["x"] * data["x"]))
    assert fit.repeatability(adjusted=False)["estimate"].item() == pytest.approx(unadjusted)
    assert fit.variance_partition(adjusted=False)["estimate"][0] == pytest.approx(unadjusted)
    with pytest.raises(gj.DataError, match=r"'age'.*'x'"):
        fit.repeatability(at={"age": 1})
