"""Every solver, and whole fits, against a dense multivariate normal density."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from support.dense import Dense, Study, Term, studies

import gllvmjax as gj
from gllvmjax.design.build import build_design
from gllvmjax.formula.terms import read_formula
from gllvmjax.likelihood.gaussian import border, choose, elimination_plan, products
from gllvmjax.likelihood.gaussian.likelihood import GaussianLikelihood
from gllvmjax.model.gaussian import build_gaussian_model
from gllvmjax.quantities.levels import levels_of


def check_at_random_parameters(study):
    design = build_design(read_formula(study.formula), study.data, weights=study.arguments["weights"])
    model = build_gaussian_model(design, study.reml, 8)
    likelihood = GaussianLikelihood(model, 8)

    def dense(theta):
        found = levels_of(model).items()
        return Dense(
            study, {name: pd.DataFrame(level.sigma(theta), level.labels, level.labels) for name, level in found}
        )

    rng = np.random.default_rng(study.seed)
    theta, direction = rng.uniform(-0.3, 0.3, (2, model.n_theta))
    for tier in model.tiers:  # away from a singular residual, where the floor would show
        theta[tier.parameters] += tier.pack(np.eye(tier.mode.size, tier.mode.rank), np.ones(tier.mode.size))
    found = likelihood(theta)
    assert -found.value == pytest.approx(dense(theta).llf, rel=1e-5)
    slope = (dense(theta + 1e-5 * direction).llf - dense(theta - 1e-5 * direction).llf) / 2e-5
    assert -found.gradient @ direction == pytest.approx(slope, rel=1e-4, abs=1e-3)
    return likelihood.solver


def check_fit(study):
    fit = gj.fit(study.formula, study.data, **study.arguments)
    assert fit.converged
    sigmas = {level: fit.sigma(level) for level in fit.levels}
    dense = Dense(study, sigmas)
    assert fit.nobs == len(dense.y)
    assert fit.llf == pytest.approx(dense.llf, abs=1e-3)
    np.testing.assert_allclose(np.sort(fit.params), np.sort(dense.beta), rtol=1e-4, atol=1e-5)
    if study.reml:
        np.testing.assert_allclose(
            np.sort(fit.bse), np.sort(np.diag(np.linalg.inv(dense.information))) ** 0.5, rtol=1e-4
        )
    for level, sigma in sigmas.items():
        for factor in (0.98, 1.02):
            assert Dense(study, sigmas | {level: sigma * factor}).llf <= dense.llf + 1e-6
    return fit, dense


def check_effects(study, fit, dense):
    for term in study.terms:
        tables = [(fit.random_effects(term.grouping), dense.conditional(term.grouping))]
        if term.kind in ("latent", "low_rank"):
            loadings = fit.loadings(term.grouping, wide=True).to_numpy()
            tables.append((fit.scores(term.grouping), dense.conditional(term.grouping, loadings)))
        for table, expected in tables:
            assert table["level"].nunique() == len(expected)
            for label, rows in table.groupby("level"):
                np.testing.assert_allclose(rows["estimate"], expected[str(label)][0], atol=2e-3)
                np.testing.assert_allclose(rows["se"] ** 2, expected[str(label)][1] ** 2, atol=2e-3)


@settings(max_examples=60)
@given(studies())
def test_likelihood_and_gradient_of_random_designs(study):
    check_at_random_parameters(study)


@settings(max_examples=25)
@given(studies())
def test_fits_of_random_designs(study):
    fit, dense = check_fit(study)
    check_effects(study, fit, dense)


TWO_TIERS = (Term("id", "latent"), Term("occasion", "latent"))
NESTED = (
    Term("site", "bar"),
    Term("id", "latent", slope=True),
    Term("id:session", "indep"),
    Term("occasion", "low_rank"),
)
CROSSED = (
    Term("id", "dep", slope=True),
    Term("id:session", "indep"),
    Term("observer", "latent"),
    Term("occasion", "dep"),
)
WITHIN_BLOCKS = (Term("id:session", "indep"), Term("id:context", "latent"), Term("id", "bar"))


def always(monkeypatch, what):
    match what:
        case "woodbury":
            monkeypatch.setattr(choose, "_NEGLIGIBLE_WORK", -np.inf)
        case "pairs" | "dense":
            monkeypatch.setattr(elimination_plan, "_WORK_OF_A_STAGE", 0)
            monkeypatch.setattr(border, "dense_work", lambda *_: np.inf if what == "pairs" else 0)
        case "cells":
            monkeypatch.setattr(products, "_DENSE_SLACK", 0)


@pytest.mark.parametrize(
    ("path", "named", "study"),
    [
        ("woodbury", "Woodbury", Study(TWO_TIERS, 5, balanced=True, shared_slope=True, n_units=40)),
        ("woodbury", "Woodbury", Study(TWO_TIERS, 5, gaps=0.2, reml=True, weighted=True)),
        ("woodbury", "Woodbury", Study(NESTED, 4, gaps=0.1)),
        ("woodbury", "Woodbury", Study((Term("id", "indep"), Term("observer", "dep")), 2, long=True)),
        ("default", "Woodbury", Study(TWO_TIERS, 25, gaps=0.1, n_units=6)),
        ("cells", "id:session, then id, then site", Study(NESTED, 4, gaps=0.3, long=True, varying_cells=True)),
        ("pairs", "id:session, then id, then a border", Study(CROSSED, 3, gaps=0.1, reml=True)),
        ("dense", "id:session, then id, then a border", Study(CROSSED, 3, weighted=True)),
        ("default", "id:context, then id, then id:session", Study(WITHIN_BLOCKS, 3, balanced=True, n_units=60)),
        ("default", "(id)", Study((Term("id", "dep"),), 2, gaps=0.1, n_units=80)),
    ],
)
def test_each_solver(monkeypatch, path, named, study):
    always(monkeypatch, path)
    assert named in check_at_random_parameters(study)
    check_effects(study, *check_fit(study))


@pytest.mark.parametrize("n_units", [150, 15_000])
def test_balanced_data_shrink_to_the_same_few_rows(n_units):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n_units * 6, 3)), columns=list("abc")).assign(id=np.arange(n_units * 6) // 6)
    model = build_gaussian_model(build_design(read_formula("traits(a:c) ~ 1 + dep(1 | id)"), data), False, 8)
    assert GaussianLikelihood(model, 8)._compression.rows.y.shape == (2, 3, 4)
