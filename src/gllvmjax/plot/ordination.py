"""The biplot: sites or individuals, with the traits and covariates that go with each direction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Floats
from gllvmjax.plot import canvas
from gllvmjax.plot.canvas import BLUE, GREY, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_ELLIPSES, _SOME_ELLIPSES = 40, 10
_MOST_NAMED_POINTS = 40
_CHARACTER, _LINE = 0.0135, 0.032  # of a small label, as shares of the plot's side
_Label = tuple[Floats, str, dict[str, Any]]


@dataclass(frozen=True)
class Biplot:
    """Each table has a column for each of the two axes."""

    scores: pd.DataFrame
    covariances: Floats | None  # of each score: levels × 2 × 2
    loadings: pd.DataFrame | None
    covariates: pd.DataFrame | None
    colour: pd.Series | None  # in the order of the scores


def biplot(found: Biplot, conf: float, n_labels: int, ax: Any = None) -> "Figure":
    (axis,) = canvas.panels(ax, 1, (5.8 + 1.2 * (found.colour is not None), 5.7))
    xy = found.scores.to_numpy()
    reach = float(np.abs(xy).max()) or 1.0
    colours = _draw_scores(axis, xy, found.colour)
    if found.covariances is not None:
        _draw_ellipses(axis, xy, found.covariances, colours, conf)
    labels: list[_Label] = []
    plain, others = found.colour is None, []
    if found.covariates is not None:
        labels += _draw_arrows(axis, found.covariates, 0.95 * reach, n_labels, BLUE if plain else "black", "bold")[0]
    if found.loadings is not None:
        named, stretch = _draw_arrows(axis, found.loadings, reach, n_labels, ORANGE if plain else "#444444", "normal")
        labels += named
        others.append(stretch * np.nan_to_num(found.loadings.to_numpy()))
        functions = partial(np.multiply, 1 / stretch), partial(np.multiply, stretch)
        top, right = (
            axis.secondary_xaxis("top", functions=functions),
            axis.secondary_yaxis("right", functions=functions),
        )
        for second in (top, right):
            second.tick_params(labelsize="small", colors=ORANGE if plain else "#444444")
        top.set_xlabel("Loading", color=ORANGE if plain else "#444444")
    if len(xy) <= _MOST_NAMED_POINTS and n_labels:
        style = {"color": "#555555", "fontsize": "x-small"}
        labels += [(at, name, style) for at, name in zip(xy, canvas.texts(found.scores.index, 12), strict=True)]
    shown = np.vstack([xy, np.zeros(2), *(point for point, _, _ in labels), *others])
    middle, limit = (shown.max(axis=0) + shown.min(axis=0)) / 2, 0.64 * np.ptp(shown, axis=0).max() or 1.0
    axis.axhline(0, color="0.85", linewidth=0.6, zorder=0)
    axis.axvline(0, color="0.85", linewidth=0.6, zorder=0)
    axis.set(xlim=middle[0] + [-limit, limit], ylim=middle[1] + [-limit, limit], aspect="equal")
    axis.set(xlabel=found.scores.columns[0], ylabel=found.scores.columns[1])
    _place_labels(axis, labels, middle, limit)
    return canvas.finished([axis])


def _draw_scores(axis: "Axes", xy: Floats, by: pd.Series | None) -> Any:
    """Returns each point's colour."""
    size = float(np.clip(2500 / len(xy), 2, 22))
    style: dict[str, Any] = {"s": size, "linewidths": 0, "rasterized": len(xy) > canvas.MANY_POINTS, "zorder": 2}
    if by is None:
        axis.scatter(*xy.T, color=GREY, **style)
        return np.full(len(xy), GREY)
    title = "" if by.name is None else canvas.text(by.name)
    if pd.api.types.is_numeric_dtype(by) and by.nunique() > 2:
        axis.scatter(*xy[by.isna()].T, color=canvas.LIGHT, **style)
        points = axis.scatter(xy[:, 0], xy[:, 1], c=by.to_numpy(dtype=float, na_value=np.nan), cmap="viridis", **style)
        axis.figure.colorbar(points, axis.inset_axes((1.12, 0.2, 0.03, 0.6)), label=title)
        return points.to_rgba(by.fillna(by.mean()).to_numpy(dtype=float))
    codes, groups = pd.factorize(by, sort=True)
    if len(groups) > len(canvas.COLOURS):
        raise ValueError(f"colour has {len(groups)} groups, and at most {len(canvas.COLOURS)} can be told apart.")
    axis.scatter(*xy[codes < 0].T, color=canvas.LIGHT, **style)
    handles = [
        axis.scatter(*xy[codes == k].T, color=canvas.COLOURS[k], marker=canvas.MARKERS[k], **style)
        for k in range(len(groups))
    ]
    options: dict[str, Any] = {"frameon": False, "fontsize": "small", "markerscale": np.sqrt(30 / size)}
    axis.legend(handles, canvas.texts(groups, 16), title=title, loc="upper left", bbox_to_anchor=(1.08, 1), **options)
    return np.array([*canvas.COLOURS, canvas.LIGHT])[codes]


def _draw_ellipses(axis: "Axes", xy: Floats, covariances: Floats, colours: Any, conf: float) -> None:
    from matplotlib.collections import PolyCollection

    chosen = np.arange(len(xy))
    if len(xy) > _MOST_ELLIPSES:
        chosen = np.random.default_rng(0).choice(len(xy), _SOME_ELLIPSES, replace=False)
        axis.scatter(xy[chosen, 0], xy[chosen, 1], 50, "none", edgecolors=colours[chosen], linewidths=0.6, zorder=2)
    angle, (variances, directions) = np.linspace(0, 2 * np.pi, 60), np.linalg.eigh(covariances[chosen])
    radii = np.sqrt(-2 * np.log(1 - conf) * variances.clip(0))
    outlines = xy[chosen, None] + np.column_stack([np.cos(angle), np.sin(angle)]) @ (directions * radii[:, None]).mT
    axis.add_collection(PolyCollection(outlines, facecolors=colours[chosen], linewidths=0, alpha=0.04, zorder=1))
    axis.add_collection(
        PolyCollection(outlines, facecolors="none", edgecolors=colours[chosen], linewidths=0.5, alpha=0.3, zorder=1)
    )
    note = f"{100 * conf:g}% regions" + f" of the {len(chosen)} ringed points" * (len(chosen) < len(xy))
    axis.text(0.01, 0.01, note, transform=axis.transAxes, fontsize="x-small", color=GREY)


def _draw_arrows(
    axis: "Axes", table: pd.DataFrame, reach: float, n_labels: int, colour: str, weight: str
) -> tuple[list[_Label], float]:
    """The longest get an arrow and a name, and the others a cross. Returns those names, and the stretch."""
    vectors = np.nan_to_num(table.to_numpy(dtype=float))
    stretch = reach / (float(np.linalg.norm(vectors, axis=1).max()) or 1.0)
    tips, names = stretch * vectors, canvas.texts(table.index)
    named, others = np.split(np.argsort(-np.linalg.norm(tips, axis=1), kind="stable"), [n_labels])
    axis.scatter(tips[others, 0], tips[others, 1], s=12, color=colour, marker="+", linewidths=0.7, alpha=0.7, zorder=3)
    arrow = {"arrowstyle": "-|>", "color": colour, "linewidth": 1.6 if weight == "bold" else 0.9}
    for k in named:
        axis.annotate("", tips[k], (0, 0), arrowprops=arrow | {"shrinkA": 0, "shrinkB": 0}, zorder=3)
    return [(tips[k], names[k], {"color": colour, "fontsize": "small", "fontweight": weight}) for k in named], stretch


def _place_labels(axis: "Axes", labels: Sequence[_Label], middle: Floats, limit: float) -> None:
    """Each goes in the free place that is nearest to just outside its point, with a line if that is far."""
    angle, distance = (part.ravel() for part in np.meshgrid(np.arange(24) * np.pi / 12, np.arange(14) * 0.02))
    ways, boxes = np.column_stack([np.cos(angle), np.sin(angle)]), np.zeros((0, 4))
    points = (np.array([point for point, _, _ in labels]).reshape(-1, 2) - middle) / (2 * limit)
    for at, (point, name, style) in zip(points, labels, strict=True):
        half = np.array([_CHARACTER * len(name) + 0.01, _LINE]) / 2
        half *= 0.85 if style["fontsize"] == "x-small" else 1.12 if style["fontweight"] == "bold" else 1
        to_edge = 1 / np.max(np.abs(ways) / half, axis=1)
        centres = np.clip(at + ways * (to_edge + distance + 0.004)[:, None], half - 0.5, 0.5 - half)
        overlaps = (np.abs(centres[:, None] - boxes[:, :2]) < half + boxes[:, 2:]).all(axis=2).sum(axis=1)
        gaps = np.linalg.norm(np.maximum(np.abs(centres - at) - half, 0), axis=1)
        covered = (np.abs(centres[:, None] - points) < half + 0.005).all(axis=2).sum(axis=1)
        best = np.argmin(10 * overlaps + 0.1 * covered + gaps - 0.02 * ways @ point / (np.linalg.norm(point) or 1))
        boxes = np.vstack([boxes, np.append(centres[best], half)])
        line = {"arrowstyle": "-", "color": style["color"], "linewidth": 0.5, "linestyle": ":", "shrinkA": 0}
        axis.annotate(
            name, tuple(point), tuple(middle + 2 * limit * centres[best]), ha="center", va="center", zorder=4,
            arrowprops=line if gaps[best] > 0.02 else None,
            bbox={"facecolor": "white", "alpha": 0.6, "pad": 0.3, "linewidth": 0}, **style,
        ).set_in_layout(False)  # fmt: skip
