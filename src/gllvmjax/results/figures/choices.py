"""Which traits, terms and levels a figure shows."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gllvmjax.design.design import META
from gllvmjax.errors import listing

if TYPE_CHECKING:
    from gllvmjax.results.individuals import Individuals

MOST_TRAITS = 12  # with a panel each, unless the user names more


def chosen(wanted: Any, known: Iterable[Hashable], what: str) -> list[Hashable]:
    """One name or a list of them, or with None all."""
    known = list(dict.fromkeys(known))
    if wanted is None:
        return known
    names = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
    if unknown := [repr(name) for name in names if name not in known]:
        raise ValueError(f"There is no {what} {listing(unknown)}. They are {listing(map(repr, known))}.")
    return names


def rows_of(table: pd.DataFrame, column: str, wanted: Any) -> pd.DataFrame:
    """In the order that they are named."""
    if wanted is None:
        return table
    place = pd.Index(dict.fromkeys(chosen(wanted, table[column], column))).get_indexer(table[column])
    return table[place >= 0].iloc[np.argsort(place[place >= 0], kind="stable")]


def most_individual(result: "Individuals", level: str) -> Sequence[Hashable]:
    """Of many traits, those that this level does most to explain."""
    if len(result.traits) <= MOST_TRAITS:
        return result.traits
    shares = result._point().variance_partition()
    shares = shares[shares["level"] == level]
    return list(shares.nlargest(MOST_TRAITS, "estimate")["trait"])


def correlated_levels(result: "Individuals") -> list[str]:
    """Those whose Σ has covariances, the unit first."""
    levels = [level for level in result.levels if np.any(np.tril(result._point().sigma(level), -1))]
    return sorted(levels, key=lambda level: level != result._model.design.unit)


def repeated_levels(result: "Individuals") -> list[str]:
    """A declared unit, or else every grouping that is measured repeatedly: hens as well as their pens."""
    design = result._model.design
    return (
        [design.unit]
        if design.unit in design.repeated and design.source.options["unit"] is not None
        else design.repeated
    )


def with_partner(result: "Individuals", levels: Sequence[str]) -> list[str]:
    """The first level, and the last of the others that has the same effects."""
    labels = result._levels[levels[0]].labels
    return [levels[0], *[name for name in levels[1:] if result._levels[name].labels == labels][-1:]]


def levels_with_effects(result: "Individuals") -> list[str]:
    """Those whose effects are more than each row's noise, and are not bent axes."""
    tiers = [tier.design for tier in result._model.tiers]
    bent = {tier.grouping.name for tier in tiers if tier.quadratic}
    telling = (tier.grouping for tier in tiers if not (tier.is_plain and tier.grouping.unreplicated.all()))
    return list(dict.fromkeys(own.name for own in telling if own.name not in bent and own.kind != META))


def levels_of_source(result: "Individuals", kind: str) -> list[str]:
    groupings = result._model.design.groupings.values()
    return [own.name for own in groupings if own.kind == kind and not own.of_traits]
