"""Process-wide settings that a call changes temporarily, and restores even if calls overlap in several threads.

Between calls OpenBLAS's workers spin, and take the cores that the compiled likelihood needs. That
makes a fit up to twice as slow, so fits run BLAS on one thread and then restore the user's setting.
That holds for a large border too. Two threads would save a fifth of such a fit, but on a busy
machine they make it twenty times as slow.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

# Held around third-party code that needs a temporary matplotlib setting or warning filter.
GLOBAL_STATE_LOCK = RLock()
_CONTROLLER, _BLAS_LOCK = ThreadpoolController(), RLock()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """One thread at a time sets and restores the limit. A call that overlaps it runs under the current setting."""
    with ExitStack() as stack:
        if _BLAS_LOCK.acquire(blocking=False):
            stack.callback(_BLAS_LOCK.release)
            stack.enter_context(_CONTROLLER.limit(limits=1, user_api="blas"))
        yield
