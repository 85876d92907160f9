"""The folder that a training writes to. One that was stopped is taken up again."""

import contextlib
import fcntl
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from aitai import ConfigError, cli
from aitai_table.saved import ADAPTER, FILE, HEAD, SNIPPET, Saved, is_model
from aitai_table.snippet import snippet

UNFINISHED, CHECKPOINT, EARLIER, CANDIDATES = (
    ".unfinished",
    "checkpoint.pt",
    "earlier",
    "candidates",
)


def default_folder(parent: Path, fingerprint: str) -> Path:
    """That of the same training if it was stopped, or else a new one."""
    marks = sorted(parent.glob(f"*/{UNFINISHED}"))
    same = [each.parent for each in marks if each.read_bytes() == fingerprint.encode()]
    return same[-1] if same else cli.new_folder(parent)


@contextlib.contextmanager
def claimed(folder: Path, fingerprint: str) -> Iterator[None]:
    """It stays marked as unfinished unless the work succeeds. Other work's remains move aside."""
    if not (folder / UNFINISHED).is_file():
        cli.require_empty(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / UNFINISHED).open("ab", buffering=0) as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"Another aitai is writing to {folder}. Give another name.") from None
        is_same = (folder / UNFINISHED).read_bytes() == fingerprint.encode()
        _move_aside(folder.glob(CANDIDATES if is_same else "*"), folder / EARLIER)
        mark.truncate(0)
        mark.write(fingerprint.encode())
        try:
            yield
        except BaseException as error:
            if is_model(folder):
                error.add_note(f"{folder} holds the best model so far. The same command goes on.")
            elif len(list(folder.iterdir())) == 1:
                (folder / UNFINISHED).unlink()
                with contextlib.suppress(OSError):
                    folder.rmdir()
            raise
        (folder / CHECKPOINT).unlink(missing_ok=True)
        (folder / UNFINISHED).unlink()


def _move_aside(paths: Iterable[Path], parent: Path) -> None:
    aside = cli.new_folder(parent)
    for each in [each for each in paths if each.name not in (UNFINISHED, EARLIER)]:
        aside.mkdir(parents=True, exist_ok=True)
        each.rename(aside / each.name)


def keep(folder: Path, saved: Saved, save: Callable[[Path], object]) -> None:
    """Make this the folder's model. `save` writes its weights. Each file is replaced whole."""
    with tempfile.TemporaryDirectory(prefix=".aitai-", dir=folder) as scratch:
        save(new := Path(scratch))
        saved.write(new)
        (new / SNIPPET).write_text(snippet(saved), "utf-8")
        (folder / ADAPTER).mkdir(exist_ok=True)
        for each in [*new.glob(f"{ADAPTER}/*"), *new.glob(HEAD), new / FILE, new / SNIPPET]:
            each.replace(folder / each.relative_to(new))
    if not saved.has_head:
        (folder / HEAD).unlink(missing_ok=True)
