"""Reads a task file: a description, and the tables and the scoring function that it names."""

import collections
import inspect
from collections.abc import Sequence
from pathlib import Path

import attrs

from aitai import ConfigError
from aitai.config.options import structure
from aitai.config.python_file import run_file
from aitai.config.run import read_table as read_toml
from aitai.tasks.overlap import plain
from aitai_table.dataset import END, START, Dataset, cut, prepare
from aitai_table.described import Check, DescribedFamily
from aitai_table.reading.columns import Columns
from aitai_table.reading.read import Row, Table, read_chats, read_table
from aitai_table.split import Split
from aitai_table.wording import LONGEST_TEXT, Answers, Wording, are_quantities

FEW, FEWEST = 60, 3
"""Examples. Of fewer than `FEW`, a third are for validation."""
LONGEST_DESCRIPTION = 8000


@attrs.frozen(kw_only=True)
class Keys:
    description: str
    examples: str | None = None
    test: str | None = None
    input: str | tuple[str, ...] = ()
    target: str | None = None
    check: str | None = None
    encoding: str | None = None

    def __attrs_post_init__(self) -> None:
        if not 0 < len(self.description.strip()) <= LONGEST_DESCRIPTION:
            raise ValueError(f"Give a description of 1 to {LONGEST_DESCRIPTION:,} characters.")
        if not (self.examples or self.test):
            raise ValueError("Nothing could score a model. Name a table as examples or as test.")
        if bool(self.input) != bool(self.target):
            raise ValueError("Give both input and target, or for files of chats neither.")


@attrs.frozen
class TaskFile:
    family: DescribedFamily
    data: Dataset | None
    """The examples as the built-in training takes them."""
    files: Sequence[Path]


def read_task(path: Path, seed: int = 0) -> TaskFile:
    """`seed` splits the examples."""
    given = read_toml(path)
    try:
        keys = structure(given, Keys)
    except ConfigError as error:
        cause = str(error).replace("config", "task file").replace(", or pass it with --set", "")
        raise ConfigError(f"{path}: {cause}") from error
    names = keys.examples, keys.test, keys.check
    paths = [path.parent / Path(each).expanduser() if each else None for each in names]
    examples, test = (_table(each, keys) if each else None for each in paths[:2])
    check, imported = _check(paths[2]) if paths[2] else (None, ())

    data, is_few = None, bool(examples and len({row.input for row in examples.rows}) < FEW)
    if examples:
        data = prepare(examples, test, seed, _answers(examples, keys))
        split = _resplit(data.split) if is_few else data.split
        question = f"{keys.description.strip()}\n\n"
        data = attrs.evolve(
            data, split=split, wording=attrs.evolve(data.wording, question=question)
        )
    else:
        assert test
        rows = cut(test.rows, test.columns, START, END)
        split = Split(
            train=(), validation=(), hidden=rows, duplicates=0, conflicts=0, tested=0, has_test=True
        )
    family = DescribedFamily(
        split,
        _wording([*split.train, *split.validation, *split.hidden]),
        description=keys.description.strip(),
        check=check,
        is_few=is_few,
        is_estimate=is_few and not test,
    )
    return TaskFile(family, data, [*filter(None, paths), *imported])


def _table(path: Path, keys: Keys) -> Table:
    if not keys.input:
        return read_chats(path, encoding=keys.encoding)
    inputs = (keys.input,) if isinstance(keys.input, str) else keys.input
    return read_table(path, Columns(inputs, keys.target), encoding=keys.encoding)


def _check(path: Path) -> tuple[Check, Sequence[Path]]:
    if not path.is_file():
        raise ConfigError(f"There is no file {path}. A task file's paths are relative to it.")
    file = run_file(path, "scoring function")
    try:
        inspect.signature(file.names["score"]).bind("", "", "")
    except (KeyError, TypeError):
        raise ConfigError(f"{path} must define score(prompt, reply, target).") from None
    return file.names["score"], file.files


def _answers(examples: Table, keys: Keys) -> Answers | None:
    """A few examples need not repeat a label, but then the description names them all."""
    if all(plain(label) in plain(keys.description) for label in examples.labels):
        return "labels"
    return "text" if are_quantities(examples) else None


def _resplit(split: Split) -> Split:
    """Validation takes a target's later examples first, so that training lacks as few as can be."""
    rows = [*split.train, *split.validation, *(() if split.has_test else split.hidden)]
    if len(rows) < FEWEST:
        raise ConfigError(f"There are {len(rows)} different examples. Give at least {FEWEST}.")
    seen, turns = collections.Counter[str](), {}
    for row in rows:
        turns[row] = seen[row.target]
        seen[row.target] += 1
    rows.sort(key=turns.__getitem__)
    train, validation = tuple(rows[: -(len(rows) // 3)]), tuple(rows[-(len(rows) // 3) :])
    hidden = split.hidden if split.has_test else validation
    return attrs.evolve(split, train=train, validation=validation, hidden=hidden, has_test=True)


def _wording(rows: Sequence[Row]) -> Wording:
    """For a job. Its limits are round, so that they tell the agent little of the test."""
    longest = min(max(len(row.target.encode()) for row in rows), LONGEST_TEXT)
    tokens = max(16, 1 << (longest + 1).bit_length())
    lines = tokens if any("\n" in row.target for row in rows) else 1
    return Wording(question="", lead_in="Answer:", reply_tokens=tokens, lines=lines)
