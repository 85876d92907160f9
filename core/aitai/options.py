"""Fills attrs classes from TOML tables, strictly, with errors that name the key."""

import math
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

import attrs

from aitai.errors import ConfigError, suggest

T = TypeVar("T")

WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def structure(table: Any, cls: type[T], path: str = "") -> T:
    """Build `cls`. Nothing is coerced: 2.5 steps or a learning rate of "fast" is an error."""
    if not isinstance(table, Mapping):
        raise ConfigError(f"{path} must be a table, such as [{path}], not {table!r}.")
    prefix = f"{path}." if path else ""
    hints = typing.get_type_hints(cls)
    fields = attrs.fields_dict(typing.cast(Any, cls))
    for key in table:
        if key not in fields:
            hint = suggest(prefix + key, _keys(cls, prefix))
            raise ConfigError(f"Unknown config key {prefix}{key}. {hint}")
    for key, field in fields.items():
        if field.default is attrs.NOTHING and key not in table:
            raise ConfigError(f"The config needs {prefix}{key}: add it, or pass it with --set.")
    values = {key: convert(value, hints[key], prefix + key) for key, value in table.items()}
    try:
        return cls(**values)
    except ValueError as error:
        # attrs' own validators begin with the field's name in quotes.
        message = str(error.args[0])
        name, _, rest = message[1:].partition("' ")
        if name in fields:
            message = f"{prefix}{name} {rest.replace(': ', ', not ')}."
        raise ConfigError(message) from error


def _keys(cls: type, prefix: str) -> list[str]:
    keys = []
    for name, hint in typing.get_type_hints(cls).items():
        keys += [prefix + name, *(_keys(hint, f"{prefix}{name}.") if attrs.has(hint) else [])]
    return keys


def convert(value: Any, hint: Any, path: str) -> Any:
    """Check one TOML value against a type."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        *others, last = [each for each in arguments if each is not types.NoneType]
        for each in others:
            try:
                return convert(value, each, path)
            except ConfigError:
                continue
        return convert(value, last, path)
    if hint is Any:
        return value
    if attrs.has(hint):
        return structure(value, hint, path)
    if origin is Literal:
        if value in arguments:
            return value
        wanted = " or ".join(map(repr, arguments))
    elif origin in (tuple, list):
        if isinstance(value, list | tuple):
            return origin(convert(each, arguments[0], f"each of {path}") for each in value)
        wanted = "a list in square brackets"
    elif origin in (dict, Mapping):
        if isinstance(value, Mapping):
            return {key: convert(v, arguments[1], f"{path}.{key}") for key, v in value.items()}
        wanted = "a table"
    else:
        if hint is float and type(value) is int and abs(value) < 2**63:
            return float(value)
        if type(value) is hint and (hint is not float or math.isfinite(value)):
            return value
        wanted = WORDS.get(hint, hint.__name__)
    raise ConfigError(f"{path} must be {wanted}, not {repr(value)[:80]}.")
