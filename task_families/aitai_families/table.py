"""A user's table as a family, named `table:FILE?input=COLUMN&target=COLUMN`.

A hash of each input puts its row among the training, development or test rows, for every task and
run alike. With `test=FILE`, that file is the test. A task's seed picks its examples.
"""

import functools
import hashlib
import random
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import attrs

import aitai_table
from aitai import ConfigError, Family, Item, Level, Task, derive_seed
from aitai_families import reference, shared

PREFIX = "table:"
FORM = "table:FILE?input=COLUMN&target=COLUMN, with &test=FILE if the test is a file of its own"
MOST_LISTED, FEWEST_ROWS = 12, 5
EXAMPLES: Mapping[Level, int] = {"small": 320, "full": 2000}

Rows = Sequence[tuple[str, str]]


def load(name: str, locate: Callable[[str], Path]) -> "Table":
    file, _, query = name.removeprefix(PREFIX).partition("?")
    pairs = [each.partition("=")[::2] for each in query.split("&")]
    inputs, given = [value for key, value in pairs if key == "input"], dict(pairs)
    if not (file and all(given.values()) and given.keys() - {"test"} == {"input", "target"}):
        raise ConfigError(f"{name} does not name a table's columns. Write {FORM}.")
    if len(pairs) > len(inputs) + len(given) - 1:
        raise ConfigError(f"{name} has target= or test= twice. Only input= may be repeated.")
    paths = [locate(each) for each in (file, given.get("test")) if each]
    stamps = tuple(path.stat().st_mtime_ns if path.exists() else 0 for path in paths)
    return _read(tuple(paths), tuple(inputs), given["target"], stamps)


@functools.lru_cache(16)
def _read(paths: tuple[Path, ...], inputs: tuple[str, ...], target: str, _: object) -> "Table":
    rows, *official = (aitai_table.read_examples(path, inputs, target) for path in paths)
    taken = {_key(text) for each in official for text, _ in each}
    train: list[tuple[str, str]] = []
    development: list[tuple[str, str]] = []
    test = official[0] if official else []
    tenths = [development, *[train if official else test] * 2, *[train] * 7]
    for row in dict.fromkeys(rows):
        if (key := _key(row[0])) not in taken:
            tenths[derive_seed(key) % 10].append(row)
    if min(len(train), len(test)) < FEWEST_ROWS:
        raise ConfigError(
            f"{paths[0]} gives {len(train)} rows to train on and {len(test)} to test on. Each "
            f"needs {FEWEST_ROWS} or more. Add rows with other inputs."
        )
    return Table(target, train, development, test, is_official=bool(official))


def _key(text: str) -> str:
    """Inputs that differ only in case or punctuation stay on one side of the split."""
    return " ".join(re.findall(r"[^\W_]+", text.casefold())) or text


def _plain(text: str) -> str:
    """Case and spaces do not count, but a line break does."""
    return "\n".join(" ".join(line.split()) for line in text.casefold().strip().split("\n"))


@attrs.frozen
class Table(Family):
    target: str
    train_rows: Rows
    development_rows: Rows
    test_rows: Rows
    is_official: bool
    fixed_test = True

    @functools.cached_property
    def version(self) -> str:
        rows = [self.target, self.train_rows, self.development_rows, self.test_rows]
        return hashlib.sha256(ascii(rows).encode()).hexdigest()[:8]

    @functools.cached_property
    def _labels(self) -> tuple[str, ...]:
        """The answers that a prompt lists: none if they are many, or mostly different."""
        labels = sorted({answer for _, answer in self.train_rows})
        return (
            tuple(labels) if 1 < len(labels) <= min(MOST_LISTED, len(self.train_rows) / 2) else ()
        )

    def _items(self, rows: Rows, level: Level, count: int, rng: random.Random) -> list[Item]:
        offer = f": {shared.either(self._labels)}" if self._labels else ""
        return [
            Item(shared.ask(f"Give the {self.target}{offer}.\n{text}", level), answer, self._labels)
            for text, answer in rng.sample(rows, min(count, len(rows)))
        ]

    def task(self, seed: int, level: Level) -> Task:
        examples = self._items(self.train_rows, level, EXAMPLES[level], random.Random(seed))
        where = "its reply" if level == "small" else 'what follows its last "Answer:"'
        goal = (
            "Teach a model to answer as the examples do. They come from a user's table. "
            f"The model is right when {where} is the answer and nothing more."
        )
        return shared.task_from(examples, level, goal, f"The {self.target} is")

    def hidden(self, seed: int, level: Level, rng: random.Random) -> Sequence[Item]:
        count = len(self.test_rows) if self.is_official else shared.HIDDEN_ITEMS[level]
        return self._items(self.test_rows, level, count, rng)

    def development(self, seed: int, level: Level, rng: random.Random) -> Sequence[Item]:
        return self._items(self.development_rows, level, shared.HIDDEN_ITEMS[level], rng)

    def score(self, item: Item, reply: str) -> float:
        """Labels can differ by punctuation alone, as C and C++ do, so all of a reply must match."""
        answer, said = _plain(item.answer), {_plain(reply), _plain(shared.final(reply))}
        return float(not said.isdisjoint((answer, f"{answer}.")))

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return reference.plain_job(task)
