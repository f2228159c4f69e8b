"""Families for counts."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray, Flags, Floats, average_observed
from gllvmjax.families.base import Cells, Distribution, Family, Parameter, excess, excess_information, scipy_stats
from gllvmjax.families.special import log_gamma, log_rising


def is_count(y: Floats) -> Flags:
    return (y >= 0) & (np.abs(y - np.round(y)) < 1e-8)


@dataclass(frozen=True, repr=False)
class Poisson(Family):
    name: ClassVar = "poisson"
    is_log_concave: ClassVar = True
    noise_follows_mean: ClassVar = True
    expects: ClassVar = "a whole number of at least zero (for other amounts, use tweedie)"

    def is_possible(self, y: Floats, size: Floats) -> Flags:
        return is_count(y)

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        return y * cells.eta - jnp.exp(cells.eta)

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        return -log_gamma(y + 1)

    def distribution(self, cells: Cells) -> Distribution:
        return scipy_stats().poisson(np.exp(cells.eta))

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        mean = np.exp(cells.eta)
        return mean, mean

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        return np.log1p(1 / mean)

    def centre(self, y: Floats, size: Floats) -> Floats:
        # The shift in the working response overstates a rare species.
        return np.minimum(super().centre(y, size), np.log(average_observed(y) + 1e-3))


@dataclass(frozen=True, repr=False)
class NegativeBinomial2(Poisson):
    """Variance μ + μ²/size."""

    name: ClassVar = "nbinom2"
    limiting_families: ClassVar = ("poisson",)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("size", lambda phi: 1 / excess(phi[0]), "Poisson", inverse=True),)

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        alpha = excess(cells.phi[0])
        return y * cells.eta - (y + 1 / alpha) * jnp.log1p(alpha * jnp.exp(cells.eta))

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        return log_rising(1 / excess(phi[0]), y) - log_gamma(y + 1)

    def distribution(self, cells: Cells) -> Distribution:
        alpha = np.maximum(excess(cells.phi[0]), 1e-8)  # scipy's form loses digits beyond this
        return scipy_stats().nbinom(1 / alpha, 1 / (1 + alpha * np.exp(cells.eta)))

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        mean = np.exp(cells.eta)
        return mean, mean + excess(cells.phi[0]) * mean**2

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        return np.log1p(1 / mean + excess(phi[0]))

    def start(self, variance: Floats) -> list[AnyArray]:
        return [0.8]

    def information(self, cells: Cells, weight: Floats) -> list[Floats]:
        alpha, mean = excess(cells.phi[0]), np.exp(cells.eta) * (weight > 0)
        return [excess_information(cells.phi[0], np.sum((mean / (1 + alpha * mean)) ** 2, axis=0) / (2 + alpha))]


@dataclass(frozen=True, repr=False)
class NegativeBinomial1(Poisson):
    """Variance μ(1 + dispersion)."""

    name: ClassVar = "nbinom1"
    is_log_concave: ClassVar = False
    limiting_families: ClassVar = ("poisson",)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("dispersion", lambda phi: excess(phi[0]), limit="Poisson"),)

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        alpha = excess(cells.phi[0])
        size = jnp.exp(cells.eta) / alpha
        return log_rising(size, y) + y * cells.eta - (y + size) * jnp.log1p(alpha)

    def distribution(self, cells: Cells) -> Distribution:
        alpha = np.maximum(excess(cells.phi[0]), 1e-8)
        return scipy_stats().nbinom(np.exp(cells.eta) / alpha, 1 / (1 + alpha))

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        mean = np.exp(cells.eta)
        return mean, mean * (1 + excess(cells.phi[0]))

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        return np.log1p((1 + excess(phi[0])) / mean)

    def start(self, variance: Floats) -> list[AnyArray]:
        return [0.9]

    def information(self, cells: Cells, weight: Floats) -> list[Floats]:
        informative = np.sum(np.minimum(weight, 1), axis=0)
        return [excess_information(cells.phi[0], informative / (2 * (1 + excess(cells.phi[0])) ** 2))]
