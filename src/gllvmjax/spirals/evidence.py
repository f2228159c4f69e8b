"""Does anyone spiral? A likelihood-ratio test against the same curves without spirals."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from gllvmjax.optimise.search import estimate_only
from gllvmjax.replicates import replicate
from gllvmjax.spirals.search import FittedSpiral

LEVEL = 0.05


class Evidence(NamedTuple):
    llf: float
    llf_without: float
    statistic: float
    df: int
    p: float
    method: str


def by_chi_square(fitted: FittedSpiral) -> Evidence:
    """Conservative: without spirals their probabilities are at a limit, and their decline means nothing."""
    layout, without = fitted.model.layout, -fitted.without_spirals.value
    statistic, df = max(2 * (fitted.llf - without), 0), 2 + layout.n_groups + layout.n_predictors
    return Evidence(fitted.llf, without, statistic, df, float(special.chdtrc(df, statistic)), "chi2")


def by_bootstrap(fitted: FittedSpiral, n_boot: int, seed: int, n_jobs: int | None, progress: bool) -> Evidence:
    found = by_chi_square(fitted)
    statistics = np.array(replicate(partial(_statistic_without, fitted), n_boot, "Bootstrap", seed, n_jobs, progress))
    p = (1 + np.sum(statistics > found.statistic - 1e-3)) / (1 + len(statistics))
    return found._replace(p=float(p), method="bootstrap")


def _statistic_without(fitted: FittedSpiral, rng: np.random.Generator) -> float | None:
    y = fitted.model.simulate(fitted.model.population(fitted.without_spirals.theta), rng)
    problem = fitted.problem.for_response(y, None, fitted.control)
    at = estimate_only(problem)
    return None if at is None else max(2 * (problem.without_spirals.value - at.value + at.penalty), 0)
