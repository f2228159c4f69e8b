"""The cells' loss as a function of their predictors, with its derivatives.

Usually a cell has one predictor, and the second derivative W is a number for each cell. Where random effects
enter the scale, or residuals are correlated, a row's predictors are its means and then its scales, and W has
blocks: rows × members × members × blocks. So it has with quadratic axes, where a cell's further predictors are its
bends g·s, whose squares come off its mean.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray
from gllvmjax.design.design import Parts
from gllvmjax.families.base import Cells, Family
from gllvmjax.likelihood.laplace.effects import Factors, Layout
from gllvmjax.linalg import solve, split_into, take_rows


class Entries(NamedTuple):
    """The parameters as the likelihood uses them."""

    parts: Parts  # each is (own columns × traits, shared columns)
    phi: AnyArray
    factors: Factors
    coupling: AnyArray = None  # traits × factors, of the residual correlations
    bends: AnyArray = None  # of the quadratic axes, those with random scores first: B, and g as axes × traits


class Data(NamedTuple):
    """The traits of each family lie together."""

    y: AnyArray
    size: AnyArray
    weight: AnyArray  # zero at the gaps
    offset: AnyArray
    columns: Parts  # each is (own, shared), as rows × columns × traits
    layout: Layout
    gaps: AnyArray = None  # for a coupling: each row's pattern, and the patterns × traits that are observed
    lv: AnyArray = None  # for bends: rows × covariates × one


class Structure(NamedTuple):
    families: tuple[tuple[Family, int], ...]  # with how many traits each has
    tree: Any  # of the Entries
    shapes: tuple[tuple[int, ...], ...]
    members: int = 1  # of a block of W

    n_bends: int = 0  # among those members

    def unpack(self, flat: AnyArray, layout: Layout) -> Entries:
        entries = jax.tree.unflatten(self.tree, split_into(flat, self.shapes))
        if layout.prior is None:
            return entries
        prior = layout.prior.at(entries.factors.prior, [factor.shape[2] for factor in entries.factors.border])
        return entries._replace(factors=entries.factors._replace(prior=prior))


class Density(NamedTuple):
    structure: Structure
    data: Data
    phi: Array
    fixed: Parts  # the predictors' fixed parts
    coupling: AnyArray = None
    bends: AnyArray = None  # rows × axes × traits, with no random effects

    @classmethod
    def of(cls, structure: Structure, entries: Entries, data: Data) -> "Density":
        bends = entries.bends and (data.lv[:, :, 0] @ entries.bends[0])[:, :, None] * entries.bends[1]
        return cls(structure, data, entries.phi, entries.parts.map(fixed_part, data.columns), entries.coupling, bends)

    @property
    def centre(self) -> Array:
        """The predictors with no random effects."""
        mean, others = self.fixed.mean + self.data.offset, [self.fixed.scale] * (self.structure.members > 1)
        if self.bends is not None:
            random, constrained = jnp.split(self.bends, [self.structure.n_bends], axis=1)
            mean, others = mean - jnp.sum(constrained**2, axis=1), list(random.swapaxes(0, 1))
        parts = [mean, *others]
        return jnp.concatenate([jnp.broadcast_to(part, self.data.y.shape) for part in parts], axis=1)

    @property
    def unitless(self) -> AnyArray:
        """The predictors of observed cells that are on a log or logit scale."""
        families, seen = self.structure.families, self.data.weight > 0
        means = np.repeat([family.link != "identity" for family, _ in families], [n for _, n in families])
        n_others = self.structure.n_bends or int(self.structure.members > 1)
        return jnp.hstack([means * seen, *[np.ones_like(means) * seen] * n_others])

    def loss(self, eta: Array) -> Array:
        """The part of each cell's negative log-density that depends on the predictors."""
        data, zero, scale = self.data, self.fixed.zero, self.fixed.scale
        if self.structure.n_bends:
            eta = bent_mean(eta, self.structure.n_bends)
        elif self.structure.members > 1:
            eta, scale = jnp.split(eta, 2, axis=1)
        if self.coupling is not None:
            return self._correlated(eta, scale)
        parts, start = [], 0
        for family, width in self.structure.families:

            def own(values: AnyArray, start: int = start, width: int = width) -> AnyArray:
                if values is None:
                    return 0.0
                return values if jnp.shape(values)[-1:] in ((), (1,), (width,)) else values[..., start : start + width]

            parts.append(family.kernel(own(data.y), Cells(*map(own, (eta, self.phi, data.size, zero, scale)))))
            start += width
        return -data.weight * jnp.concatenate(parts, axis=1)

    def derivatives(self, eta: Array) -> tuple[Array, Array, Array]:
        """The loss, its slope and W."""
        members = self.structure.members
        if members == 1:
            (loss, slope), (_, weight) = elementwise(lambda eta: elementwise(self.loss, eta), eta)
            return loss, slope, weight

        def slope_at(eta: Array) -> tuple[Array, Array]:
            loss, pull_back = jax.vjp(self.loss, eta)
            return pull_back(jnp.ones_like(loss))[0], loss

        slope, along, loss = jax.linearize(slope_at, eta, has_aux=True)
        seeds = np.repeat(np.eye(members), eta.shape[1] // members, axis=1)
        weight = jax.vmap(lambda seed: along(jnp.broadcast_to(seed, eta.shape)), out_axes=1)(seeds)
        return loss, slope, weight.reshape(len(eta), members, members, -1)

    def with_skew(self, eta: Array) -> tuple[tuple[Array, Array, Array], Callable[[Array], Array]]:
        """The derivatives, and the map from a gradient in W to that in the predictors."""
        if self.structure.members == 1:
            found, (_, _, skew) = elementwise(self.derivatives, eta)
            return found, lambda of_weight: of_weight * skew
        weight, pull_back, rest = jax.vjp(lambda eta: ((all := self.derivatives(eta))[2], all[:2]), eta, has_aux=True)
        return (*rest, weight), lambda of_weight: pull_back(of_weight)[0]

    def _correlated(self, mean: Array, scale: Array) -> Array:
        """Normal residuals, over the traits that each row has."""
        (pattern, seen), y = self.data.gaps, self.data.y
        both, identity = seen[:, :, None] * seen[:, None], jnp.eye(seen.shape[1])
        factor = self.coupling / jnp.linalg.norm(self.coupling, axis=1, keepdims=True)
        precision, log_det = solve(both * (factor @ factor.T) + identity * (1 - both), both * identity)
        constant = log_det / 2 / jnp.maximum(seen.sum(axis=1), 1) + np.log(2 * np.pi) / 2
        residual = (y - mean) * jnp.exp(-scale)
        solved = jnp.sum(take_rows(precision, pattern) * residual[:, None], axis=2)
        return self.data.weight * (residual * solved / 2 + scale + take_rows(constant[:, None], pattern))


def bent_mean(eta: AnyArray, n_bends: int) -> AnyArray:
    members = eta.reshape(len(eta), 1 + n_bends, -1)
    return members[:, 0] - (members[:, 1:] ** 2).sum(axis=1)


def fixed_part(coefficients: tuple[Array, Array], columns: tuple[Array, Array]) -> AnyArray:
    (grid, common), (own, shared) = coefficients, columns
    total: AnyArray = 0.0
    if len(grid):
        total = own[:, :, 0] @ grid if own.shape[2] == 1 < len(grid) else jnp.sum(own * grid, axis=1)
    return total + shared.mT @ common if len(common) else total


def elementwise(function: Callable[[Array], Any], eta: Array) -> tuple[Any, Any]:
    """An elementwise function and its derivative."""
    return jax.jvp(function, (eta,), (jnp.ones_like(eta),))
