"""Quick factor analysis of a tier's moments: for starts, and for judging how many axes the data hold."""

from dataclasses import dataclass

import numpy as np

from gllvmjax.arrays import Floats

LEAST_VARIANCE = 0.01  # of a start: zero is stationary, so an optimiser would never leave it

# Loadings (effects × axes) and the diagonal's standard deviations.
Factors = tuple[Floats, Floats]


@dataclass(frozen=True)
class Moments:
    """The covariance of crude estimates of each level's effects, and the part of it that is noise."""

    total: Floats
    noise: Floats
    n_levels: float

    def standardised(self) -> "Moments":
        sd = np.sqrt(np.diag(self.total))
        return Moments(self.total / np.outer(sd, sd), self.noise / np.outer(sd, sd), self.n_levels)


def factor_analyse(
    moments: Moments, rank: int, unique: bool, sweeps: int = 4, share: Floats | float = 0.5, skip: int = 0
) -> Factors:
    """Fit total − noise by iterated eigenvectors, from unique variances that are `share` of the whole.

    The last axis passes over `skip` stronger ones.
    """
    signal = moments.total - moments.noise
    variance = np.maximum(np.diag(signal), LEAST_VARIANCE)
    diagonal = variance * (share if rank else 1.0) * unique
    loadings = np.zeros((len(signal), 0))
    chosen = np.maximum(len(signal) - 1 - np.arange(rank) - skip * (np.arange(rank) == rank - 1), 0)
    for _ in range((sweeps if unique else 1) if rank else 0):
        sd = np.sqrt(diagonal + np.diag(moments.noise))
        strength, axes = np.linalg.eigh((signal - np.diag(diagonal)) / np.outer(sd, sd))
        loadings = sd[:, None] * axes[:, chosen] * np.sqrt(np.maximum(strength[chosen], 2 * LEAST_VARIANCE))
        diagonal = np.maximum(variance - np.sum(loadings**2, axis=1), LEAST_VARIANCE) * unique
    return loadings, np.sqrt(diagonal)


def replace_an_axis(moments: Moments, fitted: Factors, draws: Floats, choices: Floats) -> Factors:
    """Local optima differ in one axis, which often runs through a single trait. Swap one for another.

    `draws` (one for each effect) and the three `choices` are uniform numbers.
    """
    loadings, unique = fitted
    on_an_axis = (np.abs(unique) < 0.1) & unique.any() & loadings.any(axis=1)
    if on_an_axis.any() and choices[0] < 0.5:
        direction = loadings[np.argmax(on_an_axis * draws)]
    else:  # the weakest principal axis, or now and then the next
        direction = np.linalg.svd(loadings, full_matrices=False)[2][
            -2 if choices[1] < 0.3 < loadings.shape[1] - 1 else -1
        ]
    direction = direction / np.linalg.norm(direction)
    old = loadings @ direction
    kept = loadings - np.outer(old, direction)
    variance = np.maximum(unique**2 + old**2, 2 * LEAST_VARIANCE)
    if choices[2] < 0.5:
        left = (moments.total - moments.noise - kept @ kept.T) * (1 - np.eye(len(old)))
        total = variance + np.diag(moments.noise)
        # Traits with more covariance left to explain are likelier to be chosen.
        through = np.argmax((left**2 @ (1 / total) / total) ** 2 / -np.log(draws))
        new = 0.95 * (left + np.diag(variance))[through] / np.sqrt(variance[through])
    else:
        new = 1.4 * (draws - 0.5) * np.sqrt(variance)
    return kept + np.outer(new, direction), np.sqrt(np.maximum(variance - new**2, 0.05 * variance))


def axis_strengths(moments: Moments, most: int, unique: bool) -> Floats:
    """What each further axis explains of the moments, over what sampling noise would 95 times in 100."""
    size, n = len(moments.total), moments.n_levels
    return np.array([_next_axis(moments, k, unique, sweeps=15) / noise_edge(size - k, n, unique) for k in range(most)])


def last_axis_has_rivals(moments: Moments, rank: int, unique: bool) -> bool:
    """Whether another choice of the last axis could fit about as well, which makes for local optima."""
    last, following = (max(_next_axis(moments, fitted, unique, sweeps=4), 1.0) for fitted in (rank - 1, rank))
    gain, rival = (moments.n_levels * (strength - 1 - np.log(strength)) / 2 for strength in (last, following))
    return bool(gain < 3 * rival + 5)


def _next_axis(moments: Moments, rank: int, unique: bool, sweeps: int) -> float:
    """The largest eigenvalue of the total covariance relative to a fit of this rank."""
    loadings, diagonal = factor_analyse(moments, rank, unique, sweeps)
    fitted = loadings @ loadings.T + np.diag(diagonal**2 + 1e-9) + moments.noise
    strength, axes = np.linalg.eigh(fitted)
    whitening = axes / np.sqrt(np.maximum(strength, 1e-9))
    return float(np.linalg.eigvalsh(whitening.T @ moments.total @ whitening)[-1])


def noise_edge(size: int, n: float, unique: bool) -> float:
    """The 95% point of the largest eigenvalue of a sample covariance of white noise (Tracy-Widom).

    With `unique` the variances are fitted, so it is a correlation matrix's. That factor was fitted to simulations.
    """
    root_n, root_size = np.sqrt(max(n - 0.5, 0.5)), np.sqrt(size - 0.5)
    spread = (root_n + root_size) * (1 / root_n + 1 / root_size) ** (1 / 3)
    edge = ((root_n + root_size) ** 2 + 0.98 * spread) / n
    return float(1 + (edge - 1) * (1 - 0.72 * unique / size**0.6))
