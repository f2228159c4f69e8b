"""Run a task on many random streams, through joblib. The numbers do not depend on the workers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypedDict, TypeVar

import numpy as np

from gllvmjax.control import require_count
from gllvmjax.errors import DataError
from gllvmjax.notifications import capture_warnings, emit_warning
from gllvmjax.progress import create_progress_bar
from gllvmjax.threads import single_threaded_blas

Result = TypeVar("Result")
_BATCHES = 40  # each one sends the task to a worker


class ReplicateOptions(TypedDict, total=False):
    seed: int  # 0 by default
    n_jobs: int | None  # workers. By default, as joblib is configured: one, or those of its back end
    progress: bool | None  # whether to show a progress bar. By default, as in Control


def generators(n: int, seed: int | None) -> list[np.random.Generator]:
    """A stream for each replicate, so that its numbers do not depend on the others."""
    require_count("seed", 0 if seed is None else seed, least=0)
    return [np.random.default_rng(child) for child in np.random.SeedSequence(seed).spawn(n)]


def replicate(
    task: Callable[[np.random.Generator], Result | None], n: int, label: str, seed: int, n_jobs: int | None, shown: bool
) -> list[Result]:
    """The results, in order, of the replicates that did not fail. A task fails by returning None."""
    from joblib import Parallel, delayed  # slow to import, and a fit does not need it

    streams, size = generators(n, seed), -(-n // _BATCHES)
    # Not as an argument: Dask would scatter that, and lose it with a worker.
    jobs = (delayed(partial(_run_batch, task, streams[start : start + size]))() for start in range(0, n, size))
    found: list[Result] = []
    with create_progress_bar(label, shown, total=n, unit="fit") as bar:
        for batch in Parallel(n_jobs, return_as="generator", batch_size=1)(jobs):
            found += [result for result in batch if result is not None]
            bar.update(len(batch))
            if not bar.disable and (failed := bar.n - len(found)):
                bar.set_postfix(failed=failed)
    if len(found) < min(n, 2):
        raise RuntimeError(f"{n - len(found)} of {n} refits did not converge. See health().")
    if len(found) < n:
        emit_warning(f"{n - len(found)} of {n} refits did not converge, and are left out.")
    return found


def _run_batch(
    task: Callable[[np.random.Generator], Result], streams: Sequence[np.random.Generator]
) -> list[Result | None]:
    with single_threaded_blas(), capture_warnings(), np.errstate(all="ignore"):
        return [attempt(partial(task, rng)) for rng in streams]


def attempt(work: Callable[[], Result]) -> Result | None:
    """None if simulated data defeat it."""
    try:
        return work()
    except (DataError, np.linalg.LinAlgError):
        return None
