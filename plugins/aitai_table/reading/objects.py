"""JSON and JSON Lines. Numbers keep their spelling, so a label 1.10 is not 1.1."""

import collections
import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from aitai import ConfigError
from aitai_table.reading.columns import Columns, Record, limited

# Python writes a missing value as a bare NaN.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
)
_GAP = re.compile(r"[\s,]*")
_LOOSE = re.compile(r'("(?:[^"\\]|\\.)*+")|,(?=\s*+[\]}])|^[ \t]*+(?:```|//|#).*', re.MULTILINE)
"""A string, or else what people add to JSON: a last comma, a comment line, a Markdown fence."""
_SURROGATE = re.compile(r"[\ud800-\udfff]")

ITEM = "[]"
"""In a path, the step into a list."""

Found = tuple[tuple[str, ...], Iterable[Any]]
"""Rows, and the path of keys that leads to them."""


def records(text: str, columns: Columns) -> Iterator[Record]:
    search = Search(columns)
    try:
        rows = search.rows(_read(text))
    except RecursionError:
        raise ConfigError("The JSON nests too deeply. Give one flat object a row.") from None
    for number, row in enumerate(limited(rows), 1):
        if not isinstance(row, dict):
            raise ConfigError(f"Record {number} is not an object. Give one JSON object a row.")
        if keys := search.keys(row):
            yield _text(row, keys[0], number), _text(row, keys[1], number)
        else:
            yield str(row or ""), ""


def _read(text: str) -> list[Any]:
    """The values in the text, one after another."""
    with contextlib.suppress(json.JSONDecodeError):
        return list(limited(_values(text)))
    try:
        return list(limited(_values(_LOOSE.sub(r"\1", text))))
    except json.JSONDecodeError as error:
        raise ConfigError(f"Line {error.lineno} is not valid JSON: {error.msg}.") from None


def _values(text: str) -> Iterator[Any]:
    place = 0
    while (gap := _GAP.match(text, place)) and gap.end() < len(text):
        value, place = _DECODER.raw_decode(text, gap.end())
        yield value


class Search:
    """Finds the rows that have both columns, wherever a document nests them."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._seen: dict[tuple[str, ...], tuple[int, int] | None] = {}

    def rows(self, values: list[Any]) -> list[Any]:
        """`values` are the file's lines, or its one document."""
        tables: dict[tuple[str, ...], list[Any]] = collections.defaultdict(list)
        for path, rows in self._find(values[0] if len(values) == 1 else values, ()):
            tables[path].extend(rows)
        # Beside a list of rows, an object with the columns' names is their schema.
        paths = [path for path in tables if ITEM in path] or list(tables)
        if not paths:
            raise self._columns.missing(reversed(self._seen))
        if len(paths) > 1:
            first, second = (".".join(key for key in path if key != ITEM) for path in paths[:2])
            raise ConfigError(f"Both {first!r} and {second!r} hold rows. Keep one list.")
        return tables[paths[0]]

    def keys(self, value: Any) -> tuple[str, str] | None:
        """The keys of the two columns, if this is an object that has both."""
        if not isinstance(value, dict):
            return None
        if (names := tuple(value)) not in self._seen:
            self._seen[names] = self._columns.find(names)
        places = self._seen[names]
        return places and (names[places[0]], names[places[1]])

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
        """Some have both columns, and each has one of them."""
        keys = next(filter(None, map(self.keys, members)), ())
        return _holds(members, dict) and all(each.keys() & keys for each in members)


def _transposed(value: dict[str, Any], keys: tuple[str, str]) -> list[Any]:
    """The rows of an object that holds whole columns. Any other object is itself a row."""
    first, second = (value[key] for key in keys)
    if isinstance(first, dict) and isinstance(second, dict):
        first, second = list(first.values()), [second.get(key) for key in first]
    if not (isinstance(first, list) and isinstance(second, list)):
        return [value]
    if len(first) != len(second):
        raise ConfigError(f"The two columns have {len(first)} and {len(second)} values.")
    return [dict(zip(keys, pair, strict=True)) for pair in zip(first, second, strict=True)]


def _holds(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, kind) for v in value)


def _text(row: Mapping[str, Any], key: str, number: int) -> str:
    value = row[key]
    # Labelling tools write a list of labels, even where a row may have only one.
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if isinstance(value, list | dict):
        raise ConfigError(f"In record {number}, {key!r} holds several values. Give it one.")
    return "" if value is None else json.dumps(value)
