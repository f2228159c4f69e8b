"""Axes whose scores follow covariates, and axes that the traits respond to with a hump.

A score is s = x'B + u, where constrained axes have no u and plain ones no B. A trait gets Λs − Σ (g·s)². The part
ΛB'x is linear in x, so it is held by ordinary coefficients, which `ties.py` sets from Λ and B.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.design.design import Design
from gllvmjax.errors import DataError, FormulaError, listing
from gllvmjax.model.columns import independent_columns, orthogonalise
from gllvmjax.model.linear import Linear
from gllvmjax.model.predictor import Predictor
from gllvmjax.model.tiers import Tier


@dataclass(frozen=True, eq=False)
class Axes:
    tier: Tier
    is_random: bool
    slopes: Linear  # B, as covariates × axes. Its weights are zero where the axes are not informed.
    roots: Linear | None  # g, as axes × traits


@dataclass(frozen=True)
class Ordination:
    axes: tuple[Axes, ...]  # those with a random part first
    x: Floats  # the covariates: centred and orthogonal, with mean square one
    centre: Floats
    to_user: Floats  # x is (values − centre) @ to_user
    end: int  # of its parameters

    @property
    def constrained(self) -> Axes | None:
        return next((axes for axes in self.axes if not axes.is_random), None)

    @property
    def informed(self) -> list[Axes]:
        return [axes for axes in self.axes if axes.tier.design.informed]

    @property
    def bent(self) -> list[tuple[Axes, Linear]]:
        return [(axes, axes.roots) for axes in self.axes if axes.roots]

    @property
    def n_random_bends(self) -> int:
        return sum(axes.tier.mode.rank for axes, _ in self.bent if axes.is_random)

    @property
    def n_free(self) -> int:
        """Beyond the tiers' own parameters, and less the coefficients that it sets."""
        n_covariates, n_traits = self.x.shape[1], self.axes[0].tier.design.n_traits
        total = sum(len(np.unique(roots.index)) for _, roots in self.bent) - n_covariates * n_traits
        # Straight constrained axes can be mixed at will, and can absorb that much of any concurrent ones.
        n_mixed = axes.tier.mode.rank if (axes := self.constrained) and not self.bent else 0
        for axes in self.informed:
            by_axis = n_covariates - n_mixed if axes.is_random else n_covariates + n_traits - max(n_mixed, 1)
            total += by_axis * axes.tier.mode.rank
        return total

    def of(self, tier: Tier) -> Axes | None:
        return next((axes for axes in self.axes if axes.tier is tier), None)

    def covariates(self, bases: Floats) -> Floats:
        """x, from other rows' base columns of the mean."""
        return (bases[:, 0, bases.shape[2] - len(self.centre) :] - self.centre) @ self.to_user

    def hump_loadings(self, tier: Tier, theta: AnyArray) -> list[AnyArray]:
        """Traits × axes, if it has humps. A random score's square is uncorrelated with it, and has variance two."""
        return [np.sqrt(2) * roots(theta).mT ** 2 for axes, roots in self.bent if axes.tier is tier and axes.is_random]

    def bend(self, theta: AnyArray, x: Floats, scores: dict[Tier, Floats] | None = None) -> AnyArray:
        """What the humps take from each row and trait. `scores` are the u of each tier, and by default zero."""
        return sum(
            (x @ axes.slopes(theta) + (scores or {}).get(axes.tier, 0.0)) ** 2 @ roots(theta) ** 2
            for axes, roots in self.bent
        )


def make_ordination(
    design: Design, tiers: Sequence[Tier], constrained: Tier | None, mean: Predictor, unit: Floats, first: int
) -> Ordination | None:
    chosen = [tier for tier in (*tiers, constrained) if tier and (tier.design.informed or tier.design.quadratic)]
    if not chosen:
        return None
    x, centre, to_user = _covariates(design, mean)
    found = []
    for tier in chosen:
        shape, informed, roots = (x.shape[1], tier.mode.rank), tier.design.informed, None
        slopes = Linear((first + np.arange(np.prod(shape)).reshape(shape)) * informed, np.full(shape, float(informed)))
        first += slopes.index.size * informed
        if tier.design.quadratic:
            if design.coupling or any(other.design.n_scale_terms or other.design.grouping.of_traits for other in tiers):
                raise FormulaError(
                    "quadratic cannot be combined with random terms in scale=, or with the traits as a grouping.",
                    tier.design.span,
                )
            width = len(unit) if tier.design.quadratic == "trait" else 1
            index = first + np.arange(tier.mode.rank * width).reshape(-1, width)
            roots, first = (
                Linear(index, np.ones(1)).times(np.sqrt(unit if width > 1 else unit.min() + 0 * unit) + 0 * index),
                first + index.size,
            )
        found.append(Axes(tier, tier is not constrained, slopes, roots))
    return Ordination(tuple(found), x, centre, to_user, first)


def _covariates(design: Design, mean: Predictor) -> tuple[Floats, Floats, Floats]:
    first = len(design.fixed.bases) - len(design.lv)
    values = design.fixed.values[:, 0, first:]
    centre, labels = values.mean(axis=0), design.fixed.labels
    x, basis = orthogonalise((values - centre)[:, None])
    lost = {labels[k][1]: None for k in np.flatnonzero((design.fixed.base >= first) & ~mean.kept)}
    if lost or not independent_columns(basis, np.linalg.norm(values, axis=0) / np.sqrt(len(values))).all():
        raise DataError(
            f"In lv, {listing(list(map(repr, lost or design.lv)))} is constant, or follows from the fixed terms or "
            "from the others in lv. A covariate is in lv or among the traits' fixed terms, and not in both."
        )
    return x[:, 0], centre, np.linalg.inv(basis)
