"""Every family, with parameters to test it at."""

import numpy as np

from gllvmjax.families.base import Cells
from gllvmjax.families.names import FAMILIES, read_family

SPELLINGS = [*FAMILIES, "student(df=5)", "tweedie(power=1.5)", "binomial(link='probit')", "binomial(link='cloglog')"]
SPELLINGS += ["ordinal(link='probit')"]


def cells_for(spelling, eta=0.4):
    family = read_family(spelling).fitted_to(np.arange(1.0, 5), np.full(4, 7.0))
    phi = np.full((max(len(family.parameters), 1), 1), 0.6)
    return family, Cells(
        np.asarray(eta) * np.ones((1, 1)), phi, np.full((1, 1), 7.0 * family.has_trials), np.full((1, 1), -0.8)
    )


def draw(spelling, eta, rng):
    family, cells = cells_for(spelling, eta)
    return family.distribution(cells).rvs(random_state=rng)
