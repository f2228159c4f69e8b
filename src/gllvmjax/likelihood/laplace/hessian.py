"""The Hessian in the parameters, for independent rows and many traits, without a gradient call for each.

The objective is the stationary value of a Lagrangian L(θ, ξ), where a row's ξ holds its mode u, the
multiplier v and the covariance S = H⁻¹. Given ξ the traits are separate, and given θ the rows are. So

    ∇²f = L_θθ − L_θξ L_ξξ⁻¹ L_ξθ

is block-diagonal by trait, less a term of low rank for each row. One difference of L's gradient moves the
same parameter of every trait, or the same part of every row's ξ, at once.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.linalg import blas

from gllvmjax.arrays import Floats
from gllvmjax.compilation.programs import compiled
from gllvmjax.design.design import Parts
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.likelihood.laplace.density import Data, Density, Entries, Structure, fixed_part
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.likelihood.laplace.objective import Mode
from gllvmjax.model.linear import concatenate

_LENGTH = 2e-7


def structured_hessian(likelihood: LaplaceLikelihood, at: Evaluation) -> Floats:
    plan, theta, size = likelihood.plan, at.theta, len(at.theta)
    slots = concatenate(_slots(plan.entries), axis=0)
    (n_slots, n_traits), rank = slots.shape, plan.entries.factors.chain.shape[2]
    to_theta = sparse.csr_array(
        (slots.weight.ravel(), slots.index.ravel(), np.arange(slots.index.size + 1)), (slots.index.size, size)
    )
    flat, values, lengths = (
        plan.flat_entries(theta),
        slots(theta),
        _LENGTH * np.where(slots.weight != 0, np.abs(slots.weight), 1),
    )
    moves = np.vstack([np.zeros(n_xi := rank * (rank + 5) // 2), _LENGTH * np.eye(n_xi)])
    gradients = compiled(_gradients, plan.structure, flat, values, moves[0], at.modes[0], likelihood.chunks[0])

    hessian, blocks = np.zeros((size, size), order="F"), np.zeros((n_traits, n_slots, n_slots))
    for mode, data in zip(at.modes, likelihood.chunks, strict=True):
        (of_slots, of_xi), *moved = (
            jax.tree.map(np.asarray, gradients(flat, values, move, mode, data)) for move in moves
        )
        mixed = np.stack([found - of_slots for found, _ in moved], axis=1).reshape(len(of_xi), n_xi, -1) / _LENGTH
        inner = np.stack([found - of_xi for _, found in moved], axis=1) / _LENGTH
        solved = np.linalg.inv((inner + inner.mT) / 2) @ mixed
        left, right = (to_theta.T @ part.reshape(-1, part.shape[2]).T for part in (mixed, solved))
        hessian = blas.dgemm(-1.0, left.T, right.T, beta=1.0, c=hessian, trans_a=True, overwrite_c=True)
        for k in range(n_slots):
            found = gradients(flat, values + lengths * (np.arange(n_slots) == k)[:, None], moves[0], mode, data)[0]
            blocks[:, k] += ((np.asarray(found) - of_slots).sum(axis=0) / lengths[k]).T
    index, weight = slots.index.T, slots.weight.T
    np.add.at(hessian, (index[:, :, None], index[:, None]), blocks * weight[:, :, None] * weight[:, None])
    _add_constants(hessian, likelihood, theta)
    _difference_shared(hessian, likelihood, at)
    return hessian


def _slots(entries: Entries) -> list[Any]:
    """Each trait's own entries, as slots × traits."""
    chain, unique = entries.factors.chain, entries.factors.unique
    by_column = chain.rearranged(np.matrix_transpose).reshape(-1, chain.shape[1])
    return [
        *(grid for grid, _ in entries.parts.present().values()),
        entries.phi,
        by_column,
        *([] if unique is None else [unique.reshape(1, -1)]),
    ]


def _gradients(
    structure: Structure, flat: Array, slots: Array, move: Array, mode: Mode, data: Data
) -> tuple[Array, Array]:
    """L's gradient in each row's own copy of the slots, and in each row's ξ."""
    entries = structure.unpack(flat, data.layout)
    n_rows, (n_columns, n_traits, rank) = len(data.y), entries.factors.chain.shape
    ends = np.cumsum([*(len(grid) for grid, _ in entries.parts.present().values()), len(entries.phi), n_columns * rank])
    first, second = np.triu_indices(rank)
    symmetric = np.zeros((len(first), rank, rank))
    symmetric[np.arange(len(first)), first, second] = symmetric[np.arange(len(first)), second, first] = 1

    def lagrangian(slots: Array, xi: Array) -> Array:
        *grids, phi, chain, unique = jnp.split(slots, ends, axis=1)
        fixed = Parts(**dict(zip(entries.parts.present(), grids, strict=True))).map(
            lambda grid, part, columns: (
                jnp.sum(columns[0] * grid, axis=1) + fixed_part((grid[0, :0], part[1]), columns)
            ),
            entries.parts,
            data.columns,
        )
        loadings = jnp.sum(data.layout.z[:, :, None] * chain.reshape(n_rows, n_columns, rank, n_traits), axis=1)
        # ξ is a change in units of the posterior's root R: u + Ra, v + Rb, S = R(I + E)R'.
        a, b, change = jnp.split(xi, [rank, 2 * rank], axis=1)
        u = mode.u.stages[0] + jnp.sum(mode.root * a[:, :, None], axis=1)
        v = mode.v.stages[0] + jnp.sum(mode.root * b[:, :, None], axis=1)
        change = jnp.sum(change[:, :, None, None] * symmetric, axis=1)
        covariance = mode.root.mT @ (jnp.eye(rank) + change) @ mode.root
        variance = jnp.sum(loadings[:, :, None] * loadings[:, None] * covariance[..., None], axis=(1, 2))
        eta = fixed.mean + data.offset + jnp.sum(loadings * u[..., None], axis=1)
        cells = Density(structure, data, phi.swapaxes(0, 1), fixed).derivatives
        loss, slope, weight = (
            cells(eta) if mode.u.cells is None else _with_own_effect(cells, eta, unique[:, 0], mode.u.cells)
        )
        # −½ log det S, to second order in E.
        prior = jnp.sum(u * (u / 2 - v)) + jnp.sum((covariance - change) * np.eye(rank)) / 2 + jnp.sum(change**2) / 4
        return jnp.sum(loss + variance * weight / 2 - jnp.sum(loadings * v[..., None], axis=1) * slope) + prior

    copies = (jnp.broadcast_to(part, (n_rows, *part.shape)) for part in (slots, move))
    return jax.grad(lagrangian, argnums=(0, 1))(*copies)


def _with_own_effect(
    cells: Callable[[Array], Any], eta: Array, unique: Array, effect: Array
) -> tuple[Array, Array, Array]:
    """A cell's loss and derivatives once its own effect, near `effect`, is integrated out."""

    def newton_step(effect: Array) -> Array:
        _, slope, weight = cells(eta + unique * effect)
        return effect - (effect + unique * slope) / (1 + weight * unique**2)

    # The first step reaches the mode; a step from there has the mode's derivative.
    effect = newton_step(jax.lax.stop_gradient(newton_step(effect)))
    loss, slope, weight = cells(eta + unique * effect)
    pivot = 1 + weight * unique**2
    return loss + (effect**2 + jnp.log(pivot)) / 2, slope, weight / pivot


def _add_constants(hessian: Floats, likelihood: LaplaceLikelihood, theta: Floats) -> None:
    phi = likelihood.model.phi
    for index, free in zip(phi.index, phi.weight != 0, strict=True):
        move = np.zeros(len(theta))
        move[index[free]] = 1e-5
        change = (likelihood.constants(theta + move)[1] - likelihood.constants(theta - move)[1]) / 2e-5
        for other, also_free in zip(phi.index, phi.weight != 0, strict=True):
            hessian[index[free & also_free], other[free & also_free]] += change[other[free & also_free]]


def _difference_shared(hessian: Floats, likelihood: LaplaceLikelihood, at: Evaluation) -> None:
    shared = np.concatenate([part.common.index for part in likelihood.model.predictors.present().values()])
    if len(shared):
        base = likelihood(at.theta).gradient
    for k in shared:
        hessian[k] = hessian[:, k] = (
            likelihood(at.theta + _LENGTH * (np.arange(len(base)) == k)).gradient - base
        ) / _LENGTH
