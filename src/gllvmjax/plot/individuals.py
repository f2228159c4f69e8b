"""Each individual's effects, and its response to a covariate."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gllvmjax.plot import canvas
from gllvmjax.plot.canvas import BLUE, ORANGE

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def caterpillar(effects: pd.DataFrame, ax: Any = None) -> "Figure":
    """Each level's effect from `random_effects`, in order, with a panel for each trait and term.

    Intervals that exclude zero are coloured.
    """
    groups, n_terms = list(effects.groupby(["trait", "term"], sort=False)), effects["term"].nunique()
    axes = canvas.panels(ax, len(groups), (2.6, 2.4), min(n_terms, 5) if n_terms > 1 else 4)
    for axis, ((trait, term), rows) in zip(axes, groups, strict=True):
        rows, rank, many = rows.sort_values("estimate"), np.arange(1, len(rows) + 1), len(rows) > canvas.MANY_POINTS
        colours = np.select([rows["lower"] > 0, rows["upper"] < 0], [ORANGE, BLUE], "#BBBBBB")
        width = np.clip(100 / len(rows), 0.2, 2)
        axis.vlines(rank, rows["lower"], rows["upper"], colors=canvas.rgba(colours), linewidth=width, rasterized=many)
        axis.plot(
            rank, rows["estimate"], ".", color="black", markersize=np.clip(300 / len(rows), 1, 5), rasterized=many
        )
        axis.axhline(0, color="0.3", linewidth=0.8)
        lone_intercept = n_terms == 1 and term == "Intercept"
        axis.set_title(canvas.text(trait) + f"\n{canvas.text(term)}" * (not lone_intercept), fontsize="medium")
        axis.set(xlabel="Rank", ylabel="Effect" if canvas.starts_a_row(axis) else None)
    return canvas.finished(axes)


def reaction_norms(curves: pd.DataFrame, covariate: str, label: str, ax: Any = None) -> "Figure":
    """`curves` has the columns trait, level, x and estimate. Their mean is drawn over them."""
    groups = list(curves.groupby("trait", sort=False))
    axes = canvas.panels(ax, len(groups), (4.2, 3.2) if len(groups) == 1 else (2.6, 2.4))
    values = pd.Index(curves["x"].unique())
    is_factor = not (pd.api.types.is_numeric_dtype(values) or pd.api.types.is_datetime64_any_dtype(values))
    x = np.arange(len(values)) if is_factor else values
    titles = canvas.texts(trait for trait, _ in groups)
    for axis, title, (_, rows) in zip(axes, titles, groups, strict=True):
        lines = rows.pivot(index="x", columns="level", values="estimate").reindex(values)
        own = axis.plot(x, lines.to_numpy(), color=BLUE, linewidth=0.7, alpha=np.clip(15 / lines.shape[1], 0.25, 0.8))
        mean = axis.plot(x, lines.mean(axis=1).to_numpy(), color="black", linewidth=2)
        if is_factor:
            axis.set_xticks(x, canvas.texts(values, 12), rotation=90 * (len(x) > 3))
        elif not pd.api.types.is_numeric_dtype(values):
            axis.tick_params(axis="x", labelrotation=90)
        axis.set_title(title, fontsize="medium")
        axis.set(xlabel=canvas.text(covariate), ylabel=label if canvas.starts_a_row(axis) else None)
    canvas.legend_above(axes, ax is None, [own[0], mean[0]], [f"Each of {lines.shape[1]:,}", "Their mean"])
    return canvas.finished(axes)
