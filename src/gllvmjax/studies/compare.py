"""Information criteria and likelihood-ratio tests."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from gllvmjax.control import require_choice, require_count, shows_progress
from gllvmjax.fitting.estimated import information_criteria
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.fitting.integration import INTEGRATIONS, common_integration, under_one_integration
from gllvmjax.intervals.bootstrap import refit, require_simulable
from gllvmjax.optimise.problem import SAME_OPTIMUM
from gllvmjax.replicates import replicate
from gllvmjax.results.fit import Fit
from gllvmjax.studies.comparable import why_incomparable
from gllvmjax.studies.nesting import differ_in_fixed_effects_only, is_special_case
from gllvmjax.threads import single_threaded_blas


def compare(
    *fits: Fit,
    names: Sequence[str] | None = None,
    integration: str = "auto",
    n_boot: int = 199,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """A row for each fit of the same data, in the order given. Any under another integration is refitted.

    Each is tested `against` the largest of the others that is a special case of it. The `test` is "chi2" if
    they differ in fixed effects only. Otherwise the null is on a boundary, and it is a parametric "bootstrap"
    of `n_boot` pairs of refits; `n_boot=0` leaves those out. A fit that failed has no `delta_aic` and no test.
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise ValueError("compare takes two or more fits, as in compare(small, large).")
    require_choice("integration", integration, INTEGRATIONS)
    require_count("n_boot", n_boot, least=0)
    labels = [f"model {k + 1}" for k in range(len(fits))] if names is None else list(names)
    if len(set(labels)) != len(fits):
        raise ValueError(f"names needs {len(fits)} different names.")
    for (first, a), (second, b) in combinations(zip(labels, fits, strict=True), 2):
        if reason := why_incomparable(a._model, b._model):
            raise ValueError(f"'{first}' and '{second}' cannot be compared: {reason}.")
    with single_threaded_blas():
        candidates = under_one_integration([fit._fitted for fit in fits], integration)
    table = criteria(candidates).set_axis(pd.Index(labels, name="model"))
    sound = table["converged"].to_numpy()
    table["delta_aic"], table["delta_bic"] = (
        table[name].where(sound) - table[name][sound].min() for name in ("aic", "bic")
    )

    shown, tests, n_failed = shows_progress(fits[0]._fitted.control, progress), [], 0
    for large, is_sound in zip(candidates, sound, strict=True):
        nested = [
            k
            for k, small in enumerate(candidates)
            if is_sound and sound[k] and is_special_case(small.model, large.model)
        ]
        test: dict[str, object] = {"against": None, "lr": np.nan, "df": np.nan, "p": np.nan, "test": None}
        if nested:
            k = max(nested, key=lambda k: (candidates[k].model.n_params, candidates[k].llf))
            small = candidates[k]
            lr, df = 2 * (large.llf - small.llf), large.model.n_params - small.model.n_params
            test |= {"against": labels[k], "lr": lr, "df": df}
            if differ_in_fixed_effects_only(small.model, large.model):
                test |= {"p": special.chdtrc(df, max(lr, 0)), "test": "chi2"}
            elif n_boot:
                require_simulable(small)
                null = np.array(
                    replicate(partial(_ratio, small, large), n_boot, "Likelihood ratio", seed, n_jobs, shown)
                )
                test |= {"p": (1 + np.sum(null > lr - SAME_OPTIMUM)) / (1 + len(null)), "test": "bootstrap"}
                n_failed += n_boot - len(null)
        tests.append(test)
    table = table.join(pd.DataFrame(tests, table.index)).assign(
        formula=[fit._model.design.source.formula.whole_text for fit in fits]
    )
    table.attrs.update(integration=common_integration(candidates), n_boot=n_boot, n_failed=n_failed, seed=seed)
    return table


def criteria(candidates: Sequence[Fitted]) -> pd.DataFrame:
    """BIC and AICc count the observations."""
    n = candidates[0].model.design.nobs
    k, llf = np.array([(fitted.model.n_params, fitted.llf) for fitted in candidates]).T
    (aic, bic), spare = information_criteria(llf, k, n), n - k - 1
    return pd.DataFrame(
        {
            "n_params": k.astype(int),
            "llf": llf,
            "aic": aic,
            "aicc": np.where(spare > 0, aic + 2 * k * (k + 1) / np.maximum(spare, 1), np.inf),
            "bic": bic,
            "converged": [fitted.is_sound for fitted in candidates],
            "penalized": [fitted.is_penalised for fitted in candidates],
            "integration": common_integration(candidates),
        }
    )


def _ratio(small: Fitted, large: Fitted, rng: np.random.Generator) -> float | None:
    """The larger model gets the whole search, as it did on the real data."""
    y = small.simulate(rng)
    theirs = large.model.design.panel.arrange_like(small.model.design.panel.restore(y))
    null, alternative = (
        refit(small, y, small.theta),
        refit(large, np.nan_to_num(theirs) * large.model.design.observed, None),
    )
    if null is None or alternative is None:
        return None
    return 2 * (null.value - null.penalty - alternative.value + alternative.penalty)
