"""The report, in a real browser."""

import base64
import os
import re
import shutil
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import gllvmjax as gj

SCRIPT, MATHS = "<script>document.title=1</script>", r"$\frac$"


@pytest.fixture(scope="module")
def awkward(root):
    names = {"boldness": "<script>", "exploration": MATHS, "individual": SCRIPT, "activity": '"><img src=x>'}
    data = pd.read_csv(root / "fixtures" / "syndromes.csv").head(360).rename(columns=names)
    formula = f'traits(`<script>`, `{MATHS}`) ~ `"><img src=x>` + latent(1 | `{SCRIPT}`, d = 2, unique = FALSE)'
    return gj.fit(formula, data)


@pytest.fixture(scope="module")
def report(awkward, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    awkward.report(path, title="</title>" + SCRIPT)
    return path


def test_in_a_browser_it_leads_with_the_verdict_and_loads_nothing(awkward, report):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"]).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(report.as_uri())
        assert ([url for url in requests if not url.startswith("data:")], complaints) == ([report.as_uri()], [])
        assert (page.title(), page.locator("script").count()) == ("</title>" + SCRIPT, 0)
        headings = page.locator("h2").all_inner_texts()
        assert headings[0].startswith("Can I trust this fit?")
        assert headings[1:] == ["Model", "Tables", "Figures", "Methods", "Checks"]
        cells = page.locator("details", has_text="Repeatability of").locator("td").all_inner_texts()
        assert cells[:2] == ["<script>", f"{awkward.repeatability()['estimate'][0]:#.4g}"]
        assert MATHS in cells
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == page.locator("figure").count() == 9
        assert min(widths) > 200
        assert f"gllvmjax {gj.__version__}" in page.locator("#methods").inner_text()
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_names_stay_text_in_its_figures(report):
    pictures = re.findall(r'data:image/svg\+xml;base64,([^"]+)', report.read_text("utf-8"))
    trees = [ElementTree.fromstring(base64.b64decode(picture)) for picture in pictures]
    assert not any(tree.findall(".//{*}script") for tree in trees)
    assert sum({"<script>", MATHS} <= {text.text for text in tree.findall(".//{*}text")} for tree in trees) >= 8
    assert plt.get_fignums() == []


def test_a_notebook_gets_tables_as_html(awkward):
    shown = awkward._repr_html_()
    assert "<script" not in shown
    assert "<td>&lt;script&gt;</td>" in shown
    assert f"{awkward.llf:.3f}" in shown


def test_a_failed_fit_says_no_first(syndromes, tmp_path):
    with pytest.warns(gj.FitWarning, match="did not converge"):
        fit = gj.fit("boldness ~ (1 + activity | individual)", syndromes, control=gj.Control(max_iter=1))
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.index("Can I trust this fit? No.") < page.index("optimizer_convergence") < page.index("<table")
    assert "did not converge" in page
