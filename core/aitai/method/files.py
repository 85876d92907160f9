"""A reward or an algorithm from a Python file."""

from pathlib import Path
from typing import Any

import attrs

from aitai.config.python_file import run_file
from aitai.errors import ConfigError
from aitai.hookspecs import Plugin

METHODS = {"reward": "reward", "algorithm": "advantages"}
"""The method that each kind of plugin must have."""


def from_file(kind: str, path: Path) -> Plugin[Any]:
    """The file's `reward` or `algorithm`: an object, or an attrs class whose fields are options."""
    if not path.is_file():
        raise ConfigError(f"There is no file {path}. Correct {kind}.name.")
    file = run_file(path, kind)
    found: Any = file.names.get(kind)
    is_class = isinstance(found, type)
    if not callable(getattr(found, METHODS[kind], None)) or (is_class and not attrs.has(found)):
        raise ConfigError(
            f"{path} must end with `{kind} = Your{kind.title()}()`, an object with the method "
            f"{METHODS[kind]}."
        )
    if is_class:
        return Plugin(path.stem, file.description, lambda it: it, options=found, files=file.files)
    return Plugin(path.stem, file.description, lambda _: found, files=file.files)
