"""A family whose dispersion follows a linear predictor of its own."""

from dataclasses import dataclass, replace
from functools import partial
from inspect import get_annotations
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray, Flags, Floats
from gllvmjax.families.base import Cells, Distribution, Family, Parameter
from gllvmjax.families.continuous import Gaussian, Normal

_OF_THE_BASE = [name for name in get_annotations(Family) if name != "scaled"]


@dataclass(frozen=True, repr=False)
class Scaled(Family):
    """The base's first parameter is exp(scale). Its other parameters move up a slot."""

    base: Family = Normal()  # noqa: RUF009
    scaled: ClassVar = True

    def __post_init__(self) -> None:
        for name in _OF_THE_BASE:
            object.__setattr__(self, name, getattr(self.base, name))

    def __repr__(self) -> str:
        return repr(without_scale(self))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(replace(own, natural=partial(_shifted, own)) for own in self.base.parameters[1:])

    @property
    def absorbs_unique(self) -> bool:
        return True

    def unscaled(self, cells: Cells) -> Cells:
        """As the base sees them."""
        return cells._replace(phi=(self.base.parameters[0].from_log(cells.scale), *cells.phi))

    def is_possible(self, y: Floats, size: Floats) -> Flags:
        return self.base.is_possible(y, size)

    def limits(self, size: Floats) -> tuple[AnyArray, AnyArray]:
        return self.base.limits(size)

    def kernel(self, y: AnyArray, cells: Cells) -> Array:
        return self.base.log_density(y, self.unscaled(cells._replace(scale=cells.scale + jnp.zeros_like(y))))

    def constant(self, y: AnyArray, size: AnyArray, phi: AnyArray) -> AnyArray:
        return 0 * y

    def distribution(self, cells: Cells) -> Distribution:
        return self.base.distribution(self.unscaled(cells))

    def moments(self, cells: Cells) -> tuple[Floats, Floats]:
        return self.base.moments(self.unscaled(cells))

    def link_variance(self, mean: Floats, phi: AnyArray) -> AnyArray:
        """`phi` is from `unscaled`."""
        return self.base.link_variance(mean, phi)

    def working(self, y: Floats, size: Floats) -> Floats:
        return self.base.working(y, size)

    def centre(self, y: Floats, size: Floats) -> Floats:
        return self.base.centre(y, size)

    def start(self, variance: Floats) -> list[AnyArray]:
        return self.base.start(variance)[1:]

    def scale_start(self, variance: Floats) -> Floats:
        return np.log(self.base.parameters[0].natural(np.broadcast_arrays(*self.base.start(variance), variance)))

    @property
    def is_log_sd(self) -> bool:
        return self.base.parameters[0].name in ("sd", "scale")

    def information(self, cells: Cells, weight: Floats) -> list[Floats]:
        typical = cells._replace(scale=np.mean(cells.scale, axis=0))
        return self.base.information(self.unscaled(typical), weight)[1:]


def with_scale(family: Family) -> Family:
    """Unchanged if it has no dispersion."""
    if family.is_gaussian:
        return Scaled(base=Normal())
    return Scaled(base=family) if family.parameters and not family.is_ordinal else family


def without_scale(family: Family) -> Family:
    if not isinstance(family, Scaled):
        return family
    return Gaussian() if isinstance(family.base, Normal) else family.base


def _shifted(parameter: Parameter, phi: Any) -> AnyArray:
    return parameter.natural((0.0, *phi))
