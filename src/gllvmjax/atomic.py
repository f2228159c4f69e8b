"""Write a file completely or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file beside `path`, which replaces `path` once the block has finished without an error."""
    target = Path(path).expanduser().resolve()
    require_writable(target)
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def require_writable(path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no directory {path.parent}.")
    if path.exists() and not path.is_file():
        raise OSError(f"Cannot write {path}: it is a directory or a device. Give the name of a file.")
    # A rename needs no permission on the file that it replaces, so that permission is checked here.
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the file is read-only. Choose another name.")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the directory is read-only.")
