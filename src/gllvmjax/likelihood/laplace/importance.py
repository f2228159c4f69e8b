"""The exact likelihood, estimated by importance sampling from Laplace's normal distribution of the effects.

Weights are averaged within blocks: the levels of the coarsest grouping whose levels hold few effects. Where
that grouping holds all of them, the estimate is consistent. Otherwise it leaves out the blocks' dependence.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from gllvmjax.arrays import AnyArray, Codes, Floats, count_levels, first_rows, sum_by
from gllvmjax.compilation.programs import call, on_device
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.likelihood.laplace.density import Data, Density, Structure
from gllvmjax.likelihood.laplace.effects import Effects, predict, prior_slope
from gllvmjax.likelihood.laplace.factor import deviation, eliminate
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.likelihood.laplace.objective import Mode, dot
from gllvmjax.likelihood.laplace.plan import Plan
from gllvmjax.likelihood.laplace.quadrature import excess_loss
from gllvmjax.linalg import sum_rows

_MOST_EFFECTS = 100  # in a block
_WIDER = 0.6
_WORK = 2e6  # cells × pairs of draws
_PAIRS = (16, 256)  # the fewest and the most


class ImportanceSampler:
    """Its draws are fixed, so that its estimate is smooth in the parameters."""

    def __init__(self, likelihood: LaplaceLikelihood, n_pairs: int | None = None) -> None:
        self._likelihood, plan, rng = likelihood, likelihood.plan, np.random.default_rng(0)
        n_pairs = (n_pairs or int(np.clip(_WORK / likelihood.y.size, *_PAIRS))) // 2 * 2
        block, owners = _blocks(plan)
        self._block = np.pad(block, (0, plan.shapes.rows - len(block)))
        # Each effect's draws are evenly spaced quantiles, in an order of its own.
        quantiles = special.ndtri(0.5 + (np.arange(n_pairs) + 0.5) / (2 * n_pairs))

        def draws(like: Floats) -> Floats:
            ordered = np.broadcast_to(quantiles, (*like.shape, n_pairs))
            return np.moveaxis(rng.permuted(ordered, axis=-1) * rng.choice([-1, 1], ordered.shape), -1, 0)

        noise = jax.tree.map(draws, plan.no_effects())
        inside = [*zip(noise.stages, owners, strict=False), *[(noise.cells, block)] * plan.arrangement.has_unique]
        inside = [(part[:, : len(owner)], owner) for part, owner in inside]  # without any padding
        # The exact tails are heavier than the normal's. Blocks of few effects can afford wider draws.
        width = 1 + _WIDER * (self._block.max() + 1) / max(sum(part[0].size for part, _ in inside), 1)
        self._log_weights: AnyArray = sum(
            (sum_by(owner, (1 - width**2) / 2 * np.sum(part**2, axis=2).T).T for part, owner in inside),
            np.zeros((n_pairs, 1)),
        )
        for part, _ in inside:
            part *= width
        self._noise = on_device(noise)

    def __call__(self, at: Evaluation) -> Floats:
        """The negative log-likelihood from all draws, and from each half of them."""
        likelihood, plan = self._likelihood, self._likelihood.plan
        values, half = np.full(3, likelihood.constants(at.theta)[0]), len(self._log_weights) // 2
        for mode, data in zip(at.modes, likelihood.chunks, strict=True):
            arguments = (plan.flat_entries(at.theta), mode.u, data, self._block, self._noise)
            rest, losses = call(_losses, (plan.structure, self._block.max() + 1), *arguments)
            for k, part in enumerate([slice(None), slice(half), slice(half, None)]):
                shares = special.log_softmax(self._log_weights[part], axis=0)[:, None] - np.log(2)
                values[k] += rest - np.sum(special.logsumexp(shares - losses[part], axis=(0, 1)))
        return values


def _blocks(plan: Plan) -> tuple[Codes, list[Codes]]:
    """The block of each row, and of each node of the stages within blocks."""
    nodes, each = plan.arrangement.nodes, np.arange(plan.shapes.rows)
    if plan.arrangement.independent_rows or not nodes:
        return each, [each] * len(nodes)
    counts = list(map(count_levels, nodes))
    effects = (
        np.cumsum(np.multiply(counts, plan.arrangement.ranks)) + plan.arrangement.has_unique * plan.model.design.nobs
    )
    top = max(np.flatnonzero(effects / counts <= _MOST_EFFECTS), default=0)
    return nodes[top], [nodes[top][first_rows(own)] for own in nodes[: top + 1]]


def _losses(
    setting: tuple[Structure, int], flat: Array, u: Effects, data: Data, block: Array, noise: Effects
) -> tuple[Array, Array]:
    """The terms that no draw changes, and the loss of each pair of draws × its two signs × blocks."""
    (structure, n_blocks), layout = setting, data.layout
    entries = structure.unpack(flat, layout)
    factors, density = entries.factors, Density.of(structure, entries, data)
    eta = density.centre + predict(factors, layout, u)
    _, slope, weight = density.derivatives(eta)
    at = Mode(u, u, eta, slope, weight, None, None)
    log_det, eliminated = eliminate(factors, layout, u, weight)

    def pair(noise: Effects) -> Array:
        move = predict(factors, layout, deviation(factors, layout, weight, eliminated, noise))
        by_row = jax.vmap(lambda sign: excess_loss(density, at, sign * move).sum(axis=1))
        return sum_rows(block, by_row(jnp.array([1.0, -1.0])).T, n_blocks).T

    return (dot(u, prior_slope(factors, layout, u)) + log_det) / 2, lax.map(pair, noise)
