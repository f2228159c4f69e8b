"""What the data alone say about each trait, before any fit."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import optimize

from gllvmjax.arrays import Flags, count_levels
from gllvmjax.design.design import ALL_TRAITS, Design
from gllvmjax.errors import listing
from gllvmjax.families.base import Family
from gllvmjax.formula.values import level_label


class Extremes(NamedTuple):
    """The cells at the lowest and highest response that a family allows. A predictor can chase these for ever."""

    lowest: Flags
    highest: Flags


def extremes(design: Design, t: int) -> Extremes:
    family, y, seen = design.families[t], design.y[:, t], design.observed[:, t]
    low, high = family.limits(design.size[:, min(t, design.size.shape[1] - 1)])
    return Extremes(seen & (y == low), seen & (y == high))


def separated_levels(design: Design, t: int) -> Iterator[str]:
    """The levels of factors in which the trait is always at one extreme."""
    seen = design.observed[:, t]
    for name, (codes, levels) in design.factors.items():
        codes = codes[:, min(t, codes.shape[1] - 1)]
        total = np.bincount(codes, seen, count_levels(codes))
        for cells, end in zip(extremes(design, t), ("lowest", "highest"), strict=True):
            for k in np.flatnonzero((np.bincount(codes, cells, len(total)) == total) & (total > 0)):
                yield f"{_describe(design.families[t], end)} where {name} is {level_label(levels[k])}"


def is_separated(design: Design, t: int) -> bool:
    """Whether some direction of the trait's own coefficients improves every cell that it moves."""
    fixed, seen, (lowest, highest) = design.fixed, design.observed[:, t], extremes(design, t)
    own = fixed.base[fixed.trait == t] if (fixed.trait != ALL_TRAITS).any() else fixed.base[:0]
    if not len(own) or not (lowest | highest).any():
        return False
    x = fixed.values[seen, min(t, fixed.values.shape[1] - 1)][:, own]
    basis, strength, _ = np.linalg.svd(x / np.maximum(np.abs(x).max(axis=0), 1e-300), full_matrices=False)
    x, sign = basis[:, strength > 1e-10 * strength[0]], (highest.astype(float) - lowest)[seen]
    pulled, pinned = x[sign != 0] * sign[sign != 0, None], x[sign == 0]
    found = optimize.linprog(
        -pulled.sum(axis=0), -pulled, np.zeros(len(pulled)), pinned, np.zeros(len(pinned)), (-1, 1)
    )
    return bool(found.status == 0 and -found.fun > 1e-4)


def duplicate_traits(design: Design) -> list[list[object]]:
    """Groups of traits with the same value in every row. Two that were both seen only once or twice are no surprise."""
    groups: dict[str, list[int]] = {}
    for t, key in enumerate(np.sqrt(np.arange(2.0, len(design.y) + 2)) @ np.where(design.observed, design.y, np.pi)):
        groups.setdefault(f"{key:.11g}", []).append(t)
    return [
        [design.traits[t] for t in group]
        for group in groups.values()
        if len(group) > 1
        and np.count_nonzero(design.y[:, group[0]]) > 2
        and (design.y[:, group[0]] == design.y[:, group].T).all()
    ]


def _describe(family: Family, end: str) -> str:
    if not family.lowest_means_absent:
        return f"always at its {end}"
    return "absent" if end == "lowest" else "always present"


def describe_separation(design: Design, t: int) -> str:
    cause = " and ".join(islice(separated_levels(design, t), 3))
    if not cause:
        cause = "predicted perfectly by its covariates" + " and random effects together" * (not is_separated(design, t))
    return f"'{design.traits[t]}' is {cause}"


def describe_shared_separation(design: Design) -> str:
    above_lowest = np.sum(
        [design.observed[:, t] & ~extremes(design, t).lowest for t in range(len(design.traits))], axis=0
    )
    for name, (codes, levels) in design.factors.items():
        if len(empty := levels[np.bincount(codes[:, 0], above_lowest, len(levels)) == 0]):
            return f"every trait is absent where {name} is {listing(map(level_label, empty))}"
    return "a shared effect predicts some responses perfectly"
