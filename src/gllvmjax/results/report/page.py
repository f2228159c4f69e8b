"""Put the report together: the verdict, the model, tables, figures and methods."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import pandas as pd

from gllvmjax.control import require_choice, shows_progress
from gllvmjax.errors import counted, listing
from gllvmjax.health.check import FAIL, N_VERDICTS, PASS, WARN, findings, worst_of
from gllvmjax.intervals.tables import METHODS
from gllvmjax.notifications import capture_warnings
from gllvmjax.plot.canvas import detached
from gllvmjax.progress import with_progress
from gllvmjax.results.report import markup
from gllvmjax.results.report.figures import Planned, figures_of
from gllvmjax.results.report.markup import Html, join, tag
from gllvmjax.results.report.methods import families_text, methods_text
from gllvmjax.results.report.tables import Listed, tables_of
from gllvmjax.results.summary import fitted_by

if TYPE_CHECKING:
    from gllvmjax.results.fit import Fit

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_PAGE_STYLE = "body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #1a1a1a; background: #fff; }"
_ANSWERS = {PASS: "Yes: it passes every check", WARN: "With care", FAIL: "No"}
_MOST_ROWS = {"report": 1000, "notebook": 60}
_PATIENCE = {"report": 10, "notebook": 1}  # seconds, roughly, for the profiles of one table


def report_page(fit: "Fit", title: str, method: str, conf: float = 0.95, **options: Any) -> str:
    require_choice("method", method, METHODS)
    shown = shows_progress(fit._fitted.control, options.get("progress"))
    options |= {"method": method, "patience": _PATIENCE["report"]}
    with capture_warnings() as messages, detached():
        tables = list(tables_of(fit, whole=True, conf=conf, **options))
        figures = list(map(_figure, with_progress(list(figures_of(fit, conf, **options)), "Figures", shown)))
    cautions = list(dict.fromkeys(messages))
    used = {name for own in tables for name in own.rows["method"]}
    sections = {
        "Model": [_facts(fit)],
        "Tables": [tag("p", f"With {100 * conf:g}% intervals.", class_="note"), *_tables(tables, "report")],
        "Figures": figures,
        "Methods": [tag("p", methods_text(fit, used, conf, _refits(tables)))],
        "Checks": [markup.table(fit.health(), "Every check", "fit.health()", _MOST_ROWS["report"])],
    }
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", title),
        _style(_PAGE_STYLE),
    ]
    body = [
        tag("h1", title),
        _verdict(fit.health(), cautions),
        tag("nav", *(tag("a", name, href=f"#{name.lower()}") for name in sections)),
        *(tag("section", tag("h2", name), *content, id=name.lower()) for name, content in sections.items()),
    ]
    return "<!doctype html>\n" + tag("html", tag("head", *head), tag("body", *body, class_="gllvmjax"), lang="en")


def notebook_view(fit: "Fit") -> str:
    """The classes keep a notebook from reading $...$ as mathematics."""
    with capture_warnings():  # the verdict says it
        tables = list(tables_of(fit, whole=False, patience=_PATIENCE["notebook"]))
    content = [_style(), _verdict(fit.health(), ()), _facts(fit), *_tables(tables, "notebook")]
    return str(tag("div", *content, class_="gllvmjax tex2jax_ignore mathjax_ignore"))


def _style(more: str = "") -> Html:
    return tag("style", Html(files(__package__).joinpath("style.css").read_text("utf-8") + more))


def _verdict(health: pd.DataFrame, cautions: Sequence[str]) -> Html:
    verdicts, checks = health.iloc[:N_VERDICTS], health.iloc[N_VERDICTS:]
    worst = worst_of([*health["status"], *[WARN] * len(cautions)])
    answer = _ANSWERS[worst]
    if worst == FAIL and verdicts["status"].iloc[0] != FAIL:
        answer = "The estimates, with care, but not their Wald intervals"
    items = [
        tag("li", markup.status(own.status), " ", tag("code", own.component), f" {own.message} ", tag("em", own.action))
        for own in findings(checks).itertuples()
    ]
    items += [tag("li", markup.status(WARN), " ", caution) for caution in cautions]
    return tag(
        "section",
        tag("h2", f"Can I trust this fit? {answer}."),
        *(tag("p", markup.status(own.status), " ", own.message) for own in verdicts.itertuples()),
        *[tag("ul", *items)] * bool(items),
        tag("p", "These checks are of the estimation. Residuals tell whether the model suits the data.", class_="note"),
        class_=f"verdict {worst.lower()}",
    )


def _facts(fit: "Fit") -> Html:
    formula = fit._model.design.source.formula
    texts = {"Formula": formula.text, "Scale": formula.scale_text, "Zero part": formula.zero_text}
    facts: dict[str, str] = {name: tag("code", " ".join(text.split())) for name, text in texts.items() if text}
    facts |= {
        "Family": families_text(fit),
        "Fitted by": fitted_by(fit._fitted),
        "Data": f"{counted(fit.nobs, 'observation')} of {listing(fit.traits)}",
        "Log-likelihood": f"{fit.llf:.3f}, with {counted(fit.n_params, 'parameter')}",
        "AIC, BIC": f"{fit.aic:.1f}, {fit.bic:.1f}",
    }
    return tag("dl", *(join([tag("dt", name), tag("dd", text)]) for name, text in facts.items()))


def _tables(tables: Sequence[Listed], place: str) -> Iterator[Html]:
    return (markup.table(own.rows, own.title, own.call, _MOST_ROWS[place]) for own in tables)


def _figure(planned: Planned) -> Html:
    """One that is past a limit says so, and leaves the others standing."""
    try:
        picture = markup.image(planned.draw(), planned.caption)
    except ValueError as refusal:
        picture = tag("p", f"Not drawn: {refusal}", class_="note")
    return tag("figure", picture, tag("figcaption", planned.caption, " ", tag("code", planned.call)))


def _refits(tables: Sequence[Listed]) -> str:
    counts = tables[0].rows.attrs if tables else {}
    return f" of {counts['n_boot']:,} refits, of which {counts['n_failed']:,} failed" if "n_boot" in counts else ""
