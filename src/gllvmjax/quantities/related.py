"""What related levels add: heritability, phylogenetic signal, and each source's own parameter."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.model.model import Model
from gllvmjax.quantities.levels import Level
from gllvmjax.quantities.quantity import LOGIT, SCALES, Quantity, Scale
from gllvmjax.quantities.shares import Variances, level_share


def source_parameters(model: Model) -> Quantity:
    by_level = {tier.name: (tier, parameter) for tier in model.tiers if (parameter := tier.source_parameter)}

    def natural(parameters: Parameters) -> Floats:
        found = [parameter.natural(tier.of_source(parameters.theta)) for tier, parameter in by_level.values()]
        return np.concatenate([parameters.theta[..., :0], *found], axis=-1)

    def has_vanished(theta: Floats) -> list[bool]:
        present = {tier.name for tier in model.tiers if tier.standardised_factor(theta).any()}
        return [name not in present for name in by_level]

    labels: dict[str, Sequence[Hashable]] = {
        "level": list(by_level),
        "parameter": [parameter.name for _, parameter in by_level.values()],
    }
    scale = _row_by_row([SCALES[parameter.link] for _, parameter in by_level.values()])
    return Quantity(natural, labels, scale, shaped_by=(), is_free=has_vanished)


def heritability(model: Model, level: Level, over: Sequence[Variances], scale: str, adjusted: bool) -> Quantity:
    """On the response's scale it is narrow-sense too: the part of y that is linear in the breeding value."""
    share = level_share(model, level, scale, adjusted, linear=True)

    def related(parameters: Parameters) -> Floats:
        by_point = [share(variances, parameters) for variances in over]
        return np.concatenate(by_point, axis=-1) * _related_part(level, parameters.theta)

    return Quantity(related, {"trait": model.design.traits * len(over)}, LOGIT, uses_coefficients=not adjusted)


def signal_among_levels(model: Model, level: Level, variances: Variances) -> Quantity:
    """The level's share of the variance between its grouping's levels, leaving out what is within them."""
    between = [tier for tier in model.tiers if tier.design.grouping.written == level.grouping.written]
    if len(between) == len(level.tiers) and _rho(level) == 1:
        raise ValueError(
            f"All of the model's variance between the levels of '{level.grouping.written}' is '{level.name}'. "
            "Add a term without a source on that grouping."
        )

    def share(parameters: Parameters) -> Floats:
        own, total = (variances.of_tiers(tiers, parameters.theta) for tiers in (level.tiers, between))
        return own / total * _related_part(level, parameters.theta)

    return Quantity(share, {"trait": model.design.traits}, LOGIT)


def _rho(level: Level) -> float | None:
    return level.grouping.relation.relater.related_share if level.grouping.relation else 1.0


def _related_part(level: Level, theta: Floats) -> Floats | float:
    """With rho, the rest of the level's variance is independent from one level to the next."""
    if (rho := _rho(level)) is not None:
        return rho
    tier = level.tiers[0]
    assert tier.source_parameter is not None
    return tier.source_parameter.natural(tier.of_source(theta))


def _row_by_row(scales: Sequence[Scale]) -> Scale:
    def each(name: str) -> Callable[[Floats], Floats]:
        return lambda values: np.array([getattr(own, name)(value) for own, value in zip(scales, values, strict=True)])

    lowest, highest = np.reshape([(own.lowest, own.highest) for own in scales], (-1, 2)).T
    return Scale(each("forward"), each("inverse"), each("slope"), lowest, highest)
