"""Do the intervals cover, and are the defaults right? python benchmarks/calibration.py STUDY DESIGN [DATA_SETS].

coverage   Of Wald, profile and default intervals, and how often health() warns. DESIGN is one of WELL_SPECIFIED.
repeatability  The default interval for repeatability alone, which is much quicker.
bootstrap  Of percentile intervals from 199 refits.
ranks      How often select_rank finds the true ranks.
failures   How many gross errors in Σ health() warns of. DESIGN is one of FRAGILE.
bias       The SD of binary traits with three repeats, where the truth is 2. DESIGN is one of FEW_REPEATS.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from designs import COUNTS, FOUR, PRESENCES, SYNDROMES, WELL_SPECIFIED, Study, low_rank, ranks
from scipy.special import expit

import gllvmjax as gj

QUIET = gj.Control(progress=False)
# Valid optima on a boundary, the rotation convention, and the two verdicts, which only repeat other rows.
NOTES = ("boundary", "collapsed_psi", "dispersion_limit", "rotation", "point_estimates", "wald_inference")
WEAK = {"id": low_rank([0.6, 0.5, -0.4, 0.4, 0.3, 0], 0.1)}
FRAGILE = {
    "small": Study(10, 2, {"id": FOUR["id"] / 4, "occasion": FOUR["occasion"]}, "dep(1 | id) + dep(1 | occasion)"),
    "small_over_ranked": Study(20, 2, {**SYNDROMES, "id": SYNDROMES["id"] / 4}, ranks(3, 2)),
    "sparse_counts": Study(40, 2, {"id": COUNTS["id"]}, ranks(1), "poisson", intercept=-1.5),
    "small_binary": Study(30, 3, PRESENCES, ranks(1), "binomial"),
    "sparse_binary": Study(60, 3, PRESENCES, ranks(1), "binomial", intercept=-2.5),
    "over_ranked_binary": Study(60, 4, WEAK, "latent(1 | id, d = 2, unique = FALSE)", "binomial"),
    "binary_ordination": Study(100, 1, {"id": low_rank([1.1, 0.9, -0.8, 0.7] * 2, 0)}, ranks(2), "binomial"),
}
FEW_REPEATS = {
    "one_trait": Study(200, 3, {"id": np.array([[4.0]])}, "(1 | id)", "binomial"),
    "four_traits": Study(200, 3, {"id": low_rank([1.2] * 4, 2.56)}, ranks(1), "binomial"),
    "two_tiers": Study(200, 3, {"id": low_rank([1.2] * 4, 2.56), "occasion": np.ones((4, 4))}, ranks(1, 1), "binomial"),
    "crossed": Study(200, 3, {"id": np.array([[4.0]])}, "(1 | id) + (1 | observer)", "binomial"),
}


def warned(fit):
    health = fit.health()
    return [name for name in health["component"][health["status"] != "PASS"] if not name.startswith(NOTES)]


def covered(study, fit, methods, **options):
    """A missing interval is a miss."""
    wanted = {"repeatability": (fit.repeatability, study.repeatability())}
    wanted |= {
        f"{name} correlations": (partial(fit.correlations, name), study.correlations(name)) for name in study.sigma
    }
    for kind, (table, truth) in wanted.items():
        tables = {}
        for method in methods:
            same = method == "profile" and (tables["auto"]["method"] == "profile").all()
            tables[method] = found = tables["auto"] if same else table(method=method, **options)
            for k, inside in enumerate((found["lower"] <= truth) & (truth <= found["upper"])):
                yield (kind, method, k), inside


def coverage(study, rng):
    fit = gj.fit(study.formula, study.draw(rng), study.family)
    with warnings.catch_warnings(record=True, action="always", category=gj.FitWarning) as caught:
        found = dict(covered(study, fit, ["auto", "wald", "profile"]))
    names = warned(fit)
    found |= {("share", "health warns", 0): bool(names), ("share", "by quadrature", 0): fit.integration != "laplace"}
    return found | {("share", "an interval warns", 0): bool(caught)} | {("warning", name, 0): True for name in names}


def repeatability(study, rng):
    found, truth = gj.fit(study.formula, study.draw(rng), study.family).repeatability(), study.repeatability()
    return {
        ("repeatability", "auto", k): inside
        for k, inside in enumerate((found["lower"] <= truth) & (truth <= found["upper"]))
    }


def bootstrap(study, rng):
    fit = gj.fit(study.formula, study.draw(rng), study.family, control=QUIET)
    return dict(covered(study, fit, ["bootstrap"], n_boot=199))


def chosen_ranks(study, rng):
    grid = {"id": range(4), "occasion": range(3)} if study.n_traits > 4 else dict.fromkeys(study.sigma, range(3))
    table = gj.select_rank(study.formula, study.draw(rng), study.family, d=grid, control=QUIET).query("converged")
    choices = {name: table.filter(like="d_").loc[table[name].idxmin()] for name in ("bic", "bic_units")}
    return {(name, str(tuple(ranks)), 0): True for name, ranks in choices.items()}


def failures(study, rng):
    fit = gj.fit(study.formula, study.draw(rng), study.family, prior=None)
    if len(fit.traits) < study.n_traits:
        return {("share", "a constant trait", 0): True}
    gross = any(
        np.linalg.norm(fit.sigma(name) - sigma) > 2 * np.linalg.norm(sigma) for name, sigma in study.sigma.items()
    )
    return {("share", "gross", 0): gross, ("share", "gross and warned", 0): gross and bool(warned(fit))}


def bias(study, rng):
    data = study.draw(rng)
    if "observer" in study.terms:
        data["observer"] = rng.integers(0, 20, len(data))
        eta = rng.normal(0, 2, study.individuals)[data["id"]] + rng.normal(0, 0.7, 20)[data["observer"]]
        data["t0"] = rng.binomial(1, expit(eta))
    fits = {name: gj.fit(study.formula, data, study.family, integration=name) for name in ("auto", "laplace")}
    found = {("SD", name, k): sd for name, fit in fits.items() for k, sd in enumerate(np.diag(fit.sigma("id")) ** 0.5)}
    return found | {("share", f"{name}: warns of it", 0): "laplace_error" in warned(fit) for name, fit in fits.items()}


STUDIES = {
    "coverage": (coverage, WELL_SPECIFIED),
    "repeatability": (repeatability, WELL_SPECIFIED),
    "bootstrap": (bootstrap, WELL_SPECIFIED),
    "ranks": (chosen_ranks, WELL_SPECIFIED),
    "failures": (failures, FRAGILE),
    "bias": (bias, FEW_REPEATS),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", gj.FitWarning)
    (run, designs), name, n = STUDIES[sys.argv[1]], sys.argv[2], int(sys.argv[3]) if len(sys.argv) > 3 else 1000
    results = pd.DataFrame([run(designs[name], np.random.default_rng(seed)) for seed in range(n)]).astype(float)
    means = pd.Series(results.fillna(0).mean().to_numpy(), pd.MultiIndex.from_tuples(results.columns))
    summary = means.groupby(level=[0, 1], sort=False).agg(["mean", "min", "max"])
    print(f"{sys.argv[1]}, {name}, {n} data sets\n{summary.round(4).to_string()}")
