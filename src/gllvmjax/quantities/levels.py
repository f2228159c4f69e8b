"""A level is a grouping with all its tiers. This finds the one that a user names, and assembles its Σ."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.design.design import INTERCEPT, META, RESIDUAL, Grouping, effect_labels
from gllvmjax.errors import listing
from gllvmjax.model.model import Model, grouping_of_rows
from gllvmjax.model.noise import link_variance
from gllvmjax.model.ordination import Ordination
from gllvmjax.model.tiers import Tier


@dataclass(frozen=True)
class Level:
    name: str
    tiers: tuple[Tier, ...]
    traits: tuple[Hashable, ...]
    ordination: Ordination | None = field(default=None, kw_only=True)

    @property
    def is_constrained(self) -> bool:
        """Its axes are combinations of covariates, and so belong to the fixed part."""
        axes = self.ordination and self.ordination.constrained
        return bool(axes and axes.tier in self.tiers)

    @property
    def grouping(self) -> Grouping:
        return self.tiers[0].design.grouping

    @cached_property
    def terms(self) -> tuple[str, ...]:
        terms = {
            term: own for tier in self.tiers for term, own in zip(tier.design.terms, tier.design.in_scale, strict=True)
        }
        return tuple(sorted(terms, key=terms.__getitem__))

    @property
    def n_traits(self) -> int:
        """One if the traits share all of the level's effects."""
        return max(tier.design.n_traits for tier in self.tiers)

    @cached_property
    def labels(self) -> list[Hashable]:
        """The effects, trait by trait."""
        return effect_labels(self.terms, self.traits if self.n_traits > 1 or self.name == RESIDUAL else ())

    def factors(self, theta: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Λ and the diagonal of Ψ, for the sum of the level's tiers."""
        loadings, unique = [], 0.0
        for tier in self.tiers:
            placed = self.place(tier, tier.user_loadings(theta))
            variances = self.place(tier, tier.user_unique(theta)[..., None])
            if tier.design.n_traits == self.n_traits:
                unique = unique + variances[..., 0]
            elif tier.mode.unique:  # an effect that the traits share links them
                loadings.append(variances**0.5 * np.tile(np.eye(len(self.terms)), (self.n_traits, 1)))
            humps = self.ordination.hump_loadings(tier, theta) if self.ordination else []
            loadings += [placed, *(self.place(tier, own[..., None, :, :]) for own in humps)]
        return theta.__array_namespace__().concatenate(loadings, axis=-1), unique

    def sigma(self, theta: AnyArray, part: str = "total") -> AnyArray:
        loadings, unique = self.factors(theta)
        shared, diagonal = loadings @ loadings.mT, unique[..., None] * np.eye(len(self.labels))
        return {"shared": shared, "unique": diagonal}[part] if part != "total" else shared + diagonal

    def variance(self, theta: AnyArray) -> AnyArray:
        return sum(tier.variance(theta) for tier in self.tiers)

    def place(self, tier: Tier, values: AnyArray) -> AnyArray:
        """One tier's terms × traits × columns, as the level's effects × columns."""
        selection = np.array([[term == own for own in tier.design.terms] for term in self.terms], dtype=float)
        by_trait = (selection @ values.swapaxes(-3, -2)) * np.ones((self.n_traits, 1, 1))
        return by_trait.reshape(*values.shape[:-3], len(self.labels), values.shape[-1])

    def positions(self, tier: Tier) -> Floats:
        """The level's effects × the tier's: one where they are the same."""
        return self.place(tier, np.eye(tier.mode.size).reshape(len(tier.design.terms), tier.design.n_traits, -1))

    def require_split(self) -> None:
        """Refuse to split Σ into shared and unique parts where the data cannot."""
        for tier in self.tiers:
            if tier.design.mode == "dep" and tier.mode.size > 1:
                raise ValueError(
                    f"'{self.name}' has an unstructured covariance, which has no shared and unique parts. "
                    "Use latent() for those."
                )
            if tier.has_too_many_axes:
                raise ValueError(
                    f"With d = {tier.mode.rank}, '{self.name}' has more parameters than its covariance matrix has "
                    "entries, so "
                    "the split into shared and unique is not identified, though the total is. The largest rank "
                    f"that can be identified is {tier.mode.identified_rank}."
                )


@dataclass(frozen=True)
class Noise(Level):
    """The Gaussian residual under scale=: its correlations, and each trait's expected variance."""

    model: Model

    @property
    def grouping(self) -> Grouping:
        design = self.model.design
        return design.coupling.grouping if design.coupling else grouping_of_rows(design)

    @cached_property
    def terms(self) -> tuple[str, ...]:
        return (INTERCEPT,)

    @property
    def n_traits(self) -> int:
        return len(self.traits)

    def variance(self, theta: AnyArray) -> AnyArray:
        model, ones = self.model, np.ones((*theta.shape[:-1], self.n_traits))
        variance = link_variance(model, theta, ones, model.rows)
        return np.where([family.is_scaled_gaussian for family in model.design.families], variance, 0)

    def factors(self, theta: AnyArray) -> tuple[AnyArray, AnyArray]:
        variance, tier = self.variance(theta), self.model.coupling
        if tier is None:
            return variance[..., None][..., :0], variance
        loadings, unique = tier.user_loadings(theta)[..., 0, :, :], tier.user_unique(theta)[..., 0, :]
        ratio = variance / (np.sum(loadings**2, axis=-1) + unique)
        return loadings * np.sqrt(ratio)[..., None], unique * ratio

    def require_split(self) -> None:
        Level(self.name, tuple(filter(None, [self.model.coupling])), self.traits).require_split()


def levels_of(model: Model) -> dict[str, Level]:
    tiers, traits = model.tiers_with_loadings, model.design.traits
    levels = {
        name: Level(name, tuple(tier for tier in tiers if tier.name == name), traits, ordination=model.ordination)
        for name in dict.fromkeys(tier.name for tier in tiers)
    }
    if any(family.is_scaled_gaussian for family in model.design.families):
        name = model.coupling.name if model.coupling else RESIDUAL
        if name in levels:
            name = RESIDUAL
        levels[name] = Noise(name, (), model.design.traits, model)
    return levels


def find_level(
    model: Model, levels: dict[str, Level], name: Hashable, suits: Callable[[Level], bool] | None = None
) -> Level:
    """Without a name, the only level that `suits`: by default, the only grouping."""
    design = model.design
    if not levels:
        raise ValueError("The model has no covariance tiers.")
    if not isinstance(name, Hashable):
        raise ValueError(f"A level is one name, such as {_options(list(levels.values()))}.")
    groupings = [level for level in levels.values() if level.name not in (RESIDUAL, META) and level.tiers]
    if name is None:
        candidates = [level for level in groupings if suits is None or suits(level)] or groupings or [*levels.values()]
        if len(candidates) > 1:
            raise ValueError(f"Say which level: {_options(candidates)}.")
        return candidates[0]
    written = sorted(part.strip(" `") for part in str(name).split(":"))
    for level in levels.values():
        if level.name == name or sorted(level.name.split(":")) == written:
            return level
    roles = {
        **design.roles,
        RESIDUAL: next(
            filter(None, [*design.residual_holder, design.coupling and design.coupling.grouping.name]), None
        ),
    }
    written_so = [
        level
        for level in groupings
        if level.grouping.written == roles.get(str(name), name) and level.grouping.may_be_unit
    ]
    if plain := [level for level in written_so if not level.grouping.relation]:
        return plain[0]
    if written_so:
        raise ValueError(
            f"The levels of '{written_so[0].grouping.written}' are related. Name the source: {_options(written_so)}."
        )
    if roles.get(str(name)) in levels:
        return levels[str(roles[str(name)])]
    if name == "unit_obs" and design.unit_obs and RESIDUAL in levels:
        return levels[RESIDUAL]
    if name in roles and name != RESIDUAL and len(groupings) > 1 and roles[str(name)] is None:
        raise ValueError(
            f"More than one grouping could be the {name}. Name one of {_options(groupings)}, or pass {name}= to fit()."
        )
    raise ValueError(f"The model has no level '{name}'. Its levels are {_options(list(levels.values()))}.")


def whole_grouping(model: Model, levels: dict[str, Level], name: Hashable) -> Level:
    """With the tiers of every source on that grouping, for its share of the variance."""
    written = model.design.roles.get(str(name), name)
    tiers = [
        tier for tier in model.tiers if tier.design.grouping.may_be_unit and tier.design.grouping.written == written
    ]
    if all(tier.name == written and tier.design.is_plain for tier in tiers):
        return find_level(model, levels, name)
    if tiers[0].design.grouping.unreplicated.all():
        raise ValueError(
            f"Repeatability needs repeated measurements, but each '{written}' has one of each trait. See "
            "heritability(), phylogenetic_signal() or variance_partition()."
        )
    return Level(str(written), tuple(tiers), model.design.traits, ordination=model.ordination)


def source_level(model: Model, levels: dict[str, Level], name: Hashable, kind: str) -> Level:
    """Without a name, the only one of this kind."""
    if name is not None:
        return find_level(model, levels, name)
    found = [level for level in levels.values() if level.tiers and level.grouping.kind == kind]
    if len(found) != 1:
        raise ValueError(f"Say which level: {_options(found)}." if found else f"The model has no {kind}_ term.")
    return found[0]


def _options(levels: Sequence[Level]) -> str:
    return listing([f"'{level.name}'" for level in levels], most=50)


def to_correlation(sigma: Floats) -> Floats:
    """An effect with no variance has no correlations."""
    sd = np.sqrt(np.diagonal(sigma, axis1=-2, axis2=-1))
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.clip(sigma / sd[..., None] / sd[..., None, :], -1, 1)
    return np.where(np.eye(sd.shape[-1], dtype=bool), 1.0, correlation)
