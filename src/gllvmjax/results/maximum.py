"""What any result at a maximum of its likelihood has."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import pandas as pd

from gllvmjax.fitting.estimated import information_criteria
from gllvmjax.optimise.search import Optimum
from gllvmjax.results.summary_text import Summary


class AtMaximum(ABC):
    _fitted: Any  # an Estimated

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fitted,)

    def __repr__(self) -> str:
        return str(self.summary())

    @abstractmethod
    def summary(self) -> Summary: ...

    @property
    @abstractmethod
    def nobs(self) -> int: ...

    @property
    @abstractmethod
    def n_params(self) -> int: ...

    @property
    def llf(self) -> float:
        """The log-likelihood (restricted, under REML), with all its constants and without any penalty."""
        return self._fitted.llf

    @property
    def converged(self) -> bool:
        """The optimiser succeeded, and the largest gradient in the standardised parameters is under 0.01."""
        return self._fitted.optimum.converged

    @property
    def optimum(self) -> Optimum:
        """The record of the search: method, message, iterations, evaluations and max_gradient."""
        return self._fitted.optimum

    def health(self) -> pd.DataFrame:
        """Checks with a status of PASS, WARN or FAIL, and what to do. The first two rows are the verdicts."""
        return self._health.copy()

    @property
    def aic(self) -> float:
        return information_criteria(self.llf, self.n_params, self.nobs)[0]

    @property
    def bic(self) -> float:
        return information_criteria(self.llf, self.n_params, self.nobs)[1]

    @cached_property
    @abstractmethod
    def _health(self) -> pd.DataFrame: ...
