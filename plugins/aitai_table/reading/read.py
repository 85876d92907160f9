"""Reads a table of inputs and targets, whatever program saved it."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import attrs
import structlog

from aitai import ConfigError
from aitai_table.reading import delimited, files, objects
from aitai_table.reading.columns import Columns, Record, fold
from aitai_table.reading.encoding import decode

log = structlog.get_logger()

JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}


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
    data = files.read(path)
    if data.startswith(files.ZIP):
        # openpyxl takes a quarter of a second to import.
        from aitai_table.reading import workbook

        return workbook.records(data, columns, sheet)
    if sheet:
        raise ConfigError("Only a workbook has sheets. Leave out --sheet.")
    text = decode(data, encoding)
    looks_like_json = re.match(r'\s*(\[\s*)?\{\s*"', text)
    if looks_like_json or path.suffix.lower() in JSON_SUFFIXES:
        return objects.records(text, columns)
    return delimited.records(text, columns)


def _collect(records: Iterable[Record], columns: Columns) -> Table:
    rows: list[Row] = []
    skipped: collections.Counter[str] = collections.Counter()
    header = fold(columns.input), fold(columns.target)
    for record in records:
        text, target = map(_clean, record)
        if not (text and target):
            skipped["no target" if text else "no input" if target else "empty"] += 1
        elif fold(target) == header[1] and fold(text) == header[0]:
            skipped["repeated header"] += 1
        else:
            rows.append(Row(text, target))
    if not rows and len(reasons := skipped.keys() & {"no input", "no target"}) == 1:
        empty = columns.input if "no input" in reasons else columns.target
        raise ConfigError(f"The column {empty!r} is empty in every row. Is it the right one?")
    if not rows:
        raise ConfigError(f"No row has both a {columns.input!r} and a {columns.target!r}.")
    return Table(columns, _join_whole_numbers(rows), dict(skipped))


def _join_whole_numbers(rows: list[Row]) -> tuple[Row, ...]:
    """pandas writes 1 as 1.0 once a column has a gap, so joined files have both spellings."""
    targets = {row.target for row in rows}
    decimals = (re.fullmatch(r"(-?[0-9]+)\.0+", each) for each in sorted(targets))
    whole = {each[0]: each[1] for each in decimals if each and each[1] in targets}
    if whole:
        decimal, number = next(iter(whole.items()))
        log.warning(f"targets such as {decimal} and {number} are read as the same number")
    return tuple(Row(r.input, whole[r.target]) if r.target in whole else r for r in rows)


def _clean(cell: str) -> str:
    text = cell.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    return unicodedata.normalize("NFC", text).strip().strip("\0\u200b").strip()
