"""Finds the wanted columns among a table's headers."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self, TypeVar

import attrs

from aitai import ConfigError
from aitai.errors import suggest

T = TypeVar("T")

MAX_ROWS = 1_000_000
TITLE_ROWS = 50
"""How far down a header may stand."""
SECTION_ROWS = 5_000
"""A longer section is cut up, so that a table of any length is read in the same memory."""

Line = tuple[int, list[str]]
"""The number and the cells of one row."""


class Record(NamedTuple):
    """One row, as it stands in the file."""

    wanted: Sequence[str]
    """The cells of `Columns.names`."""
    header: Sequence[str]
    cells: Sequence[object]


class Typed(str):
    """The text of a cell that holds a number or a date, which is kept for writing it again."""

    value: object

    @classmethod
    def of(cls, text: str, value: object) -> Self:
        cell = cls(text)
        cell.value = value
        return cell


def limited(rows: Iterable[T]) -> Iterator[T]:
    for number, row in enumerate(rows, 1):
        if number > MAX_ROWS:
            raise ConfigError(f"It is over the limit of {MAX_ROWS:,} rows. Use fewer.")
        yield row


def fold(text: str) -> str:
    """One spelling for texts that differ only in case or spacing."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def clean(cell: str) -> str:
    text = cell.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    return unicodedata.normalize("NFC", text).strip().strip("\0\u200b").strip()


@attrs.frozen
class Section:
    """A header and rows below it. Files that were joined end to end have several headers."""

    columns: "Columns"
    header: Sequence[str]
    places: tuple[int, ...]
    """Where the wanted columns stand in a row."""
    rows: list[Line] = attrs.Factory(list)

    def wanted(self, cells: Sequence[str]) -> list[str]:
        return [cells[each] if each < len(cells) else "" for each in self.places]

    def target(self, cells: Sequence[str]) -> str:
        return self.wanted(cells)[-1].strip() if self.columns.target else ""

    def records(self) -> Iterator[Record]:
        return (Record(self.wanted(cells), self.header, cells) for _, cells in self.rows)


@attrs.frozen
class Columns:
    """The names of the input columns, and that of the target unless it is to be predicted."""

    inputs: tuple[str, ...]
    target: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.inputs if self.target is None else (*self.inputs, self.target)

    def text(self, cells: Sequence[str], start: int | None = None, end: int = 0) -> str:
        """A row's inputs as the model reads them. Each long one keeps its own `start` and `end`."""
        texts = [
            f"{x[:start]} {x[len(x) - end :]}".rstrip() if start and len(x) > start + end else x
            for x in map(clean, cells)
        ]
        if len(texts) == 1:
            return texts[0]
        named = zip(self.inputs, texts, strict=True)
        return "\n".join(f"{name}: {text}" for name, text in named if text)

    def find(self, header: Sequence[str]) -> tuple[int, ...] | None:
        places = tuple(place for name in self.names for place in _place(name, header))
        if len(places) < len(self.names):
            return None
        if len(set(places)) < len(places):
            raise ConfigError("--input and --target name the same column twice. Name each once.")
        return places

    def sections(self, lines: Iterable[Line]) -> Iterator[Section]:
        """The rows, each under the header above it. Rows above the first header are left out."""
        section = None
        word = fold(self.names[-1]).partition(" ")[0]
        for number, cells in lines:
            # Folding every cell of every row would take most of the time.
            may_be_header = not word.isascii() or word in "".join(cells).casefold()
            if may_be_header and self._is_new(cells, section) and (places := self.find(cells)):
                yield from [section] if section else []
                section = Section(self, cells, places)
            elif section:
                section.rows.append((number, cells))
                # Half stays behind, so that no section is too short to judge its rows by.
                if len(section.rows) == 2 * SECTION_ROWS:
                    yield attrs.evolve(section, rows=section.rows[:SECTION_ROWS])
                    del section.rows[:SECTION_ROWS]
        yield from [section] if section else []

    def _is_new(self, cells: Sequence[str], section: Section | None) -> bool:
        """One name may well be a cell's text, so it takes all the others to make a new header."""
        if section is None:
            return True
        same_names = len(self.names) > 1 or set(map(fold, cells)) == set(map(fold, section.header))
        return same_names and len(cells) > 1 and cells != section.header

    def missing(self, rows: Iterable[Sequence[str]]) -> ConfigError:
        """The error for a table in which none of these rows is the header."""
        wanted = {fold(name): name for name in self.names}
        named = ([cell.strip()[:40] for cell in row if cell.strip()] for row in rows)
        header = max(
            named,
            key=lambda row: (len(wanted.keys() & set(map(fold, row))), len(row) > 1),
            default=[],
        )
        if not header:
            return ConfigError("The table is empty. It needs a header, and rows below it.")
        if self == CHAT:
            return ConfigError(
                "Name its columns with --input and --target. Only chats need neither. It has: "
                f"{', '.join(header[:30])}."
            )
        absent = next((v for k, v in wanted.items() if k not in map(fold, header)), self.names[-1])
        return ConfigError(
            f"There is no column {absent!r}. {suggest(absent, header[:30])} "
            f"A header must name the columns, within the first {TITLE_ROWS} rows."
        )


CHAT = Columns(("prompt",), "completion")
"""What is read if no column is named."""


def _place(name: str, header: Sequence[str]) -> list[int]:
    """The one place of the name, or none."""
    exact = [i for i, cell in enumerate(header) if cell == name]
    found = exact or [i for i, cell in enumerate(header) if fold(cell) == fold(name)]
    if len(found) > 1:
        places = " and ".join(str(i + 1) for i in found[:2])
        raise ConfigError(f"Columns {places} are both named {name!r}. Rename one of them.")
    return found
