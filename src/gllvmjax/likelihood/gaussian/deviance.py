"""From what a solver reduces the data to, the likelihood with the fixed effects profiled out, and its gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from scipy.linalg import lapack

from gllvmjax.arrays import Floats
from gllvmjax.compilation.programs import Program
from gllvmjax.likelihood.gaussian.solver import Reduced, Solver
from gllvmjax.linalg import split_into

_HALF = np.array(0.5)


class _Structure(NamedTuple):
    """All that a compiled solver depends on, beside the shapes of its arguments."""

    reduce: Callable[..., Reduced]
    factor_shapes: tuple[tuple[int, ...], ...]


def _reduce(structure: _Structure, varied: dict[str, Array], fixed: dict[str, Any]) -> Reduced:
    given = fixed | varied
    return structure.reduce(split_into(given["entries"], structure.factor_shapes), given["arrays"], given["y"])


class _Profile(NamedTuple):
    value: float
    gradient: Floats  # in the Gram matrix of [X y], which is symmetric
    beta: Floats
    information: Floats


class HalfDeviance:
    """The negative log-likelihood less its constants, as a function of the solver's inputs."""

    def __init__(
        self,
        solver: Solver,
        varied: dict[str, Any],
        fixed: dict[str, Any],
        spread: Floats | None = None,
        reml: bool = False,
    ) -> None:
        self._structure = structure = _Structure(solver.reduce, tuple(factor.shape for factor in solver.factors))
        self._program = Program(_reduce, structure, varied, fixed)
        self._border, self._spread, self._reml = solver.border, spread, reml

    def __call__(
        self, varied: dict[str, Any], fixed: dict[str, Any], held: Floats | None = None
    ) -> tuple[_Profile, dict[str, Floats]]:
        """The profile, and the gradient in `varied`. Both are at the best fixed effects, or at those `held`."""
        (log_det, products, squares, to_border), pull_back = self._program(varied, fixed)
        size = len(products)
        if self._border:
            border_log_det, explained, pull_back_border = self._border.eliminate(to_border)
            log_det, products = log_det + border_log_det, products - explained[:size]
            squares = squares - explained[size:, size:].trace()
        profile = self._profile(log_det, products, squares, held)
        of_border = pull_back_border(profile.gradient) if self._border else None
        of_products = profile.gradient[:size].copy()
        of_products[:, size] *= 2
        return profile, pull_back(Reduced(_HALF, of_products, _HALF, of_border))

    def traced(self, varied: dict[str, Any], fixed: dict[str, Any], beta: Array) -> Array:
        """At these fixed effects, without REML's term, and with no step outside JAX."""
        log_det, products, squares, to_border = _reduce(self._structure, varied, fixed)
        size, grid = len(products), beta if self._spread is None else self._spread @ beta
        if self._border:
            assert to_border is not None
            border_log_det, explained = self._border.traced(to_border)
            log_det, products = log_det + border_log_det, products - explained[:size]
            squares = squares - explained[size:, size:].trace()
        return (log_det + squares + grid @ (products[:, :size] @ grid - 2 * products[:, size])) / 2

    def _profile(self, log_det: float, products: Floats, squares: float, held: Floats | None) -> _Profile:
        (size, width), spread = products.shape, self._spread
        information, score = products[:, :size], products[:, size]
        if spread is not None:
            information, score = spread.T @ information @ spread, score @ spread
        lower, beta, failed = lapack.dposv(information, score, lower=True) if len(score) else (information, score, 0)
        if failed:
            raise np.linalg.LinAlgError("The fixed effects' information is not positive definite.")
        # The quadratic form is c'Gc with c = (−beta, 1). At the best beta too, c may be held fixed.
        used = beta if held is None else held
        combination = np.zeros(width)
        combination[:size], combination[size] = -(used if spread is None else spread @ used), 1
        gradient = combination[:, None] * (combination / 2)
        gradient.ravel()[size * (width + 1) :: width + 1] = 0.5
        value = (log_det + squares - score @ beta) / 2
        if held is not None:
            value += (held - beta) @ information @ (held - beta) / 2
        if self._reml and len(score):
            value += np.log(lower.diagonal()).sum()
            grid = np.eye(size) if spread is None else spread
            gradient[:size, :size] += grid @ lapack.dpotrs(lower, grid.T, lower=True)[0] / 2
        return _Profile(float(value), gradient, beta, information)
