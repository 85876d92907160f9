"""The lines of a taskset that read a task's examples. They follow from what the task shows."""

import csv
import json
from pathlib import PurePath

import attrs

from aitai import ConfigError, Task
from aitai.types.tasks import DataFault

READERS = {
    ".jsonl": "map(json.loads, file)",
    ".json": "json.load(file)['rows']",
    ".csv": "csv.DictReader(file)",
    ".tsv": "csv.DictReader(file, dialect='excel-tab')",
}


@attrs.frozen
class ExampleFile:
    """A task's file of examples."""

    file: str
    prompt: str
    answer: str
    fault: DataFault | None

    @property
    def fault_name(self) -> str:
        return self.fault.kind if self.fault else "none"

    def code(self, *, fix: bool) -> str:
        """A job names the fault even if it ignores it, so that every job teaches reading.

        The shipped agents learned these lines word for word.
        """
        lines = [
            f"file = pathlib.Path(__file__).with_name({self.file!r}).open()",
            f"rows = list({READERS[PurePath(self.file).suffix]})",
            f"# Fault: {self.fault_name}.",
        ]
        if fix and self.fault:
            return "\n".join([*lines, "# Mend the rows.", self._fixed_pairs(self.fault)])
        pairs = f"pairs = [(r[{self.prompt!r}], r[{self.answer!r}]) for r in rows]"
        return "\n".join([*lines, "# Use the rows.", pairs])

    def _fixed_pairs(self, fault: DataFault) -> str:
        start, given = f"pairs = [(r[{self.prompt!r}], ", f"r[{self.answer!r}]"
        return {
            "corrected answers": f"{start}r[{fault.name!r}] or {given}) for r in rows]",
            "bad source": f"{start}{given}) for r in rows if r['source'] != {fault.name!r}]",
            "moved answers": (
                "rows.sort(key=lambda r: int(r['id']))\n"
                f"{start}n[{self.answer!r}]) for r, n in zip(rows, rows[1:])]"
            ),
            "same answers": (
                f"seen = [{given} for r in rows]\n"
                f"{start}{given}) for i, r in enumerate(rows) "
                "if seen[:i].count(seen[i]) < min(map(seen.count, seen))]"
            ),
        }[fault.kind]


def example_file(task: Task) -> ExampleFile:
    """The first two columns are taken for the prompt and the answer."""
    for name, text in task.files.items():
        if len(columns := _columns(name, text)) >= 2 and task.limits.turns == 1:
            return ExampleFile(name, columns[0], columns[1], task.data_fault)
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
