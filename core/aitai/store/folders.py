"""Folders for results. None that holds anything is ever written to."""

import contextlib
import datetime
import itertools
from collections.abc import Iterator
from pathlib import Path

from aitai.errors import ConfigError


def new_folder(parent: Path = Path("runs")) -> Path:
    """An unused name in `parent`, made from the time."""
    stamp = f"{datetime.datetime.now():%Y%m%d-%H%M%S}"
    names = itertools.chain([stamp], (f"{stamp}-{number}" for number in itertools.count(2)))
    return next(parent / name for name in names if not (parent / name).exists())


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} exists and is not an empty folder. Give another name.")


@contextlib.contextmanager
def results_folder(folder: Path) -> Iterator[None]:
    """Empty folders are removed at the end, which frees the name if the work left nothing."""
    require_empty(folder)
    try:
        yield
    finally:
        for each in sorted(folder.rglob("*"), reverse=True):
            with contextlib.suppress(OSError):
                each.rmdir()
