"""Finds the two wanted columns among a table's headers."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import attrs

from aitai import ConfigError, suggest

T = TypeVar("T")

MAX_ROWS = 1_000_000
TITLE_ROWS = 50
"""How far down a header may stand."""

Record = tuple[str, str]
"""The input and the target of one row, as they stand in the file."""

Line = tuple[int, list[str]]
"""The number and the cells of one row."""


def limited(rows: Iterable[T]) -> Iterator[T]:
    """The rows, of which one more than the limit may be a header."""
    for number, row in enumerate(rows):
        if number > MAX_ROWS:
            raise ConfigError(f"It is over the limit of {MAX_ROWS:,} rows. Use fewer.")
        yield row


def fold(text: str) -> str:
    """One spelling for texts that differ only in case or spacing."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


@attrs.frozen
class Section:
    """A header and the rows below it. Files that were joined end to end have several."""

    header: Sequence[str]
    places: tuple[int, int]
    """Where the input and the target stand in a row."""
    rows: list[Line] = attrs.Factory(list)

    def record(self, cells: Sequence[str]) -> Record:
        first, second = (cells[each] if each < len(cells) else "" for each in self.places)
        return first, second


@attrs.frozen
class Columns:
    """The names of the input column and the target column."""

    input: str
    target: str

    def find(self, header: Sequence[str]) -> tuple[int, int] | None:
        first, second = _place(self.input, header), _place(self.target, header)
        if first is None or second is None:
            return None
        if first == second:
            raise ConfigError("--input and --target name the same column. Give two columns.")
        return first, second

    def sections(self, lines: Iterable[Line]) -> list[Section]:
        """The rows, each under the header above it. Rows above the first header are left out."""
        sections: list[Section] = []
        word = fold(self.target).partition(" ")[0]
        for number, cells in limited(lines):
            # Folding every cell of every row would take most of the time.
            may_be_header = not word.isascii() or word in "".join(cells).casefold()
            places = self.find(cells) if may_be_header else None
            if places and not (sections and sections[-1].header == cells):
                sections.append(Section(cells, places))
            elif sections:
                sections[-1].rows.append((number, cells))
        return sections

    def missing(self, rows: Iterable[Sequence[str]]) -> ConfigError:
        """The error for a table in which none of these rows is the header."""
        wanted = {fold(self.input): self.input, fold(self.target): self.target}
        named = ([cell.strip()[:40] for cell in row if cell.strip()] for row in rows)
        header = max(
            named,
            key=lambda row: (len(wanted.keys() & set(map(fold, row))), len(row) > 1),
            default=[],
        )
        if not header:
            return ConfigError("The table is empty. It needs a header, and rows below it.")
        absent = next((v for k, v in wanted.items() if k not in map(fold, header)), self.target)
        return ConfigError(
            f"There is no column {absent!r}. {suggest(absent, header[:30])} "
            f"A header must name both columns, within the first {TITLE_ROWS} rows."
        )


def _place(name: str, header: Sequence[str]) -> int | None:
    exact = [i for i, cell in enumerate(header) if cell == name]
    found = exact or [i for i, cell in enumerate(header) if fold(cell) == fold(name)]
    if len(found) > 1:
        places = " and ".join(str(i + 1) for i in found[:2])
        raise ConfigError(f"Columns {places} are both named {name!r}. Rename one of them.")
    return found[0] if found else None
