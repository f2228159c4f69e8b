"""Figures of a spiral fit or posterior. Each takes `ax=` and returns the matplotlib Figure."""

from collections.abc import Hashable, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gllvmjax.control import require_choice
from gllvmjax.errors import counted
from gllvmjax.formula.values import level_label
from gllvmjax.plot import canvas
from gllvmjax.plot.canvas import BLUE, COLOURS, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_MOST_PAIRS = 15


class SpiralPlots:
    """As `fit.plot` and `posterior.plot`."""

    def __init__(self, result: Any, names: Sequence[str]) -> None:
        self._result, (self._score, self._time, self._person) = result, names

    def trajectories(
        self, by: str = "group", *, threshold: float = 0.5, fitted: bool = False, ax: Any = None
    ) -> "Figure":
        """Each person's scores, or with `fitted` their curve, in a panel for each "group" or each "verdict".

        The verdict is a spiral where `p_spiral` is above `threshold`. `ax` is one Axes for each panel.
        """
        require_choice("by", by, ("group", "verdict"))
        if not 0 < threshold < 1:
            raise ValueError(f"threshold is a probability between 0 and 1, not {threshold!r}.")
        units, rows = self._result.units(), self._result.trajectories() if fitted else self._result.observed()
        spirals = (units["p_spiral"] > threshold).to_numpy()
        verdicts = {f"Spiral (p > {threshold:g})": spirals, "No spiral": ~spirals}
        groups = {level_label(group): (units["group"] == group).to_numpy() for group in units["group"].unique()}
        panels, ends = groups if by == "group" else verdicts, np.cumsum(units["n_trials"])
        if len(panels) > canvas.MOST_PANELS:
            raise ValueError(f"There are {len(panels)} groups, and room for {canvas.MOST_PANELS}. Use by='verdict'.")
        axes, drawn = canvas.panels(ax, len(panels), (3.6, 3.2), 3), "estimate" if fitted else "score"
        for axis, (title, members) in zip(axes, panels.items(), strict=True):
            faint = float(np.clip(5 / np.sqrt(members.sum() + 1), 0.1, 0.85))
            for k in sorted(np.flatnonzero(members), key=spirals.__getitem__):
                own = rows.iloc[ends[k] - units["n_trials"][k] : ends[k]]
                axis.plot(own["time"], own[drawn], alpha=faint, **_style(spirals[k]))
            count = (
                f"{spirals[members].sum():,} of {members.sum():,} spiral"
                if by == "group"
                else counted(members.sum(), "person", "people")
            )
            axis.set_title(f"{title}: {count}", fontsize="medium")
            self._label(axis, rows["time"], self._score)
            axis.update_datalim([(0, limit) for limit in rows[drawn].agg(["min", "max"])], updatex=False)
            axis.autoscale_view()
        if by == "group":
            keys = [axes[0].plot([], [], label=name, **_style(not k))[0] for k, name in enumerate(verdicts)]
            axes[0].legend(handles=keys, frameon=False, fontsize="small")
        return canvas.finished(axes)

    def person(self, unit: Hashable, *, conf: float = 0.95, ax: Any = None) -> "Figure":
        """One person's scores and curve with its band, above the distribution of their cut. `ax` is two Axes."""
        curve, cuts = self._result.trajectories([unit], conf), self._result.cutpoints([unit])
        if ax is None:
            ax = canvas.new_figure((5.2, 4.8)).subplots(2, sharex=True, height_ratios=(5, 2))
        top, bottom = canvas.panels(ax, 2, (0, 0))
        top.fill_between(curve["time"], curve["lower"], curve["upper"], color=BLUE, alpha=0.2, linewidth=0)
        top.plot(curve["time"], curve["estimate"], color=BLUE, label=f"Curve, with a {conf:.0%} band")
        top.plot(curve["time"], curve["score"], "o", color="black", markersize=4, label="Scores")
        p_spiral = cuts["probability"][cuts["spiral"]].sum()
        top.set_title(f"{self._person} {level_label(unit)}: P(spiral) = {p_spiral:.2f}", fontsize="medium")
        top.legend(frameon=False, fontsize="small")
        width = 0.7 * min(curve["time"].diff().median(), 2 * curve["time"].diff().min())
        for spiral, label, colour in ((True, "Declines after this", ORANGE), (False, "No spiral", "0.6")):
            own = cuts[cuts["spiral"] == spiral]
            bottom.bar(own["cut"], own["probability"], width, color=colour, label=label)
        bottom.margins(y=0.45)
        bottom.legend(frameon=False, fontsize="small", ncols=2, loc="upper left", borderaxespad=0)
        self._label(top, curve["time"], self._score)
        self._label(bottom, curve["time"], "Probability")
        bottom.set_yticks([tick for tick in bottom.get_yticks() if tick <= min(bottom.get_ylim()[1], 1)])
        top.set_xlabel("")
        return canvas.finished([top, bottom])

    def sensitivity(self, *variances: Any, ax: Any = None) -> "Figure":
        """Draw a posterior's `sensitivity(variances)`. The dotted line is the variance that was sampled."""
        if not hasattr(self._result, "sensitivity"):
            raise ValueError("A fit has no prior. Use fit.sample().plot.sensitivity().")
        table = self._result.sensitivity(*variances)
        pairs = table.sort_values("variance", kind="stable").groupby(["group_i", "group_j"], sort=False)
        if len(pairs) > _MOST_PAIRS:
            raise ValueError(f"There are {len(pairs)} pairs of groups, and room for {_MOST_PAIRS}. Use sensitivity().")
        (axis,) = canvas.panels(ax, 1, (4.0, 3.2))
        styles = zip(cycle([*COLOURS[:3], "black"]), cycle(["-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1))]))
        for ((first, second), rows), (colour, dashes) in zip(pairs, styles, strict=False):
            label = f"{level_label(first)} > {level_label(second)}"
            axis.plot(rows["variance"], rows["probability"], color=colour, linestyle=dashes, label=label)
        axis.axhline(0.5, color="0.8", linewidth=0.8, zorder=0)
        axis.axvline(table.attrs["sampled"], color="0.4", linewidth=0.8, linestyle=":")
        axis.set(xscale="log", ylim=(-0.02, 1.02), xlabel="Prior variance of δ", ylabel="P(one group spirals more)")
        axis.xaxis.set_major_formatter("{x:g}")
        axis.legend(frameon=False, fontsize="small")
        return canvas.finished([axis])

    def _label(self, axis: "Axes", times: pd.Series, quantity: str) -> None:
        from matplotlib import dates, ticker

        if pd.api.types.is_datetime64_any_dtype(times):
            locator = dates.AutoDateLocator(minticks=3, maxticks=7)
            axis.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator, times.dt.tz))
        else:
            axis.xaxis.set_major_locator(
                ticker.MaxNLocator(7, steps=[1, 2, 5, 10], integer=pd.api.types.is_integer_dtype(times))
            )
        axis.set(xlabel=self._time, ylabel=quantity)


def _style(spirals: bool) -> dict[str, Any]:
    return {"color": ORANGE if spirals else BLUE, "linewidth": 1.4 if spirals else 1.0}
