"""Figures show the tables' numbers, stay legible with 5 traits and with 200, and keep labels as text."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PolyCollection
from matplotlib.text import Text

import gllvmjax as gj
from gllvmjax.plot import canvas
from gllvmjax.plot.forest import stacked_shares
from gllvmjax.plot.ordination import Biplot, biplot


@pytest.fixture(autouse=True)
def no_figure_is_left_open():
    yield
    plt.close("all")


def ticks(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_the_heat_map_has_between_above_and_within_below(fit):
    ax = fit.plot.correlations(method="wald").axes[0]
    shown, above = ax.images[0].get_array(), np.triu_indices(6, 1)
    for values, level in ((shown, "individual"), (shown.T, "occasion")):
        np.testing.assert_allclose(values[above], fit.sigma(level, correlation=True).to_numpy()[above])
    table = fit.correlations("individual", "wald")
    starred = [text.get_text().endswith("*") for text in ax.texts if text.get_position()[0] > text.get_position()[1]]
    assert starred == list(table["lower"] * table["upper"] > 0)
    assert ticks(fit.plot.correlations(method=None, traits=["activity", "boldness"]).axes[0]) == [
        "activity",
        "boldness",
    ]


@pytest.mark.parametrize(
    ("name", "arguments"), [("repeatability", ()), ("coefficients", ()), ("loadings", ["occasion"])]
)
def test_intervals_are_the_tables(fit, name, arguments):
    figure, ax = plt.subplots()
    assert getattr(fit.plot, name)(*arguments, conf=0.8, ax=ax) is figure
    table = getattr(fit, name)(*arguments, conf=0.8)
    np.testing.assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], table[["lower", "upper"]])
    np.testing.assert_allclose(ax.collections[1].get_offsets()[:, 0], table["estimate"])
    assert ticks(ax) == fit.traits


def test_variance_shares_stack_to_one(fit):
    between, within = fit.plot.variance_partition().axes[0].containers
    np.testing.assert_allclose([bar.get_width() for bar in between], fit.repeatability()["estimate"])
    np.testing.assert_allclose([bar.get_x() + bar.get_width() for bar in within], 1)


def test_the_biplot_has_the_scores_their_regions_and_covariates(fit, syndromes):
    scores = fit.scores("individual", wide=True)
    ax = fit.plot.ordination("individual", covariates=scores["LV2"][::-1].rename("second")).axes[0]
    np.testing.assert_allclose(ax.collections[0].get_offsets(), scores)
    outline = next(own for own in ax.collections if isinstance(own, PolyCollection)).get_paths()[0].vertices
    np.testing.assert_allclose(np.ptp(outline, axis=0) / 2, 2.4477 * fit.scores("individual")["se"][:2], rtol=0.005)
    x, y = next(text.xy for text in ax.texts if text.get_text() == "second")
    assert x / y == pytest.approx(scores.corr().iloc[0, 1])
    ax = fit.plot.ordination("individual", colour=syndromes["individual"].le(40).rename("first")).axes[0]
    assert [len(own.get_offsets()) for own in ax.collections[1:3]] == [110, 40]


def test_a_constrained_biplot_has_its_covariates_per_sd(root):
    survey = pd.read_csv(root / "fixtures" / "community.csv", index_col="site")
    covariates = survey[["moisture"]].assign(depth=np.arange(60.0), shade=100 * np.sin(np.arange(60)))
    fit = gj.gllvm(np.log1p(survey.filter(like="sp0")), covariates, family="gaussian", num_rr=2)
    tips = {text.get_text(): text.xy for text in fit.plot.ordination().axes[0].texts}
    ratios = np.array([tips[name] for name in covariates]) / fit.axis_coefficients(wide=True).mul(
        covariates.std(), axis=0
    )
    np.testing.assert_allclose(ratios, ratios.iloc[0, 0])


def test_a_profile_crosses_its_cut_off_at_the_interval(fit):
    x, y = fit.plot.profile(traits="boldness").axes[0].lines[0].get_data()
    inside = x[y > -1.9207]
    limits = fit.repeatability(method="profile").loc[0, ["lower", "upper"]].astype(float)
    np.testing.assert_allclose([inside.min(), inside.max()], limits, atol=0.003)


@pytest.mark.parametrize("long", [False, True])
def test_reaction_norms_are_each_individuals_line(syndromes, long):
    data = syndromes.head(120)
    formula = "traits(boldness, exploration) ~ activity + indep(1 + activity | individual)"
    if long:
        data = data.melt(["individual", "activity"], ["boldness", "exploration"], "trait")
        formula = "value ~ 0 + trait + trait:activity + indep(1 + activity | individual)"
    fit = gj.fit(formula, data)
    intercept, slope = fit.random_effects(total=True).query("level == 3 and trait == 'exploration'")["estimate"]
    x, y = fit.plot.reaction_norms().axes[1].lines[2].get_data()
    np.testing.assert_allclose(y, intercept + slope * np.asarray(x), atol=1e-5)
    assert (min(x), max(x)) == pytest.approx((data["activity"].min(), data["activity"].max()))


def test_the_checks_name_a_trait_that_the_model_misses(fit, syndromes):
    skewed = fit.refit(syndromes[fit.traits].assign(activity=np.exp(syndromes["activity"])))
    assert skewed.plot.residuals().axes[1].get_legend().get_texts()[0].get_text() == "1  activity"
    ax = skewed.plot.predictive_check(traits="activity", n=50).axes[0]
    counts, (upper, _, lower) = ax.lines[0].get_ydata(), ax.patches[0].get_data()
    assert counts.sum() == 900
    assert np.mean((counts < lower) | (counts > upper)) > 0.3
    ax = fit.plot.predictive_check("statistics", n=50).axes[1]
    np.testing.assert_allclose(ax.collections[1].get_offsets().T, [syndromes[fit.traits].std(ddof=0)] * 2, rtol=0.03)


def test_rank_selection_rings_the_choice_and_marks_a_failure():
    table = pd.DataFrame({"d_id": [2, 1, 3, 1], "d__row": [1, 1, 1, 0], "delta": [0, 35, 4, np.nan]})
    ax = gj.plot.rank_selection(table.assign(chosen=table["delta"] == 0)).axes[0]
    assert list(ax.lines[1].get_ydata()) == [35, 0, 4]
    assert [own.get_offsets()[0, 0] for own in ax.collections] == [2, 1]
    assert "_row: 1" in ax.get_legend().get_texts()[1].get_text()


@pytest.mark.parametrize(
    ("draw", "says"),
    [
        (lambda plot: plot.repeatability(traits="bold"), "no trait 'bold'. They are 'boldness'"),
        (lambda plot: plot.ordination("individual", axes=(1, 3)), "from 1 to 2"),
        (lambda plot: plot.ordination("individual", colour="sex"), "Pass the column itself"),
        (lambda plot: plot.ordination("individual", colour=pd.Series([1, 2])), "one row for each 'individual'"),
        (lambda plot: plot.reaction_norms(), "no random slope"),
        (lambda plot: plot.loadings("individual", ax=plt.gca()), "each of the 2 panels"),
        (lambda plot: plot.profile("aic"), "table must be one of"),
    ],
)
def test_a_mistake_is_named(fit, draw, says):
    with pytest.raises(ValueError, match=says):
        draw(fit.plot)


def of_many(kind, n_traits):
    rng = np.random.default_rng(0)
    names = [r"$\frac$", "<script>", *(f"Species with a long name, number {k}" for k in range(n_traits - 2))]
    loadings = pd.DataFrame(rng.normal(size=(n_traits, 2)), names, ["LV1", "LV2"])
    loadings.iloc[0] = 4
    table = loadings.reset_index(names="trait").melt("trait", var_name="level", value_name="estimate")
    if kind == "intervals":
        return gj.plot.intervals(table.eval("lower = estimate - 1\nupper = estimate + 1"), panel="level")
    if kind == "shares":
        return stacked_shares(table.assign(estimate=0.5).replace({"LV1": r"$\frac$"}))
    if kind == "heat map":
        matrix = pd.DataFrame(np.corrcoef(rng.normal(size=(n_traits, 9))), names, names)
        return gj.plot.heat_map(matrix, matrix / 2, [r"$\frac$", "within"], order="given")
    scores = pd.DataFrame(rng.normal(size=(50, 2)), columns=loadings.columns)
    return biplot(Biplot(scores, None, loadings, None, None), 0.95, 10)


@pytest.mark.parametrize("n_traits", [5, 200])
@pytest.mark.parametrize("kind", ["intervals", "shares", "heat map", "biplot"])
def test_names_stay_text_inside_the_figure_and_apart(kind, n_traits):
    figure = of_many(kind, n_traits)
    figure.draw_without_rendering()  # fails on \frac, if that is read as mathematics
    ax = figure.axes[0]
    labels = [label for label in (ax.texts if kind == "biplot" else ax.get_yticklabels()) if label.get_text()]
    boxes = [Text.get_window_extent(label).padded(-1) for label in labels]
    assert r"$\frac$" in [label.get_text() for label in labels]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert min(label.get_fontsize() for label in labels) > 6.5
    assert max(figure.get_size_inches()) < 10


def test_long_names_are_cut_only_if_they_stay_distinct():
    long = "a" * 30
    assert canvas.texts([f"{long}1", "two\nlines"]) == ["a" * 15 + "…" + "a" * 13 + "1", "two lines"]
    assert len(set(canvas.texts([f"{long}1{long}", f"{long}2{long}"]))) == 2
