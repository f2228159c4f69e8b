"""Free coordinates for sampling, in which each Σ has one point: logs of SDs, and partial correlations.

Loadings are lower triangular, with the Jacobian that keeps their prior the same under any rotation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import linalg

from gllvmjax.arrays import AnyArray, Codes, Floats
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.model.tiers import Tier
from gllvmjax.priors.density import Factor, Priors, Students, TierPrior
from gllvmjax.priors.resolve import DF, WIDTH

_OFF_BOUNDARY = 0.05  # in standardised units, at the start


class Point(NamedTuple):
    theta: AnyArray
    beta: AnyArray
    log_prior: AnyArray  # of the coordinates


class _Dense:
    """A `dep` tier. Its first partial correlation is the plain one of the first two effects in `order`."""

    def __init__(self, prior: TierPrior, unit_variances: bool) -> None:
        self.tier, self._prior, size = prior.tier, prior, prior.tier.mode.size
        self.n_sd, self._below = size * (not unit_variances), np.tril_indices(size, -1)
        self.size, self.order = self.n_sd + len(self._below[0]), np.arange(size)
        self.rough_errors = np.full(self.size, 0.2)

    def pack(self, sigma: Floats, order: Codes) -> Floats:
        sd = np.sqrt(np.diagonal(sigma, axis1=-2, axis2=-1))
        lower = np.linalg.cholesky((sigma / sd[..., None] / sd[..., None, :])[..., order, :][..., order])
        left = np.cumsum(lower[..., ::-1] ** 2, axis=-1)[..., ::-1]
        partial = lower[..., *self._below] / np.sqrt(left[..., *self._below])
        return np.concatenate([np.log(sd[..., : self.n_sd]), np.arctanh(partial)], axis=-1)

    def start(self, theta: Floats) -> Floats:
        root = Factor.of(self.tier, theta).loadings
        floor = (
            np.kron(np.linalg.inv(self.tier.basis), np.eye(self.tier.design.n_traits)) * self.tier.scale * _OFF_BOUNDARY
        )
        return self.pack(root @ root.T + floor @ floor.T, self.order)

    def unpack(self, x: Array, order: Array) -> tuple[Factor, Array]:
        size, (row, column) = len(order), self._below
        log_sd, z = x[: self.n_sd] if self.n_sd else jnp.zeros(size), x[self.n_sd :]
        log_left = 2 * (np.log(2) - jnp.logaddexp(z, -z))  # of 1 − tanh²
        shrink = jnp.zeros((size, size)).at[row, column].set(log_left / 2)
        lower = jnp.eye(size).at[row, column].set(jnp.tanh(z)) * jnp.exp(jnp.cumsum(shrink, axis=1) - shrink)
        jacobian = jnp.sum((size - column) / 2 * log_left) + jnp.sum(log_sd) * (size + 1 if self._prior.matrix_f else 1)
        return Factor(jnp.exp(log_sd)[:, None] * lower[jnp.argsort(order)], jnp.zeros(size)), jacobian


class _LowRank:
    def __init__(self, tier: Tier, theta: Floats) -> None:
        self.tier, size, rank = tier, tier.mode.size, tier.mode.rank
        self._free, pins = tier.distinct_variances, tier.design.pins
        self._is_turned = bool(rank) and pins is None and not tier.design.quadratic
        self.order = linalg.qr(tier.standardised(theta)[0].T, pivoting=True)[2] if self._is_turned else np.arange(size)
        pins = np.full((size, rank), np.nan) if pins is None else pins
        self._lower = np.tril_indices(size, 0, rank) if self._is_turned else np.nonzero(np.isnan(pins))
        self._known = Factor(np.nan_to_num(pins), Factor.of(tier, theta).unique * (tier.variance_of < 0))
        # The last axis needs no sign: its two are mirror images.
        self._logged = (self._lower[0] == self._lower[1]) & (self._lower[1] < rank - 1) & self._is_turned
        self.size = len(self._free) + len(self._lower[0])
        units = np.where(self._logged, 1, tier.scale[self.order][self._lower[0]])
        self.rough_errors = 0.2 * np.append(np.ones(len(self._free)), units)

    def start(self, theta: Floats) -> Floats:
        factor, unit = Factor.of(self.tier, theta), self.tier.unique.weight.ravel()[self._free]
        lower = factor.loadings[self.order]
        if self._is_turned:
            lower = np.linalg.qr((lower + _OFF_BOUNDARY * np.eye(*lower.shape) * self.tier.scale[self.order, None]).T)[
                1
            ].T
            lower = lower * np.where(np.diag(lower) < 0, -1, 1)
        entries = lower[self._lower]
        entries[self._logged] = np.log(entries[self._logged])
        return np.concatenate([np.log(np.maximum(factor.unique[self._free], 2 * _OFF_BOUNDARY * unit)), entries])

    def unpack(self, x: Array, order: Array) -> tuple[Factor, Array]:
        rank, (log_sd, entries) = self.tier.mode.rank, jnp.split(x, [len(self._free)])
        values = jnp.where(self._logged, jnp.exp(entries * self._logged), entries)
        loadings = jnp.asarray(self._known.loadings).at[self.order[self._lower[0]], self._lower[1]].set(values)
        jacobian = jnp.sum(log_sd) + jnp.sum(entries * self._logged * (rank - self._lower[1]))
        return Factor(
            loadings, self._known.unique + (self.tier.variance_of[:, None] == self._free) @ jnp.exp(log_sd)
        ), jacobian


class Coordinates:
    """The standardised coefficients, each tier's, the sources', and then the families' own."""

    def __init__(self, fitted: Fitted, priors: Priors) -> None:
        model, theta, self._priors = fitted.model, fitted.theta, priors
        if model.ordination:
            raise ValueError("Axes with lv or quadratic cannot be sampled. Use method='profile' or 'bootstrap'.")
        self._sourced = [(tier, parameter) for tier in model.tiers if (parameter := tier.source_parameter)]
        linked = {tier.name: parameter.start_of_chain(tier.of_source(theta)[0]) for tier, parameter in self._sourced}
        self._sources = list(linked)
        self.blocks = [
            _Dense(own, own.tier is model.coupling) if own.tier.design.mode == "dep" else _LowRank(own.tier, theta)
            for own in priors.tiers
        ]
        own = [
            (model.phi.index[slot, t], bool(parameter.limit))
            for t, family in enumerate(model.design.families)
            for slot, parameter in enumerate(family.parameters)
        ]
        self._phi = np.array([index for index, _ in own], dtype=int)
        self._positive = np.array([limit for _, limit in own], dtype=bool)
        self._phi_prior = Students(
            np.array(DF), np.where(self._positive, 0, theta[self._phi]), np.where(self._positive, 1, WIDTH)
        )
        self.ends = np.cumsum([len(model.labels), *(block.size for block in self.blocks), len(linked)])
        n, m = len(theta), len(fitted.optimum.at.beta)
        to_user = model.coefficients(np.eye(n + m, n), np.eye(n + m, m, -n))
        self._placed = np.flatnonzero(to_user.any(axis=1))
        self._to_user, self._sizes, at = to_user[self._placed], (n, m), fitted.optimum.at
        scale = np.append(fitted.problem.steps(at), np.linalg.norm(at.beta_root, axis=0))[self._placed]
        phi = np.where(
            self._positive, np.log(np.maximum(np.abs(theta[self._phi]), 2 * _OFF_BOUNDARY)), theta[self._phi]
        )
        self.start = np.concatenate(
            [
                np.append(theta, at.beta)[self._placed],
                *(block.start(theta) for block in self.blocks),
                list(linked.values()),
                phi,
            ]
        )
        of_coefficients = 1 / np.hypot(1 / scale, np.linalg.norm(self._to_user / priors.coefficients.scale, axis=1))
        self.rough_errors = np.concatenate(
            [of_coefficients, *(block.rough_errors for block in self.blocks), np.full(len(linked) + len(phi), 0.2)]
        )
        self.orders = tuple(block.order for block in self.blocks)

    def unpack(self, x: Array, orders: Sequence[Array]) -> Point:
        coefficients, *of_tiers, linked, phi = jnp.split(x, self.ends)
        natural = jnp.where(self._positive, jnp.exp(phi * self._positive), phi)
        joint = jnp.zeros(sum(self._sizes)).at[self._placed].set(coefficients).at[self._phi].set(natural)
        log_prior = (
            self._priors.coefficients.log_density(coefficients @ self._to_user)
            + self._phi_prior.log_density(natural)
            + phi @ self._positive
        )
        for tier, parameter in self._sourced:
            joint = joint.at[tier.of_source.index].set(parameter.from_link(linked[self._sources.index(tier.name)]))
        log_prior, factors = log_prior + self._priors.of_sources(joint), []
        for block, own, order in zip(self.blocks, of_tiers, orders, strict=True):
            factor, jacobian = block.unpack(own, order)
            joint, log_prior = _with_tier(joint, block.tier, factor), log_prior + jacobian
            factors.append(factor)
        return Point(joint[: self._sizes[0]], joint[self._sizes[0] :], log_prior + self._priors.of_tiers(factors))

    def reordered(
        self, x: Floats, theta: Floats, k: int, first: int, second: int
    ) -> tuple[Floats, tuple[Codes, ...], int]:
        """In coordinates where one is Fisher's z of a correlation in block k; their orders; and which that is."""
        block, x = self.blocks[k], x.copy()
        assert isinstance(block, _Dense)
        order, root = (
            np.array([first, second, *np.setdiff1d(block.order, [first, second])]),
            Factor.of(block.tier, theta).loadings,
        )
        x[..., self.ends[k] : self.ends[k + 1]] = block.pack(root @ root.mT, order)
        return x, (*self.orders[:k], order, *self.orders[k + 1 :]), int(self.ends[k] + block.n_sd)


def _with_tier(theta: Array, tier: Tier, factor: Factor) -> Array:
    if tier.mode.rank:
        on_z = (tier.basis @ factor.loadings.reshape(len(tier.basis), -1)).reshape(factor.loadings.shape) / tier.scale[
            :, None
        ]
        index = tier.loadings.index.reshape(on_z.shape)
        which = np.tril_indices(len(index)) if tier.design.mode == "dep" else tuple(np.indices(index.shape))
        theta = theta.at[index[which]].set((_root(on_z @ on_z.T) if tier.design.mode == "dep" else on_z)[which])
    free = np.flatnonzero(tier.unique.weight)
    return theta.at[tier.unique.index.ravel()[free]].set(factor.unique[free] / tier.unique.weight.ravel()[free])


@jax.custom_jvp
def _root(matrix: Array) -> Array:
    """The symmetric one."""
    return _root_and_slope((matrix,), (matrix,))[0]


@_root.defjvp
def _root_and_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    variances, axes = jnp.linalg.eigh(primals[0])
    sd = jnp.sqrt(jnp.maximum(variances, 1e-30))
    return (axes * sd) @ axes.T, axes @ (axes.T @ tangents[0] @ axes / (sd[:, None] + sd)) @ axes.T
