"""A saved fit holds only what the model used, and fits in earlier versions of the format open with their numbers."""

import json
import zipfile
from pathlib import Path

import dateutil.tz
import pandas as pd
import pytest
from support.grouped import simulate_groups

import gllvmjax as gj
from gllvmjax.fitting import fitted

VERSION_1 = Path(__file__).parent.parent / "fixtures" / "format_1"
EXPECTED = json.loads((VERSION_1 / "expected.json").read_text())  # from the release that saved the files


@pytest.mark.parametrize("name", EXPECTED)
def test_a_version_1_fit_opens_with_its_numbers_and_can_be_saved_again(name, tmp_path, monkeypatch):
    monkeypatch.setattr(fitted, "find_optimum", lambda problem: pytest.fail("Loading searched again."))
    gj.load(VERSION_1 / f"{name}.gllvm").save(tmp_path / "fit")
    fit, expected = gj.load(tmp_path / "fit"), EXPECTED[name]
    assert fit.llf == pytest.approx(expected["llf"], abs=1e-4)
    assert fit.params.to_dict() == pytest.approx(expected["params"], abs=1e-4)
    assert (fit.sigma(fit.levels[0]).iloc[0, 0] if fit.levels else None) == pytest.approx(
        expected["variance"], abs=1e-4
    )


def test_a_saved_fit_holds_nothing_that_the_model_did_not_read(tmp_path):
    data = simulate_groups().assign(phone="secret")[["g", "x", "y", "phone", "z"]]
    data["g"] = pd.Categorical(data["g"].astype(str), [*map(str, range(30)), "secret participant"])
    pedigree = pd.DataFrame({"id": range(30), "owner": "secret", "sire": ["A", "B"] * 15, "dam": None})
    attributes = pd.DataFrame({"name": ["z", "y"], "size": [1, 2], "collector": "secret"})
    context = {"ped": pedigree, "x": ["secret"], "other": "secret"}
    formula = "traits(y:z, -phone) ~ x:size + animal_indep(1 | g)"
    fit = gj.fit(formula, data, context=context, column_data=attributes)
    fit.save(tmp_path / "fit")
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        assert b"secret" not in b"".join(map(archive.read, archive.namelist()))
    loaded = gj.load(tmp_path / "fit")
    assert loaded.refit(data[["y", "z"]]).llf == pytest.approx(fit.llf)
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict())


@pytest.mark.parametrize(
    "zone", [dateutil.tz.gettz("Europe/Berlin"), dateutil.tz.tzoffset(None, 3600), dateutil.tz.UTC, "Asia/Tokyo"]
)
def test_a_time_zone_survives_saving(tmp_path, zone):
    fit = gj.fit("y ~ t", simulate_groups().assign(t=pd.date_range("2020", periods=120, tz=zone)))
    fit.save(tmp_path / "fit")
    pd.testing.assert_series_equal(gj.load(tmp_path / "fit").params, fit.params)


def test_a_family_class_of_the_user_is_refused_when_saving(tmp_path):
    class Custom(gj.gaussian):
        pass

    with pytest.raises(ValueError, match="class of your own"):
        gj.fit("y ~ x", simulate_groups(), Custom()).save(tmp_path / "fit")
