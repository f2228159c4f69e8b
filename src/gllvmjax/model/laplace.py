"""A model with any families. Its parameters are the tiers', the fixed effects', and the families'."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gllvmjax.arrays import AnyArray, Codes, Flags, Floats, average_observed
from gllvmjax.design.design import SHARED, Design, Parts
from gllvmjax.errors import FormulaError
from gllvmjax.families.base import Cells, Family
from gllvmjax.families.links import LINKS
from gllvmjax.limits import require_memory
from gllvmjax.model.axes import Moments
from gllvmjax.model.linear import Linear
from gllvmjax.model.model import (
    VARIANCE_FLOOR,
    Label,
    Model,
    draw_responses,
    group_by_family,
    make_tiers,
    tiers_with_residual,
    unique_of_rows,
)
from gllvmjax.model.ordination import Ordination, make_ordination
from gllvmjax.model.predictor import Predictor, make_predictor
from gllvmjax.model.tiers import Tier, standardise_terms
from gllvmjax.model.ties import Ties, make_product, make_ties

_NO_ZERO_PART = -30.0  # a logit that stands for a chance of zero


@dataclass(frozen=True)
class LaplaceModel(Model):
    mean: Predictor
    zero: Predictor | None
    scale: Predictor | None
    correlated: Tier | None  # see `coupling`
    row_unique: Linear  # each other trait's ψ at the level of the rows
    unit: Floats  # of each trait on its link's scale
    n_theta: int
    axes: Ordination | None = None  # see `ordination`

    @property
    def ordination(self) -> Ordination | None:
        return self.axes

    @cached_property
    def ties(self) -> Ties | None:
        return make_ties(self.covariance_tiers, make_product(self.axes, self.mean, self.unit) if self.axes else None)

    @cached_property
    def free_mean(self) -> Predictor:
        """Without the coefficients that an ordination sets."""
        grid = self.mean.grid
        free = np.arange(grid.shape[0]) < grid.shape[0] - len(self.design.lv)
        return replace(self.mean, grid=grid.times(1.0 * free[:, None]))

    @property
    def n_bends(self) -> int:
        """Quadratic axes with random scores. Each gives every trait one more predictor."""
        return self.axes.n_random_bends if self.axes else 0

    @property
    def kept(self) -> Parts:
        return self.predictors.map(lambda part: part.kept)

    @property
    def coupling(self) -> Tier | None:
        return self.correlated

    @property
    def members(self) -> int:
        """How many of a row's predictors one density links."""
        if self.coupling:
            return 2 * len(self.unit)
        return 2 if any(tier.design.n_scale_terms for tier in self.tiers) else 1 + self.n_bends

    def on_cells(self, observed: Flags) -> "LaplaceModel":
        return replace(self, design=self.design.on_cells(observed))

    @property
    def predictors(self) -> Parts:
        return Parts(self.mean, self.zero, self.scale)

    @property
    def size(self) -> Floats:
        return np.where(self.design.gaussian, self.floor, self.design.size)

    def coefficients(self, theta: Floats, beta: Floats) -> Floats:
        return np.concatenate(
            [(part.to_user @ theta[..., part.parameters].T).T for part in self.predictors.present().values()], axis=-1
        )

    def cells(self, theta: Floats, eta: Floats, added_scale: AnyArray = 0.0) -> Iterator[tuple[Family, Codes, Cells]]:
        """What each family's traits' densities depend on."""
        zero, scale = (np.zeros((1, eta.shape[1])) if part is None else part(theta) for part in (self.zero, self.scale))
        return self.family_cells(theta, Parts(eta, zero, scale + added_scale), self.design.size)

    def simulate(self, theta: Floats, beta: Floats, rng: np.random.Generator) -> Floats:
        effects, scores = np.zeros((2, *self.design.y.shape)), {}
        for tier in self.tiers:
            own = tier.design.grouping.draw(tier.of_source(theta)[0], rng, (tier.mode.rank,))
            drawn = tier.draw(theta, rng, own)
            effects[: len(drawn)] += drawn
            scores[tier] = own[tier.design.grouping.codes]
        if self.axes:
            effects[0] -= self.axes.bend(theta, self.axes.x, scores)
        cells = self.cells(theta, self.design.offset + self.mean(theta) + effects[0], effects[1])
        return draw_responses(list(cells), self.residual_correlation(theta), rng) * self.design.observed

    def nearly_zero(self, theta: Floats, threshold: float) -> Flags:
        tiny = super().nearly_zero(theta, threshold)
        for family, traits in self.groups:
            for parameter, index in zip(family.parameters, self.phi.index[:, traits], strict=False):
                tiny[index] = (np.abs(theta[index]) < threshold) & bool(parameter.limit)
        for _, roots in self.axes.bent if self.axes else ():
            tiny[roots.index] = np.abs(theta[roots.index]) < threshold
        return tiny

    def snapped(self, theta: Floats, threshold: float) -> Floats:
        theta = super().snapped(theta, threshold)
        if (zero := self.zero) is not None:
            vanishing = zero.grid.index[(zero.grid.weight != 0) & (zero(theta).max(axis=0) < np.log(threshold))]
            theta[vanishing] = zero.least_squares(np.full(self.design.y.shape, _NO_ZERO_PART))[
                vanishing - zero.parameters.start
            ]
        return theta


def link_scale(model: Model) -> Floats:
    """The SD of each link's latent error, relative to the logit's. It is one for the other links."""
    logit = LINKS["logit"]
    return np.sqrt([LINKS.get(family.link, logit).variance / logit.variance for family in model.design.families])


def working_response(design: Design, y: Floats) -> tuple[Floats, Floats]:
    """The response on each link's scale, NaN at the gaps, less the offset; and how far its mean is from the centre."""
    working, shift = np.empty_like(y), np.empty(y.shape[1])
    for family, traits in group_by_family(design):
        values, size = np.where(design.observed[:, traits], y[:, traits], np.nan), design.size[:, traits]
        working[:, traits] = family.working(values, size)
        working[0, traits] = np.where(np.isnan(working[:, traits]).all(axis=0), 0, working[0, traits])
        with np.errstate(all="ignore"):  # a simulated trait may have nothing above zero
            shift[traits] = np.nan_to_num(family.centre(values, size) - average_observed(working[:, traits]))
    return working - design.offset, shift


def build_laplace_model(design: Design, limit_gb: float) -> LaplaceModel:
    designs = tiers_with_residual(design, limit_gb)
    measured = design.measured
    unit = np.ones(len(measured))
    if measured.any():
        values = np.where(design.observed, design.y - design.offset, np.nan)
        unit[measured] = np.nanstd(values[:, measured], axis=0)
    # Blocks of W leave no cell's effect to itself, so then a Ψ of the rows is like any other.
    alone = not (design.coupling or any(tier.n_scale_terms for tier in designs))
    with_coupling = [*designs, *filter(None, [design.coupling, design.constrained])]
    moments = []
    for tier in with_coupling:
        sd = np.where(
            tier.in_scale[:, None] | (tier is design.coupling), 1, unit if tier.per_trait else unit.min()
        ).ravel()
        moments.append(Moments(np.diag(sd**2), np.zeros((len(sd),) * 2), tier.grouping.n_levels))
    terms, of_rows = (
        list(map(standardise_terms, with_coupling)),
        [tier.is_row_level and alone and tier is not design.constrained for tier in with_coupling],
    )
    tiers = make_tiers(with_coupling, terms, moments, of_rows)
    end, tiers, others = tiers[-1].parameters.stop if tiers else 0, tiers[: len(designs)], tiers[len(designs) :]

    predictors: dict[str, Predictor] = {}
    labels: list[Label] = []
    redundant: list[Label] = []
    applies = Parts(np.ones_like(measured), design.has_zero_part, design.scaled)
    for name, columns in design.parts.present().items():
        traits = getattr(applies, name)
        predictors[name] = part = make_predictor(
            columns, design.observed & traits, unit if name == "mean" else np.ones_like(unit), end
        )
        end = part.parameters.stop
        for (trait, term), t, kept in zip(columns.labels, columns.trait, part.kept, strict=True):
            if kept or trait == SHARED or traits[t]:
                (labels if kept else redundant).append((name, trait, term))

    counts = np.array([len(family.parameters) for family in design.families])
    filled = np.arange(max(counts.max(), 1))[:, None] < counts
    phi = Linear(np.where(filled, end + np.cumsum(filled).reshape(filled.shape) - 1, 0), filled.astype(float))
    row_unique = unique_of_rows(tiers, len(unit))
    phi.index[0, design.gaussian], phi.weight[0, design.gaussian] = (
        row_unique.index[design.gaussian],
        row_unique.weight[design.gaussian],
    )
    n_theta = end + int(counts.sum())
    axes = make_ordination(design, tiers, others[-1] if design.constrained else None, predictors["mean"], unit, n_theta)
    n_theta = axes.end if axes else n_theta
    if axes and axes.n_random_bends and row_unique.times(~design.gaussian).weight.any():
        raise FormulaError("quadratic cannot be combined with a variance for each observation. Use a dispersion.")
    require_memory(5.0 * n_theta**2, limit_gb, f"The Hessian of {n_theta:,} parameters", "Use fewer traits or terms.")
    return LaplaceModel(
        design=design,
        tiers=tiers,
        floor=VARIANCE_FLOOR * unit**2,
        reml=False,
        labels=tuple(labels),
        redundant=tuple(redundant),
        mean=predictors["mean"],
        zero=predictors.get("zero"),
        scale=predictors.get("scale"),
        correlated=others[0] if design.coupling else None,
        phi=phi,
        row_unique=row_unique.times(~design.gaussian),
        unit=unit,
        n_theta=n_theta,
        axes=axes,
    )
