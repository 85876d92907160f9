"""Turns a table's bytes into text."""

import codecs
import contextlib
import io
import re
import tempfile
from collections.abc import Iterator
from typing import IO

import chardet
import structlog

from aitai import ConfigError
from aitai_table.reading.files import start

log = structlog.get_logger()

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be"]
GUESSES = [*UNICODE, "cp1252"]
"""A table often has too few accents to tell code pages apart: café would be read as Cyrillic."""
PIECE = 2**20


@contextlib.contextmanager
def decoded(file: IO[bytes], encoding: str | None) -> Iterator[IO[str]]:
    """The text, with plain line ends and no byte-order mark, in a file of its own."""
    name = encoding or _detect(file)
    doubted = not (encoding or name in UNICODE)
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="\n") as text:
        try:
            pieces = io.TextIOWrapper(file, _with_byte_order(name, start(file)))
            while piece := pieces.read(PIECE):
                if doubted and (sample := re.search(r"[^\0-\x7f].{0,30}", piece)):
                    doubted, advice = False, "if the sample looks wrong, pass --encoding"
                    log.warning(f"not UTF-8, so read as {name}; {advice}", sample=sample[0])
                # Files that were joined end to end have a mark at the start of each part.
                text.write(piece.replace("\ufeff", ""))
        except (LookupError, UnicodeError) as error:
            raise ConfigError(
                f"It cannot be read as {name} text ({error}). Save it as UTF-8, or name its "
                "encoding, as in --encoding cp1251."
            ) from None
        text.seek(0)
        yield text


def _with_byte_order(name: str, first: bytes) -> str:
    """Python reads a stream of UTF-16 or UTF-32 only if a mark or the name gives its order."""
    name, marks = codecs.lookup(name).name, (codecs.BOM_LE, codecs.BOM_BE, codecs.BOM_UTF32_BE)
    return f"{name}-le" if name in ("utf-16", "utf-32") and not first.startswith(marks) else name


def _detect(file: IO[bytes]) -> str:
    """By the first piece that is not plain ASCII, and the next."""
    while (piece := file.read(PIECE)) and piece.isascii() and b"\0" not in piece:
        pass
    sample = piece + file.read(PIECE)
    found = chardet.detect(
        sample, max_bytes=2 * PIECE, include_encodings=GUESSES, compat_names=False
    )
    return found["encoding"] if piece and found["encoding"] else "utf-8"
