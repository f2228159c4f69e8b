"""Time gj.spiral, and test it on simulated studies: python benchmarks/spirals.py STUDY [DATA_SETS [PEOPLE]].

speed        First fits and posteriors, each in a fresh process: the median of DATA_SETS runs. It takes minutes.
calibration  Of people's probabilities and bands, and the coverage of groups' intervals.
posterior    The same under sample(), with one short chain.
none         What it says of data without spirals.
baseline     How often equal learning rates seem to differ, with and without spirals in the model.
outlier      The probability of a spiral after one low last score, under normal and Student errors.
sensitivity  The reweighted probabilities, beside those from sampling under each prior.
"""

import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import gllvmjax as gj

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.spirals import FORMULA, positive, simulate

TRUTH = {"p_spiral": np.array([0.62, 0.18]), "learning_rate": positive(2.0, 1.0).mean()}
TIMED = {  # people, errors, and whether to sample
    "fit": (200, "normal", False),
    "posterior": (28, "normal", True),
    "student_fit": (28, "student", False),
}


def fitted(data, **options):
    return gj.spiral(FORMULA, data, by="theory", control=gj.Control(progress=False), **options)


def time_once(name):
    """From the DataFrame to standard errors, or to checked draws. Imports are left out."""
    n, errors, sampled = TIMED[name]
    data = simulate(1, n)
    if sampled:
        import arviz  # noqa: F401
        import blackjax  # noqa: F401
    for _ in range(2):
        start = time.perf_counter()
        fit = fitted(data, errors=errors)
        (fit.sample() if sampled else fit).parameters("auto" if sampled else "wald")
        assert fit.converged
        print(time.perf_counter() - start)


def speed(runs=3):
    os.environ["GLLVMJAX_CACHE"] = "off"
    for name in TIMED:
        times = [subprocess.check_output([sys.executable, __file__, "time", name]).split() for _ in range(runs)]
        first, again = np.median(np.array(times, dtype=float), axis=0)
        print(f"{name}: first {first:.2f} s, again {again:.2f} s", flush=True)


def calibration(n_sets=200, n=28, sampled=False):
    people, covered = [], []
    for seed in range(n_sets):
        data = simulate(seed, n)
        result = fitted(data).sample(draws=200, chains=1, warmup=80) if sampled else fitted(data)
        people.append(result.units().assign(spirals=data.groupby("person")["spirals"].first().to_numpy()))
        groups, curves = result.groups(), result.trajectories(range(1, 5))
        truth = data["expected"][: len(curves)]
        covered.append(
            {
                name: ((groups[f"{name}_lower"] <= value) & (value <= groups[f"{name}_upper"])).mean()
                for name, value in TRUTH.items()
            }
            | {
                "band": truth.between(curves["lower"], curves["upper"]).mean(),
                "fails": (result.health()["status"] == "FAIL").any(),
            }
        )
    people = pd.concat(people)
    bins = pd.cut(people["p_spiral"], [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1], include_lowest=True)
    print(
        people.groupby(bins).agg(n=("spirals", "size"), given=("p_spiral", "mean"), spiral=("spirals", "mean")).round(3)
    )
    print(pd.DataFrame(covered).mean().round(3))


def posterior(n_sets=100, n=28):
    calibration(n_sets, n, sampled=True)


def none(n_sets=200, n=28):
    fits = [fitted(simulate(seed, n, shares=(0, 0))) for seed in range(n_sets)]
    rows = [
        {
            "converged": fit.converged,
            "fails": (fit.health()["status"] == "FAIL").any(),
            "claims spirals": fit.evidence()["p"] < 0.05,
            "estimates none": not fit.units()["p_spiral"].any(),
            "people above 0.8": (fit.units()["p_spiral"] > 0.8).mean(),
        }
        for fit in fits
    ]
    print(pd.DataFrame(rows).mean().round(3))


def baseline(n_sets=200, n=28):
    rows = []
    for seed in range(n_sets):
        data = simulate(seed, n)
        plain = gj.fit("score ~ trial + trial:theory + (1 + trial | person)", data, reml=True).coefficients()
        differs = fitted(data).contrasts().set_index("quantity")["p"] < 0.05
        rows.append({"rates differ, without spirals": plain["p"].iloc[-1] < 0.05, **differs.add_suffix(" differs")})
    print(pd.DataFrame(rows).mean().round(3))


def outlier(n_sets=10, n=28):
    """Of a typical learner who does not spiral, the last score is put six SDs below their line."""
    rows = []
    for seed in range(n_sets):
        data = simulate(seed, n)
        gain = data[~data["spirals"]].groupby("person")["expected"].agg(np.ptp)
        person = (gain - gain.median()).abs().idxmin()
        low = data.assign(
            score=data["score"].mask((data["person"] == person) & (data["trial"] == 12), data["expected"] - 24)
        )
        fits = {"untouched": fitted(data), "normal": fitted(low), "student": fitted(low, errors="student")}
        rows.append({name: fit.units()["p_spiral"][person - 1] for name, fit in fits.items()})
    print(pd.DataFrame(rows).round(3), pd.DataFrame(rows).median().round(3), sep="\n")


def sensitivity():
    fit = fitted(simulate(3))
    table = fit.sample().sensitivity([0.01, 0.1, 1, 20])
    again = [fit.sample(delta_variance=variance).contrasts()["probability"][0] for variance in table["variance"]]
    print(table.assign(sampled_again=again))


if __name__ == "__main__":
    warnings.simplefilter("ignore", gj.FitWarning)
    studies = {study.__name__: study for study in (speed, calibration, posterior, none, baseline, outlier, sensitivity)}
    if sys.argv[1:2] == ["time"]:
        time_once(sys.argv[2])
    elif sys.argv[1:2] and sys.argv[1] in studies:
        studies[sys.argv[1]](*map(int, sys.argv[2:]))
    else:
        sys.exit(__doc__)
