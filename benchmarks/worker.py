"""Times one case in a fresh process: python worker.py gllvmjax|GPBoost CASE FILE."""

import json
import resource
import statistics
import sys
import time

import pandas as pd
from cases import CASES


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def time_gllvmjax(case, data):
    importing, gj = timed(lambda: __import__("gllvmjax"))

    def fitted():
        return gj.fit(case.formula, data, case.family, reml=case.reml, scale=case.scale)

    def run():
        fit = fitted()
        assert fit.converged
        assert fit.coefficients()["se"].notna().all()
        return fit.llf

    first, llf = timed(run)
    again = statistics.median(timed(run)[0] for _ in range(3)) if case.again else None
    bootstrap = timed(lambda: fitted().repeatability(method="bootstrap", progress=False))[0] if case.bootstrap else None
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "import": importing,
        "first": first,
        "again": again,
        "bootstrap": bootstrap,
        "llf": llf,
        "peak_gb": peak / 1e9,
    }


def time_gpboost(data):
    import gpboost

    def run():
        model = gpboost.GPModel(group_data=data["g"].to_numpy(), likelihood="gaussian")
        model.fit(y=data["y"].to_numpy(), X=data[["x"]].assign(one=1.0).to_numpy())
        model.get_coef(std_err=True)
        return -model.get_current_neg_log_likelihood()

    runs = [timed(run) for _ in range(3)]
    return {"seconds": statistics.median(seconds for seconds, _ in runs), "llf": runs[0][1]}


if __name__ == "__main__":
    package, name, path = sys.argv[1:]
    table = pd.read_csv(path)
    print(json.dumps(time_gpboost(table) if package == "GPBoost" else time_gllvmjax(CASES[name], table)))
