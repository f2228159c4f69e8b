"""Values that are valid but look like slips are pointed out, and a stray word never makes a factor."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gllvmjax as gj
from gllvmjax.design.suspicious_values import note_labels

FORMULA = "boldness ~ sex + activity + (1 | individual)"


@pytest.fixture
def data(syndromes):
    return syndromes.assign(sex=["F", "M"] * 450, individual="id" + syndromes["individual"].astype(str))


def notes(data, formula=FORMULA):
    return gj.screen(formula, data).query("status == 'WARN'").set_index("component")["message"].to_dict()


@pytest.mark.parametrize(
    ("column", "value", "component", "says"),
    [
        ("sex", "f", "similar_labels", "'f' and 'F' in 'sex'"),
        ("individual", "id1 ", "similar_labels", "'id1' and 'id1 ' in 'individual'"),
        ("individual", "missing", "missing_labels", "'missing' in 'individual'"),
        ("boldness", -999, "missing_codes", "-999 in 'boldness'"),
        ("activity", 9999, "missing_codes", "9999 in 'activity'"),
    ],
)
def test_a_slip_is_named(data, column, value, component, says):
    assert notes(data) == {}
    data.loc[3, column] = value
    assert says in notes(data)[component]


def test_a_fit_warns_of_traits_that_differ_by_case(data):
    long = data.melt("individual", ["boldness", "activity"], "trait")
    long.loc[:99, "trait"] = "Boldness"
    with pytest.warns(gj.FitWarning, match="'Boldness' and 'boldness' in 'trait'"):
        gj.fit("value ~ 0 + trait + (1 | individual)", long)


def test_signs_and_large_numbers_are_not_gaps(data):
    assert notes(data.assign(sex=["+", "-"] * 450, activity=np.arange(100, 1000))) == {}


def test_a_word_in_most_rows_does_not_make_a_factor(data):
    data["activity"] = data["activity"].astype(str).where(data.index % 4 == 0, "n.d.")
    with pytest.raises(gj.DataError, match=r"'activity' looks numeric, but it has 'n\.d\.'"):
        gj.fit(FORMULA, data)


@given(st.lists(st.text("abAB ", min_size=1, max_size=3), unique=True, min_size=1))
def test_labels_are_named_exactly_if_two_are_alike(labels):
    alike = len({tuple(label.lower().split()) for label in labels}) < len(labels)
    assert ("similar_labels" in [note.component for note in note_labels({"g": pd.Index(labels)})]) == alike
