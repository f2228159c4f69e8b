"""Adaptive Gauss-Hermite quadrature, as a correction to Laplace's approximation.

The exact integral is Laplace's times the mean of exp(−R) under Laplace's normal distribution of the effects,
where R is what a quadratic leaves of the cells' loss. That mean is taken over a pair of layers of effects.
The inner layer has one effect to a group of cells, so given the outer layer it costs one dimension, however
many effects it has. Where one pair does not hold every effect, each of several is corrected with the rest at
their mode.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from gllvmjax.arrays import AnyArray, Floats, normal_nodes
from gllvmjax.likelihood.laplace.density import Data, Density, Structure
from gllvmjax.likelihood.laplace.effects import Effects, Factors, Layout, predict, prior_slope, times
from gllvmjax.likelihood.laplace.factor import eliminate, solve
from gllvmjax.likelihood.laplace.objective import Mode, dot, find_mode
from gllvmjax.linalg import inverse_cholesky, sum_rows, take_rows

CELLS = -1
_AT_ONCE = 4e6  # cells × nodes


class Layer(NamedTuple):
    stage: int  # CELLS for a Ψ of the rows
    columns: tuple[int, ...]  # of the chain of factors
    nodes: int = 1  # in each dimension


class Pair(NamedTuple):
    inner: Layer | None  # one effect a level, or one for each trait
    outer: Layer | None

    @property
    def rank(self) -> int:
        return len(self.outer.columns) if self.outer else 0

    @property
    def dimensions(self) -> int:
        return self.rank + (self.inner is not None)

    @property
    def n_nodes(self) -> int:
        return (self.inner.nodes if self.inner else 1) * (self.outer.nodes**self.rank if self.outer else 1)


class Rule(NamedTuple):
    pairs: tuple[Pair, ...]
    exact: bool  # one pair holds every effect

    @property
    def propagates(self) -> bool:
        """With no pairs, expectation propagation stands in for quadrature."""
        return not self.pairs

    @property
    def n_nodes(self) -> int:
        return sum(pair.n_nodes for pair in self.pairs)


def integrate(setting: tuple[Structure, Rule], flat: Array, start: Effects, data: Data) -> tuple[Array, Mode]:
    """As `approximate`."""
    (structure, rule), layout = setting, data.layout
    entries = structure.unpack(flat, layout)
    mode, found = find_mode(Density.of(structure, entries, data), entries.factors, start)

    def value(flat: Array) -> tuple[Array, Mode]:
        entries = structure.unpack(flat, layout)
        factors, density = entries.factors, Density.of(structure, entries, data)

        def cells(u: Effects) -> tuple[Array, Array, Array, Array]:
            eta = density.centre + predict(factors, layout, u)
            return eta, *density.derivatives(eta)

        # A Newton step from the mode stays there, and has the mode's derivative.
        *_, slope, weight = cells(mode)
        eliminated = eliminate(lax.stop_gradient(factors), layout, mode, lax.stop_gradient(weight))[1]
        step = solve(factors, layout, lax.stop_gradient(weight), eliminated, slope, prior_slope(factors, layout, mode))
        u = jax.tree.map(jnp.subtract, mode, step)
        eta, loss, slope, weight = cells(u)
        at = Mode(u, u, eta, slope, weight, None, None)
        log_det = eliminate(factors, layout, u, weight)[0]

        def excess(move: Array) -> Array:
            return excess_loss(density, at, move) - loss

        correction = sum(_log_mean(pair, excess, factors, layout, at) for pair in rule.pairs)
        return (dot(u, prior_slope(factors, layout, u)) + log_det) / 2 + jnp.sum(loss) - correction, at

    (total, at_mode), gradient = jax.value_and_grad(value, has_aux=True)(flat)
    return jnp.concatenate([jnp.where(found, total, jnp.nan)[None], gradient]), at_mode.compact()


def excess_loss(density: Density, at: Mode, move: Array) -> Array:
    """Each cell's loss when the predictors move from the mode, less the linear and quadratic terms."""
    loss, quadratic = density.loss(at.eta + move), move * (at.slope + times(at.weight, move) / 2)
    return loss - (quadratic if at.weight.ndim == 2 else quadratic.reshape(len(loss), -1, loss.shape[1]).sum(axis=1))


class _Sums:
    """From the cells to the inner effects, from those to the outer layer's levels, and back."""

    def __init__(self, pair: Pair, layout: Layout, u: Effects) -> None:
        inner = pair.inner.stage if pair.inner else CELLS
        outer = pair.outer.stage if pair.outer else inner
        steps = [(parent, len(stage)) for parent, stage in zip(layout.parents, u.stages, strict=True)]
        self._steps = [
            [step for step in part if step[0] is not None]
            for part in (steps[: inner + 1], steps[inner + 1 : outer + 1])
        ]
        self._by_trait = pair.inner is not None and len(pair.inner.columns) != 1

    def to_inner(self, cells: Array) -> Array:
        return self._up(cells if self._by_trait else cells.sum(axis=1, keepdims=True), 0)

    def to_outer(self, inner: Array) -> Array:
        return self._up(inner.sum(axis=1), 1)

    def from_inner(self, inner: Array) -> Array:
        return self._down(inner, 0)

    def from_outer(self, outer: Array) -> Array:
        return self._down(self._down(outer, 1), 0)

    def _up(self, values: Array, part: int) -> Array:
        return reduce(lambda values, step: sum_rows(step[0], values, step[1]), self._steps[part], values)

    def _down(self, values: Array, part: int) -> Array:
        return reduce(lambda values, step: take_rows(values, step[0]), self._steps[part][::-1], values)


def _log_mean(pair: Pair, loss: Callable[[Array], Array], factors: Factors, layout: Layout, at: Mode) -> Array:
    sums = _Sums(pair, layout, at.u)
    inner, outer = _spreads(pair, sums, factors, layout, at.weight)
    inner_nodes, inner_weights = _grid(pair.inner.nodes if pair.inner else 1, 1)
    outer_nodes, outer_weights = _grid(pair.outer.nodes if pair.outer else 1, pair.rank)

    def by_level(nodes: AnyArray) -> Array:
        # The nodes are the last axes, which XLA vectorises.
        moves = inner[..., None, None] * inner_nodes + (outer @ nodes.T)[..., None, :]
        losses = sums.to_inner(jax.vmap(jax.vmap(loss, -1, -1), -1, -1)(moves))
        return sums.to_outer(logsumexp(inner_weights[:, None] - losses, axis=2) if pair.inner else -losses[:, :, 0])

    if at.eta.size * pair.n_nodes <= _AT_ONCE:
        levels = by_level(outer_nodes)
    else:
        batch = int(np.clip(_AT_ONCE / (at.eta.size * len(inner_nodes)), 1, len(outer_nodes)))
        batches = np.resize(outer_nodes, (-(-len(outer_nodes) // batch), batch, pair.rank))
        levels = lax.map(jax.checkpoint(by_level), batches).swapaxes(0, 1)
        levels = levels.reshape(len(levels), -1)[:, : len(outer_nodes)]
    return jnp.sum(logsumexp(outer_weights + levels, axis=1))


def _spreads(pair: Pair, sums: _Sums, factors: Factors, layout: Layout, weight: Array) -> tuple[Array, Array]:
    """How far each cell moves for a unit of its inner node, and of each outer one."""

    def design(chain: Array) -> Array:
        return jnp.sum(layout.z[..., None] * chain, axis=1)

    inner, pivot = jnp.zeros((1, 1)), jnp.ones((1, 1))
    if pair.inner:  # a trait has only one of the columns
        own = pair.inner.columns
        inner = design(factors.chain[:, :, own].sum(axis=2, keepdims=True))[..., 0] if own else factors.unique
        pivot = 1 + sums.to_inner(weight * inner**2)
    outer = jnp.zeros((*weight.shape, 0))
    if pair.outer:
        chain, rank = factors.chain[:, :, pair.outer.columns], pair.rank
        if rank > 1:  # on the principal axes, no rotation or order of the traits changes the grid
            chain = chain @ jnp.linalg.eigh(jnp.einsum("kti,ktj->ij", chain, chain) + 1e-9 * np.diag(range(rank)))[1]
        outer = design(chain)
        weighted = weight[..., None] * outer
        if pair.inner:
            coupling = sums.to_inner(weighted * inner[..., None]) / pivot[..., None]
            outer = outer - inner[..., None] * sums.from_inner(coupling)
        precision = sums.to_outer(sums.to_inner(weighted[..., None] * outer[..., None, :])) + jnp.eye(rank)
        outer = jnp.sum(outer[..., None, :] * sums.from_outer(inverse_cholesky(precision))[:, None], axis=-1)
    return inner / jnp.sqrt(sums.from_inner(pivot)), outer


def _grid(n_nodes: int, rank: int) -> tuple[Floats, Floats]:
    """Nodes × rank, and their log weights, for a standard normal."""
    nodes, weights = normal_nodes(n_nodes)
    grid = nodes[np.indices((n_nodes,) * rank, dtype=int).reshape(rank, n_nodes**rank).T]
    return grid, reduce(np.add.outer, [np.log(weights)] * rank, np.zeros(1)).ravel()
