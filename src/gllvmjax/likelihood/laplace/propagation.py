"""Expectation propagation, for related effects, which quadrature cannot reach.

Each cell's loss is replaced by a quadratic, as in Laplace's method. But the quadratic is chosen so that the
predictor's mean and variance are those under the true loss, given all the other quadratics. At that point the
likelihood is stationary in them, so they are held fixed in its gradient.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from gllvmjax.arrays import AnyArray, normal_nodes
from gllvmjax.likelihood.laplace.density import Data, Density, Structure
from gllvmjax.likelihood.laplace.effects import Effects, Factors, predict, prior_slope
from gllvmjax.likelihood.laplace.factor import eliminate, solve
from gllvmjax.likelihood.laplace.objective import Mode, dot, find_mode
from gllvmjax.likelihood.laplace.quadrature import excess_loss

SWEEPS = 25  # about as many as it takes
_MOST_SWEEPS = 300
_NODES = 31
_SETTLED = 1e-9  # in SDs of a predictor
_DAMPING = 0.8


class _State(NamedTuple):
    n_sweeps: AnyArray
    change: AnyArray
    at: Mode  # the quadratics, about the mean that they last gave
    nodes: AnyArray  # of the predictors
    log_weights: AnyArray  # of those under the true loss


def propagate(structure: Structure, flat: Array, start: Effects, data: Data) -> tuple[Array, Mode]:
    """As `approximate`. The mode that it returns is the mean."""
    entries, layout = structure.unpack(flat, data.layout), data.layout
    density = Density.of(structure, entries, data)
    u, found = find_mode(density, entries.factors, start)
    eta = density.centre + predict(entries.factors, layout, u)
    blank = jnp.zeros((_NODES, *eta.shape))
    first = _State(0, jnp.inf, Mode(u, u, eta, *density.derivatives(eta)[1:], None, None), blank, blank)
    sweep = partial(_sweep, density, entries.factors)
    last = lax.while_loop(lambda state: (state.change > _SETTLED) & (state.n_sweeps < _MOST_SWEEPS), sweep, first)
    at, shares = last.at, jax.nn.softmax(last.log_weights, axis=0)

    def surrogate(flat: Array) -> tuple[Array, Array]:
        entries = structure.unpack(flat, layout)
        density, factors = Density.of(structure, entries, data), entries.factors
        prior = (dot(at.u, prior_slope(factors, layout, at.u)) + eliminate(factors, layout, at.u, at.weight)[0]) / 2
        moved = jnp.sum(at.slope * (density.centre + predict(factors, layout, at.u)))
        return prior + moved + jnp.sum(shares * jax.vmap(density.loss)(last.nodes)), prior

    gradient, prior = jax.grad(surrogate, has_aux=True)(flat)
    value = prior - jnp.sum(logsumexp(last.log_weights, axis=0))
    return jnp.concatenate([jnp.where(found & (last.change <= _SETTLED), value, jnp.nan)[None], gradient]), at.compact()


def _sweep(density: Density, factors: Factors, state: _State) -> _State:
    """The normal distribution that the quadratics give, and from it better quadratics."""
    at, layout, (standard, weights) = state.at, density.data.layout, normal_nodes(_NODES)
    variance, eliminated = jax.grad(partial(eliminate, factors, layout, at.u), has_aux=True)(at.weight)
    step = solve(factors, layout, at.weight, eliminated, at.slope, prior_slope(factors, layout, at.u))
    u, moved = jax.tree.map(jnp.subtract, at.u, step), predict(factors, layout, step)
    at = at._replace(u=u, eta=at.eta - moved, slope=at.slope - at.weight * moved)

    sd, z = jnp.sqrt(jnp.maximum(variance, 1e-12)), standard[:, None, None]
    log_weights = np.log(weights)[:, None, None] - jax.vmap(partial(excess_loss, density, at))(sd * z)
    shares = jax.nn.softmax(log_weights, axis=0)
    mean = jnp.sum(shares * z, axis=0)
    precision = 1 / jnp.sum(shares * (z - mean) ** 2, axis=0)
    # A Gaussian trait's loss is its own quadratic.
    pull, firmer = (part * density.unitless for part in (mean * precision, precision - 1))
    change = jnp.maximum(jnp.abs(pull).max(), jnp.abs(firmer).max())
    share = _DAMPING / (1 + state.n_sweeps / 50) * (change > _SETTLED)
    better = at._replace(slope=at.slope - share * pull / sd, weight=at.weight + share * firmer / sd**2)
    return _State(state.n_sweeps + 1, change, better, at.eta + sd * z, log_weights)
