"""Links for probabilities. Each inverse is the CDF of a latent error."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from gllvmjax.arrays import Floats


@jax.custom_jvp
def softplus(x: Array) -> Array:
    return jnp.maximum(x, 0) + jnp.log(1 + jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


@jax.custom_jvp
def _log_normal_cdf(x: Array) -> Array:
    far = x < -30  # where erfc nears underflow
    square = jnp.where(far, 1 / x**2, 0)
    tail = (1 - square * (1 - 3 * square * (1 - 5 * square * (1 - 7 * square)))) / (-x * np.sqrt(2 * np.pi))
    return jnp.log(jnp.where(far, tail, jax.lax.erfc(-x / np.sqrt(2)) / 2)) - jnp.where(far, x**2 / 2, 0)


@jax.custom_jvp
def _mills(x: Array) -> Array:
    return jnp.exp(-(x**2) / 2 - np.log(2 * np.pi) / 2 - _log_normal_cdf(x))


_log_normal_cdf.defjvps(lambda tangent, _, x: tangent * _mills(x))
_mills.defjvps(lambda tangent, ratio, x: -tangent * ratio * (x + ratio))


def log_one_minus_exp(x: Array) -> Array:
    return jnp.log(-jnp.expm1(x))


@dataclass(frozen=True)
class Link:
    log_cdf: Callable[[Array], Array]
    log_survival: Callable[[Array], Array]
    inverse: Callable[[Floats], Floats]
    forward: Callable[[Floats], Floats]
    variance: float  # of the latent error
    symmetric: bool = True


LINKS = {
    "logit": Link(lambda x: -softplus(-x), lambda x: -softplus(x), special.expit, special.logit, np.pi**2 / 3),
    "probit": Link(_log_normal_cdf, lambda x: _log_normal_cdf(-x), special.ndtr, special.ndtri, 1.0),
    "cloglog": Link(
        lambda x: log_one_minus_exp(-jnp.exp(x)),
        lambda x: -jnp.exp(x),
        lambda x: -np.expm1(-np.exp(x)),
        lambda p: np.log(-np.log1p(-p)),
        np.pi**2 / 6,
        symmetric=False,
    ),
}
