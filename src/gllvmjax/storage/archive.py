"""A zip file with one JSON manifest, and the bytes of each array that it names."""

import json
import lzma
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from gllvmjax.atomic import open_atomically
from gllvmjax.errors import DataError
from gllvmjax.storage.schema import RecordType
from gllvmjax.storage.values import Decoder, Encoder

FORMAT, FORMAT_VERSION = "gllvmjax fit", 2
MANIFEST = "fit.json"
_MANIFEST_GROWTH = 20  # bytes of Python's objects, for one of JSON
# What the libraries raise for bytes or entries that are not what was written.
DAMAGE = (BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)
DAMAGE_OF_ENTRIES = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, SyntaxError)


def write_archive(path: str | PathLike[str], sections: Mapping[str, Any], records: Mapping[str, RecordType]) -> None:
    encode = Encoder(records)
    manifest = {"format": FORMAT, "version": FORMAT_VERSION, "written_by": version("gllvmjax")}
    manifest |= {name: {key: encode(value) for key, value in own.items()} for name, own in sections.items()}
    with open_atomically(path) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(MANIFEST, json.dumps(manifest, allow_nan=False))
        for number, array in enumerate(encode.arrays):
            archive.writestr(f"arrays/{number}", array.tobytes())


class Archive:
    def __init__(self, file: ZipFile, path: Path, records: Mapping[str, RecordType], limit_gb: float) -> None:
        if MANIFEST not in file.namelist():
            raise DataError(f"{path} is not a saved fit. gj.load opens what fit.save wrote, and gj.read opens data.")
        size = sum(own.file_size * (_MANIFEST_GROWTH if own.filename == MANIFEST else 2) for own in file.infolist())
        if size > limit_gb * 1e9:
            raise DataError(
                f"{path} would need about {size / 1e9:,.1f} GB of memory, and the limit is {limit_gb:g} GB. "
                "On a larger machine, raise max_memory_gb."
            )
        if name := file.testzip():
            raise BadZipFile(f"the checksum of {name} is wrong")
        self._file, self._unread = file, set(file.namelist())
        self._manifest = json.loads(self._read(MANIFEST))
        if self._manifest["format"] != FORMAT:
            raise ValueError("it is in another format")
        self.version, self.written_by = self._manifest["version"], str(self._manifest["written_by"])
        if self.version > FORMAT_VERSION:
            raise DataError(
                f"{path} is in version {self.version} of the format, from gllvmjax {self.written_by}. "
                f"This release reads up to version {FORMAT_VERSION}. Upgrade gllvmjax to open it."
            )
        self._decode = Decoder(records, lambda number: self._read(f"arrays/{number}"))

    def section(self, name: str) -> dict[str, Any]:
        return {key: self._decode(value) for key, value in self._manifest[name].items()}

    def _read(self, name: str) -> bytes:
        """Once, and no further than its stated size, so that the limit on memory holds."""
        if name not in self._unread and name not in self._file.namelist():  # the list of members has no checksum
            raise BadZipFile(f"{name} is missing")
        self._unread.remove(name)
        with self._file.open(name) as member:
            return member.read(self._file.getinfo(name).file_size + 1)


@contextmanager
def open_archive(path: str | PathLike[str], records: Mapping[str, RecordType], limit_gb: float) -> Iterator[Archive]:
    """Whatever goes wrong while it is open is reported as damage."""
    path = Path(path).expanduser()
    with path.open("rb") as file:
        try:
            with ZipFile(file) as opened:
                yield Archive(opened, path, records, limit_gb)
        except DataError:
            raise
        except (*DAMAGE, *DAMAGE_OF_ENTRIES) as error:
            raise DataError(f"{path} is damaged, or is not a saved fit ({type(error).__name__}: {error}).") from error
