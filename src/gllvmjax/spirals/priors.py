"""The paper's priors, and the free coordinates in which the posterior is sampled."""

from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.spirals.model import Layout, SpiralModel, Typical
from gllvmjax.spirals.population import Population
from gllvmjax.spirals.search import DELTA_VARIANCE

_SDS = ("start_tau", "rise_tau", "fall_tau", "sigma")
_SHRUNK = 3.0  # least-squares estimates spread more than what they estimate, and an inverse gamma bars small values


class Priors(NamedTuple):
    """Each variance is inverse gamma with shape 1 and the scale `width`². All else is normal; the steepness in logs."""

    centre: Floats
    width: Floats

    @classmethod
    def of(cls, model: SpiralModel, delta_variance: float) -> "Priors":
        if not isinstance(delta_variance, Real) or not 0 < float(delta_variance) < np.inf:
            raise ValueError(f"delta_variance is a positive number, such as 4, not {delta_variance!r}.")
        lines, typical = model.lines, model.typical
        estimates = lines.start, lines.rise, lines.fall if len(lines.fall) > 2 else np.append(lines.fall, lines.rise)
        a, b, d = (own.mean() for own in estimates)
        widths = [
            max(spread, lines.sigma / 10) for own in estimates for spread in (np.ptp(own) / 2, own.std() / _SHRUNK)
        ]
        return cls(
            model.layout.join(a, 0, b, 0, d, 0, 0, 0, 0, np.log(4 / typical.span), typical.middle),
            model.layout.join(
                *widths, lines.sigma / _SHRUNK, delta_variance**0.5, DELTA_VARIANCE**0.5, 1, typical.span / 2
            ),
        )

    def log_density(self, layout: Layout, typical: Typical, x: Array) -> Array:
        """Of the coordinates, up to a constant."""
        population = from_free(layout, typical, x, jnp)
        values = jnp.concatenate(population._replace(steepness=jnp.log(population.steepness)))
        is_sd = layout.join(*(name in _SDS for name in Population._fields)) > 0
        sd = jnp.where(is_sd, values, 1)
        inverse_gamma = -jnp.log(sd) - (self.width / sd) ** 2 + jax.nn.log_sigmoid(-x)  # with the Jacobian
        return jnp.where(is_sd, inverse_gamma, -(((values - self.centre) / self.width) ** 2) / 2).sum()

    def describe(self, model: SpiralModel) -> Iterator[tuple[str, str]]:
        """In the user's units."""
        centre, width = (Population(*(part[:1].sum() for part in model.layout.split(own))) for own in self)
        scale, rate = model.scale, model.scale / model.duration
        for name, mean, sd, tau in (
            ("a", model.centre + scale * centre.start_mu, scale * width.start_mu, scale * width.start_tau),
            ("b", rate * centre.rise_mu, rate * width.rise_mu, rate * width.rise_tau),
            ("d", -rate * centre.fall_mu, rate * width.fall_mu, rate * width.fall_tau),
        ):
            yield f"mu_{name}", f"normal({mean:.7g}, {sd:.4g})"
            yield f"tau_{name}^2", f"inverse_gamma(1, {tau**2:.4g})"
        yield "sigma^2", f"inverse_gamma(1, {(scale * width.sigma) ** 2:.4g})"
        yield "delta", f"normal(0, {width.delta:.4g})"
        for name, sd in zip(model.study.predictors, model.predictor_scales, strict=True):
            yield name, f"normal(0, {width.slopes / sd:.4g})"
        if model.logistic:
            yield "log(steepness)", f"normal({centre.steepness - np.log(model.duration):.4g}, {width.steepness:.4g})"
            yield "midpoint", f"normal({centre.midpoint * model.duration:.4g}, {width.midpoint * model.duration:.4g})"


def from_free(layout: Layout, typical: Typical, x: AnyArray, xp: Any = np) -> Population:
    """An SD is one over a softplus. In its logarithm an inverse gamma ends in a wall, where trajectories diverge."""
    own = layout.split(x)

    def sd(unit: AnyArray, free: AnyArray) -> AnyArray:
        return unit / 2 / xp.logaddexp(0, -free)

    return Population(
        typical.start + typical.start_spread * own.start_mu,
        sd(typical.start_spread, own.start_tau),
        typical.rise * own.rise_mu,
        sd(typical.rise, own.rise_tau),
        typical.fall * own.fall_mu,
        sd(typical.fall, own.fall_tau),
        sd(typical.sigma, own.sigma),
        own.delta,
        own.slopes,
        4 / typical.span * xp.exp(own.steepness),
        typical.middle + typical.span * own.midpoint,
    )
