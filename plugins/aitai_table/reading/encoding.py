"""Turns a table's bytes into text."""

import re

import chardet
import structlog

from aitai import ConfigError

log = structlog.get_logger()

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be"]
GUESSES = [*UNICODE, "cp1252"]
"""A table often has too few accents to tell code pages apart: café would be read as Cyrillic."""


def decode(data: bytes, encoding: str | None) -> str:
    """The text, with plain line ends and no byte-order mark."""
    name = encoding or _detect(data)
    try:
        text = data.decode(name)
    except (LookupError, UnicodeError) as error:
        raise ConfigError(
            f"It cannot be read as {name} text ({error}). Save it as UTF-8, or name its encoding, "
            "as in --encoding cp1251."
        ) from None
    if not (encoding or name in UNICODE) and (sample := re.search(r"[^\0-\x7f].{0,30}", text)):
        log.warning(
            f"not UTF-8, so read as {name}; if the sample looks wrong, pass --encoding",
            sample=sample[0],
        )
    # Files that were joined end to end have a mark at the start of each part.
    return re.sub(r"\r\n?", "\n", text).replace("\ufeff", "")


def _detect(data: bytes) -> str:
    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=GUESSES, compat_names=False
    )
    return found["encoding"] or "utf-8"
