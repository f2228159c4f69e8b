"""The curvature at an optimum. Differencing the compiled gradient gives the Hessian without compiling more."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from gllvmjax.arrays import Floats
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.limits import MAX_DECOMPOSED
from gllvmjax.optimise.descent import Objective
from gllvmjax.optimise.problem import BaseProblem

_LENGTH = 1e-5  # of a difference, in units of about a standard error
_NOISY = 1e-3
_FLAT = 1e-5  # a curvature below this, in those units, is none


@dataclass(frozen=True)
class Curvature:
    """Directions in the parameters are columns, and each is about a standard error long."""

    root: Floats  # the covariance of the identified directions is root @ root.T
    flat: Floats
    downhill: Floats | None  # a direction of negative curvature
    smallest: float  # about the least curvature that is not flat
    resolution: float  # the least that can be told from zero
    beta_slope: Floats  # how the profiled fixed effects move with the parameters

    @property
    def is_minimum(self) -> bool:
        return self.downhill is None and not np.isnan(self.smallest)


def measure_curvature(problem: BaseProblem, at: Evaluation, step: Floats) -> Curvature:
    hessian, beta_slope = _scaled_hessian(problem, at, step)
    none = np.zeros((len(step), 0))
    if not np.isfinite(hessian).all():
        return Curvature(none, none, None, np.nan, _FLAT, beta_slope.T)
    # A leftover gradient bends the flat directions too.
    resolution = max(_FLAT, 3 * _asymmetry(hessian) + min(np.abs(step * at.gradient).max(), _NOISY))
    hessian = (hessian + hessian.T) / 2
    if len(step) > MAX_DECOMPOSED:
        turns = np.column_stack([none, *(turn / step for turn in problem.rotations(at.theta))])
        root, downhill = _factor(hessian, np.linalg.qr(turns)[0], resolution)
        if downhill is not None:
            return Curvature(
                none, none, step * downhill, float(downhill @ hessian @ downhill), resolution, beta_slope.T
            )
        smallest = 1 / np.einsum("ij,ij->j", root, root).max()
        return Curvature(step[:, None] * root, none, None, smallest, resolution, beta_slope.T)
    strength, axes = np.linalg.eigh(hessian)
    directions, curved, flat = step[:, None] * axes, strength > resolution, np.abs(strength) <= resolution
    return Curvature(
        root=directions[:, curved] / np.sqrt(strength[curved]),
        flat=directions[:, flat],
        downhill=directions[:, 0] if strength[0] < -resolution else None,
        smallest=float(strength[~flat].min(initial=np.inf)),
        resolution=resolution,
        beta_slope=beta_slope.T,
    )


def _factor(hessian: Floats, turns: Floats, resolution: float) -> tuple[Floats, Floats | None]:
    """A root of the inverse by Cholesky, or else a direction of negative curvature.

    The rotations `turns` are known to be flat, and get a curvature of their own. Any other flat direction
    needs the shift, and then shows as a huge standard error.
    """
    for shift in (0, resolution):
        shifted = blas.dsyrk(1.0, turns, beta=1.0, c=hessian.T, lower=True) if turns.size else hessian.copy().T
        shifted[np.diag_indices(len(shifted))] += shift
        lower, failed_at = lapack.dpotrf(shifted, lower=True)
        if not failed_at:
            return lapack.dtrtri(lower, lower=True, overwrite_c=True)[0].T, None
    # The pivot that failed, less what the parameters before it can make up.
    k, downhill = failed_at - 1, np.zeros(len(hessian))
    downhill[k] = 1
    if k:
        downhill[:k] = -lapack.dpotrs(lapack.dpotrf(shifted[:k, :k], lower=True)[0], shifted[k, :k], lower=True)[0]
    return lower[:, :0], downhill / np.linalg.norm(downhill)


def _scaled_hessian(problem: BaseProblem, at: Evaluation, step: Floats) -> tuple[Floats, Floats]:
    if (hessian := problem.hessian(at)) is not None:
        return hessian * step * step[:, None], np.zeros((len(step), 0))
    hessian, beta_slope = _differences(problem, at, step, _LENGTH)
    if (error := _asymmetry(hessian)) > _NOISY:
        # Variances many orders apart leave rounding error in the gradient. Longer steps outgrow it.
        length = min(10 * np.sqrt(error * _LENGTH), 0.03)
        ahead, behind = (_differences(problem, at, step, signed) for signed in (length, -length))
        if not _asymmetry(ahead[0] + behind[0]) / 2 < error:  # it is sharp bending, which cancels between short steps
            ahead, behind = (hessian, beta_slope), _differences(problem, at, step, -_LENGTH)
        return (ahead[0] + behind[0]) / 2, (ahead[1] + behind[1]) / 2
    return hessian, beta_slope


def _differences(objective: Objective, at: Evaluation, step: Floats, length: float) -> tuple[Floats, Floats]:
    hessian, beta_slope = np.empty((len(step), len(step))), np.empty((len(step), len(at.beta)))
    for k in range(len(step)):
        theta = at.theta.copy()
        theta[k] += length * step[k]
        moved = objective(theta)
        hessian[k] = step * (moved.gradient - at.gradient) / length
        beta_slope[k] = (moved.beta - at.beta) / (length * step[k])
    return hessian, beta_slope


def _asymmetry(hessian: Floats) -> float:
    """A measure of the differencing error."""
    return float(np.linalg.norm(hessian - hessian.T, axis=0).max())
