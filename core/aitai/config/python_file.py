"""Runs a user's Python file that a config names, so that trying an idea needs no packaging."""

import contextlib
import functools
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

from aitai.errors import ConfigError
from aitai.seeds import derive_seed


@attrs.frozen
class PythonFile:
    names: dict[str, Any]
    """All that it defines."""
    description: str
    """The first line of its docstring."""
    files: Sequence[Path]
    """The modules beside it that it imports."""


def run_file(path: Path, what: str) -> PythonFile:
    """`what` the file holds, such as "reward", is for an error."""
    return _run(path, path.read_bytes(), what)


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[list[Path]]:
    """The folder's modules are then listed and forgotten: another file may use their names."""
    before, files = set(sys.modules), list[Path]()
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        yield files
    finally:
        sys.path.remove(str(folder))
        for name in sys.modules.keys() - before:
            own, module = folder / name.partition(".")[0], sys.modules[name]
            places = [getattr(module, "__file__", None), *vars(module).get("__path__", ())]
            if any(Path(each).with_suffix("").is_relative_to(own) for each in places if each):
                files += [Path(places[0])] if places[0] else []
                del sys.modules[name]


@functools.cache
def _run(path: Path, source: bytes, what: str) -> PythonFile:
    spec = importlib.util.spec_from_file_location(f"aitai_file_{derive_seed(path, source)}", path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        with _importing_from(path.parent) as files:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        place = f"{path}:{lines[-1]}" if lines else path
        raise ConfigError(f"{place}: {type(error).__name__}: {error}. Fix the {what}.") from error
    return PythonFile(vars(module), (module.__doc__ or "").strip().split("\n")[0], files)
