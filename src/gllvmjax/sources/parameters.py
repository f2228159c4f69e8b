"""The one parameter that a source may have. Its standardised value is zero at the start of a search."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gllvmjax.arrays import AnyArray


@dataclass(frozen=True)
class SourceParameter(ABC):
    """Its link is where a Wald interval is symmetric, and what a prior is stated on."""

    centre: float  # on the link's scale
    information: float  # roughly

    name: ClassVar[str]
    link: ClassVar[str]

    @property
    @abstractmethod
    def prior(self) -> tuple[float, float, float]:
        """The default: a Student distribution's df, mean and scale."""

    @abstractmethod
    def natural(self, theta: AnyArray) -> AnyArray: ...

    @property
    def other_starts(self) -> tuple[float, ...]:
        """The likeliest to find another optimum comes first."""
        return ()

    def is_nearly_independent(self, theta: float) -> bool:
        """Whether neighbouring levels hardly correlate, so that the tier passes for noise."""
        return False

    def linked(self, theta: AnyArray) -> AnyArray:
        return self.centre + theta

    def from_link(self, value: AnyArray) -> AnyArray:
        return value - self.centre

    def start_of_chain(self, theta: AnyArray) -> float:
        """On the link's scale, and not at one of its ends."""
        with np.errstate(divide="ignore"):
            return float(np.clip(self.linked(theta), self.centre - 3, self.centre + 3))


@dataclass(frozen=True)
class Range(SourceParameter):
    """The distance or time at which the correlation has fallen to about 0.13."""

    spacing: float  # the median gap to the nearest other level
    extent: float
    smoothness: float
    dimensions: int
    n_series: int = 1

    name, link, other_starts = "range", "log", (-1.6, 0.7)

    def is_nearly_independent(self, theta: float) -> bool:
        return bool(self.natural(theta) < 1.2 * self.spacing)

    @property
    def prior(self) -> tuple[float, float, float]:
        return np.inf, self.centre, 1.5

    def natural(self, theta: AnyArray) -> AnyArray:
        return np.exp(self.linked(theta))

    def n_independent(self, theta: float) -> float:
        """Roughly how many patches of one range the data span."""
        return float(self.n_series * (1 + self.extent / self.natural(theta)) ** self.dimensions)


@dataclass(frozen=True)
class Autocorrelation(SourceParameter):
    gap: float  # the median

    name, link = "rho", "fisher_z"

    @property
    def prior(self) -> tuple[float, float, float]:
        return np.inf, 0.0, 0.5 + self.centre

    @property
    def other_starts(self) -> tuple[float, ...]:
        return -2 * self.centre - 0.3, 0.7

    def is_nearly_independent(self, theta: float) -> bool:
        return bool(abs(self.natural(theta)) ** self.gap < 0.15)

    def natural(self, theta: AnyArray) -> AnyArray:
        return np.tanh(self.linked(theta))


class Signal(SourceParameter):
    """The share of a covariance that the source holds. Zero and one are ordinary points."""

    name, link = "rho", "logit"
    prior = 7.0, 0.0, 1.55  # about uniform

    def natural(self, theta: AnyArray) -> AnyArray:
        return theta.__array_namespace__().sin(np.pi / 4 + theta) ** 2

    def linked(self, theta: AnyArray) -> AnyArray:
        xp = theta.__array_namespace__()
        return xp.log(xp.tan(np.pi / 4 + theta) ** 2)

    def from_link(self, value: AnyArray) -> AnyArray:
        xp = value.__array_namespace__()
        return xp.atan(xp.exp(value / 2)) - np.pi / 4
