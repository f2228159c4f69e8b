"""Heat maps of correlations."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Codes, Floats
from gllvmjax.control import require_choice
from gllvmjax.plot import canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_NUMBERED = 12
_MOST_NAMED = 50


def heat_map(
    above: pd.DataFrame,
    below: pd.DataFrame | None = None,
    names: Sequence[str] = (),
    *,
    order: str = "auto",
    marked: pd.DataFrame | None = None,
    ax: Any = None,
) -> "Figure":
    """One correlation matrix above the diagonal and another below it, or one on both sides.

    Args:
        names: Of the two, for the title.
        order: "given"; "cluster", which puts alike traits together; or "auto", which clusters more than 12.
        marked: True for the cells whose numbers get a star.
    """
    require_choice("order", order, ("auto", "given", "cluster"))
    size = len(above)
    if size < 2:
        raise ValueError("A heat map needs at least two effects that can be correlated.")
    clustered = order == "cluster" or (order == "auto" and size > MOST_NUMBERED)
    labels = above.index[_clustered(above.to_numpy()) if clustered else slice(None)]
    upper, lower = (own.loc[labels, labels].to_numpy() for own in (above, above if below is None else below))
    values = np.where(np.eye(size, dtype=bool), np.nan, np.where(np.tri(size, dtype=bool), lower, upper))
    shown, step = canvas.texts(labels), -(-size // _MOST_NAMED)
    side, room = min(0.6 + 0.5 * size, 6.2), canvas.width_of(shown)
    (axis,) = canvas.panels(ax, 1, (side + 0.9, side + (0.7 if size <= 30 else 0.8) * room), margin=room)
    axis.set_facecolor("#D9D9D9")
    image = axis.imshow(values, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    axis.set_aspect("auto" if ax is None else "equal")  # a fixed aspect makes the layout clip long names
    font = "small" if size <= 30 else "x-small"
    slant: dict[str, Any] = {"rotation": 45 if size <= 30 else 90, "rotation_mode": "anchor", "ha": "right"}
    axis.set_xticks(range(0, size, step), shown[::step], fontsize=font, va="center", **slant)
    axis.set_yticks(range(0, size, step), shown[::step], fontsize=font)
    axis.tick_params(length=2 * (step > 1), pad=5)
    axis.spines[:].set_visible(False)
    if size <= MOST_NUMBERED:
        stars = np.zeros((size, size), dtype=bool) if marked is None else marked.loc[labels, labels].to_numpy()
        for i, j in np.argwhere(np.isfinite(values) & (values != 0)):  # an exact zero is fixed by the model
            number = f"{values[i, j]:z.2f}".replace("-", "−") + "*" * bool(stars[i, j])
            colour = "white" if abs(values[i, j]) > 0.6 else "black"
            axis.text(j, i, number, ha="center", va="center", fontsize="small", color=colour)
    elif below is not None:
        axis.plot([-0.5, size - 0.5], [-0.5, size - 0.5], color="black", linewidth=0.6, scalex=False, scaley=False)
    sides = ("Above: ", "Below: ") if below is not None else ("",)
    title = ("\n" if size < 5 else "     ").join(a + canvas.text(b) for a, b in zip(sides, names, strict=False))
    axis.set_title(title, fontsize="medium")
    axis.set_xlabel(f"One in {step} of the {size:,} is named" * (step > 1), fontsize="small")
    bar = axis.figure.colorbar(image, axis.inset_axes((1.04, 0.1, 0.18 / side, 0.8)), ticks=[-1, -0.5, 0, 0.5, 1])
    bar.set_label("Correlation")
    bar.ax.tick_params(labelsize="small")
    return canvas.finished([axis])


def _clustered(correlation: Floats) -> Codes:
    from scipy.cluster import hierarchy

    distance = 1 - np.nan_to_num(correlation[np.triu_indices(len(correlation), 1)])
    return hierarchy.leaves_list(hierarchy.linkage(distance, "average", optimal_ordering=len(correlation) <= 300))
