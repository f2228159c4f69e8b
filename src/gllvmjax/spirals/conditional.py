"""One person's start, rise and fall, given their scores and each possible cut, under normal errors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from gllvmjax.arrays import AnyArray
from gllvmjax.spirals.orthant import log_cdf, log_orthant, orthant_slopes
from gllvmjax.spirals.population import Population

_DEEP = 30.0  # SDs: beyond this a normal tail is about to underflow


class Conditional(NamedTuple):
    """Normal, given that the rise and fall are positive. The last axis is the cuts; pairs are (rise, fall)."""

    log_density: Array  # of the scores, without the normal errors' constants
    mean: Array  # pairs, before truncation
    sd: Array
    rho: Array
    log_positive: Array
    start_mean: Array  # where the rise and fall are zero
    start_slopes: Array  # pairs
    start_sd: Array

    def expected(self) -> Array:
        """The start, rise and fall."""
        pull = self._pull()
        pair = self.mean + self.sd * (pull + self.rho * pull[::-1])
        return jnp.concatenate([(self.start_mean + jnp.sum(self.start_slopes * pair, axis=0))[None], pair])

    def variance_of_fit(self, x: Array) -> Array:
        """At each trial, before truncation."""
        rise, fall = (x + self.start_slopes[..., None]) * self.sd[..., None]
        return rise**2 + fall**2 + 2 * self.rho[:, None] * rise * fall + self.start_sd[:, None] ** 2

    def at(self, for_start: AnyArray, for_rise: AnyArray, for_fall: AnyArray) -> tuple[Array, Array, Array, Array]:
        """Carry standard normal nodes, which broadcast, to a start, rise and fall, with a log weight up to a constant.

        The fall comes from a truncated normal close to its marginal, and the others exactly from their conditionals.
        """
        (h, k), rho, pull = self.mean / self.sd, self.rho, self._pull()
        spread, centre = jnp.sqrt((1 - rho) * (1 + rho)), pull[1] + rho * pull[0]
        # The rise's constraint tilts and narrows the fall's marginal. The sigmoid is about the curvature of log Φ.
        narrowing = (rho / spread) ** 2 * jax.nn.sigmoid(0.5 - 1.2 * (h + rho * centre) / spread)
        shift, width = (rho * pull[0] + narrowing * centre) / (1 + narrowing), (1 + narrowing) ** -0.5
        excess = _above_zero((k + shift) / width, for_fall[..., None])
        fall = width * excess - k
        room = (h + rho * fall) / spread
        log_weight = log_cdf(room) + ((fall - shift) / width) ** 2 / 2 - fall**2 / 2
        rise, fall = self.sd[0] * spread * _above_zero(room, for_rise[..., None]), self.sd[1] * width * excess
        start = self.start_mean + self.start_slopes[0] * rise + self.start_slopes[1] * fall
        return start + self.start_sd * for_start[..., None], rise, fall, log_weight

    def _pull(self) -> Array:
        h, k = self.mean / self.sd
        return jnp.stack(orthant_slopes(h, k, self.rho, self.log_positive)[:2])


def condition(own: Population, x: Array, y: Array, weight: Array) -> Conditional:
    """`x` is pairs × cuts × trials, and each score's variance is σ² over its weight. `own` has one group."""
    count = weight.sum(-1)
    x_mean, y_mean = jnp.sum(weight * x, -1) / count, jnp.sum(weight * y, -1) / count
    x, y = x - x_mean[..., None], y - y_mean[..., None]
    xx, cross, xy, yy = (jnp.sum(weight * product, -1) for product in (x * x, x[0] * x[1], x * y, y * y))

    # The start bears only on the person's mean, and is integrated out there.
    noise = own.sigma**2
    between = own.start_tau**2 + noise / count
    mu, tau = jnp.stack([own.rise_mu, own.fall_mu]), jnp.stack([own.rise_tau, own.fall_tau])
    # The pair is anchor + τz. An anchor far below zero would make the sums of squares cancel.
    anchor = jnp.maximum(mu, 0)
    prior_z, level = (mu - anchor) / tau, y_mean - own.start_mu - jnp.sum(anchor * x_mean, axis=0)
    left = xy - xx * anchor - cross * anchor[::-1]
    squares = (yy - jnp.sum(anchor * (xy + left), axis=0)) / noise + level**2 / between + jnp.sum(prior_z**2)
    linear = tau * (left / noise + x_mean * level / between) + prior_z
    diagonal = 1 + tau**2 * (xx / noise + x_mean**2 / between)
    off = tau[0] * tau[1] * (cross / noise + x_mean[0] * x_mean[1] / between)
    determinant = diagonal[0] * diagonal[1] - off**2
    z = (diagonal[::-1] * linear - off * linear[::-1]) / determinant

    mean, sd = anchor + tau * z, tau * jnp.sqrt(diagonal[::-1] / determinant)
    rho = -off / jnp.sqrt(diagonal[0] * diagonal[1])
    log_positive = log_orthant(*(mean / sd), rho)
    plain = jnp.sum(linear * z, axis=0) - squares - jnp.log(determinant * between * count / noise)
    shrink = own.start_tau**2 / between + 0 * rho
    return Conditional(
        log_density=plain / 2 + log_positive - log_cdf(mu / tau).sum(),
        mean=mean,
        sd=sd,
        rho=rho,
        log_positive=log_positive,
        start_mean=own.start_mu + shrink * (y_mean - own.start_mu),
        start_slopes=-shrink * x_mean,
        start_sd=jnp.abs(own.start_tau) * jnp.sqrt(noise / count / between) + 0 * rho,
    )


def _above_zero(mean: Array, node: Array) -> Array:
    """The quantile of N(mean, 1), given that it is positive, at the normal node's probability."""
    near, rate = jnp.maximum(mean, -_DEEP), jnp.maximum(-mean, _DEEP)
    beyond, rate = special.ndtr(-node), rate + 1 / rate
    twice = -2 * jnp.log(beyond)
    in_tail = twice / (rate + jnp.sqrt(rate**2 + twice))
    return jnp.where(mean < -_DEEP, in_tail, near - special.ndtri(jnp.minimum(special.ndtr(near) * beyond, 1 - 1e-15)))
