"""The modes: how parameters fill the loadings Λ and the diagonal ψ of Σ = ΛΛ' + diag(ψ²).

Both are free of constraints, so a variance of zero is an ordinary point, and no order of the traits
is special. Everything here is on the standardised scale.
"""

from dataclasses import dataclass

import numpy as np

from gllvmjax.arrays import Codes
from gllvmjax.model.axes import LEAST_VARIANCE, Factors, Moments, factor_analyse


@dataclass(frozen=True)
class Latent:
    """Low rank, with or without a diagonal. `indep` is rank zero."""

    size: int
    rank: int
    unique: bool

    @property
    def loading_index(self) -> Codes:
        return np.arange(self.size * self.rank).reshape(self.size, self.rank)

    def free_parameters(self, rank: int | None = None) -> int:
        rank = self.rank if rank is None else rank
        return self.size * rank - rank * (rank - 1) // 2 + self.size * self.unique

    @property
    def identified_rank(self) -> int:
        """The largest rank whose parameters do not outnumber the entries of Σ."""
        entries = self.size * (self.size + 1) // 2
        return max(rank for rank in range(self.size + 1) if self.free_parameters(rank) <= entries)

    def start(self, moments: Moments) -> Factors:
        return factor_analyse(moments, self.rank, self.unique)


@dataclass(frozen=True)
class Unstructured:
    """Any covariance, through its symmetric square root."""

    size: int
    unique = False

    @property
    def rank(self) -> int:
        return self.size

    @property
    def identified_rank(self) -> int:
        return self.size

    @property
    def loading_index(self) -> Codes:
        index = np.zeros((self.size, self.size), dtype=int)
        index[np.tril_indices(self.size)] = np.arange(self.free_parameters())
        return np.maximum(index, index.T)

    def free_parameters(self) -> int:
        return self.size * (self.size + 1) // 2

    def start(self, moments: Moments) -> Factors:
        variances, axes = np.linalg.eigh(moments.total - moments.noise)
        return (axes * np.sqrt(np.maximum(variances, LEAST_VARIANCE))) @ axes.T, np.zeros(self.size)


Mode = Latent | Unstructured
