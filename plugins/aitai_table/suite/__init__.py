"""Real tasks from public data. Each is a task file, written to the cache at first use."""

import csv
import random
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import platformdirs
import tomli_w

from aitai import ConfigError
from aitai.errors import suggest
from aitai.tasks.overlap import nearly_repeated
from aitai_table.suite.sources import Pair
from aitai_table.suite.tasks import HELD_OUT, TASKS

PREFIX = "suite:"
GROUPS: Mapping[str, Sequence[str]] = {
    "suite": [PREFIX + each for each in TASKS],
    "suite-train": [PREFIX + each for each in TASKS if each not in HELD_OUT],
    "suite-held-out": [PREFIX + each for each in HELD_OUT],
}
EXAMPLES, TESTED = 10, 100
VERSION = 1
"""Raise it when a task changes."""


def task_file(name: str) -> Path:
    """Beside it are `examples.csv`, `test.csv`, and all the real training rows in `full.csv`."""
    if (name := name.removeprefix(PREFIX)) not in TASKS:
        raise ConfigError(f"The suite has no task named {name!r}. {suggest(name, TASKS)}")
    folder = platformdirs.user_cache_path("aitai") / f"suite-{VERSION}" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _write(name, made := Path(scratch, name))
            if not folder.exists():
                made.rename(folder)
    return folder / "task.toml"


def _write(name: str, folder: Path) -> None:
    task, rng = TASKS[name], random.Random(name)
    full, test = (sorted(dict(each).items()) for each in task.rows())
    test = rng.sample(test, min(TESTED, len(test)))
    tested = {text for text, _ in test}
    full = [row for row in rng.sample(full, len(full)) if row[0] not in tested]
    folder.mkdir()
    for part, rows in {"full": full, "test": test, "examples": _examples(full, test)}.items():
        with (folder / f"{part}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("input", "target"), *rows])
    keys = {"description": task.description, "examples": "examples.csv", "test": "test.csv"}
    keys |= {"input": "input", "target": "target", "encoding": "utf-8"}
    (folder / "task.toml").write_text(tomli_w.dumps(keys), "utf-8")


def _examples(rows: Sequence[Pair], test: Sequence[Pair]) -> list[Pair]:
    """With as many different targets as can be, and none that nearly repeats a test row."""
    repeats = nearly_repeated([text for text, _ in rows], [text for text, _ in test])
    fresh = [row for row, is_repeat in zip(rows, repeats, strict=True) if not is_repeat]
    by_target = {row[1]: row for row in fresh}
    return list(dict.fromkeys([*by_target.values(), *fresh]))[:EXAMPLES]
