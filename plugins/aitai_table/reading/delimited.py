"""CSV and its kin. The delimiter is the one under which a row names the columns.

The `csv` module does the parsing. The rest notices when a stray quote or delimiter has given rows
that cannot be what was meant.
"""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

import attrs
import structlog

from aitai import ConfigError
from aitai_table.reading.columns import TITLE_ROWS, Columns, Line, Record, Section
from aitai_table.reading.files import MAX_BYTES

log = structlog.get_logger()

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"
"""For a table of one column, whose commas need no quotes."""
WIDEST_HEADER = 100_000


class UnpairedQuotes(ConfigError):
    """The text is not valid CSV, if its quotes are meant as quoting."""


@attrs.frozen
class Body:
    """A file from its header on. It is read several times, and never held in memory."""

    file: IO[str]
    delimiter: str
    first_line: int
    header: str

    def lines(self, **dialect: Any) -> Iterator[Line]:
        return _parse(self._text(), self.delimiter, self.first_line, **dialect)

    def check_quotes(self) -> None:
        """Reads the text strictly, but for the spaces that people type after a closing quote."""
        spaced = re.compile(rf'" +(?=[{self.delimiter}\n]|\Z)')
        tidy = (spaced.sub('"', line) for line in self._text())
        collections.deque(_parse(tidy, self.delimiter, self.first_line, strict=True), maxlen=0)

    def _text(self) -> Iterator[str]:
        """Without the empty rows at its end, of which a spreadsheet may write a million.

        In a table of one column, a blank line is a row with an empty cell.
        """
        self.file.seek(0)
        empty: list[str] = []
        for line in itertools.islice(self.file, self.first_line - 1, None):
            empty.append(line)
            if self.delimiter == NO_DELIMITER or line.strip(f"{self.delimiter} \n"):
                yield from empty
                empty.clear()


def _parse(text: Iterable[str], delimiter: str, first_line: int, **dialect: Any) -> Iterator[Line]:
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, **dialect)
    number = first_line
    try:
        for cells in reader:
            yield number, cells or [""] * (delimiter == NO_DELIMITER)
            number = first_line + reader.line_num
    except csv.Error as error:
        raise UnpairedQuotes(
            f"The quotes of the row that starts on line {number} do not pair up ({error}). "
            'Inside a quoted field, write each " twice.'
        ) from None


def records(file: IO[str], columns: Columns) -> Iterator[Record]:
    csv.field_size_limit(max(MAX_BYTES, csv.field_size_limit()))
    body = _find_header(file, columns)
    for section in columns.sections(body.lines(quoting=_quoting(body, columns))):
        section = _with_row_names(section, body)
        _check_widths(section, body.delimiter)
        yield from section.records()


def _find_header(file: IO[str], columns: Columns) -> Body:
    lines, tried = list(itertools.islice(file, 2 * TITLE_ROWS)), []
    for place, line in enumerate(lines[:TITLE_ROWS]):
        # Each line is tried afresh, so that a stray quote in a title cannot swallow the header.
        top = "".join(lines[place:])[:WIDEST_HEADER]
        for delimiter in DELIMITERS:
            _, header = next(_parse(io.StringIO(top), delimiter, place + 1))
            if columns.find(header):
                return Body(file, delimiter if header[1:] else NO_DELIMITER, place + 1, line)
            tried.append(header)
    raise columns.missing(tried)


def _quoting(body: Body, columns: Columns) -> int:
    """Many programs write TSV with no quoting: each line is a row, and a quote is only text."""
    may_be_bare = body.delimiter in ("\t", NO_DELIMITER) and '"' not in body.header
    try:
        body.check_quotes()
    except UnpairedQuotes:
        if not may_be_bare:
            raise
        return csv.QUOTE_NONE
    sections = columns.sections(body.lines())
    doubts = [doubt for each in sections for doubt in _swallowing(each, body.delimiter)]
    if may_be_bare and (line := next((number for number, sure in doubts if sure), None)):
        log.warning(
            f"the quote on line {line} would join several rows, so quotes are read as text; "
            "if a quoted cell does span lines, save the table as CSV"
        )
        return csv.QUOTE_NONE
    if doubts:
        log.warning(
            f"the lines quoted from line {doubts[0][0]} on are read as one row; "
            "if they are several, remove the stray quote"
        )
    return csv.QUOTE_MINIMAL


def _swallowing(section: Section, delimiter: str) -> Iterator[tuple[int, bool]]:
    """Where a row's lines would each be a row by themselves, and whether that is beyond chance."""
    joined = ((number, delimiter.join(cells)) for number, cells in section.rows)
    if not (tall := {number: text for number, text in joined if "\n" in text}):
        return
    labels = _labels(section, [cells for number, cells in section.rows if number not in tall])
    width = len(section.header)
    for number, text in tall.items():
        lines = [each.split(delimiter) for each in text.split("\n") if each.strip()]
        labelled = sum(section.target(each) in labels for each in lines)
        if labelled > max(len(lines) / 2, 1):
            yield number, True
        elif not labels and min(len(lines), width) > 1 and {len(x) for x in lines} == {width}:
            yield number, len(lines) > 2


def _labels(section: Section, rows: list[list[str]]) -> set[str]:
    """The targets of these rows. There are none if they do not repeat, as in free text."""
    targets = [target for each in rows if (target := section.target(each))]
    return set(targets) if 2 * len(set(targets)) <= len(targets) else set()


def _with_row_names(section: Section, body: Body) -> Section:
    """R starts each row with its name, and gives that column no header."""
    rows = [cells for _, cells in section.rows if cells]
    names = {cells[0] for cells in rows}
    # Without one of these signs, each row may as well have an unquoted comma.
    like_r = body.delimiter == "\t" or body.header.startswith('"') or all(map(str.isdigit, names))
    if (
        like_r
        and len(names) == len(rows) > 1
        and all(len(cells) == len(section.header) + 1 for cells in rows)
        and 2 * sum(bool(cells[-1].strip()) for cells in rows) > len(rows)
    ):
        places = tuple(each + 1 for each in section.places)
        return attrs.evolve(section, header=["", *section.header], places=places)
    return section


def _check_widths(section: Section, delimiter: str) -> None:
    """Refuses a row that an unquoted delimiter has shifted. One at the row's end does no harm."""
    width = len(section.header)
    if all(len(cells) <= width for _, cells in section.rows):
        return
    [(commonest, _)] = collections.Counter(len(c) for _, c in section.rows if c).most_common(1)
    usual = max(width, commonest)
    regular = [cells for _, cells in section.rows if width <= len(cells) <= usual and any(cells)]
    labels = _labels(section, regular)
    may_end_empty = any(not cells[width - 1].strip() for cells in regular)

    def is_shifted(cells: list[str]) -> bool:
        if len(cells) <= usual or not any(section.wanted(cells)):
            return False
        if section.target(cells) in labels:
            # A target in its place shows that the cells before it are in theirs.
            return may_end_empty and max(section.places) > section.places[-1]
        return may_end_empty or bool(labels)

    for number, cells in section.rows:
        if any(cell.strip() for cell in cells[width:]) or is_shifted(cells):
            raise ConfigError(
                f"Line {number} has {len(cells)} fields, but the header has {width}. "
                f"Put double quotes around text that holds {delimiter!r}."
            )
