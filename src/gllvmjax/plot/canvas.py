"""What every figure shares: its colours, its panels, and labels that stay text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from gllvmjax.context_variables import override_variable
from gllvmjax.errors import printable
from gllvmjax.formula.values import level_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which is safe for the colour-blind.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#F0E442", "#000000")
BLUE, ORANGE = COLOURS[:2]
GREY, LIGHT = "#767676", "#C8C8C8"
MARKERS = "os^Dv<>P"
MOST_PANELS = 40
MANY_POINTS = 2000  # more are drawn as pixels, to keep a PDF or SVG small
_LONGEST = 30  # characters of a label
_DETACHED = ContextVar("detached", default=False)


def detached() -> AbstractContextManager[None]:
    """Figures made in here are unknown to pyplot, so that no window opens and no notebook shows them."""
    return override_variable(_DETACHED, True)


def panels(ax: Any, count: int, size: tuple[float, float], across: int = 4, margin: float = 0.4) -> list["Axes"]:
    """The user's Axes, or a new grid of them, each `size` inches, beside a `margin` for labels."""
    if not 0 < count <= MOST_PANELS:
        raise ValueError(f"There are {count} panels to draw, and room for 1 to {MOST_PANELS}. Choose traits or terms.")
    if ax is None:
        n_rows = -(-count // across)
        n_columns = -(-count // n_rows)
        figure = new_figure((margin + size[0] * n_columns, 0.3 + size[1] * n_rows))
        ax = [figure.add_subplot(n_rows, n_columns, k + 1) for k in range(count)]
    axes = list(np.ravel(ax))
    if len(axes) != count:
        raise ValueError(f"ax needs one Axes for each of the {count} panels.")
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.tick_params(labelsize="small")
    return axes


def new_figure(size: tuple[float, float]) -> "Figure":
    if _DETACHED.get():
        from matplotlib.figure import Figure

        return Figure(size, layout="constrained")
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained")


def finished(axes: Sequence["Axes"]) -> "Figure":
    for axis in axes:
        _keep_as_text(axis)
    return axes[0].figure.figure


def _keep_as_text(artist: Any) -> None:
    """Matplotlib would read $...$ in a user's label as mathematics."""
    from matplotlib.text import Text

    for label in artist.findobj(Text):
        if "$" in label.get_text():
            label.set(parse_math=False, usetex=False)


def starts_a_row(axis: "Axes") -> bool:
    place = axis.get_subplotspec()
    return place is None or place.is_first_col()


def text(label: object, longest: int = _LONGEST) -> str:
    """On one line. Matplotlib would leave a label that begins with _ out of a legend."""
    shown = printable(level_label(label))
    if len(shown) > longest:
        shown = shown[: longest // 2] + "…" + shown[1 - longest // 2 :]
    return "\u200a" * shown.startswith("_") + shown


def texts(labels: Iterable[object], longest: int = _LONGEST) -> list[str]:
    """Long labels lose their middles, unless that would make two alike."""
    labels = list(labels)
    counts = Counter(text(label, longest) for label in dict.fromkeys(labels))
    return [text(label, longest if counts[text(label, longest)] == 1 else 10 * longest) for label in labels]


def width_of(labels: Iterable[str]) -> float:
    """In inches, roughly, as ticks."""
    return 0.2 + 0.07 * max(map(len, labels), default=0)


def legend_above(axes: Sequence["Axes"], own: bool, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Over the whole figure if it is our `own`, and else over the first of the user's Axes."""
    style: dict[str, Any] = {"frameon": False, "fontsize": "small", "ncols": min(len(labels), 4)}
    if own:
        _keep_as_text(axes[0].figure.legend(handles, labels, loc="outside upper center", **style))
    else:
        axes[0].legend(handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1.06), **style)


def rgba(colours: Any) -> Any:
    """As numbers. matplotlib would parse each of thousands of names, several times."""
    from matplotlib.colors import to_rgba_array

    names, which = np.unique(colours, return_inverse=True)
    return to_rgba_array(names.tolist())[which]
