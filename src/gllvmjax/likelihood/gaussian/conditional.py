"""The distribution of a tier's effects given the data, at the estimates.

Give every level its own copy of the tier's factor L. With M = Z'V⁻¹Z for a level, the gradient of
½ log det V in that copy is ML, and the gradient of ½ r'V⁻¹r in r is V⁻¹r. Those two are all that
the conditional means and variances need, so no solver has code of its own for them.
"""

import numpy as np

from gllvmjax.arrays import Floats, sum_by
from gllvmjax.compilation.programs import on_device
from gllvmjax.likelihood.evaluation import Conditional, Evaluation
from gllvmjax.likelihood.gaussian.choose import choose_solver, full_rows
from gllvmjax.likelihood.gaussian.deviance import HalfDeviance
from gllvmjax.model.gaussian import GaussianModel
from gllvmjax.model.tiers import Tier


def condition(model: GaussianModel, at: Evaluation, tier: Tier, limit_gb: float) -> Conditional:
    solved, times_loadings, times_unique = _gradients(model, at, tier, limit_gb)
    # The residual's weights cancel: its effects are those of an observation of weight one.
    weighted = solved if tier.in_residual else solved * model.root_weight
    score = sum_by(tier.design.grouping.codes, tier.z.mT * weighted[:, None])  # Z'V⁻¹r
    if not tier.design.per_trait:
        score = score.sum(axis=2, keepdims=True)
    loadings, unique = tier.loadings(at.theta)[0], tier.unique(at.theta)[0]
    scores = np.tensordot(score, loadings, axes=2)
    covariance = np.eye(tier.mode.rank) - np.einsum("ati,latj->lij", loadings, times_loadings, optimize=True)

    loadings = tier.user_loadings(at.theta)
    effects = np.tensordot(scores, loadings, axes=(1, 2)) + unique**2 * (tier.basis.T @ score)
    # The diagonal of Σ − ΣMΣ, for Σ = ΛΛ' + Ψ.
    shared = np.einsum("ati,lij,atj->lat", loadings, covariance, loadings, optimize=True)
    mixed = np.einsum("atj,ba,lbtj->lat", loadings, tier.basis, times_loadings, optimize=True)
    variance = shared + unique**2 * (1 - 2 * mixed - unique * times_unique)
    return Conditional(scores, covariance, effects, np.maximum(variance, 0))


def _gradients(model: GaussianModel, at: Evaluation, tier: Tier, limit_gb: float) -> tuple[Floats, Floats, Floats]:
    """V⁻¹r, and for each level MΛ and diag(M)ψ."""
    design = model.design
    untied, theta = tier.untied(at.theta)
    residual = design.observed * (design.y - design.offset - model.fixed.mean(at.beta))
    rows = full_rows(model, model.fixed.x[:, :1, :0], residual)
    tiers = [untied if other is tier else other for other in model.tiers]
    solver = choose_solver(rows, tiers, model.floor, limit_gb, compress=False).solver
    entries, fixed = solver.entries, on_device({"arrays": solver.arrays})
    with_data, without = ({"entries": entries(theta), "y": solver.prepare(y)} for y in (rows.y, 0 * rows.y))
    half_deviance = HalfDeviance(solver, with_data, fixed)
    solved = solver.pull_back(half_deviance(with_data, fixed)[1]["y"], rows.y)[:, :, 0]
    gradient = entries.pull_back(half_deviance(without, fixed)[1]["entries"], len(theta))
    return solved, gradient[untied.loadings.index], gradient[untied.unique.index]
