"""The behavioural-syndromes study, against the figures that gllvmTMB and glmmTMB print."""

import numpy as np
import pandas as pd
import pytest
from support.syndromes import LONG, TRAITS, TRUTH, WIDE, to_long

import gllvmjax as gj

REPEATABILITIES = [0.5020, 0.4931, 0.3057, 0.4814, 0.4343, 0.3705]


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize(
    "control", [None, gj.Control(start="indep", optimizer="BFGS"), gj.Control(optimizer="L-BFGS-B")]
)
def test_published_figures(syndromes, long, control):
    fit = gj.fit(LONG, to_long(syndromes), control=control) if long else gj.fit(WIDE, syndromes, control=control)
    assert fit.converged
    assert (fit.n_params, fit.nobs, fit.traits) == (35, 5400, TRAITS)
    assert fit.llf == pytest.approx(-5750.598, abs=5e-4)
    np.testing.assert_allclose(fit.repeatability()["estimate"], REPEATABILITIES, atol=6e-5)
    errors = [np.linalg.norm(fit.sigma(level) - truth) / np.linalg.norm(truth) for level, truth in TRUTH.items()]
    np.testing.assert_allclose(errors, [0.173, 0.094], atol=5e-4)


def test_wald_intervals_agree_with_glmmtmb(fit):
    np.testing.assert_allclose(fit.repeatability().loc[0, ["lower", "upper"]].tolist(), [0.43021, 0.57365], atol=1e-4)
    np.testing.assert_allclose(fit.bse.iloc[:3], [0.056174, 0.053984, 0.041573], atol=1e-5)


def test_long_and_wide_use_every_observed_cell(gaps):
    gaps["x"] = np.random.default_rng(0).normal(size=len(gaps))
    gaps["sex"] = np.where(gaps["individual"] % 2, "F", "M")
    wide = gj.fit(WIDE + " + x + shared(sex)", gaps)
    long = gj.fit(LONG + " + trait:x + sex", to_long(gaps).dropna())
    assert wide.nobs == long.nobs == gaps[TRAITS].count().sum()
    assert wide.llf == pytest.approx(long.llf, abs=1e-6)
    pd.testing.assert_frame_equal(wide.coefficients(), long.coefficients(), atol=1e-5)
    assert wide.coefficients()[["trait", "term"]].to_numpy()[:3].tolist() == [
        ["(shared)", "sex[T.M]"],
        ["boldness", "Intercept"],
        ["boldness", "x"],
    ]
    assert gj.fit(WIDE, gaps).llf == pytest.approx(-4030.7165, abs=1e-3)


@pytest.mark.parametrize(
    "formula",
    [
        "value ~ trait + latent(1 | individual, d = 2) + latent(1 | occasion, d = 1)",
        "value ~ 0 + trait + rr(0 + trait | individual, d = 2) + diag(0 + trait | individual)"
        " + rr(0 + trait | occasion, d = 1)",
        "value ~ 0 + trait + latent(0 + trait | individual, d = 2) + unique(0 + trait | individual)"
        " + latent(0 + trait | individual:occasion)",
    ],
)
def test_other_spellings_are_the_same_model(syndromes, formula):
    fit = gj.fit(formula, to_long(syndromes))
    assert (round(fit.llf, 3), fit.n_params) == (-5750.598, 35)
    np.testing.assert_allclose(fit.repeatability()["estimate"], REPEATABILITIES, atol=6e-5)


def test_lme4_bars_over_the_traits_are_dep(syndromes):
    fit = gj.fit("value ~ 0 + trait + (0 + trait | individual) + (trait | occasion)", to_long(syndromes))
    assert fit.converged
    assert (round(fit.llf, 3), fit.n_params) == (-5744.917, 48)
    assert fit.sigma("occasion").index[1] == "trait[T.boldness]"  # as in R, activity is the reference
