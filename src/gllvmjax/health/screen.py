"""The table of `gllvmjax.screen`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gllvmjax.design.design import Design
from gllvmjax.errors import counted, listing
from gllvmjax.health.check import NO_ACTION, PASS, WARN, Check
from gllvmjax.health.screening import describe_separation, duplicate_traits, extremes, is_separated
from gllvmjax.health.tiers import FEWEST_LEVELS
from gllvmjax.model.model import Model, quoted

_RARE = 5  # observations away from the commonest extreme
_MOSTLY_MISSING = 0.5


def screen_table(model: Model) -> pd.DataFrame:
    design = model.design
    notes = [Check.from_note(note) for note in model.notes]
    return pd.DataFrame(
        [*_replication(design), _gaps(design), _rare(design), _duplicates(design), _separation(design), *notes]
    )


def _replication(design: Design) -> Iterator[Check]:
    for name, grouping in design.groupings.items():
        counts = grouping.replicates[grouping.replicates > 0]
        few = grouping.n_levels < FEWEST_LEVELS
        yield Check.unless(
            few, f"replication_{name}", grouping.n_levels, FEWEST_LEVELS,
            f"'{name}' has {counted(grouping.n_levels, 'level')}, with {counts.min():g} to {counts.max():g} "
            f"observations of a trait in each (median {np.median(counts):g}).",
            "With so few levels, consider a fixed effect.",
        )  # fmt: skip


def _gaps(design: Design) -> Check:
    missing = 1 - design.observed.mean(axis=0)
    sparse = [trait for trait, share in zip(design.traits, missing, strict=True) if share > _MOSTLY_MISSING]
    return Check.unless(
        sparse, "gaps", float(missing.mean()), _MOSTLY_MISSING,
        f"{missing.mean():.1%} of the cells are missing." + (f" Mostly missing: {quoted(sparse)}." if sparse else ""),
        "Every observed cell is used, but expect wide intervals for these traits.",
    )  # fmt: skip


def _rare(design: Design) -> Check:
    informative = [
        design.observed[:, t].sum() - max(map(np.sum, extremes(design, t))) for t in range(len(design.traits))
    ]
    rare = [trait for trait, count in zip(design.traits, informative, strict=True) if count < _RARE]
    if not rare:
        return Check("rare_traits", PASS, 0, 0, f"Every trait has at least {_RARE} informative values.", NO_ACTION)
    return Check(
        "rare_traits", WARN, len(rare), 0,
        f"Fewer than {_RARE} informative values, such as presences: {quoted(rare)}.",
        "Their loadings will be poorly known. Keep them, but do not interpret them.",
    )  # fmt: skip


def _duplicates(design: Design) -> Check:
    groups = [" = ".join(f"'{trait}'" for trait in group) for group in duplicate_traits(design)]
    if not groups:
        return Check("duplicate_traits", PASS, 0, 0, "No two traits are the same.", NO_ACTION)
    return Check(
        "duplicate_traits", WARN, len(groups), 0, f"The same in every row: {listing(groups)}.", "Keep one of each."
    )


def _separation(design: Design) -> Check:
    found = [describe_separation(design, t) for t in range(len(design.traits)) if is_separated(design, t)]
    if not found:
        return Check("separation", PASS, 0, 0, "No trait is predicted perfectly by its covariates.", NO_ACTION)
    return Check(
        "separation", WARN, len(found), 0,
        f"Some coefficients have no finite estimate: {listing(found)}.",
        "By default the fit gives these traits a weak penalty. Or merge the levels concerned.",
    )  # fmt: skip
