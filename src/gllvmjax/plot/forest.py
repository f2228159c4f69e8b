"""Estimates with intervals, and shares, with a row for each trait."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Floats
from gllvmjax.plot import canvas
from gllvmjax.plot.canvas import BLUE, GREY, LIGHT, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_NAMED = 50  # rows. With more, they are sorted, and only those at each end are named.
_AT_EACH_END = 10
_MIDDLE = 12  # rows' worth of height, for all the others
_NOISE = ("residual", "link")


def intervals(
    table: pd.DataFrame,
    row: str = "trait",
    panel: str | None = None,
    *,
    label: str = "Estimate",
    share: bool = False,
    sort: bool = False,
    ax: Any = None,
) -> "Figure":
    """Any table with `estimate`, `lower` and `upper`. Intervals that exclude zero are coloured and filled.

    Args:
        row: The column that names each row. With over 50 rows they are sorted, and the ten at each end are named.
        panel: A column that gives a panel for each of its values.
        label: Of the axis.
        share: The estimates lie between 0 and 1.
        sort: By the estimate, in place of the table's order.
    """
    groups = list(table.groupby(panel, sort=False)) if panel else [(None, table)] * bool(len(table))
    if any(rows[row].duplicated().any() for _, rows in groups):
        raise ValueError(f"Some '{row}' has several rows. Name the column that tells them apart as panel=.")
    names = pd.Index(table[row].unique())
    crowded = max((len(rows) for _, rows in groups), default=0) > MOST_NAMED
    alike = not (sort or crowded) and all(len(rows) == len(names) for _, rows in groups)
    room = canvas.width_of(canvas.texts(names))
    height = _height(max((len(rows) for _, rows in groups), default=0))
    size = ((3.6 if len(groups) == 1 else 2.1) + room * (not alike), height)
    axes = canvas.panels(ax, len(groups), size, 4 if alike else 3, room if alike else 0.1)
    for axis, (title, rows) in zip(axes, groups, strict=True):
        if sort or len(rows) > MOST_NAMED:
            rows = rows.sort_values("estimate", ascending=False)
        elif alike:
            rows = rows.iloc[np.argsort(names.get_indexer(rows[row]))]
        y, thickness = _place_rows(axis, rows[row])
        _draw_intervals(axis, rows, y, thickness, share)
        axis.tick_params(labelleft=not alike or ax is not None or canvas.starts_a_row(axis))
        axis.set_xlabel(label)
        axis.set_title("" if title is None else canvas.text(title), fontsize="medium")
    return canvas.finished(axes)


def stacked_shares(table: pd.DataFrame, ax: Any = None) -> "Figure":
    """A bar for each trait of `variance_partition`."""
    shares = table.pivot(index="trait", columns="level", values="estimate")
    shares = shares.reindex(index=table["trait"].unique(), columns=table["level"].unique())
    if len(shares) > MOST_NAMED:
        shares = shares.sort_values(shares.columns[0], ascending=False)
    room = canvas.width_of(canvas.texts(shares.index))
    (axis,) = canvas.panels(ax, 1, (4.4, _height(len(shares)) + 0.1), margin=room)
    (y, thickness), starts = _place_rows(axis, shares.index), shares.cumsum(axis=1) - shares
    bars = []
    for k, level in enumerate(shares):
        colour = LIGHT if level in _NOISE else canvas.COLOURS[k % len(canvas.COLOURS)]
        hatch = "///" if k >= len(canvas.COLOURS) or (level == "link" and "residual" in shares) else None
        height = np.where(thickness < 1, 1.05 * thickness, 0.8)
        bars.append(axis.barh(y, shares[level], height, starts[level], color=colour, hatch=hatch, linewidth=0))
    axis.set(xlim=(0, 1), xlabel="Share of the variance")
    canvas.legend_above([axis], ax is None, bars, canvas.texts(shares.columns, 20))
    return canvas.finished([axis])


def _height(n_rows: int) -> float:
    n_rows = n_rows if n_rows <= MOST_NAMED else 2 * _AT_EACH_END + _MIDDLE
    return 0.7 + min(0.3 * n_rows, 1.2 + 0.14 * n_rows)


def _place_rows(axis: "Axes", names: Any) -> tuple[Floats, Floats]:
    """Where each row is, from the top, and how thick."""
    labels, thickness = canvas.texts(names), np.ones(len(names))
    if len(labels) > MOST_NAMED:
        thickness[_AT_EACH_END:-_AT_EACH_END] = _MIDDLE / (len(labels) - 2 * _AT_EACH_END)
    y = np.cumsum(thickness) - thickness / 2
    ticks = {place: label for place, label, full in zip(y, labels, thickness == 1, strict=True) if full}
    if len(ticks) < len(labels):
        ticks[_AT_EACH_END + _MIDDLE / 2] = f"({len(labels) - len(ticks):,} others)"
    axis.set_yticks(list(ticks), list(ticks.values()))
    axis.set_ylim(thickness.sum() + 0.1, -0.1)
    axis.tick_params(axis="y", length=0)
    return y, thickness


def _draw_intervals(axis: "Axes", rows: pd.DataFrame, y: Floats, thickness: Floats, share: bool) -> None:
    estimate, lower, upper = (rows[column].to_numpy(dtype=float) for column in ("estimate", "lower", "upper"))
    left, right = (-0.02, 1.02) if share else _limits(estimate, lower, upper)
    colours: Any = np.full(len(y), BLUE) if share else np.select([lower > 0, upper < 0], [ORANGE, BLUE], GREY)
    named, many = thickness == 1, len(y) > canvas.MANY_POINTS
    faces, edges = np.where((colours == GREY) & named, "#FFFFFF", colours), np.where(named, colours, "#000000")
    widths = np.where(named, 1.4, np.clip(8 * thickness, 0.15, 1))
    axis.hlines(
        y, lower.clip(left, right), upper.clip(left, right), canvas.rgba(colours), linewidths=widths, rasterized=many
    )
    axis.scatter(
        estimate,
        y,
        np.where(named, 18, 1),
        canvas.rgba(faces),
        edgecolors=canvas.rgba(edges),
        zorder=3,
        rasterized=many,
    )
    for beyond, edge, marker in ((lower < left, left, "<"), (upper > right, right, ">")):
        sizes = np.where(named, 14, 2)[beyond]
        axis.scatter(np.full(beyond.sum(), edge), y[beyond], sizes, colours[beyond], marker=marker, clip_on=False)
    if not share:
        axis.axvline(0, color="0.3", linewidth=0.7, zorder=0)
    axis.set_xlim(left, right)
    axis.locator_params(axis="x", nbins=5 if share else 4)


def _limits(estimate: Floats, lower: Floats, upper: Floats) -> tuple[float, float]:
    """Every estimate, and zero. An interval far wider than the others ends in an arrow."""
    known, widths = np.append(estimate[np.isfinite(estimate)], 0), (upper - lower)[np.isfinite(upper - lower)]
    reach = np.ptp(known) / 2 + (3 * np.median(widths) if len(widths) else 0)
    ends = np.concatenate([known, lower, upper])
    ends = np.clip(ends[np.isfinite(ends)], known.min() - reach, known.max() + reach)
    margin = 0.05 * np.ptp(ends) or 1.0
    return ends.min() - margin, ends.max() + margin
