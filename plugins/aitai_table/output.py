"""Opens a file that the user named for a command's output."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO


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
