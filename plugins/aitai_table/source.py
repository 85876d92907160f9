"""A user's table as a family, named `table:FILE?input=COLUMN&target=COLUMN`.

Its rows are split as `aitai train` splits them at seed 0, for every task and run alike.
"""

import functools
from collections.abc import Callable
from pathlib import Path

import attrs

from aitai import ConfigError
from aitai.tasks.overlap import plain
from aitai_table.dataset import prepare
from aitai_table.reading.columns import Columns
from aitai_table.reading.read import read_table
from aitai_table.task import TableFamily
from aitai_table.wording import Answers, are_quantities

PREFIX = "table:"
FORM = "table:FILE?input=COLUMN&target=COLUMN, with &test=FILE if the test is a file of its own"


def load(name: str, locate: Callable[[str], Path]) -> TableFamily:
    file, _, query = name.removeprefix(PREFIX).partition("?")
    pairs = [each.partition("=")[::2] for each in query.split("&")]
    inputs, given = [value for key, value in pairs if key == "input"], dict(pairs)
    if not (file and all(given.values()) and given.keys() - {"test"} == {"input", "target"}):
        raise ConfigError(f"{name} does not name a table's columns. Write {FORM}.")
    if len(pairs) > len(inputs) + len(given) - 1:
        raise ConfigError(f"{name} has target= or test= twice. Only input= may be repeated.")
    paths = [locate(each) for each in (file, given.get("test")) if each]
    stamps = tuple(path.stat().st_mtime_ns if path.exists() else 0 for path in paths)
    return _read(tuple(paths), Columns(tuple(inputs), given["target"]), stamps)


@functools.lru_cache(16)
def _read(paths: tuple[Path, ...], columns: Columns, _: object) -> TableFamily:
    table, *test = (read_table(path, columns) for path in paths)
    answers: Answers | None = "text" if are_quantities(table) else None
    data = prepare(table, test[0] if test else None, seed=0, answers=answers)
    data.split.require_enough()
    # aitai takes a hidden prompt for leaked if an example differs from it only in punctuation.
    tested = {plain(row.input) for row in (*data.split.validation, *data.split.hidden)}
    train = tuple(row for row in data.split.train if plain(row.input) not in tested)
    if not train:
        raise ConfigError(f"The inputs of {paths[0]} differ only in punctuation. Add other rows.")
    return TableFamily(attrs.evolve(data.split, train=train), data.wording)
