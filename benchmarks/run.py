"""Time gllvmjax beside glmmTMB, lme4 and GPBoost: python benchmarks/run.py [CASE ...].

Needs Rscript on the PATH, with glmmTMB and lme4, and the extra `bench`. Prints a Markdown table.
A case whose data or peer is missing is skipped, with the reason.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from cases import CASES, RECORDED

HERE = Path(__file__).resolve().parent


def output_of(*command, **environment):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise OSError(done.stderr.strip().splitlines()[-1])
    return json.loads(done.stdout.splitlines()[-1])


def time_peer(peer, name, path, unit):
    case = CASES[name]
    if (name, peer) in RECORDED:
        return {"seconds": RECORDED[name, peer] * unit["seconds"], "llf": -float("inf"), "recorded": True}
    if peer == "GPBoost":
        return output_of(sys.executable, HERE / "worker.py", peer, name, path)
    model = [*case.long[1:], case.family, *case.long[0]] if peer == "glmmTMB" else [case.formula]
    return output_of("Rscript", HERE / "peer.R", peer, path, case.reml, *model, OPENBLAS_NUM_THREADS="1")


def compare(seconds, target, peers):
    if target is None:
        return " | " if pd.isna(seconds) else f"{seconds:.3g} s | "
    peer, wanted = target
    ratio = peers[peer]["seconds"] / seconds
    measured = f"{1 / ratio:.2f} T ({1 / wanted:g} T)" if peer == "T" else f"{ratio:.1f}× {peer} ({wanted:g}×)"
    return f"{seconds:.3g} s | {measured}{'' if ratio >= wanted else ' **missed**'}"


def measure(name, folder, unit):
    case, path = CASES[name], folder / f"{name}.csv"
    case.data().to_csv(path, index=False)
    runs = []
    while len(runs) < (1 if runs and runs[0]["first"] > 30 else 3):
        runs.append(output_of(sys.executable, HERE / "worker.py", "gllvmjax", name, path, GLLVMJAX_CACHE="off"))
    ours = pd.DataFrame(runs, dtype=float).median()
    names = dict.fromkeys(target[0] for target in (case.first, case.again) if target and target[0] != "T")
    peers = {peer: time_peer(peer, name, path, unit) for peer in names}
    for peer, found in peers.items():
        assert ours["llf"] > found["llf"] - 0.01, f"{name}: {peer} found a better optimum"
    theirs = ", ".join(f"{peer} {found['seconds']:.3g} s{'†' * ('recorded' in found)}" for peer, found in peers.items())
    first, again = (compare(ours[key], getattr(case, key), peers | {"T": unit}) for key in ("first", "again"))
    print(f"| `{name}` | {theirs} | {first} | {again} | {ours['peak_gb']:.2f} GB |", flush=True)
    if name == "spiders":
        seconds = second_process(path, folder)
        print(f"| `spiders`, second process | {theirs} | {compare(seconds, ('glmmTMB', 2), peers)} | | | |", flush=True)
    return peers, ours


def second_process(path, folder):
    """The first fit of the spiders, after another process has fitted all but two of their sites."""
    worker, cache = (sys.executable, HERE / "worker.py", "gllvmjax", "spiders"), str(folder / "cache")
    pd.read_csv(path).iloc[2:].to_csv(folder / "similar.csv", index=False)
    output_of(*worker, folder / "similar.csv", GLLVMJAX_CACHE=cache)
    return pd.Series([output_of(*worker, path, GLLVMJAX_CACHE=cache)["first"] for _ in range(3)]).median()


def main(names):
    print("| case | peers | first | ratio (target) | again | ratio (target) | peak memory |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        peers, ours = measure("syndromes", Path(folder), None)
        for name in [name for name in names or CASES if name != "syndromes"]:
            try:
                measure(name, Path(folder), peers["glmmTMB"])
            except OSError as error:
                print(f"Skipped {name}: {error}", file=sys.stderr)
    unit = peers["glmmTMB"]["seconds"]
    print(f"\nT is {unit:.2f} s. Importing gllvmjax, after pandas, takes {ours['import']:.2f} s.")
    print(f"1,000 bootstrap refits take {ours['bootstrap']:.1f} s: {ours['bootstrap'] / unit:.1f} T (5 T).")


if __name__ == "__main__":
    main(sys.argv[1:])
