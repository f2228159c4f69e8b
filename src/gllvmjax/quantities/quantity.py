"""Every reported number is a function of the parameters, so each kind of interval is written once."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.control import require_choice
from gllvmjax.fitting.fitted import Parameters
from gllvmjax.model.tiers import Tier


@dataclass(frozen=True)
class Scale:
    """Where a Wald interval is symmetric, and the ends of the quantity's range."""

    forward: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]  # of the inverse, at a value of the quantity
    lowest: AnyArray = -np.inf
    highest: AnyArray = np.inf


IDENTITY = Scale(np.asarray, np.asarray, np.ones_like)
LOG = Scale(np.log, np.exp, np.asarray, 0.0)
LOGIT = Scale(special.logit, special.expit, lambda share: share * (1 - share), 0.0, 1.0)
FISHER_Z = Scale(np.arctanh, np.tanh, lambda r: 1 - r**2, -1.0, 1.0)
SCALES = {"identity": IDENTITY, "log": LOG, "logit": LOGIT, "fisher_z": FISHER_Z}


def log_where(positive: AnyArray) -> Scale:
    def either(first: Callable[[Floats], Floats], second: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
        return lambda values: np.where(positive, first(values), second(values))

    forward, inverse = either(LOG.forward, IDENTITY.forward), either(LOG.inverse, IDENTITY.inverse)
    return Scale(forward, inverse, either(LOG.slope, IDENTITY.slope), np.where(positive, 0, -np.inf))


@dataclass(frozen=True)
class Quantity:
    """`function` maps parameters, with any leading axes, to one number for each row of `labels`."""

    function: Callable[[Parameters], AnyArray]
    labels: Mapping[str, Sequence[Hashable]]
    scale: Scale = IDENTITY
    uses_coefficients: bool = False
    # If it follows the shape of these tiers' Σ, Wald does not cover in small samples, and the default is the profile.
    shaped_by: Sequence[Tier] | None = None
    # The rows that can be anything at these parameters, with no change in the likelihood.
    is_free: Callable[[Floats], AnyArray] = lambda theta: False


def derived(
    function: Callable[[Parameters], Any], estimate: Parameters, transform: str, shaped_by: Sequence[Tier]
) -> Quantity:
    """From a user's function of one set of parameters, which returns a number, or a list, dict or Series of them."""
    require_choice("transform", transform, tuple(SCALES))
    first = function(estimate)
    if isinstance(first, pd.DataFrame) or any(np.size(part) != 1 for part in _parts(first) or ()):
        raise ValueError("The function returns a table. Return a number, or a list, dict or Series of numbers.")
    names = list(first.keys()) if isinstance(first, Mapping | pd.Series) else list(range(np.size(first)))
    values, scale = _numbers(first), SCALES[transform]
    if ((values < scale.lowest) | (values > scale.highest)).any():
        raise ValueError(f"transform={transform!r} needs values from {scale.lowest:g} to {scale.highest:g}.")

    def stacked(parameters: Parameters) -> Floats:
        rows = zip(*map(np.atleast_2d, parameters), strict=True)
        found = np.array([_numbers(function(Parameters(*row))) for row in rows])
        return found.reshape(*parameters.theta.shape[:-1], len(names))

    return Quantity(stacked, {"name": names}, scale, uses_coefficients=True, shaped_by=shaped_by)


def _parts(result: Any) -> list[Any] | None:
    return (
        list(result.values())
        if isinstance(result, Mapping)
        else list(result)
        if isinstance(result, list | tuple)
        else None
    )


def _numbers(result: Any) -> Floats:
    return np.concatenate([np.ravel(part) for part in _parts(result) or [result]], dtype=float)
