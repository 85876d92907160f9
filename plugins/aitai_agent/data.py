"""The lines of a taskset that set `pairs`: its prompts, each with its answer."""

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
ROWS = 240
"""As many as the largest recipe uses."""
NOUNS = (
    "apple tree house water music winter table horse bread money garden doctor silver letter "
    "friend street market flower cheese forest animal school yellow London Peter Laura"
)
VARYING = """\
import re
examples = {examples}
words = lambda text: re.findall(r'\\w+', text)
common = set.intersection(*(set(words(p)) for p, _ in examples))
def row():
 p, a = choice(examples)
 own = sorted(set(words(p)) - common)
 new = {new}
 swap = lambda text: re.sub(r'\\w+', lambda w: new.get(w[0], w[0]), text)
 return swap(p), {answer}"""
FROM_EXAMPLES = {
    "copied": ("{}", "a"),
    "renamed": (f"dict(zip(own, sample({NOUNS!r}.split(), 26)))", "swap(a)"),
    "half renamed": (
        f"dict(zip(sample(own, len(own) // 2), sample({NOUNS!r}.split(), 26)))",
        "swap(a)",
    ),
    "shuffled": ("dict(zip(own, sample(own, len(own))))", "a"),
}
"""Ways to make rows of a few examples, blind to the rule. They change the words that vary."""


def generated(generator: str) -> str:
    """`generator` defines `row()`, and may use the functions of `random`."""
    return f"from random import *\n{generator}\npairs = [row() for _ in range({ROWS})]\n"


def from_examples(task: Task, way: str) -> str:
    new, answer = FROM_EXAMPLES[way]
    examples = [(each.prompt, each.answer) for each in task.examples]
    return generated(VARYING.format(examples=examples, new=new, answer=answer))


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
            "import csv, json, pathlib",
            f"file = pathlib.Path(__file__).with_name({self.file!r}).open()",
            f"rows = list({READERS[PurePath(self.file).suffix]})",
            f"# Fault: {self.fault_name}.",
        ]
        if fix and self.fault:
            return "\n".join([*lines, "# Fix the rows.", self._fixed_pairs(self.fault), ""])
        pairs = f"pairs = [(r[{self.prompt!r}], r[{self.answer!r}]) for r in rows]"
        return "\n".join([*lines, "# Use the rows.", pairs, ""])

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
        "Random jobs need a task of one turn that has examples, in a file or in its brief. "
        "Use a family without several turns."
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
