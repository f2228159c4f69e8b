"""Pieces of HTML. Whatever is not an `Html` is text, and is escaped."""

import base64
import warnings
from collections.abc import Hashable, Iterable
from html import escape
from io import BytesIO
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gllvmjax.formula.values import level_label
from gllvmjax.threads import GLOBAL_STATE_LOCK

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_VOID = ("img", "meta", "link")
_MOST_SHOWN = 30  # rows of a table that is open at first


class Html(str):
    """Markup that was made here."""


def join(parts: Iterable[object]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(str(part)) for part in parts))


def tag(name: str, /, *content: object, **attributes: object) -> Html:
    """`class_` is class, and `http_equiv` is http-equiv."""
    listed = "".join(f' {key.strip("_").replace("_", "-")}="{escape(str(own))}"' for key, own in attributes.items())
    return Html(f"<{name}{listed}>" + ("" if name in _VOID else f"{join(content)}</{name}>"))


def status(word: str) -> Html:
    return tag("span", word, class_=f"status {word.lower()}")


def table(rows: pd.DataFrame, title: str, call: str, most: int) -> Html:
    """`call` gives it in Python. A long one is folded, and cut at `most` rows."""
    numeric = [name in ("p", "estimate", "se", "lower", "upper", "value", "threshold") for name in rows]
    styles = [{"class_": "number"} if own else {} for own in numeric]
    head = tag("tr", *(tag("th", name, scope="col", **style) for name, style in zip(rows, styles, strict=True)))
    body = [
        tag("tr", *(tag("td", _cell(*cell[:3]), **cell[3]) for cell in zip(row, rows, numeric, styles, strict=True)))
        for row in rows.head(most).itertuples(index=False)
    ]
    cut = [tag("p", f"The first {most:,} of {len(rows):,} rows.", class_="note")] * (len(rows) > most)
    summary = tag("summary", title, " ", tag("code", call))
    content = tag("div", tag("table", tag("thead", head), tag("tbody", *body)), class_="scroll")
    return tag("details", summary, content, *cut, **({"open": ""} if len(rows) <= _MOST_SHOWN else {}))


def _cell(value: Any, column: Hashable, numeric: bool) -> str:
    if not numeric or not isinstance(value, Real):
        return status(value) if column == "status" else level_label(value)
    number = float(value)
    if np.isnan(number):
        return "–"
    if column == "p":
        return "<0.001" if number < 0.001 else f"{number:.3f}"
    if np.isinf(number):
        return "∞" if number > 0 else "−∞"
    whole = isinstance(value, Integral) or (column in ("value", "threshold") and number.is_integer())
    text = f"{number:,.0f}" if (whole or abs(number) >= 1e4) and abs(number) < 1e15 else f"{number:#.4g}".rstrip(".")
    return text.replace("-", "−")


def image(figure: "Figure", description: str) -> Html:
    """As SVG in an image, where nothing can run or be fetched. The browser's fonts draw its text."""
    import matplotlib

    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "", "svg.image_inline": True}
    with GLOBAL_STATE_LOCK, matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer := BytesIO(), format="svg", dpi=200, metadata={"Date": None}, bbox_inches="tight")
    return tag("img", src="data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode(), alt=description)
