"""The part of this machine that job code may read: Python, system libraries and verifiers."""

import csv
import functools
import importlib.metadata
import importlib.util
import site
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

import attrs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache")


@attrs.frozen
class View:
    roots: tuple[Path, ...]
    """The interpreter, its standard library and the system's libraries."""
    hidden: tuple[Path, ...]
    """Real paths of folders that stay out of sight though they may lie beneath a root."""
    packages: Mapping[str, Path]
    """The entries of the sandbox's own site-packages, and where each really is."""

    def hidden_in(self, root: Path) -> list[Path]:
        """The outermost hidden folders beneath `root`, by their path through it."""
        real = root.resolve()
        inside = [each for each in self.hidden if real in each.parents]
        outermost = [each for each in inside if not set(each.parents) & set(inside)]
        return [root / each.relative_to(real) for each in outermost]


@functools.cache
def view() -> View:
    """An allow-list, so a task family stays unseen however and wherever it was installed."""
    _compile_verifiers()
    prefixes = [sys.base_prefix, sys.base_exec_prefix]
    own = [Path(each, name) for each in prefixes for name in ("lib", sys.platlibdir)]
    roots = [each for each in dict.fromkeys([*map(Path, SYSTEM), *own, PYTHON]) if each.exists()]
    # The interpreter looks for its standard library beside its real path.
    roots += [each.resolve() for each in own if each.exists() and each.resolve() not in roots]
    standard = Path(csv.__file__).resolve().parent
    hidden = {
        each.resolve()
        for each in [
            *map(Path, [*sys.path, *site.getsitepackages(prefixes), sys.prefix]),
            *(found for root in roots for found in root.glob("python*/*-packages")),
            Path.home(),
        ]
        if each.is_dir() and each.name != "lib-dynload"
    }
    hidden -= {standard, *standard.parents}
    packages = {name: path for each in closure("verifiers") for name, path in _entries(each)}
    return View(tuple(roots), tuple(sorted(hidden)), packages)


def closure(name: str) -> Iterator[importlib.metadata.Distribution]:
    """An installed package, and all that it needs."""
    waiting, seen = [(name, "")], set()
    while waiting:
        name, extra = wanted = waiting.pop()
        if wanted in seen:
            continue
        seen.add(wanted)
        try:
            distribution = importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:
            continue
        if not extra:
            yield distribution
        for text in distribution.requires or ():
            # Most lines belong to extras, and parsing them all would double the time.
            if not extra and "extra ==" in text:
                continue
            needed = Requirement(text)
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                waiting += [(canonicalize_name(needed.name), each) for each in ("", *needed.extras)]


def _entries(distribution: importlib.metadata.Distribution) -> Iterator[tuple[str, Path]]:
    rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
    files = [row[0] for row in rows if row] or map(str, distribution.files or ())
    for name in {each.partition("/")[0] for each in files} - {"", "..", "__pycache__"}:
        names = [name]
        if PurePosixPath(name).suffix == ".py":
            names.append(f"__pycache__/{name[:-3]}.{sys.implementation.cache_tag}.pyc")
        for each in names:
            if (path := Path(str(distribution.locate_file(each)))).exists():
                yield each, path.resolve()


def _compile_verifiers() -> None:
    """uv installs no bytecode and a sandbox cannot save any, so each job would compile it all."""
    spec = importlib.util.find_spec("verifiers")
    if spec and spec.origin:
        source = Path(spec.origin).parent / "v1" / "__init__.py"
        if not Path(importlib.util.cache_from_source(str(source))).exists():
            command = [sys.executable, "-I", "-c", "import numpy.random, verifiers.v1"]
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
