"""The one place where a model's structure selects its solver."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.likelihood.gaussian.compress import Compression
from gllvmjax.likelihood.gaussian.elimination_plan import EliminationPlan, choose_order
from gllvmjax.likelihood.gaussian.rows import SolverRows
from gllvmjax.likelihood.gaussian.solver import Solver
from gllvmjax.likelihood.gaussian.woodbury import WoodburyPlan
from gllvmjax.likelihood.groupings import independent_blocks
from gllvmjax.limits import require_memory
from gllvmjax.model.gaussian import GaussianModel
from gllvmjax.model.tiers import Tier

# Elimination is the more accurate where a variance is at zero, so Woodbury must be clearly cheaper.
_WOODBURY_ADVANTAGE = 3.0
_NEGLIGIBLE_WORK = 5e4


class Choice(NamedTuple):
    solver: Solver
    compression: Compression | None
    work: float  # of one evaluation


def full_rows(model: GaussianModel, x: Floats, y: Floats) -> SolverRows:
    """Weights divide the residual covariance, which is the same as scaling every column by their root."""
    tiers = [tier for tier in model.tiers if not tier.in_residual]
    root = model.root_weight[:, :, None]
    groupings = [tier.design.grouping for tier in tiers]
    levels = tuple(own.nodes[own.codes] if own.relation else own.codes for own in groupings)
    related = tuple(bool(own.relation) for own in groupings)
    return SolverRows(
        observed=model.design.observed,
        z=tuple(tier.z * root for tier in tiers),
        levels=levels,
        block=independent_blocks(levels, len(y), any(related)),
        count=np.ones(len(y)),
        x=x * root,
        y=y[:, :, None] * root,
        related=related,
    )


def choose_solver(rows: SolverRows, tiers: Sequence[Tier], floor: Floats, limit_gb: float, compress: bool) -> Choice:
    residual = [tier for tier in tiers if tier.in_residual]
    integrated = [tier for tier in tiers if not tier.in_residual]
    order = choose_order(rows, integrated)
    compression = Compression(rows, share_blocks=not order.border) if compress else None
    if compression:
        rows = compression.rows
    plan: EliminationPlan | WoodburyPlan = EliminationPlan(rows, integrated, residual, floor, order, limit_gb)
    cost = plan.cost()
    if rows.observed.shape[1] > 1 and WoodburyPlan.applies(rows, residual):
        woodbury = WoodburyPlan(rows, integrated, residual, floor)
        if _WOODBURY_ADVANTAGE * woodbury.cost().work + _NEGLIGIBLE_WORK < cost.work:
            plan, cost = woodbury, woodbury.cost()
    crossed = ", ".join(f"'{integrated[k].name}'" for k in order.border)
    advice = f"The crossed groupings ({crossed}) have too many effects." if crossed else "Use fewer traits or terms."
    require_memory(cost.memory, limit_gb, "This model's likelihood", advice)
    solver = plan.solver()
    return Choice(solver, compression, cost.work + _NEGLIGIBLE_WORK + (solver.border.work if solver.border else 0))
