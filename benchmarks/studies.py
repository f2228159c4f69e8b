"""Simulation studies of the defaults: python benchmarks/studies.py STUDY [DATA_SETS].

penalty  Sparse presences: do the default's loadings stay finite, and its correlations beat plain ML's?
laplace  The same, under Laplace's approximation alone.
strength The same data and approximation, under other limits and strengths of the penalty.
large    With 1,000 sites, is the default plain maximum likelihood?
starts   Sparse counts: is the default as good as the best of 30 random starts?
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import gllvmjax as gj
from gllvmjax.optimise import penalty


def until_every_species_varies(draw):
    """Redraw the constant columns, so that the data sets have few shapes and so compile seldom."""
    y = draw()
    while (constant := np.ptp(y, axis=0) == 0).any():
        y[:, constant] = draw()[:, constant]
    return y


def presences(rng, n_sites):
    n_species = rng.choice([8, 14, 20])
    loadings = rng.normal(size=(n_species, 2))
    chance = expit(rng.normal(0, 0.7, n_species) + rng.normal(size=(n_sites, 2)) @ loadings.T)
    return until_every_species_varies(lambda: rng.binomial(1, chance)), loadings


def counts(rng):
    n_sites, n_species, rank = rng.choice([30, 60, 90]), rng.choice([10, 30, 60]), int(rng.choice([2, 3]))
    loadings = rng.normal(0, 0.8, (n_species, rank))
    mean = np.exp(rng.normal(0, 1.5, n_species).clip(-3, 3) + rng.normal(size=(n_sites, rank)) @ loadings.T)
    size = np.exp(rng.normal(0.5, 0.8, n_species))
    return until_every_species_varies(lambda: rng.negative_binomial(size, size / (size + mean))), rank


def correlations(loadings, link_variance):
    sigma = loadings @ loadings.T + link_variance * np.eye(len(loadings))
    return (sigma / np.sqrt(np.outer(*[np.diag(sigma)] * 2)))[np.triu_indices(len(sigma), 1)]


def compare_with_plain(rng, n_sites, integration="auto"):
    y, truth = presences(rng, n_sites)
    fits = {"default": gj.gllvm(y, family="binomial()", integration=integration)}
    fits["plain"] = gj.gllvm(y, family="binomial()", integration=integration, prior=None)
    found = {"penalised": bool(fits["default"].penalized), "same": abs(fits["default"].llf - fits["plain"].llf) < 0.01}
    found["by quadrature"] = fits["default"].integration == "quadrature"
    for name, fit in fits.items():
        loadings = fit.loadings(wide=True).to_numpy()
        norm = np.linalg.norm(loadings, axis=1).max()
        found |= {
            f"{name}: largest norm": norm,
            f"{name}: a norm above 8": norm > 8,
            f"{name}: converged": fit.converged,
        }
        for scale, link_variance in (("latent", 0), ("liability", np.pi**2 / 3)):
            error = correlations(loadings, link_variance) - correlations(truth, link_variance)
            found[f"{name}: RMSE of {scale} correlations"] = np.sqrt(np.mean(error**2))
    return found


def compare_strengths(rng):
    (y, truth), found = presences(rng, rng.choice([60, 80, 100])), {}
    for penalty.RUNAWAY_SD, penalty.LOADING_SD in [(8, 1), (8, 2), (8, 4), (4, 2)]:
        loadings = gj.gllvm(y, family="binomial()", integration="laplace").loadings(wide=True).to_numpy()
        rule, error = (
            f"limit {penalty.RUNAWAY_SD}, SD {penalty.LOADING_SD}",
            np.subtract(*(correlations(each, np.pi**2 / 3) for each in (loadings, truth))),
        )
        found |= {
            f"{rule}: RMSE": np.sqrt(np.mean(error**2)),
            f"{rule}: largest norm": np.linalg.norm(loadings, axis=1).max(),
        }
    return found


def compare_with_restarts(rng):
    y, rank = counts(rng)
    default, thorough = (
        gj.gllvm(y, family="nbinom2", num_lv=rank, integration="laplace", control=control)
        for control in (None, gj.Control(n_starts=31, seed=1))
    )
    return {
        "within 0.01": default.llf > thorough.llf - 0.01,
        "shortfall": max(thorough.llf - default.llf, 0),
        "penalised": bool(default.penalized),
        "converged": default.converged,
        "starts": len(default.optimum.start_values),
    }


STUDIES = {
    "penalty": lambda rng: compare_with_plain(rng, rng.choice([60, 80, 100])),
    "laplace": lambda rng: compare_with_plain(rng, rng.choice([60, 80, 100]), "laplace"),
    "strength": compare_strengths,
    "large": lambda rng: compare_with_plain(rng, 1000),
    "starts": compare_with_restarts,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", gj.FitWarning)
    name, n = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 200
    results = pd.DataFrame([STUDIES[name](np.random.default_rng(seed)) for seed in range(n)]).astype(float)
    print(f"{name}, {n} data sets\n{results.agg(['mean', 'max']).T.round(4).to_string()}")
