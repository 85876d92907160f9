"""Writes the files that the user names, and never over anything that a run needs."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from aitai.errors import ConfigError
from aitai.store.reader import DATABASE

OF_A_RUN = ("run.lock", "config.toml", "log.jsonl", "episodes", "checkpoints", "plugins", "export")


def require_free(*paths: Path | None, notes: bool = False) -> None:
    """Refuse a path that is part of any run, or that is given twice. `notes` allows retro.md."""
    targets = [(path, path.resolve()) for path in paths if path]
    kept = OF_A_RUN if notes else (*OF_A_RUN, "retro.md")
    for path, target in targets:
        if [each for _, each in targets].count(target) > 1 and not is_stream(path):
            raise ConfigError(f"Two outputs would both be written to {path}. Give each its own.")
        for run in (each for each in target.parents if (each / DATABASE).is_file()):
            name = target.relative_to(run).parts[0].lower()
            if name.startswith(DATABASE) or name in kept:
                raise ConfigError(f"{path} is part of the run in {run}. Give another name.")


@contextlib.contextmanager
def open_output(path: Path) -> Iterator[IO[bytes]]:
    """It writes through a link, and into a pipe or a device. A failure leaves a file as it was."""
    if is_stream(path):
        with path.open("wb") as file:
            yield file
        return
    (target := path.resolve()).parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".aitai-{secrets.token_hex(8)}")
    try:
        with partial.open("wb") as file:
            yield file
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def is_stream(path: Path) -> bool:
    """Whether the path must be written in place, and never replaced."""
    # /dev/stdout may lead to a file that the shell holds open.
    return os.fspath(path).startswith(("/dev/std", "/dev/fd/")) or (
        path.exists() and not path.is_file()
    )
