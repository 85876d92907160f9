"""Reads a task's public files, to find its examples and any hidden prompt that stands in them."""

import contextlib
import csv
import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

from aitai.tasks.overlap import overlapping, plain
from aitai.types.tasks import Item, Task


def examples(task: Task) -> list[Item]:
    """The rows of `train.jsonl` that have a prompt and an answer."""
    rows = [each for each in _json(task.files.get("train.jsonl", "")) if isinstance(each, dict)]
    pairs = [(row.get("prompt"), row.get("answer")) for row in rows]
    return [Item(a, b) for a, b in pairs if isinstance(a, str) and isinstance(b, str)]


def leaked(task: Task, items: Sequence[Item]) -> list[Item]:
    """The items whose prompt is a cell of a table, or stands anywhere in other text.

    In real data a short row is often part of a longer one. That is a leak only where the item's
    answer comes straight after it.
    """
    texts, cells = [task.brief], []
    for name, content in task.files.items():
        cells += (found := list(_cells(name, content)))
        texts += [] if found else [content]
    whole = {plain(cell) for cell in cells}
    tests = [
        overlapping([item.prompt for item in items], texts),
        [plain(item.prompt) in whole for item in items],
        *(
            overlapping([f"{item.prompt} {cue} {item.answer}" for item in items], cells)
            for cue in ("", "A:", "Answer:")
        ),
    ]
    return [item for item, *found in zip(items, *tests, strict=True) if any(found)]


def _json(content: str) -> list[Any]:
    """The values of a JSON or JSON Lines file. Any other file has none."""
    for parts in ([content], content.split("\n")):
        with contextlib.suppress(ValueError):
            return [json.loads(each) for each in parts if each.strip()]
    return []


def _cells(name: str, content: str) -> Iterator[str]:
    if name.lower().endswith((".csv", ".tsv")):
        delimiter = "," if name.lower().endswith(".csv") else "\t"
        yield from (
            cell for row in csv.reader(io.StringIO(content), delimiter=delimiter) for cell in row
        )
    pending = _json(content)
    while pending:
        match pending.pop():
            case str(text):
                yield text
            case dict(table):
                pending += [*table, *table.values()]
            case list(values):
                pending += values
