"""Fills attrs classes from TOML values, strictly, with errors that name the key."""

import contextlib
import math
import re
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import attrs
import cattrs
from cattrs import cols
from cattrs.gen import make_dict_structure_fn

from aitai.errors import ConfigError, suggest

T = TypeVar("T")

WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
TABLE, LIST = (Mapping, "a table"), ((list, tuple), "a list in square brackets")
CONTAINERS: Mapping[Any, Callable[[Any, Any], Any]] = {
    list: cols.list_structure_factory,
    tuple: cols.homogenous_tuple_structure_factory,
    dict: cols.mapping_structure_factory,
    Mapping: cols.mapping_structure_factory,
}


def structure(value: Any, hint: type[T], path: str = "") -> T:
    """Build a `hint`. Nothing is coerced: 2.5 steps or a learning rate of "fast" is an error."""
    try:
        return _converter.structure(value, hint)
    except Exception as error:
        raise ConfigError(_explain(error, path)) from error


def unstructure(value: Any) -> dict[str, Any]:
    """TOML has no null, so what is None is left out."""
    return attrs.asdict(value, filter=lambda _, each: each is not None)


def _explain(error: Exception, path: str) -> str:
    prefix = f"{path}." if path else ""
    match error:
        case cattrs.ClassValidationError() | cattrs.IterableValidationError():
            in_parts, in_whole = error.group_exceptions()
            if in_whole:
                return _explain(in_whole[0], path)
            inner, note = in_parts[0]
            key = note.name if isinstance(note, cattrs.AttributeValidationNote) else note.index
            return _explain(inner, f"each of {path}" if isinstance(key, int) else f"{prefix}{key}")
        case cattrs.ForbiddenExtraKeysError():
            key = prefix + min(error.extra_fields)
            return f"Unknown config key {key}. {suggest(key, _keys(error.cl, prefix))}"
        case KeyError():
            return f"The config needs {path}: add it, or pass it with --set."
        case _WrongType():
            return f"{path} must be {error.args[0]}, not {repr(error.args[1])[:80]}."
    # attrs' own validators begin with the field's name in quotes.
    if field := re.match(r"'(\w+)' (.*)", str(error.args[0]), re.DOTALL):
        return f"{prefix}{field[1]} {field[2].replace(': ', ', not ')}."
    return str(error.args[0])


def _keys(cls: type, prefix: str) -> list[str]:
    keys = []
    for name, hint in typing.get_type_hints(cls).items():
        keys += [prefix + name, *(_keys(hint, f"{prefix}{name}.") if attrs.has(hint) else [])]
    return keys


class _WrongType(Exception):
    """Its arguments are what was wanted, in words, and what was given."""


def _scalar(value: Any, hint: Any) -> Any:
    if typing.get_origin(hint) is Literal:
        if value in typing.get_args(hint):
            return value
        raise _WrongType(" or ".join(map(repr, typing.get_args(hint))), value)
    if hint is float and type(value) is int and abs(value) < 2**63:
        return float(value)
    if hint is Any or (type(value) is hint and (hint is not float or math.isfinite(value))):
        return value
    raise _WrongType(WORDS.get(hint, hint.__name__), value)


def _union(value: Any, hint: Any) -> Any:
    *others, last = [each for each in typing.get_args(hint) if each is not types.NoneType]
    for each in others:
        with contextlib.suppress(Exception):
            return _converter.structure(value, each)
    return _converter.structure(value, last)


def _strict(hint: Any) -> Callable[[Any, Any], Any]:
    """Left alone, cattrs would round 2.5 to a whole number, and take a text for a list."""
    origin = typing.get_origin(hint) or hint
    if origin in (types.UnionType, typing.Union):
        return _union
    if attrs.has(origin):
        hook: Any = make_dict_structure_fn(attrs.resolve_types(hint), _converter)
    elif origin in CONTAINERS:
        hook = CONTAINERS[origin](hint, _converter)
    else:
        return _scalar
    shape, wanted = LIST if origin in (list, tuple) else TABLE

    def checked(value: Any, hint: Any) -> Any:
        if not isinstance(value, shape):
            raise _WrongType(wanted, value)
        return hook(value, hint)

    return checked


_converter = cattrs.Converter(forbid_extra_keys=True)
_converter.register_structure_hook_factory(lambda _: True, _strict)
for _each in WORDS:
    _converter.register_structure_hook(_each, _scalar)
