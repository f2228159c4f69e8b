"""Each person's own least-squares line, which sets the units, the starts and the priors."""

from typing import NamedTuple

import numpy as np

from gllvmjax.arrays import Flags, Floats


class Lines(NamedTuple):
    start: Floats
    rise: Floats
    fall: Floats  # of those whose line is broken
    sigma: float  # pooled

    @classmethod
    def through(cls, y: Floats, time: Floats, seen: Flags) -> "Lines":
        """A line is broken where it then falls, and that lowers BIC. Two trials lie on each side of the break."""
        count = seen.sum(axis=1)

        def centred(values: Floats) -> tuple[Floats, Floats]:
            mean = np.sum(values * seen, axis=1) / count
            return (values - mean[:, None]) * seen, mean

        def solve(columns: list[Floats]) -> tuple[Floats, Floats]:
            """The start and both slopes, and the sum of squares."""
            x, x_mean = (np.stack(part, axis=-1) for part in zip(*map(centred, columns), strict=True))
            slopes = np.linalg.pinv(x.mT @ x, hermitian=True) @ (x.mT @ scores[..., None])
            squares = np.sum((scores - (x @ slopes)[..., 0]) ** 2, axis=1)
            return np.column_stack([level - np.sum(slopes[..., 0] * x_mean, axis=1), slopes[..., 0]]), squares

        scores, level = centred(y)
        best, least = solve([time, 0 * time])
        to_beat = least * count ** (-2 / count)
        for cut in range(1, y.shape[1] - 2):
            before = np.minimum(time, time[:, [cut]])
            found, squares = solve([before, before - time])
            better = (squares < to_beat) & (found[:, 2] > 0) & (cut < count - 2) & (count > 4)
            best[better], least[better], to_beat[better] = found[better], squares[better], squares[better]
        broken = best[:, 2] > 0
        return cls(
            best[:, 0], best[:, 1], best[broken, 2], float(np.sqrt(least.sum() / np.sum(count - 2 - 2 * broken)))
        )
