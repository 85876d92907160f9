"""Turns a table's bytes into text."""

import contextlib
import functools
import io
import re
import tempfile
from collections.abc import Iterator
from typing import IO

import chardet
import structlog

from aitai import ConfigError
from aitai_table.reading.files import MAX_BYTES

log = structlog.get_logger()

CERTAIN = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be"]
ENCODINGS = [*CERTAIN, *(f"cp125{n}" for n in range(7)), "cp932", "gb18030", "cp949"]
"""What spreadsheets save. Among all code pages, a few accents often fit a rare one best."""
PIECE = 2**20

detect = functools.partial(
    chardet.detect, max_bytes=MAX_BYTES, include_encodings=ENCODINGS, compat_names=False
)


@contextlib.contextmanager
def decoded(file: IO[bytes], encoding: str | None) -> Iterator[IO[str]]:
    """The text, with plain line ends and no byte-order mark, in a file of its own."""
    if not (name := encoding or detect(file.read(MAX_BYTES))["encoding"]):
        raise ConfigError(
            "It is not text, or it has many control characters. If it is text, name its encoding, "
            "as in --encoding utf-8."
        )
    doubted = not (encoding or name in CERTAIN)
    file.seek(0)
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="\n") as text:
        try:
            pieces = io.TextIOWrapper(file, name)
            while piece := pieces.read(PIECE):
                if doubted and (sample := re.search(r"[^\0-\x7f].{0,30}", piece)):
                    doubted, advice = False, "if the sample looks wrong, pass --encoding"
                    log.warning(f"not UTF-8, so read as {name}; {advice}", sample=sample[0])
                # Files that were joined end to end have a mark at the start of each part.
                text.write(piece.replace("\ufeff", ""))
        except (LookupError, UnicodeError) as error:
            raise ConfigError(
                f"It cannot be read as {name} text ({error}). Name its encoding, as in "
                "--encoding cp1251, or save it again as UTF-8."
            ) from None
        text.seek(0)
        yield text
