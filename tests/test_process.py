"""The library leaves its caller's process and files as they were."""

import ast
import io
import os
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import matplotlib
import pytest
from support.grouped import simulate_groups
from threadpoolctl import threadpool_info

import gllvmjax as gj
from gllvmjax import atomic, threads
from gllvmjax_cli import main


@pytest.fixture(scope="module")
def small_fit():
    return gj.fit("y ~ x + (1 | g)", simulate_groups())


def test_threads_leave_warning_filters_and_matplotlib_settings_unchanged(small_fit, tmp_path, capsys):
    small_fit.report(tmp_path / "first.html")  # imports may add filters of their own
    expected = list(warnings.filters), dict(matplotlib.rcParams)
    with joblib.parallel_config("threading"):
        small_fit.repeatability(method="bootstrap", n_boot=40, n_jobs=2)
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(lambda name: gj.fit(small_fit.formula, simulate_groups()).report(tmp_path / name), "ab"))
    assert (warnings.filters[0], dict(matplotlib.rcParams)) == (expected[0][0], expected[1])
    assert capsys.readouterr().err == ""  # no progress bar in a redirected stream


def test_overlapping_blas_limits_are_restored_by_the_thread_that_set_them(monkeypatch):
    monkeypatch.setattr(threads, "_BLAS_LOCK", threading.RLock())  # the session's fixture holds the real one
    expected, barrier, is_first_done = threadpool_info(), threading.Barrier(2, timeout=10), threading.Event()
    limits = []
    original = threads._CONTROLLER.limit
    monkeypatch.setattr(threads._CONTROLLER, "limit", lambda **options: limits.append(options) or original(**options))

    def hold_limit(is_first):
        with threads.single_threaded_blas():
            barrier.wait()
            assert is_first or is_first_done.wait(10)
        is_first_done.set()

    with ThreadPoolExecutor(2) as executor:
        list(executor.map(hold_limit, [True, False]))
    assert (len(limits), threadpool_info()) == (1, expected)


def test_a_summary_prints_to_a_stream_that_cannot_encode_its_labels(monkeypatch):
    fit = gj.fit("y ~ β", simulate_groups().rename(columns={"x": "β"}))
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    print(fit, fit.summary())
    assert rb"y ~ \u03b2" in stream.buffer.getvalue()
    assert "y ~ β" in fit.summary().as_text()


def test_health_messages_are_ascii():
    for path in Path(gj.__file__).parent.rglob("*.py"):
        if "health" in str(path) or "summary" in path.name:
            tree = ast.parse(path.read_text("utf-8"))
            docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
            texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings]
            assert [text for text in texts if not str(text).isascii()] == [], path


def test_a_read_only_file_is_not_replaced(small_fit, tmp_path, monkeypatch):
    (path := tmp_path / "published").write_text("original")
    monkeypatch.setattr(atomic.os, "access", lambda checked, mode: checked != path)  # root may write to any file
    with pytest.raises(PermissionError, match="the file is read-only"):
        small_fit.save(path)
    assert path.read_text() == "original"


@pytest.mark.parametrize("option", ["--save=~/01_data.pdf", "--report=link", "--save=hard", "--figures=."])
def test_no_spelling_of_an_output_overwrites_the_input(tmp_path, monkeypatch, capsys, option):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    simulate_groups().to_csv("01_data.pdf")
    Path("link").symlink_to("01_data.pdf")
    Path("hard").hardlink_to("01_data.pdf")
    assert main(["fit", "01_data.pdf", "y ~ x", option]) == 2
    assert "would overwrite" in capsys.readouterr().err


def test_sigterm_during_a_write_keeps_the_old_file_and_removes_the_temporary_one(tmp_path, monkeypatch):
    simulate_groups().to_csv(tmp_path / "data.csv")
    (path := tmp_path / "fit").write_text("original")
    monkeypatch.setattr(atomic.os, "fsync", lambda _: signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None))
    with pytest.raises(SystemExit, match="143"):
        main(["fit", str(tmp_path / "data.csv"), "y ~ x", "--save", str(path)])
    assert (sorted(os.listdir(tmp_path)), path.read_text()) == (["data.csv", "fit"], "original")


@pytest.mark.parametrize("value", [float("nan"), "8", 0, True])
def test_an_invalid_memory_limit_is_refused(value):
    with pytest.raises(ValueError, match="max_memory_gb"):
        gj.Control(max_memory_gb=value)


def test_an_unknown_option_names_no_internal_function(small_fit):
    for call in (small_fit.predict, small_fit.coefficients, lambda **options: gj.screen("y ~ x", None, **options)):
        with pytest.raises(TypeError, match=r"^There is no option 'level'"):
            call(level=0.9)
