"""Amounts with exact zeros: a Poisson sum of gammas."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln, logsumexp
from scipy import special

from gllvmjax.arrays import AnyArray, Flags, Floats
from gllvmjax.families.base import Cells, Distribution, Family, Parameter, scipy_stats

_SERIES_TERMS = 96


@dataclass(frozen=True, repr=False)
class Tweedie(Family):
    power: float | None = None
    name: ClassVar = "tweedie"
    is_log_concave: ClassVar = True
    is_semicontinuous: ClassVar = True
    noise_follows_mean: ClassVar = True
    expects: ClassVar = "a number of at least zero"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.power is not None and not 1 < self.power < 2:
            raise ValueError(f"power is strictly between 1 and 2, not {self.power!r}.")

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter.logged("dispersion"), *([] if self.power else [Parameter("power", self._power)]))

    def _power(self, phi: AnyArray) -> AnyArray:
        return self.power or 1 + 1 / (1 + np.e ** -phi[1])

    def is_possible(self, y: Floats, size: Floats) -> Flags:
        return y >= 0

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        p = self._power(cells.phi)
        return (y * jnp.exp((1 - p) * cells.eta) / (1 - p) - jnp.exp((2 - p) * cells.eta) / (2 - p)) * jnp.exp(
            -cells.phi[0]
        )

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        """The series over the number of gamma summands, around its largest term. A wide one is thinned."""
        p, log_y = self._power(phi) + 0 * y, jnp.log(jnp.where(y > 0, y, 1))
        shape = (2 - p) / (p - 1)
        rate = shape * (log_y - jnp.log(p - 1)) - (1 + shape) * phi[0] - jnp.log(2 - p)
        peak = lax.stop_gradient(jnp.exp((2 - p) * log_y - phi[0]) / (2 - p))
        stride = jnp.maximum(jnp.floor(jnp.sqrt(peak * lax.stop_gradient(p - 1)) / 3), 1)
        first = jnp.maximum(jnp.round(peak) - stride * (_SERIES_TERMS // 2), 1)
        count = first[..., None] + stride[..., None] * np.arange(_SERIES_TERMS)
        terms = count * rate[..., None] - gammaln(count + 1) - gammaln(count * shape[..., None])
        return jnp.where(y > 0, logsumexp(terms, axis=-1) + jnp.log(stride) - log_y, 0)

    def distribution(self, cells: Cells) -> Distribution:
        p, dispersion = self._power(cells.phi), np.exp(cells.phi[0])
        rate, scale = (
            np.exp((2 - p) * cells.eta) / (dispersion * (2 - p)),
            dispersion * (p - 1) * np.exp((p - 1) * cells.eta),
        )
        return _PoissonSumOfGammas(rate, (2 - p) / (p - 1), scale)

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        return np.exp(cells.eta), np.exp(cells.phi[0] + self._power(cells.phi) * cells.eta)

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        return np.log1p(np.exp(phi[0]) * mean ** (self._power(phi) - 2))

    def working(self, y: Floats, size: Floats) -> Floats:
        return np.log(y + 0.2 * np.nanmean(y, axis=0))

    def start(self, variance: Floats) -> list[AnyArray]:
        return [np.log(variance + 0.3), 0.0][: len(self.parameters)]

    def information(self, cells: Cells, weight: Floats) -> list[Floats]:
        return [share * np.count_nonzero(weight, axis=0) for share in (0.7, 0.2)][: len(self.parameters)]


@dataclass(frozen=True)
class _PoissonSumOfGammas:
    rate: Floats
    shape: AnyArray
    scale: Floats

    def rvs(self, *, random_state: np.random.Generator) -> Floats:
        return random_state.gamma(random_state.poisson(self.rate) * self.shape, self.scale)

    def cdf(self, y: Floats) -> Floats:
        spread = 9 * np.sqrt(self.rate) + 20
        first, total = np.maximum(np.floor(self.rate - spread), 1), np.exp(-self.rate)
        for count in (first + k for k in range(int(2 * spread.max()) + 1)):
            below = special.gammainc(count * self.shape, np.maximum(y, 0) / self.scale)
            total = total + scipy_stats().poisson.pmf(count, self.rate) * below
        return np.where(y < 0, 0, total)
