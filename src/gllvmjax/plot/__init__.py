"""Figures of tables. Each takes `ax=` and returns the matplotlib Figure. A fit's own are in `fit.plot`."""

from gllvmjax.plot.forest import intervals
from gllvmjax.plot.individuals import caterpillar
from gllvmjax.plot.matrices import heat_map
from gllvmjax.plot.studies import rank_selection, sigma_comparison

__all__ = ["caterpillar", "heat_map", "intervals", "rank_selection", "sigma_comparison"]
