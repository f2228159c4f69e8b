"""The normal approximation to a tier's effects given the data, at the estimates."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from gllvmjax.arrays import Floats, first_rows
from gllvmjax.compilation.programs import compiled
from gllvmjax.likelihood.evaluation import Conditional, Evaluation
from gllvmjax.likelihood.laplace.cells import StackedRows
from gllvmjax.likelihood.laplace.density import Data, Structure
from gllvmjax.likelihood.laplace.effects import Effects
from gllvmjax.likelihood.laplace.factor import eliminate
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.likelihood.laplace.objective import Mode
from gllvmjax.model.model import Model
from gllvmjax.model.tiers import Tier


def condition(likelihood: LaplaceLikelihood, at: Evaluation, tier: Tier) -> Conditional:
    plan, theta, place = likelihood.plan, at.theta, likelihood.plan.arrangement.places.get(tier)
    n_levels, rank = tier.design.grouping.n_levels, tier.mode.rank
    if tier not in plan.model.tiers:  # constrained axes have no random part
        none = np.zeros((n_levels, 1, len(plan.back)))
        return Conditional(np.zeros((n_levels, rank)), np.zeros((n_levels, rank, rank)), none, none)
    flat = plan.flat_entries(theta)
    probe = np.zeros(sum(plan.arrangement.ranks))
    if place and place.stage is not None and tier.in_residual:  # the rows are in the first stage
        probe[place.positions] = 1
    program = compiled(_covariances, plan.structure, flat, probe, at.modes[0], likelihood.chunks[0])
    pivots, cell_variance, cell_covariance = likelihood.join(
        [program(flat, probe, *chunk) for chunk in zip(at.modes, likelihood.chunks, strict=True)]
    )

    u: Floats = np.zeros((n_levels, 0))
    covariance = np.zeros((n_levels, 0, 0))
    if place:
        u = likelihood.effects_of(at, tier)
        rows, columns = np.broadcast_arrays(place.positions[:, :, None], place.positions[:, None])
        if place.stage is None:
            border = pivots.border
            if plan.sparse:  # effects that share no trait have no entry, and need none
                lower = sparse.csr_array((border / 2, (plan.sparse.matrix.rows, plan.sparse.matrix.columns)))
                border = lower + lower.T
            covariance = border[rows.ravel(), columns.ravel()].reshape(rows.shape)
        else:
            covariance = pivots.stages[place.stage][place.node[:, None, None], rows, columns]
    u, covariance = u * np.sqrt(tier.source_unit), (covariance + covariance.mT) / 2 * tier.source_unit
    factor = (tier.loadings if tier.in_residual else tier.factor())(theta)[0]
    factor = np.tensordot(np.linalg.inv(tier.basis), factor, axes=1)
    effects, variance = (
        np.tensordot(u, factor, axes=(1, 2)),
        np.einsum("ati,lij,atj->lat", factor, covariance, factor, optimize=True),
    )
    if tier.in_residual:
        # A cell's own effect takes up this share of what the others leave.
        rows, unique = first_rows(tier.design.grouping.codes), tier.user_unique(theta)[0]
        share, real = unique * likelihood.marginal_weight(at, signed=True), (slice(n_levels), plan.back)
        added = unique * (1 - share - cell_covariance[real]) + share**2 * cell_variance[real]
        effects, variance = (
            effects - (unique * likelihood.by_cell(at, "slope"))[rows, None],
            variance + added[rows, None],
        )
    return Conditional(u[:, :rank], covariance[:, :rank, :rank], effects, np.maximum(variance, 0))


def condition_gaussian(model: Model, theta: Floats, coefficients: Floats, tier: Tier, limit_gb: float) -> Conditional:
    """For related levels, which the Gaussian solver's gradient does not tell apart. It is exact."""
    given = StackedRows(model, coefficients, [model.rows]).model_of(np.arange(len(model.design.y)), len(theta))
    likelihood = LaplaceLikelihood(given, limit_gb)
    return condition(likelihood, likelihood(np.append(theta, 1)), given.tiers[model.tiers.index(tier)])


def _covariances(
    structure: Structure, flat: Array, probe: Array, mode: Mode, data: Data
) -> tuple[Effects, Array, Array]:
    """From the gradient of log det H, leaving out the cells' own effects.

    In the pivots it gives the effects' covariances, and in the weights each cell's variance. In a blank
    copy of z for the effects that `probe` picks, it gives twice the weight times their covariance with the cell.
    """
    factors, like, weight = (
        structure.unpack(flat, data.layout).factors,
        mode.u._replace(cells=None),
        mode.weight.astype(float),
    )
    if factors.unique is not None:
        weight = weight / (1 + weight * factors.unique**2)

    def log_det(tilt: Effects, weight: Array, blank: Array) -> Array:
        probed, layout = factors, data.layout
        if like.stages and weight.ndim == 2:
            z = jnp.broadcast_to(layout.z, (*layout.z.shape[:2], blank.shape[1]))
            probed = factors._replace(chain=jnp.concatenate([factors.chain, factors.chain * probe]))
            layout = layout._replace(z=jnp.concatenate([z, z * blank[:, None]], axis=1))
        return eliminate(probed, layout, like, weight, tilt)[0]

    dense = like._replace(border=None) if data.layout.sparse else like
    tilt: Any = jax.tree.map(lambda u: jnp.zeros((*u.shape, u.shape[-1])), dense)
    if data.layout.sparse:
        tilt = tilt._replace(border=jnp.zeros(data.layout.sparse.matrix.rows.shape))
    return jax.grad(log_det, argnums=(0, 1, 2))(tilt, weight, jnp.zeros_like(weight))
