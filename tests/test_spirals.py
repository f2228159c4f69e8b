"""gj.spiral as users call it, against known truth."""

import pickle

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from support.spirals import FORMULA, positive, simulate

import gllvmjax as gj
from gllvmjax.spirals.people import People, log_joint
from gllvmjax.spirals.priors import Priors, from_free
from gllvmjax.spirals.quantities import Quantities
from gllvmjax.spirals.sensitivity import exceedance

QUIET = gj.Control(progress=False)
DATA = simulate(78)


def fitted(data, formula=FORMULA, by="theory", **options):
    return gj.spiral(formula, data, by=by, control=QUIET, **options)


def statuses(result):
    return result.health().set_index("component")["status"]


@pytest.fixture(scope="module")
def small():
    return fitted(DATA)


def test_peoples_probabilities_are_calibrated_and_a_predictor_is_recovered():
    data = simulate(0, 1000, slope=1.0).assign(
        site=lambda table: (table["person"] - 1) // 2 % 2, age=lambda table: 40 + 10 * table["belief"]
    )
    fit = fitted(data, by=["theory", "site"], predictors="~ age")
    units, spirals = fit.units(), data.groupby("person")["spirals"].first().to_numpy()
    for low, high in ((0, 0.1), (0.1, 0.6), (0.6, 0.95), (0.95, 1)):
        p = units["p_spiral"][units["p_spiral"].between(low, high)]
        assert len(p) > 40
        assert abs(spirals[p.index].sum() - p.sum()) < 3 * np.sqrt(np.sum(p * (1 - p))) + 1
    slope, groups = fit.coefficients("wald").iloc[0], fit.groups("wald", conf=0.997)
    assert abs(slope["estimate"] - 0.1) < 3 * slope["se"] < 0.04
    assert groups["group"].tolist() == ["entity:0", "incremental:0", "entity:1", "incremental:1"]
    for name, truth in (("p_spiral", np.tile([0.62, 0.18], 2)), ("learning_rate", positive(2, 1).mean())):
        assert ((groups[f"{name}_lower"] < truth) & (truth < groups[f"{name}_upper"])).all()


def test_bands_cover_the_true_curves():
    covered = []
    for data in map(simulate, range(4)):
        curves = fitted(data).trajectories(conf=0.9)
        assert curves["score"].tolist() == data["score"].tolist()
        covered.append(data["expected"].between(curves["lower"], curves["upper"]))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.07)


def test_the_three_kinds_of_interval_agree(small):
    wald, profile, bootstrap = (small.contrasts(method, n_boot=20) for method in ("wald", "profile", "bootstrap"))
    assert (abs(profile["lower"] - wald["lower"]) < wald["se"] / 2).all()
    assert (abs(np.log(bootstrap["se"] / wald["se"])) < 3 / np.sqrt(2 * 20)).all()  # the error of an SD of 20
    derived = small.derive(lambda at: at.params["p_spiral[entity]"] - at.groups()["p_spiral"][1], "wald").iloc[0]
    assert derived[["estimate", "se"]].tolist() == pytest.approx(
        small.contrasts("wald").iloc[0][["estimate", "se"]].tolist()
    )
    mu, tau = small.paper_params[["mu_b[entity]", "tau_b"]]
    assert small.groups("wald")["learning_rate"][0] == pytest.approx(positive(mu, tau).mean())


def test_simulated_responses_keep_the_gaps_and_the_groups_curves():
    data = DATA.assign(score=DATA["score"].mask(DATA.index % 17 == 0)).sample(frac=1, random_state=0)
    fit = fitted(data)
    assert fit.units()["unit"].tolist() == data["person"].unique().tolist()
    new = pd.concat(fit.simulate(300, seed=1), axis=1, ignore_index=True)
    assert new[0].isna().equals(data["score"].isna())
    at, last = fit.params, (data["trial"] == 12) & (data["person"] == 1)
    rise, fall, share = at[["learning_rate[entity]", "decline_rate", "p_spiral[entity]"]]
    after = np.mean(12 - np.arange(2, 11))  # the first trial is missing
    assert stats.ttest_1samp(new[last].iloc[0], at["start"] + 12 * rise - share * after * (rise + fall)).pvalue > 0.01


@settings(max_examples=6)
@given(
    st.sampled_from([1e-4, 1, 1e5]),
    st.sampled_from([0, 1e6]),
    st.sampled_from([1e-3, 3600]),
    st.sampled_from([0, 2000]),
)
def test_units_do_not_matter(small, scale, shift, step, start):
    fit = fitted(DATA.assign(score=DATA["score"] * scale + shift, trial=(DATA["trial"] + start) * step))
    assert fit.llf + len(DATA) * np.log(scale) == pytest.approx(small.llf, abs=1e-4)
    assert fit.units()["p_spiral"].to_numpy() == pytest.approx(small.units()["p_spiral"].to_numpy(), abs=1e-4)
    assert fit.params["decline_rate"] * step / scale == pytest.approx(small.params["decline_rate"], rel=1e-4)


def test_dates_count_from_each_persons_own_start(small):
    def date(trial, person):
        return pd.Timestamp("2024-03-01") + pd.to_timedelta(7 * trial + 20 * person, "D")

    fit, units = fitted(DATA.assign(trial=date(DATA["trial"], DATA["person"]).astype(str))), small.units()
    assert fit.llf == pytest.approx(small.llf)
    assert fit.units()["cut"].tolist() == date(units["cut"], units["unit"]).tolist()
    assert "7 days before each person's first trial" in fit.summary()


@pytest.mark.parametrize("seed", range(3))
def test_without_spirals_it_says_so(seed):
    fit = fitted(simulate(seed, shares=(0, 0)))
    assert fit.converged
    assert "FAIL" not in statuses(fit).values
    assert "There is no evidence that anyone spirals" in fit.summary()
    assert (fit.groups()["p_spiral_lower"] == 0).all()


def test_the_bootstrap_test_finds_spirals(small):
    assert small.evidence()["p"] < 1e-10
    assert small.evidence("bootstrap", n_boot=4)["p"] == 0.2  # the least that four refits can give


def test_groups_in_which_all_and_none_spiral():
    fit = fitted(simulate(1, shares=(1, 0)))
    groups = fit.groups()
    assert groups["p_spiral"].tolist() == [1, 0]
    # Known outcomes of 14 people would give a limit at 1 − exp(−1.92 / 14).
    assert 0.128 < groups["p_spiral_upper"][1] < 0.3
    assert 0.128 < 1 - groups["p_spiral_lower"][0] < 0.3
    assert fit.units()["cut"].isna().tolist() == [False, True] * 14
    assert "nobody spirals in incremental; everybody spirals in entity" in fit.summary()


def test_scores_where_lower_is_better(small):
    errors = DATA.assign(score=-DATA["score"])
    assert statuses(fitted(errors))["learning"] == "WARN"
    assert pickle.loads(pickle.dumps(fitted(errors, f"-{FORMULA}"))).llf == pytest.approx(small.llf)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA[DATA["trial"] < 3], {}, "Too few trials.*at least 3.*every one"),
        (DATA.drop(range(14, 24)), {}, "Too few trials.*'2' has fewer"),
        (pd.concat([DATA, DATA[5:6]], ignore_index=True), {}, "'trial' is repeated for person '1', in rows 5, 336"),
        (DATA.assign(theory=DATA["theory"].mask(DATA.index == 3, "x")), {}, "'theory' changes for '1', in row 3"),
        (DATA[:24], {}, "at least 3 levels of 'person'"),
        (DATA, {"by": "belief"}, "predictors='~ belief'"),
        (DATA, {"by": "theroy"}, "Did you mean 'theory'"),
        (DATA, {"predictors": "~ trial"}, "one value a person, but 'trial' changes"),
        (DATA, {"predictors": "~ theory"}, "follows from the groups"),
        (DATA.assign(score=DATA["trial"] * DATA["person"]), {}, "exactly on a line"),
        (DATA.assign(trial="T" + DATA["trial"].astype(str)), {}, "'trial' must hold numbers"),
        (DATA, {"formula": "score ~ trial + (1 | person)"}, r"Expected score ~ trial \| person"),
        (DATA, {"formula": "score ~ trial * theory | person"}, "One time goes left of the bar"),
        (DATA, {"errors": "cauchy"}, "errors must be"),
        (DATA, {"curve": "cubic"}, "curve must be"),
        (DATA, {"origin": "last"}, "origin is"),
    ],
)
def test_mistakes_are_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(data, **options)


def test_the_samplers_prior_is_the_stated_one(small):
    model, priors = small._model, Priors.of(small._model, 2.5)
    quantity = Quantities(model, lambda x: from_free(model.layout, model.typical, x)).as_in_paper()
    stated = {
        name: eval(text, {"normal": stats.norm, "inverse_gamma": lambda a, b: stats.invgamma(a, scale=b)})
        for name, text in priors.describe(model)
    }
    names = [name.split("[")[0] for name in quantity.labels["parameter"]]
    squared = np.array([name not in stated for name in names])

    def values(x):
        return quantity.function(small._estimate._replace(theta=x)) ** (1 + squared)

    def log_density(x):
        jacobian = (values(x + 1e-6 * np.eye(10)) - values(x - 1e-6 * np.eye(10))) / 2e-6
        own = (stated.get(name) or stated[f"{name}^2"] for name in names)
        return (
            sum(prior.logpdf(value) for prior, value in zip(own, values(x), strict=True))
            + np.linalg.slogdet(jacobian)[1]
        )

    points = np.random.default_rng(0).normal(0, 0.7, (5, 10))
    with jax.enable_x64(True):
        found = np.array(jax.jit(jax.vmap(lambda x: priors.log_density(model.layout, model.typical, x)))(points))
    assert stated["delta"].var() == pytest.approx(2.5, rel=1e-3)
    assert np.diff(found) == pytest.approx(np.diff(list(map(log_density, points))), abs=0.02)  # four digits are stated


def test_sensitivity_against_a_grid(small):
    """Two draws of the other parameters, whose weights follow the prior of δ. The vignette runs the sampler."""
    model, first = small._model, small._fitted.population
    populations, grid = [first, first._replace(fall_mu=first.fall_mu / 10)], np.linspace(-12, 12, 321)
    entity = model.people.group == 0

    def likelihood(own):
        joints = [log_joint(model.errors, own._replace(delta=np.full(2, delta)), model.people) for delta in grid]
        by_person = special.logsumexp(joints, axis=2)
        return np.exp(by_person[:, entity].sum(axis=1)[:, None] + by_person[:, ~entity].sum(axis=1))

    def prior(variance):
        return np.outer(*[stats.norm.pdf(grid, 0, np.sqrt(variance))] * 2)

    surfaces, variances = list(map(likelihood, populations)), np.array([0.1, 4, 20])
    found = exceedance(model, People(model, populations, False), 4.0, variances)
    for variance, (probability, _) in zip(variances, found, strict=True):
        mass = sum(surface * prior(variance) / np.sum(surface * prior(4)) for surface in surfaces)
        assert probability[0, 1] == pytest.approx((np.tril(mass, -1).sum() + np.trace(mass) / 2) / mass.sum(), abs=2e-3)


def test_figures_show_the_tables(small):
    units = small.units()
    spiralling, steady = small.plot.trajectories("verdict").axes
    assert (len(spiralling.lines), len(steady.lines)) == (
        (units["p_spiral"] > 0.5).sum(),
        (units["p_spiral"] <= 0.5).sum(),
    )
    bars = small.plot.person(3).axes[1].patches
    assert [bar.get_height() for bar in bars] == small.cutpoints(3)["probability"].tolist()
    with pytest.raises(ValueError, match="no person 99"):
        small.plot.person(99)
    with pytest.raises(ValueError, match="sample"):
        small.plot.sensitivity()
    plt.close("all")
