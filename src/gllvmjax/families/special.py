"""Log-gamma functions that stay exact at a family's limits, and are cheap to differentiate three times."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray

_SHIFT = 6  # Stirling's series is good to 1e-11 from here up


def log_gamma(z: AnyArray) -> Array:
    shifted = z + _SHIFT
    stirling = (shifted - 0.5) * jnp.log(shifted) - shifted + np.log(2 * np.pi) / 2 + _correction(shifted)
    return stirling - jnp.log(z[..., None] + np.arange(_SHIFT)).sum(-1)


def log_rising(r: AnyArray, y: AnyArray) -> Array:
    """log Γ(r + y) − log Γ(r) − y log r, which tends to zero as r grows."""
    r, y = jnp.broadcast_arrays(r, y)
    shifted = r + _SHIFT
    stirling = (y + shifted - 0.5) * jnp.log1p(y / shifted) - y + _correction(shifted + y) - _correction(shifted)
    return stirling + y * jnp.log1p(_SHIFT / r) - jnp.log1p(y[..., None] / (r[..., None] + np.arange(_SHIFT))).sum(-1)


def _correction(z: AnyArray) -> AnyArray:
    square = 1 / z**2
    return (1 / 12 + square * (-1 / 360 + square * (1 / 1260 + square * (-1 / 1680 + square / 1188)))) / z
