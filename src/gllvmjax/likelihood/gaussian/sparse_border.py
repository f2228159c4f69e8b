"""The Gaussian solver's border where its levels are related: H is the prior's precision plus the links, and sparse."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.likelihood.gaussian.border import Border, BorderValues, Links
from gllvmjax.likelihood.prior import BorderPrior, symmetric_times
from gllvmjax.likelihood.sparse import SparseMatrix
from gllvmjax.sources.relation import distinct_entries


class SparseBorder(Border):
    def __init__(self, links: Sequence[Links], size: int, prior: BorderPrior, limit_gb: float) -> None:
        super().__init__(links, size)
        parts = [(prior.rows, prior.columns), *(own.pairs for own in links)]
        rows, columns, entry = distinct_entries(*(np.concatenate(side) for side in zip(*parts, strict=True)))
        self._of_prior, *self._of_links = np.split(entry, np.cumsum([len(part[0]) for part in parts[:-1]]))
        for own, places in zip(links, self._of_links, strict=True):
            own.add_to(places, len(rows))
        self._matrix, self._cholesky = SparseMatrix.planned(rows, columns, size, limit_gb)
        self.work = self._cholesky.work

    def traced(self, values: BorderValues) -> tuple[AnyArray, AnyArray]:
        matrix = self._matrix
        entries = jnp.zeros(len(matrix.rows)).at[self._of_prior].set(values.prior)
        for links, found, places in zip(self._links, values.links, self._of_links, strict=True):
            entries = entries.at[places].add(links.traced_pairs(found))
        (log_det, factor), tail = matrix.factor(entries), self._traced_tail(values)
        # With X = H⁻¹B held fixed, B'X + X'B − X'HX has the value and the gradient of B'H⁻¹B.
        solution = matrix.solve(*jax.lax.stop_gradient((factor, tail)))
        crossed = tail.T @ solution
        return log_det, crossed + crossed.T - solution.T @ symmetric_times(
            matrix.rows, matrix.columns, entries, solution
        )

    def eliminate(self, values: BorderValues) -> tuple[float, Floats, Callable[[Floats], BorderValues]]:
        cholesky, tail = self._cholesky, values.tail.copy()
        entries = np.zeros(len(cholesky.rows))
        entries[self._of_prior] = values.prior
        for links, found in zip(self._links, values.links, strict=True):
            links.add(found, entries, tail)
        factor = cholesky.factor(entries)
        if np.isnan(factor[-1]):
            raise np.linalg.LinAlgError("The border is not positive definite.")
        solution = cholesky.solve(factor, tail)

        def pull_back(weight: Floats) -> BorderValues:
            of_tail, of_entries = -2 * solution @ weight, cholesky.inverse(factor)
            for left, right in zip(of_tail.T, solution.T, strict=True):
                of_entries -= left[cholesky.rows] * right[cholesky.columns]
            of_entries[cholesky.rows == cholesky.columns] /= 2
            pairs = zip(self._links, values.links, strict=True)
            of_links = [links.pull_back(found, of_entries, of_tail) for links, found in pairs]
            return BorderValues(of_tail, of_links, of_entries[self._of_prior])

        return factor[-1], tail.T @ solution, pull_back
