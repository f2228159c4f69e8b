"""The spiral likelihood, against quadrature and brute-force grids."""

from itertools import pairwise

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats
from support.spirals import FORMULA, on_a_grid, simulate

import gllvmjax as gj
from gllvmjax.compilation.programs import compiled
from gllvmjax.spirals.orthant import log_orthant
from gllvmjax.spirals.population import positive_moments


def with_slopes(_, arguments):
    return jax.value_and_grad(lambda own: log_orthant(*own))(arguments)


def orthant(*arguments):
    arguments = np.array(arguments, dtype=float)
    return jax.tree.map(np.asarray, compiled(with_slopes, None, arguments)(arguments))


def by_quadrature(h, k, rho):
    """Over the first variable, in pieces that shrink towards the peak and the second's edge."""
    spread = np.sqrt(1 - rho**2)

    def height(x):
        return special.log_ndtr((k - rho * x) / spread) - x**2 / 2

    bounds = min(h, 0) - abs(k) - 20, h
    peak = optimize.minimize_scalar(lambda x: -height(x), bounds=bounds, options={"xatol": 1e-12}).x
    top, away = max(height(peak), height(h)), np.geomspace(1e-7, 10, 17)
    edge = np.clip(k / rho + spread * np.linspace(-8, 8, 5), peak - 10, peak + 10) if abs(rho) > 0.5 else []
    knots = np.unique(np.minimum(np.r_[peak - away, peak + away, edge], h))
    pieces = [integrate.fixed_quad(lambda x: np.exp(height(x) - top), *ends, n=40)[0] for ends in pairwise(knots)]
    return top + np.log(sum(pieces) / np.sqrt(2 * np.pi))


LIMITS = st.floats(-4, 4) | st.floats(-300, 300)


@settings(max_examples=100)
@given(LIMITS, LIMITS, st.floats(-0.999, 0.999))
@example(-40, -40, 0.0)
@example(-1000, -1000, 0.9)
@example(-30, 30.001, -0.999)
@example(-8, -8, -0.99)
@example(0, 0, -0.999)
def test_the_orthant_is_exact_far_in_its_tail(h, k, rho):
    value, slopes = orthant(h, k, rho)
    assert value == pytest.approx(by_quadrature(h, k, rho), rel=1e-10, abs=1e-9)
    assert np.isfinite(slopes).all()


@pytest.mark.parametrize("at", [(0.3, -1, 0.5), (-45, -38, 0.8), (-20, 12, -0.7), (-6, -5, -0.9)])
def test_the_orthants_slopes(at):
    differences = [(by_quadrature(*(at + step)) - by_quadrature(*(at - step))) / 2e-6 for step in 1e-6 * np.eye(3)]
    assert orthant(*at)[1] == pytest.approx(differences, rel=1e-5, abs=1e-6)


@given(st.floats(-1000, 8))
@settings(max_examples=30)
def test_a_truncated_normals_moments(mu):
    end = max(mu, 0) + min(10, 60 / max(-mu, 1))
    mass, first, second = (
        integrate.fixed_quad(lambda x, k=k: x**k * np.exp(mu * x - x**2 / 2), 0, end, n=100)[0] for k in range(3)
    )
    expected = first / mass, np.sqrt(second / mass - (first / mass) ** 2)
    assert positive_moments(np.array(mu), np.array(1.0)) == pytest.approx(expected, rel=1e-6)


def messy(**truth):
    """The first two people have a few uneven trials, and one of those scores is far off."""
    data = simulate(5, **truth).astype({"trial": float})
    data.loc[[3, 16], "trial"] = 4.5, 4.2
    data.loc[23, "score"] -= 12
    return data.drop([1, 2, 5, 6, 8, 9, 12, 14, 15, 18, 19, 21, 22])


def assert_agrees_with_the_grid(fit, data, errors, tolerance, with_curves=False):
    for person in (1, 2):
        rows = data[data["person"] == person]
        joint, curve = on_a_grid(rows, fit.paper_params, errors)
        log_likelihood = special.logsumexp(fit._people.log_joints[0, person - 1]) - len(rows) * np.log(fit._model.scale)
        assert log_likelihood == pytest.approx(np.log(joint.sum()), abs=tolerance)
        cuts = fit.cutpoints(person)
        assert cuts["cut"].tolist() == [*rows["trial"][:-2], 12]
        assert cuts["probability"].to_numpy() == pytest.approx(joint / joint.sum(), abs=tolerance)
        if with_curves:
            assert fit.trajectories().query("unit == @person")["estimate"].to_numpy() == pytest.approx(curve, abs=0.03)
    everyone = special.logsumexp(fit._people.log_joints[0], axis=1).sum() - len(data) * np.log(fit._model.scale)
    assert fit.llf == pytest.approx(everyone, abs=1e-8)


def normal(z):
    return -(z**2 + np.log(2 * np.pi)) / 2


def test_gaps_and_uneven_times_against_a_grid():
    data = messy()
    assert_agrees_with_the_grid(gj.spiral(FORMULA, data, by="theory"), data, normal, 1e-5, with_curves=True)


def test_a_logistic_curve_against_a_grid_and_the_truth():
    data = messy(curve=lambda t: 12 * special.expit(0.9 * (t - 5)))
    fit = gj.spiral(FORMULA, data, by="theory", curve="logistic")
    assert_agrees_with_the_grid(fit, data, normal, 1e-5)
    shape = fit.parameters("wald").set_index("parameter").loc[["steepness", "midpoint"]]
    assert (abs(shape["estimate"] - [0.9, 5]) < 3 * shape["se"]).all()
    assert fit.n_params == 12
    assert fit.aic < gj.spiral(FORMULA, data, by="theory").aic - 10


def test_student_errors_against_a_grid_and_one_low_last_score():
    data = messy()
    steady = data[~data["spirals"] & (data["person"] > 2)].groupby("person")["expected"].agg(np.ptp).idxmax()
    own = data["person"] == steady
    data.loc[own, "score"] = data["expected"][own] - 24 * (data["trial"][own] == 12)
    fit, plain = (
        gj.spiral(FORMULA, data, by="theory", errors=errors, control=gj.Control(n_starts=1))
        for errors in ("student", "normal")
    )
    assert_agrees_with_the_grid(fit, data, lambda z: stats.t.logpdf(0, 3) - 2 * np.log1p(z**2 / 3), 2e-4)
    assert fit.converged
    assert plain.units()["p_spiral"][steady - 1] > 0.9
    assert fit.units()["p_spiral"][steady - 1] < 0.5


def test_the_likelihood_is_finite_wherever_the_search_may_go():
    problem = gj.spiral(FORMULA, simulate(0), by="theory")._fitted.problem
    rng = np.random.default_rng(0)
    for _ in range(100):  # at and between the limits, where μ/τ runs from −1,000 to a million
        at = problem.evaluate(np.where(rng.random(10) < 0.5, rng.choice([0, np.pi / 2], 10), rng.uniform(-3, 3, 10)))
        assert np.isfinite([at.value, *at.gradient]).all()
