"""JSON and JSON Lines. Numbers keep their spelling, so a label 1.10 is not 1.1."""

import collections
import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from aitai import ConfigError
from aitai_table.reading import chats, files
from aitai_table.reading.columns import SECTION_ROWS, Columns, Record, Typed, fold, limited


def _number(text: str) -> Typed:
    return Typed.of(text, int(text) if re.fullmatch(r"-?\d{1,4000}", text) else float(text))


# Python writes a missing value as a bare NaN.
_DECODER = json.JSONDecoder(
    parse_int=_number, parse_float=_number, parse_constant=lambda _: None, strict=False
)
_GAP = re.compile(r"[\s,]*")
_LOOSE = re.compile(r'("(?:[^"\\]|\\.)*+")|,(?=\s*+[\]}])|^[ \t]*+(?:```|//|#).*', re.MULTILINE)
"""A string, or else what people add to JSON: a last comma, a comment line, a Markdown fence."""
_SURROGATE = re.compile(r"[\ud800-\udfff]")

ITEM = "[]"
"""In a path, the step into a list."""

Found = tuple[tuple[str, ...], Iterable[Any]]
"""Rows, and the path of keys that leads to them."""


def records(file: IO[str], columns: Columns) -> Iterator[Record]:
    search = Search(columns)
    try:
        for number, row in enumerate(_rows(file, search), 1):
            if not isinstance(row, dict):
                raise ConfigError(f"Record {number} is not an object. Give one JSON object a row.")
            yield Record(search.wanted(row, number), list(row), list(row.values()))
    except RecursionError:
        raise ConfigError("The JSON nests too deeply. Give one flat object a row.") from None


def _rows(file: IO[str], search: "Search") -> Iterator[Any]:
    """JSON Lines are read a block at a time. Any other document has to be read whole."""
    is_lines = all(_is_row(file.readline(2**24), search) for _ in range(2))
    file.seek(0)
    if not is_lines:
        files.require_within(len(text := file.read(files.MAX_BYTES + 1)), files.MAX_BYTES)
        yield from search.rows(_read(text, 1))
    for first_line in itertools.count(1, SECTION_ROWS):
        if not (block := "".join(itertools.islice(file, SECTION_ROWS))):
            return
        yield from _read(block, first_line)


def _is_row(line: str, search: "Search") -> bool:
    try:
        return bool(search.keys(_DECODER.decode(line)))
    except json.JSONDecodeError:
        return False


def _read(text: str, first_line: int) -> list[Any]:
    """The values in the text, one after another."""
    with contextlib.suppress(json.JSONDecodeError):
        return list(limited(_values(text)))
    try:
        return list(limited(_values(_LOOSE.sub(r"\1", text))))
    except json.JSONDecodeError as error:
        line = first_line - 1 + error.lineno
        raise ConfigError(f"Line {line} is not valid JSON: {error.msg}.") from None


def _values(text: str) -> Iterator[Any]:
    place = 0
    while (gap := _GAP.match(text, place)) and gap.end() < len(text):
        value, place = _DECODER.raw_decode(text, gap.end())
        yield value


class Search:
    """Finds the rows that have the columns, wherever a document nests them."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._seen: dict[tuple[str, ...], tuple[int, ...] | None] = {}
        self._has_chats = False

    def rows(self, values: list[Any]) -> list[Any]:
        """`values` are the file's lines, or its one document."""
        tables: dict[tuple[str, ...], list[Any]] = collections.defaultdict(list)
        document = values[0] if len(values) == 1 else values
        for path, rows in self._find(document, ()):
            tables[path].extend(rows)
        # Beside a list of rows, an object with the columns' names is their schema.
        paths = [path for path in tables if ITEM in path] or list(tables)
        if not paths:
            return self._unnamed(document)
        if len(paths) > 1:
            first, second = (".".join(key for key in path if key != ITEM) for path in paths[:2])
            raise ConfigError(f"Both {first!r} and {second!r} hold rows. Keep one list.")
        return tables[paths[0]]

    def _unnamed(self, document: Any) -> list[Any]:
        """Lists with no header hold the inputs and then the target, as in [text, label]."""
        inputs, names = self._columns.inputs, self._columns.names
        if self._has_chats:
            raise ConfigError(
                f"It holds chats, and not the columns {' and '.join(names)}. To read the chats, "
                "leave out --input and --target."
            )
        if not _holds(document, list):
            raise self._columns.missing(reversed(self._seen))
        first = [str(each) for each in document[0]]
        if set(map(fold, first)) & set(map(fold, names)):
            raise self._columns.missing([first])
        header = (*inputs, self._columns.target or "target")
        for number, row in enumerate(document, 1):
            if len(row) not in (len(names), len(header)):
                raise ConfigError(
                    f"The lists have no header, and list {number} has {len(row)} values. Make "
                    f"each [{', '.join(names)}], or start with a list of the columns' names."
                )
        return [dict(zip(header, row, strict=False)) for row in document]

    def keys(self, value: Any) -> list[str] | None:
        """The keys of the columns, if this is an object that has them all."""
        if not isinstance(value, dict):
            return None
        row = chats.unfolded(value)
        self._has_chats |= row is not value
        if (names := tuple(row)) not in self._seen:
            self._seen[names] = self._columns.find(names)
        places = self._seen[names]
        return [names[each] for each in places] if places else None

    def wanted(self, row: Mapping[str, Any], number: int) -> list[str]:
        """The texts of the columns, in a row that may leave out its empty cells."""
        keys, row = self.keys(row), chats.unfolded(row)
        if not keys:
            spelled = {fold(key): key for key in row}
            keys = [spelled.get(fold(name), name) for name in self._columns.names]
        return [as_text(row.get(key), key, number) for key in keys]

    def _find(self, value: Any, path: tuple[str, ...]) -> Iterator[Found]:
        if isinstance(value, list):
            yield from self._in_list(value, (*path, ITEM))
        elif isinstance(value, dict):
            yield from self._in_object(value, path)

    def _in_list(self, items: list[Any], path: tuple[str, ...]) -> Iterator[Found]:
        if any(map(self.keys, items)):
            yield path, items
        elif _holds(items, list) and _holds(items[0], str) and self.keys(dict.fromkeys(items[0])):
            yield path, (dict(zip(items[0], row, strict=False)) for row in items[1:])
        else:
            for each in items:
                yield from self._find(each, path)

    def _in_object(self, value: dict[str, Any], path: tuple[str, ...]) -> Iterator[Found]:
        """The first three cases are pandas' layouts: columns, split and index."""
        if keys := self.keys(value):
            yield path, _transposed(value, keys)
        elif _holds(value.get("columns"), str) and _holds(value.get("data"), list):
            yield from self._find([value["columns"], *value["data"]], path)
        elif self._are_rows(members := list(value.values())):
            yield path, members
        else:
            for key, each in value.items():
                yield from self._find(each, (*path, key))

    def _are_rows(self, members: list[Any]) -> bool:
        """Some have all the columns, and each has one of them."""
        keys = next(filter(None, map(self.keys, members)), ())
        return _holds(members, dict) and all(each.keys() & keys for each in members)


def _transposed(value: dict[str, Any], keys: list[str]) -> list[Any]:
    """The rows of an object that holds whole columns. Any other object is itself a row."""
    first = value[keys[0]]
    if not _holds([value[key] for key in keys], dict if isinstance(first, dict) else list):
        return [value]
    if isinstance(first, dict):
        keyed = {key: each for key, each in value.items() if isinstance(each, dict)}
        return [{key: each.get(row) for key, each in keyed.items()} for row in first]
    whole = {
        k: each for k, each in value.items() if isinstance(each, list) and len(each) == len(first)
    }
    if short := [key for key in keys if key not in whole]:
        raise ConfigError(f"The columns have {len(first)} and {len(value[short[0]])} values.")
    return [{key: each[row] for key, each in whole.items()} for row in range(len(first))]


def _holds(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, kind) for v in value)


def as_text(value: object, key: str, number: int) -> str:
    # Labelling tools write a list of labels, even where a row may have only one.
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if isinstance(value, str):
        return str(_SURROGATE.sub("\ufffd", value))
    if isinstance(value, list | dict):
        raise ConfigError(f"In record {number}, {key!r} holds several values. Give it one.")
    return "" if value is None else json.dumps(value, default=str).strip('"')
