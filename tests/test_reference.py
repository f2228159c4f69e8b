"""Real data, against the answers of lme4 and glmmTMB."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("area", ["gaussian", "laplace", "quadrature", "scale", "spiral", "structured"])
def test_reference_cases(shared, area):
    result = subprocess.run([sys.executable, shared / "reference" / "check.py", area], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
