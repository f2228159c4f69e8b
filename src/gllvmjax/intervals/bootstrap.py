"""Simulate responses from a fit, and refit them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.fitting.estimated import Estimated
from gllvmjax.fitting.fitted import Fitted, Parameters
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.optimise.search import estimate_only
from gllvmjax.replicates import attempt, replicate


@dataclass(frozen=True)
class Replicates:
    parameters: Parameters  # a row for each refit that converged
    n_failed: int


def bootstrap(fitted: Estimated, n_boot: int, seed: int, n_jobs: int | None, progress: bool) -> Replicates:
    require_simulable(fitted)
    found = replicate(partial(_refit_simulated, fitted), n_boot, "Bootstrap", seed, n_jobs, progress)
    return Replicates(Parameters(*(np.array(part) for part in zip(*found, strict=True))), n_boot - len(found))


def require_simulable(fitted: Estimated) -> None:
    design = fitted.model.design if isinstance(fitted, Fitted) else None
    if design is not None and design.weights is not None and not design.gaussian.all():
        raise ValueError(
            "Weights that multiply the log-likelihood describe no way to simulate the data, so there is no "
            "parametric bootstrap. If they count identical rows, repeat the rows instead."
        )


def refit(fitted: Estimated, y: Floats, near: Floats | None) -> Evaluation | None:
    """A search that fails is tried again from other starts."""
    again = replace(fitted.control, start="indep" if fitted.control.start == "auto" else "auto")
    return attempt(lambda: estimate_only(fitted.problem.for_response(y, near, fitted.control))) or attempt(
        lambda: estimate_only(fitted.problem.for_response(y, None, again))
    )


def _refit_simulated(fitted: Estimated, rng: np.random.Generator) -> Parameters | None:
    at = refit(fitted, fitted.simulate(rng), fitted.parameters.theta)
    return None if at is None else fitted.parameters_at(at)
