"""Excel workbooks. A cell is read as text, with the leading zeros that Excel shows."""

import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from aitai import AitaiError, ConfigError, suggest
from aitai_table.reading.columns import TITLE_ROWS, Columns, Record

MAX_UNPACKED_BYTES = 200 * 2**20


def records(data: bytes, columns: Columns, sheet: str | None) -> Iterator[Record]:
    try:
        # openpyxl warns of styles and extensions, which say nothing about the values.
        with warnings.catch_warnings(action="ignore"):
            yield from _records(io.BytesIO(data), columns, sheet)
    except AitaiError:
        raise
    except Exception as error:
        raise ConfigError(
            f"This is not a readable xlsx workbook ({error}). Save it again, as xlsx or CSV."
        ) from error


def _records(file: io.BytesIO, columns: Columns, name: str | None) -> Iterator[Record]:
    parts = zipfile.ZipFile(file).infolist()
    if sum(each.file_size for each in parts) > MAX_UNPACKED_BYTES:
        raise ConfigError(
            f"Unpacked, the workbook is over {MAX_UNPACKED_BYTES >> 20} MB. Save the sheet as CSV."
        )
    book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    sheets = [each for each in book.worksheets if each.sheet_state == "visible"]
    if name and not (sheets := [each for each in book.worksheets if each.title == name]):
        raise ConfigError(f"There is no sheet {name!r}. {suggest(name, book.sheetnames)}")
    found, tried = {}, []
    for sheet in sheets:
        # Some programs write a wrong size, by which openpyxl would drop cells.
        sheet.reset_dimensions()
        rows = sheet.iter_rows()
        for row in itertools.islice(rows, TITLE_ROWS):
            tried.append([_text(cell) for cell in row])
            if places := columns.find(tried[-1]):
                found[sheet.title] = rows, places
                break
    if not found:
        raise columns.missing(tried)
    if len(found) > 1:
        raise ConfigError(
            f"The sheets {', '.join(found)} have both columns. Pick one with --sheet."
        )
    [(rows, places)] = found.values()
    for row in rows:
        first, second = (_text(row[each]) if each < len(row) else "" for each in places)
        yield first, second


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return str(unescape(value))
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float):
        if shown := re.fullmatch(r"0+(?:\.(0+))?", cell.number_format or ""):
            return f"{value:0{len(shown[0])}.{len(shown[1] or '')}f}"
        return f"{value:.15g}"
    return str(value)
