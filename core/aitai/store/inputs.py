"""A run's copies of the files that its config names, so that it can resume anywhere."""

import filecmp
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

import structlog

from aitai.store.reader import RunReader
from aitai.store.writer import INPUTS, RunWriter

log = structlog.get_logger()


def keep(store: RunWriter, named: Mapping[str, Path], beside: Collection[Path]) -> None:
    """Copy each file that the config names, with those of `beside` that are under its folder."""
    kept = store.fact("inputs") or {}
    for name, path in named.items():
        if name not in kept:
            folder = Path(INPUTS, str(len(kept)))
            files = [path, *(each for each in beside if each.is_relative_to(path.parent))]
            kept[name] = {str(folder / each.relative_to(path.parent)): str(each) for each in files}
            for copy, original in kept[name].items():
                (store.folder / copy).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(original, store.folder / copy)
    store.record(inputs=kept)


def paths(store: RunReader) -> dict[str, Path]:
    """The file for each name: the original, which may read others beside it, unless it changed."""
    found = {}
    for name, files in (store.fact("inputs") or {}).items():
        pairs = [(store.folder.absolute() / copy, Path(path)) for copy, path in files.items()]
        found[name] = used = pairs[0][all(_same(*pair) for pair in pairs)]
        here = Path(name).expanduser()
        if any(path.exists() and not _same(own, path) for own, path in [*pairs, (used, here)]):
            log.warning(f"{name} is not as the run began with it, so {used} is used")
    return found


def _same(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
