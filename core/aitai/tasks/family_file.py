"""Loads a task family from a Python file, so that trying one needs no packaging."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from aitai.config.python_file import run_file
from aitai.errors import ConfigError
from aitai.hookspecs import Plugin, hookimpl
from aitai.types.tasks import Family

METHODS = ("task", "hidden", "score", "reference_job")


@hookimpl
def aitai_find_plugin(kind: str, name: str, locate: Callable[[str], Path]) -> Plugin[Family] | None:
    """The file's `family`, described by the first line of its docstring."""
    if kind != "task_family" or not name.endswith(".py"):
        return None
    if not (path := locate(name)).is_file():
        raise ConfigError(f"There is no file {path}. `aitai family new NAME` writes a family.")
    file = run_file(path, "family")
    family: Any = file.names.get("family")
    if isinstance(family, type) or not all(hasattr(family, each) for each in METHODS):
        raise ConfigError(
            f"{path} must end with `family = YourFamily()`, an object with the methods "
            f"{', '.join(METHODS)}."
        )
    return Plugin(path.stem, file.description, lambda _: family, files=file.files)
