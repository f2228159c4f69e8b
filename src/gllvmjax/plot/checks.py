"""Does the model describe the data? Residuals, and data against simulations."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from gllvmjax.arrays import Floats
from gllvmjax.plot import canvas
from gllvmjax.plot.canvas import BLUE, GREY, LIGHT, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_QUANTILES = 300  # of a Q-Q plot
_MOST_POINTS = 5000
_BINS = 8
_BAND = (0.025, 0.975)
_MOST_NAMED = 5  # of the traits that a simulation misses


def residual_checks(residuals: pd.DataFrame, fitted: pd.DataFrame, ax: Any = None) -> "Figure":
    """Against the normal, trait by trait, and against the fixed part. Both tables are rows × traits."""
    fitted = fitted.where(residuals.notna())
    varying = fitted.columns[fitted.nunique() > 1]
    axes = canvas.panels(ax, 1 + (residuals.shape[1] > 1) + bool(len(varying)), (3.3, 3.2))
    _draw_normal_quantiles(axes[0], residuals)
    if residuals.shape[1] > 1:
        _draw_spreads(axes[1], residuals)
    if len(varying):
        ranks = (fitted[varying].rank() - 0.5) / fitted[varying].count()
        _draw_trend(axes[-1], ranks.to_numpy().ravel(), residuals[varying].to_numpy().ravel())
    return canvas.finished(axes)


def _quantiles(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Ranks that are even on the normal's scale, with the normal's quantiles and those of the values."""
    ordered = np.sort(values[~np.isnan(values)])
    ends = special.ndtri(0.5 / len(ordered))
    ranks = np.unique((special.ndtr(np.linspace(ends, -ends, _QUANTILES)) * len(ordered)).astype(int))
    return ranks, special.ndtri((ranks + 0.5) / len(ordered)), ordered[ranks]


def _draw_normal_quantiles(axis: "Axes", residuals: pd.DataFrame) -> None:
    (ranks, normal, found), n = _quantiles(residuals.to_numpy().ravel()), residuals.count().sum()
    lower, upper = (special.ndtri(special.betaincinv(ranks + 1, n - ranks, p)) for p in _BAND)
    axis.fill_between(normal, lower, upper, color=LIGHT, linewidth=0, label="95% band")
    axis.axline((0, 0), slope=1, color="0.3", linewidth=0.7)
    axis.plot(normal, found, ".", color=BLUE, markersize=3)
    axis.set(xlabel="Normal quantile", ylabel="Quantile residual")
    axis.legend(frameon=False, fontsize="small", loc="upper left")


def _draw_spreads(axis: "Axes", residuals: pd.DataFrame) -> None:
    """A trait whose family does not suit it shows in its residuals' skewness or SD."""
    n, skewness, sd = residuals.count(), residuals.skew(), residuals.std()
    off = np.maximum(skewness.abs() / np.sqrt(6 / n), (sd - 1).abs() * np.sqrt(2 * n))
    limit = -special.ndtri(0.05 / (4 * len(n)))  # over all traits and both measures
    axis.axhline(1, color="0.3", linewidth=0.7)
    axis.axvline(0, color="0.3", linewidth=0.7)
    _draw_traits(axis, skewness, sd, off.where(off > limit, 0))
    axis.set(xlabel="Skewness of a trait's residuals", ylabel="Their SD")
    axis.update_datalim([(-0.5, 0.85), (0.5, 1.15)])
    axis.autoscale_view()


def _draw_traits(axis: "Axes", x: pd.Series, y: pd.Series, off: pd.Series) -> None:
    """Those that are `off` are coloured, and the furthest are numbered and listed."""
    size = 22 if len(x) <= 50 else 8
    axis.scatter(x[off == 0], y[off == 0], size, BLUE, linewidths=0, zorder=3)
    axis.scatter(x[off > 0], y[off > 0], size, ORANGE, marker="s", linewidths=0, zorder=3)
    worst = off[off > 0].nlargest(_MOST_NAMED).index
    for k, trait in enumerate(worst, 1):
        axis.annotate(str(k), (x[trait], y[trait]), (3, 2), textcoords="offset points", fontsize="x-small")
    if len(worst):
        names = [f"{k}  {name}" for k, name in enumerate(canvas.texts(worst, 24), 1)]
        blanks = [axis.plot([], [], " ")[0] for _ in names]
        axis.legend(
            blanks, names, fontsize="x-small", handlelength=0, handletextpad=0, framealpha=0.7, edgecolor="none"
        )


def _draw_trend(axis: "Axes", rank: Floats, residual: Floats) -> None:
    cells = pd.DataFrame({"rank": rank, "residual": residual}).dropna()
    shown = cells.sample(min(len(cells), _MOST_POINTS), random_state=0)
    size, many = np.clip(2000 / len(shown), 1.5, 10), len(shown) > canvas.MANY_POINTS / 4
    axis.scatter(shown["rank"], shown["residual"], size, GREY, alpha=0.4, linewidths=0, rasterized=many)
    by_bin = cells.groupby((cells["rank"] * _BINS).astype(int))
    for p in (0.1, 0.5, 0.9):
        axis.axhline(special.ndtri(p), color="0.2", linewidth=0.7, linestyle="--")
        line = axis.plot(by_bin["rank"].mean(), by_bin["residual"].quantile(p), ".-", color=ORANGE)
    axis.legend(line, ["10%, 50% and 90% points"], frameon=False, fontsize="small", loc="upper left")
    axis.set(xlabel="Rank of the fixed part, within its trait", ylabel="Quantile residual", xlim=(0, 1))


def histograms(found: Mapping[Hashable, tuple[Floats, Floats]], ax: Any = None) -> "Figure":
    """For each trait, the edges of its bins, and the counts in them: the data's, and then each simulation's."""
    axes = canvas.panels(ax, len(found), (4.2, 3.0) if len(found) == 1 else (2.6, 2.3))
    for axis, title, (edges, counts) in zip(axes, canvas.texts(found), found.values(), strict=True):
        lower, upper = np.quantile(counts[1:], _BAND, axis=0)
        band = axis.stairs(upper, edges, baseline=lower, fill=True, color="#A9CFE8", linewidth=0)
        median = axis.stairs(np.median(counts[1:], axis=0), edges, baseline=None, color=BLUE, linewidth=0.8)
        (data,) = axis.plot((edges[1:] + edges[:-1]) / 2, counts[0], "o", color="black", markersize=3, clip_on=False)
        axis.set_yscale("function", functions=(lambda y: np.sign(y) * np.sqrt(np.abs(y)), lambda y: y * np.abs(y)))
        axis.set(ylim=(0, 1.1 * max(upper.max(), counts[0].max())), xlabel="Value")
        axis.set_title(title, fontsize="medium")
        axis.set_ylabel("Count (root scale)" if canvas.starts_a_row(axis) else "")
        axis.locator_params(nbins=5, axis="y")
        axis.locator_params(nbins=5, axis="x", integer=bool(np.all(edges % 1 == 0.5)))
    canvas.legend_above(axes, ax is None, [data, (band, median)], ["Data", "Simulations: median and 95%"])
    return canvas.finished(axes)


def statistics(found: Mapping[str, Floats], traits: Sequence[Hashable], ax: Any = None) -> "Figure":
    """For each statistic, its value for every trait: the data's, and then each simulation's."""
    from matplotlib.ticker import FuncFormatter, NullFormatter

    axes = canvas.panels(ax, len(found), (3.3, 3.3))
    for axis, (name, values) in zip(axes, found.items(), strict=True):
        data, (lower, middle, upper) = values[0], np.quantile(values[1:], (_BAND[0], 0.5, _BAND[1]), axis=0)
        axis.vlines(data, lower, upper, color=LIGHT, linewidth=1.2 if len(data) <= 50 else 0.6)
        beyond = np.maximum(np.maximum(lower - data, data - upper), 0) / np.where(upper > lower, upper - lower, 1)
        _draw_traits(axis, *(pd.Series(own, traits) for own in (data, middle, beyond)))
        axis.plot([data.min(), data.max()], [data.min(), data.max()], color="0.3", linewidth=0.7)
        if data.min() > 0 and middle.min() > 0 and max(data.max(), upper.max()) > 30 * data.min():
            axis.set(xscale="log", yscale="log", ylim=(min(data.min(), middle.min()) / 3, None))
            for own in (axis.xaxis, axis.yaxis):
                own.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
                own.set_minor_formatter(NullFormatter())
        axis.set_title(name, fontsize="medium")
        axis.set(xlabel="In the data", ylabel="Simulations: median and 95%" if canvas.starts_a_row(axis) else None)
    return canvas.finished(axes)
