"""What a family provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray, Flags, Floats, average_observed
from gllvmjax.control import require_choice
from gllvmjax.families.links import LINKS

_LEAST_EXCESS = 1e-10
_LARGEST_LOG = 30.0


class Cells(NamedTuple):
    """All that a density depends on but the response. The arrays broadcast against one another."""

    eta: AnyArray
    phi: AnyArray  # the family's own parameters, unconstrained, along the first axis
    size: AnyArray = 1.0  # binomial trials
    zero: AnyArray = 0.0  # the logit of the zero part
    scale: AnyArray = 0.0  # the logarithm of a dispersion that has a predictor


class Distribution(Protocol):
    """The part of a frozen scipy distribution that is used."""

    def rvs(self, *, random_state: np.random.Generator) -> Floats: ...

    def cdf(self, y: Floats) -> Floats: ...


@dataclass(frozen=True)
class Parameter:
    name: str
    natural: Callable[[AnyArray], AnyArray]  # the value that users see, from all of a trait's phi
    limit: str | None = None  # the simpler family that a value of zero gives
    inverse: bool = False  # with a limit: it is one over the excess

    @classmethod
    def logged(cls, name: str) -> "Parameter":
        """A family's first, whose phi is its logarithm."""
        return cls(name, lambda phi: np.exp(phi[0]))

    def from_log(self, value: AnyArray) -> AnyArray:
        """The phi at which it has this logarithm."""
        if not self.limit:
            return value
        xp = np if isinstance(value, np.ndarray | np.generic | float) else jnp
        return xp.arcsinh(xp.exp(-value / 2 if self.inverse else value / 2))


def excess(phi: AnyArray) -> AnyArray:
    """Zero is an ordinary point, where the family is at its limit. Far from it, phi acts as a logarithm."""
    exp = np.exp if isinstance(phi, np.ndarray | np.generic) else jnp.exp
    return (exp(phi) - exp(-phi)) ** 2 / 4 + _LEAST_EXCESS


def excess_information(phi: Floats, information: Floats) -> Floats:
    """From the information on the excess to that on phi. Near zero the likelihood is quartic."""
    return np.sinh(2 * phi) ** 2 * information + 2 * np.sqrt(information)


def scipy_stats() -> Any:
    from scipy import stats  # slow to import, and a fit does not need it

    return stats


@dataclass(frozen=True, repr=False)
class Family(ABC):
    """Arrays of responses have the axes rows × traits."""

    link: str = "log"

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]] = ("log",)
    expects: ClassVar[str] = "a finite number"
    has_zero_part: ClassVar[bool] = False
    has_trials: ClassVar[bool] = False
    continuous: ClassVar[bool] = False
    scaled: ClassVar[bool] = False
    noise_follows_mean: ClassVar[bool] = False  # whether `link_variance` does
    part: ClassVar[str | None] = None  # that the link's scale describes, if not the whole response
    is_gaussian: ClassVar[bool] = False  # its residual variance is a tier, and not a parameter of the family
    is_scaled_gaussian: ClassVar[bool] = False  # what a Gaussian family becomes under scale=
    is_binomial: ClassVar[bool] = False  # without a dispersion, so that one trial is a Bernoulli response
    is_ordinal: ClassVar[bool] = False
    is_normal_on_link: ClassVar[bool] = False  # so that Laplace's approximation is exact
    is_log_concave: ClassVar[bool] = False  # in the linear predictor
    is_zero_inflated: ClassVar[bool] = False  # its zeros may come from either part
    is_semicontinuous: ClassVar[bool] = False  # it has a probability at zero, and a density above zero
    lowest_means_absent: ClassVar[bool] = True
    limiting_families: ClassVar[tuple[str, ...]] = ()  # the names of those that it has as a limit
    filler: ClassVar[float] = 1.0  # a possible response, to stand in the gaps

    def __post_init__(self) -> None:
        require_choice(f"The link of {self.name}", self.link, self.links)

    def __repr__(self) -> str:
        given = [f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr and getattr(self, f.name)]
        return f"{self.name}({', '.join(given)})"

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return ()

    @property
    def absorbs_unique(self) -> bool:
        """Whether a variance of each observation's own could not be told from the family's."""
        return bool(self.parameters)

    def has_limit(self, other: "Family") -> bool:
        """Whether `other`, or the built-in family that it subclasses, is a limiting case of this family."""
        builtin = next(base for base in type(other).__mro__ if base.__module__.startswith(__package__))
        return getattr(builtin, "name", None) in self.limiting_families

    def find_degenerate_traits(self, phi: Floats, unit: Floats) -> dict[str, Flags]:
        """For each degenerate state that health() should describe, the traits in it. `unit` is their scale."""
        return {}

    def fitted_to(self, y: Floats, size: Floats) -> "Family":
        """The family, with what it needs to know of one trait's observed values."""
        return self

    def is_possible(self, y: Floats, size: Floats) -> Flags:
        return np.isfinite(y)

    def limits(self, size: Floats) -> tuple[AnyArray, AnyArray]:
        """The responses that are likeliest as eta goes to minus and plus infinity."""
        return np.nan if self.continuous else 0, size if self.has_trials else np.nan

    def log_density(self, y: AnyArray, cells: Cells) -> Array:
        return self.kernel(y, cells) + self.constant(y, cells.size, cells.phi)

    @abstractmethod
    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        """The part of the log-density that depends on the linear predictors."""

    @abstractmethod
    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        """The rest, which is computed once for each distinct response."""

    @abstractmethod
    def distribution(self, cells: Cells) -> Distribution:
        """For sampling, and for the CDF."""

    @abstractmethod
    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        """The response's mean and variance. With trials, those of the share of successes."""

    @abstractmethod
    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        """The family's own noise, on the scale of the link."""

    def capped(self, cells: Cells) -> Cells:
        """The predictor of a rare species can stray to where no count can be drawn."""
        if self.link != "log" or self.continuous:
            return cells
        return cells._replace(eta=np.clip(cells.eta, -_LARGEST_LOG, _LARGEST_LOG))

    def draw(self, cells: Cells, rng: np.random.Generator) -> Floats:
        return self.distribution(self.capped(cells)).rvs(random_state=rng)

    def inverse_link(self, eta: Floats) -> Floats:
        return eta if self.link == "identity" else np.exp(eta) if self.link == "log" else LINKS[self.link].inverse(eta)

    def working(self, y: Floats, size: Floats) -> Floats:
        """The response on the link's scale, roughly. It gives the starts."""
        return np.log(y + 0.5)

    def centre(self, y: Floats, size: Floats) -> Floats:
        """A rough constant predictor for each trait. The gaps in `y` are NaN."""
        return average_observed(self.working(y, size))

    def start(self, variance: Floats) -> list[AnyArray]:
        """phi, given the variance that is left of the working response."""
        return []

    def information(self, cells: Cells, weight: Floats) -> list[Floats]:
        """Roughly that on each phi. `weight` is each cell's information on eta, and zero at a gap."""
        return [np.count_nonzero(weight, axis=0) * 0.7 for _ in self.parameters]
