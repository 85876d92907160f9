"""Turns a table's bytes into text."""

import re

import charset_normalizer
import structlog

from aitai import ConfigError

log = structlog.get_logger()

ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252", "utf_16_le", "utf_16_be"]
"""Given all its code pages, the library would take short French text for Central European."""
FIX = "Save it as UTF-8, or name its encoding, as in --encoding cp1251."


def decode(data: bytes, encoding: str | None) -> str:
    """The text, with plain line ends and no byte-order mark."""
    try:
        text = data.decode(encoding) if encoding else _guess(data)
    except (LookupError, UnicodeError) as error:
        raise ConfigError(f"It cannot be read as {encoding}: {error}. {FIX}") from None
    # Files that were joined end to end have a mark at the start of each part.
    return re.sub(r"\r\n?", "\n", text).replace("\ufeff", "")


def _guess(data: bytes) -> str:
    # A table has far more punctuation than the prose for which the default threshold is set.
    matches = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=1)
    if not matches:
        raise ConfigError(f"This is neither Unicode nor Western European Windows text. {FIX}")
    match = min(matches, key=lambda each: (each.encoding != "utf_8", each.encoding != "cp1252"))
    if match.encoding != "utf_8" and not match.bom:
        sample = re.search(r"[^\0-\x7f].{0,30}", str(match))
        log.warning(
            f"not UTF-8, so read as {match.encoding}; if the sample looks wrong, pass --encoding",
            sample=sample and sample[0],
        )
    return str(match)
