"""CSV and its kin. The delimiter is the one under which a row names both columns."""

import csv
import io
from collections.abc import Iterator
from typing import Any

import structlog

from aitai import ConfigError
from aitai_table.reading.columns import TITLE_ROWS, Columns, Record

log = structlog.get_logger()

DELIMITERS = ",;\t|"
WIDEST_HEADER = 100_000


def records(text: str, columns: Columns) -> Iterator[Record]:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    tried, start = [], 0
    for above in range(TITLE_ROWS):
        # Each line is tried afresh, so that a stray quote in a title cannot swallow the header.
        for delimiter in DELIMITERS:
            piece = io.StringIO(text[start : start + WIDEST_HEADER])
            header = next(csv.reader(piece, delimiter=delimiter, skipinitialspace=True), [])
            if places := columns.find(header):
                return _body(text[start:], delimiter, places, above)
            tried.append(header)
        if not (start := text.find("\n", start) + 1):
            break
    raise columns.missing(tried)


def _reader(text: str, delimiter: str, quoted: bool) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True, quoting=quoting
    )


def _body(text: str, delimiter: str, places: tuple[int, int], above: int) -> Iterator[Record]:
    quoted = not (delimiter == "\t" and _has_bare_quotes(text))
    if not quoted and _reads_with_quotes(text):
        log.warning(
            "each line is read as a row, and its quotes as text; if a quoted cell spans lines, "
            "save the table as CSV"
        )
    reader = _reader(text, delimiter, quoted)
    line = above + 1
    try:
        width = len(next(reader))
        line = above + reader.line_num + 1
        for row in reader:
            if len(row) > width and any(cell.strip() for cell in row[width:]):
                raise ConfigError(
                    f"Line {line} has {len(row)} fields, but the header has {width}. "
                    f"Put double quotes around text that holds {delimiter!r}."
                )
            row += [""] * (width - len(row))
            yield row[places[0]], row[places[1]]
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(
            f"The quotes of the row that starts on line {line} do not pair up ({error}). "
            'Inside a quoted field, write each " twice.'
        ) from None


def _reads_with_quotes(text: str) -> bool:
    try:
        return len({len(row) for row in _reader(text, "\t", quoted=True) if row}) == 1
    except csv.Error:
        return False


def _has_bare_quotes(text: str) -> bool:
    """Many programs write TSV with no quoting: each line is a row, and a quote is only text."""
    rows = [line.split("\t") for line in text.split("\n") if line.strip()]
    opened = (cell for row in rows for cell in row if cell.startswith('"'))
    return len({len(row) for row in rows}) == 1 and any(
        len(cell) < 2 or not cell.endswith('"') or '"' in cell[1:-1].replace('""', "")
        for cell in opened
    )
