import os
import sys
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings
from support.syndromes import WIDE

import gllvmjax as gj
from gllvmjax.threads import single_threaded_blas

matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread_a_worker():
    with single_threaded_blas():
        yield


@pytest.fixture(scope="session", autouse=True)
def a_cache_of_this_run(tmp_path_factory, worker_id):
    """The workers share it, and the user's own is left alone."""
    folder = tmp_path_factory.getbasetemp()
    os.environ["GLLVMJAX_CACHE"] = str((folder if worker_id == "master" else folder.parent) / "programs")


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "reference").is_dir():
        pytest.skip("the real data and reference answers are not beside the checkout")
    return folder


@pytest.fixture
def syndromes():
    return pd.read_csv(ROOT / "fixtures" / "syndromes.csv")


@pytest.fixture
def gaps():
    return pd.read_csv(ROOT / "fixtures" / "syndromes_gaps.csv")


@pytest.fixture(scope="session")
def fit():
    return gj.fit(WIDE, pd.read_csv(ROOT / "fixtures" / "syndromes.csv"))


@pytest.fixture
def terminal(capsys, monkeypatch):
    """The captured stderr claims to be a terminal, so that progress bars are drawn on it."""
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda stream: True, raising=False)
