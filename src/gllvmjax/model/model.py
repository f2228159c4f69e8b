"""A model: fixed effects and tiers over one vector of standardised parameters."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from gllvmjax.arrays import Codes, Flags, Floats
from gllvmjax.design.design import (
    ALL_TRAITS,
    INTERCEPT,
    RESIDUAL,
    SHARED,
    Columns,
    Design,
    Grouping,
    Note,
    Parts,
    TierDesign,
)
from gllvmjax.design.rows import Rows
from gllvmjax.errors import listing
from gllvmjax.families.base import Cells, Family
from gllvmjax.limits import require_memory
from gllvmjax.model.axes import Moments
from gllvmjax.model.columns import apply_columns
from gllvmjax.model.linear import Linear
from gllvmjax.model.ordination import Ordination
from gllvmjax.model.tiers import Tier, make_tier
from gllvmjax.model.ties import Ties, make_ties

# Added to each Gaussian trait's residual variance, as a share of its moment estimate. The solvers divide
# by that variance, and real optima put it at zero.
VARIANCE_FLOOR = 1e-6

Label = tuple[str, Hashable, str]  # of a coefficient: its part, trait and term


@dataclass(frozen=True)
class Model(ABC):
    design: Design
    tiers: tuple[Tier, ...]  # their parameters come first. The residual's tier, if there is one, is last.
    floor: Floats
    phi: Linear  # the families' parameters, as slots × traits. A Gaussian trait's first is the SD of its own noise.
    reml: bool
    labels: tuple[Label, ...]  # of the coefficients that are estimated
    redundant: tuple[Label, ...]

    @property
    def n_params(self) -> int:
        own = sum(len(family.parameters) for family in self.design.families)
        if tier := self.coupling:
            own += tier.n_free - tier.mode.size
        own += len({tier.name for tier in self.tiers if tier.source_parameter})
        own += self.ordination.n_free if self.ordination else 0
        return len(self.labels) + sum(tier.n_free for tier in self.tiers) + own

    @property
    def notes(self) -> tuple[Note, ...]:
        return (*self.design.notes, *self._note_redundant())

    @property
    @abstractmethod
    def kept(self) -> Parts:
        """Which of the design's columns have a coefficient."""

    @property
    def coupling(self) -> Tier | None:
        """Under scale=, the tier whose correlations are the residuals'."""
        return None

    @property
    def covariance_tiers(self) -> list[Tier]:
        """With that one too."""
        return [*self.tiers, *filter(None, [self.coupling])]

    @property
    def ordination(self) -> Ordination | None:
        return None

    @property
    def tiers_with_loadings(self) -> list[Tier]:
        """With that of any constrained axes, which has no random effects."""
        axes = self.ordination and self.ordination.constrained
        return [*self.tiers, axes.tier] if axes else list(self.tiers)

    @cached_property
    def ties(self) -> Ties | None:
        return make_ties(self.covariance_tiers, None)

    @cached_property
    def rows(self) -> Rows:
        """Those of the training data."""
        return Rows.of(self.design, [tier.design for tier in self.tiers])

    @cached_property
    def groups(self) -> list[tuple[Family, Codes]]:
        return group_by_family(self.design)

    def grids(self, coefficients: Floats) -> Parts:
        """The coefficient of each base column × trait, after any leading axes."""
        stack, flat, n_traits = coefficients.shape[:-1], np.atleast_2d(coefficients).T, len(self.design.traits)
        return self._spreads.map(
            lambda spread: (spread @ flat).T.reshape(*stack, spread.shape[0] // n_traits, n_traits)
        )

    def fixed_parts(self, coefficients: Floats, rows: Rows) -> Parts:
        """Rows × traits, with the offset. A part that the model lacks is zero."""
        mean, *others = rows.parts.map(apply_columns, self.grids(coefficients))
        return Parts(mean + rows.offset, *(0 * mean if part is None else part for part in others))

    def parts_without_effects(self, theta: Floats, coefficients: Floats, rows: Rows) -> Parts:
        """The fixed parts, with the humps of any quadratic axes where the random effects are zero."""
        parts, axes = self.fixed_parts(coefficients, rows), self.ordination
        return parts._replace(mean=parts.mean - axes.bend(theta, axes.covariates(rows.parts.mean))) if axes else parts

    def family_cells(self, theta: Floats, parts: Parts, size: Floats) -> Iterator[tuple[Family, Codes, Cells]]:
        """What each family's traits' densities depend on. The parts are rows × traits."""
        phi, size = self.phi(theta), np.broadcast_to(np.where(self.design.gaussian, self.floor, size), parts.mean.shape)
        for family, t in self.groups:
            yield family, t, Cells(parts.mean[:, t], phi[:, t], size[:, t], parts.zero[:, t], parts.scale[:, t])

    def residual_correlation(self, theta: Floats) -> Floats | None:
        if self.coupling is None:
            return None
        factor = self.coupling.factor()(theta)[0, 0]
        factor = factor / np.linalg.norm(factor, axis=1, keepdims=True)
        return factor @ factor.T

    def columns_at_cells(self, part: str) -> sparse.csr_array:
        """The part's design matrix: the observed cells × all coefficients."""
        (row, trait), values = np.nonzero(self.design.observed), getattr(self.design.parts, part).values
        n_bases, n_traits = values.shape[2], len(self.design.traits)
        places = (np.arange(n_bases) * n_traits + trait[:, None]).ravel()
        entries = values[row, trait % values.shape[1]].ravel(), places, n_bases * np.arange(len(row) + 1)
        return sparse.csr_array(entries, (len(row), n_bases * n_traits)) @ getattr(self._spreads, part)

    @cached_property
    def _spreads(self) -> Parts:
        n_traits, part_of = len(self.design.traits), np.array([part for part, *_ in self.labels], dtype=str)

        def spread(columns: Columns, kept: Flags, name: str) -> sparse.csr_array:
            owner = columns.trait[kept, None]
            column, trait = np.nonzero((owner == ALL_TRAITS) | (owner == np.arange(n_traits)))
            places = columns.base[kept][column] * n_traits + trait, np.flatnonzero(part_of == name)[column]
            return sparse.csr_array((np.ones(len(column)), places), (len(columns.bases) * n_traits, len(part_of)))

        return self.design.parts.map(spread, self.kept, Parts(*Parts._fields))

    @abstractmethod
    def on_cells(self, observed: Flags) -> "Model":
        """The model of only some of the observed cells, with the same meaning of θ."""

    @abstractmethod
    def coefficients(self, theta: Floats, beta: Floats) -> Floats:
        """In the user's units. It is linear in the parameters and in the effects that are profiled out."""

    @abstractmethod
    def simulate(self, theta: Floats, beta: Floats, rng: np.random.Generator) -> Floats:
        """A panel with new effects at every tier, and zeros at the data's gaps."""

    @property
    def is_exact(self) -> bool:
        """Whether there is nothing to approximate."""
        linear = all(family.is_normal_on_link for family in self.design.families)
        return all(tier.name == RESIDUAL for tier in self.tiers) or (
            linear and not any(tier.design.n_scale_terms or tier.design.quadratic for tier in self.tiers)
        )

    def nearly_zero(self, theta: Floats, threshold: float) -> Flags:
        """The parameters that are at a stationary zero."""
        tiny = np.zeros(len(theta), dtype=bool)
        for tier in self.tiers:
            tiny[tier.parameters] = tier.nearly_zero(theta, threshold)
        return tiny

    def snapped(self, theta: Floats, threshold: float) -> Floats:
        """With whatever is nearly at a limit exactly there."""
        return np.where(self.nearly_zero(theta, threshold), 0.0, theta)

    def _note_redundant(self) -> Iterator[Note]:
        lost: dict[str, list[Hashable]] = {}
        for part, trait, term in self.redundant:
            lost.setdefault(f"'{term}'" + f" of the {part} part" * (part != "mean"), []).append(trait)
        names = [
            term if traits == [SHARED] or len(traits) == len(self.design.traits) else f"{term} for {quoted(traits)}"
            for term, traits in lost.items()
        ]
        if names:
            yield Note(
                "redundant_covariates",
                len(self.redundant),
                f"Left out because the terms before them, or a lack of data, make them redundant: {listing(names)}.",
                "Take them out of the formula. The fit is the same without them.",
            )


def tiers_with_residual(design: Design, limit_gb: float) -> list[TierDesign]:
    def size(tier: TierDesign) -> int:
        return tier.n_effects * (tier.n_effects + 1) // 2 if tier.mode == "dep" else tier.n_effects * (tier.rank + 1)

    n_theta = len(design.traits) + sum(map(size, design.tiers))
    advice = "latent() with a small d needs far fewer than dep()."
    require_memory(5.0 * n_theta**2, limit_gb, f"The Hessian of {n_theta:,} covariance parameters", advice)
    own_residual = np.array(design.residual_holder) == RESIDUAL
    if not own_residual.any():
        return list(design.tiers)
    rows, ones = grouping_of_rows(design), np.ones((len(design.y), 1, 1))
    return [*design.tiers, TierDesign(rows, "indep", 0, True, ones, (INTERCEPT,), True, has_unique=own_residual)]


def grouping_of_rows(design: Design) -> Grouping:
    return Grouping(RESIDUAL, np.arange(len(design.y)), design.observed, (pd.RangeIndex(len(design.y)),))


def make_tiers(
    designs: Sequence[TierDesign],
    terms: Sequence[tuple[Floats, Floats]],
    moments: Sequence[Moments],
    in_residual: Sequence[bool],
) -> tuple[Tier, ...]:
    tiers: list[Tier] = []
    for design, (z, basis), found, inside in zip(designs, terms, moments, in_residual, strict=True):
        tiers.append(make_tier(design, z, basis, found, tiers[-1].parameters.stop if tiers else 0, inside))
    return tuple(tiers)


def group_by_family(design: Design) -> list[tuple[Family, Codes]]:
    traits: dict[Family, list[int]] = {}
    for t, family in enumerate(design.families):
        traits.setdefault(family, []).append(t)
    return [(family, np.array(members)) for family, members in traits.items()]


def unique_of_rows(tiers: Sequence[Tier], n_traits: int) -> Linear:
    """No trait has a ψ in two tiers of the rows."""
    parts = [tier.unique.reshape(-1) for tier in tiers if tier.in_residual]
    index = sum((part.index * (part.weight != 0) for part in parts), np.zeros(n_traits, dtype=int))
    return Linear(index, sum((part.weight for part in parts), np.zeros(n_traits)))


def draw_responses(
    groups: Sequence[tuple[Family, Codes, Cells]], correlation: Floats | None, rng: np.random.Generator
) -> Floats:
    """A Gaussian trait's noise is one of the tiers, and so in its predictor already."""
    y = np.empty((len(groups[0][2].eta), sum(len(traits) for _, traits, _ in groups)))
    for family, traits, cells in groups:
        if correlation is not None:
            y[:, traits] = cells.eta + np.exp(cells.scale) * rng.multivariate_normal(0 * traits, correlation, len(y))
        else:
            y[:, traits] = cells.eta if family.is_gaussian else family.draw(cells, rng)
    return y


def coefficient_name(part: str, trait: Hashable, term: str, n_traits: int) -> str:
    return f"{part}:" * (part != "mean") + (f"{trait}:{term}" if n_traits > 1 and trait != SHARED else term)


def quoted(names: Sequence[object]) -> str:
    return listing([f"'{name}'" for name in names])
