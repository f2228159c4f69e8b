"""Likelihood profiles, the choice of ranks, and estimates against a known truth."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from gllvmjax.plot import canvas
from gllvmjax.plot.canvas import BLUE, GREY, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def profiles(curves: Mapping[str, pd.DataFrame], label: str, conf: float, ax: Any = None) -> "Figure":
    """Each table has the columns `z`, the signed root of the deviance, and the `profile` and `wald` values there."""
    from scipy.interpolate import PchipInterpolator

    axes = canvas.panels(ax, len(curves), (4.2, 3.0) if len(curves) == 1 else (2.6, 2.4))
    for axis, title, curve in zip(axes, canvas.texts(curves, 34), curves.values(), strict=True):
        lines = []
        for name, style in (("profile", {"color": BLUE}), ("wald", {"color": GREY, "linestyle": "--", "linewidth": 1})):
            known = curve[np.isfinite(curve[name])]
            z = np.linspace(known["z"].min(), known["z"].max(), 121) if len(known) > 1 else np.zeros(0)
            lines += axis.plot(PchipInterpolator(known["z"], known[name])(z) if len(z) else z, -(z**2) / 2, **style)
        lines.append(axis.axhline(-special.chdtri(1, 1 - conf) / 2, color=ORANGE, linewidth=0.8))
        axis.set_title(title, fontsize="small")
        axis.set(xlabel=label, ylabel="Relative log-likelihood" if canvas.starts_a_row(axis) else None)
        axis.locator_params(nbins=5)
    canvas.legend_above(axes, ax is None, lines, ["Profile", "Wald", f"{100 * conf:g}% limit"])
    return canvas.finished(axes)


def rank_selection(table: pd.DataFrame, ax: Any = None) -> "Figure":
    """How far each candidate of `gj.select_rank` is behind the choice, with a line for each rank of the other tiers."""
    ranks = [name for name in table if str(name).startswith("d_")]
    if not ranks or "delta" not in table:
        raise ValueError("rank_selection draws the table of gj.select_rank.")
    first, *others = sorted(ranks, key=lambda name: -table[name].nunique())
    (axis,) = canvas.panels(ax, 1, (4.4 + 1.5 * bool(others), 3.3))
    groups = table.sort_values(first).groupby(others) if others else [((), table.sort_values(first))]
    for k, (values, rows) in enumerate(groups):
        name = ", ".join(f"{canvas.text(own[2:], 16)}: {value}" for own, value in zip(others, values, strict=True))
        colour, marker = canvas.COLOURS[k % 8], canvas.MARKERS[(k + k // 8) % 8]
        axis.plot(rows[first], rows["delta"], color=colour, marker=marker, markersize=5, label=name)
        if "delta_se" in rows:
            axis.errorbar(rows[first], rows["delta"], rows["delta_se"], fmt="none", color=colour, linewidth=1)
    chosen, failed = table[table["chosen"]], table[table["delta"].isna()]
    axis.scatter(chosen[first], chosen["delta"], 170, "none", edgecolors="black", label="Chosen", zorder=4)
    if len(failed):
        top = axis.get_xaxis_transform()
        axis.scatter(failed[first], np.full(len(failed), 0.98), 30, "black", marker="x", transform=top, label="Failed")
    axis.axhspan(0, 2, color="0.92", zorder=0, label="Within 2")
    axis.set_yscale("symlog", linthresh=10)
    highest = max(1.5 * table["delta"].max(), 10)
    ticks = [tick for tick in (0, 2, 5, *10 ** np.arange(1, 9)) if tick <= highest]
    axis.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
    axis.set(ylim=(-1, highest), xticks=table[first].unique(), xlabel=f"Axes of {canvas.text(first[2:])}")
    criterion = {"bic": "BIC", "aic": "AIC", "aicc": "AICc", "cv": "Held-out deviance"}
    axis.set_ylabel(f"{criterion.get(table.attrs.get('criterion', ''), 'Criterion')}, behind the best")
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if others else {}
    axis.legend(frameon=False, fontsize="small", labelspacing=0.8, **place)
    return canvas.finished([axis])


def sigma_comparison(
    comparison: pd.DataFrame | Iterable[pd.DataFrame], *more: pd.DataFrame, ax: Any = None
) -> "Figure":
    """Fitted against true entries from `Fit.compare_sigma`, a panel for each tier.

    `ax` is one Axes for each tier.
    """
    table = pd.concat([*([comparison] if isinstance(comparison, pd.DataFrame) else comparison), *more])
    groups = list(table.groupby(["level", "measure"], sort=False))
    if not groups:
        raise ValueError("There is nothing to draw. With one effect, compare with measure='covariance'.")
    axes = canvas.panels(ax, len(groups), (3.6, 3.7))
    for axis, ((level, measure), entries) in zip(axes, groups, strict=True):
        _draw_comparison(axis, entries, level, measure)
    return canvas.finished(axes)


def _draw_comparison(ax: "Axes", entries: pd.DataFrame, level: str, measure: str) -> None:
    values = entries[["truth", "estimate"]]
    low, high = min(values.min().min(), 0), max(values.max().max(), 0)
    margin = 0.08 * (high - low) or 1.0
    ax.axline((0, 0), slope=1, color="0.6", linewidth=1, zorder=0)
    style: dict[str, Any] = {"s": 32, "alpha": 0.85} if len(entries) <= 100 else {"s": 6, "alpha": 0.3}
    is_variance = entries["trait_i"] == entries["trait_j"]
    for which, label, colour, marker in ((~is_variance, measure, BLUE, "o"), (is_variance, "variance", ORANGE, "s")):
        if which.any():
            ax.scatter(*values[which].to_numpy().T, color=colour, marker=marker, label=label, linewidths=0, **style)
    if is_variance.any():
        ax.legend(frameon=False, loc="upper left")
    limits = (low - margin, high + margin)
    ax.set(xlim=limits, ylim=limits, aspect="equal", xlabel=f"True {measure}", ylabel=f"Fitted {measure}")
    ax.locator_params(nbins=6)
    ax.set_title(canvas.text(level))
