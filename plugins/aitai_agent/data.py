"""The lines of a taskset that read a task's examples. They follow from what the task shows."""

import csv
import json
import re
from pathlib import PurePath

import attrs

from aitai import ConfigError, Task

READERS = {
    ".jsonl": "map(json.loads, file)",
    ".json": "json.load(file)['rows']",
    ".csv": "csv.DictReader(file)",
    ".tsv": "csv.DictReader(file, dialect='excel-tab')",
}


@attrs.frozen
class Table:
    """A task's file of examples."""

    file: str
    prompt: str
    answer: str
    fault: str
    """What the brief says is wrong with the rows, in a word or two."""
    mended: str | None
    """Code for the pairs of prompt and answer without that fault, if there is one."""

    def code(self, *, mend: bool) -> str:
        """A job names the fault even if it ignores it, so that every lesson teaches reading."""
        lines = [
            f"file = pathlib.Path(__file__).with_name({self.file!r}).open()",
            f"rows = list({READERS[PurePath(self.file).suffix]})",
            f"# Fault: {self.fault}.",
        ]
        if mend and self.mended:
            return "\n".join([*lines, "# Mend the rows.", self.mended])
        pairs = f"pairs = [(r[{self.prompt!r}], r[{self.answer!r}]) for r in rows]"
        return "\n".join([*lines, "# Use the rows.", pairs])


def table(task: Task) -> Table:
    """The first two columns are taken for the prompt and the answer."""
    for name, text in task.files.items():
        if len(columns := _columns(name, text)) >= 2 and task.limits.turns == 1:
            return Table(name, columns[0], columns[1], *_fault(task.brief, *columns[:2]))
    raise ConfigError(
        "Random jobs need a task of one turn that has a file of examples. "
        "Use the kinds examples and messy, and a family without several turns."
    )


def _columns(name: str, text: str) -> list[str]:
    first = text.partition("\n")[0]
    try:
        match PurePath(name).suffix:
            case ".jsonl":
                return list(json.loads(first))
            case ".json":
                return list(json.loads(text)["rows"][0])
            case ".csv" | ".tsv" as suffix:
                return next(csv.reader([first], delimiter="," if suffix == ".csv" else "\t"))
    except (ValueError, LookupError, TypeError):
        return []
    return []


def _fault(brief: str, prompt: str, answer: str) -> tuple[str, str | None]:
    start, given = f"pairs = [(r[{prompt!r}], ", f"r[{answer!r}]"
    if found := re.search(r"Where `(\w+)` is not empty", brief):
        return "corrected answers", f"{start}r[{found[1]!r}] or {given}) for r in rows]"
    if found := re.search(r"Where `source` is (\w+)", brief):
        return "bad source", f"{start}{given}) for r in rows if r['source'] != {found[1]!r}]"
    if "to the row with the next `id`" in brief:
        return "moved answers", (
            "rows.sort(key=lambda r: int(r['id']))\n"
            f"{start}n[{answer!r}]) for r, n in zip(rows, rows[1:])]"
        )
    if "Nine rows in ten have the same" in brief:
        return "same answers", (
            f"seen = [{given} for r in rows]\n"
            f"{start}{given}) for i, r in enumerate(rows) "
            "if seen[:i].count(seen[i]) < min(map(seen.count, seen))]"
        )
    return "none", None
