"""Compiled programs are kept on disk, shared between similar data, and never change an answer."""

import json
import os
import subprocess
import sys

import pytest

from gllvmjax.compilation import cache
from gllvmjax.families.categories import Binomial
from gllvmjax.families.counts import Poisson

SCRIPT = """
import json, sys, jax, pandas as pd, gllvmjax as gj
compiled = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: compiled.append("backend_compile" in name))
survey = pd.read_csv("fixtures/community.csv").filter(like="sp").iloc[: int(sys.argv[1]), : int(sys.argv[2])]
counts = gj.gllvm(survey, family="poisson", num_lv=1, integration="laplace", control=gj.Control(n_starts=1))
measures = gj.fit("traits(boldness, activity) ~ dep(1 | individual)", pd.read_csv("fixtures/syndromes.csv"))
print(json.dumps([sum(compiled), counts.llf, measures.llf]))
"""


def test_a_later_process_compiles_nothing_and_survives_damage(root, tmp_path):
    def run(n_sites, n_species):
        command, environment = (
            [sys.executable, "-c", SCRIPT, str(n_sites), str(n_species)],
            {cache.SETTING: str(tmp_path)},
        )
        return json.loads(
            subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True, check=True).stdout
        )

    n_compiled, *first = run(30, 11)
    assert n_compiled > 0
    assert run(27, 10)[0] == 0
    largest = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    damaged = bytearray(largest.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    largest.write_bytes(damaged)
    n_mended, *again = run(30, 11)
    assert 0 < n_mended < n_compiled
    assert again == first


def test_a_key_holds_what_a_family_does_not_print():
    class Mine(Poisson):
        pass

    assert repr(Binomial(binary=True)) == repr(Binomial())
    assert cache._name_of(Binomial(binary=True)) != cache._name_of(Binomial())
    assert cache._name_of(Mine()) is None


@pytest.mark.parametrize("setting", ["off", "file/in/the/way"])
def test_without_a_folder_programs_are_only_built(setting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setenv(cache.SETTING, setting)
    assert cache.kept_on_disk("key", list) == []
    cache._writer.submit(list).result()
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
