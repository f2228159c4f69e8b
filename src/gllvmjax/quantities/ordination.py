"""What informed and quadratic axes add: the covariates' coefficients, and each trait's optimum and tolerance."""

from collections.abc import Hashable, Sequence

from gllvmjax.arrays import Floats
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.model.linear import Linear
from gllvmjax.model.model import Model
from gllvmjax.quantities.quantity import LOG, Quantity
from gllvmjax.quantities.rotation import Rotation


def axis_coefficients(model: Model, rotation: Rotation) -> Quantity:
    ordination = model.ordination
    if not (ordination and (axes := ordination.of(rotation.tier)) and rotation.tier.design.informed):
        raise ValueError(f"The axes of '{rotation.tier.name}' have no covariates. Give them lv = ~ x.")

    def coefficients(parameters: Parameters) -> Floats:
        return _flat(ordination.to_user @ axes.slopes(parameters.theta) @ rotation.matrix_at(parameters.theta))

    return Quantity(coefficients, _labels("term", model.design.lv, rotation))


def optima(model: Model, rotation: Rotation) -> Quantity:
    roots = _roots(model, rotation)

    def peaks(parameters: Parameters) -> Floats:
        return _flat(rotation.rotated(parameters.theta) / (2 * roots(parameters.theta).mT ** 2))

    return Quantity(peaks, _labels("trait", model.design.traits, rotation))


def tolerances(model: Model, rotation: Rotation) -> Quantity:
    roots, labels = _roots(model, rotation), _labels("trait", model.design.traits, rotation)
    return Quantity(lambda parameters: _flat((2 * roots(parameters.theta).mT ** 2) ** -0.5), labels, LOG)


def _roots(model: Model, rotation: Rotation) -> Linear:
    if not (model.ordination and (axes := model.ordination.of(rotation.tier)) and axes.roots):
        raise ValueError(f"The responses to '{rotation.tier.name}' are straight. Fit with quadratic = TRUE.")
    return axes.roots


def _labels(name: str, rows: Sequence[Hashable], rotation: Rotation) -> dict[str, Sequence[Hashable]]:
    return {name: [row for row in rows for _ in rotation.axes], "axis": rotation.axes * len(rows)}


def _flat(matrices: Floats) -> Floats:
    return matrices.reshape(*matrices.shape[:-2], -1)
