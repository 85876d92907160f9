"""A table's bytes, unpacked if the file is compressed."""

import bz2
import contextlib
import gzip
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from aitai import ConfigError

MAX_BYTES = 100 * 2**20
"""Of a table that is held in memory."""
MAX_STREAMED_BYTES = 10_000 * 2**20
ZIP, PARQUET = b"PK\x03\x04", b"PAR1\x15"
UNREAD = {
    b"\xd0\xcf\x11\xe0": "This is an old or password-protected workbook. Save it as plain xlsx.",
    b"\x28\xb5\x2f\xfd": "This is compressed with Zstandard. Unpack it first.",
}


@contextlib.contextmanager
def opened(path: Path, limit: int) -> Iterator[IO[bytes]]:
    """A file that can seek. What starts with `ZIP` after this is for the workbook reader."""
    require_within(path.stat().st_size, limit)
    with contextlib.ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        if not path.is_file():
            file = stack.enter_context(_copied(file, limit))
        for mark, unpack in UNPACKERS.items():
            try:
                if re.match(mark, start(file)) and (inner := unpack(file)):
                    file = stack.enter_context(_copied(inner, limit))
            except DAMAGED as error:
                raise ConfigError(
                    f"It cannot be unpacked ({error}). It may be damaged: save it again."
                ) from error
        for mark, refusal in UNREAD.items():
            if start(file).startswith(mark):
                raise ConfigError(refusal)
        yield file


def start(file: IO[bytes]) -> bytes:
    file.seek(0)
    first = file.read(16)
    file.seek(0)
    return first


def require_within(size: int, limit: int) -> None:
    if size > limit:
        raise ConfigError(f"It is over the limit of {limit >> 20:,} MB. Use fewer rows.")


@contextlib.contextmanager
def _copied(source: IO[bytes], limit: int) -> Iterator[IO[bytes]]:
    """Neither a pipe nor a compressed file says how much it holds."""
    with tempfile.TemporaryFile() as copy:
        while piece := source.read(2**20):
            copy.write(piece)
            require_within(copy.tell(), limit)
        yield copy


def _unzip(file: IO[bytes]) -> IO[bytes] | None:
    """The one file in an archive. A workbook is an archive too, and is left as it is."""
    archive = zipfile.ZipFile(file)
    names = [each for each in archive.namelist() if not re.search(r"/$|^__MACOSX/", each)]
    if "[Content_Types].xml" in names:
        return None
    if "content.xml" in names:
        raise ConfigError("This is an OpenDocument file. Save it as xlsx or CSV.")
    if len(names) != 1:
        raise ConfigError(f"The archive holds {len(names)} files. Unpack it, and name the table.")
    return archive.open(names[0])


UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh[1-9]1AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
    ZIP: _unzip,
}
# zipfile raises RuntimeError for a password, and for a method that it lacks.
DAMAGED = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
