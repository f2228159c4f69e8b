"""The solvers' stacks of matrices, against NumPy."""

import subprocess
import sys

import numpy as np
import pytest

from gllvmjax.compilation.programs import call
from gllvmjax.linalg import solve

IN_THREADS = """
import os
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from gllvmjax.compilation.programs import compiled
from gllvmjax.linalg import solve

stack = np.tile(2 * np.eye(30), (400, 1, 1))
program = compiled(lambda _, stack: solve(stack @ stack, stack)[1], None, stack, keep=False)
with ThreadPoolExecutor(2 * os.cpu_count()) as pool:
    print(np.mean(list(pool.map(lambda _: np.array(program(stack)), range(100)))))
"""


def solved(_, matrices, right):
    return solve(matrices, right)


@pytest.mark.parametrize(("stack", "size"), [((), 70), ((3,), 5), ((40,), 1), ((40,), 12), ((7, 30), 13), ((3,), 60)])
def test_stacks_of_any_size_are_solved(stack, size):
    roots, right = np.random.default_rng(0).normal(size=(2, *stack, size, size))
    matrices = roots @ roots.mT + np.eye(size)
    solution, log_det = call(solved, None, matrices, right)
    np.testing.assert_allclose(solution, np.linalg.solve(matrices, right), atol=1e-11)
    np.testing.assert_allclose(log_det, np.linalg.slogdet(matrices)[1], atol=1e-11)


def test_more_threads_than_cores_can_solve_large_stacks_at_once():
    printed = subprocess.check_output([sys.executable, "-c", IN_THREADS], timeout=120)
    assert float(printed) == pytest.approx(30 * np.log(4))
