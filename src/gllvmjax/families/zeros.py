"""Families that change another's zeros: extra ones, none, or all from a separate part."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from gllvmjax.arrays import AnyArray, Flags, Floats
from gllvmjax.families.base import Cells, Distribution, Family, Parameter
from gllvmjax.families.continuous import Gamma, Lognormal
from gllvmjax.families.counts import NegativeBinomial2, Poisson, is_count
from gllvmjax.families.links import log_one_minus_exp, softplus


@dataclass(frozen=True, repr=False)
class _Modified(Family):
    """The parameters and link variance are those of the count or positive part."""

    base: ClassVar[Family]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.base.parameters

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        return jnp.where(y > 0, self.base.constant(jnp.where(y > 0, y, 1), size, phi), 0)

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        """Outside zero, the density is the base's times a factor."""
        mean, variance = self.base.moments(cells)
        factor = special.expit(-cells.zero) if self.has_zero_part else 1 / self._above_zero(cells)
        return factor * mean, factor * (variance + (1 - factor) * mean**2)

    def _above_zero(self, cells: Cells) -> Floats:
        distribution: Any = self.base.distribution(cells._replace(eta=np.maximum(cells.eta, -15)))
        return distribution.sf(0) * np.exp(np.minimum(cells.eta + 15, 0))  # scipy's loses digits below there

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        return self.base.link_variance(mean, phi)

    def start(self, variance: Floats) -> list[AnyArray]:
        return self.base.start(variance)

    def information(self, cells: Cells, weight: Floats) -> list[Floats]:
        return self.base.information(cells, weight)


@dataclass(frozen=True, repr=False)
class _Inflated(_Modified):
    expects: ClassVar = Poisson.expects
    is_zero_inflated: ClassVar = True
    noise_follows_mean: ClassVar = True
    part: ClassVar = "count"
    has_zero_part: ClassVar = True

    def is_possible(self, y: Floats, size: Floats) -> Flags:
        return is_count(y)

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        count = self.base.kernel(y, cells)
        return jnp.where(y > 0, count, cells.zero + softplus(count - cells.zero)) - softplus(cells.zero)

    def distribution(self, cells: Cells) -> Distribution:
        return _WithZeros(self.base.distribution(cells), special.expit(cells.zero))


@dataclass(frozen=True, repr=False)
class _Hurdle(_Modified):
    expects: ClassVar = "a number of at least zero"
    continuous: ClassVar = True
    part: ClassVar = "positive"
    is_semicontinuous: ClassVar = True
    has_zero_part: ClassVar = True

    def is_possible(self, y: Floats, size: Floats) -> Flags:
        return y >= 0

    def limits(self, size: Floats) -> tuple[AnyArray, AnyArray]:
        return 0, np.nan

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        return jnp.where(y > 0, self.base.kernel(jnp.where(y > 0, y, 1), cells), cells.zero) - softplus(cells.zero)

    def distribution(self, cells: Cells) -> Distribution:
        return _WithZeros(self.base.distribution(cells), special.expit(cells.zero))

    def working(self, y: Floats, size: Floats) -> Floats:
        return np.log(np.where(y > 0, y, np.nan))


@dataclass(frozen=True, repr=False)
class _Truncated(_Modified):
    expects: ClassVar = "a whole number of at least one"
    lowest_means_absent: ClassVar = False
    noise_follows_mean: ClassVar = True
    part: ClassVar = "count"

    def is_possible(self, y: Floats, size: Floats) -> Flags:
        return is_count(y) & (y > 0)

    def limits(self, size: Floats) -> tuple[AnyArray, AnyArray]:
        return 1, np.nan

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        return self.base.kernel(y, cells) - log_one_minus_exp(self.base.kernel(0.0, cells))

    def distribution(self, cells: Cells) -> Distribution:
        return _AboveZero(self.base.distribution(cells))

    def working(self, y: Floats, size: Floats) -> Floats:
        return np.log(y - 0.5)


class ZeroInflatedPoisson(_Inflated):
    name, base = "zi_poisson", Poisson()
    limiting_families = ("poisson",)


class ZeroInflatedNegativeBinomial2(_Inflated):
    name, base = "zi_nbinom2", NegativeBinomial2()
    limiting_families = ("poisson", "nbinom2", "zi_poisson")


class TruncatedPoisson(_Truncated):
    name, base = "truncated_poisson", Poisson()


class TruncatedNegativeBinomial2(_Truncated):
    name, base = "truncated_nbinom2", NegativeBinomial2()
    limiting_families = ("truncated_poisson",)


class HurdleGamma(_Hurdle):
    name, base = "hurdle_gamma", Gamma()


class HurdleLognormal(_Hurdle):
    name, base = "hurdle_lognormal", Lognormal()


@dataclass(frozen=True)
class _WithZeros:
    base: Distribution
    share: Floats

    def rvs(self, *, random_state: np.random.Generator) -> Floats:
        draws = self.base.rvs(random_state=random_state)
        return draws * (random_state.random(np.shape(draws)) >= self.share)

    def cdf(self, y: Floats) -> Floats:
        return self.share * (y >= 0) + (1 - self.share) * self.base.cdf(y)


@dataclass(frozen=True)
class _AboveZero:
    base: Any

    def rvs(self, *, random_state: np.random.Generator) -> Floats:
        positive = self.base.sf(0)
        return np.maximum(self.base.isf(positive * (1 - random_state.random(np.shape(positive)))), 1)

    def cdf(self, y: Floats) -> Floats:
        return np.where(y < 1, 0, 1 - self.base.sf(y) / self.base.sf(0))
