"""Turns a table's bytes into text, and refuses to guess where a guess would garble it."""

import codecs
import re

import structlog

from aitai import ConfigError

log = structlog.get_logger()

# UTF-32's little-endian mark begins with UTF-16's, so it goes first.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
SAMPLE = 2**20
FIX = "Save it as UTF-8, or name its encoding, as in --encoding cp1251."


def decode(data: bytes, encoding: str | None) -> str:
    """The text, with plain line ends and no byte-order mark."""
    encoding = encoding or _detect(data)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise ConfigError(f"There is no text encoding named {encoding!r}. {FIX}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"Line {line} is not {encoding} text. {FIX}") from None
    if re.search(r"[\0-\x08]", text[: text.find("\n") + 1 or None]):
        raise ConfigError("This is not a text file. Save the table as CSV, JSON Lines or xlsx.")
    # Files that were joined end to end have a mark at the start of each part.
    return re.sub(r"\r\n?", "\n", text).replace("\ufeff", "")


def _detect(data: bytes) -> str:
    for mark, encoding in MARKS.items():
        if data.startswith(mark):
            return encoding
    even, odd = data[0:200:2].count(0), data[1:200:2].count(0)
    if min(even, odd) * 4 < max(even, odd) and even + odd > 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    # What is left after dropping the bad bytes shows whether any of it was meant as UTF-8.
    kept = data.decode("utf-8", "ignore")
    bad = len(data) - len(kept.encode())
    if not bad or len(kept) - len(kept.encode("ascii", "ignore")) >= bad / 2 or b"\0" in data[:20]:
        return "utf-8"
    # Western text has an accent here and there. Cyrillic, Greek and Asian text has runs of them.
    runs = [len(each) for each in re.findall(rb"[\x80-\xff]+", data[:SAMPLE])]
    if sum(each for each in runs if each > 3) > sum(runs) / 3:
        raise ConfigError(f"This is neither UTF-8 nor Western European Windows text. {FIX}")
    log.warning("not UTF-8, so read as Windows-1252; if accents look wrong, pass --encoding")
    return "cp1252"
