"""A small grouped data set, and helpers for the tests of input and prediction."""

import numpy as np
import pandas as pd
import pytest

import gllvmjax as gj


def simulate_groups(seed=0, group_count=30, group_size=4):
    """Return the columns g, x, z and y = x + group effect + residual."""
    rng, group = np.random.default_rng(seed), np.repeat(range(group_count), group_size)
    x, z, residual = rng.normal(size=(3, len(group)))
    return pd.DataFrame({"g": group, "x": x, "z": z, "y": x + rng.normal(size=group_count)[group] + residual})


def assert_same_likelihood(actual, expected):
    assert actual.llf == pytest.approx(expected.llf, abs=1e-5)
    assert actual.n_params == expected.n_params


def get_screen_warnings(formula, data, family="gaussian"):
    return gj.screen(formula, data, family).query("status == 'WARN'").set_index("component")["message"].to_dict()
