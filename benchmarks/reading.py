"""Time `gj.read` beside `pandas.read_csv`, and compare the growth of their peak memory. Each runs in a new process.

python benchmarks/reading.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

WORKER = """
import sys, time
import gllvmjax as gj, pandas as pd
def get_peak_mb():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) / 1e3
read = gj.read if sys.argv[1] == "gj" else lambda path: pd.read_csv(path, sep=sys.argv[3], decimal=sys.argv[4])
baseline_mb, start = get_peak_mb(), time.perf_counter()
read(sys.argv[2])
print(time.perf_counter() - start, get_peak_mb() - baseline_mb)
"""


def simulate_tables():
    rng, row_count = np.random.default_rng(0), 1_500_000
    measurements = pd.DataFrame(rng.normal(size=(450_000, 20)).round(8)).add_prefix("y")
    yield "20 measurements", measurements, ",", "."
    yield "the same with decimal commas", measurements, ";", ","
    counts = pd.DataFrame(rng.poisson(3, (100_000, 200))).add_prefix("sp")
    yield "counts of 200 species", counts, ",", "."
    yield "the same with 10% missing", counts.astype("Int64").mask(rng.random(counts.shape) < 0.1), ",", "."
    long = {
        "individual": [f"id{number}" for number in rng.integers(100_000, size=row_count)],
        "date": rng.choice(pd.date_range("2020", periods=900).strftime("%Y-%m-%d"), row_count),
        "trait": rng.choice(["boldness", "activity", "exploration"], row_count),
        "mass": rng.gamma(20, 1, row_count).round(1),
        "value": rng.normal(size=row_count),
    }
    yield "long data with labels and dates", pd.DataFrame(long), ",", "."
    yield "2,000 sites by 5,000 species", pd.DataFrame(rng.poisson(1, (2000, 5000))).add_prefix("sp"), ",", "."


def measure_reader(*arguments):
    """Return the median seconds and megabytes of three runs."""
    runs = [subprocess.check_output([sys.executable, "-c", WORKER, *arguments], text=True).split() for _ in range(3)]
    return np.median(np.array(runs, dtype=float), axis=0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for name, table, sep, decimal in simulate_tables():
            table.to_csv(path, index=False, sep=sep, decimal=decimal)
            ours, theirs = (measure_reader(reader, path, sep, decimal) for reader in ("gj", "pandas"))
            print(
                f"| {name} | {path.stat().st_size / 1e6:.0f} MB | {ours[0]:.2f} s ({ours[0] / theirs[0]:.1f}×) "
                f"| {ours[1]:.0f} MB ({ours[1] / theirs[1]:.1f}×) |",
                flush=True,
            )
