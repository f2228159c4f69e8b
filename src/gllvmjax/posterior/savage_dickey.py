"""The posterior density of a correlation at zero.

Where zero lies among the draws, a kernel estimate serves. Elsewhere the density is the posterior's mass on the
slice where the correlation is zero, over its whole mass. An affine map carries each draw onto that slice, and
the mean ratio of the densities there and here estimates that, however far off the slice is (Chen 1994).
"""

import numpy as np
from scipy import special

from gllvmjax.arrays import Floats
from gllvmjax.posterior.draws import Draws
from gllvmjax.posterior.target import Target, find_mode, whitening

_AMONG_THE_DRAWS = 0.05  # the least share of them on either side
_CARRIED = 200  # draws, at the least
_SECONDS = 0.5  # for more of them


def log_density_at_zero(target: Target, draws: Draws, block: int, first: int, second: int) -> tuple[float, float, str]:
    """With its Monte Carlo error, and the estimator's name."""
    chains = draws.chains
    reorder = target.coordinates.reordered
    x, orders, k = reorder(chains.x.reshape(len(draws.weights), -1), draws.parameters.theta, block, first, second)
    z, weights = x[:, k], draws.weights
    centre = weights @ z
    sd = float(np.sqrt(weights @ (z - centre) ** 2))
    if min(weights @ (z > 0), weights @ (z < 0)) > _AMONG_THE_DRAWS:
        # Shrunk so that the kernel does not widen the distribution.
        width = 1.5 * len(z) ** -0.2
        kernel = np.exp(_log_normal(0, centre + (z - centre) * np.sqrt(1 - min(width, 0.9) ** 2), min(width, 0.9) * sd))
        density = weights @ kernel
        return (
            float(np.log(density)),
            float(np.std(kernel) / density / np.sqrt(draws.mixing(kernel[:, None])["ess"][0])),
            "kernel",
        )

    near = chains.mode + 1e-5 * np.vstack([0 * chains.mode, chains.root.T])
    near = reorder(near, target.points(near).theta, block, first, second)[0]
    mode, root = near[0], (near[1:] - near[0]).T / 1e-5
    # Turn the root so that only its first column moves z.
    root = root @ np.linalg.qr(root[k][:, None], mode="complete")[0]
    slope, within = root[:, 0] / root[k, 0], root[:, 1:] * (np.arange(len(mode)) != k)[:, None]
    objective = target.objective(orders)
    on_slice = find_mode(objective, mode - slope * mode[k], within)
    there, rest = whitening(objective, on_slice, within), np.arange(len(mode)) != k
    carry = there[rest] @ np.linalg.inv(within[rest])

    n = int(np.clip(_SECONDS / target.fitted.problem.likelihood.seconds, _CARRIED, 2000))
    chosen = np.unique(np.linspace(0, len(x) - 1, n).astype(int))
    moved = np.zeros((len(chosen), len(mode)))
    moved[:, rest] = on_slice[rest] + (x[chosen] - mode - np.outer(z[chosen] - mode[k], slope))[:, rest] @ carry.T
    # Reordering changes the Jacobian, so the chains' own densities do not serve.
    ratios = np.array([objective(here)[0] - objective(other)[0] for here, other in zip(x[chosen], moved, strict=True)])
    ratios += _log_normal(z[chosen], centre, sd) + np.linalg.slogdet(carry)[1]
    thetas = target.points(np.array([on_slice, mode]), orders).theta
    estimate = special.logsumexp(ratios) - np.log(len(ratios))
    error = np.std(np.exp(ratios - estimate)) / np.sqrt(len(ratios))
    return float(estimate + target.log_weight(thetas[0]) - target.log_weight(thetas[1])), float(error), "slice"


def _log_normal(x: Floats | float, mean: Floats | float, sd: float) -> Floats:
    return -(((np.asarray(x) - mean) / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi))
