"""The rows of a panel, as predictions and summaries of variance need them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gllvmjax.arrays import Codes, Flags, Floats
from gllvmjax.design.design import Design, Parts, TierDesign
from gllvmjax.design.panel import Panel
from gllvmjax.sources.relation import Relation


@dataclass(frozen=True)
class Rows:
    """A panel in the user's units. `values` and `codes` have an entry for each tier."""

    panel: Panel
    parts: Parts  # the base columns
    offset: Floats
    values: tuple[Floats, ...]
    codes: tuple[Codes, ...]  # the training data's levels keep their numbers, and new ones follow
    y: Floats  # zero where not observed
    observed: Flags
    size: Floats  # missing where the trials are not known
    weights: Floats
    twins: Codes  # the training row that each row is again, or −1
    relations: tuple[Relation | None, ...]  # of the training data's levels and the new ones

    @classmethod
    def of(cls, design: Design, tiers: Sequence[TierDesign]) -> "Rows":
        parts, weights = design.parts.map(lambda part: part.values), design.weights
        values, codes = tuple(tier.values for tier in tiers), tuple(tier.grouping.codes for tier in tiers)
        weights = np.ones((1, 1)) if weights is None else weights
        return cls(
            design.panel,
            parts,
            design.offset,
            values,
            codes,
            design.y,
            design.observed,
            design.size,
            weights,
            np.arange(len(design.y)),
            tuple(tier.grouping.relation for tier in tiers),
        )
