"""Rough costs of one evaluation with its gradient, for choosing between solvers and refusing the too large."""

from dataclasses import dataclass

PRODUCT_DISCOUNT = 20.0  # an operation inside a large matrix product is this much cheaper


@dataclass(frozen=True)
class Cost:
    work: float  # elementwise operations
    memory: float  # numbers held at once
