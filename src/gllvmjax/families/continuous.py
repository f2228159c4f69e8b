"""Families for measurements."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from gllvmjax.arrays import AnyArray, Flags, Floats
from gllvmjax.families.base import Cells, Distribution, Family, Parameter, excess, excess_information, scipy_stats
from gllvmjax.families.links import LINKS
from gllvmjax.families.special import log_gamma, log_rising

_HALF_LOG_TAU = np.log(2 * np.pi) / 2


@dataclass(frozen=True, repr=False)
class _Measured(Family):
    link: str = "identity"
    links: ClassVar = ("identity",)
    continuous: ClassVar = True

    def working(self, y: Floats, size: Floats) -> Floats:
        return y


@dataclass(frozen=True, repr=False)
class _NormalOnLink(Family):
    """The working response is normal, with an SD of its own."""

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter.logged("sd"),)

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        return -(((y - cells.eta) * jnp.exp(-cells.phi[0])) ** 2) / 2

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        return -phi[0] - _HALF_LOG_TAU

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        return np.exp(2 * phi[0])

    def start(self, variance: Floats) -> list[AnyArray]:
        return [np.log(variance) / 2]

    def information(self, cells: Cells, weight: Floats) -> list[Floats]:
        return [2.0 * np.count_nonzero(weight, axis=0)]


@dataclass(frozen=True, repr=False)
class Gaussian(_Measured):
    """Its residual variance belongs to a tier. phi is that tier's SD, and `size` is the floor on the variance."""

    name: ClassVar = "gaussian"
    is_gaussian: ClassVar = True
    is_normal_on_link: ClassVar = True
    is_log_concave: ClassVar = True

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        return -((y - cells.eta) ** 2) / (2 * (cells.phi[0] ** 2 + cells.size))

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        return -jnp.log(phi[0] ** 2 + size) / 2 - _HALF_LOG_TAU

    def distribution(self, cells: Cells) -> Distribution:
        return scipy_stats().norm(cells.eta, np.sqrt(cells.phi[0] ** 2 + cells.size))

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        return cells.eta, 0 * cells.eta  # its noise is among the tiers

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        return 0 * phi[0]


@dataclass(frozen=True, repr=False)
class Normal(_Measured, _NormalOnLink):
    """The Gaussian family under `scale=`, where its noise is its own and not a tier's."""

    name: ClassVar = "normal"
    is_scaled_gaussian: ClassVar = True
    is_normal_on_link: ClassVar = True
    is_log_concave: ClassVar = True

    def distribution(self, cells: Cells) -> Distribution:
        return scipy_stats().norm(cells.eta, np.exp(cells.phi[0]))

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        return cells.eta, np.exp(2 * cells.phi[0]) + 0 * cells.eta


@dataclass(frozen=True, repr=False)
class Student(_Measured):
    df: float | None = None
    name: ClassVar = "student"
    limiting_families: ClassVar = ("gaussian",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.df is not None and not 0 < self.df < np.inf:
            raise ValueError(f"df is a positive number, not {self.df!r}.")

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter.logged("scale"), *([] if self.df else [Parameter("df", self._df, limit="normal")]))

    def has_limit(self, other: Family) -> bool:
        return not self.df and super().has_limit(other)

    def find_degenerate_traits(self, phi: Floats, unit: Floats) -> dict[str, Flags]:
        return {
            "2 df or fewer, and so no variance or repeatability,": np.isnan(self.link_variance(phi[0], phi)),
            "a scale of zero, on tied values,": np.exp(phi[0]) < 1e-4 * unit,
        }

    def _df(self, phi: AnyArray) -> AnyArray:
        return self.df or 1 / excess(phi[1])

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        df = self._df(cells.phi)
        return -(df + 1) / 2 * jnp.log1p(((y - cells.eta) * jnp.exp(-cells.phi[0])) ** 2 / df)

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        return log_rising(self._df(phi) / 2, 0.5) - _HALF_LOG_TAU - phi[0]

    def distribution(self, cells: Cells) -> Distribution:
        return scipy_stats().t(self._df(cells.phi), cells.eta, np.exp(cells.phi[0]))

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        return cells.eta, self.link_variance(cells.eta, cells.phi) + 0 * cells.eta

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        df = self._df(phi)
        return np.exp(2 * phi[0]) * df / np.where(df > 2, df - 2, np.nan)

    def start(self, variance: Floats) -> list[AnyArray]:
        return [np.log(0.7 * variance) / 2, 0.35][: len(self.parameters)]

    def information(self, cells: Cells, weight: Floats) -> list[Floats]:
        n = np.count_nonzero(weight, axis=0)
        return (
            [1.3 * n]
            if self.df
            else [1.3 * n, excess_information(cells.phi[1], 2 * n / (1 + 3 * excess(cells.phi[1])) ** 2)]
        )


@dataclass(frozen=True, repr=False)
class _Positive(Family):
    expects: ClassVar = "a number above zero (with zeros, use hurdle_gamma, hurdle_lognormal or tweedie)"
    continuous: ClassVar = True

    def is_possible(self, y: Floats, size: Floats) -> Flags:
        return y > 0

    def working(self, y: Floats, size: Floats) -> Floats:
        return np.log(y)


@dataclass(frozen=True, repr=False)
class Lognormal(_Positive, _NormalOnLink):
    name: ClassVar = "lognormal"
    is_normal_on_link: ClassVar = True
    is_log_concave: ClassVar = True

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        return super().kernel(jnp.log(y), cells)

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        return super().constant(y, size, phi) - jnp.log(y)

    def distribution(self, cells: Cells) -> Distribution:
        return scipy_stats().lognorm(np.exp(cells.phi[0]), scale=np.exp(cells.eta))

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        variance = np.exp(2 * cells.phi[0])
        mean = np.exp(cells.eta + variance / 2)
        return mean, mean**2 * np.expm1(variance)


@dataclass(frozen=True, repr=False)
class Gamma(_Positive):
    name: ClassVar = "gamma"
    is_log_concave: ClassVar = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter.logged("shape"),)

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        return -jnp.exp(cells.phi[0]) * (cells.eta + y * jnp.exp(-cells.eta))

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        shape = jnp.exp(phi[0])
        return shape * phi[0] + (shape - 1) * jnp.log(y) - log_gamma(shape)

    def distribution(self, cells: Cells) -> Distribution:
        return scipy_stats().gamma(np.exp(cells.phi[0]), scale=np.exp(cells.eta - cells.phi[0]))

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        return np.exp(cells.eta), np.exp(2 * cells.eta - cells.phi[0])

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        return special.polygamma(1, np.exp(phi[0]))

    def start(self, variance: Floats) -> list[AnyArray]:
        return [np.log(1 / variance + 0.4)]


@dataclass(frozen=True, repr=False)
class Beta(Family):
    link: str = "logit"
    name: ClassVar = "beta"
    noise_follows_mean: ClassVar = True
    links: ClassVar = tuple(LINKS)
    expects: ClassVar = "a number strictly between 0 and 1"
    continuous: ClassVar = True
    filler: ClassVar = 0.5

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter.logged("precision"),)

    def is_possible(self, y: Floats, size: Floats) -> Flags:
        return (y > 0) & (y < 1)

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        link = LINKS[self.link]
        a, b = (jnp.exp(cells.phi[0] + log_share(cells.eta)) for log_share in (link.log_cdf, link.log_survival))
        return a * jnp.log(y) + b * jnp.log1p(-y) - log_gamma(jnp.stack([a, b])).sum(0)

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        return log_gamma(jnp.exp(phi[0])) - jnp.log(y) - jnp.log1p(-y)

    def distribution(self, cells: Cells) -> Distribution:
        return scipy_stats().beta(*beta_shapes(self.inverse_link(cells.eta), np.exp(cells.phi[0])))

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        mean = self.inverse_link(cells.eta)
        return mean, mean * (1 - mean) / (1 + np.exp(cells.phi[0]))

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        return beta_variance(self.link, mean, np.exp(phi[0]))

    def working(self, y: Floats, size: Floats) -> Floats:
        return LINKS[self.link].forward(np.clip(y, 1e-3, 1 - 1e-3))

    def start(self, variance: Floats) -> list[AnyArray]:
        return [np.log(1.3 * LINKS[self.link].variance / variance + 1)]


def beta_shapes(mean: Floats, precision: Floats) -> tuple[Floats, Floats]:
    return np.maximum(mean * precision, 1e-300), np.maximum((1 - mean) * precision, 1e-300)


def beta_variance(link: str, mean: Floats, precision: AnyArray) -> AnyArray:
    """That of the logit of a beta variable, rescaled for another link."""
    trigammas = sum(special.polygamma(1, shape) for shape in beta_shapes(mean, precision))
    return trigammas * LINKS[link].variance / LINKS["logit"].variance
