"""`gj.Prior`, and the distributions that it takes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Student:
    """With infinite df it is normal, and with an infinite scale flat. On an SD, only its positive part counts."""

    df: float
    mean: float
    scale: float
    half: bool = False

    def __post_init__(self) -> None:
        if not (self.df > 0 and self.scale > 0 and np.isfinite(self.mean)):
            raise ValueError(f"A prior's df and scale are above zero and its mean is finite, unlike those of {self}.")


@dataclass(frozen=True)
class LKJ:
    shape: float

    def __post_init__(self) -> None:
        if not 0 < self.shape < np.inf:
            raise ValueError(f"The shape of an LKJ prior is above zero, not {self.shape!r}.")


@dataclass(frozen=True, eq=False)
class MatrixF:
    nu: float
    delta: float
    scale: Any  # a matrix, or a number for that times the identity

    def __post_init__(self) -> None:
        if not (0 < self.nu < np.inf and 0 < self.delta < np.inf):
            raise ValueError("nu and delta of a matrix-F prior are above zero.")


_TAKES = {"coefficients": Student, "sd": Student, "loadings": Student, "correlation": LKJ, "covariance": MatrixF}
_TAKES |= {"range": Student, "rho": Student}
_EXAMPLES = {Student: "normal(0, 1)", LKJ: "lkj(2)", MatrixF: "matrix_f(10, 6, 0.4)"}


@dataclass(frozen=True)
class Prior:
    """Priors in the data's units. What is left out has none in `fit`, and a weak default in `sample`.

    Each is one distribution, or a dict of them: by level, or for coefficients by part ("mean", "scale" or
    "zero"), term, or name in `Fit.params`.

    Attributes:
        coefficients: normal, student or flat.
        sd: half_student, normal (cut at zero) or flat, for a `dep` or `indep` tier's SDs and the roots of a Ψ.
        loadings: normal, student or flat, centred on zero. A trait's loadings share it, so no rotation is favoured.
        correlation: lkj, for a `dep` tier.
        covariance: matrix_f, for a `dep` tier, in place of its sd and correlation.
        range: normal, student or flat, on the logarithm of a spatial or Ornstein-Uhlenbeck range.
        rho: likewise, on Fisher's z of an AR(1)'s correlation, or on the logit of a source's estimated rho.
    """

    coefficients: Student | Mapping[Hashable, Student] | None = None
    sd: Student | Mapping[Hashable, Student] | None = None
    loadings: Student | Mapping[Hashable, Student] | None = None
    correlation: LKJ | Mapping[Hashable, LKJ] | None = None
    covariance: MatrixF | Mapping[Hashable, MatrixF] | None = None
    range: Student | Mapping[Hashable, Student] | None = None
    rho: Student | Mapping[Hashable, Student] | None = None

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            given, wanted = getattr(self, name), _TAKES[name]
            for each in given.values() if isinstance(given, Mapping) else filter(lambda one: one is not None, [given]):
                if not isinstance(each, wanted):
                    raise ValueError(f"{name} takes a prior such as gj.Prior.{_EXAMPLES[wanted]}, not {each!r}.")
                if isinstance(each, Student) and name != "sd" and (each.half or (name == "loadings" and each.mean)):
                    raise ValueError(
                        f"{name} can have either sign, so its prior is not a half one or, for loadings, off zero."
                    )

    @staticmethod
    def normal(mean: float = 0.0, sd: float = 1.0) -> Student:
        return Student(np.inf, mean, sd)

    @staticmethod
    def student(df: float = 3.0, mean: float = 0.0, scale: float = 1.0) -> Student:
        return Student(df, mean, scale)

    @staticmethod
    def half_student(df: float = 3.0, scale: float = 1.0) -> Student:
        return Student(df, 0.0, scale, half=True)

    @staticmethod
    def flat() -> Student:
        return Student(np.inf, 0.0, np.inf)

    @staticmethod
    def lkj(shape: float = 1.0) -> LKJ:
        """The density of a correlation matrix R is proportional to det(R)^(shape − 1)."""
        return LKJ(shape)

    @staticmethod
    def matrix_f(nu: float, delta: float, scale: Any) -> MatrixF:
        """Σ given Ψ is inverse-Wishart(delta + k − 1, Ψ), and Ψ is Wishart(nu, scale)."""
        return MatrixF(nu, delta, scale)
