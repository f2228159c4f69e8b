"""AR(1) and Ornstein-Uhlenbeck within each series. Given the time before, a time is independent of all earlier."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd

from gllvmjax.arrays import AnyArray, Codes, Floats
from gllvmjax.errors import DataError, listing
from gllvmjax.sources.parameters import Autocorrelation, Range, SourceParameter
from gllvmjax.sources.relation import NUGGET, Graph, Relater


class _Chain(NamedTuple):
    """The nodes are in order. The entries are the diagonal, and then a link for each gap."""

    later: AnyArray  # the nodes that have one before them
    gaps: AnyArray  # whole numbers for AR(1)
    signs: AnyArray  # of each link, under a negative AR(1) correlation
    centre: AnyArray
    ones: AnyArray  # for each node

    def __call__(self, parameter: AnyArray) -> tuple[AnyArray, AnyArray]:
        if jnp.issubdtype(self.gaps.dtype, jnp.integer):
            rho = jnp.tanh(self.centre + parameter)
            correlation = jnp.where(rho < 0, self.signs, 1) * rho**self.gaps
        else:
            correlation = jnp.exp(-2 * self.gaps * jnp.exp(-self.centre - parameter))
        correlation *= 1 - NUGGET / 10
        precision = 1 / (1 - correlation**2)
        diagonal = self.ones.at[self.later].set(precision).at[self.later - 1].add(precision - 1)
        return jnp.concatenate([diagonal, -correlation * precision]), jnp.log(precision).sum()


class Time(Relater):
    def __init__(self, keys: pd.DataFrame, structure: str, name: str) -> None:
        self._is_discrete, self._name = structure == "ar1", name
        gaps = self._steps(keys)[2]
        if not len(gaps):
            raise DataError(f"No series has two values of '{name}', so nothing says how they correlate.")
        self._step = int(np.gcd.reduce(np.round(gaps).astype(np.int64))) if self._is_discrete else 1
        series = keys.groupby("series")["time"]
        extent = float((series.max() - series.min()).max())
        typical, information = float(np.median(gaps)), len(gaps) / 8
        self._parameter: SourceParameter = (
            Autocorrelation(np.arctanh(0.5 ** (1 / typical)), information, typical)
            if self._is_discrete
            else Range(np.log(3 * typical), information, typical, extent, 0.5, 1, len(series))
        )

    def relate(self, keys: pd.DataFrame) -> Graph:
        node, later, gaps = self._steps(keys)
        each = np.arange(node.max() + 1)
        gaps = np.round(gaps).astype(np.int64) if self._is_discrete else gaps
        # rho**gaps is positive if every gap is even, so there the sign alternates with each step of the data instead.
        signs = np.where((self._step % 2 == 0) & (gaps // self._step % 2 == 1), -1.0, 1.0)
        chain = _Chain(later, gaps, signs, np.array(self._parameter.centre), np.ones(len(each)))
        return Graph(node, np.append(each, later), np.append(each, later - 1), chain, self._parameter)

    def check_new_keys(self, keys: pd.DataFrame, parameter: float) -> None:
        is_alternating = self._step % 2 == 0 and self._parameter.natural(parameter) < 0
        if is_alternating and (np.round(self._steps(keys)[2]) % self._step).any():
            raise DataError(
                f"The fitted autocorrelation is negative over steps of {self._step} in '{self._name}', so it is "
                f"undefined between them. Predict at the times of the data plus multiples of {self._step}."
            )

    def _steps(self, keys: pd.DataFrame) -> tuple[Codes, Codes, Floats]:
        """Each level's node, the nodes that follow another, and by how long."""
        pairs = np.column_stack([pd.factorize(keys["series"])[0], keys["time"]])
        distinct, node = np.unique(pairs, axis=0, return_inverse=True)
        later = np.flatnonzero(np.diff(distinct[:, 0]) == 0) + 1
        gaps = distinct[later, 1] - distinct[later - 1, 1]
        if self._is_discrete and (uneven := (np.abs(gaps - np.round(gaps)) > 1e-6) | (gaps < 0.5)).any():
            raise DataError(
                f"AR(1) needs whole steps of '{self._name}', but it has gaps of "
                f"{listing([f'{gap:g}' for gap in np.unique(gaps[uneven])], 4)}. Use structure = 'ou' for any times."
            )
        return node.ravel(), later, gaps
