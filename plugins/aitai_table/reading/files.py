"""A table's bytes, unpacked if the file is compressed."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from aitai import ConfigError

MAX_BYTES = 100 * 2**20
TOO_LARGE = f"It is over the limit of {MAX_BYTES >> 20} MB. Use fewer rows."
ZIP = b"PK\x03\x04"
UNREAD = {
    b"\xd0\xcf\x11\xe0": "This is an old or password-protected workbook. Save it as plain xlsx.",
    b"PAR1\x15": "This is a Parquet file. Save it as CSV or JSON Lines.",
    b"\x28\xb5\x2f\xfd": "This is compressed with Zstandard. Unpack it first.",
}


def read(path: Path) -> bytes:
    """What starts with `ZIP` after this is for the workbook reader."""
    if path.stat().st_size > MAX_BYTES:
        raise ConfigError(TOO_LARGE)
    with path.open("rb") as file:
        data = _bounded(file)
    for mark, unpack in UNPACKERS.items():
        if re.match(mark, data):
            try:
                data = _bounded(unpack(io.BytesIO(data)))
            except DAMAGED as error:
                raise ConfigError(
                    f"It cannot be unpacked ({error}). It may be damaged: save it again."
                ) from error
    for mark, refusal in UNREAD.items():
        if data.startswith(mark):
            raise ConfigError(refusal)
    return data


def _bounded(file: IO[bytes]) -> bytes:
    """Neither a pipe nor a compressed file says how much it holds."""
    if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise ConfigError(TOO_LARGE)
    return data


def _unzip(file: io.BytesIO) -> IO[bytes]:
    """The one file in an archive. A workbook is an archive too, and is left as it is."""
    archive = zipfile.ZipFile(file)
    names = [each for each in archive.namelist() if not re.search(r"/$|^__MACOSX/", each)]
    if "[Content_Types].xml" in names:
        return io.BytesIO(file.getvalue())
    if "content.xml" in names:
        raise ConfigError("This is an OpenDocument file. Save it as xlsx or CSV.")
    if len(names) != 1:
        raise ConfigError(f"The archive holds {len(names)} files. Unpack it, and name the table.")
    return archive.open(names[0])


UNPACKERS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh[1-9]1AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
    ZIP: _unzip,
}
# zipfile raises RuntimeError for a password, and for a method that it lacks.
DAMAGED = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
