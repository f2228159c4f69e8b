"""Every example in the README, the manual and the vignettes runs, and they build into a site that loads nothing."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import gllvmjax as gj
from gllvmjax.families.names import FAMILIES
from gllvmjax_cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("vignettes/*.md"))]


def code_of(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))


def commands_of(page):
    """The README's begin with an install, and .ci/run runs those."""
    return re.findall(r"^gllvmjax (.*)", code_of(page, "sh").replace("\\\n", ""), re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if code_of(page, "python") or commands_of(page)],
    ids=lambda page: f"{page.parent.name}/{page.name}" if page.parent != ROOT else page.name,
)
def test_examples_run_print_and_draw_the_pages_figures(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "fixtures").symlink_to(ROOT / "fixtures")
    monkeypatch.chdir(tmp_path)
    exec(compile(code_of(page, "python"), str(page), "exec"), {})
    plt.close("all")
    for command in commands_of(page):
        assert main(shlex.split(command)) == 0
    assert capsys.readouterr().out
    for figure in re.findall(r"!\[.*?\]\(([^/]+?)\)", page.read_text("utf-8")):
        assert Path(figure).is_file()
        if os.environ.get("UPDATE_FIGURES"):
            shutil.copy(figure, page.parent)


def test_the_calls_that_stand_beside_rs_run():
    """Up to `.sample()`, which the affect vignette runs on such a model."""
    rng, group = np.random.default_rng(0), np.repeat(range(30), 8)
    data = pd.DataFrame(rng.normal(size=(240, 4)) + rng.normal(size=(30, 1))[group], columns=list("abcx"))
    data = data.assign(id=group, y=rng.poisson(np.exp(1.5 + data["a"] / 3)) * (rng.random(240) < 0.8))
    names = {"gj": gj, "data": data, "y": pd.DataFrame(rng.poisson(5, (30, 4))), "X": data[["x"]].head(30)}
    calls = re.findall(
        r"\| `(gj\.(?:fit|gllvm)\(.*)` \|$", (ROOT / "docs" / "from-r.md").read_text("utf-8"), re.MULTILINE
    )
    results = [type(eval(call.replace(r"\|", "|").removesuffix(".sample()"), names)) for call in calls]
    assert results == [*[gj.Fit] * 4, pd.DataFrame, gj.Fit]


def test_the_site_builds_with_every_link_and_public_name_and_loads_nothing(tmp_path):
    """The build is strict: a broken link or anchor, or a page that the README does not list, fails it."""
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    reference = (tmp_path / "docs" / "api.html").read_text("utf-8")
    assert [name for name in set(gj.__all__) - set(FAMILIES) if f'id="gllvmjax.{name}"' not in reference] == []
    fetched = re.compile(r"""(<(link|script|img|iframe)\b[^>]*\b(href|src)=|url\(|@import )["']?(https?:)?//""")
    assert [
        path
        for path in (*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css"))
        if fetched.search(path.read_text("utf-8"))
    ] == []
