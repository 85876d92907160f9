"""Reads text and TOML as editors really save them."""

import re
import tomllib
import unicodedata
from typing import Any

import chardet

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
MAX_TOML_BYTES = 64 * 1024
MAX_TOML_DEPTH = 16

_STRING_OR_COMMENT = re.compile(
    r'(?s:"""(?:[^\\]|\\.)*?(?:"{3,5}|\\?\Z))'
    r"|(?s:'''.*?(?:'{3,5}|\Z))"
    r'|"(?:[^"\\\n]|\\.)*"?|\'[^\'\n]*\'?|#.*'
)


class TextError(ValueError):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def decode(data: bytes) -> str:
    """The text of a file in any encoding that editors save TOML in, with plain line ends."""
    if not (encoding := chardet.detect(data, include_encodings=ENCODINGS)["encoding"]):
        raise TextError("This is not text, or it has control characters. Save it as plain UTF-8.")
    try:
        text = data.decode(encoding)
    except UnicodeError:
        raise TextError("This is not UTF-8 text. Save the file as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text)


def _stray(line: str) -> str:
    """Pasted text brings code fences, and spaces and quotes that only look right."""
    if line.lstrip().startswith("```"):
        return " The line is a Markdown code fence: remove it, and the one that closes it."
    for each in line:
        if not each.isascii():
            name = unicodedata.name(each, ascii(each)).lower()
            return f" The line has a {name}: type it again with plain spaces and quotes."
    return ""


def parse_toml(data: bytes) -> dict[str, Any]:
    if len(data) > MAX_TOML_BYTES:
        raise TextError(f"The file is over the limit of {MAX_TOML_BYTES:,} bytes. Shorten it.")
    text = decode(data)
    too_deep = f"Keys or values nest over {MAX_TOML_DEPTH} deep. Flatten them."
    # tomllib's time and memory grow with the square of a dotted key's length, so look first.
    bare = _STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text).split("\n")
    for number, line in enumerate(bare, 1):
        for key in re.split(r"[=,]", line):
            if key.count(".") > MAX_TOML_DEPTH:
                raise TextError(too_deep, number)
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise TextError(too_deep) from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        number = int(place[1]) if place else 0
        hint = _stray(bare[number - 1]) if number else ""
        raise TextError(f"This is not valid TOML: {error}.{hint}", number or None) from error
    level: list[Any] = [table]
    for _ in range(MAX_TOML_DEPTH + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
    if level:
        raise TextError(too_deep)
    return table
