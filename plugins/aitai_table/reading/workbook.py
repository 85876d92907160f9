"""Excel workbooks. A cell is read as text, with the leading zeros that Excel shows."""

import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any
from xml.etree import ElementTree

import attrs
import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
from openpyxl.utils.escape import unescape

from aitai import AitaiError, ConfigError
from aitai.errors import suggest
from aitai_table.reading.columns import TITLE_ROWS, Columns, Line, Record, Section, Typed

MAX_UNPACKED_BYTES = 200 * 2**20


@attrs.frozen
class Layout:
    """What a sheet says beside its values. Columns count from 0."""

    merged: dict[int, dict[int, int]] = attrs.Factory(dict)
    """The bottom row of each merged cell, by its top row and its column."""
    unsaved: dict[int, str] = attrs.Factory(dict)
    """For each column, the first cell with a formula and no value."""
    formulas: dict[int, str] = attrs.Factory(dict)
    """For each column, the first cell with a formula."""


def records(file: IO[bytes], columns: Columns, sheet: str | None) -> Iterator[Record]:
    try:
        # openpyxl warns of styles and extensions, which say nothing about the values.
        with warnings.catch_warnings(action="ignore"):
            yield from _records(file, columns, sheet)
    except AitaiError:
        raise
    except Exception as error:
        raise ConfigError(
            f"This is not a readable xlsx workbook ({error}). Save it again, as xlsx or CSV."
        ) from error


def _records(file: IO[bytes], columns: Columns, name: str | None) -> Iterator[Record]:
    parts = zipfile.ZipFile(file).infolist()
    if sum(each.file_size for each in parts) > MAX_UNPACKED_BYTES:
        raise ConfigError(
            f"Unpacked, the workbook is over {MAX_UNPACKED_BYTES >> 20} MB. Save the sheet as CSV."
        )
    sheet = _choose(openpyxl.load_workbook(file, read_only=True, data_only=True), columns, name)
    layout = _layout(sheet)
    for section in columns.sections(_with_gaps(_fill(_lines(sheet), layout))):
        _check_formulas(section, layout)
        yield from section.records()


def _choose(book: Any, columns: Columns, name: str | None) -> Any:
    """The named sheet, or else the one visible sheet that has the columns."""
    sheets = [each for each in book.worksheets if each.sheet_state == "visible"]
    if name and not (sheets := [each for each in book.worksheets if each.title == name]):
        raise ConfigError(f"There is no sheet {name!r}. {suggest(name, book.sheetnames)}")
    tops = {each: [row for _, row in itertools.islice(_lines(each), TITLE_ROWS)] for each in sheets}
    found = [sheet for sheet, rows in tops.items() if any(map(columns.find, rows))]
    if not found:
        raise columns.missing(itertools.chain(*tops.values()))
    if len(found) > 1:
        titles = ", ".join(each.title for each in found)
        raise ConfigError(f"The sheets {titles} have the columns. Pick one with --sheet.")
    return found[0]


def _lines(sheet: Any) -> Iterator[Line]:
    """The rows that hold a value. One formatted cell far down stretches a sheet by a million."""
    # Some programs write a wrong size, by which openpyxl would drop cells.
    sheet.reset_dimensions()
    for number, row in enumerate(sheet.iter_rows(), 1):
        if any(cells := [_text(cell) for cell in row]):
            yield number, cells


def _with_gaps(lines: Iterator[Line]) -> Iterator[Line]:
    """With the empty rows between the others, so that predictions line up with the sheet."""
    last = 0
    for number, cells in lines:
        yield from ((each, [""]) for each in range(last + 1, number))
        yield (last := number), cells


def _layout(sheet: Any) -> Layout:
    # openpyxl gives these facts only when it holds the whole sheet in memory.
    with sheet._get_source() as source:
        xml = source.read()
    layout = Layout()
    if not re.search(rb"[<:](f|mergeCell)[ />]", xml):
        return layout
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        tag = element.tag.rpartition("}")[2]
        if tag == "mergeCell":
            left, top, _, bottom = range_boundaries(element.attrib["ref"])
            layout.merged.setdefault(top, {})[left - 1] = bottom
        elif tag == "c" and "r" in element.attrib and element.find("{*}f") is not None:
            column = coordinate_to_tuple(element.attrib["r"])[1] - 1
            layout.formulas.setdefault(column, element.attrib["r"])
            if element.get("t") != "str" and not element.findtext("{*}v"):
                layout.unsaved.setdefault(column, element.attrib["r"])
        elif tag == "row":
            element.clear()
    return layout


def _fill(lines: Iterator[Line], layout: Layout) -> Iterator[Line]:
    """Gives each row of a merged cell its value, which the file holds only in the top one."""
    above: dict[int, tuple[int, str]] = {}
    for number, cells in lines:
        for column, (bottom, value) in above.items():
            if number <= bottom:
                cells += [""] * (column + 1 - len(cells))
                cells[column] = value
        for column, bottom in layout.merged.get(number, {}).items():
            above[column] = bottom, cells[column] if column < len(cells) else ""
        yield number, cells


def _check_formulas(section: Section, layout: Layout) -> None:
    """A library that writes formulas cannot calculate them: it saves no value, or 0 for each."""
    for column in layout.formulas.keys() & section.places:
        rows = (cells for _, cells in section.rows if any(cells))
        values = {each for cells in rows for each in cells[column : column + 1]}
        if column in layout.unsaved or values == {"0"}:
            cell = layout.unsaved.get(column, layout.formulas[column])
            raise ConfigError(
                f"Its formulas, such as that in {cell}, have no saved values. Open the workbook "
                "in a spreadsheet program, let it calculate, and save it again."
            )


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return str(unescape(value))
    return Typed.of(_shown(value, cell.number_format or ""), value)


def _shown(value: object, form: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float):
        return _number(value, form)
    return str(value)


def _number(value: float, form: str) -> str:
    """With the zeros of a format such as 000 or 0.00, unless that format would round it."""
    exact = f"{value:.15g}"
    zeros = re.fullmatch(r"0+(?:\.(0+))?", form)
    shown = f"{value:0{len(form)}.{len(zeros[1] or '')}f}" if zeros else exact
    return shown if float(shown) == float(exact) else exact
