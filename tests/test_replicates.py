"""Replicates: the same numbers on any workers, nothing compiled, and failures that are survived."""

import os
import threading
import time

import joblib
import numpy as np
import pandas as pd
import pytest

import gllvmjax as gj
from gllvmjax.compilation import programs as compiled
from gllvmjax.intervals import bootstrap


def draws(fit, n_boot=40, **options):
    return gj.Fit(fit._fitted).repeatability(method="bootstrap", n_boot=n_boot, progress=False, **options)


@pytest.fixture(scope="module")
def counts():
    truth = {"coefficients": {"Intercept": 2.5}, "sigma": {"id": 0.6}, "family": {"size": 2}}
    return gj.fit(
        "y ~ (1 | id)", gj.simulate("y ~ (1 | id)", {"id": np.arange(240) // 4}, truth, "nbinom2", seed=2), "nbinom2"
    )


def test_the_numbers_do_not_depend_on_the_workers(counts):
    pd.testing.assert_frame_equal(draws(counts, n_jobs=2), draws(counts), check_exact=True)


def test_nothing_is_compiled(fit, counts):
    def compilations():
        return compiled._kept.cache_info().misses

    for each in (fit, counts):
        before = compilations()
        draws(each)
        gj.coverage(each, n=10, method="profile", progress=False)
        assert compilations() == before


@pytest.mark.usefixtures("terminal")
def test_failures_are_retried_and_counted(fit, monkeypatch, capsys):
    expected, calls, real = draws(fit, 10), iter(range(100)), bootstrap.estimate_only

    def flaky(problem):
        if (call := next(calls)) == 0:
            raise np.linalg.LinAlgError
        return None if call in (3, 4) else real(problem)

    monkeypatch.setattr(bootstrap, "estimate_only", flaky)
    with pytest.warns(gj.FitWarning, match="1 of 10 refits"):
        found = gj.Fit(fit._fitted).repeatability(method="bootstrap", n_boot=10)
    assert found.attrs["n_failed"] == 1
    assert "failed=1" in capsys.readouterr().err
    np.testing.assert_allclose(found["upper"], expected["upper"], atol=0.05)


def test_a_dask_cluster_that_loses_a_worker(fit):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        pids, killed = client.run(os.getpid), []

        def kill_a_busy_worker():
            while not killed:
                busy = [address for address, tasks in client.processing().items() if tasks]
                if busy and len(cluster.scheduler.transition_log) > 60:
                    os.kill(pids[busy[0]], 9)
                    killed.append(busy[0])
                time.sleep(0.02)

        threading.Thread(target=kill_a_busy_worker, daemon=True).start()
        with joblib.parallel_config("dask"):
            found = draws(fit, 200)
        assert killed
        assert killed[0] not in client.nthreads()
    pd.testing.assert_frame_equal(found, draws(fit, 200), check_exact=True)
