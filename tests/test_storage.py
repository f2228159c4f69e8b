"""A saved fit opens as it was, in this release and later ones, and a damaged file gets a clear error."""

import json
import warnings
import zipfile
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import gllvmjax as gj
from gllvmjax.fitting import fitted
from gllvmjax.storage import archive
from gllvmjax.storage.values import Decoder, Encoder


@pytest.fixture(scope="module")
def saved(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.gllvm"
    fit.save(path)
    return path


@pytest.fixture
def reopened(tmp_path, monkeypatch):
    def reopened(fit, **options):
        fit.save(tmp_path / "fit.gllvm")
        with monkeypatch.context() as patch:
            patch.setattr(fitted, "find_optimum", lambda problem: pytest.fail("Loading searched again."))
            again = gj.load(tmp_path / "fit.gllvm", **options)
        assert (again.llf, again.integration) == (pytest.approx(fit.llf, abs=1e-7), fit.integration)
        pd.testing.assert_frame_equal(again.coefficients(), fit.coefficients())
        return again

    return reopened


def edited(path, target, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        manifest = json.loads(old.read("fit.json"))
        change(manifest)
        for name in old.namelist():
            new.writestr(name, json.dumps(manifest) if name == "fit.json" else old.read(name))
    return target


def test_a_loaded_fit_prints_predicts_and_bootstraps_alike(fit, reopened, syndromes):
    again = reopened(fit)
    assert str(again) == str(fit)
    pd.testing.assert_frame_equal(again.health(), fit.health())
    for table in (
        lambda own: own.predict(syndromes.head(5)),
        lambda own: own.repeatability(method="bootstrap", n_boot=10, progress=False),
    ):
        pd.testing.assert_frame_equal(table(again), table(fit))


def test_a_refit_keeps_its_own_response(fit, reopened):
    assert abs(reopened(fit.refit(fit.simulate(seed=1)[0])).llf - fit.llf) > 0.1


def test_long_data_with_a_prior_weights_and_context(syndromes, reopened):
    long = syndromes.melt(["individual", "activity"], ["boldness", "exploration"], "assay")
    context = {"rank": 1, "root": np.cbrt, "shift": np.linspace(0, 1, len(long))}
    fit = gj.fit(
        "value ~ assay + root(activity) + offset(shift) + latent(1 | individual, d = rank, unique = FALSE)",
        long,
        trait="assay",
        weights=np.linspace(1, 2, len(long)),
        context=context,
        prior=gj.Prior(coefficients={"root(activity)": gj.Prior.normal(0, 0.01)}),
        control=gj.Control(n_starts=2),
    )
    assert reopened(fit, context={"root": np.cbrt})._fitted.control == gj.Control(n_starts=2)
    with pytest.raises(gj.DataError, match="calls root, and a file holds no code"):
        reopened(fit)


def test_quadrature_a_penalty_and_family_objects(root, reopened):
    data = pd.read_csv(root / "fixtures" / "community.csv").eval("wet = moisture > 0")
    fit = gj.fit("wet ~ moisture + (1 | plot)", data, gj.binomial(link="probit"), integration="quadrature")
    assert reopened(fit).penalized == ["wet"]


def test_the_committed_sample_of_version_1_opens(root):
    """It is never written again. A release whose parameters differ fits it afresh, and must agree."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fitted again. That gave the same log-likelihood")
        fit = gj.load(root / "fixtures" / "format_1.gllvm")
    assert fit.llf == pytest.approx(-811.409, abs=0.01)
    assert fit.params["boldness:half[T.early]"] == pytest.approx(-0.0659, abs=1e-3)
    assert fit.repeatability()["estimate"][0] == pytest.approx(0.5009, abs=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest["search"].update(theta=manifest["estimates"]["coefficients"]),
        lambda manifest: manifest["search"].update(rule={"record": ["Renamed", {}]}),
        lambda manifest: manifest["search"]["theta"]["array"].__setitem__(1, ">f8"),  # other numbers, as many
    ],
)
def test_an_optimum_in_other_coordinates_is_found_again(fit, saved, tmp_path, change):
    with pytest.warns(gj.FitWarning, match="fitted again. That gave the same log-likelihood"):
        assert gj.load(edited(saved, tmp_path / "old", change)).llf == pytest.approx(fit.llf)


def test_a_result_that_cannot_be_repeated_says_so(saved, tmp_path):
    with pytest.warns(gj.FitWarning, match=r"The results differ: the log-likelihood was -5000\.000"):
        gj.load(edited(saved, tmp_path / "old", lambda manifest: manifest["estimates"].update(llf=-5000)))


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda manifest: manifest.update(version=3), "version 3 of the format.*Upgrade"),
        (lambda manifest: manifest.pop("inputs"), "damaged"),
        (lambda manifest: manifest["inputs"].update(data={"array": [0, "|O", [1]]}), "damaged"),
        (lambda manifest: manifest["inputs"].update(data={"array": [0, "<f8", [10**12]]}), "damaged"),
        (lambda manifest: manifest["inputs"].update(prior={"record": ["Popen", {}]}), "damaged"),
    ],
)
def test_a_faulty_manifest_is_refused(saved, tmp_path, change, says):
    with pytest.raises(gj.DataError, match=says):
        gj.load(edited(saved, tmp_path / "bad", change))


def test_other_files_and_huge_ones_are_refused(saved, root, tmp_path):
    with pytest.raises(gj.DataError, match="not a saved fit"):
        gj.load(root / "fixtures" / "syndromes.csv")
    with pytest.raises(gj.DataError, match=r"the limit is 1e-05 GB"):
        gj.load(saved, max_memory_gb=1e-5)
    with pytest.raises(FileNotFoundError):
        gj.load(tmp_path / "absent")


@settings(max_examples=80)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255), st.booleans())
def test_damage_anywhere_is_harmless_or_named(fit, saved, where, flip, near_the_end):
    content, path = bytearray(saved.read_bytes()), saved.with_name("damaged")
    place = len(content) - 1 - int(where * (1500 if near_the_end else len(content)))
    content[place] ^= flip
    path.write_bytes(content if flip else content[:place])
    try:
        found = gj.load(path).llf
    except gj.DataError as error:
        found = fit.llf if str(path) in str(error) else error
    assert found == pytest.approx(fit.llf)


def test_a_failed_save_leaves_the_old_file(fit, tmp_path, monkeypatch):
    def full_disk(*arguments):
        raise OSError("No space left on device")

    (tmp_path / "fit").write_text("the old one")
    monkeypatch.setattr(archive.ZipFile, "writestr", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit.save(tmp_path / "fit")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("fit", "the old one")]
    with pytest.raises(FileNotFoundError, match="no directory"):
        fit.save(tmp_path / "absent" / "fit")


def round_trip(value):
    encode = Encoder({})
    text = json.dumps(encode(value), allow_nan=False)
    return Decoder({}, lambda number: encode.arrays[number].tobytes())(json.loads(text))


def test_tables_keep_their_types_and_labels():
    days = pd.to_datetime(["2020-01-01", None, "2020-06-01"])
    columns = {
        "text": ["größe", None, "x"],
        2019: [1.5, np.nan, np.inf],
        "mixed": pd.array([1, "a", np.nan], object),
        "whole": pd.array([1, None, 3], "Int64"),
        "flag": pd.array([True, None, False], "boolean"),
        "arrow": pd.array([1.5, None, 3], "double[pyarrow]"),
        "ordered": pd.Categorical(["b", "a", None], ["b", "a"], ordered=True),
        "cut": pd.cut([1, 2, 3], 2),
        "day": days,
        "zoned": days.tz_localize("Europe/Oslo"),
        "month": days.to_period("M"),
        "span": days - days[0],
        "objects": [date(2020, 1, 1), Decimal("1.10"), (1, "a")],
    }
    for index in (pd.RangeIndex(2, 5, name="line"), pd.MultiIndex.from_arrays([list("aab"), days], names=["k", None])):
        table = pd.DataFrame(columns).set_axis(index)
        pd.testing.assert_frame_equal(round_trip(table), table)


def test_context_keeps_matrices_and_refuses_the_unknown():
    matrix = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    again = round_trip({"dense": matrix, "sparse": sparse.coo_matrix(matrix), "names": np.array(["a", "b"])})
    np.testing.assert_array_equal([again["dense"], again["sparse"].toarray()], [matrix, matrix])
    assert again["names"].tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="A set cannot be saved"):
        round_trip({1})


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.dates()


@given(st.recursive(SCALARS, lambda own: st.lists(own) | st.tuples(own) | st.dictionaries(SCALARS, own), max_leaves=8))
def test_nested_values_come_back(value):
    assert round_trip(value) == value
