"""How often an interval holds the truth, on the user's own design."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Floats
from gllvmjax.control import require_choice, require_count, shows_progress
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.intervals.bootstrap import require_simulable
from gllvmjax.replicates import replicate
from gllvmjax.results.fit import Fit

_TABLES: tuple[str, ...] = (
    "repeatability",
    "correlations",
    "covariances",
    "communality",
    "variance_partition",
    "coefficients",
    "family_parameters",
    "heritability",
    "phylogenetic_signal",
    "source_parameters",
)


def coverage(
    fit: Fit,
    quantity: str | Callable[[Fit], pd.DataFrame] = "repeatability",
    *,
    n: int = 200,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Take the estimates as the truth, simulate and refit `n` times, and count the intervals that hold it.

    Args:
        quantity: The name of a table of `Fit`, or a function from a fit to such a table.
        options: For the named table, such as `level`, `method` and `conf`.

    Returns:
        A row for each of the table's. `coverage` counts a missing interval as a miss, and `mc_se` is its
        simulation error. `too_low` and `too_high` are the shares of intervals wholly below and above the
        truth, and `power` the share that exclude zero. `attrs["n_failed"]` counts the refits left out.
    """
    require_count("n", n, least=2)
    if isinstance(quantity, str):
        require_choice("quantity", quantity, _TABLES)
        quantity = partial(_named_table, quantity, options)
    elif options:
        raise ValueError(f"With a function, give {', '.join(options)} inside it.")
    table, fitted = quantity(fit), fit._fitted
    if not (isinstance(table, pd.DataFrame) and {"estimate", "lower", "upper"} <= set(table)):
        raise ValueError("The function must return a table with estimate, lower and upper.")
    require_simulable(fitted)
    shown = shows_progress(fitted.control, progress)
    found = replicate(partial(_intervals, fitted, quantity, len(table)), n, "Coverage", seed, n_jobs, shown)
    (estimate, lower, upper), truth = np.transpose(found, (2, 0, 1)), table["estimate"].to_numpy()
    covered = np.where(np.isnan(truth), np.nan, np.mean((lower <= truth) & (truth <= upper), axis=0))
    result = table.iloc[:, : table.columns.get_loc("estimate")].assign(
        truth=truth,
        coverage=covered,
        mc_se=np.sqrt(covered * (1 - covered) / len(found)),
        too_low=np.mean(upper < truth, axis=0),
        too_high=np.mean(lower > truth, axis=0),
        missing=np.mean(np.isnan(lower) | np.isnan(upper), axis=0),
        bias=pd.DataFrame(estimate).mean().to_numpy() - truth,
        width=pd.DataFrame(upper).sub(lower).median().to_numpy(),
        power=np.mean((lower > 0) | (upper < 0), axis=0),
    )
    result.attrs = {**table.attrs, "n": n, "n_failed": n - len(found), "seed": seed}
    return result


def _named_table(name: str, options: dict[str, Any], fit: Fit) -> pd.DataFrame:
    return getattr(fit, name)(**options, progress=False, n_jobs=1)


def _intervals(
    fitted: Fitted, quantity: Callable[[Fit], pd.DataFrame], size: int, rng: np.random.Generator
) -> Floats | None:
    refitted = fitted.for_response(fitted.simulate(rng))
    if not refitted.optimum.converged:
        return None
    if len(table := quantity(Fit(refitted))) != size:
        raise ValueError("The function must return the same rows for every fit.")
    return table[["estimate", "lower", "upper"]].to_numpy()
