"""Parameters that are pinned, equal, or products of others.

`tie` maps any parameter vector to one that obeys them all, and leaves such a one alone. The search optimises the
likelihood of the tied vector, so nothing after it knows of ties.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.compilation.programs import call
from gllvmjax.model.linear import concatenate
from gllvmjax.model.ordination import Ordination
from gllvmjax.model.predictor import Predictor
from gllvmjax.model.tiers import Tier

_TURNS = 30


class Equal(NamedTuple):
    """These parameters lie along one direction, which has length one."""

    index: AnyArray
    direction: AnyArray


class Product(NamedTuple):
    """The coefficients of the covariates in lv are BΛ'. Positions are in the parameters."""

    coefficients: AnyArray  # covariates × traits
    concurrent: AnyArray  # B: covariates × axes
    constrained: AnyArray
    loadings: AnyArray  # traits × the axes of both
    weight: AnyArray
    mixing: AnyArray  # from the ordination's covariates to the predictor's columns
    shared: AnyArray  # the coefficients that all traits share, which those columns make up for
    carried: AnyArray
    unit: AnyArray
    apart: AnyArray  # one if the constrained axes can be made orthogonal with no loss, and otherwise zero


class Ties(NamedTuple):
    pinned: AnyArray
    values: AnyArray
    equal: tuple[Equal, ...]
    product: Product | None

    def traced(self, theta: AnyArray) -> Array:
        theta = jnp.asarray(theta).at[self.pinned].set(self.values)
        for index, direction in self.equal:
            theta = theta.at[index].set(direction * (direction @ theta[index]))
        return theta if self.product is None else _multiplied(self.product, theta)

    def __call__(self, theta: Floats) -> Floats:
        """One parameter vector, or a stack of them."""
        return call(_tie, None, self, theta)

    def pull_back(self, theta: Floats, gradient: Floats) -> Floats:
        return call(_pull_back, None, self, theta, gradient)

    def push_forward(self, theta: Floats, directions: Floats) -> Floats:
        """How the tied parameters move along each column."""
        return call(_push_forward, None, self, theta, directions)

    def hessian(self, theta: Floats, gradient: Floats, hessian: Floats) -> Floats:
        """By the chain rule, from the derivatives without ties."""
        return call(_hessian, None, self, theta, gradient, hessian)


def _multiplied(product: Product, theta: Array) -> Array:
    concurrent, constrained = theta[product.concurrent], theta[product.constrained]
    if constrained.size:  # their scores have variance one
        identity = jnp.eye(constrained.shape[1])
        lower = jnp.linalg.cholesky(constrained.T @ constrained * jnp.maximum(identity, product.apart))
        constrained = jnp.linalg.solve(lower, constrained.T).T
        concurrent -= product.apart * constrained @ (constrained.T @ concurrent)
    effects = product.mixing @ jnp.hstack([concurrent, constrained]) @ (theta[product.loadings] * product.weight).T
    effects -= (product.carried @ theta[product.shared])[:, None]
    theta = theta.at[product.concurrent].set(concurrent).at[product.constrained].set(constrained)
    return theta.at[product.coefficients].set(effects / product.unit)


def _tie(_: None, ties: Ties, theta: Array) -> Array:
    return jnp.vectorize(ties.traced, signature="(n)->(n)")(theta)


def _pull_back(_: None, ties: Ties, theta: Array, gradient: Array) -> Array:
    return jax.vjp(ties.traced, theta)[1](gradient)[0]


def _push_forward(_: None, ties: Ties, theta: Array, directions: Array) -> Array:
    return jax.vmap(jax.linearize(ties.traced, theta)[1], 1, 1)(directions)


def _hessian(_: None, ties: Ties, theta: Array, gradient: Array, hessian: Array) -> Array:
    def slope(moved: Array) -> Array:
        return _pull_back(None, ties, moved, gradient)

    carry = jax.vmap(jax.vjp(ties.traced, theta)[1])
    return carry(carry(hessian)[0].T)[0] + jax.jacfwd(slope)(theta)


def make_ties(tiers: Sequence[Tier], product: Product | None) -> Ties | None:
    pinned, equal = [np.zeros(0, dtype=int)], []
    values: list[Floats] = [np.zeros(0)]
    of_sources: dict[str, list[int]] = {}
    for tier in tiers:
        design, unique = tier.design, tier.unique
        if design.pins is not None:
            known = ~np.isnan(pins := _standardised_pins(tier))
            pinned, values = [*pinned, tier.loadings.index.reshape(pins.shape)[known]], [*values, pins[known]]
        if design.known_variance is not None:
            pinned, values = (
                [*pinned, unique.index.ravel()],
                [*values, np.sqrt(design.known_variance) / unique.weight.ravel()],
            )
        for first in tier.distinct_variances if design.common else ():
            direction = 1 / unique.weight.ravel()[tier.variance_of == first]
            equal.append(Equal(unique.index.ravel()[tier.variance_of == first], direction / np.linalg.norm(direction)))
        if tier.source_parameter:
            of_sources.setdefault(tier.name, []).append(tier.of_source.index[0])
    equal += [Equal(np.array(own), np.full(len(own), len(own) ** -0.5)) for own in of_sources.values() if len(own) > 1]
    ties = Ties(np.concatenate(pinned), np.concatenate(values), tuple(equal), product)
    return ties if len(ties.pinned) or equal or product else None


def make_product(ordination: Ordination, mean: Predictor, unit: Floats) -> Product | None:
    """The covariates in lv are the predictor's last columns, and have the last coefficients."""
    if not ordination.informed:
        return None
    n_covariates, n_traits = ordination.x.shape[1], len(unit)
    coefficients, first = mean.grid.index[-n_covariates:], mean.parameters.start
    of_first_trait = mean.to_user[-n_covariates * n_traits :: n_traits].toarray()
    from_user = np.linalg.inv(of_first_trait[:, coefficients[:, 0] - first] / unit[0])
    concurrent, constrained = (
        np.hstack([coefficients[:, :0], *(axes.slopes.index for axes in ordination.informed if axes.is_random == kind)])
        for kind in (True, False)
    )
    loadings = concatenate([axes.tier.loadings.reshape(n_traits, -1) for axes in ordination.informed])
    return Product(
        coefficients,
        concurrent,
        constrained,
        loadings.index,
        loadings.weight,
        from_user @ ordination.to_user,
        mean.common.index,
        from_user @ of_first_trait[:, mean.common.index - first],
        unit,
        np.array(float(not ordination.bent)),
    )


def turned_to_pins(tiers: Sequence[Tier], theta: Floats) -> Floats:
    """A start's axes point anywhere. Turn them to where pinning them loses least."""
    theta = theta.copy()
    for tier in (tier for tier in tiers if tier.design.pins is not None):
        pins, loadings = _standardised_pins(tier), tier.standardised(theta)[0]
        if np.allclose(loadings[~np.isnan(pins)], pins[~np.isnan(pins)]):
            continue
        tries = []
        for first in np.linalg.qr(np.random.default_rng(0).standard_normal((8, *pins.shape[1:] * 2)))[0]:
            turned = loadings @ first
            for _ in range(_TURNS):
                left, _, right = np.linalg.svd(loadings.T @ np.where(np.isnan(pins), turned, pins))
                turned = loadings @ left @ right
            tries.append(turned)
        theta[tier.loadings.index.ravel()] = min(tries, key=lambda turned: np.nansum((turned - pins) ** 2)).ravel()
    return theta


def _standardised_pins(tier: Tier) -> Floats:
    assert tier.design.pins is not None
    return tier.design.pins * (np.repeat(np.diag(tier.basis), tier.design.n_traits) / tier.scale)[:, None]
