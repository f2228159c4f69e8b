"""The Laplace likelihood against a dense version, and its derivatives against finite differences."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from scipy import linalg, special, stats
from support.dense import Dense, Study, Term, studies
from support.families import SPELLINGS, draw

import gllvmjax as gj
from gllvmjax.design.build import build_design
from gllvmjax.formula.terms import read_formula
from gllvmjax.likelihood.laplace import arrangement, padding
from gllvmjax.likelihood.laplace.conditional import condition
from gllvmjax.likelihood.laplace.hessian import structured_hessian
from gllvmjax.likelihood.laplace.importance import ImportanceSampler
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.model.laplace import build_laplace_model
from gllvmjax.model.starts import Starts
from gllvmjax.optimise import curvature

PLAIN = {"prior": None, "control": gj.Control(n_starts=1)}


def as_counts(study, gaussian=()):
    """Turn the study's responses into counts, but for the Gaussian traits."""
    wide, long = study._tables()
    wide["o"] /= 5
    long["o"] /= 5
    for trait in set(study.traits) - set(gaussian):
        mean = np.exp(1 + 0.8 * (wide[trait] - wide[trait].mean()) / wide[trait].std())
        wide[trait] = np.where(mean.isna(), np.nan, np.random.default_rng(0).poisson(mean.fillna(0)))
        long.loc[long["trait"] == trait, "value"] = wide[trait].to_numpy()
    return {trait: "gaussian" if trait in gaussian else "poisson" for trait in study.traits}


class DenseLaplace:
    """Newton's method on one dense design, from nothing but a fit's public tables."""

    def __init__(self, study, fit):
        sigmas = {level: fit.sigma(level) for level in fit.levels}
        dense = Dense.__new__(Dense)
        dense.study, dense.sigmas, dense.cells = replace(study, weighted=False), sigmas, study.cells
        cells, self.blocks = dense.cells, {}
        fixed = cells["o"].to_numpy().copy()
        for row in fit.coefficients().itertuples():
            fixed += row.estimate * ((cells["trait"] == row.trait) | (row.trait == "(shared)")) * cells.get(row.term, 1)
        # A Gaussian trait's noise is an effect of its own cell, seen with a tiny error.
        for name, sigma in sigmas.items():
            (z, level), (strength, axes) = dense.design(name), np.linalg.eigh(sigma)
            root = axes * np.sqrt(np.maximum(strength, 0))
            self.blocks[name] = root, np.hstack([(z @ root) * (level == k)[:, None] for k in range(level.max() + 1)])
        a = np.hstack([np.zeros((len(cells), 0)), *(block for _, block in self.blocks.values())])
        y, u, fixed = cells["value"].to_numpy(), np.zeros(a.shape[1]), np.asarray(fixed)
        counted = cells["trait"].map(lambda trait: fit.families[trait].name == "poisson").to_numpy()
        times = cells["w"].to_numpy() if study.weighted else 1
        for _ in range(15):
            eta = fixed + a @ u
            mean = np.where(counted, np.exp(eta * counted), eta)
            weight, score = times * np.where(counted, mean, 1e7), times * (y - mean) * np.where(counted, 1, 1e7)
            hessian = np.eye(len(u)) + a.T * weight @ a
            step = linalg.solve(hessian, a.T @ score - u, assume_a="pos") if len(u) else u
            u = u + step / max(1, np.abs((a @ step)[counted]).max())
        terms = np.where(
            counted, stats.poisson.logpmf(y * counted, np.where(counted, mean, 1)), stats.norm.logpdf(y, eta, 1e-7**0.5)
        )
        self.llf = np.sum(times * terms) - u @ u / 2 - np.linalg.slogdet(hessian)[1] / 2
        self.u, self.covariance, self.cells = u, np.linalg.inv(hessian), cells

    def effects(self, name):
        """The sorted means and SDs of a level's effects."""
        names = list(self.blocks)
        start = sum(self.blocks[other][1].shape[1] for other in names[: names.index(name)])
        root, block = self.blocks[name]
        own, spread = start + np.arange(block.shape[1]), np.kron(np.eye(block.shape[1] // len(root)), root)
        variance = np.diag(spread @ self.covariance[np.ix_(own, own)] @ spread.T)
        return np.sort(spread @ self.u[own]), np.sort(variance)


def check_fit(study, gaussian=()):
    family = as_counts(study, gaussian)
    fit = gj.fit(study.formula, study.data, family, weights=study.arguments["weights"], **PLAIN)
    dense = DenseLaplace(study, fit)
    assert fit.converged
    assert fit.llf == pytest.approx(dense.llf, abs=2e-3)
    for term in study.terms:
        table, (mean, variance) = fit.random_effects(term.grouping), dense.effects(term.grouping)
        np.testing.assert_allclose(np.sort(table["estimate"]), mean, atol=1e-3)
        np.testing.assert_allclose(np.sort(table["se"] ** 2), variance, atol=1e-3)
    return fit


@settings(max_examples=12)
@given(studies())
def test_random_designs(study):
    check_fit(replace(study, n_units=8, _cache={}))


NESTED = (Term("site", "bar"), Term("id", "latent", slope=True), Term("occasion", "latent"))
CROSSED = (Term("id", "dep"), Term("id:session", "indep"), Term("observer", "latent"), Term("occasion", "indep"))


@pytest.mark.parametrize(
    ("study", "gaussian", "named"),
    [
        (Study(NESTED, 3, gaps=0.1, n_units=8), (), "own effect, then occasion, then id, then site"),
        (Study(CROSSED, 3, long=True, varying_cells=True, shared_slope=True, n_units=8), (), "then id, then a border"),
        (Study(NESTED[1:], 3, gaps=0.1, n_units=8), ("t1",), "own effect, then occasion, then id"),
        (Study((Term("id", "indep"), Term("occasion", "dep")), 3, n_units=8), ("t0",), "occasion, then id"),
        (Study((Term("id", "dep"),), 3, n_units=8), ("t0", "t2"), "(id)"),
    ],
)
def test_each_solver(study, gaussian, named):
    assert named in check_fit(study, gaussian).solver


def community(spelling, n_sites=30, n_species=4, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_sites, 1))
    eta = 0.5 + 0.3 * x + rng.normal(size=(n_sites, 2)) @ rng.normal(0, 0.6, (2, n_species))
    y = np.where(rng.random(eta.shape) < 0.05, np.nan, draw(spelling, eta, rng))
    data = pd.DataFrame(y).add_prefix("s").assign(x=x, z=rng.normal(size=n_sites), g=np.arange(n_sites) // 5)
    columns = [f"cbind(s{k}, 7 - s{k})" if "binomial" in spelling else f"s{k}" for k in range(n_species)]
    return f"traits({', '.join(columns)})", data


def likelihood_near_start(formula, data, family, zero=None):
    model = build_laplace_model(build_design(read_formula(formula, zero=zero), data, family=family), 8)
    theta = Starts(model, model.design.y).first + np.random.default_rng(0).normal(0, 0.05, model.n_theta)
    return LaplaceLikelihood(model, 8), theta


@pytest.mark.parametrize("spelling", [spelling for spelling in SPELLINGS if spelling != "gaussian"])
def test_gradient_of_every_family(spelling):
    left, data = community(spelling)
    zero = "~ z" if spelling.startswith(("zi_", "hurdle_")) else None
    likelihood, theta = likelihood_near_start(f"{left} ~ x + latent(1 | g, unique = FALSE)", data, spelling, zero)
    differences = [
        (likelihood(theta + h).value - likelihood(theta - h).value) / 2e-5 for h in 1e-5 * np.eye(len(theta))
    ]
    np.testing.assert_allclose(likelihood(theta).gradient, differences, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "tiers",
    ["latent(1 | _row) + dep(1 + z | g)", "indep(1 | _row) + (1 | g) + latent(1 | factor(x > 0):factor(z > 0))"],
)
def test_gradient_of_nested_and_crossed_tiers(tiers):
    left, data = community("poisson", n_species=3)
    likelihood, theta = likelihood_near_start(f"{left} ~ shared(x) + {tiers}", data, "poisson")
    differences = [
        (likelihood(theta + h).value - likelihood(theta - h).value) / 2e-5 for h in 1e-5 * np.eye(len(theta))
    ]
    np.testing.assert_allclose(likelihood(theta).gradient, differences, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("spelling", "terms"),
    [("poisson", "x"), ("zi_nbinom2", "x"), ("binomial(link='probit')", "shared(x) + (1 | _row)")],
)
def test_structured_hessian_in_chunks(monkeypatch, spelling, terms):
    left, data = community(spelling, n_sites=31)
    formula = f"{left} ~ {terms} + latent(1 | _row, d = 2, unique = {spelling == 'poisson'})"
    whole, theta = likelihood_near_start(formula, data, spelling)
    monkeypatch.setattr(padding, "_CHUNK", 50)
    chunked, _ = likelihood_near_start(formula, data, spelling)
    assert len(chunked.chunks) == 3
    assert chunked(theta).value == pytest.approx(whole(theta).value, rel=1e-12)
    differences = [(whole(theta + h).gradient - whole(theta - h).gradient) / 2e-4 for h in 1e-4 * np.eye(len(theta))]
    np.testing.assert_allclose(structured_hessian(chunked, chunked(theta)), differences, rtol=1e-4, atol=2e-4)


def binary_sites(seed, n_sites, n_species):
    rng = np.random.default_rng(seed)
    loadings = np.vstack([[3.0, 0], rng.normal(size=(n_species - 1, 2))])
    return (rng.logistic(size=(n_sites, n_species)) < rng.normal(size=(n_sites, 2)) @ loadings.T).astype(int)


def test_quadrature_agrees_with_a_fine_grid():
    y = binary_sites(0, 300, 8)
    fit = gj.gllvm(y, family="binomial()", integration="quadrature")
    axis = np.linspace(-6, 6, 121)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    chance = special.expit(fit.params.to_numpy() + grid @ fit.loadings(wide=True).to_numpy().T)
    joint = np.exp(y @ np.log(chance).T + (1 - y) @ np.log1p(-chance).T) @ stats.norm.pdf(grid).prod(axis=1)
    assert (fit.converged, fit.integration) == (True, "quadrature")
    assert fit.llf == pytest.approx(np.log(joint * 0.1**2).sum(), abs=0.01)


def test_a_runaway_that_is_laplaces_error_is_mended_by_quadrature():
    y = binary_sites(4, 1000, 8)
    default, laplace = (gj.gllvm(y, family="binomial()", integration=name) for name in ("auto", "laplace"))
    assert (laplace.penalized, default.penalized, default.integration) == (["y1"], [], "quadrature")
    for fit in (default, laplace):
        assert 2 < np.linalg.norm(fit.loadings(wide=True), axis=1)[0] < 8


def test_a_failed_cholesky_gives_a_way_down():
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
    hessian = axes * [0, -0.1, 1, 2, 3, 4] @ axes.T
    _, downhill = curvature._factor(hessian, axes[:, :1], 1e-4)
    assert downhill @ hessian @ downhill < 0


@pytest.mark.parametrize(
    "terms",
    [
        "latent(1 | id, d = 2) + indep(1 | site) + indep(1 | observer)",
        "indep(1 + x | id)",
        "latent(1 | id) + latent(1 | _row)",
    ],
)
def test_folding_padding_and_eliminating_a_psi_by_itself_change_nothing(monkeypatch, terms):
    rng, row = np.random.default_rng(0), np.delete(np.arange(72), [1, 2, 30])
    counts = rng.poisson(np.exp(1 + 0.6 * rng.normal(size=(18, 4))[row // 4]))
    data = pd.DataFrame(counts, columns=[*"abcd"]).assign(id=row // 4, site=row // 12, observer=row // 2 % 5, x=row % 4)
    families, found = {"a": "poisson", "b": "nbinom2", "c": "poisson", "d": "nbinom2"}, []
    monkeypatch.setattr(arrangement.Arrangement, "work", property(lambda self: 1 - self.is_folded))
    for is_plain in (True, False):
        for module, name in ((arrangement, "_FEWEST_APART"), (arrangement, "_FEWEST_FOLDED")):
            monkeypatch.setattr(module, name, 99 * is_plain)
        monkeypatch.setattr(padding, "_MOST_PADDED", 1000 * (not is_plain))
        likelihood, theta = likelihood_near_start(f"traits(a:d) ~ 1 + {terms}", data, families)
        assert (likelihood.plan.arrangement.apart is None) == is_plain
        assert likelihood.plan.arrangement.is_folded == (not is_plain and "latent" in terms)
        assert likelihood.plan.shapes.is_padded == (not is_plain and "observer" not in terms)
        at = likelihood(theta)
        effects = [vars(condition(likelihood, at, tier)).values() for tier in likelihood.model.tiers]
        flat = np.concatenate([part.ravel() for parts in effects for part in parts])
        found.append((at.value, at.gradient, flat, ImportanceSampler(likelihood, 400)(at)[0]))
    for plain, other, tolerance in zip(*found, (1e-8, 1e-7, 1e-6, 0.1), strict=True):
        np.testing.assert_allclose(other, plain, rtol=0, atol=tolerance)
