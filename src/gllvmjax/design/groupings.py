"""Number the levels of each grouping, and work out which are the individuals and their occasions."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import pandas as pd

from gllvmjax.arrays import Codes, Flags, combine_codes, count_levels, is_nested
from gllvmjax.design.design import Grouping
from gllvmjax.design.panel import Panel
from gllvmjax.design.records import Records, column_node
from gllvmjax.errors import DataError
from gllvmjax.formula.algebra import Term
from gllvmjax.formula.syntax import Node
from gllvmjax.formula.tiers import ROW, TierTerm
from gllvmjax.formula.values import level_label, name_rows

# With this share of cells observed once, the repeats are exceptions rather than the design.
MOSTLY_SINGLE = 0.9
_LEAST_FILL = 0.2


@dataclass(frozen=True)
class Levels:
    """A grouping of the records."""

    name: str
    codes: Codes
    parts: tuple[pd.Index, ...]
    variables: tuple[Node, ...]

    def on_panel(self, panel: Panel, observed: Flags) -> Grouping:
        first = panel.first_records
        return Grouping(
            self.name, self.codes[first], observed, tuple(part[first] for part in self.parts), self.variables
        )


def number_levels(tiers: Sequence[TierTerm], records: Records, declared: Mapping[str, Hashable]) -> dict[Term, Levels]:
    """The formula's groupings and the declared ones, with `unit_obs` nested in `unit`."""
    roles = {role: Term((column_node(name),)) for role, name in declared.items()}
    terms = dict.fromkeys([*(tier.grouping for tier in tiers), *roles.values()])
    levels = {term: _levels_of(term, records) for term in terms}
    occasion = roles.get("unit_obs")
    if occasion is None:
        _refuse_numbered_occasions(tiers, levels, records)
        return levels
    if occasion == roles.get("unit"):
        raise DataError(f"unit and unit_obs are both '{occasion.label}'. An individual has several occasions.")
    unit = roles.get("unit") or _unit_of(occasion, levels, records)
    if unit is not None and not is_nested(levels[occasion].codes, levels[unit].codes):
        for term in terms:
            if occasion.members <= term.members:
                nested = _levels_of(unit * term, records)
                levels[term] = replace(nested, name=term.label)
    repeated = _repeated(levels[occasion].codes, records)
    if repeated.any():
        cell = ", ".join([*([unit.label] if unit else []), occasion.label, "trait"])
        raise DataError(
            f"With unit_obs='{occasion.label}', each ({cell}) has one value, but "
            f"{name_rows(records.labels, repeated)} repeat one. Remove the duplicates, or leave out unit_obs "
            "if they are replicates."
        )
    return levels


def _levels_of(term: Term, records: Records) -> Levels:
    if any(variable.label == ROW for variable in term.variables):
        return Levels(term.label, np.arange(len(records.positions)), (records.labels.to_flat_index(),), ())
    parts = tuple(records.factors[variable] for variable in term.variables)
    codes = [pd.factorize(part)[0] for part in parts]
    return Levels(term.label, combine_codes(*codes) if len(codes) > 1 else codes[0], parts, term.variables)


def _repeated(level: Codes, records: Records) -> Flags:
    """The records that share their level and a trait with another."""
    response = records.response
    if response.trait is not None:
        level = combine_codes(level, response.trait)
    repeated = np.zeros(len(level), dtype=bool)
    if count_levels(level) < len(level):
        for seen in ~np.isnan(response.values.T):
            repeated |= seen & (np.bincount(level, seen)[level] > 1)
    return repeated


def _unit_of(occasion: Term, levels: Mapping[Term, Levels], records: Records) -> Term | None:
    """The individuals that undeclared occasions belong to, where their labels need one."""
    if not _repeated(levels[occasion].codes, records).any():
        return None
    others = [term for term in levels if not occasion.members & term.members and term.label != ROW]
    finest = [a for a in others if all(is_nested(levels[a].codes, levels[b].codes) for b in others)]
    if others and not finest:
        names = ", ".join(f"unit='{term.label}'" for term in others)
        raise DataError(f"Say which grouping '{occasion.label}' is nested in: {names}.")
    return finest[0] if finest else None


def _refuse_numbered_occasions(tiers: Sequence[TierTerm], levels: Mapping[Term, Levels], records: Records) -> None:
    """Occasions labelled 1, 2, ... in every individual could be nested or crossed. Never guess."""
    spanning = {tier.grouping: tier for tier in tiers if tier.keyword and not tier.source}
    if not spanning or len(levels) < 2 or any(_identifies_rows(level.codes, records) for level in levels.values()):
        return
    order = list(levels)
    for unit, occasion in permutations(levels, 2):
        if occasion not in spanning or len(occasion.variables) > 1:
            continue
        units, occasions = levels[unit].codes, levels[occasion].codes
        if count_levels(occasions) > count_levels(units) and order.index(occasion) < order.index(unit):
            continue
        pairs = combine_codes(units, occasions)
        # Numbers that every unit reuses fill much of the units × occasions table. Truly crossed codes rarely do.
        reused = count_levels(pairs) >= count_levels(units) * count_levels(occasions) * _LEAST_FILL
        first = _first_of_a_count(levels[occasion].parts[0].unique())
        restarts = first is not None and (reused or 2 * len(np.unique(units[occasions == first])) > count_levels(units))
        if restarts and not is_nested(occasions, units) and _identifies_rows(pairs, records):
            raise DataError(
                f"'{occasion.label}' is numbered afresh within each '{unit.label}', so as written it has only "
                f"{count_levels(occasions)} levels, which all of them share. If each has its own occasions, "
                f'write {unit.label}:{occasion.label} as the grouping (or pass unit_obs="{occasion.label}"). '
                'If they really are crossed, pass unit_obs="_row".\n' + spanning[occasion].span.underlined()
            )


def _identifies_rows(level: Codes, records: Records) -> bool:
    return bool(_repeated(level, records).mean() <= 2 * (1 - MOSTLY_SINGLE))


def _first_of_a_count(labels: Iterable[Hashable]) -> int | None:
    """If the labels count up from 0 or 1 (1, 2, ... or t1, t2, ...), the position of the first."""
    matches = [re.fullmatch(r"(\D*)(\d{1,9})(\D*)", level_label(label)) for label in labels]
    if not all(matches) or len({match[1] for match in matches if match}) > 1:
        return None
    numbers = [int(match[2]) for match in matches if match]
    return numbers.index(min(numbers)) if min(numbers) <= 1 else None


def infer_roles(groupings: Sequence[Grouping], declared: Mapping[str, Hashable]) -> tuple[str | None, str | None]:
    """The names of the unit and of its occasions, where they are declared or only one reading fits."""
    unit, unit_obs = (str(declared[role]) if role in declared else None for role in ("unit", "unit_obs"))
    free = sorted((g for g in groupings if g.name not in (unit, unit_obs)), key=lambda g: g.n_levels)
    if unit is None and free:
        if len(free) == 1:
            return free[0].name, unit_obs
        if unit_obs is None and len(free) == 2 and is_nested(free[1].codes, free[0].codes):
            return free[0].name, free[1].name
    outer = [g for g in groupings if g.name == unit]
    inner = [g.name for g in free if outer and is_nested(g.codes, outer[0].codes)]
    return unit, unit_obs or (inner[0] if len(inner) == 1 else None)
