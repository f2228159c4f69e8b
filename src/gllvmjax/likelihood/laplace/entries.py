"""The parameters as the traced objective takes them, with a `Linear` in place of each array."""

from operator import itemgetter

import numpy as np

from gllvmjax.arrays import Codes
from gllvmjax.likelihood.laplace.arrangement import Arrangement
from gllvmjax.likelihood.laplace.density import Entries
from gllvmjax.likelihood.laplace.effects import Factors
from gllvmjax.likelihood.prior import source_parameters
from gllvmjax.model import linear
from gllvmjax.model.laplace import LaplaceModel
from gllvmjax.model.linear import Linear
from gllvmjax.model.tiers import Tier


def entries_of(model: LaplaceModel, arrangement: Arrangement, order: Codes) -> Entries:
    """`order` is that of the traits."""

    def ordered(entries: Linear) -> Linear:
        return entries.rearranged(itemgetter((..., order)))

    factors, border = {tier: factor_of(model, tier, order) for tier in arrangement.places}, arrangement.border
    chain = [_on_columns(factors[tier], columns, len(arrangement.z)) for tier, columns in arrangement.slots]
    bends = None
    if bent := model.axes and model.axes.bent:
        slopes, roots = zip(*((axes.slopes, roots) for axes, roots in bent), strict=True)
        bends = linear.concatenate(slopes), ordered(linear.concatenate(roots, axis=0))
    return Entries(
        model.predictors.map(lambda part: (ordered(part.grid), part.common)),
        ordered(model.phi),
        Factors(
            linear.concatenate(chain) if chain else None,
            tuple(factors[tier] for tier in border),
            ordered(model.row_unique) if arrangement.has_unique else None,
            source_parameters(border) if any(tier.design.grouping.relation for tier in border) else None,
        ),
        model.coupling and model.coupling.factor().reshape(len(order), -1),
        bends,
    )


def factor_of(model: LaplaceModel, tier: Tier, order: Codes) -> Linear:
    """Terms × predictors × factors, without a ψ that is eliminated cell by cell."""
    factor = tier.loadings if tier.in_residual else tier.factor()
    n_traits = len(model.unit)
    factor = factor.times(np.ones((n_traits, 1))).rearranged(lambda array: array[0][:, order])
    factor = factor.times(1.0 * (np.arange(len(order)) < n_traits)[:, None])
    if model.axes and model.n_bends:
        bends = [
            roots.rearranged(itemgetter((k, order, None))).times(
                (np.arange(factor.shape[2]) == k) * (axes.tier is tier)
            )
            for axes, roots in model.axes.bent
            for k in range(axes.tier.mode.rank * axes.is_random)
        ]
        return linear.concatenate([factor, *(bend.reshape(1, *bend.shape) for bend in bends)], axis=1)
    in_scale = tier.design.in_scale[:, None, None]
    return (
        linear.concatenate([factor.times(~in_scale), factor.times(in_scale)], axis=1) if model.members > 1 else factor
    )


def _on_columns(factor: Linear, columns: Codes, n_columns: int) -> Linear:
    """A term of the mean and one of the scale may share a column."""
    placed = Linear(*(np.zeros((n_columns, *factor.shape[1:]), dtype) for dtype in (int, float)))
    np.add.at(placed.index, columns, factor.index * (factor.weight != 0))
    np.add.at(placed.weight, columns, factor.weight)
    return placed
