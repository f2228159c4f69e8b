"""The bivariate normal distribution function in logarithms, which stays exact far in its tail.

Its derivative in the correlation is the density (Plackett's identity). With r = tanh z, that is

    exp(−(h² + k²)/4 − (h + k)² e^(−2z)/8 − (h − k)² e^(2z)/8) / (2π cosh z)

whose level sets are the roots of a quadratic. So the nodes go only where the mass is, however narrow that is.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from gllvmjax.arrays import AnyArray

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
_DEPTH = 28.0  # of the range of integration, in log-density below the peak
_LOG_ROOT_2PI = np.log(2 * np.pi) / 2


def log_cdf(x: AnyArray) -> Array:
    return special.log_ndtr(x, series_order=6)


@jax.custom_jvp
def log_orthant(h: AnyArray, k: AnyArray, rho: AnyArray) -> Array:
    """log P(X < h, Y < k), for standard normals with the correlation rho."""
    end, total, difference = jnp.arctanh(rho), (h + k) ** 2 / 8 + 1e-100, (h - k) ** 2 / 8 + 1e-100

    def energy(w: Array, total: Array = total, difference: Array = difference) -> Array:
        return total / w + difference * w  # at w = e^(2z)

    # Start from independence, unless subtracting from it would cancel. Then the probability is zero at r = −1.
    last = (1 + rho) / (1 - rho)
    from_nothing = (rho < 0) & (h + k < 0) & (total > 2 * last)
    low, high = (
        jnp.where(from_nothing, 1e-100, jnp.minimum(last, 1)),
        jnp.where(from_nothing, last, jnp.maximum(last, 1)),
    )
    least = energy(jnp.clip(jnp.sqrt(total / difference), low, high))
    level = least + _DEPTH
    wide = level + jnp.sqrt(jnp.maximum(level**2 - 4 * total * difference, 0))
    left, right = (jnp.log(jnp.clip(w, low, high)) / 2 for w in (2 * total / wide, wide / (2 * difference)))
    root = jnp.exp(left[..., None] + (right - left)[..., None] * (_NODES + 1) / 2)
    above = jnp.maximum(energy(root**2, total[..., None], difference[..., None]) - least[..., None], 0)
    area = jnp.sum(_WEIGHTS * jnp.exp(-above) * root / (1 + root**2), axis=-1) * jnp.maximum(right - left, 0)
    integral = jnp.log(area) - least - (h**2 + k**2) / 4 - 2 * _LOG_ROOT_2PI
    base = jnp.where(from_nothing, -jnp.inf, log_cdf(jnp.stack([h, k])).sum(0))
    top = jnp.maximum(base, integral)
    return top + jnp.log(jnp.exp(base - top) + jnp.where(from_nothing, 1, jnp.sign(end)) * jnp.exp(integral - top))


def orthant_slopes(h: Array, k: Array, rho: Array, log_p: Array) -> tuple[Array, Array, Array]:
    """Of the logarithm, in each argument."""
    spread, own = jnp.sqrt((1 - rho) * (1 + rho)), jnp.stack([h, k])
    other = (own[::-1] - rho * own) / spread
    edges = jnp.exp(log_cdf(other) - own**2 / 2 - _LOG_ROOT_2PI - log_p)
    return edges[0], edges[1], jnp.exp(-(h**2 + other[0] ** 2) / 2 - 2 * _LOG_ROOT_2PI - log_p) / spread


@log_orthant.defjvp
def _log_orthant_jvp(arguments: tuple[Array, Array, Array], moves: tuple[Array, ...]) -> tuple[Array, Array]:
    log_p = log_orthant(*arguments)
    in_h, in_k, in_rho = orthant_slopes(*arguments, log_p)
    return log_p, in_h * moves[0] + in_k * moves[1] + in_rho * moves[2]
