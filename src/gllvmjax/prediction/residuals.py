"""Randomised quantile residuals: where each response lies in its predictive distribution, as a normal score."""

from itertools import product

import numpy as np
from scipy import special

from gllvmjax.arrays import Floats, normal_nodes
from gllvmjax.families.base import Cells, Family
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.likelihood.laplace.cells import condition_cells
from gllvmjax.prediction.forecast import at_nodes, normal_noise, prior_spread

_SPACING = 0.25  # of the nodes over a predictor, in SDs
_REACH = 5.0
_SCALE_NODES = 9
_LEAST_TAIL = 1e-15


def quantile_residuals(fitted: Fitted, effects: str, rng: np.random.Generator) -> Floats:
    """Given all other cells if "conditional". Given its own value too, a cell would look better than it is."""
    model, (theta, coefficients) = fitted.model, fitted.parameters
    rows, is_bent = model.rows, any(tier.design.quadratic for tier in model.tiers)
    if is_bent and effects == "marginal":
        raise ValueError("On quadratic axes the residuals are conditional. Leave out effects=.")
    parts, spread = model.parts_without_effects(theta, coefficients, rows), np.zeros((3, *rows.y.shape))
    for tier, values in zip(model.tiers, rows.values, strict=True):
        spread += prior_spread(model, tier, theta, values, rows.weights)
    if effects == "conditional" and model.tiers:
        given = condition_cells(model, theta, coefficients, [rows], fitted.control.max_memory_gb, leave_out=True)
        found = np.array([given.variance, given.scale_variance, given.covariance])
        # Where a density is not log-concave, what is left of the approximation may be no distribution.
        proper = (found[:2] >= 0).all(axis=0) & (is_bent | (found[0] <= 2 * spread[0] + model.floor))
        parts = parts._replace(
            mean=np.where(proper, given.mean, parts.mean), scale=np.where(proper, given.scale, parts.scale)
        )
        spread = np.where(proper, found, spread)
    residuals, weights = np.empty(rows.y.shape), np.broadcast_to(rows.weights, rows.y.shape)
    for family, t, cells in model.family_cells(theta, parts, rows.size):
        y = np.where(rows.observed[:, t], rows.y[:, t], family.filler)
        if (noise := normal_noise(family, cells, spread[..., t], weights[:, t])) is not None:
            residuals[:, t] = (y - cells.eta) / np.sqrt(spread[0][:, t] + noise)
        else:
            residuals[:, t] = _normal_score(family, cells, y, spread[..., t], rng)
    return residuals


def _normal_score(family: Family, cells: Cells, y: Floats, spread: Floats, rng: np.random.Generator) -> Floats:
    """The nodes are shifted at random for each cell, so that a sharp CDF leaves no steps."""
    share, shift = rng.random(y.shape), rng.uniform(-0.5, 0.5, y.shape)
    below = y - 0.5 if not (family.is_semicontinuous or family.continuous) else np.where(y == 0, -1, y)
    below = y if family.link == "identity" else below
    total, mass = np.zeros(y.shape), np.zeros(y.shape)
    of_mean = np.arange(-_REACH, _REACH + _SPACING / 2, _SPACING) if spread[0].any() or spread[1].any() else [0.0]
    for node, (of_scale, weight) in product(
        of_mean, zip(*normal_nodes(_SCALE_NODES if spread[1].any() else 1), strict=True)
    ):
        z = node + _SPACING * shift
        distribution = family.distribution(family.capped(at_nodes(cells, spread, z, of_scale)))
        at_most, weight = distribution.cdf(y), weight * np.exp(-(z**2) / 2)
        less = at_most if (below == y).all() else distribution.cdf(below)
        total, mass = total + weight * (less + share * (at_most - less)), mass + weight
    return special.ndtri(np.clip(total / mass, _LEAST_TAIL, 1 - _LEAST_TAIL))
