"""CSV and its kin. The delimiter is the one under which a row names both columns.

The `csv` module does the parsing. The rest notices when a stray quote or delimiter has given rows
that cannot be what was meant.
"""

import collections
import csv
import io
import re
from collections.abc import Iterator
from typing import Any

import attrs
import structlog

from aitai import ConfigError
from aitai_table.reading.columns import TITLE_ROWS, Columns, Line, Record, Section, limited

log = structlog.get_logger()

DELIMITERS = ",;\t|"
WIDEST_HEADER = 100_000


class UnpairedQuotes(ConfigError):
    """The text is not valid CSV, if its quotes are meant as quoting."""


@attrs.frozen
class Body:
    """A file from its header on."""

    text: str
    delimiter: str
    first_line: int

    def lines(self, **dialect: Any) -> Iterator[Line]:
        reader = csv.reader(
            io.StringIO(self.text), delimiter=self.delimiter, skipinitialspace=True, **dialect
        )
        number = self.first_line
        try:
            for cells in reader:
                yield number, cells
                number = self.first_line + reader.line_num
        except csv.Error as error:
            raise UnpairedQuotes(
                f"The quotes of the row that starts on line {number} do not pair up ({error}). "
                'Inside a quoted field, write each " twice.'
            ) from None

    def check_quotes(self) -> None:
        """Reads the text strictly, but for the spaces that people type after a closing quote."""
        if '"' in self.text:
            tidy = re.sub(rf'" +(?=[{self.delimiter}\n]|\Z)', '"', self.text)
            collections.deque(limited(attrs.evolve(self, text=tidy).lines(strict=True)), maxlen=0)


def records(text: str, columns: Columns) -> Iterator[Record]:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    body = _find_header(text, columns)
    for section in _sections(body, columns):
        section = _without_row_names(section, body)
        _check_widths(section, body.delimiter)
        yield from (section.record(cells) for _, cells in section.rows)


def _find_header(text: str, columns: Columns) -> Body:
    tried, start = [], 0
    for line in range(1, TITLE_ROWS + 1):
        # Each line is tried afresh, so that a stray quote in a title cannot swallow the header.
        for delimiter in DELIMITERS:
            top = Body(text[start : start + WIDEST_HEADER], delimiter, line)
            _, header = next(top.lines(), (line, []))
            if columns.find(header):
                # A spreadsheet may write a million empty rows below the last one.
                end = text.find("\n", len(text.rstrip(f"{delimiter} \n"))) + 1 or None
                return Body(text[start:end], delimiter, line)
            tried.append(header)
        if not (start := text.find("\n", start) + 1):
            break
    raise columns.missing(tried)


def _sections(body: Body, columns: Columns) -> list[Section]:
    """Many programs write TSV with no quoting: each line is a row, and a quote is only text."""
    may_be_bare = body.delimiter == "\t" and '"' not in body.text.partition("\n")[0]
    try:
        body.check_quotes()
    except UnpairedQuotes:
        if not may_be_bare:
            raise
        return columns.sections(body.lines(quoting=csv.QUOTE_NONE))
    sections = columns.sections(body.lines())
    doubts = [doubt for each in sections for doubt in _swallowing(each, body.delimiter)]
    if may_be_bare and (line := next((number for number, sure in doubts if sure), None)):
        log.warning(
            f"the quote on line {line} would join several rows, so quotes are read as text; "
            "if a quoted cell does span lines, save the table as CSV"
        )
        return columns.sections(body.lines(quoting=csv.QUOTE_NONE))
    if doubts:
        log.warning(
            f"the lines quoted from line {doubts[0][0]} on are read as one row; "
            "if they are several, remove the stray quote"
        )
    return sections


def _swallowing(section: Section, delimiter: str) -> Iterator[tuple[int, bool]]:
    """Where a row's lines would each be a row by themselves, and whether that is beyond chance."""
    joined = ((number, delimiter.join(cells)) for number, cells in section.rows)
    if not (tall := {number: text for number, text in joined if "\n" in text}):
        return
    labels = _labels(section, [cells for number, cells in section.rows if number not in tall])
    for number, text in tall.items():
        lines = [each.split(delimiter) for each in text.split("\n") if each.strip()]
        labelled = sum(section.record(each)[1].strip() in labels for each in lines)
        if labelled > max(len(lines) / 2, 1):
            yield number, True
        elif not labels and len(lines) > 1 and {len(x) for x in lines} == {len(section.header)}:
            yield number, len(lines) > 2


def _labels(section: Section, rows: list[list[str]]) -> set[str]:
    """The targets of these rows. There are none if they do not repeat, as in free text."""
    targets = [target for each in rows if (target := section.record(each)[1].strip())]
    return set(targets) if 2 * len(set(targets)) <= len(targets) else set()


def _without_row_names(section: Section, body: Body) -> Section:
    """R starts each row with its name, and gives that column no header."""
    rows = [cells for _, cells in section.rows if cells]
    names = {cells[0] for cells in rows}
    # Without one of these signs, each row may as well have an unquoted comma.
    like_r = body.delimiter == "\t" or body.text.startswith('"') or all(map(str.isdigit, names))
    if (
        like_r
        and len(names) == len(rows) > 1
        and all(len(cells) == len(section.header) + 1 for cells in rows)
        and 2 * sum(bool(cells[-1].strip()) for cells in rows) > len(rows)
    ):
        return attrs.evolve(section, rows=[(number, cells[1:]) for number, cells in section.rows])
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
        if len(cells) <= usual or not any(section.record(cells)):
            return False
        if section.record(cells)[1].strip() in labels:
            # A target in its place shows that the cells before it are in theirs.
            return may_end_empty and section.places[0] > section.places[1]
        return may_end_empty or bool(labels)

    for number, cells in section.rows:
        if any(cell.strip() for cell in cells[width:]) or is_shifted(cells):
            raise ConfigError(
                f"Line {number} has {len(cells)} fields, but the header has {width}. "
                f"Put double quotes around text that holds {delimiter!r}."
            )
