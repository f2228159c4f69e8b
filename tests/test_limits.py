"""Input past a stated limit is refused quickly, under a cap on memory."""

import json
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is set through /proc")
def test_each_limit_refuses_within_seconds_and_a_gigabyte(root, tmp_path):
    script = root / "tests" / "support" / "refusals.py"
    result = subprocess.run([sys.executable, "-P", script, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    met = json.loads(result.stdout)
    assert "from 1 to 30" in met.pop("degree")[0]
    assert len(met) == 17
    assert {name: own for name, own in met.items() if "limit" not in own[0] or own[1] > 5} == {}
