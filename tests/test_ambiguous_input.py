"""Input is matched by label, and what has two plausible meanings is refused."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.grouped import assert_same_likelihood, get_screen_warnings, simulate_groups

import gllvmjax as gj
from gllvmjax.sources.pedigree_table import read_pedigree

DAYS = pd.Series(np.tile(pd.date_range("2021-04-01 06:00", periods=40, freq="25h"), 3))


@pytest.fixture
def data():
    return simulate_groups()


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%d-%b-%y", "%b %d, %Y", "%d-%b", "%Y-%m-%d", "%H:%M", "%I:%M %p"],
)
def test_dates_as_text_are_refused_unless_they_are_called_a_factor(data, spelling):
    data["when"] = DAYS.dt.strftime(spelling)
    with pytest.raises(gj.DataError, match="'when' holds dates or times as text"):
        gj.screen("y ~ when", data)
    assert "FAIL" not in set(gj.screen("y ~ factor(when)", data)["status"])


@pytest.mark.parametrize(
    "labels",
    [
        ["<5", ">20", "10+", "5-10"],
        ["1-2", "3-4", "5-6"],
        ["1", "2", "3"],
        ["May", "Jun", "Jul"],
        ["Marsh-01", "Marsh-02", "1 Marsh"],
        ["1:10", "1:20", "1:50"],
    ],
)
def test_classes_are_not_taken_for_dates_or_numbers(data, labels):
    assert len(gj.fit("y ~ f", data.assign(f=np.resize(labels, len(data)))).params) == len(labels)


@pytest.mark.parametrize(
    ("formula", "column", "message"),
    [
        ("y ~ v", ["1.1", "1.10", "2"] * 40, "'1.1' and '1.10', which are equal as numbers"),
        ("y ~ v", ["<0.1", *map(str, range(119))], "'<0.1' in row 0"),
        ("y ~ v", [f"{k % 40}.5 mm" for k in range(120)], "'v' looks numeric"),
        ("y ~ v", ["(0.4)", "(1.2)", "0.7"] * 40, "'v' looks numeric"),
        ("y ~ v", [f"s{k}" for k in range(120)], "'v' has 120 levels in 120 rows"),
        ("y ~ (1 | v)", 1e17 + np.arange(120) // 4, "floating-point"),
        ("y ~ (1 | v)", ["9.85121E+14", "9.85122E+14"] * 60, "spreadsheet has rounded"),
        ("y ~ spatial_indep(1 | _row, coords = c(lon, lat))", 1.0, "lonlat = TRUE"),
    ],
)
def test_an_implausible_column_is_refused(data, formula, column, message):
    with pytest.raises(gj.DataError, match=message):
        gj.screen(formula, data.assign(v=column, lon=data["x"], lat=data["z"]))


def test_a_numeric_column_named_trait_is_an_index_only_where_that_is_clear(data):
    numbered = data.assign(trait=data.index % 3)
    with pytest.raises(gj.DataError, match="trait=None"):
        gj.fit("y ~ trait", numbered)
    assert gj.fit("y ~ 0 + factor(trait)", numbered).traits == [0, 1, 2]
    assert gj.fit("y ~ scale(trait)", numbered).traits == ["y"]
    assert_same_likelihood(gj.fit("y ~ trait", data.assign(trait=data["x"])), gj.fit("y ~ x", data))


def test_suspicious_values_are_named_by_column(data):
    item = np.where(data.index % 20, np.digitize(data["y"], [-1, 0, 1]) + 1, 9)
    assert "9 in 'y'" in get_screen_warnings("y ~ x", data.assign(y=item), "ordinal")["missing_codes"]
    height = np.select([data.index == 0, data.index == 1], [998, 999], 170 + 9 * data["x"])
    assert "998 in 'h', 999 in 'h'" in get_screen_warnings("y ~ log(h)", data.assign(h=height))["missing_codes"]
    labels = ["grazed.", *["control", "grazed"] * 59, "control"]
    assert "'grazed.'" in get_screen_warnings("y ~ f", data.assign(f=labels))["similar_labels"]
    counts = pd.DataFrame(np.random.default_rng(0).poisson(1.5, (30, 3)), columns=list("abc"))
    assert "absent_zeros" in get_screen_warnings("traits(a:c) ~ 1", counts.mask(counts == 0), "poisson")
    assert "absent_zeros" not in get_screen_warnings("traits(a:c) ~ 1", counts.mask(counts == 2), "poisson")


def test_context_values_are_matched_by_index_and_column_name(data):
    shuffled, offsets = data.sample(frac=1, random_state=0), pd.DataFrame({"z": data["x"] ** 2, "y": data["x"]})
    expected = gj.fit("traits(y, z) ~ x + offset(x, x^2)", data)
    assert_same_likelihood(
        gj.fit("traits(y, z) ~ v + offset(o)", shuffled, context={"v": data["x"], "o": offsets}), expected
    )
    actual = gj.gllvm(shuffled[["y", "z"]], data[["x"]], family="gaussian", num_lv=0, offset=offsets.assign(other=0))
    assert_same_likelihood(actual, expected)
    with pytest.raises(gj.DataError, match="index of 'v' in context"):
        gj.fit("y ~ v", data, context={"v": data["x"].set_axis(data.index + 7)})
    with pytest.raises(gj.DataError, match="one value for each site"):
        gj.gllvm(data[["y", "z"]], family="gaussian", num_lv=0, offset=[1, 2])


def test_tables_without_row_labels_are_matched_by_position(data):
    shuffled = data.sample(frac=1, random_state=0)
    y, x, options = shuffled[["y", "z"]], shuffled[["x"]], {"family": "gaussian", "num_lv": 0}
    expected = gj.gllvm(y, x, **options)
    for pair in ((y, x.to_numpy()), (y.to_numpy(), x), (y, pl.from_pandas(x))):
        assert_same_likelihood(gj.gllvm(*pair, **options), expected)
    fit = gj.fit("y ~ offset(o)", shuffled, context={"o": pl.from_pandas(x)})
    assert_same_likelihood(fit.refit(shuffled["y"]), gj.fit("y ~ offset(x)", data))
    nested = pl.from_pandas(data).with_columns(c=pl.struct("x", "y"), big=pl.col("g").cast(pl.Int128))
    assert_same_likelihood(gj.fit("y ~ x", nested), gj.fit("y ~ x", data))


def test_a_misspelled_trait_name_in_column_data_is_not_matched_by_position(data):
    attributes = pd.DataFrame({"name": ["z", "Y y", "X x"], "size": [1.0, 2.0, 4.0]})
    with pytest.raises(gj.DataError, match="lacks 'x', 'y'"):
        gj.fit("traits(x, y, z) ~ g:size", data, column_data=attributes)


CONVERTERS = {
    "polars": pl.from_pandas,
    "lazy polars": lambda table: pl.from_pandas(table).lazy(),
    "arrow": pa.Table.from_pandas,
    "arrow-backed pandas": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "nullable pandas": pd.DataFrame.convert_dtypes,
}


@pytest.mark.filterwarnings("ignore:Dropped 1 row")
@pytest.mark.parametrize("grouping", ["number", "factor(number)", "name"])
@pytest.mark.parametrize("library", CONVERTERS)
def test_every_kind_of_table_gives_the_fit_of_pandas(data, library, grouping):
    data = data.assign(day=[datetime.date(2020, 1, 1 + k % 28) for k in data.index], flag=data["z"] > 0)
    table = data.assign(number=(10**16 + data["g"]).astype("Int64"), name="id" + data["g"].astype(str))
    table.loc[3, ["number", "name"]] = None
    actual = gj.fit(f"y ~ day + flag + (1 | {grouping})", CONVERTERS[library](table))
    assert_same_likelihood(actual, gj.fit("y ~ day + flag + (1 | g)", data.drop(3)))


PEDIGREE = pd.DataFrame({"id": [1, 2, 3, 4, 5], "sire": [0, 0, 1, 0, 3], "dam": [0, 0, 2, 2, 4]})
PARENTS = [[-1, -1], [-1, -1], [0, 1], [-1, 1], [2, 3]]


@pytest.mark.parametrize(
    "table",
    [
        *(PEDIGREE.astype(object).replace(0, code) for code in (-998, "unknown", "UNK", "-", "00", "0.0", None)),
        PEDIGREE.astype({"sire": float}).astype(str),
        PEDIGREE.assign(sex="F")[["sex", "sire", "id", "dam"]],
        PEDIGREE.set_axis(["Ring", "Father ID", "Mother ID"], axis=1).assign(year=2001).iloc[:, [3, 1, 2, 0]],
        PEDIGREE.set_axis(["a", "b", "c"], axis=1).set_axis(range(7, 12)).reset_index(names="X"),
        PEDIGREE.set_index("id"),
        PEDIGREE.rename(columns={"id": "ring"}).assign(ID=range(11, 16)),
        pl.from_pandas(PEDIGREE),
    ],
)
def test_a_pedigree_gives_the_same_parents_however_it_is_written(table):
    labels, parents = read_pedigree(table)
    assert (list(labels), parents.tolist()) == (list("12345"), PARENTS)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PEDIGREE.assign(sire=[0, 0, 1, 9999, 3]), "'9999' has no row, and looks like a code"),
        (PEDIGREE.assign(sire=[0, 0, 1, "stray", 3]), "every other id is a number"),
        (PEDIGREE.assign(sire=[0, 0, "1E+00", 0, 3]), "but '1' has one"),
        (PEDIGREE.assign(id=["1.1", "1.10", "3", "4", "5"], sire=[0, 0, 1.1, 0, 3]), "equal as numbers"),
        (PEDIGREE.drop(columns="dam").assign(breed="Angus"), "'breed' would be read as a parent"),
        (PEDIGREE.assign(sire=[0, 0, 1, "not recorded", 3]), "looks like a code"),
        (PEDIGREE.assign(sire=[0, 0, "001", 0, 3]), "'001' has no row, but '1' has one"),
        (PEDIGREE.set_axis(["a", "b", "c"], axis=1).assign(b=list("MFMFM")), "'b' would be read as a parent"),
        (pd.DataFrame([["C", "A", "B"]], columns=["A", "S", "D"]), "read as the header"),
    ],
)
def test_a_doubtful_pedigree_is_refused(table, message):
    with pytest.raises(gj.DataError, match=message):
        read_pedigree(table)


def test_tips_and_rows_without_data_change_no_variance(data):
    clade = "(" + ",".join("(" + ",".join(f"{k}:1" for k in range(j, j + 5)) + "):1" for j in range(0, 30, 5)) + ")"
    pruned = (np.eye(30) + np.kron(np.eye(6), np.ones((5, 5)))) / 2
    whole = pd.DataFrame(np.pad(2 * pruned + 3, (0, 1)) + np.diag([0] * 30 + [9]), index=[*range(30), "out"])
    expected = gj.fit("y ~ kernel_indep(1 | g)", data, context={"K": pruned})
    for option, source in (("tree", f"(({clade}:1,near:1):2,out:9);"), ("vcv", whole / 2)):
        fit = gj.fit(f"y ~ phylo_indep(1 | g, {option} = s)", data, context={"s": source})
        assert_same_likelihood(fit, expected)
        assert fit.sigma("phylo").iloc[0, 0] == pytest.approx(expected.sigma("kernel").iloc[0, 0], rel=1e-3)
        assert fit.predict(pd.DataFrame({"g": ["out"]}))[0] == pytest.approx(fit.params.iloc[0], abs=1e-3)


def test_degrees_give_the_fit_of_points_on_a_sphere(data):
    sites = data.assign(lon=180 + 4 * data["x"], lat=70 + data["z"])
    longitude, latitude = np.radians(sites["lon"]), np.radians(sites["lat"])
    points = sites.assign(
        a=np.cos(latitude) * np.cos(longitude), b=np.cos(latitude) * np.sin(longitude), c=np.sin(latitude)
    )
    expected = gj.fit("y ~ spatial_indep(1 | _row, coords = c(a, b, c))", points)
    sites["lon"] = (sites["lon"] + 180) % 360 - 180
    actual = gj.fit("y ~ spatial_indep(1 | _row, coords = c(lat, lon), lonlat = TRUE)", sites)
    assert actual.llf == pytest.approx(expected.llf, abs=1e-3)
    ranges = [fit.source_parameters("wald")["estimate"][0] for fit in (actual, expected)]
    assert ranges[0] / ranges[1] == pytest.approx(6371, rel=0.01)


@pytest.mark.parametrize("step", [2, 3, 4])
def test_a_negative_autocorrelation_does_not_depend_on_the_time_step(step):
    rng, series = np.random.default_rng(0), np.zeros((20, 10))
    for t in range(10):
        series[:, t] = -0.7 * series[:, t - 1] + rng.normal(size=20)
    data = pd.DataFrame({"id": np.arange(200) // 10, "t": np.arange(200) % 10, "y": series.ravel()})
    formula = "y ~ temporal_indep(1 | id, time = t)"
    fit = gj.fit(formula, data.assign(t=step * data["t"]))
    assert fit.llf == pytest.approx(gj.fit(formula, data).llf, abs=1e-3)
    if step == 2:
        with pytest.raises(gj.DataError, match="undefined between them"):
            fit.predict(pd.DataFrame({"id": [0], "t": [3]}))
