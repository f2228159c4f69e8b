"""Time large pedigrees, trees and fields, or measure the spatial approximation.

python benchmarks/related.py [CASE ...] runs each case in a fresh process. `accuracy` and `binary` are studies.
"""

import os
import resource
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, optimize, spatial, special

import gllvmjax as gj


def pedigree(n=100_000, generations=10, sires=100):
    """In each generation the males are a few sires, and half of all are dams."""
    rng, size = np.random.default_rng(0), n // generations
    root = np.linalg.cholesky([[1, 0.5], [0.5, 1]])
    parents, values = np.zeros((n, 2), dtype=int), rng.normal(size=(n, 2)) @ root.T
    for start in range(size, n, size):
        own = slice(start, start + size)
        parents[own] = start - size + 1 + rng.integers([0, size // 2], [sires, size], (size, 2))
        values[own] = values[parents[own] - 1].mean(axis=1) + values[own] / np.sqrt(2)
    data = pd.DataFrame(values + rng.normal(size=(n, 2)), columns=["a", "b"]).assign(id=np.arange(1, n + 1))
    context = {"ped": pd.DataFrame(np.column_stack([data["id"], parents]))}
    return "traits(a, b) ~ 1 + animal_dep(1 | id, pedigree = ped) + dep(1 | _row)", data, "gaussian", context


def tree(n=5000, n_traits=6):
    """Tips split at random, as under a constant rate of speciation."""
    rng = np.random.default_rng(0)
    clades, values, now = [(f"s{k}", [k], 0.0) for k in range(n)], np.zeros((n, n_traits)), 0.0
    root = np.linalg.cholesky(0.5 + 0.5 * np.eye(n_traits))
    while len(clades) > 1:
        now += rng.exponential(1 / len(clades))
        joined = [clades.pop(rng.integers(len(clades))) for _ in range(2)]
        for _, tips, age in joined:
            values[tips] += root @ rng.normal(0, np.sqrt(now - age), n_traits)
        text = ",".join(f"{text}:{now - age:.8g}" for text, _, age in joined)
        clades.append((f"({text})", joined[0][1] + joined[1][1], now))
    data = pd.DataFrame(values / np.sqrt(now) + 0.5 * rng.normal(size=values.shape)).add_prefix("t")
    formula = f"traits(t0:t{n_traits - 1}) ~ 1 + phylo_dep(1 | species, tree = tree)"
    return formula, data.assign(species=[f"s{k}" for k in range(n)]), "gaussian", {"tree": clades[0][0] + ";"}


def field(places, reach, nu, rng, n_waves=2000):
    """A sum of waves whose frequencies are drawn from the Matérn spectrum."""
    frequencies = rng.normal(size=(2, n_waves)) * np.sqrt(8 * nu / rng.chisquare(2 * nu, n_waves)) / reach
    phases = rng.uniform(0, 2 * np.pi, n_waves)
    parts = np.array_split(places, len(places) // 2000 + 1)
    return np.concatenate([np.cos(part @ frequencies + phases).sum(axis=1) for part in parts]) * np.sqrt(2 / n_waves)


def survey(n, term="spatial_latent(1 | site, coords = c(east, north), d = 2)"):
    rng = np.random.default_rng(0)
    places = rng.random((n, 2))
    scores = np.column_stack([field(places, 0.2, 1, rng) for _ in range(2 if "latent" in term else 10)])
    eta = 0.5 + scores @ (rng.normal(0, 0.5, (2, 10)) if "latent" in term else 0.7 * np.eye(10))
    data = pd.DataFrame(rng.poisson(np.exp(eta))).add_prefix("s")
    return (
        f"traits(s0:s9) ~ 1 + {term}",
        data.assign(site=range(n), east=places[:, 0], north=places[:, 1]),
        "poisson",
        {},
    )


CASES = {"pedigree": pedigree, "tree": tree}
CASES |= {f"sites_{n}": partial(survey, n) for n in (2500, 5000, 10_000, 20_000)}
CASES["sites_10000_indep"] = partial(survey, 10_000, "spatial_indep(1 | site, coords = c(east, north))")


def time_case(name):
    formula, data, family, context = CASES[name]()
    start = time.perf_counter()
    fit = gj.fit(formula, data, family, context=context)
    assert fit.converged
    assert fit.coefficients()["se"].notna().all()
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"| `{name}` | {seconds:.1f} s | {fit.optimum.evaluations} | {peak:.2f} GB |", flush=True)


def exact_deviance(logs, distance, nu, y, total=None):
    """At the logarithms of the range and of the residual over the spatial variance. Otherwise at its best."""
    x = np.sqrt(8 * nu) * np.linspace(1e-9, 1.5**0.5, 3000) ** 2 / np.exp(logs[0])
    correlation = 2 ** (1 - nu) / special.gamma(nu) * x**nu * special.kv(nu, x)
    matrix = np.interp(np.sqrt(distance), np.linspace(0, 1.5**0.5, 3000), correlation) + np.exp(logs[1]) * np.eye(
        len(y)
    )
    lower = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
    ones, white = linalg.solve_triangular(lower, np.column_stack([np.ones(len(y)), y]), lower=True).T
    squares = white @ white - (ones @ white) ** 2 / (ones @ ones)
    total = total or squares / len(y)
    return np.log(lower.diagonal()).sum() + (len(y) * np.log(2 * np.pi * total) + squares / total) / 2


def accuracy(n=2000, knots=300):
    """The knots are the share of the sites that the default takes of 10,000."""
    print("| ν | range | range found (exact) | variance found (exact) | loss | error of the log-likelihood |")
    print("|---|---|---|---|---|---|")
    for nu, reach in [(nu, reach) for nu in (0.5, 1, 2.5) for reach in (0.05, 0.3)]:
        rng = np.random.default_rng(1)
        data = pd.DataFrame(places := rng.random((n, 2)), columns=["east", "north"])
        y = field(places, reach, nu, rng) + 0.5 * rng.normal(size=n)
        formula = f"y ~ spatial_indep(1 | _row, coords = c(east, north), nu = {nu}, knots = {knots})"
        fit = gj.fit(formula, data.assign(y=y))
        variance, residual = (fit.sigma(level).iloc[0, 0] for level in fit.levels)
        found, rest = (
            np.log([fit.source_parameters("wald")["estimate"][0], residual / variance]),
            (spatial.distance_matrix(places, places), nu, y),
        )
        best = optimize.minimize(
            exact_deviance, found, rest, "COBYQA", options={"initial_tr_radius": 0.1, "final_tr_radius": 2e-3}
        )
        here = exact_deviance(found, *rest, variance)
        exact = optimize.minimize_scalar(
            lambda v, x=best.x, rest=rest: exact_deviance(x, *rest, v), bounds=(0.2, 4), options={"xatol": 5e-3}
        ).x
        ranges, variances = f"{np.exp(found[0]):.3f} ({np.exp(best.x[0]):.3f})", f"{variance:.2f} ({exact:.2f})"
        print(f"| {nu} | {reach} | {ranges} | {variances} | {here - best.fun:.2f} | {fit.llf + here:.1f} |", flush=True)


def binary(n_studies=60):
    """A threshold trait of heritability one half, with one record each of 1,500 animals."""
    _, data, _, context = pedigree(1500, 5, 30)
    formula, family, truth = (
        "y ~ 1 + animal_indep(id)",
        "binomial(link='probit')",
        {"sigma": {"animal": 1}, "coefficients": {"Intercept": -0.7}},
    )
    for integration in ("laplace", "auto"):
        studies = (gj.simulate(formula, data[["id"]], truth, family, context=context, seed=k) for k in range(n_studies))
        found = pd.concat(
            gj.fit(formula, study, family, context=context, integration=integration).heritability() for study in studies
        )
        covered = (found["lower"] < 0.5) & (found["upper"] > 0.5)
        print(
            f"{integration}: mean {found['estimate'].mean():.3f} ± {found['estimate'].sem():.3f}, "
            f"{covered.sum()} of {n_studies} covered"
        )


if __name__ == "__main__":
    if sys.argv[1:] in (["accuracy"], ["binary"]):
        {"accuracy": accuracy, "binary": binary}[sys.argv[1]]()
    elif len(sys.argv) == 2:
        time_case(sys.argv[1])
    else:
        print("| case | first fit | evaluations | peak memory |\n|---|---|---|---|", flush=True)
        for name in sys.argv[1:] or CASES:
            subprocess.run([sys.executable, __file__, name], check=True, env=os.environ | {"GLLVMJAX_CACHE": "off"})
