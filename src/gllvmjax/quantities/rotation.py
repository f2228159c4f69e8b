"""Loadings are determined only up to a rotation. This fixes one after the fit."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.control import require_choice
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.model.tiers import Tier
from gllvmjax.quantities.levels import Level
from gllvmjax.quantities.quantity import Quantity

ROTATIONS = ("varimax", "principal")
_EMPTY = 1e-4  # an axis with standardised loadings this small has no direction to rotate
_SWEEPS = 200


class Rotation:
    """Axes are in order of the standardised variance they hold, and each one's largest loading is positive.

    Pinned and quadratic axes cannot be turned, and keep their order.
    """

    def __init__(self, level: Level, theta: Floats, name: str | None) -> None:
        name = name or "principal"
        require_choice("rotation", name, ROTATIONS)
        self._level, self._varimax = level, name == "varimax"
        self.tier = latent_tier(level)
        self.axes = [f"LV{k + 1}" for k in range(self.tier.mode.rank)]
        # Nothing may depend on the traits' units, so axes are chosen on standardised loadings.
        sd = np.sqrt(np.diag(level.sigma(theta)))
        self._sd = np.where(sd > 0, sd, 1)[:, None]
        standardised = self._loadings(theta) / self._sd
        self._n_filled = int(np.sum(np.linalg.svd(standardised, compute_uv=False) > _EMPTY))
        pins = self.tier.design.pins
        matrix: Floats = np.eye(len(self.axes))
        self._is_settled = pins is not None or bool(self.tier.design.quadratic)
        if not self._is_settled:
            matrix = self._turn(standardised, _principal(standardised))
            matrix = matrix[:, np.argsort(-np.sum((standardised @ matrix) ** 2, axis=0), kind="stable")]
        rotated = standardised @ matrix
        largest = rotated[np.abs(rotated).argmax(axis=0), np.arange(len(matrix))]
        self._has_sign = np.zeros(len(matrix), dtype=bool) if pins is None else np.nan_to_num(pins).any(axis=0)
        self.matrix = matrix * np.where((largest < 0) & ~self._has_sign, -1, 1)
        self._target = standardised @ self.matrix

    def loadings(self, link_variances: Callable[[Parameters], Floats] | None = None) -> Quantity:
        """With `link_variances`, they are standardised by each effect's variance at this level plus that."""

        def rotated(parameters: Parameters) -> Floats:
            loadings = self.rotated(parameters.theta)
            if link_variances:
                factors, unique = self._level.factors(parameters.theta)
                loadings = (
                    loadings / np.sqrt(np.sum(factors**2, axis=-1) + unique + link_variances(parameters))[..., None]
                )
            return loadings.reshape(*loadings.shape[:-2], -1)

        labels = self._level.labels
        return Quantity(
            rotated, {"trait": [label for label in labels for _ in self.axes], "axis": self.axes * len(labels)}
        )

    def rotated(self, theta: Floats) -> Floats:
        return self._loadings(theta) @ self.matrix_at(theta)

    def matrix_at(self, theta: Floats) -> Floats:
        """Starting from the match to the estimate keeps each axis's place and sign."""
        loadings = self._loadings(theta) / self._sd
        if self._is_settled:
            flipped = (np.sum(loadings * self._target, axis=-2, keepdims=True) < 0) & ~self._has_sign
            return np.eye(len(self.axes)) * np.where(flipped, -1, 1)
        left, _, right = np.linalg.svd(loadings.mT @ self._target)
        return self._turn(loadings, left @ right)

    def _loadings(self, theta: Floats) -> Floats:
        return self._level.place(self.tier, self.tier.user_loadings(theta))

    def _turn(self, loadings: Floats, matrix: Floats) -> Floats:
        """Turn pairs of axes until the criterion is met, by the smallest angles that do."""
        rotated, matrix = loadings @ matrix, matrix.copy()
        if self._varimax:  # with Kaiser's normalisation, as in R
            rotated /= np.maximum(np.linalg.norm(rotated, axis=-1, keepdims=True), _EMPTY)
        for _ in range(_SWEEPS):
            largest = 0.0
            for i, j in combinations(range(self._n_filled), 2):
                square = (rotated[..., i] + 1j * rotated[..., j]) ** 2
                if self._varimax:
                    angle = np.angle(np.sum(square**2, axis=-1) - np.sum(square, axis=-1) ** 2 / square.shape[-1]) / 4
                else:
                    angle = np.angle(np.sum(square, axis=-1) ** 2) / 4
                for array in (rotated, matrix):
                    turned = (array[..., i] + 1j * array[..., j]) * np.exp(-1j * angle)[..., None]
                    array[..., i], array[..., j] = turned.real, turned.imag
                largest = max(largest, np.abs(angle).max())
            if largest < 1e-11:
                break
        return matrix


def _principal(loadings: Floats) -> Floats:
    return np.linalg.svd(loadings, full_matrices=False)[2].T


def has_axes(level: Level) -> bool:
    return any(tier.design.rank for tier in level.tiers)


def is_informed(level: Level) -> bool:
    return any(tier.design.informed for tier in level.tiers)


def latent_tier(level: Level) -> Tier:
    latent = [tier for tier in level.tiers if tier.design.rank]
    if len(latent) != 1:
        raise ValueError(f"Loadings and scores need exactly one latent() term, and '{level.name}' has {len(latent)}.")
    return latent[0]
