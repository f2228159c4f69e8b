"""Run as a script: inputs past each stated limit, under caps on memory and time. Prints what each one met."""

import json
import resource
import signal
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

import gllvmjax as gj

HEADROOM = 2**30  # bytes of address space, beyond what the imports and the data take
SECONDS = 30


def cases(folder):
    rng = np.random.default_rng(0)
    names = [f"x{k}" for k in range(60)]
    small = pd.DataFrame(rng.normal(size=(50, 61)), columns=["y", *names]).assign(g=np.arange(50) % 10)
    wide = pd.DataFrame(rng.poisson(3, (40, 3000))).add_prefix("s").assign(g=np.arange(40) % 10)
    tall = pd.DataFrame({name: rng.integers(30_000, size=200_000) for name in "abc"}).assign(y=rng.random(200_000))
    with zipfile.ZipFile(folder / "huge", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("fit.json", "{}")
        archive.writestr("arrays/0", "")
        archive.getinfo("arrays/0").file_size = 10**11
    total = " + ".join(names)
    formulas = {
        "length": ("y ~ " + "x1 + " * 2_000_000 + "x1", small),
        "brackets": ("y ~ " + "(" * 90_000 + "x1" + ")" * 90_000, small),
        "calls": ("y ~ " + "log(" * 30_000 + "x1" + ")" * 30_000, small),
        "signs": ("y ~ I(" + "-" * 190_000 + "x1)", small),
        "powers": ("y ~ I(" + "x1^" * 60_000 + "2)", small),
        "products": ("y ~ " + " * ".join(names), small),
        "expansion": (f"y ~ ({total})^30", small),
        "crossing": (f"y ~ ({total}):({total}):({total}):({total})", small),
        "slopes": (f"y ~ (({total})^9 | g)", small),
        "tiers": ("y ~ " + " + ".join(f"({name} | g)" for name in names), small),
        "degree": ("y ~ poly(x1, 1e9)", small),
        "unstructured": ("traits(s0:s2999) ~ dep(1 | g)", wide),
        "rank": ("traits(s0:s2999) ~ latent(1 | g, d = 2000)", wide),
        "factor": ("y ~ factor(a)", tall),
        "interaction": ("y ~ factor(a):factor(b)", tall),
        "long": ("y ~ 0 + trait + (1 | b)", tall.rename(columns={"a": "trait"})),
    }
    found = {name: lambda own=own: gj.fit(*own) for name, own in formulas.items()}
    return found | {
        "counts": lambda: gj.fit(*formulas["unstructured"], "poisson"),
        "file": lambda: gj.load(folder / "huge"),
    }


if __name__ == "__main__":
    attempts, met = cases(Path(sys.argv[1])), {}
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + HEADROOM, in_use + HEADROOM))
    for name, attempt in attempts.items():
        signal.alarm(SECONDS)
        start = time.process_time()
        try:
            attempt()
        except (gj.FormulaError, gj.DataError) as refusal:
            met[name] = str(refusal)[:300], time.process_time() - start
        else:
            met[name] = "", time.process_time() - start
    print(json.dumps(met, indent=1))
