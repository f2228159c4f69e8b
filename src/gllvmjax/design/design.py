"""The labelled arrays that describe a model, in the user's units.

Arrays over the panel have the shape (rows, traits, columns). The traits axis has length one
where the values are the same for all traits in a row.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gllvmjax.arrays import Codes, Flags, Floats, concatenate, count_levels, first_rows, sum_by
from gllvmjax.design.panel import Panel
from gllvmjax.design.source import Source
from gllvmjax.errors import Span
from gllvmjax.families.base import Family
from gllvmjax.formula.syntax import Node
from gllvmjax.formula.values import level_label
from gllvmjax.sources.relation import Relation

INTERCEPT = "Intercept"
SHARED = "(shared)"  # stands for the trait of an effect that all traits share
SCALE = "scale:"  # begins the name of a random term of the scale
RESIDUAL = "residual"
META = "meta"
ALL_TRAITS = -1
# A base column: its variables, each with the level or column that is meant.
Base = tuple[tuple[Node, int], ...]


class Parts(NamedTuple):
    """Something of each linear predictor, or None where the model lacks that one."""

    mean: Any
    zero: Any = None
    scale: Any = None

    def map(self, function: Callable[..., Any], *others: "Parts") -> "Parts":
        return Parts(*(None if own[0] is None else function(*own) for own in zip(self, *others, strict=True)))

    def present(self) -> dict[str, Any]:
        return {name: own for name, own in self._asdict().items() if own is not None}


@dataclass(frozen=True)
class Columns:
    """A design matrix kept as two factors: each column is a base column, for one trait or for all."""

    values: Floats  # the base columns
    bases: tuple[Base, ...]
    base: Codes  # of each column
    trait: Codes  # of each column, or ALL_TRAITS
    labels: tuple[tuple[Hashable, str], ...]  # of each column: its trait (or SHARED) and term

    def spelled_out(self, n_traits: int, which: Flags | slice = slice(None)) -> Floats:
        """These columns in full, as if all traits shared them."""
        return for_owners(self.values[:, :, self.base[which]], self.trait[which], n_traits)

    def joined(self, other: "Columns") -> "Columns":
        return Columns(
            concatenate([self.values, other.values]),
            self.bases + other.bases,
            np.append(self.base, other.base + len(self.bases)),
            np.append(self.trait, other.trait),
            self.labels + other.labels,
        )

    def without_intercepts(self) -> "Columns":
        """They are the first base column."""
        kept = self.base > 0
        labels = tuple(compress(self.labels, kept))
        return Columns(self.values[:, :, 1:], self.bases[1:], self.base[kept] - 1, self.trait[kept], labels)


def for_owners(values: Floats, owner: Codes, n_traits: int) -> Floats:
    """Each column is zero outside the trait that owns it."""
    if (owner == ALL_TRAITS).all():
        return values
    return values * ((owner == ALL_TRAITS) | (owner == np.arange(n_traits)[:, None]))


@dataclass(frozen=True, eq=False)
class Grouping:
    name: str
    codes: Codes  # the level of each panel row, or of each trait
    observed: Flags  # the panel's mask
    parts: tuple[pd.Index, ...]  # the columns that define it, at each panel row
    variables: tuple[Node, ...] = ()  # that those are the values of
    of_traits: bool = False  # the levels are the traits themselves
    relation: Relation | None = None
    plain: "Grouping | None" = None  # the same levels as the formula writes them, where `name` is another
    key_variables: tuple[Node, ...] = ()  # the coordinates or time among a relation's keys

    @cached_property
    def n_levels(self) -> int:
        return count_levels(self.codes)

    @property
    def nodes(self) -> Codes:
        """Of each level. A source may have others, such as ancestors, and may not tell some levels apart."""
        return self.relation.graph.node if self.relation else np.arange(self.n_levels)

    @property
    def n_nodes(self) -> int:
        return self.relation.graph.n_nodes if self.relation else self.n_levels

    @property
    def kind(self) -> str | None:
        """Of its source."""
        return self.relation.kind if self.relation else None

    @property
    def written(self) -> str:
        """Its name in the formula."""
        return (self.plain or self).name

    @property
    def may_be_unit(self) -> bool:
        """Its levels are individuals, occasions or sites, with effects that last."""
        return not self.of_traits and self.kind not in ("temporal", META)

    @property
    def cell_codes(self) -> Codes:
        """The level of each cell, with an axis of length one to broadcast."""
        return self.codes[None] if self.of_traits else self.codes[:, None]

    def sums(self, values: Floats) -> Floats:
        """From rows × columns × traits to levels × columns × traits."""
        if self.of_traits:
            return values.sum(axis=0) * np.eye(len(self.codes))[:, None]
        return sum_by(self.codes, values)

    def at_rows(self, effects: Floats) -> Floats:
        """From levels × columns × traits to rows × columns × traits. Any axis of length one broadcasts."""
        return effects.sum(axis=2).T[None] if self.of_traits else effects[self.codes]

    def draw(self, parameter: float, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        """Levels × shape: standard normal, and related as the source says."""
        if self.relation is None or not prod(shape):
            return rng.standard_normal((self.n_levels, *shape))
        return self.relation.graph.draw(parameter, rng, prod(shape)).reshape(-1, *shape)

    @cached_property
    def replicates(self) -> Floats:
        """Observations of each level and trait."""
        return self.sums(self.observed[:, None].astype(float))[:, 0]

    @cached_property
    def unreplicated(self) -> Flags:
        """The traits that no level has more than one observation of."""
        return self.replicates.max(axis=0) <= 1

    @property
    def labels(self) -> pd.Index:
        parts = [part[first_rows(self.codes)] for part in self.parts]
        if len(parts) == 1:
            return parts[0]
        return pd.Index([":".join(map(level_label, level)) for level in zip(*parts, strict=True)])


@dataclass(frozen=True, eq=False)
class TierDesign:
    """A grouping, the effects that each of its levels has, and the form of their covariance."""

    grouping: Grouping
    mode: str
    rank: int
    unique: bool  # whether Σ has a diagonal part Ψ
    values: Floats
    terms: tuple[str, ...]  # one for each column of `values`
    per_trait: bool  # each trait has its own effects; otherwise the traits share them
    span: Span | None = None
    spans_traits: bool = False  # shared in form, but with an intercept contrast for every trait
    unique_by_default: bool = False
    has_unique: Flags = True  # of each trait, where Ψ is for only some
    recipe: tuple[tuple[Base, int], ...] = (((), ALL_TRAITS),)  # of each column of `values`, with its owner
    n_scale_terms: int = 0
    common: bool = False  # the traits have one ψ for each term
    pins: Floats | None = None  # effects × axes of loadings in the user's units, NaN where they are free
    known_variance: float | None = None
    informed: bool = False  # the scores are regressed on the design's `lv` columns
    quadratic: str | None = None
    keyword: bool = True  # False for a term that is written as in lme4 or glmmTMB

    @property
    def is_plain(self) -> bool:
        """Its levels are independent groups of rows."""
        return not (self.grouping.relation or self.grouping.of_traits)

    @property
    def n_traits(self) -> int:
        """How many effects each term has."""
        return self.grouping.observed.shape[1] if self.per_trait else 1

    @property
    def in_scale(self) -> Flags:
        """Which terms are the scale's. They come after the mean's."""
        return np.arange(len(self.terms)) >= len(self.terms) - self.n_scale_terms

    @property
    def n_effects(self) -> int:
        return len(self.terms) * self.n_traits

    def labels(self, traits: Sequence[Hashable]) -> list[Hashable]:
        return effect_labels(self.terms, traits if self.n_traits > 1 else ())

    @property
    def has_diagonal(self) -> bool:
        return self.mode == "dep" or self.unique

    @property
    def is_row_level(self) -> bool:
        """Whether it is only a covariance between the traits of each panel row."""
        alone = self.is_plain and self.grouping.n_levels == len(self.values) and not self.quadratic
        return self.per_trait and self.terms == (INTERCEPT,) and alone


def effect_labels(terms: Sequence[str], traits: Sequence[Hashable]) -> list[Hashable]:
    """Trait by trait. With no traits, the effects are shared."""
    if not traits:
        return list(terms)
    return [trait if term == INTERCEPT else f"{trait}:{term}" for trait in traits for term in terms]


@dataclass(frozen=True)
class Note:
    """Something that was left out or looks odd. It becomes a row of the health table."""

    component: str
    value: int
    message: str
    action: str


@dataclass(frozen=True)
class Design:
    source: Source
    panel: Panel
    y: Floats  # zero where not observed
    observed: Flags
    offset: Floats
    weights: Floats | None
    families: tuple[Family, ...]
    size: Floats  # binomial trials, and otherwise one
    shares: Flags  # the traits that were given as shares of their trials
    fixed: Columns
    zero: Columns | None
    scale: Columns | None
    coupling: TierDesign | None  # under scale=, the tier that gives the residual correlations
    factors: dict[str, tuple[Codes, pd.Index]]  # among the covariates: rows × traits of codes, and the levels
    tiers: tuple[TierDesign, ...]
    # For each Gaussian trait, the grouping whose variance includes the residual's: RESIDUAL or a tier's.
    residual_holder: tuple[str | None, ...]
    unit: str | None
    unit_obs: str | None
    notes: tuple[Note, ...]
    constrained: TierDesign | None = None  # axes whose scores have no random part
    lv: tuple[str, ...] = ()  # the terms that inform scores: the last base columns of `fixed`

    def on_cells(self, observed: Flags) -> "Design":
        return replace(self, y=self.y * observed, observed=observed)

    def with_response(self, y: Floats) -> "Design":
        return replace(self, y=y, source=replace(self.source, has_own_response=False))

    def as_response(self, y: Floats) -> pd.Series | pd.DataFrame:
        """A panel of responses, in the shape and with the gaps of the user's."""
        return self.panel.restore(np.where(self.observed, y / np.where(self.shares, self.size, 1), np.nan))

    @property
    def formula(self) -> str:
        return self.source.formula.text

    @property
    def parts(self) -> Parts:
        return Parts(self.fixed, self.zero, self.scale)

    @property
    def scaled(self) -> Flags:
        return np.array([family.scaled for family in self.families])

    @property
    def traits(self) -> tuple[Hashable, ...]:
        return self.panel.traits

    @property
    def gaussian(self) -> Flags:
        return np.array([family.is_gaussian for family in self.families])

    @property
    def measured(self) -> Flags:
        """The traits whose predictor is in the response's own units."""
        return np.array([family.link == "identity" for family in self.families])

    @property
    def roles(self) -> dict[str, str | None]:
        return {"unit": self.unit, "unit_obs": self.unit_obs}

    @property
    def repeated(self) -> list[str]:
        """The groupings that are measured repeatedly, as the formula writes them."""
        found = (own for own in self.groupings.values() if own.may_be_unit and not own.unreplicated.all())
        return list(dict.fromkeys(own.written for own in found))

    @property
    def has_zero_part(self) -> Flags:
        return np.array([family.has_zero_part for family in self.families])

    @property
    def cell_weight(self) -> Floats:
        """Zero at the gaps."""
        return self.observed * (1.0 if self.weights is None else self.weights)

    @property
    def groupings(self) -> dict[str, Grouping]:
        return {tier.grouping.name: tier.grouping for tier in self.tiers}

    @cached_property
    def nobs(self) -> int:
        return int(np.count_nonzero(self.observed))
