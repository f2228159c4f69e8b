"""Families for presences, proportions of trials and ordered categories."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray, Flags, Floats
from gllvmjax.families.base import Cells, Distribution, Family, Parameter, excess, excess_information, scipy_stats
from gllvmjax.families.continuous import beta_shapes, beta_variance
from gllvmjax.families.counts import is_count
from gllvmjax.families.links import LINKS, log_one_minus_exp
from gllvmjax.families.special import log_gamma, log_rising


@dataclass(frozen=True, repr=False)
class Binomial(Family):
    link: str = "logit"
    binary: bool = field(default=False, repr=False)
    name: ClassVar = "binomial"
    is_binomial: ClassVar = True
    is_log_concave: ClassVar = True
    links: ClassVar = tuple(LINKS)
    expects: ClassVar = "0 or 1, or successes out of trials: cbind(successes, failures), or a share with weights=trials"
    has_trials: ClassVar = True
    filler: ClassVar = 0.0

    @property
    def absorbs_unique(self) -> bool:
        return self.binary or bool(self.parameters)

    def fitted_to(self, y: Floats, size: Floats) -> Family:
        return replace(self, binary=bool((size == 1).all()))

    def is_possible(self, y: Floats, size: Floats) -> Flags:
        return is_count(y) & is_count(size) & (y <= size + 1e-8)

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        link = LINKS[self.link]
        if self.link == "logit":
            return y * cells.eta + cells.size * link.log_survival(cells.eta)
        if self.binary and link.symmetric:
            return link.log_cdf((2 * y - 1) * cells.eta)
        return y * link.log_cdf(cells.eta) + (cells.size - y) * link.log_survival(cells.eta)

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        return 0 * y if self.binary else log_gamma(size + 1 + 0 * y) - log_gamma(y + 1) - log_gamma(size - y + 1)

    def distribution(self, cells: Cells) -> Distribution:
        return scipy_stats().binom(np.round(cells.size).astype(int), self.inverse_link(cells.eta))

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        mean = self.inverse_link(cells.eta)
        return mean, mean * (1 - mean) / cells.size

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        return np.full_like(mean, LINKS[self.link].variance)

    def working(self, y: Floats, size: Floats) -> Floats:
        return LINKS[self.link].forward((y + 0.25) / (size + 0.5))

    def centre(self, y: Floats, size: Floats) -> Floats:
        return LINKS[self.link].forward((np.nansum(y, axis=0) + 0.5) / (np.nansum(size + 0 * y, axis=0) + 1))


@dataclass(frozen=True, repr=False)
class BetaBinomial(Binomial):
    name: ClassVar = "betabinomial"
    is_binomial: ClassVar = False
    is_log_concave: ClassVar = False
    limiting_families: ClassVar = ("binomial",)
    noise_follows_mean: ClassVar = True
    expects: ClassVar = "successes out of trials: cbind(successes, failures), or a share with weights=trials"

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """With one trial there is no dispersion to see."""
        return (
            () if self.binary else (Parameter("precision", lambda phi: 1 / excess(phi[0]), "binomial", inverse=True),)
        )

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        if self.binary:
            return super().kernel(y, cells)
        link = LINKS[self.link]
        log_shares = jnp.stack([link.log_cdf(cells.eta), link.log_survival(cells.eta)])
        counts = jnp.stack([y, cells.size - y])
        return jnp.sum(counts * log_shares + log_rising(jnp.exp(log_shares) / excess(cells.phi[0]), counts), axis=0)

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        return super().constant(y, size, phi) - (0 if self.binary else log_rising(1 / excess(phi[0]), size))

    def distribution(self, cells: Cells) -> Distribution:
        if self.binary:
            return super().distribution(cells)
        shapes = beta_shapes(self.inverse_link(cells.eta), 1 / np.maximum(excess(cells.phi[0]), 1e-7))
        return scipy_stats().betabinom(np.round(cells.size).astype(int), *shapes)

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        mean, variance = super().moments(cells)
        return mean, variance * (1 if self.binary else 1 + (cells.size - 1) / (1 + 1 / excess(cells.phi[0])))

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        own = 0 if self.binary else beta_variance(self.link, mean, 1 / excess(phi[0]))
        return super().link_variance(mean, phi) + own

    def start(self, variance: Floats) -> list[AnyArray]:
        return [0.35][: len(self.parameters)]

    def information(self, cells: Cells, weight: Floats) -> list[Floats]:
        if self.binary:
            return []
        pairs = cells.size * (cells.size - 1) / 2 / (1 + cells.size * excess(cells.phi[0])) ** 2
        return [excess_information(cells.phi[0], np.sum(pairs * (weight > 0), axis=0))]


@dataclass(frozen=True, repr=False)
class Ordinal(Family):
    """P(y ≤ k) = F(cutpoint k − η). The first cutpoint is zero, and phi holds the logs of the gaps after it."""

    link: str = "logit"
    categories: tuple[float, ...] = field(default=(), repr=False)
    name: ClassVar = "ordinal"
    is_ordinal: ClassVar = True
    is_log_concave: ClassVar = True
    lowest_means_absent: ClassVar = False
    links: ClassVar = ("logit", "probit")
    expects: ClassVar = "a whole number, or an ordered Categorical"

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(Parameter(f"cutpoint {k + 1}", partial(_cutpoint, k)) for k in range(1, len(self.categories) - 1))

    @property
    def absorbs_unique(self) -> bool:
        return True

    def fitted_to(self, y: Floats, size: Floats) -> Family:
        return replace(self, categories=tuple(np.unique(y).tolist()))

    def is_possible(self, y: Floats, size: Floats) -> Flags:
        return is_count(np.abs(y))

    def limits(self, size: Floats) -> tuple[AnyArray, AnyArray]:
        return self.categories[0], self.categories[-1]

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        link, lowest, highest = LINKS[self.link], y <= self.categories[0], y >= self.categories[-1]
        gaps = list(zip(self.categories[1:-1], jnp.exp(cells.phi), strict=False))
        lower = sum((gap * (y > category) for category, gap in gaps), -cells.eta)
        upper = sum((gap * (y == category) for category, gap in gaps), lower)
        # By symmetry, take the difference in whichever tail is the smaller.
        flipped = highest | (~lowest & (lower + upper > 0))
        near, far = link.log_cdf(jnp.where(flipped, -lower, upper)), link.log_cdf(jnp.where(flipped, -upper, lower))
        return near + jnp.where(lowest | highest, 0, log_one_minus_exp(jnp.where(lowest | highest, -1, far - near)))

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        return 0 * y

    def distribution(self, cells: Cells) -> Distribution:
        return _Categorical(np.array(self.categories), self._cumulative(cells))

    def _cumulative(self, cells: Cells) -> Floats:
        cutpoints = (_cutpoint(k, cells.phi) for k in range(len(self.categories) - 1))
        below = [self.inverse_link(cutpoint - cells.eta) for cutpoint in cutpoints]
        return np.array([*below, np.ones_like(below[0])])

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        chances = np.diff(self._cumulative(cells), axis=0, prepend=0)
        mean, square = (np.tensordot(np.power(self.categories, power), chances, 1) for power in (1, 2))
        return mean, square - mean**2

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        return np.full_like(mean, LINKS[self.link].variance)

    def working(self, y: Floats, size: Floats) -> Floats:
        gap, rank = np.exp(self._log_gap), np.searchsorted(self.categories, y)
        return (rank - 0.5) * gap + 0 * y

    def start(self, variance: Floats) -> list[AnyArray]:
        return [self._log_gap] * len(self.parameters)

    def information(self, cells: Cells, weight: Floats) -> list[Floats]:
        return [np.count_nonzero(weight, axis=0) / len(self.categories) for _ in self.parameters]

    @property
    def _log_gap(self) -> float:
        return float(np.log(3.5 * np.sqrt(LINKS[self.link].variance) / len(self.categories)))


def _cutpoint(k: int, phi: AnyArray) -> AnyArray:
    return np.exp(phi[:k]).sum(axis=0)


@dataclass(frozen=True)
class _Categorical:
    values: Floats
    cumulative: Floats  # categories first

    def rvs(self, *, random_state: np.random.Generator) -> Floats:
        return self.values[np.sum(random_state.random(self.cumulative.shape[1:]) > self.cumulative, axis=0)]

    def cdf(self, y: Floats) -> Floats:
        return np.max([(y >= value) * below for value, below in zip(self.values, self.cumulative, strict=True)], axis=0)
