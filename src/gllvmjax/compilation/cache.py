"""Keep compiled programs on disk, so that a later process neither traces nor compiles them.

JAX's own cache would change its global settings, and still traces, which is half of the wait. A program holds shapes
and no data.
"""

import gzip
import hashlib
import io
import os
import pickle
import platform
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from itertools import starmap
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable
from platformdirs import user_cache_path

from gllvmjax.atomic import open_atomically

SETTING = "GLLVMJAX_CACHE"  # in the environment: a folder, or "off"
_DISABLED = ("off", "0", "false", "no")
_MOST_BYTES = 200e6
_SUFFIX = ".xla"
_KNOWN = ("gllvmjax", "jax", "jaxlib", "numpy", "builtins", "copyreg")
# Read on import, since an upgrade may replace the files under a running process.
_SOURCE = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))).digest()
_writer = ThreadPoolExecutor(1)


def kept_on_disk(key: Any, build: Callable[[], Sequence[Any]]) -> Sequence[Any]:
    """The programs that `build` compiles. The key holds all that they depend on, but for this code and machine."""
    setting = os.environ.get(SETTING)
    if str(setting).lower() in _DISABLED or _uses_jax_cache() or (name := _name_of(key)) is None:
        return build()
    path = Path(setting or user_cache_path("gllvmjax", appauthor=False), name + _SUFFIX).expanduser().absolute()
    with suppress(Exception):  # whatever is wrong with the file, compiling mends it
        return _read(path)
    programs = build()
    _writer.submit(_write, path, programs)  # if that fails, as on a full disk, the next process compiles
    return programs


def _uses_jax_cache() -> bool:
    """A program that JAX has loaded from its own persistent cache cannot be serialised again."""
    return bool(jax.config.values["jax_enable_compilation_cache"] and jax.config.values["jax_compilation_cache_dir"])


class _KnownCodeOnly(pickle.Pickler):
    """A class is pickled as its name, which would not show a change to a user's own family."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and value.__module__.partition(".")[0] not in _KNOWN:
            raise pickle.PicklingError
        return NotImplemented


def _name_of(key: Any) -> str | None:
    pickler = _KnownCodeOnly(pickled := io.BytesIO())
    pickler.fast = True  # or equal keys would differ by which of their parts are one object
    try:
        pickler.dump(key)
    except (pickle.PicklingError, TypeError, AttributeError):  # the last two for a module, and a local function
        return None
    return hashlib.sha256(_SOURCE + _machine() + pickled.getvalue()).hexdigest()


def _read(path: Path) -> list[Any]:
    pickled = gzip.decompress(path.read_bytes())  # gzip checks its own sum
    if b"lapack_" in pickled:
        _load_lapack()
    path.touch()
    load = partial(serialize_executable.deserialize_and_load, execution_devices=jax.devices()[:1])
    return list(starmap(load, pickle.loads(pickled)))


def _write(path: Path, programs: Sequence[Any]) -> None:
    """A program that calls back into Python cannot be serialised, and is not kept."""
    packed = gzip.compress(pickle.dumps([serialize_executable.serialize(program) for program in programs]), 1)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open_atomically(path) as file:
        file.write(packed)
    room = _MOST_BYTES
    for status, other in sorted(
        ((own.stat(), own) for own in path.parent.glob("*" + _SUFFIX)), key=lambda own: -own[0].st_mtime
    ):
        if (room := room - status.st_size) < 0:
            other.unlink()


@cache
def _machine() -> bytes:
    """Machine code suits one processor, and a home folder may be shared by many."""
    simd, device = np.show_config("dicts").get("SIMD Extensions"), jax.devices()[0]
    found = (
        jax.__version__,
        jax.lib.__version__,
        os.environ.get("XLA_FLAGS"),
        platform.uname()[:5],
        simd,
        device.device_kind,
    )
    return repr(found).encode()


@cache
def _load_lapack() -> None:
    """JAX finds LAPACK's routines when it first lowers a call to one. A program that is only loaded would crash."""
    jax.jit(jax.lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((2, 2), np.float32))
