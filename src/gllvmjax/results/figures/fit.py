"""The figures that only a fit has: those that predict, simulate or profile."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import pandas as pd

from gllvmjax.control import require_choice, require_count
from gllvmjax.plot import checks, individuals, studies
from gllvmjax.results.figures import norms, simulated
from gllvmjax.results.figures.choices import MOST_TRAITS, chosen, most_individual
from gllvmjax.results.figures.estimates import Plots
from gllvmjax.results.figures.profiles import LABELS, profile_curves

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gllvmjax.results.fit import Fit


class FitPlots(Plots):
    """Each takes `ax=`, one Axes for each panel, and returns the matplotlib Figure. `traits` is a name or a list."""

    _result: "Fit"

    def reaction_norms(
        self,
        covariate: Hashable = None,
        level: Hashable = None,
        *,
        traits: Any = None,
        scale: str = "response",
        ax: Any = None,
    ) -> "Figure":
        """Each individual's prediction along a covariate: by default, the one that it has a random slope on.

        Its other numbers are at its own means, its factors as in its first row, and any offset zero. Other
        groupings without a source are averaged over. Of more than 100 individuals, 100 are drawn at random.
        """
        fit = self._result
        sloped = [name for name, own in fit._levels.items() if norms.slope_covariates(fit, own)]
        found = fit._level((sloped[0] if sloped else fit._model.design.unit) if level is None else level)
        if covariate is None:
            if not (slopes := norms.slope_covariates(fit, found)):
                raise ValueError(f"'{found.name}' has no random slope, as in (1 + x | id). Name a covariate.")
            covariate = slopes[0]
        traits = most_individual(fit, found.name) if traits is None else chosen(traits, fit.traits, "trait")
        curves = norms.reaction_norms(fit, covariate, found, traits, scale)
        return individuals.reaction_norms(curves, str(covariate), "Predictor" if scale == "link" else "Prediction", ax)

    def residuals(self, effects: str = "conditional", *, traits: Any = None, seed: int = 0, ax: Any = None) -> "Figure":
        """Quantile residuals: against the normal; each trait's skewness and SD; and against the fixed part.

        The second panel needs several traits, and the third a covariate. Traits that stand out are named.
        """
        fit, design = self._result, self._result._model.design
        names = chosen(traits, fit.traits, "trait")
        residuals, fixed = (
            pd.DataFrame(design.panel.arrange_like(own), columns=fit.traits)[names]
            for own in (fit.residuals(effects, seed), fit.predict(scale="link", effects="zero"))
        )
        return checks.residual_checks(residuals, fixed.round(10), ax)

    def predictive_check(
        self, kind: str = "auto", *, traits: Any = None, n: int = 200, seed: int = 0, ax: Any = None
    ) -> "Figure":
        """The data beside `n` responses that are simulated from the fit, with new effects at every tier.

        `kind` is "histograms", a panel for each trait; "statistics", each trait's mean, SD and share of zeros;
        or "auto", which takes those for more than 12 traits.
        """
        require_choice("kind", kind, ("auto", "histograms", "statistics"))
        require_count("n", n, least=20)
        fitted, names = self._result._fitted, chosen(traits, self._result.traits, "trait")
        if kind == "histograms" or (kind == "auto" and len(names) <= MOST_TRAITS):
            return checks.histograms(simulated.binned(fitted, names, n, seed), ax)
        return checks.statistics(simulated.summarised(fitted, names, n, seed), names, ax)

    def profile(
        self, table: str = "repeatability", *, traits: Any = None, conf: float = 0.95, ax: Any = None, **arguments: Any
    ) -> "Figure":
        """The profile likelihood of a table's rows, beside Wald's approximation. By default the first 12.

        Args:
            table: "repeatability", "correlations", "covariances", "sds", "coefficients", "communality",
                "family_parameters" or "variance_partition".
            traits: Keeps the rows that concern only these.
            arguments: The table's own, such as `level=`.
        """
        return studies.profiles(profile_curves(self._result, table, traits, conf, arguments), LABELS[table], conf, ax)
