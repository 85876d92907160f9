"""Reads a table of inputs and targets, whatever program saved it."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import attrs

from aitai import ConfigError
from aitai_table.reading import delimited, objects
from aitai_table.reading.columns import Columns, Record, fold
from aitai_table.reading.encoding import decode

MAX_BYTES = 100 * 2**20
MAX_ROWS = 1_000_000
ZIP, OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@attrs.frozen
class Row:
    input: str
    target: str


@attrs.frozen
class Table:
    columns: Columns
    rows: tuple[Row, ...]
    skipped: Mapping[str, int]
    """How many rows were left out, by reason."""

    @property
    def labels(self) -> list[str]:
        return sorted({row.target for row in self.rows})


def read_table(
    path: Path, columns: Columns, *, encoding: str | None = None, sheet: str | None = None
) -> Table:
    try:
        return _collect(_records(path, columns, encoding, sheet), columns)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from error


def _records(
    path: Path, columns: Columns, encoding: str | None, sheet: str | None
) -> Iterator[Record]:
    with path.open("rb") as file:
        # A pipe has no size, so the length of what was read is checked too.
        if path.stat().st_size > MAX_BYTES or len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise ConfigError(f"It is over the limit of {MAX_BYTES >> 20} MB. Use fewer rows.")
    if data.startswith(OLD_OFFICE):
        raise ConfigError("This is an old or password-protected workbook. Save it as plain xlsx.")
    if data.startswith(ZIP):
        # openpyxl takes a quarter of a second to import.
        from aitai_table.reading import workbook

        return workbook.records(data, columns, sheet)
    if sheet:
        raise ConfigError("Only a workbook has sheets. Leave out --sheet.")
    text = decode(data, encoding)
    looks_like_json = re.match(r'\s*(\[\s*)?\{\s*"', text)
    if looks_like_json or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return objects.records(text, columns)
    return delimited.records(text, columns)


def _collect(records: Iterable[Record], columns: Columns) -> Table:
    rows: list[Row] = []
    skipped: collections.Counter[str] = collections.Counter()
    header = fold(columns.input), fold(columns.target)
    for number, record in enumerate(records, 1):
        if number > MAX_ROWS:
            raise ConfigError(f"It is over the limit of {MAX_ROWS:,} rows. Use fewer.")
        text, target = map(_clean, record)
        if not (text and target):
            skipped["no target" if text else "no input" if target else "empty"] += 1
        elif fold(target) == header[1] and fold(text) == header[0]:
            skipped["repeated header"] += 1
        else:
            rows.append(Row(text, target))
    if not rows:
        raise ConfigError(f"No row has both a {columns.input!r} and a {columns.target!r}.")
    return Table(columns, tuple(rows), dict(skipped))


def _clean(cell: str) -> str:
    text = cell.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    return unicodedata.normalize("NFC", text).strip().strip("\0\u200b").strip()
