"""Time all that users call, on a small study, on ten times its rows, traits and levels in turn, and on a large one.

python benchmarks/features.py [KIND ...] prints a table for each of gaussian, poisson, animal, spiral and start.
Each study has a fresh process and no cache on disk. It needs Linux, and for the peer's times Rscript with glmmTMB.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd

PATIENCE = 20  # seconds for one call
PEERS_PATIENCE = 40  # for all of its calls
SIZES = {"small": (80, 4, 5), "rows": (80, 40, 5), "traits": (80, 4, 50), "levels": (800, 4, 5), "large": (3000, 6, 10)}
OF_SPIRALS = {"small": (28, 12), "rows": (28, 120), "levels": (280, 12), "large": (1000, 24)}
WITH_PEER = ("gaussian", "poisson")
ENVIRONMENT = os.environ | {"GLLVMJAX_CACHE": "off", "MPLBACKEND": "Agg"}


def timed(work, *arguments):
    """Seconds, or infinity past the patience; and the result."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(PATIENCE)
    start = time.perf_counter()
    try:
        result = work(*arguments)
    except KeyboardInterrupt:
        return float("inf"), None
    finally:
        signal.alarm(0)
    return time.perf_counter() - start, result


def peak_since_last():
    """In GB."""
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6
    Path("/proc/self/clear_refs").write_text("5")
    return peak


def measure(kind, size, folder):
    """Each call gets a result of its own, so that none gains from the tables that another has kept."""
    from calls import on_mixed_model, on_spirals

    warnings.simplefilter("ignore")
    on_study, sizes = (on_spirals, OF_SPIRALS) if kind == "spiral" else (on_mixed_model, SIZES)
    fit = None
    for name, call in on_study(kind, sizes[size], Path(folder)).items():
        first, result = timed(call, fit and type(fit)(fit._fitted))
        is_quick = first < PATIENCE / 8 and name != "command line"
        again = timed(call, fit and type(fit)(fit._fitted))[0] if is_quick else None
        print(json.dumps({"call": name, "first": first, "again": again, "peak": peak_since_last()}), flush=True)
        fit = fit or result or call(None)


def rows_of(*command, **options):
    try:
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout
    except subprocess.TimeoutExpired as late:
        printed = late.stdout or b'{"call": "fit", "peer": Infinity}'
    return pd.DataFrame(map(json.loads, printed.splitlines())).set_index("call")


def study(kind, size):
    with tempfile.TemporaryDirectory() as folder:
        rows = rows_of(sys.executable, __file__, "--one", kind, size, folder, env=ENVIRONMENT)
        if kind not in WITH_PEER or not shutil.which("Rscript"):
            return rows
        peer = "Rscript", Path(__file__).with_name("calls.R"), Path(folder, "data.csv"), kind
        return rows.join(rows_of(*peer, env=ENVIRONMENT | {"OPENBLAS_NUM_THREADS": "1"}, timeout=PEERS_PATIENCE))


def cell(row):
    def seconds(value, most):
        return f"> {most}" if value > most else f"{value:.{2 if value < 1 else 1 if value < 10 else 0}f}"

    text = seconds(row["first"], PATIENCE) + (f", {seconds(row['again'], PATIENCE)}" if pd.notna(row["again"]) else "")
    return text + (f" ({seconds(row['peer'], PEERS_PATIENCE)})" if pd.notna(row.get("peer")) else "")


def print_table(kind):
    studies = {size: study(kind, size) for size in (OF_SPIRALS if kind == "spiral" else SIZES)}
    table = pd.DataFrame({size: rows.apply(cell, axis=1) for size, rows in studies.items()})
    peaks = pd.DataFrame({size: rows["peak"] for size, rows in studies.items()}).drop("command line")
    table["GB"] = peaks["small"].map("{:.1f}".format) + " to " + peaks.max(axis=1).map("{:.1f}".format)
    print(f"\n| {' | '.join([kind, *table])} |\n" + "|---" * (table.shape[1] + 1) + "|")
    for name, row in table.fillna("").iterrows():
        print(f"| {' | '.join([name, *row])} |", flush=True)


def print_starts():
    starts = {"import pandas": "import pandas", "import gllvmjax": "import gllvmjax"}
    starts["gllvmjax --help"] = "from gllvmjax_cli import main; main(['--help'])"
    for name, code in starts.items():
        runs = [timed(subprocess.check_output, [sys.executable, "-c", code])[0] for _ in range(5)]
        print(f"{name}: {pd.Series(runs).median():.2f} s, as a whole process")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        measure(*sys.argv[2:])
    else:
        for kind in sys.argv[1:] or (*WITH_PEER, "animal", "spiral", "start"):
            print_starts() if kind == "start" else print_table(kind)
