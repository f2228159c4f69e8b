"""Each family's own noise on its link's scale, where a scale model makes it differ between rows."""

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.design.rows import Rows
from gllvmjax.families.base import Cells
from gllvmjax.families.scaled import Scaled
from gllvmjax.model.model import Model

_AT_ONCE = 2e6


def link_variance(model: Model, theta: Floats, mean: Floats, rows: Rows) -> Floats:
    """Averaged over the rows. An SD's is E exp(2·scale); another dispersion is taken at its median."""
    if model.design.scale is not None and theta.ndim > 1 and len(theta) > (most := max(int(_AT_ONCE / rows.y.size), 1)):
        starts = range(0, len(theta), most)
        return np.concatenate([link_variance(model, theta[k : k + most], mean[k : k + most], rows) for k in starts])
    phi = np.moveaxis(model.phi(theta), -2, 0)
    variance, share = np.empty(phi.shape[1:]), rows.observed / np.maximum(rows.observed.sum(axis=0), 1)
    for family, t in model.groups:
        if isinstance(family, Scaled):
            scale = _scale(model, theta, rows, share, family.is_log_sd)[..., t]
            cells = family.unscaled(Cells(0.0, phi[..., None, t], scale=scale))
            variance[..., t] = np.sum(family.link_variance(mean[..., None, t], cells.phi) * share[:, t], axis=-2)
        else:
            variance[..., t] = family.link_variance(mean[..., t], phi[..., t])
    return variance


def _scale(model: Model, theta: Floats, rows: Rows, share: Floats, with_variance: bool) -> Floats:
    grid, columns = model.grids(model.coefficients(theta, theta[..., :0])).scale, rows.parts.scale
    scale = columns[:, 0] @ grid if columns.shape[1] == 1 else np.einsum("nta,...at->...nt", columns, grid)
    for tier, values in zip(model.tiers, rows.values, strict=True):
        if with_variance and (own := tier.design.in_scale).any():
            z, covariance = tier.standardise(values)[:, :, own], tier.by_terms(theta)[..., own, :, :][..., own, :]
            # The variance is averaged before it is exponentiated, or one extreme covariate would dominate the mean.
            products = np.einsum("nt,ntab->tab", share, z[..., None] * z[..., None, :])
            scale = scale + np.einsum("tab,...abt->...t", products, covariance)[..., None, :]
    return np.minimum(scale, 150)  # a heavy-tailed prior can reach where the variance overflows
