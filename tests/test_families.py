"""Each family's density, sampler, CDF and link variance, against scipy, brute force and one another."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats
from support.families import SPELLINGS, cells_for

import gllvmjax as gj
from gllvmjax.families.base import Cells
from gllvmjax.families.names import FAMILIES, read_family
from gllvmjax.families.scaled import with_scale
from gllvmjax.families.special import log_gamma, log_rising

ETA, SIZE = 0.4, 7.0
MU, SHARE, ZERO = np.exp(ETA), special.expit(ETA), special.expit(-0.8)
ALPHA, EXP = np.sinh(0.6) ** 2, np.exp(0.6)  # what phi = 0.6 means
NB2 = stats.nbinom(1 / ALPHA, 1 / (1 + ALPHA * MU))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def density(family, cells, y):
    y = np.asarray(y, dtype=float).reshape(-1, 1)
    return np.exp(family.log_density(y, cells._replace(eta=cells.eta + 0 * y)))[:, 0]


# In glmmTMB's parameterisations.
@pytest.mark.parametrize(
    ("spelling", "expected", "y"),
    [
        ("student(df=5)", stats.t(5, ETA, EXP).pdf, [-9, 0, 2]),
        ("student", stats.t(1 / ALPHA, ETA, EXP).pdf, [-9, 0, 2]),
        ("lognormal", stats.lognorm(EXP, scale=MU).pdf, [0.1, 3]),
        ("gamma", stats.gamma(EXP, scale=MU / EXP).pdf, [0.1, 3]),
        ("beta", stats.beta(SHARE * EXP, (1 - SHARE) * EXP).pdf, [0.01, 0.7]),
        ("poisson", stats.poisson(MU).pmf, [0, 1, 40]),
        ("nbinom2", NB2.pmf, [0, 1, 400]),
        ("nbinom1", stats.nbinom(MU / ALPHA, 1 / (1 + ALPHA)).pmf, [0, 1, 40]),
        ("binomial", stats.binom(SIZE, SHARE).pmf, [0, 3, 7]),
        ("binomial(link='probit')", stats.binom(SIZE, special.ndtr(ETA)).pmf, [0, 3, 7]),
        ("binomial(link='cloglog')", stats.binom(SIZE, 1 - np.exp(-MU)).pmf, [0, 3, 7]),
        ("betabinomial", stats.betabinom(SIZE, SHARE / ALPHA, (1 - SHARE) / ALPHA).pmf, [0, 3, 7]),
        (
            "ordinal(link='probit')",
            lambda y: np.diff(special.ndtr([-np.inf, -ETA, EXP - ETA, 2 * EXP - ETA, np.inf])),
            [1, 2, 3, 4],
        ),
        ("zi_nbinom2", lambda y: ZERO * np.equal(y, 0) + (1 - ZERO) * NB2.pmf(y), [0, 1, 9]),
        ("truncated_nbinom2", lambda y: NB2.pmf(y) / NB2.sf(0), [1, 9]),
        ("hurdle_gamma", lambda y: [ZERO, (1 - ZERO) * stats.gamma(EXP, scale=MU / EXP).pdf(2)], [0, 2]),
    ],
)
def test_density(spelling, expected, y):
    np.testing.assert_allclose(density(*cells_for(spelling), y), expected(y), rtol=1e-7)


def test_every_family_is_covered():
    assert {read_family(spelling).name for spelling in SPELLINGS} == set(FAMILIES)
    assert all(getattr(gj, name)().name == name for name in FAMILIES)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_density_cdf_and_sampler_are_one_distribution(spelling):
    family, cells = cells_for(spelling)
    draws = family.distribution(cells._replace(eta=np.full((20_000, 1), ETA))).rvs(
        random_state=np.random.default_rng(0)
    )
    assert family.is_possible(draws, cells.size).all()
    points = np.quantile(draws, [0.3, 0.55, 0.9], method="lower")
    cdf = family.distribution(cells).cdf(points[:, None])[:, 0]
    np.testing.assert_allclose(cdf, np.mean(draws <= points, axis=0), atol=0.012)
    if (draws % 1 == 0).all():
        between = density(family, cells, np.arange(points[0] + 1, points[2] + 1)).sum()
    else:
        grid = (
            np.geomspace(max(points[0], 1e-9), points[2], 4001)
            if draws.min() >= 0
            else np.linspace(points[0], points[2], 4001)
        )
        between = integrate.simpson(density(family, cells, grid), x=grid)
    assert between == pytest.approx(cdf[2] - cdf[0], abs=1e-5)


@pytest.mark.parametrize(
    ("power", "dispersion", "y"), [(1.1, 2.0, 5.0), (1.9, 0.5, 0.01), (1.5, 0.01, 900.0), (1.99, 0.2, 3.0)]
)
def test_tweedie_is_a_poisson_sum_of_gammas(power, dispersion, y):
    rate, count = y ** (2 - power) / (dispersion * (2 - power)), np.arange(1, 30_000)
    gammas = stats.gamma.pdf(y, count * (2 - power) / (power - 1), scale=dispersion * (power - 1) * y ** (power - 1))
    found = density(gj.tweedie(power=power), Cells(np.log(y), np.log([[dispersion]])), [y, 0])
    np.testing.assert_allclose(found, [stats.poisson.pmf(count, rate) @ gammas, np.exp(-rate)], rtol=1e-7)


@pytest.mark.parametrize(
    ("spelling", "limit", "y"),
    [("nbinom2", "poisson", [0, 3, 90]), ("nbinom1", "poisson", [0, 3, 90]), ("betabinomial", "binomial", [0, 4, 7])],
)
def test_exact_at_the_limit(spelling, limit, y):
    (family, cells), (simpler, _) = cells_for(spelling), cells_for(limit)
    for phi in (0, 1e-7, 1e-5):
        at = cells._replace(phi=np.full((1, 1), phi))
        np.testing.assert_allclose(density(family, at, y), density(simpler, at, y), rtol=1e-6)
        assert family.link_variance(np.array([0.4]), at.phi) == pytest.approx(
            simpler.link_variance(np.array([0.4]), at.phi)
        )


def test_student_becomes_normal():
    found = density(gj.student(), Cells(0.0, np.zeros((2, 1))), [0, 1, 5])
    np.testing.assert_allclose(found, stats.norm.pdf([0, 1, 5]), rtol=1e-7)


def test_probit_is_exact_far_in_the_tail():
    eta = np.array([[-300.0], [-31], [-29], [8]])
    found = gj.binomial("probit").kernel(np.ones((4, 1)), Cells(eta, None, np.ones((1, 1))))
    np.testing.assert_allclose(found, special.log_ndtr(eta), rtol=1e-11, atol=1e-15)


def test_log_gamma_functions():
    z = np.geomspace(1e-8, 1e6, 50)
    np.testing.assert_allclose(log_gamma(z), special.gammaln(z), rtol=1e-12, atol=2e-11)
    r = np.geomspace(1e-6, 1e14, 50)
    np.testing.assert_allclose(log_rising(r, 30.0), np.log1p(np.arange(30) / r[:, None]).sum(axis=1), atol=1e-10)


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("student(df=5)", EXP**2 * 5 / 3),
        ("lognormal", EXP**2),
        ("gamma", special.polygamma(1, EXP)),
        ("beta", special.polygamma(1, 0.4 * EXP) + special.polygamma(1, 0.6 * EXP)),
        ("tweedie(power=1.5)", np.log(1 + EXP * 0.4**-0.5)),
        ("nbinom1", np.log(1 + (1 + ALPHA) / 0.4)),
        ("zi_nbinom2", np.log(1 + 1 / 0.4 + ALPHA)),
        ("binomial(link='cloglog')", np.pi**2 / 6),
        ("ordinal(link='probit')", 1),
    ],
)
def test_link_variance(spelling, expected):
    family, cells = cells_for(spelling)
    assert family.link_variance(np.array([0.4]), cells.phi).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ("Gamma", "Did you mean 'gamma'"),
        ("binomial(link='log')", "'probit'"),
        ("student(nu=3)", "df"),
        ("tweedie(power=2)", "between"),
    ],
)
def test_a_wrong_family_is_explained(given, says):
    with pytest.raises(ValueError, match=says):
        read_family(given)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_renamed_subclass_has_the_properties_of_its_base(name):
    base, subclass = FAMILIES[name](), type("Custom", (FAMILIES[name],), {"name": "custom"})()
    for other in FAMILIES.values():
        assert (subclass.has_limit(other()), other().has_limit(subclass)) == (
            base.has_limit(other()),
            other().has_limit(base),
        )
    assert with_scale(subclass).scaled == with_scale(base).scaled


def test_no_module_compares_the_name_of_a_family():
    comparison = re.compile(
        rf"""\.name(?: [!=]= | in \(|\.startswith\()["']({"|".join([*FAMILIES, "normal", "zi_"])})["']"""
    )
    assert [
        path.name for path in Path(gj.__file__).parent.rglob("*.py") if comparison.search(path.read_text("utf-8"))
    ] == []


def test_a_renamed_subclass_gets_the_integration_of_its_base():
    counts = np.random.default_rng(0).poisson(np.exp(1.5 * np.sin(np.arange(60) / 3) - 1))
    families = (gj.poisson(), type("Custom", (gj.poisson,), {"name": "custom"})())
    data = {"t": range(60), "y": counts}
    base, subclass = (gj.fit("y ~ temporal_indep(t)", data, family, integration="corrected") for family in families)
    assert (subclass.integration, subclass.llf) == ("corrected", pytest.approx(base.llf))
