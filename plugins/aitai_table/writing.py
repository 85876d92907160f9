"""Writes a table with its predictions, a row at a time."""

import collections
import contextlib
import csv
import datetime
import decimal
import errno
import functools
import io
import itertools
import json
import math
import os
import pickle
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import attrs
import structlog

from aitai import ConfigError
from aitai.cli.output import is_stream, open_output, require_free
from aitai_table.model import Prediction
from aitai_table.reading.columns import Record, Typed

log = structlog.get_logger()

FORMS = (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx")
SHEET_ROWS, CELL_CHARACTERS = 2**20 - 1, 32_767
FORMULA = re.compile(r"\s*[=+\-@]\s*\S")
NUMBER = re.compile(r"\s*[+-]?[\d.,]+([eE][+-]?\d+)?%?\s*")

Labelled = tuple[Record, Prediction]
Cells = dict[str, Any]


def form_of(out: Path, data: Path | None, model: Path) -> str:
    """The format that a file's name asks for. A file that must not be replaced is refused."""
    form = out.suffix.lower().replace("ndjson", "jsonl")
    if is_stream(out) and not out.is_dir():
        return form if form in FORMS else ".csv"
    if out.is_dir() or form not in FORMS:
        raise ConfigError(f"--out must be a file whose name ends in {', '.join(FORMS)}.")
    if out.exists():
        if data and data.exists() and out.samefile(data):
            raise ConfigError(f"{out} is the table that is read. Give another --out.")
        require_free(out)
        if out.resolve().is_relative_to(model.resolve()) and form.startswith(".json"):
            raise ConfigError(f"{out} may be part of the model. Give another --out.")
    return form


def opened(out: Path | None) -> contextlib.AbstractContextManager[IO[bytes]]:
    return open_output(out) if out else contextlib.nullcontext(sys.stdout.buffer)


@attrs.define
class Spool:
    """A table that has been read, in a temporary file."""

    file: IO[bytes]
    rows: int = 0
    names: dict[str, None] = attrs.Factory(dict)
    """Every column that some row has, in order."""
    schema: Any = None
    """The columns' types, if the table was Parquet."""

    def records(self) -> Iterator[Record]:
        self.file.seek(0)
        return (pickle.load(self.file) for _ in range(self.rows))


@contextlib.contextmanager
def spooled(records: Iterable[Record], form: str) -> Iterator[Spool]:
    with tempfile.TemporaryFile() as file:
        table = Spool(file)
        for wanted, header, cells in (each for each in records if each.cells):
            # A cell beyond the header has a column with no name, unless it is empty.
            width = max(len(header), *(i for i, each in enumerate(cells, 1) if each != ""), 0)
            names = _names((*header, *[""] * (width - len(header))))
            pickle.dump(Record(wanted, names, cells), file)
            table.rows, table.schema = table.rows + 1, getattr(header, "schema", None)
            table.names |= dict.fromkeys(names)
            if form == ".xlsx":
                _require_room(table.rows, cells)
        if not table.rows:
            raise ConfigError("The table has no rows.")
        if taken := [name for name in Prediction._fields if f"{name}.1" in table.names]:
            log.warning(f"the table's own column {taken[0]} is kept as {taken[0]}.1")
        yield table


def _require_room(rows: int, cells: Sequence[object]) -> None:
    if rows > SHEET_ROWS or any(isinstance(c, str) and len(c) > CELL_CHARACTERS for c in cells):
        raise ConfigError(
            f"Row {rows:,} does not fit in a workbook, which holds {SHEET_ROWS:,} rows, and "
            f"{CELL_CHARACTERS:,} characters in a cell. Choose another format for --out."
        )


@functools.lru_cache(64)
def _names(header: tuple[str, ...]) -> tuple[str, ...]:
    """A name that is taken gets a number, as in pandas."""
    uses, names = collections.Counter(Prediction._fields), []
    for name in map(str, header):
        while uses[name]:
            uses[name] += 1
            name = f"{name}.{uses[name] - 1}"
        uses[name] += 1
        names.append(name)
    return tuple(names)


def rounded(said: Prediction) -> Prediction:
    return Prediction(said.prediction, said.confidence and round(said.confidence, 4))


def write(file: IO[bytes], form: str, table: Spool, labelled: Iterable[Labelled]) -> None:
    names = [*table.names, *Prediction._fields]
    rows = (
        dict(zip(record.header, record.cells, strict=False)) | rounded(said)._asdict()
        for record, said in labelled
    )
    if form == ".parquet":
        _parquet(file, names, rows, table.schema)
    elif form == ".xlsx":
        _workbook(file, names, rows)
    else:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        try:
            (_json if form.startswith(".json") else _delimited)(text, form, names, rows)
        finally:
            text.detach()


def _grid(names: list[str], rows: Iterable[Cells]) -> Iterator[Sequence[object]]:
    yield names
    yield from ([row.get(name) for name in names] for row in rows)


def _delimited(file: IO[str], form: str, names: list[str], rows: Iterable[Cells]) -> None:
    """A spreadsheet would run a cell that starts like a formula, so it gets an apostrophe."""
    writer = csv.writer(file, delimiter="\t" if form == ".tsv" else ",")
    for cells in _grid(names, rows):
        texts = map(_text, cells)
        writer.writerow("'" * bool(FORMULA.match(t) and not NUMBER.fullmatch(t)) + t for t in texts)


def _json(file: IO[str], form: str, names: list[str], rows: Iterable[Cells]) -> None:
    first, between, last = ("[\n", ",\n", "\n]\n") if form == ".json" else ("", "\n", "\n")
    for number, row in enumerate(rows):
        file.write((between if number else first) + _dumps(row))
    file.write(last)


def _workbook(file: IO[bytes], names: list[str], rows: Iterable[Cells]) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.writer.excel import ExcelWriter

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(given: object) -> object:
        value = _value(given)
        is_time = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
        # Excel keeps 15 digits of a number, and no time zone.
        is_number = isinstance(value, int | float | decimal.Decimal) and -1e15 < value < 1e15
        if value is None or is_number or (is_time and not getattr(value, "tzinfo", None)):
            return value
        text = ILLEGAL_CHARACTERS_RE.sub(lambda c: f"_x{ord(c[0]):04X}_", _encodable(given))
        made = openpyxl.cell.WriteOnlyCell(sheet, text)
        made.data_type = "s"
        return made

    # On a full disk, what openpyxl leaves open would fail again when it is collected.
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        try:
            for cells in _grid(names, rows):
                sheet.append(list(map(cell, cells)))
            sheet.close()
            _require_whole(Path(sheet._writer.out))
            ExcelWriter(book, archive).save()
        except Exception as error:
            # The sheet is built in the temporary folder by lxml, which only names the error.
            if code := getattr(errno, str(error).removeprefix("IO_"), None):
                raise OSError(code, os.strerror(code), tempfile.gettempdir()) from error
            raise
        finally:
            with contextlib.suppress(Exception):
                sheet.close()


def _require_whole(sheet: Path) -> None:
    """lxml says nothing if the disk has no room for the last of a file."""
    with sheet.open("rb") as file:
        file.seek(max(sheet.stat().st_size - 20, 0))
        if not file.read().endswith(b"</worksheet>"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(sheet.parent))


def _parquet(file: IO[bytes], names: list[str], rows: Iterable[Cells], own: Any) -> None:
    """Columns that came from Parquet keep their types. Any others are text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = [*(own.types if own else [pa.string()] * (len(names) - 2)), pa.string(), pa.float64()]
    schema, rows = pa.schema(list(zip(names, types, strict=True))), iter(rows)
    with pq.ParquetWriter(file, schema) as writer:
        while batch := list(itertools.islice(rows, 10_000)):
            for row in batch if not own else ():
                row.update({k: _encodable(row[k]) for k in names[:-1] if row.get(k) is not None})
            writer.write_batch(pa.RecordBatch.from_pylist(batch, schema))


def _text(value: object) -> str:
    if value is None:
        return ""
    return _dumps(value) if isinstance(value, bool | list | dict) else str(value)


def _encodable(value: object) -> str:
    return _text(value).encode("utf-8", "backslashreplace").decode()


def _dumps(value: object) -> str:
    return json.dumps(_value(value), ensure_ascii=False, default=str)


def _value(cell: object) -> object:
    """A cell as the value that it was in its file. JSON has no way to write NaN or infinity."""
    if isinstance(cell, dict):
        return {key: _value(each) for key, each in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_value, cell))
    value = cell.value if isinstance(cell, Typed) else cell
    return None if isinstance(value, float) and not math.isfinite(value) else value
