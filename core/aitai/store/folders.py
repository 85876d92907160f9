"""Folders for results. None that holds anything is ever written to."""

import contextlib
import datetime
import fcntl
import itertools
from collections.abc import Iterator
from pathlib import Path

from aitai.errors import ConfigError

UNFINISHED, EARLIER = ".unfinished", "earlier"


def new_folder(parent: Path = Path("runs")) -> Path:
    """An unused name in `parent`, made from the time."""
    stamp = f"{datetime.datetime.now():%Y%m%d-%H%M%S}"
    names = itertools.chain([stamp], (f"{stamp}-{number}" for number in itertools.count(2)))
    return next(parent / name for name in names if not (parent / name).exists())


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} exists and is not an empty folder. Give another name.")


@contextlib.contextmanager
def results_folder(folder: Path, fingerprint: str = "", redone: str = "*") -> Iterator[None]:
    """Take a folder for results. It stays marked as unfinished unless the work succeeds.

    So a command that was stopped can be given again. What it left is then moved aside: if it had
    the same `fingerprint`, only what matches the pattern `redone`.
    """
    if not (folder / UNFINISHED).is_file():
        require_empty(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / UNFINISHED).open("ab", buffering=0) as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"Another aitai is writing to {folder}. Give another name.") from None
        is_same = (folder / UNFINISHED).read_bytes() == fingerprint.encode()
        found = folder.glob(redone if is_same else "*")
        left = [each for each in found if each.name not in (UNFINISHED, EARLIER)]
        aside = new_folder(folder / EARLIER)
        for each in left:
            aside.mkdir(parents=True, exist_ok=True)
            each.rename(aside / each.name)
        mark.truncate(0)
        mark.write(fingerprint.encode())
        try:
            yield
            (folder / UNFINISHED).unlink()
        finally:
            for each in sorted(folder.rglob("*"), reverse=True):
                with contextlib.suppress(OSError):
                    each.rmdir()
            if list(folder.iterdir()) == [folder / UNFINISHED]:
                (folder / UNFINISHED).unlink()
