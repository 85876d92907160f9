"""A small model for the user's own task: `aitai train`, `teach` and `predict`, and its families."""

import functools
from collections.abc import Callable
from pathlib import Path

import attrs
import click

from aitai import ConfigError, Family, Plugin, hookimpl
from aitai_table import source, suite
from aitai_table.card import export_model
from aitai_table.model import Prediction, TableModel, load_model
from aitai_table.saved import is_model
from aitai_table.task_file import read_task

__all__ = ["Prediction", "TableModel", "load_model"]


@hookimpl
def aitai_commands() -> list[click.Command]:
    from aitai_table.command import train
    from aitai_table.predict_command import predict
    from aitai_table.teach_command import teach

    return [train, teach, predict]


@hookimpl
def aitai_export(folder: Path) -> Callable[[Path], None] | None:
    return functools.partial(export_model, folder) if is_model(folder) else None


@hookimpl
def aitai_find_plugin(kind: str, name: str, locate: Callable[[str], Path]) -> Plugin[Family] | None:
    if kind != "task_family":
        return None
    if members := suite.GROUPS.get(name):
        return Plugin(name, "Real tasks.", functools.partial(_refuse, name), members=members)
    if name.startswith(suite.PREFIX):
        return attrs.evolve(_described(suite.task_file(name)), name=name, files=())
    if not name.startswith(source.PREFIX):
        return _described(locate(name)) if name.endswith(".toml") else None
    family = source.load(name, locate)
    return Plugin(name, "Answer as the rows of a table do.", lambda _: family)


def _refuse(group: str, _: object) -> Family:
    raise ConfigError(f"{group} is several families. Name one: {', '.join(suite.GROUPS[group])}.")


def _described(path: Path) -> Plugin[Family]:
    file = read_task(path)
    about = file.family.description.partition("\n")[0]
    return Plugin(path.stem, about, lambda _: file.family, files=file.files)
