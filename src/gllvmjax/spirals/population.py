"""The distribution of people's curves, and what follows from it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gllvmjax.arrays import AnyArray, Floats


class Population(NamedTuple):
    """In standardised units. The last axis of each has one entry, or one for each group or predictor.

    A person's rise is b and their fall is −d, so both are normal given that they are positive.
    """

    start_mu: AnyArray
    start_tau: AnyArray
    rise_mu: AnyArray  # by group
    rise_tau: AnyArray
    fall_mu: AnyArray
    fall_tau: AnyArray
    sigma: AnyArray
    delta: AnyArray  # by group: the log-odds of a spiral, at the predictors' means
    slopes: AnyArray  # by predictor
    steepness: AnyArray  # of a logistic curve, and otherwise empty
    midpoint: AnyArray

    def curve(self, time: AnyArray, xp: Any) -> AnyArray:
        """What stands in place of time."""
        return (1 + xp.tanh(self.steepness * (time - self.midpoint) / 2)) / 2 if self.steepness.size else time


def positive_moments(mu: Floats, tau: Floats) -> tuple[Floats, Floats]:
    """The mean and SD of a normal variable, given that it is positive."""
    ratio = mu / tau
    hazard, tail = np.sqrt(2 / np.pi) / special.erfcx(-ratio / np.sqrt(2)), np.minimum(ratio, -50.0) ** -2
    # Far below zero the differences cancel, and their asymptotic series take over.
    mean = np.where(ratio < -50, np.sqrt(tail) * np.polyval([-74, 10, -2, 1], tail), ratio + hazard)
    variance = np.where(ratio < -50, tail * np.polyval([-518, 50, -6, 1], tail), 1 - hazard * mean)
    return tau * mean, tau * np.sqrt(variance)


def draw_positive(mu: Floats, tau: Floats, uniform: Floats) -> Floats:
    return mu - tau * special.ndtri_exp(np.log(uniform) + special.log_ndtr(mu / tau))
