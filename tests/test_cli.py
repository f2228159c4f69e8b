import json
import os
import signal
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support.syndromes import LONG, WIDE, to_long

import gllvmjax as gj
from gllvmjax.optimise.gaussian import GaussianProblem
from gllvmjax_cli import main
from gllvmjax_cli.arguments import parser
from gllvmjax_cli.inputs import fit_arguments

SMALL = "boldness ~ activity + kind + (1 | individual)"


@pytest.fixture
def run(capsys):
    def run(*arguments):
        code = main(["fit", *map(str, arguments)])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def small(syndromes):
    return syndromes.assign(kind=["None", "größe", "other"] * 300).iloc[:120].round(4)


def test_the_module_runs_on_a_console_without_unicode(small, tmp_path):
    small.replace("None", "Aa").to_csv(tmp_path / "data.csv", index=False)
    command = [sys.executable, "-m", "gllvmjax", "fit", tmp_path / "data.csv", SMALL]
    result = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"kind[T.gr\xf6\xdfe]" in result.stdout


def test_a_saved_fit_shows_again_and_gives_its_figures(run, small, tmp_path, capsys):
    small.to_excel(tmp_path / "data.xlsx", index=False)
    code, out, _ = run(tmp_path / "data.xlsx", SMALL, "--save", tmp_path / "fit")
    assert (code, main(["show", str(tmp_path / "fit"), "--figures", str(tmp_path / "figures")])) == (0, 0)
    assert capsys.readouterr() == (out, "")
    assert (tmp_path / "figures" / "01_repeatability.pdf").read_bytes().startswith(b"%PDF")


def test_each_trait_may_have_its_own_family(root):
    families = ["--family", "nbinom2", "--family", "moisture=student(df=5)", "--family", "I(sp03 == 0)=binomial"]
    formula = "traits(sp01:sp02, moisture, I(sp03 == 0)) ~ 1"
    options = parser().parse_args(["fit", str(root / "fixtures" / "community.csv"), formula, *families])
    assert list(fit_arguments(options)["family"].values()) == ["nbinom2", "nbinom2", "student(df=5)", "binomial"]


def test_a_pedigree_is_read_from_its_file_and_saved_with_the_fit(run, small, tmp_path):
    """The labels 1.1 and 1.10 are two animals."""
    data = small.assign(individual="1." + small["individual"].astype(str))
    pedigree = pd.DataFrame({"id": data["individual"].unique(), "dam": list("ABCD") * 5, "sire": None})
    data.to_csv(tmp_path / "data.csv", index=False)
    pedigree.to_csv(tmp_path / "ped.csv", sep=";", index=False, na_rep="NA")
    formula, saved = "boldness ~ animal_indep(1 | individual, pedigree = ped)", tmp_path / "fit"
    _, out, _ = run(tmp_path / "data.csv", formula, f"--context=ped={tmp_path / 'ped.csv'}", "--json", "--save", saved)
    expected = gj.fit(formula, data, context={"ped": pedigree}).heritability()["estimate"][0]
    assert json.loads(out)["heritability"]["animal"][0]["estimate"] == pytest.approx(expected)
    assert gj.load(saved).plot.heritability().axes[0].collections[1].get_offsets()[0, 0] == pytest.approx(expected)
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (["--report", "data.csv"], "would overwrite data.csv"),
        (["--report", "out", "--save", "out"], "would overwrite out"),
        (["--save", "absent/fit"], "no directory absent"),
        (["--figures", "data.csv"], "is a file"),
        (["--context", "ped"], "NAME=FILE"),
        (["--context", "ped=data.csv"], "the formula does not"),
        (["--family", "bold=poisson"], "the traits are 'boldness'"),
        (["--family", "poisson", "--family", "gamma"], "given twice"),
        (["--family", "poison"], "Did you mean 'poisson'"),
        (["--encoding", "klingon"], "no encoding"),
        (["--sep", "::"], "one character"),
    ],
)
def test_a_bad_option_is_refused_before_the_fit(run, small, tmp_path, monkeypatch, options, says):
    monkeypatch.chdir(tmp_path)
    small.to_csv("data.csv", index=False)
    code, out, error = run("data.csv", SMALL, *options)
    assert (code, out, os.listdir()) == (2, "", ["data.csv"])
    assert says in error


def test_spiral_tells_who_spirals(tmp_path, capsys):
    rng, trial = np.random.default_rng(0), np.arange(1, 13)
    cuts, rates = np.tile([5, 12, 12, 7], 6)[:, None], rng.normal(3, 0.4, (24, 1))
    curves = rates * np.minimum(trial, cuts) - rng.normal(4, 0.5, (24, 1)) * np.maximum(trial - cuts, 0)
    data = pd.DataFrame({"person": np.repeat(range(24), 12), "trial": np.tile(trial, 24)})
    data["score"] = (curves + rng.normal(100, 3, (24, 1)) + rng.normal(size=curves.shape)).ravel()
    data.assign(theory=np.repeat(["entity", "growth"], 144)).to_csv(tmp_path / "data.csv", sep=";", decimal=",")
    command = ["spiral", str(tmp_path / "data.csv"), "score ~ trial | person", "--by", "theory"]
    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert [(row["unit"], round(row["p_spiral"])) for row in result["units"][:2]] == [("0", 1), ("1", 0)]
    assert main([*command, "--errors", "cauchy"]) == 2
    assert "errors must be" in capsys.readouterr().err


def test_json_has_the_names_on_fit(run, syndromes, tmp_path):
    to_long(syndromes).rename(columns={"trait": "assay"}).to_csv(tmp_path / "long.csv", index=False)
    code, out, _ = run(tmp_path / "long.csv", LONG, "--trait", "assay", "--json")
    result = json.loads(out, parse_constant=pytest.fail)
    assert (code, round(result["llf"], 3), result["converged"], len(result["coefficients"])) == (0, -5750.598, True, 6)
    assert result["sigma"]["individual"]["boldness"]["boldness"] == pytest.approx(0.40616, abs=1e-4)


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        ({"sep": "\t"}, []),
        ({"sep": ";", "decimal": ","}, ["--decimal", ","]),
        ({"encoding": "utf-8-sig", "lineterminator": "\r\n"}, []),
        ({"encoding": "cp1252"}, ["--encoding", "cp1252"]),
        ({"index": True, "quoting": 1}, []),
    ],
)
def test_files_as_people_save_them(run, small, tmp_path, saved, options):
    small.to_csv(tmp_path / "clean.csv", index=False)
    small.to_csv(tmp_path / "saved.csv", **{"index": False} | saved)
    clean = run(tmp_path / "clean.csv", SMALL)
    assert "120 observations" in clean[1]
    assert run(tmp_path / "saved.csv", SMALL, *options) == clean


def test_padding_and_blank_lines_change_nothing(run, small, tmp_path):
    text = small.to_csv(index=False)
    (tmp_path / "clean.csv").write_text(text, "utf-8")
    (tmp_path / "typed.csv").write_text(
        "\n" + text.replace("-", "−").replace(",", " , ", 200).replace("\n", "\n\n", 3) + ",,,,,,,,\n", "utf-8"
    )
    assert run(tmp_path / "typed.csv", SMALL) == run(tmp_path / "clean.csv", SMALL)


def test_labels_that_look_like_equal_numbers_stay_apart(run, small, tmp_path):
    small.assign(individual="1." + small["individual"].astype(str)).to_csv(tmp_path / "data.csv", index=False)
    assert "20 levels" in run(tmp_path / "data.csv", SMALL)[1]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"y,g\n1,a\n\noops,b\n2,a\n", "'oops' in line 4"),
        (b"y;g\n1,500;a\n2,250;b\n", "--decimal ,"),
        (b"y,g\n1,\xe4\n", "--encoding"),
        (b"y,y,g\n1,2,a\n", "2 columns named 'y'"),
        (b"y,g\n1,a\n2,b,3\n", "line 3"),
        (b"y,z,g\n1,2,a\n2,b\n", "fewer fields than its header in line 3"),
        (b"My study,\n\ny,g\n1,a\ninf,b\n", "infinite or undefined in line 5"),
        (b"y,g\n", "no rows"),
        (b"", "header"),
        (None, "No such file"),
    ],
)
def test_a_bad_file_exits_2_and_names_the_cause(run, tmp_path, content, says):
    if content is not None:
        (tmp_path / "data.csv").write_bytes(content)
    code, out, error = run(tmp_path / "data.csv", "y ~ (1 | g)")
    assert (code, out) == (2, "")
    assert says in error


def test_a_bad_formula_exits_2_and_is_underlined(run, root):
    code, _, error = run(root / "fixtures" / "syndromes.csv", WIDE.replace("individual", "individul"))
    assert code == 2
    assert "Did you mean 'individual'" in error
    assert error.endswith(" ^^^^^^^^^\n")


def test_help_does_not_wait_for_the_library():
    script = "import sys, gllvmjax_cli; gllvmjax_cli.parser().format_help(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_ctrl_c_in_a_fit_stops_without_a_traceback(root, monkeypatch, capsys):
    monkeypatch.setattr(GaussianProblem, "evaluate", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    assert main(["fit", str(root / "fixtures" / "syndromes.csv"), WIDE]) == 130
    assert capsys.readouterr().err == "gllvmjax: stopped.\n"
