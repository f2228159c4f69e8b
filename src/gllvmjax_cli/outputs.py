"""What is printed as JSON, and the figures as files."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gllvmjax
from gllvmjax.atomic import open_atomically
from gllvmjax.plot.canvas import detached
from gllvmjax.results.figures.choices import levels_of_source, repeated_levels
from gllvmjax.results.report.figures import figures_of
from gllvmjax.spirals.fit import SpiralFit

FIGURE_PATTERN = "[0-9][0-9]*_*.pdf"  # matches every name that write_figures uses
_SCALARS = "formula traits reml llf aic bic nobs n_params converged integration penalized levels"


def as_json(found: dict[str, Any]) -> str:
    return json.dumps(_plain(found | {"version": gllvmjax.__version__}), indent=1, allow_nan=False)


def _plain(value: Any) -> Any:
    """A table is a list of its rows, and a number that is missing or infinite is null."""
    if isinstance(value, pd.DataFrame):
        return _plain((value.reset_index() if any(value.index.names) else value).to_dict("records"))
    if isinstance(value, dict):
        return {str(key): _plain(own) for key, own in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or value is pd.NA or (isinstance(value, float) and not np.isfinite(value)):
        return None
    return value if isinstance(value, int | float) else str(value)


def fit_summary(fit: gllvmjax.Fit) -> dict[str, Any]:
    return {name: getattr(fit, name) for name in _SCALARS.split()} | {
        "coefficients": fit.coefficients(),
        "family_parameters": fit.family_parameters(),
        "sigma": {level: fit.sigma(level).to_dict("index") for level in fit.levels},
        "repeatability": {level: fit.repeatability(level) for level in repeated_levels(fit)},
        "heritability": {level: fit.heritability(level) for level in levels_of_source(fit, "animal")},
        "phylogenetic_signal": {level: fit.phylogenetic_signal(level) for level in levels_of_source(fit, "phylo")},
        "source_parameters": fit.source_parameters() if any(tier.source_parameter for tier in fit._model.tiers) else [],
        "variance_partition": fit.variance_partition() if fit.levels else [],
        "health": fit.health(),
    }


def spiral_summary(fit: SpiralFit, has_predictors: bool) -> dict[str, Any]:
    found = {name: getattr(fit, name) for name in ("llf", "aic", "bic", "nobs", "n_params", "converged")}
    names = ["groups", "parameters", *["coefficients"] * has_predictors, "units", "health"]
    tables = {name: getattr(fit, name)() for name in names}
    return found | tables | {"evidence": fit.evidence().to_dict()}


def write_figures(fit: gllvmjax.Fit, folder: Path) -> None:
    import matplotlib

    folder.mkdir(exist_ok=True)
    with detached(), matplotlib.rc_context({"pdf.fonttype": 42}):  # journals refuse the default, Type 3
        for number, planned in enumerate(figures_of(fit, 0.95), 1):
            try:
                figure = planned.draw()
            except ValueError as refusal:
                print(f"gllvmjax: {planned.call} was not drawn: {refusal}", file=sys.stderr)
                continue
            with open_atomically(folder / f"{number:02}_{planned.name}.pdf") as file:
                figure.savefig(file, format="pdf", dpi=400, bbox_inches="tight")
