"""P(one group spirals more than another) under any prior variance of δ, from one set of draws.

Given the other parameters, each group's likelihood is a function of its own δ alone. So δ is integrated out on a
grid, and only the other parameters, which depend little on its prior, are reweighted.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from gllvmjax.arrays import Floats, sum_by
from gllvmjax.spirals.model import SpiralModel
from gllvmjax.spirals.people import People

_GRID = 241


def exceedance(model: SpiralModel, people: People, sampled: float, variances: Floats) -> Iterator[tuple[Floats, float]]:
    """For each variance: the matrix of P(δ_i > δ_j), and the share of the draws' worth that the weights keep."""
    # Even in asinh: fine enough for the narrowest prior, and wide enough for the widest.
    sds = np.sqrt(np.append(variances, sampled))
    unit = min(5 * sds.min(), 1)
    steps = np.linspace(-1, 1, _GRID) * np.arcsinh(6 * sds.max() / unit)
    grid, widths = unit * np.sinh(steps), np.cosh(steps)
    log_likelihood = np.array(
        [
            _along(grid, model, own.delta, own.slopes, joint)
            for own, joint in zip(people.populations, people.log_joints, strict=True)
        ]
    )

    def integrated(variance: float) -> tuple[Floats, Floats]:
        log_mass = log_likelihood + np.log(widths) - grid**2 / (2 * variance)
        return special.logsumexp(log_mass, axis=2).sum(axis=1), special.softmax(log_mass, axis=2)

    as_sampled = integrated(sampled)[0]
    for variance in variances:
        log_marginal, mass = integrated(variance)
        weights, below = special.softmax(log_marginal - as_sampled), np.cumsum(mass, axis=2) - mass / 2
        yield np.tensordot(weights, mass @ below.mT, 1), float(1 / np.sum(weights**2) / len(weights))


def _along(grid: Floats, model: SpiralModel, delta: Floats, slopes: Floats, log_joint: Floats) -> Floats:
    """Groups × grid, up to a constant."""
    group, offset = model.people.group, model.people.predictors @ slopes
    log_factor = special.logsumexp(log_joint[:, 1:], axis=1) - log_joint[:, 0] - delta[group] - offset
    log_odds = grid + offset[:, None]
    return sum_by(group, np.logaddexp(0, log_odds + log_factor[:, None]) - np.logaddexp(0, log_odds))
