"""JSON and JSON Lines. Numbers keep their spelling, so a label 1.10 is not 1.1."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from aitai import ConfigError
from aitai_table.reading.columns import Columns, Record

# Python writes a missing value as a bare NaN.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
)
_GAP = re.compile(r"[\s,]*")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def records(text: str, columns: Columns) -> Iterator[Record]:
    values = _values(text)
    head = list(itertools.islice(values, 2))
    rows = _unwrap(head[0], columns) if len(head) == 1 else itertools.chain(head, values)
    layouts: dict[tuple[str, ...], tuple[int, int] | None] = {}
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise ConfigError(f"Record {number} is not an object. Give one JSON object a row.")
        if (keys := tuple(row)) not in layouts:
            layouts[keys] = columns.find(keys)
        if places := layouts[keys]:
            first, second = (_text(row, keys[each], number) for each in places)
            yield first, second
        else:
            yield str(row or ""), ""
    if not any(layouts.values()):
        raise columns.missing(layouts)


def _values(text: str) -> Iterator[Any]:
    place = 0
    while (gap := _GAP.match(text, place)) and gap.end() < len(text):
        try:
            value, place = _DECODER.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise ConfigError(f"Line {error.lineno} is not valid JSON: {error.msg}.") from None
        except RecursionError:
            raise ConfigError("The JSON nests too deeply. Give one flat object a row.") from None
        yield value


def _unwrap(document: Any, columns: Columns) -> Iterator[Any]:
    """The rows of a file that is one document, in each layout that pandas writes."""
    if isinstance(document, list):
        yield from document
    elif not isinstance(document, dict):
        yield document
    elif places := columns.find(names := list(document)):
        first, second = (document[names[each]] for each in places)
        if isinstance(first, dict) and isinstance(second, dict):
            first, second = list(first.values()), [second.get(key) for key in first]
        if not (isinstance(first, list) and isinstance(second, list)):
            yield document
        elif len(first) != len(second):
            raise ConfigError(f"The two columns have {len(first)} and {len(second)} values.")
        else:
            for one, other in zip(first, second, strict=True):
                yield {columns.input: one, columns.target: other}
    elif _holds(document.get("columns"), str) and _holds(document.get("data"), list):
        yield from (dict(zip(document["columns"], row, strict=False)) for row in document["data"])
    elif lists := [key for key, value in document.items() if _holds(value, dict)]:
        lists = [key for key in lists if columns.find(list(document[key][0]))] or lists[:1]
        if len(lists) > 1:
            raise ConfigError(f"Both {lists[0]!r} and {lists[1]!r} hold rows. Keep one list.")
        yield from document[lists[0]]
    elif _holds(rows := list(document.values()), dict) and columns.find(list(rows[0])):
        yield from rows
    else:
        yield document


def _holds(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, kind) for v in value)


def _text(row: Mapping[str, Any], key: str, number: int) -> str:
    value = row[key]
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if isinstance(value, list | dict):
        raise ConfigError(f"In record {number}, {key!r} is a list or an object. Make it text.")
    return "" if value is None else json.dumps(value)
