"""An objective under ties: its value is that of the tied parameters."""

from dataclasses import replace

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.model.ties import Ties
from gllvmjax.optimise.descent import Objective
from gllvmjax.optimise.search import Optimum


def evaluate_tied(ties: Ties | None, objective: Objective, theta: Floats) -> Evaluation:
    if ties is None:
        return objective(theta)
    at = objective(ties(theta))
    return replace(at, gradient=ties.pull_back(theta, at.gradient))


def along_ties(ties: Ties | None, optimum: Optimum) -> Optimum:
    """With directions that keep the ties. The objective is flat along those that only break them."""
    if ties is None:
        return optimum
    curvature, theta = optimum.curvature, optimum.at.theta
    root, flat = np.hsplit(
        ties.push_forward(theta, np.hstack([curvature.root, curvature.flat])), [curvature.root.shape[1]]
    )
    if flat.size:
        step = np.linalg.norm(np.hstack([curvature.root, curvature.flat]), axis=1, keepdims=True)
        _, kept, mixing = np.linalg.svd(flat / step, full_matrices=False)
        flat = flat @ mixing[kept > 1e-2 * np.linalg.norm(curvature.flat / step, 2)].T
    return replace(optimum, curvature=replace(curvature, root=root, flat=flat))
