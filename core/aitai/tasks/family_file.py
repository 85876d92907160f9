"""Loads a task family from a Python file, so that trying one needs no packaging."""

import contextlib
import functools
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from aitai.errors import ConfigError
from aitai.hookspecs import Plugin, hookimpl
from aitai.seeds import derive_seed
from aitai.types.tasks import Family

METHODS = ("task", "hidden", "score", "reference_job")


@hookimpl
def aitai_find_plugin(kind: str, name: str, locate: Callable[[str], Path]) -> Plugin[Family] | None:
    """The file's `family`, described by the first line of its docstring."""
    if kind != "task_family" or not name.endswith(".py"):
        return None
    if not (path := locate(name)).is_file():
        raise ConfigError(f"There is no file {path}. `aitai family new NAME` writes a family.")
    return _run(path, path.read_bytes())


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[list[Path]]:
    """The folder's modules are then listed and forgotten: another family may use their names."""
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
def _run(path: Path, source: bytes) -> Plugin[Family]:
    spec = importlib.util.spec_from_file_location(f"aitai_family_{derive_seed(path, source)}", path)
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
        raise ConfigError(f"{place}: {type(error).__name__}: {error}. Mend the family.") from error
    family = vars(module).get("family")
    if isinstance(family, type) or not all(hasattr(family, each) for each in METHODS):
        raise ConfigError(
            f"{path} must end with `family = YourFamily()`, an object with the methods "
            f"{', '.join(METHODS)}."
        )
    description = (module.__doc__ or "").strip().split("\n")[0]
    return Plugin(path.stem, description, lambda _: module.family, files=files)
