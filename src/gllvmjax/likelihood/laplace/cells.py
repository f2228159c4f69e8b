"""The distribution of every cell's predictor given the observed cells, on any rows and for any model.

It is exact for Gaussian traits, and otherwise the normal distribution of Laplace's approximation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gllvmjax.arrays import Codes, Floats, combine_codes, concatenate
from gllvmjax.compilation.programs import compiled
from gllvmjax.design.design import Grouping, Parts
from gllvmjax.design.rows import Rows
from gllvmjax.errors import DataError
from gllvmjax.likelihood.groupings import independent_blocks
from gllvmjax.likelihood.laplace.density import Data, Density, Structure, bent_mean
from gllvmjax.likelihood.laplace.effects import Effects, diagonal, predict, times
from gllvmjax.likelihood.laplace.factor import eliminate, solve
from gllvmjax.likelihood.laplace.objective import find_mode
from gllvmjax.likelihood.laplace.plan import Plan
from gllvmjax.linalg import in_turn
from gllvmjax.model.laplace import LaplaceModel
from gllvmjax.model.model import Model, unique_of_rows
from gllvmjax.model.predictor import known_predictor

_AT_ONCE = 1e7  # numbers in the rows that are solved together


class Conditioned(NamedTuple):
    """Rows × traits. A Gaussian trait's own noise is not part of its predictor."""

    mean: Floats
    variance: Floats
    slope: Floats  # the first and second derivatives of the cell's loss
    weight: Floats
    skew: Floats  # to first order, the expected value less `mean`, which is the mode
    scale: Floats
    scale_variance: Floats
    covariance: Floats  # of the mean and the scale


def condition_cells(
    model: Model,
    theta: Floats,
    coefficients: Floats,
    sets: Sequence[Rows],
    limit_gb: float,
    leave_out: bool = False,
    with_spread: bool = True,
    modes: dict[int, list[Effects]] | None = None,
) -> Conditioned:
    """The sets are stacked. Blocks of rows that are independent of the last set are left missing.

    With `leave_out`, each cell is given all but itself, or where residuals are correlated all but its row.
    Without `with_spread`, the variances and the skew are left at zero. `modes` keeps the effects, as the start of
    the next call on these sets.
    """
    modes = {} if modes is None else modes
    stacked = StackedRows(model, coefficients, sets)
    found = np.full((len(Conditioned._fields), *stacked.shape), np.nan)
    for k, rows in enumerate(_batches(model, stacked.blocks(), len(sets[-1].y))):
        plan = Plan(stacked.model_of(rows, len(theta)), limit_gb, used_once=True)
        found[:, rows], modes[k] = _solve(plan, np.append(theta, 1), leave_out, with_spread, modes.get(k))
    return Conditioned(*found)


class StackedRows:
    """Sets of rows, one after another. The last set says how their levels are related."""

    def __init__(self, model: Model, coefficients: Floats, sets: Sequence[Rows]) -> None:
        def stack(arrays: Iterator[Floats]) -> Floats:
            return concatenate(
                [np.broadcast_to(a, (len(rows.y), *a.shape[1:])) for a, rows in zip(arrays, sets, strict=True)], axis=0
            )

        self._model, self._relations, tiers = model, sets[-1].relations, range(len(model.tiers))
        self._cells: dict[str, Any] = {
            name: stack(getattr(rows, name) for rows in sets) for name in ("y", "observed", "size", "weights")
        }
        self._known = Parts(
            *map(np.vstack, zip(*(model.fixed_parts(coefficients, rows) for rows in sets), strict=True))
        )
        self._values = [stack(rows.values[k] for rows in sets) for k in tiers]
        self._codes = [np.concatenate([rows.codes[k] for rows in sets]) for k in tiers]
        self._bases = [rows.parts.mean for rows in sets]
        self.shape = self._cells["y"].shape

    def blocks(self) -> Codes:
        linked = any(self._relations) or any(tier.design.grouping.of_traits for tier in self._model.tiers)
        return independent_blocks(list(map(combine_codes, self._codes)), self.shape[0], linked)

    def model_of(self, rows: Codes, n_theta: int) -> LaplaceModel:
        """Its parameters are the model's, and then a one."""
        model, cells = self._model, {name: values[rows] for name, values in self._cells.items()}
        tiers = {}
        for tier, z, levels, relation in zip(model.tiers, self._values, self._codes, self._relations, strict=True):
            z, grouping = tier.standardise(z[rows]), tier.design.grouping
            if tier.in_residual and model.design.gaussian.all():  # weights divide the residual's variance
                z = z / np.sqrt(cells["weights"][:, :, None])
            if not grouping.of_traits:
                codes = levels[rows] if relation else combine_codes(levels[rows])
                grouping = Grouping(tier.name, codes, cells["observed"], (), relation=relation)
            tiers[tier] = replace(tier, z=z, design=replace(tier.design, grouping=grouping))
        cells["size"], known = np.nan_to_num(cells["size"], nan=1), self._known.map(itemgetter(rows))
        cells["weights"] = np.broadcast_to(cells["weights"], cells["y"].shape)
        design = replace(model.design, offset=known.mean, **cells)
        given = _with_known_parts(replace(model, design=design, tiers=tuple(tiers.values())), known, n_theta)
        if (ordination := model.ordination) is None:
            return given
        axes = tuple(replace(own, tier=tiers.get(own.tier, own.tier)) for own in ordination.axes)
        return replace(
            given, axes=replace(ordination, axes=axes, x=np.vstack(list(map(ordination.covariates, self._bases)))[rows])
        )


def _batches(model: Model, block: Codes, n_wanted: int) -> list[Codes]:
    rows = np.flatnonzero(np.isin(block, block[len(block) - n_wanted :]))
    rank = sum(tier.mode.rank if tier.in_residual else tier.n_factors for tier in model.tiers)
    by_row = 10 * len(model.design.traits) + rank**2
    if len(rows) * by_row <= _AT_ONCE:
        return [rows]
    sizes = np.bincount(block[rows])
    # Of equal size, so that once padded they have one shape to compile.
    batch = ((np.cumsum(sizes) - sizes) * int(np.ceil(len(rows) * by_row / _AT_ONCE)) // len(rows))[block[rows]]
    order = np.argsort(batch, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(batch[order])) + 1)


def _with_known_parts(model: Model, known: Parts, n_theta: int) -> LaplaceModel:
    """The mean's fixed part is in the offset. Each other is a column times one more parameter."""
    design, n_traits = model.design, known.mean.shape[1]
    parts = design.parts.map(lambda _, values: known_predictor(values[:, :, None], n_traits, n_theta), known)
    return LaplaceModel(
        design=design,
        tiers=model.tiers,
        floor=model.floor,
        phi=model.phi,
        reml=False,
        labels=(),
        redundant=(),
        mean=known_predictor(known.mean[:, :1, None][:, :, :0], n_traits, n_theta),
        zero=parts.zero,
        scale=parts.scale,
        correlated=model.coupling,
        row_unique=unique_of_rows(model.tiers, n_traits).times(~design.gaussian),
        unit=np.ones(n_traits),
        n_theta=n_theta + 1,
    )


def _solve(
    plan: Plan, theta: Floats, leave_out: bool, with_spread: bool, starts: list[Effects] | None
) -> tuple[Floats, list[Effects]]:
    y, flat = plan.model.design.y, plan.flat_entries(theta)
    chunks, flag = plan.chunks(y), np.array(with_spread)
    starts = starts or [plan.no_effects()] * len(chunks)
    program = compiled(_moments, (plan.structure, leave_out), flat, flag, starts[0], chunks[0])
    parts, modes = zip(*(program(flat, flag, *own) for own in zip(starts, chunks, strict=True)), strict=True)
    found = np.concatenate(parts, axis=1)
    if np.isnan(found).any():
        raise DataError("The random effects have no mode for these rows. Look for extreme values.")
    return found[:, : len(y), plan.back], list(modes)


def _moments(
    setting: tuple[Structure, bool], flat: Array, with_spread: Array, start: Effects, data: Data
) -> tuple[Array, Effects]:
    (structure, leave_out), n_traits = setting, data.y.shape[1]
    entries = structure.unpack(flat, data.layout)
    density = Density.of(structure, entries, data)
    u, found = find_mode(density, entries.factors, start)
    eta = density.centre + predict(entries.factors, data.layout, u)
    (_, slope, weight), third = density.with_skew(eta)

    def spread_and_skew() -> tuple[Array, Array]:
        covariance, eliminated = jax.grad(partial(eliminate, entries.factors, data.layout, u), has_aux=True)(weight)
        no_pull = jax.tree.map(jnp.zeros_like, u)
        skew = solve(entries.factors, data.layout, weight, eliminated, -third(covariance) / 2, no_pull)
        return covariance, predict(entries.factors, data.layout, skew) + 0 * eta

    covariance, skewed = lax.cond(with_spread, spread_and_skew, lambda: (0 * weight, 0 * eta))
    if structure.n_bends:  # to first order in the bends
        along = jnp.hstack([jnp.ones_like(data.y), -2 * eta[:, n_traits:]]).reshape(len(eta), -1, n_traits)
        covariance = jnp.einsum("nat,nabt,nbt->nt", along, covariance, along)
        eta, slope, weight, skewed = bent_mean(eta, structure.n_bends), slope[:, :n_traits], weight[:, 0, 0], 0 * data.y
    if leave_out:  # take the block's own quadratic back out
        if weight.ndim == 2:
            covariance /= jnp.maximum(1 - weight * covariance, 1e-12)
        else:
            blocks, weights = jnp.moveaxis(covariance, 3, 1), jnp.moveaxis(weight, 3, 1)
            left = jnp.eye(structure.members) - blocks @ weights
            covariance = jnp.moveaxis(in_turn(jnp.linalg.solve, left, blocks), 1, 3)
        eta += times(covariance, slope)
    by_cell = [eta, diagonal(covariance), slope, diagonal(weight), skewed]
    if weight.ndim == 2:
        of_scale = [(0.0 if density.fixed.scale is None else density.fixed.scale) + 0 * eta, 0 * eta, 0 * eta]
    else:
        crossed = diagonal(jnp.roll(covariance, structure.members // 2, axis=1))
        of_scale = [part[:, n_traits:] for part in (eta, by_cell[1], crossed)]
    return jnp.where(found, jnp.stack([*(part[:, :n_traits] for part in by_cell), *of_scale]), jnp.nan), u
