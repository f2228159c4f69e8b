"""The coefficients, and the families' own parameters."""

from collections.abc import Hashable, Sequence
from itertools import combinations

import numpy as np

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.design.design import SHARED
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.model.model import Model
from gllvmjax.quantities.quantity import LOG, Quantity


def coefficients(model: Model) -> Quantity:
    labels, position = model.labels, {trait: k for k, trait in enumerate(model.design.traits)}
    order = sorted(range(len(labels)), key=lambda k: (labels[k][0], position.get(labels[k][1], -1)))
    columns = {name: [labels[k][column] for k in order] for column, name in enumerate(("part", "trait", "term"))}
    index = np.array(order, dtype=int)
    return Quantity(lambda parameters: parameters.coefficients[..., index], columns, uses_coefficients=True)


def contrasts(model: Model) -> Quantity:
    """For each term that several traits have, each pair's difference."""
    by_term: dict[tuple[str, str], list[int]] = {}
    for k, (part, trait, term) in enumerate(model.labels):
        by_term.setdefault((part, term), []).extend([k] * (trait != SHARED))
    pairs = np.array([pair for own in by_term.values() for pair in combinations(own, 2)], dtype=int).reshape(-1, 2)
    first, second = ([model.labels[k] for k in column] for column in pairs.T)
    labels: dict[str, Sequence[Hashable]] = {"part": [own[0] for own in first], "term": [own[2] for own in first]}
    labels |= {"trait_i": [own[1] for own in first], "trait_j": [own[1] for own in second]}
    return Quantity(
        lambda at: at.coefficients[..., pairs[:, 0]] - at.coefficients[..., pairs[:, 1]], labels, uses_coefficients=True
    )


def family_parameters(model: Model) -> Quantity:
    """Wald intervals are symmetric in the logarithm."""
    rows = [(t, parameter) for t, family in enumerate(model.design.families) for parameter in family.parameters]

    def natural(parameters: Parameters) -> AnyArray:
        if not rows:
            return parameters.theta[..., :0]
        phi = np.moveaxis(model.phi(parameters.theta), -2, 0)
        values: dict[tuple[int, str], Floats] = {}
        for family, traits in model.groups:
            for slot, parameter in enumerate(family.parameters):
                found = parameter.natural(phi[..., traits])
                if parameter.limit:  # there it is zero or infinite, but for a floor
                    found = np.where(phi[slot][..., traits] == 0, np.where(found > 1, np.inf, 0), found)
                values |= {(t, parameter.name): found[..., k] for k, t in enumerate(traits)}
        return np.stack([values[t, parameter.name] for t, parameter in rows], axis=-1)

    design = model.design
    labels: dict[str, Sequence[Hashable]] = {
        "trait": [design.traits[t] for t, _ in rows],
        "family": [design.families[t].name for t, _ in rows],
        "parameter": [parameter.name for _, parameter in rows],
    }
    return Quantity(natural, labels, LOG)
