"""Simulated learning curves with known spirals, and their likelihood by brute force."""

import numpy as np
import pandas as pd
from scipy import special, stats

FORMULA = "score ~ trial | person"
TRIALS = np.arange(1, 13)
GROUPS = ("entity", "incremental")


def positive(mean, sd):
    return stats.truncnorm(-mean / sd, np.inf, mean, sd)


def simulate(
    seed, n=28, shares=(0.62, 0.18), rates=(2.0, 2.0), curve=lambda t: t, df=None, slope=0.0, rate_sd=1.0, trials=TRIALS
):
    """A row for each person and trial, with the truth in `spirals` and `expected`. Groups alternate."""
    rng = np.random.default_rng(seed)
    group, belief = np.arange(n) % 2, rng.standard_normal(n)
    spirals = rng.random(n) < special.expit(special.logit(np.take(shares, group)) + slope * belief)
    cut = np.where(spirals, rng.choice(trials[:-2], n), trials[-1])
    start, rise, fall = (
        rng.normal(101.5, 5, n),
        positive(np.take(rates, group), rate_sd).rvs(n, rng),
        positive(2.4, 1.2).rvs(n, rng),
    )
    who, trial = np.repeat(np.arange(n), len(trials)), np.tile(trials, n)
    before = curve(np.minimum(trial, cut[who]))
    expected = start[who] + rise[who] * before - fall[who] * (curve(trial) - before)
    noise = 4 * rng.standard_normal(len(who)) if df is None else 3 * rng.standard_t(df, len(who))
    people = pd.DataFrame(
        {"person": np.arange(n) + 1, "theory": np.take(GROUPS, group), "belief": belief, "spirals": spirals}
    )
    return people.iloc[who].reset_index(drop=True).assign(trial=trial, score=expected + noise, expected=expected)


def on_a_grid(rows, params, errors, n_nodes=56):
    """For one person: the joint density of the scores and each cut, the last being none, and the mean curve.

    `params` are a fit's `paper_params`, and `errors` is the log-density of a standardised residual.
    """
    group, y, time = rows["theory"].iloc[0], rows["score"].to_numpy(), rows["trial"].to_numpy(dtype=float)
    if "steepness" in params:
        time = TRIALS[-1] * special.expit(params["steepness"] * (time - params["midpoint"]))
    priors = (
        stats.norm(params["mu_a"], params["tau_a"]),
        positive(params[f"mu_b[{group}]"], params["tau_b"]),
        positive(-params["mu_d"], params["tau_d"]),
    )
    nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
    ends = [prior.ppf([1e-7, 1 - 1e-7]) for prior in priors]
    a, b, d = axes = [low + (high - low) * (nodes + 1) / 2 for low, high in ends]
    masses = [prior.pdf(x) * weights * np.ptp(end) / 2 for prior, x, end in zip(priors, axes, ends, strict=True)]
    mass, share = np.einsum("i,j,k", *masses), special.expit(params[f"delta[{group}]"])
    joint, curve = [], 0
    for cut in (*time[:-2], time[-1]):
        mean = (
            a[:, None, None, None] + b[:, None, None] * np.minimum(time, cut) - d[:, None] * np.maximum(time - cut, 0)
        )
        density = mass * np.exp(errors((y - mean) / params["sigma"]).sum(axis=-1)) / params["sigma"] ** len(y)
        density *= 1 - share if cut == time[-1] else share / (len(y) - 2)
        joint.append(density.sum())
        curve = curve + np.tensordot(density, mean, 3)
    return np.array(joint), curve / sum(joint)
