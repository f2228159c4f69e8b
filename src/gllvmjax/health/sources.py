"""A health check on a source: whether the data can tell its range or autocorrelation."""

from collections.abc import Iterator

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.health.check import NO_ACTION, PASS, WARN, Check
from gllvmjax.model.tiers import Tier
from gllvmjax.sources.parameters import Range

_LONGEST = 3.0  # times the data's extent


def check_source(tier: Tier, theta: Floats) -> Iterator[Check]:
    if (parameter := tier.source_parameter) is None or not tier.standardised_factor(theta).any():
        return
    found, subject = tier.of_source(theta)[0], f"The {parameter.name} of '{tier.name}'"
    status, message, action = PASS, f"{subject} is within what the data can show.", NO_ACTION
    if parameter.is_nearly_independent(found):
        status, message = WARN, f"{subject} is so small that the tier is hard to tell from independent noise."
        action = "Its share of the variance means little. Compare the fit with one that has no source."
    elif isinstance(parameter, Range) and parameter.natural(found) > _LONGEST * parameter.extent:
        status, message = WARN, f"{subject} is far beyond the data's extent of {parameter.extent:.3g}."
        action = "It and the covariance are poorly known. Try a fixed trend."
    yield Check(f"source_{tier.name}", status, float(parameter.natural(found)), np.nan, message, action)
